"""A sweep's folder, in which a cell is whole or absent. docs/reference/formats.md has its files."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from cirl_agents.errors import RunWarning
from cirl_agents.runs.storage import records
from cirl_agents.sweeps.grid import Job, Label
from cirl_agents.sweeps.worker import Outcome, write_files
from cirl_envs.errors import InputError
from cirl_envs.schemas import Schema
from cirl_envs.storage import DRAFTS, replacing

FORMAT = "cirl-sweep"
VERSION = 1

RECORD = "sweep.json"
CELLS = "cells"
CELL = "cell.json"
_LOCK = "sweep.lock"
_HEADER = {"format": FORMAT, "version": VERSION}


class _SweepRecord(Schema):
    code: str | None = None


class _CellRecord(Schema):
    metrics: dict[str, records.Number | Literal["inf", "-inf"]]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One point of a grid.

    Attributes:
        settings: numbers and text as they were given, and other values by a label.
        metrics: what the function returned.
        folder: where the files are that it wrote; None if it failed.
        error: why it failed, with its `traceback` and `origin` if it raised; otherwise None.
        reused: whether an earlier sweep computed it.
    """

    settings: dict[str, Label]
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    folder: Path | None = None
    error: str | None = None
    traceback: str = ""
    origin: str = ""
    reused: bool = False


class Store:
    """A locked folder, for cells made by the function whose digest is `code`."""

    def __init__(self, path: Path, code: str) -> None:
        self.path, self._code, self.changed = path, code, False
        if (path / RECORD).exists():
            self.changed = records.read(path / RECORD, FORMAT, VERSION, _SweepRecord).code != code
        records.write(path / RECORD, _HEADER | {"code": code})
        (path / CELLS).mkdir(exist_ok=True)
        for draft in (path / CELLS).glob(DRAFTS):
            shutil.rmtree(draft, ignore_errors=True)

    def load(self, job: Job) -> Cell | None:
        """The cell, if it was finished before."""
        folder = self.path / CELLS / job.key
        if not folder.exists():
            return None
        try:
            stored = records.read(folder / CELL, FORMAT, VERSION, _CellRecord)
        except records.NewerFormatError:
            raise
        except (FileNotFoundError, InputError):
            damaged = f"{folder / CELL} is damaged, so that cell is computed again."
            RunWarning._issue(damaged, subject=job.key)
            shutil.rmtree(folder)
            return None
        metrics = {k: float(x) if isinstance(x, str) else x for k, x in stored.metrics.items()}
        notes = tuple(stored.warnings)
        return Cell(
            settings=job.labels, metrics=metrics, warnings=notes, folder=folder, reused=True
        )

    def save(self, job: Job, outcome: Outcome) -> Cell:
        """Store a finished cell in one atomic step. A failed one is left to be tried again."""
        if outcome.error is not None:
            failure = {name: getattr(outcome, name) for name in ("error", "traceback", "origin")}
            return Cell(settings=job.labels, **failure)
        if CELL in outcome.files:
            return Cell(settings=job.labels, error=f"The name {CELL} is taken; write another file.")
        metrics = {k: x if math.isfinite(x) else str(x) for k, x in outcome.metrics.items()}
        record = {"code": self._code, "settings": job.labels, "metrics": metrics}
        with replacing(folder := self.path / CELLS / job.key) as draft:
            draft.mkdir()
            write_files(draft, outcome.files)
            records.write(draft / CELL, _HEADER | record | {"warnings": outcome.warnings})
        return Cell(
            settings=job.labels, metrics=outcome.metrics, warnings=outcome.warnings, folder=folder
        )


@contextmanager
def open_store(path: Path, code: str) -> Iterator[Store]:
    """Hold a new, empty or sweep's folder. The system frees a killed process's lock."""
    if path.exists() and not (path / RECORD).is_file():
        drafts = {file.name for file in path.glob(DRAFTS)}
        ours = {_LOCK, RECORD, CELLS, *drafts} if (path / _LOCK).exists() else set()
        if not path.is_dir() or {file.name for file in path.iterdir()} - ours:
            raise InputError(f"{path} is neither empty nor a sweep's folder; give another.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another sweep is running in {path}. Wait for it to end, or give another folder."
        ) from None
    with held:
        yield Store(path, code)
