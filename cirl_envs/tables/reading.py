"""A table as people save it, read into a DataFrame whose index is the source's row numbers."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

import numpy as np

from cirl_envs.arrays import Bools
from cirl_envs.errors import InputError, about
from cirl_envs.labels import listing
from cirl_envs.steps import default_cost_names
from cirl_envs.tables import formats
from cirl_envs.tables.header import Header, has_header, read_header
from cirl_envs.tables.header import header_key as header_key
from cirl_envs.tables.vectors import components, wrong_shape

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]"
_Choice: TypeAlias = Callable[[list[str]], Collection[str]]
_Opener: TypeAlias = Callable[[], AbstractContextManager[TextIO]]

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_EXACT = 2**53  # from here on, a float cannot tell whole numbers apart
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")

_HEAD_SIZE = 2**20  # characters in which the header is sought and the columns' types are judged
_CHUNK_CELLS = 2_000_000
_CHUNK_ROWS = 100_000  # numbers parse faster in small chunks, but text is shared within one
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_LONG_WHOLE = re.compile(r"-?\d\.\d{9}0{8,}e\+\d+")  # pandas 2 can miss it by a rounding
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class NamedColumns(dict[str, Any]):
    """Columns in memory, with the name of the file that they came from."""

    def __init__(self, name: str, columns: Mapping[str, Any]) -> None:
        super().__init__(columns)
        self.name = name


def source_name(source: object) -> str:
    """What messages call a table."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return source.name if isinstance(source, NamedColumns) else "the table"


@dataclass(frozen=True)
class Table:
    """Columns under their own headers, without empty rows.

    Attributes:
        name: the source, for messages.
        frame: indexed by row as a spreadsheet counts (by position for a table in memory).
        decimal: the decimal mark that the table is seen to use, or None.
        vectors: for a header with a list of values in each row, the frame's columns that hold them.
    """

    name: str
    frame: "pd.DataFrame"
    decimal: str | None = None
    vectors: Mapping[str, list[str]] = field(default_factory=dict)

    def error(self, position: Any, problem: str) -> InputError:
        """An error that names the row at `position`."""
        return InputError(f"{self.name}, row {self.frame.index[position]}: {problem}")


