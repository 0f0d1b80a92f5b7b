"""The one loop that owns stopping, callbacks and failure for every solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cirl_agents.errors import ConvergenceError, Interrupted
from cirl_agents.planning.linear.blas import one_blas_thread
from cirl_agents.planning.regularizers import Regularizer, require_positive
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.balls import L2Ball
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy

PATIENCE = 40  # steps after which it pays to ask whether the budgets can be met at all

SOARING = 1e7  # a price of a cost, in regularizer weights, that suggests it cannot be met
SOARING_ON_ROADS = 30.0  # where plans grow slow as prices soar

_MORE_STEPS = Remedy("raise {} or {}", max_steps=..., tol=...)

Result = TypeVar("Result")
Reached = TypeVar("Reached", bound=Iterate)


@dataclass(frozen=True, kw_only=True, eq=False)
class Progress:
    """What a callback is told after each step.

    With several experts, the fields describe the first, and `tasks` describes them all.

    Attributes:
        step: how many steps the solver has taken.
        weights: (D,) those of a fit so far. In `solve` the array is empty.
        policy, occupancy, objective, expected_return, expected_costs, multipliers, residuals: as in
            `Solution`, at this step.
        tasks: the same for each task; the routes of a network count as one.
        share: the task's weight in the sum over them.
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
    tasks: tuple["Progress", ...] = field(default=(), repr=False)
    share: float = 1.0
    _visits_sum: float | None = field(default=None, repr=False)


Callback = Callable[[Progress], object]


@dataclass(frozen=True)
class Demands:
    """What decides whether a solver takes a problem. It can be asked before there is a model.

    Attributes:
        fits: there are weights to find.
        curved: they have a ridge or an `L2Ball`.
        pairs: the state-action pairs of the largest model.
        open_ended: a model has discount 1 and no horizon.
    """

    regularizer: Regularizer | None
    fits: bool = False
    curved: bool = False
    pairs: int = 0
    open_ended: bool = False

    @staticmethod
    def of(problem: Problem) -> "Demands":
        curved = bool(problem.ridge) or isinstance(problem.bound, L2Ball)
        pairs = max(term.cmdp.allowed.size for term in problem.terms)
        open_ended = any(term.dynamics.units.open_ended for term in problem.terms)
        return Demands(problem.regularizer, problem.n_weights > 0, curved, pairs, open_ended)


class Solver(ABC):
    """Immutable settings, and the iterates that they produce."""

    @abstractmethod
    def _refusal(self, demands: Demands) -> str | None:
        """Why this solver cannot take such a problem, or None if it can."""

    @abstractmethod
    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        """The start, then one iterate a step, for as long as there is progress."""

    def _default_tol(self, problem: Problem) -> float:
        return 1e-8

    def _default_steps(self) -> int:
        return 500

    def _run(
        self, problem: Problem, result: Callable[[Iterate, int, bool], Result], **options: Any
    ) -> Result:
        """`run` on this solver's iterates."""
        defaults = self._default_tol(problem), self._default_steps()
        iterates = partial(self._iterates, problem)
        return run(problem, type(self).__name__, iterates, result, defaults, **options)


def run(
    problem: Problem,
    method: str,
    iterates: Callable[[float], Iterator[Reached]],
    result: Callable[[Reached, int, bool], Result],
    defaults: tuple[float, int],
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> Result:
    """Take `iterates(tol)` until the residuals are met; return `result(last, steps, converged)`.

    `method` names them in messages, and `defaults` are those of `tol` and `max_steps`.
    """
    tol = defaults[0] if tol is None else tol
    max_steps = defaults[1] if max_steps is None else max_steps
    require_positive("tol", tol)
    if not isinstance(max_steps, int | np.integer) or max_steps < 0:
        raise InputError(f"max_steps is {max_steps!r}, but must be a whole number, 0 or more.")
    last, steps, converged = None, 0, False
    try:
        for step, iterate in enumerate(_sparing_blas(problem, iterates(tol))):
            if not np.isfinite(iterate.parameters).all() or np.isnan(iterate.residual):
                break
            last, steps = iterate, step
            if callback is not None:
                callback(_progress(problem, iterate, step))
            converged = iterate.residual <= tol and not iterate.provisional
            if converged or step >= max_steps:
                break
            if iterate.residuals["violation"] > tol and (
                step >= PATIENCE or is_soaring(problem, iterate.parameters)
            ):
                require_feasible(problem)
    except KeyboardInterrupt:
        if last is None:
            raise
        raise Interrupted(result(last, steps, False)) from None
    if last is None:
        raise ConvergenceError(f"{method} overflowed at once; scale the rewards and costs down.")
    if not converged and last.residuals["violation"] > tol:
        require_feasible(problem)
    found = result(last, steps, converged)
    if strict and not converged:
        residuals = ", ".join(f"{name} {value:.1e}" for name, value in last.residuals.items())
        stalled = steps < max_steps
        message = Message(
            f"{method} {'stalled and ' * stalled}did not reach the tolerance {tol:g} in {steps} "
            f"steps (residuals: {residuals}).",
            Remedy("raise {}", tol=...) if stalled else _MORE_STEPS,
            Remedy("try another {}", solver=...),
            Remedy("pass {} to get what it reached", strict=False),
        )
        raise ConvergenceError(message, found)
    return found


def _sparing_blas(problem: Problem, iterates: Iterator[Reached]) -> Iterator[Reached]:
    """The iterates, each made on one BLAS thread unless there are large dense matrices.

    Idle BLAS threads spin, and take the cores from the threads that share out the sparse loops.
    """
    dense = any(isinstance(term.dynamics.transitions, np.ndarray) for term in problem.terms)
    dense |= problem.size <= 2_500 and max(len(term.entries) for term in problem.terms) > 200
    while True:
        with nullcontext() if dense else one_blas_thread():
            iterate = next(iterates, None)
        if iterate is None:
            return
        yield iterate


def is_soaring(problem: Problem, parameters: Floats) -> bool:
    """Whether the prices of the costs dwarf the regularizer, as they do when no policy will do."""
    prices = (parameters * problem.scales)[problem.n_weights :]
    limit = SOARING_ON_ROADS if isinstance(problem.terms[0].cmdp, RoadModel) else SOARING
    return bool(prices.max(initial=0) > limit * problem.smoothing.weight)


def _progress(problem: Problem, iterate: Iterate, step: int) -> Progress:
    weights, tasks = iterate.parameters[: problem.n_weights].copy(), []
    for index, term in enumerate(problem.terms):
        fields = problem.describe(iterate, index, final=False)
        del fields["discount"], fields["_rewarded_model"]
        tasks.append(Progress(step=step, weights=weights, share=term.share, **fields))
    return replace(tasks[0], tasks=tuple(tasks))
