"""What a learner reports and returns, and how a policy compares with the optimum."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cirl_agents.irl.comparison import occupancy_error, policy_error
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.tabular import own_actions
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.planning.policies import Acting, policy_of
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.forward import Solution, solve
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_distributions, as_floats
from cirl_envs.display import Brief
from cirl_envs.errors import InputError, Remedy
from cirl_envs.spaces import table_spaces
from cirl_envs.wrapping import Env


@dataclass(frozen=True, kw_only=True, eq=False)
class Report(Brief):
    """What a learner's callback is told. The estimates are discounted sums, from recent samples.

    Attributes:
        step: environment steps so far.
        policy: what the learner would return now; None if the spaces are not discrete.
        estimated_return, estimated_costs: at discount 1, NaN if a recent episode did not end.
        weights, gap: from `train_irl`, the weights unless the reward is a module, and the gap that
            it would return now. The return is then under the learned reward.
        multipliers: (K,) the budgets' prices at this step.
    """

    step: int
    policy: Floats | None = field(repr=False)
    multipliers: Floats
    estimated_return: float
    estimated_costs: Floats
    weights: Floats | None = None
    gap: Floats | None = None
    _numbering: Numbering | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Learned(Acting, Brief):
    """A tabular learner's (S, A) `policy` after `steps` environment steps. `grade` scores it.

    Rows and columns count from 0. `predict` takes and gives the environment's own numbers.

    With a horizon the policy is (H, S, A). At discount 1 with none, `estimated_costs` are NaN if
    any episode behind them did not end.

    Attributes:
        multipliers: (K,) the budgets' prices, as means late in the run.
    """

    policy: Floats = field(repr=False)
    multipliers: Floats
    steps: int
    estimated_costs: Floats
    _numbering: Numbering | None = field(default=None, repr=False)

    @property
    def _firsts(self) -> tuple[int, int]:
        numbering = self._numbering or Numbering()
        return numbering.first_state, numbering.first_action


@dataclass(frozen=True, kw_only=True, eq=False)
class Grade(Evaluation):
    """An exact evaluation beside the optimum within the budgets.

    Attributes:
        share_of_optimum: 1 less the objective lost, relative to the size of the optimal one. For a
            positive optimum that is their ratio. Breaking a budget can take it above 1.
        broken_budgets: the names of the constraints that the policy exceeds.
        occupancy_error, policy_error: as in `Comparison`, against the expert.
        objective_gap: ΔJ, the expert's objective less this policy's. Breaking a budget can make it
            negative.
        optimal_objective, optimal_return: those of the best policy within the budgets.
        budgets: (K,) the model's.
    """

    objective: float
    expected_return: float
    optimal_objective: float
    optimal_return: float
    share_of_optimum: float
    budgets: Floats
    broken_budgets: tuple[str, ...]
    occupancy_error: float = np.nan
    policy_error: float = np.nan
    objective_gap: float = np.nan


def grade(
    cmdp: CMDP,
    agent: Any,
    regularizer: Regularizer | None = None,
    *,
    optimum: Solution | None = None,
    env: Env | None = None,
    expert: Any = None,
) -> Grade:
    """Score an (S, A) or (H, S, A) policy, a result or a Stable-Baselines3 model exactly.

    Args:
        cmdp: the model of the environment inside the agent's wrappers.
        optimum: `solve(cmdp, regularizer)`, for a caller who has it already. Its regularizer
            is then the default.
        env: the wrapped environment that the agent acts in; by default the one it trained on.
        expert: the policy that the errors are against, in any form that `agent` may have. By
            default it is the optimum under `regularizer`.

    Raises:
        EndlessError: at discount 1, the policy may never end, or the model has no finite optimum.
    """
    if regularizer is None and optimum is not None:
        regularizer = optimum.regularizer
    found = _evaluated(cmdp, agent, regularizer, env)
    best = optimum or solve(cmdp, regularizer)
    actor = best if expert is None else _evaluated(cmdp, expert, regularizer, None)
    assert found.objective is not None and actor.objective is not None  # noqa: PT018
    return Grade(
        **vars(found),
        optimal_objective=best.objective,
        optimal_return=best.expected_return,
        share_of_optimum=1 - (best.objective - found.objective) / (abs(best.objective) or 1.0),
        budgets=cmdp.budgets,
        broken_budgets=broken_budgets(cmdp, found.expected_costs),
        occupancy_error=occupancy_error(found, actor),
        policy_error=policy_error(Dynamics(cmdp), found, actor),
        objective_gap=actor.objective - found.objective,
    )


def _evaluated(
    cmdp: CMDP, agent: Any, regularizer: Regularizer | None, env: Env | None
) -> Evaluation:
    agent = getattr(agent, "agent", agent)  # that of a result of `train_irl`
    policy = _table(agent, env, cmdp.allowed.shape)
    if isinstance(agent, Learned | Report) and np.shape(policy)[-2:] == cmdp.allowed.shape:
        kept = policy * cmdp.allowed  # It cannot know the mask of a state that it never saw.
        policy = policy_of(kept.reshape(-1, cmdp.n_actions)).reshape(kept.shape)
    if np.ndim(policy) == 3 and len(policy) != cmdp.horizon:
        raise InputError(
            f"The agent has a policy for each of {len(policy):,} steps, but the model's horizon is "
            f"{cmdp.horizon}.",
            Remedy("give the model {}", horizon=len(policy)),
        )
    return evaluate_policy(cmdp, policy, regularizer)


def _table(agent: Any, env: Env | None, shape: tuple[int, ...]) -> Any:
    """The agent's policy in the states and actions of a model of this shape."""
    policy: Any = getattr(agent, "policy", agent)
    if hasattr(agent, "predict") and not isinstance(policy, np.ndarray):
        policy, moves = own_actions(agent, env, deterministic=False)
        return Numbering(rows=np.arange(policy.shape[-2]), moves=moves).table_for(policy, shape)
    if env is not None:
        spaces = table_spaces(env.observation_space, env.action_space, "Leave env out.")
        policy = as_floats("policy", policy)
        table = as_distributions("policy", policy, (*policy.shape[:-2][:1], *spaces.shape))
        return Numbering.of(env).table_for(table, shape)
    if isinstance(agent, Learned | Report) and agent._numbering is not None:
        return agent._numbering.table_for(policy, shape)
    return policy
