"""The forward problem (P): the best policy within the budgets."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.errors import ConvergenceError, InfeasibleError, Interrupted
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.unrolling import source_of, unrolled
from cirl_agents.solvers.choice import choose
from cirl_agents.solvers.leaning import leaning_doubts
from cirl_agents.solvers.lingering import check_lingering, with_its_budget
from cirl_agents.solvers.loop import Callback, Demands, Solver
from cirl_agents.solvers.penalties import Penalties
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, ModelWarning

LOST_DIGITS = 1e-4  # of the ordinary rewards: a blur by huge ones that is worth a warning


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution(Evaluation):
    """An optimal policy, with its evaluation.

    Attributes:
        multipliers: (K,) the objective gained by one more unit of each budget; zero if the budget
            is slack, and infinite for a budget of zero that forbids actions.
        converged: whether every one of the `residuals` is within the tolerance.
        residuals: by name, how far each condition of optimality is from holding.
        steps: how many steps the solver took.
        regularizer: the one under which the policy is optimal, or None.
        doubts: the reasons, in words, not to trust the plan: in an estimated model, that it leans
            on pairs that were hardly seen. Each is a warning too.
    """

    objective: float
    expected_return: float
    multipliers: Floats
    converged: bool
    residuals: dict[str, float]
    steps: int
    regularizer: Regularizer | None
    doubts: tuple[str, ...] = ()


def solve(
    cmdp: CMDP,
    regularizer: Regularizer | None,
    *,
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> Solution:
    """Maximize reward·μ − f(μ) over the occupancies that meet the budgets (problem P).

    Args:
        regularizer: f, such as `Entropy(1.0)`, or None.
        solver: `Newton`, `NPG`, `LP` or `OccupancyGDA`. None picks the fastest that applies.
        tol: the largest residual that counts as converged; by default the solver's, mostly 1e-8.
        max_steps: the most steps that the solver may take; by default the solver's own limit.
        callback: called with a `Progress` at the start and after each step.
        strict: whether to raise `ConvergenceError`, or to return a result that is not `converged`.

    Raises:
        InfeasibleError: no policy meets the budgets.
        EndlessError: at discount 1, a start cannot be sure to end, or a loop pays for ever.
    """
    check_model(cmdp, regularizer)
    if cmdp.reward is None:
        raise InputError(
            "The model has no reward to maximize. Give it one with replace(reward=...), or learn "
            "one from demonstrations with fit_reward."
        )
    cmdp = unrolled(cmdp)
    options: dict[str, Any] = {"solver": solver, "tol": tol, "max_steps": max_steps}
    options |= {"callback": callback, "strict": strict}

    def solved(term: TaskTerm) -> Solution:
        problem = Problem.of([replace(term, given_reward=cmdp.reward)], regularizer)
        try:
            return _solutions(problem, **options)[0]
        except (ConvergenceError, Interrupted) as stop:
            stop.result = stop.result and stop.result[0]
            raise

    return _despite_penalties(cmdp, regularizer, solved)


def solve_together(
    models: Sequence[CMDP],
    shares: Floats,
    pooled: Collection[str],
    regularizer: Regularizer | None,
    **options: Any,
) -> list[Solution]:
    """`solve` for models with rewards, whose `pooled` budgets limit their mean costs."""
    terms = [
        TaskTerm.of(cmdp, cmdp.reward, regularizer=regularizer, share=share)
        for cmdp, share in zip(map(unrolled, models), shares, strict=True)
    ]
    return _solutions(Problem.of(terms, regularizer, pooled), **options)


def solutions_at(problem: Problem, iterate: Iterate, steps: int, converged: bool) -> list[Solution]:
    """Each term's part of an iterate."""
    ending: dict[str, Any] = {"converged": converged, "steps": steps}
    return [
        Solution(**problem.describe(iterate, index), **ending, regularizer=problem.regularizer)
        for index in range(len(problem.terms))
    ]


def _solutions(problem: Problem, solver: Solver | None = None, **options: Any) -> list[Solution]:
    def result(iterate: Iterate, steps: int, converged: bool) -> list[Solution]:
        for term, occupancy in zip(problem.terms, iterate.occupancies, strict=True):
            if converged:
                check_lingering(term, problem.regularizer, iterate.parameters, occupancy)
        each = zip(problem.terms, solutions_at(problem, iterate, steps, converged), strict=True)
        return [_with_doubts(source_of(term.cmdp), solution) for term, solution in each]

    try:
        return choose(Demands.of(problem), solver)._run(problem, result, **options)
    except PayingLoop as loop:
        raise with_its_budget(loop, problem) from None


def _with_doubts(cmdp: CMDP, solution: Solution) -> Solution:
    if cmdp.counts is None:
        return solution
    return replace(solution, doubts=leaning_doubts(cmdp, solution.visits))


def _despite_penalties(
    cmdp: CMDP, regularizer: Regularizer | None, solved: Callable[[TaskTerm], Solution]
) -> Solution:
    """Solve without the hopeless pairs, and keep that answer if its prices leave them hopeless."""
    term = TaskTerm.of(cmdp, cmdp.reward, regularizer=regularizer)
    if (penalties := Penalties.of(term, regularizer)) is None:
        return solved(term)
    solution, noise = None, penalties.noise
    if (hopeless := penalties.hopeless()).any():
        with suppress(InfeasibleError):
            found = _despite_penalties(penalties.masked(), regularizer, solved)
            if penalties.hopeless(found.multipliers[term.priced], found._table)[hopeless].all():
                solution = found
    if solution is None:
        solution = solved(term)
        noise = max(noise, -max(solution.residuals.values()) * float(penalties.amounts.min()))
    paid = -float(np.vdot(penalties.amounts, solution._mass))
    if min(paid, noise) > LOST_DIGITS * penalties.size:
        ModelWarning._issue(
            f"The plan cannot avoid rewards as low as {penalties.amounts.min():.3g}, and beside "
            f"them float64 blurs the others, which span {penalties.size:.3g}, by up to "
            f"{noise:.1g} a step. Make those penalties smaller, or forbid their actions with "
            "`allowed`."
        )
    return solution
