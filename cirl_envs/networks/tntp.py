"""The links of a TNTP file, the format of the Transportation Networks for Research."""

import os
import re
from pathlib import Path

from cirl_envs.errors import InputError, about
from cirl_envs.tables import formats
from cirl_envs.tables.reading import MAX_ROWS, Table

# The format fixes the order of the columns, and files spell their headers in many ways.
_COLUMNS = (
    "from",
    "to",
    "capacity",
    "length",
    "free_flow_time",
    "b",
    "power",
    "speed",
    "toll",
    "link_type",
)
_METADATA = re.compile(r"<([^>]+)>\s*(.*)")


def is_tntp(source: object) -> bool:
    suffixes = Path(source).suffixes[-2:] if isinstance(source, str | os.PathLike) else []
    return ".tntp" in map(str.lower, suffixes)


def read_tntp(path: Path) -> tuple[Table, int]:
    """The links, numbered from 1, and the least node that a route may pass through."""
    import pandas as pd

    metadata: dict[str, str] = {}
    rows: dict[int, list[str]] = {}
    with about(f"Cannot read {path}: "):
        try:
            with formats.open_text(path) as file:
                for number, line in enumerate(map(str.strip, file), 1):
                    if entry := _METADATA.fullmatch(line):
                        metadata[entry[1].strip().upper()] = entry[2]
                    elif cells := line.partition("~")[0].rstrip("; \t").split():
                        rows[number] = cells
                    if number > MAX_ROWS:
                        raise InputError(f"it exceeds the limit of {MAX_ROWS:,} rows.")
        except UnicodeError:
            raise InputError("it is not UTF-8 text; save it as that.") from None
        if (stated := _whole(metadata, "NUMBER OF LINKS")) is None:
            raise InputError("it has no <NUMBER OF LINKS>; give the file that ends in _net.tntp.")
        width = len(next(iter(rows.values()), ()))
        for number, cells in rows.items():
            if len(cells) != width or not all(map(str.isdecimal, [*cells, ""][:2])):
                raise InputError(
                    f"row {number} is no link. Each has two nodes' numbers, and as many cells as "
                    "the first. Begin a comment with ~."
                )
        if len(rows) != stated or not rows:
            raise InputError(
                f"it states {stated:,} links and has {len(rows):,}. Get the whole file, or correct "
                "<NUMBER OF LINKS>."
            )
        first_through = _whole(metadata, "FIRST THRU NODE") or 0
    headers = [*_COLUMNS, *(f"column_{i + 1}" for i in range(len(_COLUMNS), width))][:width]
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=headers, dtype=object)
    return Table(str(path), frame.assign(link=range(1, len(rows) + 1)), "."), first_through


def _whole(metadata: dict[str, str], key: str) -> int | None:
    if key in metadata and not metadata[key].isdecimal():
        raise InputError(f"<{key}> is {metadata[key][:40]!r}; write a whole number.")
    return int(metadata[key]) if key in metadata else None
