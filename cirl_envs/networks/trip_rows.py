"""The rows of a table or of lists of trips, put in order by trip and step."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing
from cirl_envs.networks.columns import TripRoles
from cirl_envs.tables import cells
from cirl_envs.tables.ids import warn_of_spelling
from cirl_envs.tables.reading import (
    MAX_ROWS,
    NamedColumns,
    Table,
    header_key,
    read_table,
    source_name,
)


@dataclass(frozen=True, eq=False)
class TripRows:
    """N trips laid end to end.

    Attributes:
        source: the file, for messages.
        names: (N,) the trips' ids as text, in order of first appearance.
        offsets: (N + 1,) where each trip begins.
        rows: each entry's row in the table, or None if the trips came as lists.
        groups: (N,) text by which trips cluster, such as the driver, or None.
    """

    source: str
    names: NDArray[Any]
    offsets: Ints
    rows: Ints | None
    groups: NDArray[Any] | None

    def trip_at(self, positions: Any) -> Any:
        """The number of the trip that holds each of these flat positions."""
        return self.offsets.searchsorted(positions, "right") - 1

    def place(self, position: Any) -> str:
        """Words for a flat position, as in `trips.csv, row 12 (trip 'a')`."""
        trip = self.trip_at(position)
        if self.rows is None:
            return (
                f"{self.source}, item {position - self.offsets[trip]} of trip {self.names[trip]!r}"
            )
        return f"{self.source}, row {self.rows[position]} (trip {self.names[trip]!r})"

    def error(self, positions: Ints, problem: str, *remedies: Remedy) -> InputError:
        """An error about the first of the flat `positions`, which counts the trips of all."""
        count = len(np.unique(self.trip_at(positions)))
        share = (
            f"{count:,} of {len(self.names):,} trips {'has' if count == 1 else 'have'} this fault"
        )
        return InputError(f"{self.place(positions[0])}: {problem} ({share}).", *remedies)


def read_rows(
    source: Any, columns: Mapping[str, str | None] | None
) -> tuple[TripRows, str, cells.Coded]:
    """The trips, whether they list each "link" or "node", and those ids in the trips' order."""
    if unknown := (columns or {}).keys() - {*TripRoles.parts}:
        keys = listing(TripRoles.parts)
        raise InputError(f"columns has the key {min(unknown)!r}; for trips its keys are {keys}.")
    roles = TripRoles(columns)
    if isinstance(source, list | tuple):
        return _from_lists(dict(enumerate(source)))
    if isinstance(source, Mapping):
        if not columns and {*map(header_key, roles.candidates())}.isdisjoint(
            map(header_key, source)
        ):
            return _from_lists(source)
        name = source_name(source)
        source = NamedColumns(name, {header: _column(x) for header, x in source.items()})
    ids = roles.candidates("trip", "link", "node", "group")
    return _from_table(
        read_table(source, roles.candidates(), roles.match, verbatim=ids), roles.headers
    )


def _from_lists(lists: Mapping[Any, Any]) -> tuple[TripRows, str, cells.Coded]:
    import pandas as pd

    for name, trip in lists.items():
        if not pd.api.types.is_list_like(trip, allow_sets=False) or isinstance(trip, Mapping):
            raise InputError(
                f"Trip {str(name)!r} is {str(trip)[:40]!r}, but must be a list of links' ids. Give "
                "a list of such lists, or a table with the columns 'trip' and 'link'."
            )
    trips = [trip.tolist() if hasattr(trip, "tolist") else list(trip) for trip in lists.values()]
    if (offsets := np.cumsum([0, *map(len, trips)]))[-1] > MAX_ROWS:
        raise InputError(f"The trips exceed the limit of {MAX_ROWS:,} links in all; give fewer.")
    table = Table("the lists of links", pd.DataFrame({"link": _column([*chain(*trips)])}))
    rows = TripRows(table.name, np.array([*map(str, lists)], object), offsets, None, None)
    return rows, "link", _labels(table, "link")


def _from_table(table: Table, headers: dict[str, str]) -> tuple[TripRows, str, cells.Coded]:
    trips = _labels(table, headers["trip"])
    cells.require_cells(table, headers["trip"], trips.codes < 0)
    if not cells.holds_numbers(table, headers["trip"]):
        warn_of_spelling(table, "trip", trips.labels)
    if "step" in headers:
        steps = cells.read_numbers(table, headers["step"])
        cells.require_cells(table, headers["step"], np.isnan(steps))
        order = np.lexsort((steps, trips.codes))
    else:
        order = np.argsort(trips.codes, kind="stable")
    offsets = np.append(0, np.bincount(trips.codes).cumsum())
    groups = None
    if "group" in headers:
        group = _labels(table, headers["group"])
        cells.require_cells(table, headers["group"], group.codes < 0)
        groups = np.array(group.labels, object)[group.codes[order[offsets[:-1]]]]
    names, numbers = np.array(trips.labels, object), table.frame.index.to_numpy()[order]
    rows = TripRows(table.name, names, offsets, numbers, groups)

    def refuse(role: str, faults: Any, problem: str) -> None:
        faults[offsets[1:-1] - 1] = False
        if faults.any():
            raise rows.error(
                np.flatnonzero(faults) + 1,
                f"{headers[role]!r} {problem} within the trip",
                Remedy("correct the row"),
                Remedy("give each trip its own id"),
                Remedy("if the column means something else, say so with {}", columns={role: None}),
            )

    if "group" in headers:
        changes = np.diff(group.codes[order]) != 0
        refuse("group", changes, "changes, or is spelled another way,")
    if "step" in headers:
        refuse("step", np.diff(steps[order]) == 0, "has the same value twice")
    kind = "link" if "link" in headers else "node"
    ids = _labels(table, headers[kind])
    return rows, kind, cells.Coded(ids.codes[order], ids.labels)


def _column(values: Any) -> Any:
    """A list as a vector, in which a tuple is one id."""
    import pandas as pd

    return pd.Series(values).to_numpy() if isinstance(values, list | tuple) else values


def _labels(table: Table, header: str) -> cells.Coded:
    """`read_labels`, without its tidying where the cells are integers."""
    if (column := table.frame[header]).dtype.kind not in "iu":
        return cells.read_labels(table, header)
    codes, distinct = column.factorize()
    return cells.Coded(codes, [*map(str, distinct.tolist())])
