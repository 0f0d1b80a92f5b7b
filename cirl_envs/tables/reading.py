"""A table as people save it, read into a DataFrame whose index is the source's row numbers."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cirl_envs.arrays import Bools
from cirl_envs.errors import InputError, about
from cirl_envs.labels import listing

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]"

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_EXACT = 2**53  # from here on, a float cannot tell whole numbers apart
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")

_SEPARATORS = ",;\t| "
_HEAD_SIZE = 2**20  # characters in which the header is sought and the columns' types are judged
_TITLE_LINES = 100
_CHUNK_CELLS = 2_000_000
_CHUNK_ROWS = 100_000  # numbers parse faster in small chunks, but text is shared within one
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class NamedColumns(dict[str, Any]):
    """Columns in memory, with the name of the file that they came from."""

    def __init__(self, name: str, columns: Mapping[str, Any]) -> None:
        super().__init__(columns)
        self.name = name


@dataclass(frozen=True)
class Table:
    """Columns under their own headers, without empty rows.

    Attributes:
        name: the source, for messages.
        frame: indexed by row as a spreadsheet counts (by position for a table in memory).
        decimal: the decimal mark that the table is seen to use, or None.
    """

    name: str
    frame: "pd.DataFrame"
    decimal: str | None = None

    def error(self, position: Any, problem: str) -> InputError:
        """An error that names the row at `position`."""
        return InputError(f"{self.name}, row {self.frame.index[position]}: {problem}")


def header_key(header: object) -> str:
    """What is left of a header without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(header)).casefold()


def is_number(text: str) -> bool:
    """Whether `text` is a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text) is not None


def may_group_thousands(text: str) -> bool:
    """Whether the mark in a number such as 1,234 or 1.234 could separate thousands."""
    return _THOUSANDS.fullmatch(text) is not None


def read_table(
    source: TableSource,
    expected: Collection[str],
    choose: Callable[[list[str]], Collection[str]] = list,
    *,
    verbatim: Collection[str] = (),
) -> Table:
    """Read a delimited UTF-8 file, a DataFrame or a mapping of headers to arrays.

    Args:
        source: the table.
        expected: headers by which the header row and the separator are recognized.
        choose: picks the columns to keep from the headers. It may raise a ValueError.
        verbatim: headers of columns of ids, in which 007 is not 7 and 1.10 is not 1.1.
    """
    name = source.name if isinstance(source, NamedColumns) else "the table"
    name = str(source) if isinstance(source, str | os.PathLike) else name
    try:
        with about(f"Cannot read {name}: "):
            if isinstance(source, str | os.PathLike):
                keys = {header_key(header) for header in verbatim}
                table = Table(name, *_read_file(source, expected, choose, keys))
            else:
                table = Table(name, _read_memory(source, choose))
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"Cannot read {name}: it is not UTF-8; save it as CSV UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {name}: {str(error).strip()}") from None
    if table.frame.empty:
        raise InputError(f"Cannot read {name}: it has no rows below its header.")
    return table


def _positions(headers: list[str], chosen: Collection[str]) -> dict[int, str]:
    wanted = set(chosen)
    kept = {index: header for index, header in enumerate(headers) if header in wanted}
    if len(kept) > len(wanted):
        repeated = next(header for header in chosen if headers.count(header) > 1)
        raise InputError(f"several columns are called {repeated!r}; rename all but one.")
    return kept


def _require_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(f"it exceeds the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")


def _flat_columns(source: Mapping[str, Any]) -> dict[str, Any]:
    """The columns, with `costs` (T, K) as cost_0 and so on."""
    columns: dict[str, Any] = {}
    for header, values in source.items():
        axes = np.ndim(values[:1] if isinstance(values, list) else values)
        if axes == 2 and header_key(header) in ("cost", "costs"):
            columns |= {f"cost_{k}": cost for k, cost in enumerate(np.transpose(values))}
        elif axes > 1:
            raise InputError(
                f"{header!r} has shape {np.shape(values)}, but a column has one entry for each "
                "row. For a row of states to each episode, use Demonstrations.from_episodes."
            )
        else:
            columns[header] = values
    return columns


def _read_memory(source: Any, choose: Callable[[list[str]], Collection[str]]) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(source, Mapping):
        source = pd.DataFrame(_flat_columns(source))
    elif getattr(getattr(source, "dtype", None), "names", None):
        source = pd.DataFrame(source)
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"it is a {type(source).__name__}; give a path, a DataFrame or a dict of columns."
        )
    _require_size(*source.shape)
    if levels := [name for name in source.index.names if name and name not in source.columns]:
        source = source.reset_index(levels)
    headers = [str(header).strip() for header in source.columns]
    kept = _positions(headers, choose(headers))
    frame: pd.DataFrame = source.iloc[:, list(kept)].set_axis(list(kept.values()), axis=1)
    return frame.reset_index(drop=True).loc[~_empty_rows(source)]


def _read_file(
    path: str | os.PathLike[str],
    expected: Collection[str],
    choose: Callable[[list[str]], Collection[str]],
    verbatim: set[str],
) -> "tuple[pd.DataFrame, str | None]":
    with open(path, encoding="utf-8-sig") as file:
        head = file.read(_HEAD_SIZE)
    if "\0" in head:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8.")
    lines = io.StringIO(head).readlines()
    start, separator = _find_header(lines, {header_key(header) for header in expected})
    records = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    headers = [header.strip() for header in next(records)]
    skipped = start + records.line_num
    sample: list[list[str]] = []
    with suppress(csv.Error):  # pandas reads longer cells, and names the row of an open quote
        sample.extend(islice(records, 1000))
    width = max(map(len, [headers, *sample]))
    _require_size(0, width)
    while headers and not headers[-1]:
        headers.pop()
    kept = _positions(headers, choose(headers))

    cells = {i: {row[i].strip() for row in sample if i < len(row)} - {*MISSING} for i in kept}
    ids = {i for i in kept if header_key(kept[i]) in verbatim}
    text = {i for i in kept if not cells[i] or not all(map(is_number, cells[i]))}
    text |= {i for i in ids if not all(map(_PLAIN_INTEGER.fullmatch, cells[i]))}
    numbers = list(chain.from_iterable(cells[i] for i in kept.keys() - text))
    marks = [m for m in ".," if any(m in n and not may_group_thousands(n) for n in numbers)]
    decimal = marks[0] if len(marks) == 1 else None
    layout = _Layout(skipped, start + 2, separator, decimal, len(headers), width + 1, kept)
    frame = _read_rows(path, layout, text)
    if damaged := {i for i in ids - text if not _holds_exact_integers(frame[kept[i]])}:
        del frame
        frame = _read_rows(path, layout, text | damaged)
    return frame, decimal


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The line and separator that give the most expected headers, or else the most cells."""
    best, found = (0, 0), None
    for index, whole in enumerate(lines[:_TITLE_LINES]):
        line = whole[: csv.field_size_limit()]
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            keys = [key for key in map(header_key, cells) if key]
            score = (len(expected.intersection(keys)), 0)
            if separator == " ":  # the words of a title are no headers
                if any(mark in line for mark in _SEPARATORS[:-1]) or score[0] < 2:
                    continue
                score = (score[0] - 1, -len(keys))
            elif not score[0]:
                score = (0, len(keys))
            if score > best:
                best, found = score, (index, separator)
    if found is None:
        raise InputError(f"it is empty, or has no header in its first {_TITLE_LINES} lines.")
    return found


