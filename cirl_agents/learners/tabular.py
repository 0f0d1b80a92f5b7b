"""A Stable-Baselines3 model as a table."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.data.rollouts.agents import normalizer_of, require_known_start, training_env
from cirl_agents.learners.numbering import action_moves, moved
from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.errors import InputError
from cirl_envs.wrapping import around_table, numbers, observer

_ENTRIES = 2**22  # of one-hot observations at a time


def tabular_policy(
    model: Any, env: gym.Env[Any, Any] | None = None, *, deterministic: bool = False
) -> Floats:
    """The (S, A) probabilities with which `model.predict` acts in each state.

    States and actions are those of the environment inside the wrappers, counted from 0. A
    `LagrangianPPO` with a horizon gives (H, S, A); no other model sees the step.

    Args:
        model: PPO, A2C, DQN, or another Stable-Baselines3 model without memory.
        env: the environment with the model's wrappers of observations and actions. By default
            the one it trains on.
        deterministic: as for `predict`. Without it, DQN keeps its `exploration_rate`.
    """
    return moved(*own_actions(model, env, deterministic))


def own_actions(model: Any, env: Any, deterministic: bool) -> tuple[Floats, Sparse]:
    """The table with a column for each of the model's own actions, and their `action_moves`."""
    network: Any = getattr(model, "policy", None)
    if not hasattr(network, "obs_to_tensor") or hasattr(network, "lstm_actor"):
        raise InputError(
            f"model is a {type(model).__name__}; give a Stable-Baselines3 model without memory."
        )
    if not isinstance(model.action_space, gym.spaces.Discrete):
        raise InputError(f"The model's actions are {model.action_space}; a table needs Discrete.")
    from cirl_agents.learners.sb3.clock import network_input

    states, observe, moves = _inside(model, training_env(model) if env is None else env)
    normalizer, n_actions = normalizer_of(model, "norm_obs"), int(model.action_space.n)
    size = max(_ENTRIES // gym.spaces.flatdim(network.observation_space), 1)
    horizon = getattr(model, "_horizon", None)
    table = np.empty((horizon or 1, len(states), n_actions))
    training = network.training
    network.set_training_mode(False)
    for first in range(0, len(states), size):
        seen: Any = [observe(state) for state in states[first : first + size]]
        if isinstance(seen[0], dict):
            seen = {key: np.array([one[key] for one in seen]) for key in seen[0]}
        else:
            seen = np.asarray(seen)
        if normalizer is not None:
            seen = normalizer.normalize_obs(seen)
        for step, layer in enumerate(table):
            given = network_input(seen, model.observation_space, step, horizon)
            layer[first : first + size] = _chances(network, given, deterministic)
    network.set_training_mode(training)
    noise = 0.0 if deterministic else getattr(model, "exploration_rate", 0.0)
    table = np.array([(1 - noise) * x / row_sums(x)[:, None] + noise / n_actions for x in table])
    return table if horizon else table[0], moves


def _chances(network: Any, seen: Any, deterministic: bool) -> Any:
    """The (N, A) probabilities of a network's actions."""
    import torch

    if deterministic or not hasattr(network, "get_distribution"):
        actions = network.predict(seen, deterministic=True)[0]
        return actions[:, None] == np.arange(network.action_space.n)
    with torch.no_grad():
        chances = network.get_distribution(network.obs_to_tensor(seen)[0])
    return chances.distribution.probs.cpu().numpy()


def _inside(model: Any, env: Any) -> tuple[list[int], Callable[[int], Any], Sparse]:
    """Every state, the function that shows one to the model, and where the model's actions go."""
    env = model if env is None else env  # It has the spaces, and no wrappers.
    wrappers, inner = around_table(env)
    states, actions = inner.observation_space, inner.action_space
    if not isinstance(states, gym.spaces.Discrete) or (
        (env.observation_space, env.action_space) != (model.observation_space, model.action_space)
    ):
        raise InputError(
            f"The model sees {model.observation_space} and acts in {model.action_space}. Call "
            "tabular_policy(model, env), or give grade env=, with an environment that has those "
            "spaces, and whose observation wrappers work from a Discrete state alone."
        )
    require_known_start(model)
    moves = action_moves(wrappers, model.action_space, actions)
    return numbers(states).tolist(), observer(wrappers, states), moves
