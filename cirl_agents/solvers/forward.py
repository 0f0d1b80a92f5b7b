"""The forward problem (P): the best policy within the budgets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.errors import InfeasibleError, LingeringWarning
from cirl_agents.planning.bellman import best_response
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.occupancy_regularizers import OccupancyEntropy
from cirl_agents.planning.regularizers import Entropy, Regularizer, Tsallis
from cirl_agents.solvers.choice import choose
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
        steps: how many the solver took.
    """

    objective: float
    expected_return: float
    multipliers: Floats
    converged: bool
    residuals: dict[str, float]
    steps: int
    regularizer: Regularizer | None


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
        solver: None picks the fastest that fits.
        tol: the largest residual that counts as converged; by default the solver's, mostly 1e-8.
        callback: called with a `Progress` at the start and after each step.
        strict: whether to raise `ConvergenceError`, or to return a result that is not `converged`.

    Raises:
        InfeasibleError: no policy meets the budgets.
    """
    check_model(cmdp, regularizer)
    if cmdp.reward is None:
        raise InputError(
            "The model has no reward to maximize. Give it one with replace(reward=...), or learn "
            "one from demonstrations with fit_reward."
        )
    options: dict[str, Any] = {"tol": tol, "max_steps": max_steps}
    options |= {"callback": callback, "strict": strict}

    def solved(term: TaskTerm) -> Solution:
        problem = Problem.of([replace(term, given_reward=cmdp.reward)], regularizer)

        def result(iterate: Iterate, steps: int, converged: bool) -> Solution:
            if converged and isinstance(regularizer, Entropy | Tsallis | OccupancyEntropy):
                _warn_if_paid_to_linger(term, iterate)
            fields = problem.describe(iterate)
            return Solution(**fields, converged=converged, steps=steps, regularizer=regularizer)

        return choose(Demands.of(problem), solver)._run(problem, result, **options)

    return _despite_penalties(cmdp, regularizer, solved)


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
            if penalties.hopeless(found.multipliers[term.priced])[hopeless].all():
                solution = found
    if solution is None:
        solution = solved(term)
        noise = max(noise, -max(solution.residuals.values()) * float(penalties.amounts.min()))
    paid = -float(np.vdot(penalties.amounts, solution.occupancy))
    if min(paid, noise) > LOST_DIGITS * penalties.size:
        ModelWarning._issue(
            f"The plan cannot avoid rewards as low as {penalties.amounts.min():.3g}, and beside "
            f"them float64 blurs the others, which span {penalties.size:.3g}, by up to "
            f"{noise:.1g} a step. Make those penalties smaller, or forbid their actions with "
            "`allowed`."
        )
    return solution


def _warn_if_paid_to_linger(term: TaskTerm, iterate: Iterate) -> None:
    """Warn if the agent shuns an end that the reward alone would take it to."""
    dynamics = term.dynamics
    if not len(dynamics.terminal):
        return
    # The mass on terminal states is E γᵀ, for the time T of the end.
    ends = iterate.occupancies[0][dynamics.terminal].sum()
    if ends >= 0.8 * dynamics.occupancy(dynamics.uniform())[dynamics.terminal].sum():
        return
    plain = best_response(dynamics, term.total_reward(iterate.parameters))
    if ends < 0.5 * (would := plain.occupancy[dynamics.terminal].sum()):
        LingeringWarning._issue(
            "The regularizer's entropy bonus pays the agent never to reach a terminal state, where "
            f"the bonus stops: terminal states hold {ends:.2g} of its occupancy, against "
            f"{would:.2g} without it. Lower the weight, charge for each step, or pay more at "
            "the end."
        )
