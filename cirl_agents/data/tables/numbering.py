"""A log's states and actions as numbers, with the labels that those stand for."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.data.demonstrations import MAX_INDEX, UNKNOWN
from cirl_agents.data.tables.spelling import warn_about_parts
from cirl_envs.arrays import Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import has_numerals, listing, look_up
from cirl_envs.packing import Rows
from cirl_envs.tables import cells
from cirl_envs.tables.reading import MAX_EXACT, Table, is_number
from cirl_envs.tables.roles import state_headers
from cirl_envs.tables.tuples import read_tuples


@dataclass(frozen=True)
class Numbered:
    """Columns that share a numbering, with -1 for an empty cell, and its labels if it has any."""

    columns: list[Ints]
    names: list[str] | None = None
    values: Rows | None = None  # the observation or action that each number stands for


def columns_of(table: Table, headers: dict[str, str], role: str) -> list[str]:
    """The frame's columns that hold the state, the next state or the action."""
    return [
        x for header in state_headers(headers, role) for x in table.vectors.get(header, [header])
    ]


def state_columns(table: Table, headers: dict[str, str]) -> list[list[str]]:
    """Those of the state and, if it is logged, as many of the next state."""
    given = [x for role in ("state", "next_state") if (x := columns_of(table, headers, role))]
    if len(given[0]) != len(given[-1]):
        raise InputError(
            f"Cannot read {table.name}: the state is in {listing(given[0])}, but the next state "
            f"in {listing(given[-1])}.",
            Remedy("give both in as many columns"),
            Remedy("leave the next state out with {}", columns={"next_state": None}),
        )
    return given


def read_states(table: Table, headers: dict[str, str], cmdp: CMDP | None) -> Numbered:
    """The states and, if they are logged, the next states."""
    given = state_columns(table, headers)
    columns = [column for state in given for column in state]
    if len(given[0]) == 1:
        states = _numbered(table, columns, has_numerals(cmdp, "state"))
        cells.require_cells(table, columns[0], states.columns[0] == UNKNOWN)
        return states
    on_grid = len(given[0]) == 2 and not any(cells.has_words(table, name) for name in columns)
    if on_grid and cmdp and cmdp.layout:
        shape = cmdp.layout.kinds.shape
        return Numbered([_cells(table, pair, shape, pair is given[0]) for pair in given])
    if cmdp is None:
        warn_about_parts(table, columns)
    return Numbered(*read_tuples(table, *given))


def read_actions(table: Table, header: str, cmdp: CMDP | None) -> Numbered:
    """The actions. If any is negative they are labels, in the order of their values."""
    import pandas as pd

    as_labels = has_numerals(cmdp, "action")
    if not as_labels and not cells.has_words(table, header):
        values = cells.read_whole_numbers(table, header)
        if (values < 0).any():
            codes, seen = pd.factorize(values, sort=True)
            return Numbered([codes.astype(np.int32)], [str(int(value)) for value in seen])
    return _numbered(table, [header], as_labels)


def _cells(table: Table, pair: list[str], shape: tuple[int, ...], required: bool) -> Ints:
    """The states of a grid, from the headers of their row and column."""
    row, column = (_indices(table, *both) for both in zip(pair, shape, strict=True))
    needed = required | (row >= 0) | (column >= 0)
    cells.require_cells(table, pair[0], (row < 0) & needed)
    cells.require_cells(table, pair[1], (column < 0) & needed)
    return np.where(row < 0, UNKNOWN, row * shape[1] + column).astype(np.int32)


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


def _numbered(table: Table, headers: list[str], as_labels: bool) -> Numbered:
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
        return Numbered([_indices(table, header) for header in headers])
    columns = [texts.get(header) or cells.read_labels(table, header) for header in headers]
    names = sorted({label for coded in columns for label in coded.labels})
    numbers = [np.append(look_up(coded.labels, names), np.int32(UNKNOWN)) for coded in columns]
    return Numbered([new[old.codes] for new, old in zip(numbers, columns, strict=True)], names)
