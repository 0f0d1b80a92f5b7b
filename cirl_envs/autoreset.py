"""What every native vector environment shares: the time limit, the restarts and their `info`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import Bools, Floats, Ints, as_mask, require_choice, require_count
from cirl_envs.errors import InputError

MAX_ENVS = 10_000_000

Batch: TypeAlias = NDArray[Any]


class BatchedVectorEnv(gym.vector.VectorEnv[Any, Any, Any], ABC):
    """What `SyncVectorEnv` makes of N time-limited environments, but with one random generator.

    A subclass says how the states of all copies start, move and are observed.
    """

    single: Any
    _states: Batch

    def __init__(
        self,
        single: gym.Env[Any, Any],
        num_envs: int,
        max_episode_steps: int | None,
        autoreset_mode: AutoresetMode | str,
        n_constraints: int,
    ) -> None:
        self.num_envs = require_count("num_envs", num_envs, 1, MAX_ENVS)
        if not isinstance(autoreset_mode, AutoresetMode):
            require_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.single = single
        self.max_episode_steps = require_count("max_episode_steps", max_episode_steps, 1)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = single.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(single.action_space, self.num_envs)
        self._n_constraints = n_constraints
        self._elapsed = np.zeros(self.num_envs, np.int64)
        self._ended: Bools = np.zeros(self.num_envs, bool)
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Batch, dict[str, Any]]:
        """Restart every copy, or those in `options["reset_mask"]`."""
        chosen = np.ones(self.num_envs, bool)
        if options is not None and "reset_mask" in options:
            chosen = as_mask("reset_mask", options["reset_mask"], chosen.shape)
            if not (self._started or chosen.all()):
                raise gym.error.ResetNeeded("Reset every environment before using reset_mask.")
        if isinstance(seed, Sequence | np.ndarray):
            if len(seed) != self.num_envs or None in seed:
                raise InputError(f"seed must be one whole number, or {self.num_envs} of them.")
            seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        super().reset(seed=None if seed is None else int(seed))
        self._restart(chosen.nonzero()[0])
        self._started = True
        costs = np.zeros((self.num_envs, self._n_constraints))
        return self._observations(), self._info(costs, chosen)

    def step(self, actions: ArrayLike) -> tuple[Batch, Floats, Bools, Bools, dict[str, Any]]:
        """Take one action in each copy. A bad one raises ValueError, and then no copy has moved."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        waiting = self._ended.nonzero()[0]
        if len(waiting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded(
                f"Environment {waiting[0]} has ended; call reset(options={{'reset_mask': ended}})."
            )
        self._states, rewards, costs, terminated = self._move(actions, waiting)
        self._elapsed += 1
        truncated = self._elapsed >= self.max_episode_steps
        if len(waiting):
            rewards[waiting] = costs[waiting] = terminated[waiting] = truncated[waiting] = 0
            self._restart(waiting)
        self._ended = terminated | truncated
        final = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._ended.any():
            ended = self._ended.copy()
            final = {
                "final_obs": _one_object_each(self._observations(), ended),
                "_final_obs": ended,
                "final_info": self._info(np.where(ended[:, None], costs, 0.0), ended),
                "_final_info": ended.copy(),
            }
            costs[ended] = 0
            self._restart(ended.nonzero()[0])
        info = self._info(costs, np.ones(self.num_envs, bool)) | final
        return self._observations(), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        """What the single environment renders, for each copy."""
        frames = []
        for state in self._states.tolist():
            self.single.state = state if self._started else None
            frames.append(self.single.render())
        return tuple(frames)

    @abstractmethod
    def _draw_starts(self, count: int) -> Batch:
        """The first states of so many episodes."""

    @abstractmethod
    def _move(self, actions: ArrayLike, waiting: Ints) -> tuple[Batch, Floats, Floats, Bools]:
        """New arrays of the next states, rewards (N,), costs (N, K) and endings (N,).

        The `waiting` copies are about to restart, so that their actions may be anything.
        """

    @abstractmethod
    def _observations(self) -> Batch:
        """A new array of what each copy shows."""

    def _more_info(self, present: Bools) -> dict[str, Any]:
        """Entries of `info` beside the costs, which are zero but for the `present` copies."""
        return {}

    def _restart(self, copies: Ints) -> None:
        self._states[copies] = self._draw_starts(len(copies))
        self._elapsed[copies] = self._ended[copies] = 0

    def _info(self, costs: Floats, present: Bools) -> dict[str, Any]:
        info: dict[str, Any] = {"costs": costs, "cost": sum(costs.T, np.zeros(self.num_envs))}
        info |= self._more_info(present)
        return info | {f"_{key}": present.copy() for key in info}


def _one_object_each(observations: Batch, ended: Bools) -> Batch:
    """(N,) objects: the observation of each copy that has `ended`, and None for the others."""
    rows = observations[ended]
    found = np.full(len(ended), None, object)
    found[ended] = rows if rows.ndim == 1 else np.fromiter(rows, object, len(rows))
    return found
