"""How each episode of a log ended, by the columns `terminated`, `truncated` and `done`."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table
from cirl_envs.tables.roles import FLAGS, LogRoles

_Column = TypeVar("_Column")


def read_endings(
    table: Table, roles: LogRoles, order: Ints, offsets: Ints, idle: Bools
) -> tuple[Bools | None, bool]:
    """(N,) the episodes that terminated, if the log tells; and whether it only says `done`."""

    def read(header: str) -> Bools:
        flags = cells.read_flags(table, header)
        cells.require_cells(table, header, np.isnan(flags) & ~idle)
        return _by_episode(table, header, flags[order] == 1, order, offsets)

    terminated, truncated, done = (read_if_fit(roles, part, read) for part in FLAGS)
    if terminated is not None or "terminated" in roles.given:
        return terminated, False
    if truncated is None:
        return done, done is not None
    if done is not None:
        return done & ~truncated, False
    return ~truncated if truncated.all() else None, False


def read_if_fit(roles: LogRoles, part: str, read: Callable[[str], _Column]) -> _Column | None:
    """The `part`'s column, if any. A fault in one that may only sound like it is a warning."""
    try:
        return read(roles.headers[part]) if part in roles.headers else None
    except InputError as error:
        if part not in roles.guessed or "episode" not in roles.headers:
            raise
        DataWarning._issue(
            f"{error} As it stands, the column is ignored.",
            Remedy("if it means something else, say so with {}", columns={part: None}),
            subject=part,
        )
        return None


def _by_episode(table: Table, header: str, flags: Bools, order: Ints, offsets: Ints) -> Bools:
    """Each episode's flag, from the rows' `flags` in order: on its last row, or on all."""
    dropped = np.append(flags[:-1] & ~flags[1:], False)
    dropped[offsets[1:] - 1] = False
    early = np.flatnonzero(dropped)
    episodes = np.searchsorted(offsets, early, side="right") - 1
    if (bad := early + 2 < offsets[episodes + 1]).any():  # one more row may hold the final state
        raise table.error(
            order[early[bad][0]],
            f"the episode is marked as {header}, but goes on. Give each episode its own id, and "
            "put its rows oldest first.",
        )
    return np.logical_or.reduceat(flags, offsets[:-1])
