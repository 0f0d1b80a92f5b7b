"""The function g of `problem`, evaluated by planning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.planning.barrier import Barrier, BarrierPlan, Smoothing
from cirl_agents.planning.bellman import Plan
from cirl_agents.planning.plans import first_plan
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Floats

MANY_TERMS = 8  # beyond this, only one term's factors are in memory at a time
DENSE_PARAMETERS = 2_500
SPARSE_BUDGETS = 300  # from so many on, it pays to know which entries of the Hessian are zero
FEW_COLUMNS = 100  # whose table is affordable on a model of any size
SPARSE_ACCURACY = 1e-8  # of a solve with a Hessian whose products are cheap
ROUGH_HESSIANS = 20  # A method needs more steps only if they mislead it, and then gets exact ones.


@dataclass(frozen=True)
class DualPoint:
    """θ with the best response of each term to it, under `regularizer`.

    `grain` is the part of each gradient that no θ in float64 could remove, where that is known.
    """

    problem: Problem
    regularizer: Smoothing
    parameters: Floats
    plans: Sequence[Plan]
    ridge: float
    grain: Floats | float = 0.0

    @staticmethod
    def origin(problem: Problem, regularizer: Smoothing) -> "DualPoint":
        """θ = 0 and a first policy, which is yet to be improved by `moved`."""
        plans: list[Plan] = [
            BarrierPlan(term.dynamics, regularizer)
            if isinstance(regularizer, Barrier)
            else first_plan(term.dynamics, regularizer)
            for term in problem.terms
        ]
        return DualPoint(problem, regularizer, np.zeros(problem.size), plans, problem.ridge)

    def each(self) -> Iterator[tuple[TaskTerm, Plan]]:
        """Each term with its plan."""
        for term, plan in zip(self.problem.terms, self.plans, strict=True):
            yield term, plan
            if len(self.plans) > MANY_TERMS:
                plan.release()

    @property
    def occupancies(self) -> list[Floats]:
        return [plan.occupancy for plan in self.plans]

    def moved(
        self, step: Floats, accuracy: float, regularizer: Smoothing | None = None
    ) -> "DualPoint":
        """The point θ + `step`, planned to `accuracy` from these plans. Raises `PayingLoop`."""
        parameters = self.problem.region.project(aimed := self.parameters + step)
        step = step + (parameters - aimed)  # This keeps the digits of a step that is not cut short.
        small = np.abs(step) @ self.problem.scales < 1e-2 * self.regularizer.weight
        plans = []
        for term, plan in self.each():
            if small and regularizer is None:
                plan = plan.nudged(term.change(step), rough=True)
            else:
                plan = plan.evaluated(term.total_reward(parameters), regularizer, rough=True)
            plans.append(plan := plan.optimized(accuracy))
            if len(self.plans) > MANY_TERMS:
                _ = plan.occupancy
                plan.release()
        return DualPoint(
            self.problem, regularizer or self.regularizer, parameters, plans, self.ridge
        )

    @cached_property
    def value(self) -> float:
        problem, weights = self.problem, self.parameters[self.problem.is_preference]
        planned = sum(term.share * plan.value for term, plan in self.each())
        return float(
            planned - problem.target @ self.parameters + self.ridge * weights @ weights / 2
        )

    @cached_property
    def gradient(self) -> Floats:
        pull = self.ridge * self.problem.is_preference * self.parameters
        return self.problem.gradient(self.occupancies) + pull

    @cached_property
    def residuals(self) -> dict[str, float]:
        """The residuals in θ."""
        steps = self.problem.steps(self.occupancies)
        return self.problem.residuals(self.parameters, self.gradient, steps, self.grain)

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
        residuals = {"optimality": self.planning_error + blur} | self.residuals
        policies = [plan.policy for plan in self.plans]
        return Iterate(
            self.parameters, policies, self.occupancies, residuals, provisional, self.plans
        )

    def length(self, step: Floats) -> float:
        """The size of a step in θ: the change of the reward over the regularizer's weight."""
        scaled = step * self.problem.scales * np.sqrt(self.problem.shares)
        return float(np.linalg.norm(scaled)) / self.regularizer.weight

    def hessian(self, masses: Sequence[Floats | None] = (), *, rough: bool = False) -> Curvature:
        """The second derivative of g; or the same sum with other (S,) `masses` on the states."""
        problem = self.problem
        masses = masses or [None] * len(self.plans)
        ridge = np.where(problem.is_preference, self.ridge, 0.0)
        if has_few_weights(problem):
            blocks = (
                (term, term.share * plan.hessian(term.columns, mass, rough))
                for (term, plan), mass in zip(self.each(), masses, strict=True)
            )
            return self._assembled(blocks, ridge)

        def product(direction: Floats) -> Floats:
            pairs = zip(self.each(), masses, strict=True)
            moves = ((t, plan.response(t.change(direction), mass)) for (t, plan), mass in pairs)
            return problem.total([term.columns.expectations(move) for term, move in moves])

        means = [
            p.columns.expectations(plan.occupancy if mass is None else mass[:, None] * plan.policy)
            for (p, plan), mass in zip(self.each(), masses, strict=True)
        ]
        guess = np.abs(problem.total(means)) * problem.scales / self.regularizer.weight
        return ImplicitCurvature(product, guess + 1e-3 * guess.mean(), ridge)

    def _assembled(self, blocks: Iterator[tuple[TaskTerm, Floats]], ridge: Floats) -> Curvature:
        """The sum of a block for each term, whose multipliers meet only its own and the weights."""
        problem = self.problem
        if is_small(problem) and len(problem.budgets) < SPARSE_BUDGETS:
            matrix = np.diag(ridge)
            for term, block in blocks:
                matrix[term.entries[:, None], term.entries] += block
            return DenseCurvature(matrix)
        entries = np.concatenate([block.ravel() for _, block in blocks])
        table = sparse.csr_array((entries, problem.meetings))
        if is_small(problem):
            places = np.array(table.tocoo().coords) if table.nnz < problem.size**2 / 10 else None
            return DenseCurvature(table.toarray(), places).shifted(ridge)
        floor = 1e-12 * problem.shares * problem.scales**2 / self.regularizer.weight
        return ImplicitCurvature(table.dot, table.diagonal() + floor, ridge, SPARSE_ACCURACY)


def is_small(problem: Problem) -> bool:
    """Whether tables of θ × θ, and of states × θ for one term, are affordable."""
    return problem.size <= DENSE_PARAMETERS and has_few_weights(problem)


def has_few_weights(problem: Problem) -> bool:
    """Whether they are for each term alone, however many multipliers all the terms have."""
    sizes = ((term.columns.count, term.cmdp.n_states) for term in problem.terms)
    return all(
        n <= FEW_COLUMNS or (n <= DENSE_PARAMETERS and n * states <= 3_000_000)
        for n, states in sizes
    )
