"""Outcomes with two more rows: the return and the objective gained over a baseline.

A learned return is known only up to shaping, which adds the same to every policy's. So only its
change has an interval. Both sides of that change are planned under the same weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cirl_agents.decisions.outcomes import Outcomes, Reached
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.dynamics import Dynamics
from cirl_envs.arrays import Floats

GAINS = ("return", "objective")


class Gains(Outcomes):
    """The `baseline` has the same tasks under other budgets."""

    n_valued = len(GAINS)

    def __init__(self, tasks: Sequence[Task], baseline: Outcomes) -> None:
        super().__init__(tasks, *baseline._arguments)
        self.baseline, self.names = baseline, [*self.names, *(f"gain/{x}" for x in GAINS)]
        self.limits[-len(GAINS) :] = -np.inf, np.inf

    def moved_to(self, tasks: Sequence[Task]) -> "Gains":
        pairs = zip(self.baseline.tasks, tasks, strict=True)
        others = [replace(x, cmdp=y.cmdp.replace(budgets=x.cmdp.budgets)) for x, y in pairs]
        return Gains(tasks, self.baseline.moved_to(others))

    def at(self, weights: Floats, near: Reached | None = None) -> "Gained":
        before = self.baseline.at(weights, near.before if isinstance(near, Gained) else None)
        return Gained(self, super().at(weights, near).point, before)

    def per_step(self, dynamics: Dynamics, flow: Floats) -> Floats:
        """A loop that pays in the baseline leaves an infinite loss, and one here such a gain."""
        found = super().per_step(dynamics, flow)
        own = any(term.dynamics is dynamics for term in self.problem.terms)
        found[-len(GAINS) :] = (1 if own else -1) * max(1, np.abs(found).max())
        return found


@dataclass(frozen=True)
class Gained(Reached):
    """With the baseline's optimum for the same weights."""

    before: Reached

    @cached_property
    def values(self) -> Floats:
        found = Reached(self.outcomes, self.point).values
        found[-len(GAINS) :] = worth(self) - worth(self.before)
        return found

    def slope(self, row: int) -> Floats:
        if (place := row - len(self.values) + len(GAINS)) < 0:
            return super().slope(row)
        return _slope(self, GAINS[place]) - _slope(self.before, GAINS[place])


def worth(reached: Reached) -> Floats:
    """The return and the objective."""
    problem, iterate = reached.point.problem, reached.point.iterate()
    each = (problem.describe(iterate, index, final=False) for index in range(len(problem.terms)))
    return np.asarray(
        reached.outcomes.shares @ [(x["expected_return"], x["objective"]) for x in each]
    )


def _slope(reached: Reached, name: str) -> Floats:
    """(D,). The objective's is the features' sums, and the return also follows the policy."""
    point, total = reached.point, np.zeros(reached.point.problem.size)
    for share, (term, plan) in zip(reached.outcomes.shares, point.each(), strict=True):
        weight = term.dynamics.units.total(float(share))
        total[: len(reached.weights)] += weight * term.given_features.expectations(plan.occupancy)
        if name == "return":
            moved = plan.response(term.own_reward(point.parameters))
            total[term.entries] += weight * term.columns.expectations(moved)
    return reached._budgets.binding().lower(total)
