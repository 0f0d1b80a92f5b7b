"""Members of Gymnasium's spaces as rows of one array: the form that logs and functions take.

    Discrete                          (N,), counted from 0 whatever the space's `start`
    Box, MultiDiscrete, MultiBinary   (N, *shape) in the space's dtype; (N, 1) for the shape ()
    Tuple, Dict                       (N, d): the parts flat and side by side, in the space's order

In a `Tuple` or `Dict`, a `Discrete` part is its one number, as the environment gives it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import ArrayLike, NDArray

from cirl_envs.errors import InputError

Rows = NDArray[Any]


class Limits(NamedTuple):
    """Of each entry of one packed member: its least and greatest value, and whether it is whole."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    whole: NDArray[np.bool_]

    def admit(self, rows: Rows) -> NDArray[np.bool_]:
        """(N,) which of these packed rows are members."""
        valid = (rows >= self.low) & (rows <= self.high) & np.isfinite(rows)
        valid &= ~self.whole | (rows == np.floor(rows))
        return np.asarray(valid.reshape(len(rows), -1).all(axis=1))


def packed(space: Any, batch: Any) -> Rows:
    """A new (N, ...) array, from N members as a Gymnasium vector environment gives them."""
    parts = [_typed(part, values) for part, values in _parts(space, batch)]
    if isinstance(space, Discrete):
        return np.asarray(parts[0][:, 0].astype(np.int64) - space.start)
    if isinstance(space, Tuple | Dict):
        return np.concatenate(parts, axis=1)
    return parts[0].reshape(-1, *(space.shape or (1,)))


def unpacked(space: Any, rows: ArrayLike) -> Any:
    """The inverse of `packed`: a batch as a Gymnasium vector environment takes it."""
    array, shape = np.asarray(rows), packed_shape(space)
    if not array.ndim or array.shape[1:] != shape:
        wanted = str(("N", *shape)).replace("'", "")
        raise InputError(f"The rows have shape {array.shape}, but those of {space} are {wanted}.")
    if isinstance(space, Discrete):
        return (array + space.start).astype(space.dtype)
    flat, columns, first = array.reshape(len(array), math.prod(shape)), [], 0
    for part in _leaves(space):
        end = first + math.prod(part.shape)
        columns.append(flat[:, first:end].astype(part.dtype).reshape(len(flat), *part.shape))
        first = end
    return _assembled(space, iter(columns))


def packed_members(space: Any, members: Sequence[Any]) -> Rows:
    """`packed`, for a list of members as a single environment gives them."""
    each = [[value for _, value in _parts(space, member)] for member in members]
    return packed(space, _assembled(space, zip(*each, strict=True)))


def packed_member(space: Any, member: Any) -> Rows:
    """`packed`, for one member: a batch of one."""
    if isinstance(space, Discrete) and isinstance(member, int | np.integer):
        return np.array([int(member) - int(space.start)], np.int64)
    if isinstance(space, Tuple | Dict):
        return np.concatenate([_typed(part, [x]) for part, x in _parts(space, member)], axis=1)
    return packed(space, [member])


def unpacked_members(space: Any, rows: ArrayLike) -> list[Any]:
    """The inverse of `packed_members`. A `Discrete` member or part is a Python `int`."""
    return members_of(space, unpacked(space, rows))


def members_of(space: Any, batch: Any) -> list[Any]:
    """The members in a vector environment's batch, one by one."""
    columns = [
        np.asarray(x).tolist() if isinstance(part, Discrete) else [np.asarray(row) for row in x]
        for part, x in _parts(space, batch)
    ]
    return [_assembled(space, iter(values)) for values in zip(*columns, strict=True)]


def is_batch(space: Any, values: Any) -> bool:
    """Whether these are several members, as a vector environment gives them, and not one."""
    part, share = _parts(space, values)[0]
    return bool(np.ndim(share) > len(part.shape))


