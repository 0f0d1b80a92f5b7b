"""Lagrangian PPO with settings that need no tuning."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from cirl_agents.data.rollouts.generators import keeping_global_generators
from cirl_agents.learners.copies import (
    ENVIRONMENTS,
    LEAST_COPIES,
    Source,
    copies_of,
    is_native,
    makes_a_table,
    posed,
    spaces_of,
)
from cirl_agents.learners.endings import LEAST_PATIENCE
from cirl_agents.learners.loop import train_agent
from cirl_agents.learners.objectives import Objective, WithinBudgets
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.results import Report
from cirl_agents.learners.rounds import as_budgets, entropy_weight
from cirl_agents.learners.sb3.actor import Actor
from cirl_agents.learners.sb3.network_policy import NetworkActor
from cirl_agents.learners.sb3.ppo import SeparateCritics
from cirl_agents.learners.sb3.restarts import RestartingCopies
from cirl_agents.learners.sb3.table_policy import TableActor
from cirl_agents.learners.sb3.update import ClippedUpdate
from cirl_agents.planning.regularizers import Entropy
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.errors import InputError, Remedy

TABLE_STEPS, NETWORK_STEPS = 5_000_000, 3_000_000
STRAY = 0.01  # of a budget: about how far the result is from the aim, beyond sampling error
LEAST_STEPS = 2048
LEAST_ROUNDS = 300  # A short run has smaller rollouts, since the prices need about this many.
ROLLOUT_LENGTH = 16  # steps of each copy in a round, where there can be any number of copies
USUAL_LENGTH = 32  # steps of an episode at discount 1, to choose the number of copies by
LEAST_EPISODES = 4  # in each copy, so that the second half of a run shows whether they end


def train_ppo(
    env: Source,
    *,
    budgets: ArrayLike,
    discount: float,
    horizon: int | None = None,
    regularizer: Entropy | None = None,
    confidence: float | None = None,
    steps: int | None = None,
    seed: int | None = 0,
    callback: Callable[[Report], object] | None = None,
    **options: Any,
) -> Any:
    """Learn a policy within the budgets by Lagrangian PPO, from `reset` and `step` alone.

    One iterate may break a budget, so the result is their mean over the later part of the run. With
    `Discrete` spaces it is a `Learned` table, and with any others a `LearnedNetwork`.

    Args:
        env: an id, a model to simulate, a function that makes one environment, or a Gymnasium
            vector environment. A table obeys `info["action_mask"]`.
        budgets: (K,) expected discounted sums; inf switches one off.
        horizon: H, for a policy that sees the step. By default that of the environment's model.
        confidence: such as 0.95, the chance with which every budget is to be kept. The learner
            then tightens them by its sampling error. By default it aims at each one.
        steps: the most environment steps to take. By default 5 million for a table, and 3 million
            for a network.
        seed: repeats a run. The global generators are left as they were.
        options: the controller's `integral_gain` and `proportional_gain`, and the settings of
            Stable-Baselines3's `PPO` for the policy, such as `learning_rate`.

    Raises:
        EndlessError: at discount 1, the model has no finite optimum, or most episodes do not end.
    """
    limits, entropy = as_budgets(budgets), entropy_weight(regularizer, "PPO")
    env, units = posed(env, limits, discount, horizon, regularizer)
    tabular = makes_a_table(spaces_of(env))
    if steps is None:
        steps = TABLE_STEPS if tabular else NETWORK_STEPS

    def within_budgets(integral: float, proportional: float) -> WithinBudgets:
        return WithinBudgets(
            PriceController(limits, integral, proportional, entropy), confidence, STRAY
        )

    with ppo_for(env, tabular, units, within_budgets, entropy, steps, seed, options) as learner:
        agent = train_agent(learner, steps, callback)
    assert isinstance(learner.objective, WithinBudgets)
    learner.objective.warn_if_unsettled(learner.regret, Remedy("raise {}", steps=...))
    return agent


@contextmanager
def ppo_for(
    env: Source,
    tabular: bool,
    units: Units,
    objective_for: Callable[[float, float], Objective],
    entropy: float,
    steps: int,
    seed: int | None,
    options: dict[str, Any],
) -> Iterator[SeparateCritics]:
    """The learner in a `posed` environment. Its objective is made from the controller's gains."""
    _require_steps(steps, LEAST_STEPS)
    kind: Any = TableActor if tabular else NetworkActor
    rollout, count = min(kind.rollout_steps, steps // LEAST_ROUNDS), ENVIRONMENTS
    if tabular and is_native(env):
        count = max(count, rollout // ROLLOUT_LENGTH)  # These copies take no memory of their own.
    if units.episodic:  # The prices move only once episodes end.
        count = int(np.clip(rollout // _usual_length(units), LEAST_COPIES, count))
    with ExitStack() as stack:
        envs = stack.enter_context(copies_of(env, count, units, masked_resets=True))
        if seed is not None:
            stack.enter_context(keeping_global_generators())
            torch.manual_seed(seed)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if units.episodic:
            longest = LEAST_PATIENCE if units.open_ended else _usual_length(units)
            _require_steps(steps, LEAST_EPISODES * longest * envs.num_envs)
        settings = {"normalize_advantage": False} | kind.settings | options
        objective = objective_for(settings.pop("integral_gain"), settings.pop("proportional_gain"))
        actor: Actor = kind(envs, units, objective)
        if isinstance(actor, TableActor) and isinstance(env, CMDP):
            actor.allowed[:] = env.allowed  # States that are never reached get a valid policy too.
        length = settings.pop("n_steps", max(rollout // envs.num_envs, 1))
        update = ClippedUpdate(actor, seed, **settings)
        copies = RestartingCopies(envs, units, len(objective.budgets), seed)
        yield SeparateCritics(copies, actor, update, objective, length, entropy)


def _usual_length(units: Units) -> int:
    """The mean steps of an episode that reaches the horizon, or a guess if there is none."""
    return USUAL_LENGTH if units.open_ended else round(units.lookahead)


def _require_steps(steps: int, least: int) -> None:
    if not isinstance(steps, int | np.integer) or steps < least:
        problem = f"PPO needs a whole number of at least {least:,} steps, not {steps!r}."
        raise InputError(problem, Remedy("raise {}", steps=...))
