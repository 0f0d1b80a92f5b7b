"""Opening a table's file, in the format that the end of its name gives."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from cirl_envs.errors import InputError, needing_extra

if TYPE_CHECKING:
    import pandas as pd

WORKBOOKS = (".xlsx", ".xlsm")
DATA_FRAMES = (".parquet", ".pq", ".dta")

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_UNPACKING_ERRORS = (EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error)
_ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile)
_OTHER_TEXT = {
    ".json": "JSON",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
    ".html": "HTML",
    ".xml": "XML",
    ".yaml": "YAML",
    ".yml": "YAML",
}
_NOT_READ = _OTHER_TEXT | {
    suffix: name
    for name, suffixes in {
        "archive": ".7z .lz4 .rar .tar .tgz .zst",
        "Arrow": ".arrow .feather",
        "Avro": ".avro",
        "binary Excel": ".xls .xlsb",
        "database": ".db .duckdb .sqlite",
        "HDF5": ".h5 .hdf5",
        "MATLAB": ".mat",
        "Numbers": ".numbers",
        "NumPy": ".npy .npz",
        "OpenDocument": ".ods",
        "ORC": ".orc",
        "pickle, which can run code": ".joblib .pickle .pkl .pt .pth",
        "R": ".rda .rdata .rds",
        "SAS": ".sas7bdat .xpt",
        "SPSS": ".sav",
    }.items()
    for suffix in suffixes.split()
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A UTF-8 file, unpacked if it is compressed."""
    from pandas.io.common import get_handle  # type: ignore[import-not-found, unused-ignore]

    if _content_suffix(path) in _OTHER_TEXT:
        raise not_text(path)
    if path.suffix.lower() not in _COMPRESSED:
        with open(path, encoding="utf-8-sig") as file:
            yield file
        return
    os.stat(path)  # A missing file is not to be called damaged.
    try:
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as unpacked:
            yield io.TextIOWrapper(unpacked.handle, encoding="utf-8-sig")
    except _UNPACKING_ERRORS + _ARCHIVE_ERRORS as error:
        raise _damaged(path, error) from None


def not_text(path: Path) -> InputError:
    """The error for a file that turned out to be no table in UTF-8."""
    suffix, others = _content_suffix(path), ".xlsx, .parquet or .dta"
    if suffix in WORKBOOKS + DATA_FRAMES:
        return InputError(f"a compressed {suffix} file is not read; unpack it first.")
    if name := _NOT_READ.get(suffix):
        return InputError(f"{suffix} files ({name}) are not read; save it as CSV, {others}.")
    return InputError(
        "it is not UTF-8 text; save it as CSV UTF-8. If it is in another format, end its name "
        f"with that format's {others}."
    )


def read_sheets(path: Path) -> dict[str, str]:
    """Each sheet of a workbook that has any cells, by its name, as CSV."""
    import pandas as pd

    with open(path, "rb") as file, _decoding(path), needing_extra("excel", "an Excel file"):
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    return {
        name: sheet.to_csv(header=False, index=False, lineterminator="\n")
        for name, sheet in sheets.items()
        if not sheet.empty
    }


def read_data_frame(path: Path) -> "pd.DataFrame":
    """A Parquet or Stata file."""
    import pandas as pd

    with open(path, "rb") as file, _decoding(path):
        if path.suffix.lower() == ".dta":
            frame = pd.read_stata(file)
            counted = frame.columns[0] == "index" and (frame["index"] == frame.index).all()
            return frame.iloc[:, int(counted) :]  # pandas writes its row numbers as a column.
        with needing_extra("parquet", "a Parquet file"):
            return pd.read_parquet(file, engine="pyarrow")


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """The libraries behind pandas fail on a damaged file with errors of any class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    reason = " ".join(str(error).split())[:200]
    return InputError(f"it is damaged, locked or no {path.suffix} file ({reason}); save it again.")


def _content_suffix(path: Path) -> str:
    """.csv for log.csv.gz, as for log.csv."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
