"""Many copies of an environment that share one model, and step together in NumPy."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.autoreset import BatchedVectorEnv
from cirl_envs.cmdp import CMDP
from cirl_envs.environment import TabularEnv
from cirl_envs.errors import InputError
from cirl_envs.sampling import RowSampler, pick
from cirl_envs.time_limit import default_limit


class TabularVectorEnv(BatchedVectorEnv):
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
    single: TabularEnv

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        single = self.single_class(**options)
        cmdp = single.cmdp
        limit = default_limit(cmdp) if max_episode_steps in (None, -1) else max_episode_steps
        super().__init__(single, num_envs, limit, autoreset_mode, cmdp.n_constraints)
        self.max_episode_steps = min(self.max_episode_steps, cmdp.horizon or self.max_episode_steps)
        self._moves = RowSampler.of(cmdp.transitions)
        self._starts = cmdp.initial.cumsum()
        self._masked = not cmdp.allowed.all()
        self._states = np.zeros(self.num_envs, np.int64)

    @property
    def cmdp(self) -> CMDP:
        """The model that is simulated, with the overrides applied."""
        return self.single.cmdp

    def _draw_starts(self, count: int) -> Ints:
        return np.asarray(pick(self._starts, self.np_random.random(count)))

    def _move(self, actions: ArrayLike, waiting: Ints) -> tuple[Ints, Floats, Floats, Bools]:
        cmdp, states = self.cmdp, self._states
        taken = self._checked(actions, waiting)
        pairs = states * cmdp.n_actions + taken
        reached = self._moves.draw(pairs, self.np_random.random(self.num_envs))
        return reached, *cmdp.paid(states, taken, reached), cmdp.terminal.take(reached)

    def _observations(self) -> Ints:
        return self._states.copy()

    def _more_info(self, present: Bools) -> dict[str, Any]:
        if not self._masked:
            return {}
        masks = self.cmdp.allowed.take(self._states, 0) & present[:, None]
        return {"action_mask": masks.astype(np.int8)}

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
