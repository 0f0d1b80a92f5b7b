"""Finding the header of a delimited table, and putting each name above its own column."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cirl_envs.errors import InputError

_SEPARATORS = ",;\t| "
_TITLE_LINES = 100
_SAMPLE_ROWS = 1000
_NUMBERS = re.compile(r"[-+.,;\d\seEnaif]*")  # with nan and inf


@dataclass(frozen=True)
class Header:
    """The top of a table.

    Attributes:
        names: one for each column, and empty where a column has none.
        separator: of the cells below.
        row: the header's own, from 1.
        lines: how many lie above the data.
        sample: the first rows of the data.
        padded: whether spaces before a cell mean nothing. If not, two enclose an empty cell.
        comment: the mark of lines to skip among the data, or None.
    """

    names: list[str]
    separator: str
    row: int
    lines: int
    sample: list[list[str]]
    padded: bool
    comment: str | None


def header_key(header: object) -> str:
    """What is left of a header without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(header)).casefold()


def has_header(lines: list[str], expected: Collection[str]) -> bool:
    """Whether one of the first lines of a CSV has a cell that is an `expected` header."""
    cells = (cell for line in lines[:_TITLE_LINES] for cell in _cells(line, ","))
    return not {*map(header_key, expected)}.isdisjoint(map(header_key, cells))


def read_header(lines: list[str], expected: Collection[str]) -> Header:
    """The header among a table's first `lines`, recognized by the `expected` names."""
    start, separator = _find_header(lines, {*map(header_key, expected)})
    records = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    names = _trimmed(next(records))
    below = lines[start + records.line_num :]
    first = next((line for line in below if line.strip()), "")
    commented = lines[start].startswith(("#", "%"))
    marked = commented and separator == " " and not header_key(names[0])
    if commented and len(_cells(first, separator)) == 1 < len(names):
        # numpy.savetxt writes its header as given, whatever separates the numbers.
        separator = max(_SEPARATORS, key=lambda mark: len(_cells(first, mark)))

    data = ["\n" if line.startswith("#") else line for line in below[:_SAMPLE_ROWS]]
    # Among numbers, a marked header may come again, and so may a footer.
    comment = "#" if lines[start][0] == "#" and _NUMBERS.fullmatch("".join(data)) else None
    below = data if comment else below
    padded = separator != " " or not _is_single_spaced(below, len(names) - marked)
    sample = _sample(below, separator, padded)
    filled = [row for row in map(_trimmed, sample) if row]
    width = max(map(len, filled), default=len(names))
    if marked and width < len(names):  # The mark of a comment is no column.
        names = names[1:]
    elif marked and len({row[0] for row in filled}) < len(filled):  # It heads no row numbers.
        raise InputError(
            f"its header has {len(names) - 1} names after the {names[0]!r}, but its rows have "
            f"{width} cells. Name every column."
        )
    elif not commented and width == len(names) + 1 and _has_row_names(filled, first, separator):
        names = ["", *names]
    if separator == " " and padded:
        _refuse_gaps(below, start + records.line_num, len(names), lines[start])
    if separator == " " and width < len(names):
        raise InputError(
            f"its header has {len(names)} names, but its rows have {width} cells. Quote the "
            "names that contain a space, or separate the cells with commas."
        )
    return Header(names, separator, start + 1, start + records.line_num, sample, padded, comment)


def _sample(lines: list[str], separator: str, padded: bool) -> list[list[str]]:
    sample: list[list[str]] = []
    with suppress(csv.Error):  # pandas reads longer cells, and names the row of an open quote
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
        sample.extend(islice(rows, _SAMPLE_ROWS))
    return sample


def _is_single_spaced(lines: list[str], count: int) -> bool:
    """Whether single spaces cut every row into `count` cells, or into those and a row's name."""
    rows = [row for row in _sample(lines, " ", padded=False) if any(row)]
    named = all(row[0] for row in rows) and any(row[-1] for row in rows)
    return {*map(len, rows)} in ({count}, {count + named})


def _refuse_gaps(lines: list[str], above: int, count: int, header: str) -> None:
    """Refuse a row of aligned cells that lacks one, and yet reaches the last column."""
    last = len(header.rstrip()) - len(header.split()[-1])
    for row, line in enumerate(lines[:_SAMPLE_ROWS], above + 1):
        cells = _trimmed(_cells(line, " "))
        if cells and len(cells) < count and "  " in line.strip() and len(line.rstrip()) > last:
            raise InputError(
                f"row {row} has {len(cells)} cells for {count} names, and spaces do not show which "
                "is empty. Separate the cells with commas."
            )


def _cells(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _trimmed(cells: Iterable[str]) -> list[str]:
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _has_row_names(rows: list[list[str]], first_line: str, separator: str) -> bool:
    """Whether rows begin with distinct names, as R and pandas write them: quoted, or whole numbers.

    Between commas numbers are not enough, since the extra cell may come from a decimal comma.
    """
    names = [row[0] for row in rows]
    numbered = separator != "," and all(map(str.isdecimal, names))
    return (numbered or first_line.startswith('"')) and len(set(names)) == len(names) > 1


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The line and separator that give the most expected headers, or else the most cells."""
    best, found = (0, 0), None
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            keys = [key for key in map(header_key, _cells(line, separator)) if key]
            score = (len(expected.intersection(keys)), 0)
            if separator == " ":  # the words of a title are no headers
                if any(mark in line for mark in _SEPARATORS[:-1]):
                    continue
                if score[0] < 2 and not (score[0] and _is_above_numbers(lines, index, len(keys))):
                    continue
                score = (max(score[0] - 1, 1), -len(keys))
            elif not score[0]:
                score = (0, len(keys))
            if score > best:
                best, found = score, (index, separator)
    if found is None:
        raise InputError(f"it is empty, or has no header in its first {_TITLE_LINES} lines.")
    return found


def _is_above_numbers(lines: list[str], index: int, count: int) -> bool:
    """Whether the next line has a number for each of `count` names, and at most a row's name."""
    cells = "".join(lines[index + 1 : index + 2]).split()
    numbers = all(re.fullmatch(r"[-+.\deE]+", cell) for cell in cells[-count:])
    return numbers and len(cells) - count in (0, 1)
