"""The program of a worker process: requests on standard input, outcomes on standard output."""

import math
import os
import pickle
import shutil
import sys
import tempfile
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cirl_envs.errors import InputError, each_warning_once

Files = dict[str, bytes]  # By relative path.
Argument = tuple[bytes, Files]  # A setting's pickled value, and the input files that it names.

INPUTS = "inputs"
MAX_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Request:
    """A pickled function, its arguments, and the digests that the worker's sources must have."""

    function: bytes
    arguments: dict[str, Argument]
    sources: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What a cell gave and wrote, or else the `error` that ended it and the `origin` of that."""

    metrics: dict[str, float] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    error: str | None = None
    traceback: str = ""
    origin: str = ""

    @staticmethod
    def of_failure(error: BaseException) -> "Outcome":
        """The origin is the error's class and the line that raised it."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome(
            error=f"{type(error).__name__}: {error}{_remedy(error)}",
            traceback="".join(traceback.format_exception(error)),
            origin=f"{type(error).__name__} in {frame.name}, line {frame.lineno}",
        )


def read_files(source: Path, place: Path = Path()) -> Files:
    """A file, or all those in a folder, by the paths that they have once `source` is at `place`."""
    paths = [x for x in sorted(source.rglob("*")) if x.is_file()] if source.is_dir() else [source]
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise InputError(f"{source} is larger than the {MAX_BYTES:,} bytes that a sweep carries.")
    return {(place / path.relative_to(source)).as_posix(): path.read_bytes() for path in paths}


def write_files(folder: Path, files: Files) -> None:
    """Put `files` into `folder`."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def serve() -> None:
    """Answer requests until there are no more. What a cell prints goes to standard error."""
    requests, outcomes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # A cell's child that held the pipe open would hide this process's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, outcomes.fileno()))
    home = Path.cwd()
    while requests.peek(1):
        outcome = _answer(pickle.load(requests), home)
        sys.stdout.flush()
        pickle.dump(outcome, outcomes)
        outcomes.flush()


def _answer(request: Request, home: Path) -> Outcome:
    folder = Path(tempfile.mkdtemp(dir=home))
    inputs = {name: data for _, files in request.arguments.values() for name, data in files.items()}
    caught: list[Warning] = []
    try:
        with each_warning_once(caught.append):
            os.chdir(folder)
            _require_sources(tuple(request.sources.items()))
            write_files(folder, inputs)
            settings = {name: pickle.loads(value) for name, (value, _) in request.arguments.items()}
            # A fresh copy, so one cell's changes to a script's variables do not reach the next.
            function = pickle.loads(request.function)
            metrics = _metrics(function(**settings))
        if inputs:
            shutil.rmtree(folder / INPUTS, ignore_errors=True)
        return Outcome(metrics, read_files(folder), tuple(map(str, caught)))
    except (Exception, SystemExit) as error:
        return Outcome.of_failure(error)
    finally:
        os.chdir(home)
        shutil.rmtree(folder, ignore_errors=True)


def _remedy(error: BaseException) -> str:
    if not isinstance(error, FileNotFoundError):
        return ""
    # NumPy's readers, for one, name the file in the message alone.
    name = error.filename if isinstance(error.filename, str) else "data.csv"
    if os.path.isabs(name) or Path(name).parts[:1] == (INPUTS,):
        return ""
    return (
        ". A cell runs in an empty folder, not in yours. Give each input file as a setting, as in "
        f'fixed={{"file": Path({name!r})}}, and open the function\'s argument `file`.'
    )


@cache
def _require_sources(sources: tuple[tuple[str, str], ...]) -> None:
    from cirl_agents.sweeps.fingerprint import Fingerprints

    here = Fingerprints().of_modules(dict(sources))
    for name, digest in sources:
        if here.get(name, digest) != digest:
            raise InputError(f"The worker's {name} differs from yours; install the same on both.")


def _metrics(result: Any) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, given in (result if isinstance(result, Mapping) else {"value": result}).items():
        value = given.item() if getattr(given, "shape", None) == () else given
        if not isinstance(name, str) or not isinstance(value, int | float):
            raise InputError(
                f"The result {name!r} is of type {type(value).__name__}. Return a number, or a "
                "dict of numbers by name, and write anything else to a file."
            )
        if math.isnan(value):
            raise InputError(f"The result {name!r} is NaN.")
        metrics[name] = int(value) if isinstance(value, int) else float(value)
    return metrics
