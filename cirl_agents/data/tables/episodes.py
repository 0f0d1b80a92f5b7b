"""Which episode each row of a log belongs to, by its id, and the order of its rows."""

import warnings
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import MAX_INDEX
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table, header_key
from cirl_envs.tables.roles import PERIODS, LogRoles

DATED_ROWS = 2_000  # whose dates are checked, since dates of any form are slow to parse


def read_ids(table: Table, header: str, needed: Any = True) -> tuple[Ints, Any]:
    """A code for each row, and the distinct ids in order of first appearance."""
    import pandas as pd

    column = table.frame[header]
    if column.dtype.kind in "iu":
        codes, distinct = pd.factorize(column)
        ids = np.asarray(distinct)
    else:
        coded = cells.read_labels(table, header)
        codes, ids = np.asarray(coded.codes), np.array(coded.labels, object)
        if all(text.isdecimal() and len(text) < 19 and str(int(text)) == text for text in ids):
            ids = ids.astype(np.int64)
    cells.require_cells(table, header, (codes < 0) & needed)
    return codes.astype(np.int32, copy=False), ids


def read_steps(table: Table, headers: dict[str, str]) -> Any:
    """Each row's whole number in the step column, or None if there is none."""
    if "step" not in headers:
        return None
    try:
        steps = cells.read_whole_numbers(table, headers["step"])
    except InputError as error:
        raise InputError(
            str(error),
            Remedy("number each episode's steps 0, 1, 2, ..."),
            Remedy("sort the rows, oldest first, and use {}", columns={"step": None}),
        ) from None
    cells.require_cells(table, headers["step"], np.isnan(steps))
    return steps if steps.dtype.kind == "i" and steps.itemsize >= 4 else steps.astype(float)


def row_order(table: Table, steps: Any, episodes: Ints, names: Any) -> Ints:
    """The positions of the rows, by episode and then by step."""
    positions = np.arange(len(episodes), dtype=np.int32)
    grouped = (episodes[1:] >= episodes[:-1]).all()
    if steps is None:
        if grouped:
            return positions
        return (np.sort(episodes.astype(np.int64) << 32 | positions) & MAX_INDEX).astype(np.int32)
    if grouped and ((np.diff(steps) == 1) | (episodes[1:] != episodes[:-1])).all():
        return positions

    # Where each episode counts up by one, every row's place is known without sorting.
    lengths, first = np.bincount(episodes), np.full(len(names), steps.max())
    np.minimum.at(first, episodes, steps)
    times = steps - first[episodes]
    if ((times >= 0) & (times < lengths[episodes])).all():
        order = np.full(len(episodes), -1, np.int32)
        order[(lengths.cumsum() - lengths)[episodes] + times.astype(np.int32)] = positions
        if order.min() >= 0:
            return order

    order = np.lexsort((steps, episodes)).astype(np.int32)
    jumps = np.where(np.diff(episodes[order]) == 0, np.diff(steps[order]), 1)
    before, after = order[(jumps == 0 if (jumps == 0).any() else jumps != 1).argmax() :][:2]
    episode, rows = names[episodes[after]], table.frame.index
    if (jumps == 0).any():
        raise table.error(
            after,
            f"step {steps[after]:.0f} of episode {episode} is repeated from row {rows[before]}. "
            "Remove one, or give each episode its own id.",
        )
    DataWarning._issue(
        f"{table.name}, row {rows[after]}: episode {episode} jumps from step {steps[before]:.0f} "
        f"to {steps[after]:.0f} ({(jumps != 1).sum():,} such gaps). A horizon places the rows "
        "by these numbers. Without one they are read as consecutive steps; if some are missing, "
        "start a new episode after each gap."
    )
    return order


def warn_about_dates(table: Table, roles: LogRoles, episodes: Ints, order: Ints) -> None:
    """Warn if an unread date runs backwards within episodes, however its day and month are read."""
    order = order[:DATED_ROWS]
    within = np.diff(episodes[order]) == 0
    for header in roles.dates:
        readings = _times(table.frame[header].iloc[order])
        falls, rises = min(
            ((within & (x[1:] < x[:-1]), within & (x[1:] > x[:-1])) for x in readings),
            key=lambda found: found[0].sum(),
        )
        # A month or a week starts again each year, so only most of its changes tell the order.
        if falls.sum() > rises.sum() * (header_key(header) in PERIODS):
            problem = f"{header!r} goes back in time within an episode."
            DataWarning._issue(
                f"{table.error(order[falls.argmax() + 1], problem)} The rows are read in the "
                "table's order, and in a wrong one they give wrong dynamics and weights.",
                Remedy("sort them, oldest first"),
                Remedy("if their order is right, say so with {}", columns={"step": None}),
            )
            return


def _times(column: Any) -> list[Any]:
    """Each way to read the cells as times. Any other cell compares as neither early nor late."""
    import pandas as pd

    texts = column.astype(str)
    if (numbers := pd.to_numeric(texts, errors="coerce")).notna().any():
        return [numbers.to_numpy(float, na_value=np.nan)]
    with warnings.catch_warnings(action="ignore"):
        dates = [
            pd.to_datetime(texts, errors="coerce", format="mixed", dayfirst=first, utc=True)
            for first in (False, True)
        ]
    return [x.dt.tz_localize(None).to_numpy() for x in dates]


def read_groups(table: Table, roles: LogRoles, episodes: Ints, first: Ints, is_step: Bools) -> Any:
    """Each episode's group. A column that is merely called `group` counts only if it fits."""
    if (header := roles.headers.get("group")) is None:
        return None
    asked = "group" in roles.given
    codes, names = read_ids(table, header, is_step & asked)
    changes = ((codes != codes[first][episodes]) | (codes < 0)) & is_step
    # Ids that start again in each group put a group's change where an episode's rows resume.
    resumed = np.append(False, np.diff(episodes) != 0)
    if not asked and (joined := changes & resumed & (codes >= 0)).any():
        DataWarning._issue(
            f"{table.error(joined.argmax(), 'an episode goes on')} in another {header!r}. If the "
            "ids start again in each, its episodes are joined: give each episode its own id.",
            Remedy("if the column means something else, say so with {}", columns={"group": None}),
        )
    if changes.any() and asked:
        problem = f"{header!r} changes within an episode; give each episode its own id."
        raise table.error(changes.argmax(), problem)
    return None if changes.any() else names[codes[first]]
