"""A Stable-Baselines3 model as an (S, A) table."""

from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

_ENTRIES = 2**22  # of one-hot observations at a time


def tabular_policy(
    model: Any, env: gym.Env[Any, Any] | None = None, *, deterministic: bool = False
) -> Floats:
    """The (S, A) probabilities with which `model.predict` acts in each state.

    Args:
        model: PPO, A2C, DQN, or another Stable-Baselines3 model without memory.
        env: where the model does not see state numbers, the environment whose observation
            wrappers make what it sees. By default the one it trains on.
        deterministic: as for `predict`. Without it, DQN keeps its `exploration_rate`.
    """
    network: Any = getattr(model, "policy", None)
    if not hasattr(network, "obs_to_tensor") or hasattr(network, "lstm_actor"):
        raise InputError(
            f"model is a {type(model).__name__}; give a Stable-Baselines3 model without memory."
        )
    if not isinstance(model.action_space, gym.spaces.Discrete):
        raise InputError(f"The model's actions are {model.action_space}; a table needs Discrete.")
    import torch

    states, wrappers = _states_and_wrappers(model, env)
    normalizer, n_actions = model.get_vec_normalize_env(), int(model.action_space.n)
    size = max(_ENTRIES // gym.spaces.flatdim(model.observation_space), 1)
    table = np.empty((len(states), n_actions))
    training = network.training
    network.set_training_mode(False)
    for first in range(0, len(states), size):
        seen: Any = states[first : first + size]
        for wrapper in wrappers:
            seen = [wrapper.observation(one) for one in seen]
        if isinstance(seen[0], dict):
            seen = {key: np.array([one[key] for one in seen]) for key in seen[0]}
        else:
            seen = np.asarray(seen)
        if normalizer is not None:
            seen = normalizer.normalize_obs(seen)
        if deterministic or not hasattr(network, "get_distribution"):
            rows = network.predict(seen, deterministic=True)[0][:, None] == np.arange(n_actions)
        else:
            with torch.no_grad():
                chances = network.get_distribution(network.obs_to_tensor(seen)[0])
            rows = chances.distribution.probs.cpu().numpy()
        table[first : first + size] = rows
    network.set_training_mode(training)
    noise = 0.0 if deterministic else getattr(model, "exploration_rate", 0.0)
    return np.asarray((1 - noise) * table / row_sums(table)[:, None] + noise / n_actions)


def _states_and_wrappers(model: Any, env: Any) -> tuple[Any, list[Any]]:
    """Every state, and the wrappers that turn one into an observation, innermost first."""
    if env is None and model.get_env() is not None:
        env = getattr(model.get_env().unwrapped, "envs", [None])[0]
    space = model.observation_space
    wrappers: list[Any] = []
    shown = getattr(env, "observation_space", space)
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.ObservationWrapper):
            wrappers.insert(0, env)
            space = env.env.observation_space
        elif env.observation_space != env.env.observation_space:
            break
        env = env.env
    if not isinstance(space, gym.spaces.Discrete) or shown != model.observation_space:
        raise InputError(
            f"The model sees {model.observation_space}. Call tabular_policy(model, env) with an "
            "environment whose observation wrappers make that from a Discrete state alone."
        )
    return np.arange(space.start, space.start + space.n), wrappers
