"""The function g of `problem`, evaluated by planning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cirl_agents.planning.barrier import Barrier, BarrierPlan
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.problem import Iterate, Part, Problem, Smoothing
from cirl_envs.arrays import Floats, Ints

Plan = Any  # a SoftPlan under a policy regularizer, and a BarrierPlan under a Barrier

MANY_PARTS = 8  # beyond this, only one part's factors are in memory at a time
DENSE_PARAMETERS = 2_500


@dataclass(frozen=True)
class Point:
    """θ with the best response of each part to it, under `regularizer`."""

    problem: Problem
    regularizer: Smoothing
    parameters: Floats
    plans: Sequence[Plan]
    ridge: float

    @staticmethod
    def origin(problem: Problem, regularizer: Smoothing) -> "Point":
        """θ = 0 and the uniform policy, which is yet to be improved by `moved`."""
        kind: Plan = BarrierPlan if isinstance(regularizer, Barrier) else SoftPlan
        plans = [kind(part.dynamics, regularizer) for part in problem.parts]
        return Point(problem, regularizer, np.zeros(problem.size), plans, problem.ridge)

    def each(self) -> Iterator[tuple[Part, Ints, Plan]]:
        """Each part with its entries of θ and its plan."""
        for item in zip(self.problem.parts, self.problem.entries, self.plans, strict=True):
            yield item
            if len(self.plans) > MANY_PARTS:
                item[2].release()
                item[0].columns.sketch = None

    def moved(self, step: Floats, accuracy: float, regularizer: Smoothing | None = None) -> "Point":
        """The point θ + `step`, planned to `accuracy` from these plans."""
        parameters = self.problem.region.project(self.parameters + step)
        small = np.abs(step) @ self.problem.scales < 1e-2 * self.regularizer.weight
        plans = []
        for part, entries, plan in self.each():
            if small and regularizer is None:
                plan = plan.nudged(part.columns.combine(step[entries]), rough=True)
            else:
                plan = plan.evaluated(
                    part.total_reward(parameters[entries]), regularizer, rough=True
                )
            plans.append(plan := plan.optimized(accuracy))
            if len(self.plans) > MANY_PARTS:
                _ = plan.occupancy
                plan.release()
        return Point(self.problem, regularizer or self.regularizer, parameters, plans, self.ridge)

    @cached_property
    def value(self) -> float:
        problem, weights = self.problem, self.parameters[: self.problem.n_weights]
        planned = sum(part.share * plan.value for part, _, plan in self.each())
        return float(
            planned - problem.target @ self.parameters + self.ridge * weights @ weights / 2
        )

    @cached_property
    def gradient(self) -> Floats:
        occupancies = [plan.occupancy for plan in self.plans]
        return (
            self.problem.gradient(occupancies)
            + self.ridge * self.problem.is_weight * self.parameters
        )

    @cached_property
    def residuals(self) -> dict[str, float]:
        """The residuals in θ."""
        return self.problem.residuals(self.parameters, self.gradient)

    @property
    def error(self) -> float:
        """The largest residual in θ."""
        return max(self.residuals.values())

    @property
    def planning_error(self) -> float:
        """The largest residual of the plans."""
        return float(max(plan.residual for plan in self.plans))

    def iterate(self, provisional: bool = False) -> Iterate:
        """This point as a result. A regularizer other than the problem's counts as an error."""
        blur = float(self.regularizer is not self.problem.smoothing)
        return Iterate(
            self.parameters,
            [plan.policy for plan in self.plans],
            [plan.occupancy for plan in self.plans],
            {"optimality": self.planning_error + blur} | self.residuals,
            provisional,
            self,
        )

    def length(self, step: Floats) -> float:
        """The size of a step in θ: the change of the reward over the regularizer's weight."""
        scaled = step * self.problem.scales * np.sqrt(self.problem.shares)
        return float(np.linalg.norm(scaled)) / self.regularizer.weight

    def hessian(self, masses: Sequence[Floats | None] | None = None) -> Curvature:
        """The second derivative of g; or the same sum with other (S,) `masses` on the states."""
        problem = self.problem
        masses = masses or [None] * len(self.plans)
        ridge = np.where(problem.is_weight, self.ridge, 0.0)
        if is_small(problem):
            matrix = np.diag(ridge)
            for (part, entries, plan), mass in zip(self.each(), masses, strict=True):
                matrix[entries[:, None], entries] += part.share * plan.hessian(part.columns, mass)
            return DenseCurvature(matrix)

        def product(direction: Floats) -> Floats:
            return problem.total(
                [
                    p.columns.expectations(plan.response(p.columns.combine(direction[own]), mass))
                    for (p, own, plan), mass in zip(self.each(), masses, strict=True)
                ]
            )

        means = [
            p.columns.expectations(plan.occupancy if mass is None else mass[:, None] * plan.policy)
            for (p, _, plan), mass in zip(self.each(), masses, strict=True)
        ]
        guess = np.abs(problem.total(means)) * problem.scales / self.regularizer.weight
        return ImplicitCurvature(product, guess + 1e-3 * guess.mean(), ridge)


def is_small(problem: Problem) -> bool:
    """Whether tables of θ × θ, and of states × θ for one part, are affordable."""
    return problem.size <= DENSE_PARAMETERS and all(
        part.columns.count <= 100 or part.columns.count * part.cmdp.n_states <= 3_000_000
        for part in problem.parts
    )
