"""Where the episodes of a log with no episode column end, and when to doubt that."""

import numpy as np

from cirl_agents.data.tables.episodes import read_steps
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.errors import Remedy
from cirl_envs.labels import listing
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table
from cirl_envs.tables.roles import FLAGS, LogRoles


def find_episodes(table: Table, roles: LogRoles, states: list[Ints], idle: Bools) -> Ints:
    """Each row's episode. One ends at a flag, a break in the chain of states, or a step back.

    Args:
        table, roles: the log.
        states: each row's state, and its next state if that is logged.
        idle: the rows with no action. After an end, such a row holds the final state.
    """
    headers = roles.headers
    flagged = np.zeros(len(idle), bool)
    for header in (headers[flag] for flag in FLAGS if flag in headers):
        flagged |= cells.read_flags(table, header) == 1
    if (steps := read_steps(table, headers)) is not None:
        restarts = np.append(steps[1:] <= steps[:-1], False)
    else:
        restarts = np.zeros(len(idle), bool)
    ends = flagged | restarts
    closing = idle & np.append(False, ends[:-1])
    ends = (ends | closing) & ~np.append(closing[1:], False)
    breaks = ~ends & np.append(states[-1][:-1] != states[0][1:], False) & (len(states) > 1)
    starts = np.append(True, (ends | breaks)[:-1])

    if "episode" not in roles.given and (
        doubt := _doubt(table, roles, states, starts, ends, breaks, bool(restarts.any()))
    ):
        DataWarning._issue(
            f"{table.name} has no episode column, and is read as {starts.sum():,} episodes. "
            f"But {doubt}.",
            Remedy("name the episodes' column with {}", columns={"episode": "HEADER"}),
            Remedy("accept this reading with {}", columns={"episode": None}),
        )
    return np.asarray(starts.cumsum(dtype=np.int32) - 1)


def _doubt(
    table: Table,
    roles: LogRoles,
    states: list[Ints],
    starts: Bools,
    ends: Bools,
    breaks: Bools,
    counted: bool,
) -> str | None:
    """Why the `starts` may be wrong, given the marked `ends` and the chain's other `breaks`."""
    found, chained = roles.headers.keys(), len(states) > 1
    marks_all = counted or "done" in found or found >= {"terminated", "truncated"}
    if (starts[:-1] & starts[1:]).sum() > starts.sum() / 2:
        return "most have one row, as they would if the rows were shuffled or interleaved"
    if marks_all and breaks.any():
        return (
            f"in {breaks.sum():,} rows that mark no end, first row "
            f"{table.frame.index[int(breaks.argmax())]}, the next state is not the state below"
        )
    if roles.unread and not counted and not (marks_all and chained):
        return f"one of the columns {listing(roles.unread)} may tell them apart better"
    if not marks_all and not chained and not ends[-1]:
        return "the last has no flag, so others may have stopped unmarked and been joined"
    if not marks_all and np.isin(states[-1][breaks], states[0][starts]).any():
        return "some stop in a state where others start, and two such in a row would be joined"
    return None
