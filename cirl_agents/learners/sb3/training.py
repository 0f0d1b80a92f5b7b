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
from cirl_agents.learners.copies import ENVIRONMENTS, Source, copies_of, numbering_of
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned, Report
from cirl_agents.learners.rounds import RoundMean
from cirl_agents.learners.sb3.lagrangian import LagrangianPPO
from cirl_agents.learners.sb3.table_policy import TablePolicy
from cirl_agents.learners.sb3.vector import RestartingVecEnv
from cirl_agents.planning.policies import policy_of
from cirl_envs import CMDP
from cirl_envs.errors import InputError, Remedy

ROLLOUT_STEPS = 2048  # over all environments
LEAST_ROUNDS = 200  # a short run has smaller rollouts, since the prices need about this many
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
        steps: the most environment steps to take.
        seed: repeats a run. The global generators are left as they were.
        options: replace the settings of `LagrangianPPO`, such as `learning_rate`.
    """
    with ExitStack() as stack:
        envs = stack.enter_context(copies_of(env, ENVIRONMENTS, discount, masked_resets=True))
        if seed is not None:
            stack.enter_context(keeping_global_generators())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        copies = RestartingVecEnv(envs, discount)
        if isinstance(env, CMDP):  # the masks, so that states never reached get a valid policy too
            copies.allowed[:] = env.allowed
        if not isinstance(steps, int | np.integer) or steps < ROLLOUT_STEPS:
            problem = (
                f"PPO needs a whole number of at least {ROLLOUT_STEPS:,} steps, not {steps!r}."
            )
            raise InputError(problem, Remedy("raise {}", steps=...))
        rollout = min(ROLLOUT_STEPS, steps // LEAST_ROUNDS)
        length = options.pop("n_steps", max(rollout // envs.num_envs, 1))
        size = length * envs.num_envs
        model = LagrangianPPO(
            TablePolicy,
            copies,
            budgets=budgets,
            gamma=discount,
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
    return found


def _train(
    model: LagrangianPPO,
    rounds: int,
    numbering: Numbering,
    callback: Callable[[Report], object] | None,
) -> Learned | None:
    """The mean over the second half of `rounds` rollouts, or None if no episode ended."""
    table: Any = model.policy
    states = torch.arange(len(table.allowed))

    def probabilities() -> Any:
        with torch.no_grad():
            return table.get_distribution(states).distribution.logits.double().softmax(1).numpy()

    mean, found, policy = RoundMean(), None, probabilities()
    try:
        for round_ in range(rounds):
            multipliers = model.multipliers
            model.learn(1, log_interval=None, reset_num_timesteps=False)  # one rollout and update
            model.ent_coef *= FINAL_ENTROPY_SHARE ** (1 / rounds)
            played, policy = policy * table.allowed.numpy(), probabilities()
            if model.estimated_return is None or model.estimated_costs is None:
                continue
            if round_ <= rounds // 2:
                mean = RoundMean()
            visits = np.bincount(model.rollout_buffer.observations.ravel(), minlength=len(policy))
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
