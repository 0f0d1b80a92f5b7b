"""The `Discrete` spaces that a table of states and actions needs, and where they start."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Discrete

from cirl_envs.errors import InputError


class TableSpaces(NamedTuple):
    """The sizes (S, A) of an environment's spaces, and its numbers for state 0 and action 0."""

    shape: tuple[int, int]
    first_state: int
    first_action: int


def table_spaces(states: object, actions: object, remedy: str) -> TableSpaces:
    """Measure two `Discrete` spaces. Any others are refused, with `remedy` as the advice."""
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        spaces = f"The observation and action spaces are {states} and {actions}"
        raise InputError(f"{spaces}, not Discrete ones. {remedy}")
    return TableSpaces((int(states.n), int(actions.n)), int(states.start), int(actions.start))


def is_shifted(space: object) -> bool:
    """Whether a `Discrete` or `MultiDiscrete` space, or one in a `Dict`, does not start at 0."""
    if isinstance(space, Dict):
        return any(map(is_shifted, space.values()))
    return bool(np.any(getattr(space, "start", 0)))


def shifted(values: Any, space: Any, sign: int) -> Any:
    """Members of a space, with its start added (`sign` 1) or taken away (-1)."""
    if not is_shifted(space):
        return values
    if isinstance(space, Dict):
        return {key: shifted(value, space[key], sign) for key, value in values.items()}
    return np.asarray(values + sign * space.start)
