"""The function g of `problem`, evaluated by planning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from cirl_agents.planning.barrier import Barrier, BarrierPlan, Smoothing
from cirl_agents.planning.bellman import Plan
from cirl_agents.planning.plans import first_plan
from cirl_agents.solvers.curvature import (
    Curvature,
    DenseCurvature,
    ImplicitCurvature,
    SparseCurvature,
)
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Floats
from cirl_envs.threads import in_threads

MANY_TERMS = 8  # beyond this, a term's factors are in memory only while it is worked on
DENSE_PARAMETERS = 2_500
SPARSE_BUDGETS = 300  # from so many on, it pays to know which entries of the Hessian are zero
FEW_COLUMNS = 100  # whose table is affordable on a model of any size
SPARSE_ACCURACY = 1e-8  # of a solve with a Hessian whose products are cheap
ROUGH_HESSIANS = 20  # A method needs more steps only if they mislead it, and then gets exact ones.

Result = TypeVar("Result")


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

    def map(self, work: Callable[..., Result], *others: Sequence[Any]) -> Iterable[Result]:
        """`work(term, plan, *its entries of the others)` for each term, in threads or on demand."""

        def one(given: tuple[Any, ...]) -> Result:
            found = work(*given)
            if len(self.plans) > MANY_TERMS:
                given[1].release()
            return found

        rows = [*zip(self.problem.terms, self.plans, *others, strict=True)]
        return in_threads(one, rows) if self.problem.threaded else map(one, rows)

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

        def replanned(term: TaskTerm, old: Plan) -> tuple[Plan, Floats | None]:
            if small and regularizer is None:
                plan = old.nudged(term.change(step), rough=True)
            else:
                plan = old.evaluated(term.total_reward(parameters), regularizer, rough=True)
            plan = plan.optimized(accuracy)
            if len(self.plans) <= MANY_TERMS:
                return plan, None
            sums = term.columns.expectations(plan.occupancy)
            plan.release()
            return plan, sums

        plans, sums = zip(*self.map(replanned), strict=True)
        under = regularizer or self.regularizer
        point = DualPoint(self.problem, under, parameters, plans, self.ridge)
        vars(point).update({"_sums": sums} if len(plans) > MANY_TERMS else {})
        return point

    @cached_property
    def _sums(self) -> Sequence[Floats]:
        """Fᵀμ for each term. Among many, `moved` finds it while the plan is at hand."""
        pairs = zip(self.problem.terms, self.plans, strict=True)
        return [term.columns.expectations(plan.occupancy) for term, plan in pairs]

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
        return self.problem.total(self._sums) - self.problem.target + pull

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
            return self._assembled(
                self.map(lambda t, plan, x: t.share * plan.hessian(t.columns, x, rough), masses),
                ridge,
            )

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

    def _assembled(self, blocks: Iterable[Floats], ridge: Floats) -> Curvature:
        """The sum of a block for each term, whose multipliers meet only its own and the weights."""
        problem = self.problem
        if is_small(problem) and len(problem.budgets) < SPARSE_BUDGETS:
            matrix = np.diag(ridge)
            for term, block in zip(problem.terms, blocks, strict=True):
                matrix[term.entries[:, None], term.entries] += block
            return DenseCurvature(matrix)
        entries = np.concatenate([block.ravel() for block in blocks])
        table = sparse.csr_array((entries, problem.meetings))
        if is_small(problem):
            whole = SparseCurvature(table).shifted(ridge)
            return whole if table.nnz < problem.size**2 / 10 else DenseCurvature(whole.matrix)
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
