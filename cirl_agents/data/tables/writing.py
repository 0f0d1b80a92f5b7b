"""Writing a table that a spreadsheet opens safely, and that cirl reads back."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cirl_envs.storage import replacing
from cirl_envs.tables.cells import Coded, as_text


def write_table(columns: Mapping[str, Any], path: Path) -> None:
    """A .csv or .tsv file. None and NaN are empty cells, and no text can be run as a formula.

    A column is a list, an array of numbers, or `Coded` labels.
    """
    import pandas as pd

    def safe(cells: Any) -> Any:
        if isinstance(cells, Coded):
            return safe([*cells.labels, None])[cells.codes]
        if not isinstance(cells, list):
            return cells
        return np.array([as_text(x) if isinstance(x, str) else x for x in cells], object)

    table = {as_text(header): safe(cells) for header, cells in columns.items()}
    # Quoted text stays in one cell also where a spreadsheet splits at semicolons.
    labelled = any(cells.dtype == object for cells in table.values())
    with replacing(path) as draft:
        pd.DataFrame(table, copy=False).to_csv(
            draft,
            sep="\t" if path.suffix.lower() == ".tsv" else ",",
            index=False,
            quoting=csv.QUOTE_NONNUMERIC if labelled else csv.QUOTE_MINIMAL,
            errors="backslashreplace",
        )


def write_rows(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """`write_table` for rows that all have the same keys."""
    write_table({key: [row[key] for row in rows] for key in (rows[0] if rows else ())}, path)