def is_number(text: str) -> bool:
    """Whether `text` is a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text) is not None


def may_group_thousands(text: str) -> bool:
    """Whether the mark in a number such as 1,234 or 1.234 could separate thousands."""
    return _THOUSANDS.fullmatch(text) is not None


def read_table(
    source: TableSource,
    expected: Collection[str],
    choose: _Choice = list,
    *,
    verbatim: Collection[str] = (),
    vectors: Collection[str] = (),
) -> Table:
    """Read a file in one of the `formats`, a DataFrame or a mapping of headers to arrays.

    Args:
        source: the table.
        expected: headers by which the header row, the separator and the sheet are recognized.
        choose: picks the columns to keep from the headers. It may raise a ValueError.
        verbatim: headers of columns of ids, in which 007 is not 7 and 1.10 is not 1.1.
        vectors: headers of columns that may have several values in each row.
    """
    name = source_name(source)
    ids, wide = {*map(header_key, verbatim)}, {*map(header_key, vectors)}
    try:
        with about(f"Cannot read {name}: "):
            if not isinstance(source, str | os.PathLike):
                table = _read_memory(name, source, choose, wide)
            elif (path := Path(source)).suffix.lower() in formats.DATA_FRAMES:
                table = _read_memory(name, formats.read_data_frame(path), choose, wide)
                table.frame.index += 1
            elif path.suffix.lower() in formats.WORKBOOKS:
                sheet = _only_sheet(formats.read_sheets(path), expected)
                table = _read_text(name, lambda: io.StringIO(sheet), expected, choose, ids)
            else:
                try:
                    table = _read_text(name, lambda: formats.open_text(path), expected, choose, ids)
                except UnicodeError:
                    raise formats.not_text(path) from None
    except InputError:
        raise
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


def _read_memory(name: str, source: Any, choose: _Choice, wide: set[str]) -> Table:
    import pandas as pd

    if fields := getattr(getattr(source, "dtype", None), "names", None):
        source = {header: source[header] for header in fields}
    if isinstance(source, pd.DataFrame):
        _require_size(*source.shape)
        levels = [level for level in source.index.names if level and level not in source.columns]
        source = (source.reset_index(levels) if levels else source).reset_index(drop=True)
    elif not isinstance(source, Mapping):
        raise InputError(
            f"it is a {type(source).__name__}; give a path, a DataFrame or a dict of columns."
        )
    given: list[tuple[str, Any]] = []
    for key, values in source.items():
        header = str(key).strip()
        costs = components(header, values) if header_key(header) in ("cost", "costs") else [values]
        if costs[0] is values:
            given.append((header, values))
        else:
            given += zip(default_cost_names(len(costs)), costs, strict=True)

    headers = [header for header, _ in given]
    columns: dict[str, Any] = {}
    vectors: dict[str, list[str]] = {}
    for index, header in _positions(headers, choose(headers)).items():
        parts = components(header, given[index][1])
        if len(parts) > 1:
            if header_key(header) not in wide:
                raise wrong_shape(header, (len(parts[0]), len(parts)))
            vectors[header] = [f"{header}[{part}]" for part in range(len(parts))]
        elif parts[0] is not given[index][1]:
            vectors[header] = [header]
        columns |= zip(vectors.get(header, [header]), parts, strict=True)
    arrays = {h: x for h, x in columns.items() if isinstance(x, list) or np.ndim(x)}
    if len({*map(len, arrays.values())}) > 1:
        lengths = ", ".join(f"{header!r} has {len(x):,}" for header, x in arrays.items())
        raise InputError(f"its columns differ in length ({lengths}); give each a row for a step.")
    frame = pd.DataFrame(columns, copy=False).reset_index(drop=True)
    _require_size(*frame.shape)
    empty = _empty_rows(frame)
    for _, values in given if empty.any() else ():
        if np.shape(missing := pd.isna(values)) == empty.shape:
            empty &= np.asarray(missing)
    return Table(name, frame.loc[~empty], vectors=vectors)


def _only_sheet(sheets: dict[str, str], expected: Collection[str]) -> str:
    """The sheet with a table among any sheets of notes."""
    tables = [name for name, text in sheets.items() if has_header(_head(text), expected)]
    if len(tables) > 1:
        raise InputError(
            f"the sheets {listing(tables)} could each be the table. Save the right one in a file "
            "of its own, or pass it as a DataFrame."
        )
    return sheets[tables[0]] if tables else next(iter(sheets.values()), "")


def _head(text: str) -> list[str]:
    return io.StringIO(text[:_HEAD_SIZE], newline=None).readlines()


def _read_text(
    name: str, opened: _Opener, expected: Collection[str], choose: _Choice, verbatim: set[str]
) -> Table:
    with opened() as file:
        head = file.read(_HEAD_SIZE)
    if "\0" in head:
        raise UnicodeError
    top = read_header(_head(head), expected)
    headers, sample = top.names, top.sample
    width = max(map(len, [headers, *sample]))
    _require_size(0, width)
    kept = _positions(headers, choose(headers))

    cells = {i: {row[i].strip() for row in sample if i < len(row)} - {*MISSING} for i in kept}
    ids = {i for i in kept if header_key(kept[i]) in verbatim}
    text = {i for i in kept if not cells[i] or not all(map(is_number, cells[i]))}
    text |= {i for i in ids if not all(map(_PLAIN_INTEGER.fullmatch, cells[i]))}
    text |= {i for i in kept if all(map(_LONG_WHOLE.fullmatch, cells[i]))}
    numbers = list(chain.from_iterable(cells[i] for i in kept.keys() - text))
    marks = [m for m in ".," if any(m in n and not may_group_thousands(n) for n in numbers)]
    decimal = marks[0] if len(marks) == 1 else None
    if top.separator == ";" and not marks and any(map(_has_dotted_thousands, cells.values())):
        decimal = ","  # Spreadsheets that write semicolons mean 1500 by 1.500.
    layout = _Layout(top, decimal, width + 1, kept)
    frame = _read_rows(opened, layout, text)
    if damaged := {i for i in ids - text if not _holds_exact_integers(frame[kept[i]])}:
        del frame
        frame = _read_rows(opened, layout, text | damaged)
    return Table(name, frame, decimal)


def _has_dotted_thousands(column: set[str]) -> bool:
    """Whether a column has whole numbers such as 400, and otherwise only some such as 1.500."""
    marked = {cell for cell in column if not _PLAIN_INTEGER.fullmatch(cell)}
    return set() < marked < column and all(may_group_thousands(x) and "," not in x for x in marked)


@dataclass(frozen=True)
class _Layout:
    top: Header
    decimal: str | None
    width: int  # with a spare column, to notice cells beyond it
    kept: dict[int, str]


def _read_rows(opened: _Opener, layout: _Layout, text: set[int]) -> "pd.DataFrame":
    """Read in chunks, so that other columns never fill memory and a limit is noticed early."""
    import pandas as pd

    pieces: dict[int, list[Any]] = {index: [] for index in layout.kept}
    rows, count = [np.zeros(0, np.int32)], 0
    missing: Any = {
        i: MISSING if i in layout.kept.keys() - text else [""] for i in range(layout.width)
    }
    with opened() as file:
        for _ in range(layout.top.lines):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=layout.top.separator,
                decimal="," if layout.decimal == "," != layout.top.separator else ".",
                names=range(layout.width),
                index_col=False,
                dtype=dict.fromkeys(text, object),
                na_values=missing,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=layout.top.padded,
                comment=layout.top.comment,
                low_memory=False,
                chunksize=min(_CHUNK_CELLS // layout.width, MAX_ROWS if text else _CHUNK_ROWS),
            ):
                numbers = np.arange(len(chunk), dtype=np.int32) + (layout.top.row + 1 + count)
                _require_size(count := count + len(chunk), 0)
                beyond = chunk.iloc[:, len(layout.top.names) :].notna().to_numpy().any(axis=1)
                if beyond.any():
                    raise InputError(_too_long(numbers[beyond.argmax()], layout))
                used = ~(_empty_rows(chunk) | _header_rows(chunk, layout.kept))
                rows.append(numbers[used])
                for index, parts in pieces.items():
                    parts.append(_compact(chunk[index].to_numpy()[used]))
        except pd.errors.ParserError:
            raise InputError(_malformed_row(opened, layout)) from None
    labels, columns = pd.Index(np.concatenate(rows)), {}
    for index, header in layout.kept.items():
        values = np.concatenate(pieces.pop(index) or [[]])
        columns[header] = pd.Series(values, labels, values.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)


def _malformed_row(opened: _Opener, layout: _Layout) -> str:
    """What stopped pandas: a row with too many cells, or a quotation that takes in the rest."""
    row = layout.top.row
    with opened() as file:
        lines = islice(file, layout.top.lines, None)
        try:
            separator, padded = layout.top.separator, layout.top.padded
            for cells in csv.reader(lines, delimiter=separator, skipinitialspace=padded):
                row += 1
                if len(cells) > layout.width:
                    return _too_long(row, layout)
        except csv.Error:  # The cell has outgrown the reader's limit.
            row += 1
    return f"row {row} opens a quotation mark that never closes."


def _too_long(row: int, layout: _Layout) -> str:
    return (
        f"row {row} has more cells than the header ({listing(list(layout.kept.values()))}, "
        f"{len(layout.top.names)} in all). Name every column, and quote cells that contain "
        f"{layout.top.separator!r}."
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
