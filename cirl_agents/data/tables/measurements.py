"""The columns of a log that hold observations or actions themselves, and no indices or labels.

Equal rows get equal codes, so that episodes are found and checked just as those of states are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations, warn_of_dropped_finals
from cirl_agents.data.tables.numbering import Numbered, columns_of, state_columns
from cirl_agents.data.times import step_numbers
from cirl_envs.cmdp import CMDP
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table
from cirl_envs.tables.roles import LogRoles
from cirl_envs.tables.vectors import wrong_shape


def measured_parts(table: Table, roles: LogRoles, cmdp: CMDP | None) -> set[str]:
    """Which of "state" and "action" the table gives as numbers that mean themselves.

    Whole numbers alone never do in a table that could be one of labels, and a fraction in a lone
    column of indices stays a mistake.
    """
    if not roles.takes_rows:
        return set()
    found, columns = set(), {x: columns_of(table, roles.headers, x) for x in ("state", "action")}
    wide = {
        part
        for part, headers in columns.items()
        if part in roles.listed_parts or len(headers) > 1 or {*headers} & table.vectors.keys()
    }
    numeric = {x for x in wide if not any(cells.has_words(table, h) for h in columns[x])}
    if "action" in wide and (
        "action" in roles.listed_parts
        or len(columns["action"]) > 1
        or _has_fractions(table, columns["action"])
    ):
        found.add("action")
    on_grid = cmdp is not None and cmdp.layout is not None
    if "state" in roles.numbered_parts or (
        "state" in numeric
        and (
            (not on_grid and _has_fractions(table, columns["state"]))
            or (found and len(columns["state"]) > 1)
        )
    ):
        found.add("state")
    if found == {"state"} and columns["action"] and not cells.has_words(table, *columns["action"]):
        values = cells.read_numbers(table, *columns["action"])
        boxed = "action" in wide and values.dtype.kind == "f"
        if boxed or ((values < 0) | (np.floor(values) < values)).any():
            found.add("action")
    return found


def read_observations(table: Table, roles: LogRoles) -> Numbered:
    """The observations and, if they are logged, the next ones."""
    given = state_columns(table, roles.headers)
    observations = _read_rows(table, given)
    cells.require_cells(table, given[0][0], observations.columns[0] == UNKNOWN)
    return observations


def read_action_rows(table: Table, roles: LogRoles) -> Numbered:
    """The actions. A row may have none."""
    return _read_rows(table, [columns_of(table, roles.headers, "action")])


def with_values(demos: Demonstrations, states: Numbered, actions: Numbered) -> Demonstrations:
    """The log with the rows that its codes stand for."""
    changes: dict[str, Any] = {}
    if actions.values is not None:
        changes["actions"] = actions.values[demos.actions]
    if states.values is not None:
        changes |= {"states": states.values[demos.states], "next_states": None}
        if demos.next_states is not None:
            adjacent = np.append(np.diff(step_numbers(demos)) == 1, False)
            unstated = (demos.next_states == UNKNOWN) & adjacent
            reached = np.where(unstated, demos.following, demos.next_states)
            if (known := reached != UNKNOWN).all():
                changes["next_states"] = states.values[reached]
            else:
                whole = np.logical_and.reduceat(known, demos.offsets[:-1])
                warn_of_dropped_finals(int(whole.sum()), len(demos))
    return replace(demos, **changes) if changes else demos


def require_steps_in_rows(demos: Demonstrations, header: str) -> None:
    """Refuse what looks like a row of indices for each episode."""
    alike = demos.states.shape == demos.actions.shape and demos.actions.dtype.kind in "iu"
    if (
        alike
        and not demos._tabular
        and len(demos) == len(demos.states)
        and demos.actions[0].size > 1
    ):
        raise wrong_shape(header, demos.actions.shape)


def _has_fractions(table: Table, headers: Sequence[str]) -> bool:
    if any(cells.has_words(table, header) for header in headers):
        return False
    columns = (cells.read_numbers(table, header) for header in headers)
    return any(x.dtype.kind == "f" and (np.floor(x) < x).any() for x in columns)


def _read_rows(table: Table, groups: Sequence[Sequence[str]]) -> Numbered:
    """Groups of as many columns, under one numbering. A row is given whole or left empty."""
    tables, empties = [], []
    for headers in groups:
        rows = np.column_stack([cells.read_numbers(table, header) for header in headers])
        missing = np.isnan(rows)
        empty = missing.all(axis=1)
        for index in np.flatnonzero(missing.any(axis=0)).tolist():
            cells.require_cells(table, headers[index], missing[:, index] & ~empty)
        tables.append(rows[~empty])
        empties.append(empty)
    rows = np.ascontiguousarray(np.concatenate(tables))
    if not len(rows):
        cells.require_cells(table, groups[0][0], empties[0])
    rows += rows.dtype.type(0)  # -0.0 becomes 0.0
    keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, examples, known = np.unique(keys, return_index=True, return_inverse=True)
    codes = np.full((len(groups), len(table.frame)), UNKNOWN, np.int32)
    codes[~np.array(empties)] = known
    return Numbered(list(codes), values=rows[examples])
