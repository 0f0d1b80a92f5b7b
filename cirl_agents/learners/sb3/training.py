"""Lagrangian PPO on a tabular environment, with settings that need no tuning."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from stable_baselines3.common.logger import Logger

from cirl_agents.data.rollouts.generators import keeping_global_generators
from cirl_agents.errors import Interrupted
from cirl_agents.learners.copies import (
    ENVIRONMENTS,
    LEAST_COPIES,
    Source,
    copies_of,
    numbering_of,
    posed,
)
from cirl_agents.learners.endings import LEAST_PATIENCE, require_endings
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned, Report
from cirl_agents.learners.rounds import RoundMean, as_budgets, warn_if_unsettled
from cirl_agents.learners.sb3.lagrangian import LagrangianPPO
from cirl_agents.learners.sb3.table_policy import TablePolicy
from cirl_agents.learners.sb3.vector import RestartingVecEnv
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.errors import InputError, Remedy

ROLLOUT_STEPS = 2048  # over all environments
LEAST_ROUNDS = 200  # a short run has smaller rollouts, since the prices need about this many
USUAL_LENGTH = 32  # steps of an episode at discount 1, to choose the number of copies by
LEAST_EPISODES = 4  # in each copy, so that the second half of a run shows whether they end
PPO_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.1,
    "n_epochs": 4,
    "gae_lambda": 0.5,
    "ent_coef": 0.5,  # at first: it keeps other routes open until the prices are known
    "integral_gain": 0.02,
    "proportional_gain": 0.3,
}
FINAL_ENTROPY_SHARE = 0.04  # the share of `ent_coef` that is left at the end


def train_ppo(
    env: Source,
    *,
    budgets: ArrayLike,
    discount: float,
    horizon: int | None = None,
    steps: int = 500_000,
    seed: int | None = 0,
    callback: Callable[[Report], object] | None = None,
    **options: Any,
) -> Learned:
    """Learn a tabular policy within the budgets by `LagrangianPPO`, from `reset` and `step` alone.

    One iterate may break a budget. The result has the mean occupancy of the second half of them,
    estimated from their visits, and their mean multipliers and costs.

    Args:
        env: an id, a model to simulate, a function that makes one environment, or a Gymnasium
            vector environment. Its spaces are `Discrete`; `info["action_mask"]` is obeyed.
        budgets: (K,) expected discounted sums; inf switches one off.
        horizon: H, for a policy (H, S, A). By default that of the environment's model, if any.
        steps: the most environment steps to take.
        seed: repeats a run. The global generators are left as they were.
        options: replace the settings of `LagrangianPPO`, such as `learning_rate`.

    Raises:
        EndlessError: at discount 1, the model has no finite optimum, or most episodes do not end.
    """
    limits = as_budgets(budgets)
    env, units = posed(env, limits, discount, horizon)
    _require_steps(steps, ROLLOUT_STEPS)
    rollout, count = min(ROLLOUT_STEPS, steps // LEAST_ROUNDS), ENVIRONMENTS
    if units.episodic:  # The prices move only after a rollout in which episodes end.
        count = int(np.clip(rollout // _usual_length(units), LEAST_COPIES, ENVIRONMENTS))
    with ExitStack() as stack:
        envs = stack.enter_context(copies_of(env, count, units, masked_resets=True))
        if seed is not None:
            stack.enter_context(keeping_global_generators())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        copies = RestartingVecEnv(envs, units)
        if isinstance(env, CMDP):  # the masks, so that states never reached get a valid policy too
            copies.allowed[:] = env.allowed
        if units.episodic:
            longest = LEAST_PATIENCE if units.open_ended else _usual_length(units)
            _require_steps(steps, LEAST_EPISODES * longest * envs.num_envs)
        length = options.pop("n_steps", max(rollout // envs.num_envs, 1))
        size = length * envs.num_envs
        model = LagrangianPPO(
            TablePolicy,
            copies,
            budgets=budgets,
            gamma=discount,
            horizon=units.horizon,
            n_steps=length,
            seed=seed,
            device="cpu",
            policy_kwargs={"allowed": copies.allowed},
            **{"batch_size": size} | PPO_SETTINGS | options,
        )
        model.set_logger(Logger(None, []))
        found = _train(model, steps // size, numbering_of(envs), callback)
    if found is None:
        raise InputError(f"No episode ended in {steps:,} steps; give more, or a lower discount.")
    require_endings(model._unfinished)
    if units.episodic:
        each = max(size, _usual_length(units) * envs.num_envs)
        warn_if_unsettled(found.estimated_costs, limits, steps // each, each)
    return found


def _usual_length(units: Units) -> int:
    """The mean steps of an episode that reaches the horizon, or a guess if there is none."""
    return USUAL_LENGTH if units.open_ended else round(units.lookahead)


def _require_steps(steps: int, least: int) -> None:
    if not isinstance(steps, int | np.integer) or steps < least:
        problem = f"PPO needs a whole number of at least {least:,} steps, not {steps!r}."
        raise InputError(problem, Remedy("raise {}", steps=...))


def _train(
    model: LagrangianPPO,
    rounds: int,
    numbering: Numbering,
    callback: Callable[[Report], object] | None,
) -> Learned | None:
    """The mean over the second half of `rounds` rollouts, or None if no episode ended."""
    table: Any = model.policy
    rows = torch.arange(table.n_rows)

    def probabilities() -> Any:
        with torch.no_grad():
            logits = table.masked_logits(rows)
            return (logits - logits.logsumexp(1, keepdim=True)).double().softmax(1).numpy()

    mean, found, policy = RoundMean(model.horizon), None, probabilities()
    try:
        for round_ in range(rounds):
            multipliers = model.multipliers
            model.learn(1, log_interval=None, reset_num_timesteps=False)  # one rollout and update
            model.ent_coef *= FINAL_ENTROPY_SHARE ** (1 / rounds)
            played, policy = (
                policy * np.resize(table.allowed.numpy(), policy.shape),
                probabilities(),
            )
            if model.estimated_return is None or model.estimated_costs is None:
                continue
            if round_ <= rounds // 2:
                mean = RoundMean(model.horizon)
            seen = table.rows(torch.from_numpy(model.rollout_buffer.observations))
            visits = np.bincount(seen.numpy(), minlength=len(policy))
            mean.add(visits[:, None] * policy_of(played), multipliers, model.estimated_costs)
            found = mean.learned(policy, model.num_timesteps, numbering)
            if callback is not None:
                report = Report(
                    step=found.steps,
                    policy=found.policy,
                    multipliers=model.multipliers,
                    estimated_return=model.estimated_return,
                    estimated_costs=model.estimated_costs,
                    _numbering=numbering,
                )
                callback(report)
    except KeyboardInterrupt:
        if found is None:
            raise
        raise Interrupted(found) from None
    return found
