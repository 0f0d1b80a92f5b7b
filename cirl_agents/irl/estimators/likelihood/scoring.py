"""Maximizing the likelihood: a nonconvex outer loop over the forward problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from cirl_agents.errors import UnboundedError
from cirl_agents.irl.estimators.likelihood.ascent import Ascent, ScoringIterate
from cirl_agents.irl.estimators.likelihood.free_prices import with_free_prices
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.peaks import TIED_NATS, highest, other_peaks
from cirl_agents.irl.estimators.likelihood.shortcut import near_the_peak
from cirl_agents.planning.routes.roads import Roads
from cirl_agents.solvers.descent.dual import DualPoint, is_small
from cirl_agents.solvers.descent.existence import FINITE_FIT
from cirl_agents.solvers.descent.selection import is_strict, least_norm_step
from cirl_agents.solvers.descent.start import with_finite_value
from cirl_agents.solvers.loop import Result, run
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats

FIRST_STEPS = 100  # after which a slow ascent waits for the other starts
POLISHING_STEPS = 10
KEPT_PRICE = 1e-6  # of a budget's price, so that it still shows as binding


def fisher_scoring(
    problem: Problem,
    counts: Sequence[Floats],
    result: Callable[[ScoringIterate, int, bool], Result],
    start: Floats | None = None,
    **options: Any,
) -> Result:
    """Damped Fisher scoring on each term's `counts` (S, A), to the highest peak. See `run`.

    From a θ given as `start`, it only climbs the nearest.
    """

    def iterates(tol: float) -> Iterator[ScoringIterate]:
        likelihood = Likelihood(problem, counts, tol)
        if start is not None:
            here, free = likelihood.at(start), None
        else:
            here, free = near_the_peak(likelihood) or (first_point(likelihood), None)
        ascent = Ascent(here, tol if problem.attained else min(tol, 1e-6))
        yield from _to_the_maximum(ascent, free, widely=start is None)

    return run(problem, "Fisher scoring", iterates, result, (1e-6, 500), **options)


def first_point(likelihood: Likelihood) -> LikelihoodPoint:
    """θ = 0, or one near it under which every value is finite."""
    if not _is_open_ended(problem := likelihood.problem):
        return likelihood.at(np.zeros(problem.size))
    origin = DualPoint.origin(problem, problem.smoothing)
    finite = with_finite_value(origin, 1.0, problem.smoothing)  # This takes in any known reward.
    if not isinstance(problem.terms[0].dynamics, Roads):
        return likelihood.at(finite.parameters)
    if problem.budgets:  # With free prices this likelihood is concave, and each step is one plan.
        finite = with_free_prices(LikelihoodPoint(likelihood, finite, 0)).point
    return likelihood.at(finite.parameters, LikelihoodPoint(likelihood, finite, 0))


def _is_open_ended(problem: Problem) -> bool:
    return any(term.dynamics.units.open_ended for term in problem.terms)


def _to_the_maximum(
    first: Ascent, free: LikelihoodPoint | None, *, widely: bool
) -> Iterator[ScoringIterate]:
    likelihood = first.here.likelihood
    problem = likelihood.problem
    # Where w = 0 has no finite value, any budget may be taken to bind there.
    binding = first.here.binding().active | _is_open_ended(problem)
    yield from islice(first.run(), FIRST_STEPS)
    others = other_peaks(first, free) if widely else []
    ascent = highest(first, others, binding)
    rivals = [other.here for other in (first, *others) if other is not ascent]
    if ascent is not first or not ascent.ended:
        yield from ascent.run()
    here = ascent.here
    if ascent.running_away or (widely and ascent.outdone_further_out()):
        raise _unbounded()
    settled = ascent.residual <= ascent.tol and not problem.ridge
    if (
        settled
        and is_small(problem)
        and not is_strict(here.point, here.information, likelihood.tol)
    ):
        least = Ascent(_with_least_norm(here), ascent.tol)
        if abs(least.here.nats - here.nats) < TIED_NATS:
            yield from islice(least.run(), POLISHING_STEPS)
        if least.residual <= ascent.tol and abs(least.here.nats - here.nats) < TIED_NATS:
            ascent = least
    yield replace(ascent.iterate(), provisional=False, rivals=rivals)


def _with_least_norm(here: LikelihoodPoint) -> LikelihoodPoint:
    """The least weights with the same policy. They stop just short of the end of a plateau."""
    problem, start, likelihood = here.point.problem, here.point.parameters, here.likelihood
    slack = here.point.gradient * ~problem.is_weight
    move = least_norm_step(problem, start, slack, likelihood.tol)
    unpriced = ~problem.is_weight & (start + move < KEPT_PRICE * start)
    return likelihood.at(start + move * (1 - KEPT_PRICE * unpriced.any()), here)


def _unbounded() -> UnboundedError:
    return UnboundedError(
        "No finite weights are the most likely: the likelihood keeps creeping up as they grow. "
        "This happens when the features can tell the logged actions from some that were never "
        "taken.",
        *FINITE_FIT,
    )
