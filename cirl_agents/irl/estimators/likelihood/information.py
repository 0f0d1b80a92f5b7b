"""The information that a log holds about the weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.model import Position
from cirl_agents.planning.advantages import advantage_chunks, triangular
from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats, Ints

BLIND = 1e-8  # a typical score, in the features' own scale, that counts as none


def logged_scores(here: Position) -> Iterator[tuple[int, Ints, Floats]]:
    """A part's index, some of its logged states (n,), and d log π / dw there, (n, A, D)."""
    problem, prices = here.point.problem, here.piece().prices
    for index, (part, entries, plan) in enumerate(here.point.each()):
        logged = row_sums(here.likelihood.counts[index]) > 0
        moves = prices[entries[part.n_weights :] - problem.n_weights]
        values = plan.system.values(part.columns.under(plan.policy))
        for states, table in advantage_chunks(part.columns, values, plan.policy):
            rows = table[logged[states]] / plan.regularizer.weight
            scores = rows[..., : part.n_weights] + rows[..., part.n_weights :] @ moves
            yield index, states.start + np.flatnonzero(logged[states]), scores


@dataclass(frozen=True)
class Information:
    """The inverse (D, D) of an information matrix, and the directions (D, n) that it misses."""

    inverse: Floats
    blind: Floats
    scales: Floats

    @staticmethod
    def of(here: Position, *, outer_product: bool = False) -> "Information":
        """Fisher's information given the logged states, or the outer product of the steps' scores.

        A ridge adds to it, but identifies nothing.
        """
        problem, steps = here.point.problem, here.likelihood.steps
        count = problem.n_weights
        scales = problem.scales[:count] / here.point.regularizer.weight
        factor = np.zeros((0, count))
        for index, states, scores in logged_scores(here):
            counts = here.likelihood.counts[index][states]
            if not outer_product:
                counts = row_sums(counts)[:, None] * here.point.plans[index].policy[states]
            rows = np.sqrt(counts / steps)[..., None] * scores / scales
            factor = triangular(np.vstack([factor, rows.reshape(-1, count)]))
        _, sizes, directions = np.linalg.svd(factor)
        rank = int((sizes > BLIND).sum())
        seen = directions[:rank].T / scales[:, None]
        inverse = np.linalg.inv(np.diag(sizes[:rank] ** 2) + problem.ridge * seen.T @ seen)
        return Information(seen @ inverse @ seen.T / steps, directions[rank:].T, scales)

    def errors(self, covariance: Floats | None = None) -> Floats:
        """Standard errors (D,) from `covariance` or the inverse; infinite where not identified."""
        variances = (self.inverse if covariance is None else covariance).diagonal()
        unknown = np.linalg.norm(self.blind, axis=1) > 1e-5
        return np.where(unknown, np.inf, np.sqrt(np.maximum(variances, 0)))
