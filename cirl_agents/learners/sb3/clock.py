"""Showing a network the step of a horizon, as one more number after each observation."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from numpy.typing import NDArray

from cirl_envs.errors import InputError, Remedy
from cirl_envs.spaces import shifted


def network_space(space: Space[Any], horizon: int | None) -> Space[Any]:
    """The space of what `network_input` gives. Without a horizon it keeps its `start`."""
    if horizon is None:
        return space
    if isinstance(space, Discrete):
        return MultiDiscrete([int(space.n), horizon])
    if isinstance(space, MultiDiscrete) and len(space.shape) == 1:
        return MultiDiscrete([*space.nvec, horizon])
    if isinstance(space, Box) and len(space.shape) == 1:
        low, high = np.append(space.low, 0), np.append(space.high, 1)
        return Box(low.astype(np.float32), high.astype(np.float32))
    raise InputError(
        f"Under a horizon LagrangianPPO adds the step to each observation, which it can do for a "
        f"Discrete space, or a MultiDiscrete or Box of one axis, and not for {space}.",
        Remedy("wrap the environment in Gymnasium's FlattenObservation"),
    )


def batch_shape(observations: Any, space: Space[Any]) -> tuple[int, ...]:
    """The shape of one number for each of these members of `space`."""
    return tuple(np.shape(observations)[: np.ndim(observations) - len(space.shape or ())])


def network_input(
    observations: Any, space: Space[Any], steps: NDArray[Any] | int, horizon: int | None
) -> Any:
    """Members of `space` counted from 0, with their `steps` if there is a horizon."""
    seen = shifted(observations, space, -1)
    if horizon is None:
        return seen
    shape = batch_shape(seen, space)
    time = np.broadcast_to(steps / horizon if isinstance(space, Box) else steps, shape)
    both = np.concatenate([np.reshape(seen, (*shape, -1)), time[..., None]], axis=-1)
    return both.astype(np.float32 if isinstance(space, Box) else np.int64)