@dataclass(frozen=True)
class _Layout:
    skipped: int  # lines above the data
    first_row: int
    separator: str
    decimal: str | None
    headed: int  # columns under the header
    width: int  # with a spare column, to notice cells beyond it
    kept: dict[int, str]


def _read_rows(path: str | os.PathLike[str], layout: _Layout, text: set[int]) -> "pd.DataFrame":
    """Read in chunks, so that other columns never fill memory and a limit is noticed early."""
    import pandas as pd

    pieces: dict[int, list[Any]] = {index: [] for index in layout.kept}
    rows, count = [np.zeros(0, np.int32)], 0
    missing: Any = {
        i: MISSING if i in layout.kept.keys() - text else [""] for i in range(layout.width)
    }
    with open(path, encoding="utf-8-sig") as file:
        for _ in range(layout.skipped):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=layout.separator,
                decimal="," if layout.decimal == "," != layout.separator else ".",
                names=range(layout.width),
                index_col=False,
                dtype=dict.fromkeys(text, object),
                na_values=missing,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=min(_CHUNK_CELLS // layout.width, MAX_ROWS if text else _CHUNK_ROWS),
            ):
                numbers = np.arange(len(chunk), dtype=np.int32) + (layout.first_row + count)
                _require_size(count := count + len(chunk), 0)
                beyond = chunk.iloc[:, layout.headed :].notna().to_numpy().any(axis=1)
                if beyond.any():
                    raise InputError(_too_long(numbers[beyond.argmax()], layout))
                used = ~(_empty_rows(chunk) | _header_rows(chunk, layout.kept))
                rows.append(numbers[used])
                for index, parts in pieces.items():
                    parts.append(_compact(chunk[index].to_numpy()[used]))
        except pd.errors.ParserError:
            raise InputError(_malformed_row(path, layout)) from None
    labels, columns = pd.Index(np.concatenate(rows)), {}
    for index, header in layout.kept.items():
        values = np.concatenate(pieces.pop(index) or [[]])
        columns[header] = pd.Series(values, labels, values.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)


def _malformed_row(path: str | os.PathLike[str], layout: _Layout) -> str:
    """What stopped pandas: a row with too many cells, or a quotation that takes in the rest."""
    row = layout.first_row - 1
    with open(path, encoding="utf-8-sig") as file:
        lines = islice(file, layout.skipped, None)
        try:
            for cells in csv.reader(lines, delimiter=layout.separator, skipinitialspace=True):
                row += 1
                if len(cells) > layout.width:
                    return _too_long(row, layout)
        except csv.Error:  # The cell has outgrown the reader's limit.
            row += 1
    return f"row {row} opens a quotation mark that never closes."


def _too_long(row: int, layout: _Layout) -> str:
    return (
        f"row {row} has more cells than the header ({listing(list(layout.kept.values()))}, "
        f"{layout.headed} in all). Name every column, and quote cells that contain "
        f"{layout.separator!r}."
    )


def _empty_rows(frame: "pd.DataFrame") -> Bools:
    empty = np.ones(len(frame), bool)
    for _, column in frame.items():
        empty &= column.isna().to_numpy()
        if not empty.any():
            break
    return empty


def _header_rows(chunk: "pd.DataFrame", kept: dict[int, str]) -> Any:
    """The rows that repeat the header, as they do where files were joined."""
    found = np.zeros(len(chunk), bool)
    if all(chunk[index].dtype.kind == "O" for index in kept):
        at = np.arange(len(chunk))
        for index, header in kept.items():
            at = at[chunk[index].to_numpy()[at] == header]
        found[at] = True
    return found


def _compact(values: Any) -> Any:
    small = values.dtype.kind == "i" and (values == values.astype(np.int32)).all()
    return values.astype(np.int32) if small else values


def _holds_exact_integers(column: "pd.Series[Any]") -> bool:
    values = column.to_numpy()
    if values.dtype.kind != "f":
        return values.dtype.kind in "iu"
    return not ((np.abs(values) >= MAX_EXACT) | (np.floor(values) < values)).any()
