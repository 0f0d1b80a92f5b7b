"""Columns that name the same things, such as a state and the next, numbered alike."""

from collections.abc import Sequence

import numpy as np

from cirl_envs.arrays import Ints
from cirl_envs.errors import ModelWarning
from cirl_envs.labels import look_up, misspelled
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table, is_number


def read_shared_ids(table: Table, *headers: str) -> tuple[list[Ints], list[str]]:
    """Columns that share their labels, as positions among those in sorted order."""
    columns = [cells.read_labels(table, header) for header in headers]
    for header, coded in zip(headers, columns, strict=True):
        cells.require_cells(table, header, coded.codes < 0)
    names = sorted({label for coded in columns for label in coded.labels})
    if all(map(is_number, names)):
        names.sort(key=lambda name: float(name.replace(",", ".")))
    else:
        warn_of_spelling(table, headers[0], names)
    return [look_up(x.labels, names).astype(np.int64)[x.codes] for x in columns], names


def warn_of_spelling(table: Table, kind: str, names: Sequence[str]) -> None:
    """Point out an id that differs from another only in how it is typed."""
    if odd := misspelled(names):
        ModelWarning._issue(
            f"{table.name}: the {kind} {odd[0]!r} {odd[1]}. It counts as one of its own; correct "
            "it if that is a mistake.",
            subject=kind,
        )
