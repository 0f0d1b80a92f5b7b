"""The real system behind a grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import InputError
from cirl_envs.packing import packed_shape, unpacked

StepFunction: TypeAlias = Callable[[Floats, Floats, np.random.Generator], Any]

_RESULTS = "next states (N, d), rewards (N,), costs (N, K) and terminated (N,)"


@dataclass(frozen=True, eq=False)
class System:
    """A batched step function, with a sample (N, d) of its `starts`.

    Attributes:
        action_space: that of the environment which it stands for, if any.
        batched: whether a step of many rows costs little more than one of a few.
    """

    function: StepFunction
    starts: Floats
    action_space: Box | Discrete | None = None
    batched: bool = True

    def step(
        self, states: Floats, actions: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Bools]:
        """The function's results, checked. It gets copies, which it may change."""
        results, count = self.function(states.copy(), actions.copy(), rng), len(states)
        if not isinstance(results, tuple | list) or len(results) != 4:
            raise InputError(f"step must return four arrays: {_RESULTS}.")
        try:
            reached, rewards, ended = (np.array(results[i], np.float64) for i in (0, 1, 3))
            costs = np.array(np.zeros((count, 0)) if results[2] is None else results[2], np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"step must return arrays of numbers: {error}") from None
        costs = costs[:, None] if costs.ndim == 1 else costs
        ended = np.full(count, ended) if ended.ndim == 0 else ended
        shapes = reached.shape, rewards.shape, costs.shape, ended.shape
        if shapes != (states.shape, (count,), (count, *costs.shape[-1:]), (count,)):
            raise InputError(
                f"For states of shape {states.shape}, step returned the shapes {shapes}. Have it "
                f"return {_RESULTS}."
            )
        named = {"a next state": reached, "a reward": rewards[:, None], "a cost": costs}
        for name, values in named.items():
            if not np.isfinite(values).all():
                row = np.isfinite(values).all(axis=1).argmin()
                raise InputError(
                    f"step gave {name} that is not finite, for the state {states[row]} and the "
                    f"action {actions[row]}. Correct it, or keep the axes away from there."
                )
        if ((ended != 0) & (ended != 1)).any():
            raise InputError(f"step's last result must be True or False. It returns {_RESULTS}.")
        return reached, rewards, costs, ended.astype(bool)


def as_logged(actions: Floats, space: Box | Discrete | None) -> NDArray[Any]:
    """Actions (N, m) in the form in which a log of an environment with this space holds them."""
    if space is None:
        return actions
    return actions.astype(space.dtype).reshape(len(actions), *packed_shape(space))


def in_space(actions: Floats, space: Box | Discrete | None) -> NDArray[Any]:
    """Actions (N, m) as members of an environment's space, or as they are if there is none."""
    if space is None:
        return actions
    return np.asarray(unpacked(space, as_logged(actions, space)))
