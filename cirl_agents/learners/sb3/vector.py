"""A Gymnasium vector environment as the `VecEnv` that Stable-Baselines3 takes."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from cirl_agents.learners.endings import patience
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import require_pairs
from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.steps import find_costs, five_values


class RestartingVecEnv(VecEnv):
    """Copies with `Discrete` spaces, each of which goes on after a step with chance `survival`.

    That is the discount. So the steps are draws from the occupancy measure, none is spent where it
    counts for little, and an episode's plain sum estimates the discounted one with no bias. An
    episode that is cut off in this way has `info["restarted"]`.

    An episode is truncated at the horizon, or at discount 1 with none when `patience` runs out.

    Attributes:
        allowed: (S, A), false where an `action_mask` has said so. States and actions count from 0.
    """

    def __init__(self, envs: gym.vector.VectorEnv[Any, Any, Any], units: Units) -> None:
        shape, self._first_state, self._first_action = table_spaces(
            envs.single_observation_space, envs.single_action_space, "LagrangianPPO takes any."
        )
        if envs.metadata.get("autoreset_mode") == AutoresetMode.SAME_STEP:
            raise InputError("Make the vector environment with the default, next-step autoreset.")
        if units.horizon is not None:
            require_pairs(shape[0] * shape[1], units.horizon)
        self.vector, self.survival, self._units = envs, units.discount, units
        self.allowed = np.ones(shape, bool)
        super().__init__(envs.num_envs, *map(gym.spaces.Discrete, shape))

    def reset(self) -> Ints:
        seed = self._seeds[0]
        self._reset_seeds()
        self._random = np.random.default_rng(seed).spawn(1)[0]
        self._steps, self._elapsed = 0, np.zeros(self.num_envs, int)
        return self._observe(*self.vector.reset(seed=seed))

    def step_async(self, actions: Ints) -> None:
        self._actions = actions + self._first_action

    def step_wait(self) -> VecEnvStepReturn:
        observed, rewards, terminated, truncated, info = five_values(
            self.vector.step(self._actions)
        )
        states, infos = self._observe(observed, info), [{} for _ in rewards]  # type: ignore[var-annotated]
        if (costs := find_costs(info)) is not None:
            present: Any = info.get("_costs", info.get("_cost", np.ones(self.num_envs, bool)))
            given = zip(costs.reshape(self.num_envs, -1), present.tolist(), strict=True)
            infos = [{"costs": row} if reported else {} for row, reported in given]
        restarted = (self._random.random(self.num_envs) >= self.survival) & ~terminated
        ended = terminated | truncated | restarted
        if self._units.episodic:
            self._steps, self._elapsed = self._steps + 1, self._elapsed + 1
            ended |= self._elapsed >= (self._units.horizon or patience(self._steps))
            self._elapsed[ended] = 0
        for copy in ended.nonzero()[0].tolist():
            infos[copy]["terminal_observation"] = states[copy]
            if not terminated[copy]:
                infos[copy]["restarted" if restarted[copy] else "TimeLimit.truncated"] = True
        if ended.any():
            states = self._observe(*self.vector.reset(options={"reset_mask": ended}))
        return states, rewards, ended, infos

    def _observe(self, observed: Ints, info: dict[str, Any]) -> Ints:
        states = observed - self._first_state
        if "action_mask" in info:
            masks, present = info["action_mask"], info["_action_mask"]
            present = present & masks.any(axis=1)  # a last state may allow nothing
            self.allowed[states[present]] = masks[present]
        return states

    def close(self) -> None:
        self.vector.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.vector, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def env_method(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("The copies are not separate objects; use `vector`.")

    set_attr = env_method
