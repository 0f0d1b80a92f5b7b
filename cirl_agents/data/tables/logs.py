"""From a table with a row for each step to demonstrations."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import MAX_INDEX, UNKNOWN, Demonstrations
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.labels import cell_label, fold, has_numerals, listing, look_up, model_labels
from cirl_envs.tables import cells
from cirl_envs.tables.reading import MAX_EXACT, Table, TableSource, is_number, read_table
from cirl_envs.tables.roles import Headers, LogRoles


@dataclass(frozen=True)
class _Numbered:
    """Columns that share a numbering, with -1 for an empty cell, and its labels if it has any."""

    columns: list[Ints]
    names: list[str] | None = None


def read_log(source: TableSource, columns: Headers | None, cmdp: CMDP | None) -> Demonstrations:
    """The table's episodes in order of first appearance, with labels numbered provisionally."""
    roles = LogRoles(columns, cmdp.constraint_names if cmdp else ())
    named = [kind for kind in ("state", "action") if has_numerals(cmdp, kind)]
    ids = ["episode", "group", *named, *(["next_state"] if "state" in named else [])]
    table = read_table(source, roles.candidates(), roles.match, verbatim=roles.candidates(*ids))
    headers = roles.headers

    episodes, episode_names = _ids(table, headers["episode"])
    order = _order(table, headers, episodes, episode_names)
    offsets = np.concatenate([[0], np.bincount(episodes).cumsum()])
    states = _states(table, headers, cmdp)
    actions = _numbered(table, [headers["action"]], "action" in named)
    terminated = None
    if "terminated" in headers:
        flags = cells.read_flags(table, headers["terminated"])
        terminated = _terminated(table, flags[order] == 1, order, offsets)

    # A last row with no action is no step: it tells where the episode ended.
    last = order[offsets[1:] - 1]
    closed = (actions.columns[0][last] == UNKNOWN) & (np.diff(offsets) > 1)
    if closed.any() and not closed.all():
        # If only some episodes have such a row, it must be in a terminal state, or else close
        # every terminated episode. Any other empty action is a mistake.
        ends = _is_terminal(cmdp, states, last)
        if terminated is not None and closed[terminated].all():
            ends |= terminated
        closed &= ends
    is_step = np.ones(len(order), bool)
    is_step[last[closed]] = False
    cells.require_cells(table, headers["action"], (actions.columns[0] == UNKNOWN) & is_step)
    if terminated is not None:
        cells.require_cells(table, headers["terminated"], np.isnan(flags) & is_step)
        del flags
    following = states.columns[1] if len(states.columns) > 1 else None
    if closed.any():
        following = np.full(len(order), UNKNOWN, np.int32) if following is None else following
        following[order[offsets[1:][closed] - 2]] = states.columns[0][last[closed]]
        order = order[is_step[order]]
        offsets[1:] -= closed.cumsum()

    def amounts(header: str) -> Any:
        values = cells.read_numbers(table, header)
        cells.require_cells(table, header, np.isnan(values) & is_step)
        del table.frame[header]
        return values[order]

    costs = {
        name: header
        for name, header in roles.costs.items()
        if roles.listed is not None or _has_a_number(table, header)
    }
    return Demonstrations(
        states.columns[0][order],
        actions.columns[0][order],
        offsets,
        terminated,
        next_states=None if following is None else following[order],
        groups=_groups(table, roles, episodes, order[offsets[:-1]], is_step),
        rewards=amounts(headers["reward"]) if "reward" in headers else None,
        costs=np.column_stack([amounts(header) for header in costs.values()]) if costs else None,
        cost_names=list(costs),
        state_names=states.names,
        action_names=actions.names,
        provisional=bool(states.names or actions.names),
        episode_names=episode_names,
        source=table.name,
        rows=table.frame.index.to_numpy()[order],
    )


def _ids(table: Table, header: str, needed: Any = True) -> tuple[Ints, Any]:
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


def _order(table: Table, headers: dict[str, str], episodes: Ints, names: Any) -> Ints:
    """The positions of the rows, by episode and then by step."""
    positions = np.arange(len(episodes), dtype=np.int32)
    grouped = (episodes[1:] >= episodes[:-1]).all()
    if "step" not in headers:
        if grouped:
            return positions
        return (np.sort(episodes.astype(np.int64) << 32 | positions) & MAX_INDEX).astype(np.int32)
    steps = cells.read_whole_numbers(table, headers["step"])
    cells.require_cells(table, headers["step"], np.isnan(steps))
    steps = steps if steps.dtype.kind == "i" and steps.itemsize >= 4 else steps.astype(float)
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
        f"to {steps[after]:.0f} ({(jumps != 1).sum():,} such gaps). The rows are read as "
        "consecutive steps; if some are missing, start a new episode after each gap."
    )
    return order


