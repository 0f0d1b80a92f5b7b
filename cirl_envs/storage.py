"""Versioned .npz files of plain arrays, written atomically and read without pickle.

Beside its arrays, a file has the entry `header`: UTF-8 JSON, as uint8, with `kind`, `version`,
`metadata` and `arrays`. The last lists their names, since no checksum covers a zip file's index.
docs/reference/formats.md gives each kind's entries.
"""

import json
import math
import os
import shutil
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cirl_envs.arrays import Sparse
from cirl_envs.errors import InputError

VERSION = 2  # the latest that is read
MAX_BYTES = 8 * 2**30

DRAFTS = ".*.partial*"  # matches what `replacing` leaves behind if its process is killed

_HEADER = "header"
_MAX_DEFLATE_RATIO = 1032  # the most by which deflate can shrink any data
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError)
_CONTENT_ERRORS = (OverflowError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Stored:
    """What a file holds: named arrays, and metadata as JSON gives it. `plain` is headerless."""

    arrays: dict[str, NDArray[Any]]
    metadata: dict[str, Any]
    plain: bool = False

    def array(self, name: str, shape: tuple[int, ...], kind: type[Any] = float) -> NDArray[Any]:
        """The entry `name`, which must have this shape and hold numbers that `kind` can take."""
        array = self.arrays[name]
        if array.shape != shape or not np.can_cast(array.dtype, kind):
            raise InputError(
                f"{name} is {array.dtype} of shape {array.shape}, but must be {kind.__name__} of "
                f"shape {shape}."
            )
        return array.astype(kind, copy=False)

    def csr(self, name: str, columns: int, rows: int | None = None) -> Sparse:
        """The matrix whose entries are those of `csr_arrays`, checked in full."""
        kinds = {f"{name}_data": float, f"{name}_indices": int, f"{name}_indptr": int}
        data, indices, indptr = (self.array(x, (self.arrays[x].size,), kinds[x]) for x in kinds)
        shape = (len(indptr) - 1 if rows is None else rows, columns)
        matrix = sparse.csr_array((data, indices, indptr), shape=shape)
        matrix.check_format()
        if (np.diff(indptr) < 0).any():  # SciPy skips this check when the last pointer is zero
            raise InputError(f"{name}_indptr decreases.")
        return matrix

    @staticmethod
    def of(parts: Mapping[str, "Stored"]) -> "Stored":
        """Several contents as one, with each one's arrays under `NAME/`."""
        arrays = {f"{name}/{k}": x for name, one in parts.items() for k, x in one.arrays.items()}
        return Stored(arrays, {"parts": {name: one.metadata for name, one in parts.items()}})

    def parts(self) -> dict[str, "Stored"]:
        """What `Stored.of` was given."""
        found = {name: Stored({}, dict(x)) for name, x in dict(self.metadata["parts"]).items()}
        for entry, array in self.arrays.items():
            name, slash, own = entry.rpartition("/")
            if slash:
                found[name].arrays[own] = array
        return found


def csr_arrays(name: str, matrix: Any) -> dict[str, NDArray[Any]]:
    """The three entries that hold a CSR matrix."""
    return {f"{name}_{x}": getattr(matrix, x) for x in ("data", "indices", "indptr")}


@contextmanager
def interpreting(path: object) -> Iterator[None]:
    """Whatever is missing from or wrong in a file's content becomes a ValueError that names it."""
    try:
        yield
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        reason = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged: {reason.rstrip('.')}. Copy or save it again."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path for a file or a new folder, which becomes `path` only once it is whole on the disk."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    draft = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        with writing_to(path):
            yield draft
            for written in filter(Path.is_file, (draft, *draft.rglob("*"))):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name `path` in the system's errors: that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_arrays(
    path: str | os.PathLike[str],
    kind: str,
    arrays: Mapping[str, ArrayLike],
    metadata: Mapping[str, Any] | None = None,
    version: int = 1,
) -> None:
    """Write a file of this `kind`. Whatever was at `path` stays until the new file is whole.

    `version` is the earliest whose readers understand all that the file holds.
    """
    path = Path(path)
    if _HEADER in arrays:
        raise InputError(f"The array name {_HEADER!r} is reserved; choose another.")
    header = json.dumps(
        {"kind": kind, "version": version, "arrays": list(arrays), "metadata": dict(metadata or {})}
    )
    entries: dict[str, NDArray[Any]] = {_HEADER: np.frombuffer(header.encode(), np.uint8)}
    entries |= {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in entries.items():
        _require_plain(name, array.dtype)
    _require_size(path, sum(array.nbytes for array in entries.values()))
    with (
        replacing(path) as draft,
        zipfile.ZipFile(draft, "x", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)


def read_arrays(path: str | os.PathLike[str], kind: str, *, or_plain: bool = False) -> Stored:
    """Read what `write_arrays` wrote with this `kind`, or `np.savez` if `or_plain`; no other."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                entries = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
                _require_size("it", sum(info.file_size for info in entries.values()))
                if sum(i.compress_size for i in entries.values()) > os.fstat(file.fileno()).st_size:
                    raise EOFError("its entries are larger than the file")
                if _HEADER not in entries and or_plain:
                    return Stored({n: _read(archive, i) for n, i in entries.items()}, {}, True)
                if _HEADER not in entries:
                    raise InputError("it has no header, so cirl did not write it.")
                metadata = _metadata(_read(archive, entries.pop(_HEADER)), kind, set(entries))
                return Stored({name: _read(archive, i) for name, i in entries.items()}, metadata)
        except _READ_ERRORS + _CONTENT_ERRORS as error:
            reason = str(error)
            if not isinstance(error, ValueError):
                reason = f"it is damaged, cut short or no .npz file ({error}); save it again."
            raise InputError(f"Cannot read {path} as a {kind} file: {reason}") from None


def _metadata(encoded: NDArray[Any], kind: str, present: set[str]) -> dict[str, Any]:
    match json.loads(encoded.tobytes()):
        case {"version": int(version)} if version > VERSION:
            raise InputError(
                f"its format version is {version}, and this cirl reads up to {VERSION}; "
                "upgrade cirl."
            )
        case {"kind": found} if found != kind:
            raise InputError(f"it is a {found} file.")
        case {"arrays": list(names)} if missing := set(names) - present:
            raise EOFError(f"it lacks the entry {min(missing)!r}")
        case {"kind": _, "version": int(), "metadata": dict(metadata)}:
            return metadata
    raise InputError("its header is not one that cirl writes.")


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    """One array, allocated only once its declared size agrees with the bytes that are there."""
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{info.filename} uses a compression that .npz files do not.")
    with archive.open(info) as entry:
        first = npy.read_magic(entry) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(entry)
        _require_plain(info.filename, dtype)
        if (
            math.prod(shape) * dtype.itemsize != info.file_size - entry.tell()
            or max(shape, default=0) > MAX_BYTES
            or info.file_size > _MAX_DEFLATE_RATIO * info.compress_size
        ):
            raise EOFError(f"{info.filename} declares shape {shape}, which its data do not fill")
        entry.seek(0)
        return npy.read_array(entry, allow_pickle=False)


def _require_plain(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufU" or not dtype.itemsize:
        raise InputError(f"{name} has dtype {dtype}; only numbers and text are stored, no objects.")


def _require_size(subject: object, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{subject} holds {size:,} bytes of arrays; the limit is {MAX_BYTES:,}.")
