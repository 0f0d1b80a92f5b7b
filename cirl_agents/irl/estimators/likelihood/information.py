"""The information that a log holds about the weights."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.planning.advantages import advantage_chunks, triangular
from cirl_agents.planning.bellman import soft
from cirl_agents.planning.columns import dense
from cirl_agents.planning.linear.blas import one_blas_thread
from cirl_agents.planning.policies import row_sums
from cirl_agents.planning.routes.plan import RoutePlan
from cirl_agents.solvers.descent.selection import is_strict
from cirl_envs.arrays import Bools, Floats, Ints

ZERO_SCORE = 1e-8  # a typical score, in the features' own scale, that counts as none
CLEAR_SHARE = 1e-7  # of a column: the residual in its values, where no direction is near that
UNSEEN_SHARE = 1e-5  # of a weight in the directions that have no score, past which it is unknown


def logged_scores(
    here: LikelihoodPoint, active: Bools | None = None
) -> Iterator[tuple[int, Ints, Floats]]:
    """A term's index, some of its logged states (n,), and d log π / dw there, (n, A, D).

    The budgets in `active` bind; by default those that have a price.
    """
    count, prices = len(here.weights), here.binding(active).prices
    rough = active is None and here.point.problem.iterated
    clear = rough and is_strict(here.point, here.information, here.likelihood.tol)
    for index, (term, plan) in enumerate(here.point.each()):
        logged = (mass := row_sums(here.likelihood.counts[index])) > 0
        moves = prices[term.prices - count]
        values = soft(plan).column_values(term.columns, mass, CLEAR_SHARE * clear)
        for states, table in advantage_chunks(term.columns, values, plan.policy):
            rows = table[logged[states]] / here.point.regularizer.weight
            scores = rows[..., :count] + rows[..., count:] @ moves
            yield index, states.start + np.flatnonzero(logged[states]), scores


def trip_scores(here: LikelihoodPoint, active: Bools | None = None) -> Floats | None:
    """On a network, each trip's d log P / dw, (N, D). None for any other model."""
    term, plan = here.point.problem.terms[0], here.point.plans[0]
    if not isinstance(plan, RoutePlan):
        return None
    logged = dense(plan.dynamics.cmdp.taken @ term.columns.matrix())
    scores = (logged - plan.spread(term.columns).means) / plan.regularizer.weight
    return here.binding(active).lower(scores)


def _rows(here: LikelihoodPoint, active: Bools | None, *, outer_product: bool) -> Iterator[Floats]:
    """Matrices (n, D) whose squares add up to the information."""
    term, plan = here.point.problem.terms[0], here.point.plans[0]
    if not isinstance(plan, RoutePlan):
        for index, states, scores in logged_scores(here, active):
            counts = here.likelihood.counts[index][states]
            if not outer_product:
                counts = row_sums(counts)[:, None] * here.point.plans[index].policy[states]
            yield (np.sqrt(counts)[..., None] * scores).reshape(-1, len(here.weights))
    elif outer_product:
        yield np.asarray(trip_scores(here, active))
    else:
        scale = np.sqrt(plan.dynamics.cmdp.repeats.sum()) / plan.regularizer.weight
        yield here.binding(active).lower(scale * plan.spread(term.columns).factor)


def information_factor(
    here: LikelihoodPoint, active: Bools | None = None, *, outer_product: bool = False
) -> Floats:
    """R (n, D) with RᵀR the information of all the steps."""
    factor = np.zeros((0, len(here.weights)))
    # Waking BLAS's threads takes longer than a small task's factor does.
    with one_blas_thread() if len(here.point.plans) > 1 else nullcontext():
        for rows in _rows(here, active, outer_product=outer_product):
            factor = triangular(np.vstack([factor, rows]))
    return factor


@dataclass(frozen=True)
class Information:
    """The inverse (D, D) of an information matrix, and the directions (D, n) that it misses."""

    inverse: Floats
    unseen: Floats
    scales: Floats

    @staticmethod
    def of(
        here: LikelihoodPoint,
        *,
        outer_product: bool = False,
        active: Bools | None = None,
        ridge: bool = True,
    ) -> "Information":
        """Fisher's information given the logged states, or the outer product of the steps' scores.

        The `ridge` adds to it, but identifies nothing.
        """
        problem, steps = here.point.problem, here.likelihood.steps
        count = problem.n_weights
        scales = problem.scales[:count] / here.point.regularizer.weight
        factor = information_factor(here, active, outer_product=outer_product)
        factor = factor / scales / np.sqrt(steps)
        _, sizes, directions = np.linalg.svd(factor)
        rank = int((sizes > ZERO_SCORE).sum())
        seen = directions[:rank].T / scales[:, None]
        ridged = seen[problem.is_preference[:count] & ridge]
        inverse = np.linalg.inv(np.diag(sizes[:rank] ** 2) + problem.ridge * ridged.T @ ridged)
        return Information(seen @ inverse @ seen.T / steps, directions[rank:].T, scales)

    def errors(self, covariance: Floats | None = None) -> Floats:
        """Standard errors (D,) from `covariance` or the inverse; infinite where not identified."""
        variances = (self.inverse if covariance is None else covariance).diagonal()
        unknown = np.linalg.norm(self.unseen, axis=1) > UNSEEN_SHARE
        return np.where(unknown, np.inf, np.sqrt(np.maximum(variances, 0)))
