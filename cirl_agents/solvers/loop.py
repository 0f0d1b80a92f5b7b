"""The one loop that owns stopping, callbacks and failure for every solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from cirl_agents.errors import ConvergenceError, Interrupted
from cirl_agents.planning.regularizers import require_positive
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats

PATIENCE = 40  # steps after which it pays to ask whether the budgets can be met at all

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True, eq=False)
class Progress:
    """What a callback is told after each step. `weights` is empty in a forward solve.

    The other fields are those of the result. With several experts they describe the first.
    """

    step: int
    objective: float
    expected_return: float
    expected_costs: Floats
    multipliers: Floats
    residuals: dict[str, float]
    weights: Floats
    policy: Floats = field(repr=False)
    occupancy: Floats = field(repr=False)


Callback = Callable[[Progress], object]


class Solver(ABC):
    """Immutable settings, and the iterates that they produce."""

    @abstractmethod
    def _refusal(self, problem: Problem) -> str | None:
        """Why this solver cannot take the problem, or None if it can."""

    @abstractmethod
    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        """The start, then one iterate a step, for as long as there is progress."""

    def _default_tol(self, problem: Problem) -> float:
        return 1e-8

    def _default_steps(self) -> int:
        return 500


def run(
    problem: Problem,
    solver: Solver,
    result: Callable[[Iterate, int, bool], Result],
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> Result:
    """Iterate until every residual is at most `tol`; return `result(iterate, steps, converged)`."""
    tol = solver._default_tol(problem) if tol is None else tol
    max_steps = solver._default_steps() if max_steps is None else max_steps
    require_positive("tol", tol)
    if not isinstance(max_steps, int | np.integer) or max_steps < 0:
        raise ValueError(f"max_steps is {max_steps!r}, but must be a whole number, 0 or more.")
    last, steps, converged = None, 0, False
    try:
        for step, iterate in enumerate(_sparing_blas(problem, solver._iterates(problem, tol))):
            if not np.isfinite(iterate.parameters).all() or np.isnan(iterate.residual):
                break
            last, steps = iterate, step
            if callback is not None:
                callback(_progress(problem, iterate, step))
            converged = iterate.residual <= tol and not iterate.provisional
            if converged or step >= max_steps:
                break
            if iterate.residuals["violation"] > tol and (
                step >= PATIENCE or _soaring(problem, iterate)
            ):
                require_feasible(problem)
    except KeyboardInterrupt:
        if last is None:
            raise
        raise Interrupted(result(last, steps, False)) from None
    if last is None:
        raise ConvergenceError(f"{solver} overflowed at once; scale the rewards and costs down.")
    if not converged and last.residuals["violation"] > tol:
        require_feasible(problem)
    found = result(last, steps, converged)
    if strict and not converged:
        residuals = ", ".join(f"{name} {value:.1e}" for name, value in last.residuals.items())
        remedy = "Raise max_steps or tol" if steps >= max_steps else "It has stalled. Raise tol"
        raise ConvergenceError(
            f"{solver} did not reach tol={tol:g} in {steps} steps (residuals: {residuals}). "
            f"{remedy}, try another solver, or pass strict=False to get what it reached.",
            found,
        )
    return found


def _sparing_blas(problem: Problem, iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """The iterates, each made on one BLAS thread unless there are large dense matrices.

    Idle BLAS threads spin, and take the cores from the threads that share out the sparse loops.
    """
    dense = any(isinstance(part.dynamics.transitions, np.ndarray) for part in problem.parts)
    while True:
        with nullcontext() if dense or 200 < problem.size <= 2_500 else _blas().limit(limits=1):
            iterate = next(iterates, None)
        if iterate is None:
            return
        yield iterate


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _soaring(problem: Problem, iterate: Iterate) -> bool:
    """Whether the prices of the costs dwarf the regularizer, as they do when no policy will do."""
    prices = (iterate.parameters * problem.scales)[problem.n_weights :]
    return bool(prices.max() > 1e7 * problem.smoothing.weight)


def _progress(problem: Problem, iterate: Iterate, step: int) -> Progress:
    fields = problem.describe(iterate)
    del fields["discount"]
    return Progress(step=step, weights=iterate.parameters[: problem.n_weights].copy(), **fields)
