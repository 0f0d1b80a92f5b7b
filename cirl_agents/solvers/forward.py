"""The forward problem (P): the best policy within the budgets."""

from dataclasses import dataclass

from cirl_agents.errors import LingeringWarning
from cirl_agents.planning.bellman import best_response
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.occupancy_regularizers import OccupancyEntropy
from cirl_agents.planning.regularizers import Entropy, Regularizer, Tsallis
from cirl_agents.solvers.choice import choose
from cirl_agents.solvers.loop import Callback, Demands, Solver
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError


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
    problem = Problem.of([TaskTerm.of(cmdp, cmdp.reward, regularizer=regularizer)], regularizer)

    def result(iterate: Iterate, steps: int, converged: bool) -> Solution:
        if converged and isinstance(regularizer, Entropy | Tsallis | OccupancyEntropy):
            _warn_if_paid_to_linger(problem.terms[0], iterate)
        fields = problem.describe(iterate)
        return Solution(**fields, converged=converged, steps=steps, regularizer=regularizer)

    solver = choose(Demands.of(problem), solver)
    return solver._run(
        problem, result, tol=tol, max_steps=max_steps, callback=callback, strict=strict
    )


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
