"""Many copies of an environment that share one model, and step together in NumPy."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from cirl_envs.arrays import Bools, Floats, Ints, as_mask, require_choice, require_count
from cirl_envs.cmdp import CMDP
from cirl_envs.environment import TabularEnv
from cirl_envs.errors import InputError
from cirl_envs.sampling import RowSampler, pick
from cirl_envs.time_limit import default_limit

MAX_ENVS = 10_000_000


class TabularVectorEnv(gym.vector.VectorEnv[Any, Any, Any]):
    """What `SyncVectorEnv` makes of N time-limited environments, but with one random generator.

    Args:
        num_envs: N.
        max_episode_steps: the time limit; by default, and for -1, the model's. Its horizon caps it.
        autoreset_mode: an `AutoresetMode` or its value.
        options: those of the single environment.

    Attributes:
        single: one environment of this kind, for its attributes.
    """

    single_class: ClassVar[type[TabularEnv]] = TabularEnv

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        self.num_envs = require_count("num_envs", num_envs, 1, MAX_ENVS)
        if not isinstance(autoreset_mode, AutoresetMode):
            require_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.single = single = self.single_class(**options)
        if max_episode_steps in (None, -1):
            max_episode_steps = default_limit(self.cmdp)
        limit = require_count("max_episode_steps", max_episode_steps, 1)
        self.max_episode_steps = min(limit, self.cmdp.horizon or limit)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = single.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(single.action_space, self.num_envs)
        self._moves = RowSampler.of(self.cmdp.transitions)
        self._starts = self.cmdp.initial.cumsum()
        self._masked = not self.cmdp.allowed.all()
        self._states: Ints = np.zeros(self.num_envs, np.int64)
        self._elapsed = np.zeros(self.num_envs, np.int64)
        self._ended: Bools = np.zeros(self.num_envs, bool)
        self._started = False

    @property
    def cmdp(self) -> CMDP:
        """The model that is simulated, with the overrides applied."""
        return self.single.cmdp

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Ints, dict[str, Any]]:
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
        costs = np.zeros((self.num_envs, self.cmdp.n_constraints))
        return self._states.copy(), self._info(costs, chosen)

    def step(self, actions: ArrayLike) -> tuple[Ints, Floats, Bools, Bools, dict[str, Any]]:
        """Take `actions` (N,). A bad one raises ValueError, and then no copy has moved."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        cmdp, states, waiting = self.cmdp, self._states, self._ended.nonzero()[0]
        if len(waiting) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded(
                f"Environment {waiting[0]} has ended; call reset(options={{'reset_mask': ended}})."
            )
        taken = self._checked(actions, waiting)
        pairs = states * cmdp.n_actions + taken
        self._states = reached = self._moves.draw(pairs, self.np_random.random(self.num_envs))
        rewards, costs = cmdp.paid(states, taken, reached)
        self._elapsed += 1
        terminated = cmdp.terminal.take(reached)
        truncated = self._elapsed >= self.max_episode_steps
        if len(waiting):
            rewards[waiting] = costs[waiting] = terminated[waiting] = truncated[waiting] = 0
            self._restart(waiting)
        self._ended = terminated | truncated
        final = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._ended.any():
            ended = self._ended.copy()
            final = {
                "final_obs": np.where(ended, reached.astype(object), np.array(None)),
                "_final_obs": ended,
                "final_info": self._info(np.where(ended[:, None], costs, 0.0), ended),
                "_final_info": ended.copy(),
            }
            costs[ended] = 0
            self._restart(ended.nonzero()[0])
        info = self._info(costs, np.ones(self.num_envs, bool)) | final
        return self._states.copy(), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        """What the single environment renders, for each copy."""
        frames = []
        for state in self._states.tolist():
            self.single.state = state if self._started else None
            frames.append(self.single.render())
        return tuple(frames)

    def _restart(self, copies: Ints) -> None:
        self._states[copies] = pick(self._starts, self.np_random.random(len(copies)))
        self._elapsed[copies] = self._ended[copies] = 0

    def _checked(self, actions: ArrayLike, waiting: Ints) -> Ints:
        """The actions, with an allowed one for each copy that will restart and ignore its own."""
        cmdp, given = self.cmdp, np.asarray(actions)
        if given.shape != (self.num_envs,) or given.dtype.kind not in "iu":
            raise InputError(
                f"actions is {given.dtype} of shape {given.shape}; give {self.num_envs} integers, "
                "one for each environment."
            )
        taken = given.astype(np.int64)
        if len(waiting):
            masks = cmdp.allowed.take(self._states.take(waiting), 0)
            taken[waiting] = masks.argmax(axis=1)
        bad = taken.view(np.uint64) >= cmdp.n_actions
        if self._masked:
            bad |= ~cmdp.allowed.take(self._states * cmdp.n_actions + taken, mode="clip")
        if bad.any():
            copy = bad.argmax()
            raise InputError(
                f"Environment {copy}: action {given[copy]} is not allowed in state "
                f"{self._states[copy]}; give an integer from 0 to {cmdp.n_actions - 1}"
                + (" that info['action_mask'] marks." if self._masked else ".")
            )
        return taken

    def _info(self, costs: Floats, present: Bools) -> dict[str, Any]:
        info: dict[str, Any] = {"costs": costs, "cost": sum(costs.T, np.zeros(self.num_envs))}
        if self._masked:
            masks = self.cmdp.allowed.take(self._states, 0) & present[:, None]
            info["action_mask"] = masks.astype(np.int8)
        return info | {f"_{key}": present.copy() for key in info}
