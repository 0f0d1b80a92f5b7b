"""The `Discrete` spaces that a table of states and actions needs."""

from typing import NamedTuple

from gymnasium.spaces import Discrete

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
