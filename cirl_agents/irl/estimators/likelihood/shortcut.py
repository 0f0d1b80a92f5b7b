"""A short way to the likelihood's maximum in a large model, where the log is clear about it.

Under the budgets, every trial of the weights must solve for the multipliers. With free prices it
takes one rough plan, and that maximum bounds every piece of the likelihood from above. If it is
sharp, and the budgets can be met near it, no other piece has room for a rival.
"""

from collections.abc import Generator
from itertools import islice

from cirl_agents.irl.estimators.likelihood.ascent import FIRST_REACH, Ascent, ScoringIterate
from cirl_agents.irl.estimators.likelihood.free_prices import price_evidence, with_free_prices
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.peaks import FAR_NATS
from cirl_agents.irl.estimators.likelihood.steps import scoring_step
from cirl_agents.solvers.descent.dual import DualPoint, is_small
from cirl_agents.solvers.descent.selection import is_strict

ROUGH_NATS = 0.1  # by which the fit with free prices may fall short
MAX_STEPS = 20


def to_a_lone_peak(
    likelihood: Likelihood, tol: float
) -> Generator[ScoringIterate, None, Ascent | None]:
    """An ascent that has ended on the only peak, or None if that takes the search of `peaks`."""
    problem = likelihood.problem
    if problem.direct or not is_small(problem) or any(x.dynamics.ends_first for x in problem.terms):
        return None
    origin = DualPoint.origin(problem, problem.smoothing)
    start = origin.moved(origin.parameters, 1.0, problem.smoothing)
    free = with_free_prices(LikelihoodPoint(likelihood, start, 0), nats=ROUGH_NATS)
    if not is_strict(free.point, free.information, likelihood.tol):
        return None
    # The quadratic model is trusted so far, and no price can be dropped within that.
    room = min([FAR_NATS, *(price_evidence(free)[free.priced] - FAR_NATS)])
    step = scoring_step(free, FIRST_REACH, ())
    if -step.gain * likelihood.steps > room:
        return None
    ascent = Ascent(likelihood.at(free.point.parameters + step.change, free), tol)
    yield from islice(ascent.run(), MAX_STEPS)
    return ascent if ascent.ended and ascent.here.nats > free.nats - room else None