def _states(table: Table, headers: dict[str, str], cmdp: CMDP | None) -> _Numbered:
    """The states and, if they are logged in the same way, the next states."""
    if ("next_row" if "state" in headers else "next_state") in headers:
        raise InputError(
            f"Cannot read {table.name}: give both the state and the next state as row and column, "
            "or neither."
        )
    if "state" in headers:
        given = [headers[role] for role in ("state", "next_state") if role in headers]
        states = _numbered(table, given, has_numerals(cmdp, "state"))
        cells.require_cells(table, given[0], states.columns[0] == UNKNOWN)
        return states
    shape = cmdp.layout.kinds.shape if cmdp and cmdp.layout else (MAX_INDEX, MAX_INDEX)
    places = []
    for prefix in ("", "next_") if "next_row" in headers else ("",):
        pair = headers[f"{prefix}row"], headers[f"{prefix}column"]
        row, column = (_indices(table, *both) for both in zip(pair, shape, strict=True))
        needed = (row >= 0) | (column >= 0) if prefix else True
        cells.require_cells(table, pair[0], (row < 0) & needed)
        cells.require_cells(table, pair[1], (column < 0) & needed)
        places.append(np.where(row < 0, UNKNOWN, row.astype(np.int64) * shape[1] + column))
    if cmdp and cmdp.layout:
        return _Numbered([place.astype(np.int32) for place in places])
    import pandas as pd

    codes, seen = pd.factorize(np.concatenate([[UNKNOWN], *places]), sort=True)
    names = [cell_label(*divmod(place, shape[1])) for place in seen[1:].tolist()]
    return _Numbered(list((codes[1:] - 1).astype(np.int32).reshape(len(places), -1)), names)


def _indices(table: Table, header: str, limit: int = MAX_INDEX) -> Ints:
    values = cells.read_whole_numbers(table, header)
    if (bad := (values < 0) | (values >= limit)).any():
        raise table.error(
            bad.argmax(),
            f"{header!r} is {values[bad.argmax()]:.0f}, which is out of range; number them from 0"
            + (f" to {limit - 1}." if limit < MAX_INDEX else "."),
        )
    filled = np.where(np.isnan(values), UNKNOWN, values) if values.dtype.kind == "f" else values
    return np.array(filled, np.int32)


def _numbered(table: Table, headers: list[str], as_labels: bool) -> _Numbered:
    """Numbers as they are, unless `as_labels` or too long to be indices; labels in sorted order."""
    largest = (
        np.fmax.reduce(cells.read_numbers(table, h))
        for h in headers
        if cells.holds_numbers(table, h)
    )
    as_labels |= any(MAX_INDEX <= value < MAX_EXACT for value in largest)
    texts = {h: cells.read_labels(table, h) for h in headers if not cells.holds_numbers(table, h)}
    words = (label for coded in texts.values() for label in coded.labels if not is_number(label))
    if not as_labels and next(words, None) is None:
        return _Numbered([_indices(table, header) for header in headers])
    columns = [texts.get(header) or cells.read_labels(table, header) for header in headers]
    names = sorted({label for coded in columns for label in coded.labels})
    numbers = [np.append(look_up(coded.labels, names), np.int32(UNKNOWN)) for coded in columns]
    return _Numbered([new[old.codes] for new, old in zip(numbers, columns, strict=True)], names)


def warn_about_labels(demos: Demonstrations) -> None:
    """Point out labels that look like typing errors, where no model can tell."""
    for kind, names, values in (
        ("state", demos.state_names or (), demos.states),
        ("action", demos.action_names or (), demos.actions),
    ):
        spellings: dict[str, str] = {}
        keys = {name: fold(name).rstrip(".") for name in names}
        twins = [name for name in names if spellings.setdefault(keys[name], name) != name]
        words = [name for name in names if not is_number(name)]
        if twins:
            odd, doubt = twins[0], f"looks like another spelling of {spellings[keys[twins[0]]]!r}"
        elif 0 < len(words) <= len(names) / 2:
            odd, doubt = words[0], "is no number, so the numbers beside it are labels too"
        else:
            continue
        found = values == names.index(odd)
        DataWarning._issue(
            f"{demos.place(found.argmax()) if found.any() else demos.source}: the {kind} "
            f"{listing([odd])} {doubt}. It counts as a label of its own; correct it if that "
            "is a mistake.",
            subject=kind,
        )


def _terminated(table: Table, flags: Bools, order: Ints, offsets: Ints) -> Bools:
    """Each episode's flag, from the rows' `flags` in order: on its last row, or on all."""
    dropped = np.append(flags[:-1] & ~flags[1:], False)
    dropped[offsets[1:] - 1] = False
    early = np.flatnonzero(dropped)
    episodes = np.searchsorted(offsets, early, side="right") - 1
    if (bad := early + 2 < offsets[episodes + 1]).any():  # one more row may hold the final state
        raise table.error(
            order[early[bad][0]],
            "the episode is marked as terminated, but goes on. Give each episode its own id.",
        )
    return np.logical_or.reduceat(flags, offsets[:-1])


def _is_terminal(cmdp: CMDP | None, states: _Numbered, positions: Ints) -> Bools:
    if cmdp is None:
        return np.zeros(len(positions), bool)
    numbers = states.columns[0][positions]
    if states.names:
        numbers = look_up(states.names, model_labels(cmdp, "state", states.names) or ())[numbers]
    return np.isin(numbers, np.flatnonzero(cmdp.terminal))


def _has_a_number(table: Table, header: str) -> bool:
    """False for a column such as cost_centre, which only sounds like a cost."""
    if cells.holds_numbers(table, header):
        return bool(table.frame[header].notna().any())
    labels = cells.read_labels(table, header).labels
    return any(re.match(r"\W*\d|true$|false$", text, re.IGNORECASE) for text in labels)


def _groups(table: Table, roles: LogRoles, episodes: Ints, first: Ints, is_step: Bools) -> Any:
    """Each episode's group. A column that is merely called `group` counts only if it fits."""
    if (header := roles.headers.get("group")) is None:
        return None
    asked = "group" in roles.given
    codes, names = _ids(table, header, is_step & asked)
    changes = ((codes != codes[first][episodes]) | (codes < 0)) & is_step
    if changes.any() and asked:
        problem = f"{header!r} changes within an episode; give each episode its own id."
        raise table.error(changes.argmax(), problem)
    return None if changes.any() else names[codes[first]]
