"""How each episode of a log ended, by the columns `terminated`, `truncated` and `done`."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table
from cirl_envs.tables.roles import FLAGS, LogRoles


def read_endings(
    table: Table, roles: LogRoles, order: Ints, offsets: Ints, idle: Bools
) -> tuple[Bools | None, bool]:
    """(N,) the episodes that terminated, if the log tells; and whether it only says `done`."""
    found = {}
    for part in FLAGS:
        if (header := roles.headers.get(part)) is not None:
            with ignored_if_unfit(roles, part):
                flags = cells.read_flags(table, header)
                cells.require_cells(table, header, np.isnan(flags) & ~idle)
                found[part] = _by_episode(table, header, flags[order] == 1, order, offsets)
    if "terminated" in found or "terminated" in roles.given or "done" not in found:
        return found.get("terminated"), False
    if "truncated" in found:
        return found["done"] & ~found["truncated"], False
    return found["done"], True


@contextmanager
def ignored_if_unfit(roles: LogRoles, part: str) -> Iterator[None]:
    """Only warn of a fault in a column that may just sound like this `part`."""
    try:
        yield
    except InputError as error:
        if part not in roles.guessed or "episode" not in roles.headers:
            raise
        DataWarning._issue(
            f"{error} As it stands, the column is ignored.",
            Remedy("if it means something else, say so with {}", columns={part: None}),
            subject=part,
        )


def _by_episode(table: Table, header: str, flags: Bools, order: Ints, offsets: Ints) -> Bools:
    """Each episode's flag, from the rows' `flags` in order: on its last row, or on all."""
    dropped = np.append(flags[:-1] & ~flags[1:], False)
    dropped[offsets[1:] - 1] = False
    early = np.flatnonzero(dropped)
    episodes = np.searchsorted(offsets, early, side="right") - 1
    if (bad := early + 2 < offsets[episodes + 1]).any():  # one more row may hold the final state
        raise table.error(
            order[early[bad][0]],
            f"the episode is marked as {header}, but goes on. Give each episode its own id.",
        )
    return np.logical_or.reduceat(flags, offsets[:-1])
