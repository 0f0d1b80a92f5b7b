"""One environment or a vector of them, of any spaces, stepped in the same packed rows."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from cirl_envs.arrays import Bools, Floats
from cirl_envs.batches import (
    Vector,
    autoreset_mode,
    batch_costs,
    first_copy,
    merging_float_costs,
    same_step_costs,
    same_step_reached,
    vector_layers,
)
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed, packed_member, packed_shape, unpacked, unpacked_members
from cirl_envs.steps import cost_row, five_values
from cirl_envs.wrapping import Env, wrappers_of


class Steps(NamedTuple):
    """A step of each of N copies.

    Attributes:
        shown: (N, ...) the observations to choose the next actions by.
        reached: (N, ...) where the steps led.
        rewards, costs: (N,), and (N, K) or None.
        terminated, ended: (N,). An episode also ends when it is truncated.
    """

    shown: Rows
    reached: Rows
    rewards: Floats
    costs: Floats | None
    terminated: Bools
    ended: Bools


class Copies:
    """What an environment is, as far as can be seen without stepping it.

    Attributes:
        count: how many copies there are, and `single` whether it is no vector environment.
        observation_space, action_space: those of one copy.
        wrappers: those around one copy and around the vector, outermost first.
        time_limit: the most steps in an episode, or None if no limit shows.
        cmdp: the model that it simulates, or None.
    """

    def __init__(self, env: Env | Vector) -> None:
        self.single = not isinstance(env, gym.vector.VectorEnv)
        self.wrappers: list[Any] = []
        sample: Any = env
        if isinstance(env, gym.vector.VectorEnv):
            self.count = env.num_envs
            spaces = env.single_observation_space, env.single_action_space
            *self.wrappers, inner = vector_layers(env)
            sample = first_copy(env) or inner
        elif hasattr(env, "env_is_wrapped") or not hasattr(env, "action_space"):
            raise InputError(
                f"env is a {type(env).__name__}, but must be one environment, as from gym.make, or "
                "a vector environment, as from gym.make_vec."
            )
        else:
            self.count, spaces = 1, (env.observation_space, env.action_space)
        self.observation_space: Any = spaces[0]
        self.action_space: Any = spaces[1]
        self.wrappers += wrappers_of(sample)
        self.time_limit = _time_limit(sample)
        cmdp = getattr(sample.unwrapped, "cmdp", None)
        self.cmdp = cmdp if isinstance(cmdp, CMDP) else None
        self._env: Any = env
        self._mode = autoreset_mode(env) if isinstance(env, gym.vector.VectorEnv) else None

    def reset(self, seed: int | None) -> Rows:
        """Start an episode in every copy, and return the observations."""
        packed_shape(self.action_space)
        observations, _ = self._env.reset(seed=seed)
        if self.single:
            return packed_member(self.observation_space, observations)
        self._shown = packed(self.observation_space, observations)
        return self._shown

    def step(self, actions: Rows) -> Steps:
        """Take the packed `actions`.

        A vector's copy whose episode has ended may be stepped on, for the sake of the others, but
        what it reports means nothing until the next `reset`.
        """
        if self.single:
            return self._step_one(unpacked_members(self.action_space, actions)[0])
        with merging_float_costs(self._env):
            step = self._env.step(unpacked(self.action_space, actions))
        observations, rewards, terminated, truncated, info = step
        shown = reached = packed(self.observation_space, observations)
        terminated = np.array(terminated, bool)
        ended = terminated | np.asarray(truncated, bool)
        if self._mode is AutoresetMode.SAME_STEP:
            costs = same_step_costs(info, ended)
            reached = same_step_reached(self.observation_space, shown, info, ended)
        else:
            costs = batch_costs(info, self.count)
        costs, rewards = None if costs is None else costs.copy(), np.array(rewards, float)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            starts, _ = self._env.reset(options={"reset_mask": ended.copy()})
            shown = reached.copy()
            shown[ended] = packed(self.observation_space, starts)[ended]
        elif self._mode is AutoresetMode.NEXT_STEP and ended.any():
            shown = reached.copy()  # The next action is ignored, and no agent need know an end.
            shown[ended] = self._shown[ended]
        self._shown = shown
        return Steps(shown, reached, rewards, costs, terminated, ended)

    def _step_one(self, action: Any) -> Steps:
        observation, reward, terminated, truncated, info = five_values(self._env.step(action))
        reached, costs = packed_member(self.observation_space, observation), cost_row(info)
        flags = np.array([[terminated], [terminated or truncated]], bool)
        return Steps(reached, reached, np.array(reward, float).reshape(1), costs, *flags)


def _time_limit(env: Any) -> int | None:
    if isinstance(env, gym.vector.VectorEnv):
        stated = getattr(env.spec, "max_episode_steps", None)
        given = getattr(env.spec, "kwargs", {}).get("max_episode_steps", stated)
        limit = getattr(env, "max_episode_steps", given)
        return int(limit) if limit and limit > 0 else None
    if env.has_wrapper_attr("_max_episode_steps"):  # TimeLimit's, also where there is no spec
        return int(env.get_wrapper_attr("_max_episode_steps"))
    return None
