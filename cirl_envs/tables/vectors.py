"""Columns in memory that hold several values in each row."""

from typing import Any

import numpy as np

from cirl_envs.errors import InputError

EPISODES_HINT = "For a row of states to each episode, use Demonstrations.from_episodes."


def components(header: str, values: Any) -> list[Any]:
    """A column itself, or the K columns of (T, K) values. Other axes of length one are dropped."""
    is_cells = getattr(values, "dtype", None) == np.dtype(object) and np.ndim(values) == 1
    if is_cells or isinstance(values, list | tuple):
        # In a DataFrame a tuple is a label.
        nested = list | np.ndarray if is_cells else list | tuple | np.ndarray
        if not isinstance(next(iter(values), None), nested):
            return [values]
        try:
            values = np.array(list(values))
        except ValueError:
            raise InputError(f"the rows of {header!r} differ in length. {EPISODES_HINT}") from None
    elif np.ndim(values) < 2:
        return [values]
    array = np.asarray(values)
    if sum(length != 1 for length in array.shape[1:]) > 1 or not array.size:
        raise wrong_shape(header, array.shape)
    return list(array.reshape(len(array), -1).T)


def wrong_shape(header: str, shape: tuple[int, ...]) -> InputError:
    """The error for an array that cannot be a column."""
    return InputError(
        f"{header!r} has shape {shape}, but a column has one entry for each row. {EPISODES_HINT}"
    )
