"""From a grid to its cells, each with a key that covers all that its result depends on."""

import hashlib
import inspect
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from cirl_agents.runs.storage.records import package_versions
from cirl_agents.sweeps.fingerprint import Fingerprints
from cirl_agents.sweeps.worker import INPUTS, Argument, Files, read_files
from cirl_envs.errors import InputError

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]]
Label = str | float | None

SEED = "seed"
RESERVED_COLUMNS = ("status", "message", "warnings", "cell")
MAX_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Value:
    """One value of a setting: how it is shown, what identifies it, and what a worker needs."""

    label: Label
    identity: str
    argument: Argument


@dataclass(frozen=True, eq=False)
class Job:
    """A cell that may have to be computed."""

    key: str
    values: dict[str, Value]

    @property
    def labels(self) -> dict[str, Label]:
        """The settings as a table shows them."""
        return {name: value.label for name, value in self.values.items()}


@dataclass(frozen=True, eq=False)
class JobList:
    """The jobs in the table's order. `code` is the digest of the pickled `function`."""

    function: bytes
    code: str
    jobs: list[Job]
    fingerprints: Fingerprints


def expand(
    grid: Grid, fixed: Mapping[str, Any], seeds: int | Iterable[int] | None
) -> list[dict[str, Any]]:
    """The settings of each cell. The last one named varies fastest, and the seed faster still."""
    grids = grid if isinstance(grid, Sequence) else [grid]
    if not grids or not all(isinstance(part, Mapping) for part in grids):
        raise InputError("The grid must give a list of values for each setting's name.")
    repeats = {}
    if seeds is not None:
        repeats[SEED] = _axis("seeds", range(seeds) if isinstance(seeds, int) else seeds)
        if any(SEED in part for part in (*grids, fixed)):
            raise InputError("Both seeds and the setting 'seed' are given; drop one of the two.")
    cells: list[dict[str, Any]] = []
    for part in grids:
        if both := part.keys() & fixed.keys():
            raise InputError(f"{min(both)!r} is both fixed and in the grid; drop one of the two.")
        axes = {name: _axis(name, values) for name, values in part.items()} | repeats
        if (count := len(cells) + math.prod(map(len, axes.values()))) > MAX_CELLS:
            raise InputError(f"The grid has {count:,} cells; the limit is {MAX_CELLS:,}. Split it.")
        cells += ({**fixed, **dict(zip(axes, x, strict=True))} for x in product(*axes.values()))
    return cells


def _axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"The grid's {name!r} is {values!r}; give a list, or make it fixed.")
    listed = list(islice(values, MAX_CELLS + 1))
    if not 0 < len(listed) <= MAX_CELLS:
        raise InputError(f"{name!r} needs at least one value, and at most {MAX_CELLS:,}.")
    return listed


def list_jobs(function: Callable[..., Any], cells: list[dict[str, Any]]) -> JobList:
    """Check the cells against `function`, and read the code and input files once."""
    if not callable(function):
        raise InputError(f"function is {function!r}; give one that takes the settings by name.")
    for names in dict.fromkeys(map(tuple, cells)):
        if taken := set(names) & set(RESERVED_COLUMNS):
            raise InputError(f"{min(taken)!r} is a column of the results; rename that setting.")
        try:
            inspect.signature(function).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise InputError(f"The function cannot take the settings {names}: {error}.") from None
    fingerprints = Fingerprints()
    pickled = _pickled("The function", function)
    code = _digest([fingerprints.of(function), package_versions()])
    values = _ValueCache(fingerprints)
    jobs: dict[str, Job] = {}
    for cell in cells:
        own = {name: values.get(name, value) for name, value in cell.items()}
        job = Job(_digest([code, {name: value.identity for name, value in own.items()}]), own)
        if jobs.setdefault(job.key, job) is not job:
            raise InputError(f"The grid has the cell {job.labels} twice; give each value once.")
    return JobList(pickled, code, list(jobs.values()), fingerprints)


class _ValueCache:
    """Prepares each value once. Different values with the same label get "#2", "#3" and so on."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self._fingerprints = fingerprints
        self._known: dict[tuple[str, int], Value] = {}
        self._alike: dict[tuple[str, str], list[str]] = {}

    def get(self, name: str, value: Any) -> Value:
        if (name, id(value)) not in self._known:
            self._known[name, id(value)] = self._make(name, value)
        return self._known[name, id(value)]

    def _make(self, name: str, value: Any) -> Value:
        files: Files = {}
        value = value.item() if isinstance(value, np.generic) else value
        label = _label(value)
        if isinstance(value, Path):
            if not value.exists():
                raise InputError(f"{name} is {value}, but there is no such file or folder.")
            copy = Path(INPUTS, name, os.path.basename(os.path.abspath(value)))
            if not (files := read_files(value, copy)):
                raise InputError(f"{name} is {value}, but that folder holds no file.")
            value = copy
            identity = _digest({x: hashlib.sha256(data).hexdigest() for x, data in files.items()})
        elif isinstance(value, list | tuple) and any(isinstance(x, Path) for x in value):
            raise InputError(f"{name} has paths in a list; give each a setting, or their folder.")
        pickled = _pickled(f"The setting {name!r}", value)
        if not files:
            identity = repr(value) if _is_plain(value) else self._fingerprints.of(value)
        if isinstance(label, str):
            alike = self._alike.setdefault((name, label), [])
            alike += [identity] * (identity not in alike)
            label += f" #{alike.index(identity) + 1}" * (identity != alike[0])
        return Value(label, identity, (pickled, files))


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _label(value: Any) -> Label:
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Path):
        return value.as_posix()
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(_label(item)) for item in value)}]"
    text = getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    return " ".join(text.split())[:100]


def _pickled(subject: str, value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(
            f"{subject} cannot be sent to a worker: {error}. Make such objects inside the function."
        ) from None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]