def packed_shape(space: Any) -> tuple[int, ...]:
    """The shape of one packed member. A space that cannot be packed is refused."""
    size = sum(math.prod(part.shape) for part in _leaves(space))
    if isinstance(space, Discrete):
        return ()
    return (size,) if isinstance(space, Tuple | Dict) else space.shape or (1,)


def packed_empty(space: Any) -> Rows:
    """A packed batch of no members, which has the shape and dtype of any other."""
    return packed(space, unpacked(space, np.zeros((0, *packed_shape(space)))))


def packed_limits(space: Any) -> Limits:
    """What the entries of a packed member may be."""
    columns = []
    for part in _leaves(space):
        if isinstance(part, Box):
            low, high = part.low, part.high
        elif isinstance(part, MultiBinary):
            low, high = np.array(0), np.array(1)
        else:
            low = part.start * (part is not space or not isinstance(part, Discrete))
            high = low + (part.n if isinstance(part, Discrete) else part.nvec) - 1
        limits = low, high, part.dtype.kind != "f"
        columns.append([np.broadcast_to(x, part.shape).ravel() for x in limits])
    low, high, whole = np.concatenate(columns, axis=1).reshape(3, *packed_shape(space))
    return Limits(np.asarray(low, float), np.asarray(high, float), np.asarray(whole, bool))


def _leaves(space: Any) -> list[Any]:
    """The spaces inside, in order, that are no `Tuple` or `Dict`."""
    if isinstance(space, Discrete | Box | MultiDiscrete | MultiBinary):
        return [space]
    if isinstance(space, Tuple | Dict) and len(space):
        parts = space.spaces if isinstance(space, Tuple) else space.spaces.values()
        return [leaf for part in parts for leaf in _leaves(part)]
    raise InputError(
        f"The space {space} has no fixed number of numbers. Wrap the environment so that it uses "
        "Discrete, Box, MultiDiscrete and MultiBinary spaces, or a Tuple or Dict of them."
    )


def _parts(space: Any, values: Any) -> list[tuple[Any, Any]]:
    """Each of the `_leaves` with its share of a member, or of a batch."""
    if not isinstance(space, Tuple | Dict) or not len(space):
        return [(_leaves(space)[0], values)]
    keys: Any = range(len(space)) if isinstance(space, Tuple) else space.spaces
    try:
        shares = [(space[key], values[key]) for key in keys]
    except (IndexError, KeyError, TypeError):
        shares = []
    if not shares or len(values) != len(shares):
        raise InputError(f"{values!r:.200} does not have the parts of {space}.")
    return [leaf for part, share in shares for leaf in _parts(part, share)]


def _assembled(space: Any, values: Iterator[Any]) -> Any:
    """The inverse of `_parts`."""
    if isinstance(space, Tuple):
        return tuple(_assembled(part, values) for part in space.spaces)
    if isinstance(space, Dict):
        return {key: _assembled(part, values) for key, part in space.spaces.items()}
    return next(values)


def _typed(space: Any, values: Any) -> Rows:
    """A batch of one of the `_leaves` as a new (N, size) array of its dtype."""
    array, size = np.asarray(values), math.prod(space.shape)
    fits = array.ndim and (
        array.shape[1:] == space.shape or size == 1 == math.prod(array.shape[1:])
    )
    if not fits or array.dtype.kind not in "biuf":
        raise InputError(
            f"A batch of {space} is {array.dtype} of shape {array.shape}, but must have a row of "
            f"numbers of shape {space.shape} for each member."
        )
    if array.dtype == space.dtype or space.dtype.kind == "f":
        return array.astype(space.dtype).reshape(len(array), size)
    with np.errstate(invalid="ignore"):
        typed = array.astype(space.dtype)
    if (bad := typed != array).any():
        raise InputError(f"{array[bad][0]} is no {space.dtype}, as the space {space} requires.")
    return typed.reshape(len(array), size)
