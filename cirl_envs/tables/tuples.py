"""States that a table gives in several columns, as labels such as (icu, 3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cirl_envs.arrays import Ints
from cirl_envs.labels import cell_label
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table


def read_tuples(table: Table, *states: Sequence[str]) -> tuple[list[Ints], list[str]]:
    """The codes of each of the `states`, given by its headers, and their labels in sorted order.

    Only after the first may a state be left empty, and its code is then -1.
    """
    import pandas as pd

    codes, parts = np.zeros(len(states) * len(table.frame), np.int64), []
    for headers in zip(*states, strict=True):
        part, labels = _read_part(table, headers)
        codes = pd.factorize(codes * (len(labels) + 1) + part + 1, sort=True)[0]
        parts.append((part, labels))

    empty = np.array([part < 0 for part, _ in parts]).reshape(len(parts), len(states), -1)
    for index, state in enumerate(states):
        needed = ~empty[:, index].all(axis=0) if index else True
        for header, missing in zip(state, empty[:, index], strict=True):
            cells.require_cells(table, header, missing & needed)
    codes -= empty.any()  # The empty state sorts first.
    examples = np.zeros(codes.max() + 1, np.int64)
    examples[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    texts = (labels[part[examples]] for part, labels in parts)
    names = [cell_label(*row) for row in zip(*texts, strict=True)]
    return list(codes.astype(np.int32).reshape(len(states), -1)), names


def _read_part(table: Table, headers: Sequence[str]) -> tuple[Ints, Any]:
    """The codes of these columns one below the other, and their sorted labels."""
    import pandas as pd

    if any(cells.has_words(table, header) for header in headers):
        columns = [cells.read_labels(table, header) for header in headers]
        texts = [np.array([*coded.labels, None], object)[coded.codes] for coded in columns]
        codes, labels = pd.factorize(np.concatenate(texts), sort=True)
        return codes.astype(np.int32), labels
    numbers = [cells.read_whole_numbers(table, header) for header in headers]
    codes, values = pd.factorize(np.concatenate(numbers), sort=True)
    return codes.astype(np.int32), np.array([str(int(value)) for value in values], object)
