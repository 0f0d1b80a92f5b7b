"""A sweep's folder, in which a cell is either whole or absent. docs/sweeps.md gives the format."""

import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from cirl_agents.runs import strict_json
from cirl_agents.sweeps.grid import Job, Label
from cirl_agents.sweeps.worker import Outcome, write_files
from cirl_agents.warning import warn

FORMAT = "cirl-sweep"
VERSION = 1

RECORD = "sweep.json"
CELLS = "cells"
CELL = "cell.json"
_LOCK = "sweep.lock"
_DRAFTS = "partial"
_OUTCOME = {"metrics": dict[str, float | Literal["inf", "-inf"]], "warnings": list[str]}


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One point of a grid.

    Attributes:
        settings: numbers and text as they were given, and other values by a label.
        metrics: what the function returned.
        folder: where the files are that it wrote; None if it failed.
        error: why it failed, with its `traceback` if it raised; otherwise None.
        reused: whether an earlier sweep computed it.
    """

    settings: dict[str, Label]
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    folder: Path | None = None
    error: str | None = None
    traceback: str = ""
    reused: bool = False


class Store:
    """A locked folder, for cells made by the function whose digest is `code`."""

    def __init__(self, path: Path, code: str) -> None:
        self.path, self._code = path, code
        shutil.rmtree(path / _DRAFTS, ignore_errors=True)
        earlier = _read(path / RECORD) if (path / RECORD).exists() else {}
        self.changed = earlier.get("code", code) != code
        self.write(RECORD, _encode({"code": code}))
        (path / CELLS).mkdir(exist_ok=True)

    def load(self, job: Job) -> Cell | None:
        """The cell, if it was finished before."""
        folder = self.path / CELLS / job.key
        if not folder.exists():
            return None
        try:
            stored, notes = strict_json.typed(_read(folder / CELL), _OUTCOME).values()
        except strict_json.NewerFormatError:
            raise
        except (FileNotFoundError, KeyError, OverflowError, ValueError):
            warn(f"{folder / CELL} is damaged, so that cell is computed again.")
            shutil.rmtree(folder)
            return None
        metrics = {k: x if type(x) is int else float(x) for k, x in stored.items()}
        return Cell(
            settings=job.labels, metrics=metrics, warnings=tuple(notes), folder=folder, reused=True
        )

    def save(self, job: Job, outcome: Outcome) -> Cell:
        """Store a finished cell in one atomic step. A failed one is left to be tried again."""
        if outcome.error is not None:
            return Cell(settings=job.labels, error=outcome.error, traceback=outcome.traceback)
        if CELL in outcome.files:
            return Cell(settings=job.labels, error=f"The name {CELL} is taken; write another file.")
        record = {
            "code": self._code,
            "settings": job.labels,
            "metrics": {k: x if math.isfinite(x) else str(x) for k, x in outcome.metrics.items()},
            "warnings": outcome.warnings,
        }
        draft, folder = self.path / _DRAFTS / job.key, self.path / CELLS / job.key
        write_files(draft, outcome.files | {CELL: _encode(record)}, durably=True)
        draft.rename(folder)
        return Cell(
            settings=job.labels, metrics=outcome.metrics, warnings=outcome.warnings, folder=folder
        )

    def write(self, name: str, data: bytes) -> None:
        """Replace the file `name`, once the new one is whole."""
        write_files(self.path / _DRAFTS, {name: data}, durably=True)
        (self.path / _DRAFTS / name).replace(self.path / name)


@contextmanager
def open_store(path: Path, code: str) -> Iterator[Store]:
    """Hold a new, empty or sweep's folder. The system frees a killed process's lock."""
    if path.exists() and not (path / RECORD).is_file():
        ours = {_LOCK, _DRAFTS, RECORD, CELLS} if (path / _LOCK).exists() else set()
        if not path.is_dir() or {file.name for file in path.iterdir()} - ours:
            raise ValueError(f"{path} is neither empty nor a sweep's folder; give another.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"Another sweep is running in {path}. Wait for it to end, or give another folder."
        ) from None
    with held:
        try:
            yield Store(path, code)
        finally:
            shutil.rmtree(path / _DRAFTS, ignore_errors=True)


def _encode(record: dict[str, Any]) -> bytes:
    return (strict_json.dumps({"format": FORMAT, "version": VERSION} | record, 2) + "\n").encode()


def _read(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
    except (RecursionError, ValueError):
        record = None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{file} is damaged, or was not written by cirl; give another folder.")
    strict_json.require_version(file, record, VERSION)
    return record
