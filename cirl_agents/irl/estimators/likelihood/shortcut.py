"""A short way to the likelihood's peak, for large models and for many budgets.

Under the budgets, every trial of the weights must solve for the multipliers. With free prices it
takes one rough plan, and that maximum bounds every piece of the likelihood from above. If the
budgets can be met near it, the ascent starts there. Small problems climb from zero as well.
"""

from collections.abc import Sequence

import numpy as np

from cirl_agents.irl.estimators.likelihood.ascent import FIRST_REACH
from cirl_agents.irl.estimators.likelihood.free_prices import with_free_prices
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.peaks import FAR_NATS, MANY_BUDGETS, mimicked
from cirl_agents.irl.estimators.likelihood.steps import scoring_step
from cirl_agents.solvers.descent.dual import DualPoint, has_few_weights
from cirl_agents.solvers.descent.pilot import pilot_guess
from cirl_agents.solvers.problem import Problem

ROUGH_NATS = 0.1  # by which the fit with free prices may fall short


def near_the_peak(likelihood: Likelihood) -> tuple[LikelihoodPoint, LikelihoodPoint] | None:
    """A point within the budgets, and the fit with free prices. None where that is no safe start.

    Weights that can mimic a price give the likelihood a plateau, which must be reached from zero.
    """
    problem = likelihood.problem
    slow = problem.iterated or len(problem.budgets) > MANY_BUDGETS
    if not (slow and has_few_weights(problem)) or any(x.dynamics.ends_first for x in problem.terms):
        return None
    free = _free_fit(likelihood)
    if mimicked(free).any():
        return None
    least = free.nats - FAR_NATS - len(problem.budgets)  # Chance gives a free price half a nat.
    start = free.point.parameters
    if len(problem.budgets) <= MANY_BUDGETS:
        step = scoring_step(free, FIRST_REACH, ())
        if not len(step.kinks):  # It then ends near the best of the points that meet the budgets.
            start = start + step.change
    here = likelihood.at(start, free)
    return (here, free) if here.nats > least else None


def _free_fit(likelihood: Likelihood) -> LikelihoodPoint:
    def of_some(pilot: Problem, chosen: Sequence[int]) -> DualPoint:
        return _free_fit(Likelihood(pilot, [likelihood.counts[x] for x in chosen])).point

    problem = likelihood.problem
    origin, guess = DualPoint.origin(problem, problem.smoothing), pilot_guess(problem, of_some)
    start = origin.moved(np.zeros(problem.size) if guess is None else guess, 1.0, problem.smoothing)
    return with_free_prices(LikelihoodPoint(likelihood, start, 0), nats=ROUGH_NATS)
