"""Run folders: claiming one, filling it, and reading it back. docs/formats.md has the layout."""

import json
import math
import os
import platform
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Literal, get_type_hints

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.irl.intervals import Uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import strict_json
from cirl_agents.runs.metrics import HELD_OUT, LOG_LIKELIHOOD, Metrics
from cirl_agents.runs.regularizers import import_regularizer, restored
from cirl_agents.runs.settings import BY_CELL, TrainConfig
from cirl_agents.runs.storage.results import load_result
from cirl_agents.runs.storage.weights import load_uncertainty
from cirl_agents.runs.strict_json import typed
from cirl_agents.runs.verdicts import Verdict
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP, load_cmdp
from cirl_envs.storage import interpreting, replacing, writing_to

FORMAT = "cirl-run"
VERSION = 1

RECORD = "run.json"
MODEL = "model.npz"
DEMONSTRATIONS = "demonstrations.npz"
RESULT = "result.npz"
UNCERTAINTY = "uncertainty.npz"
WEIGHTS = "weights.csv"
CURVES = "metrics.jsonl"
PICTURE = "picture.png"
FILES = (MODEL, DEMONSTRATIONS, RESULT, UNCERTAINTY, WEIGHTS, CURVES, PICTURE, RECORD)

Status = Literal["running", "interrupted", "unconverged", "finished"]

_ENTRIES = {
    "status": Status,
    "config": dict,
    "versions": dict[str, str],
    "summary": dict,
    "warnings": list[str],
    "verdict": dict | None,
    "coverage": str | None,
}
# The settings that loading and scoring rely on. The others are only a record.
_SETTINGS = {
    "budgets": list[float | None] | None,
    "regularizer": str,
    "regularizer_weight": float,
    "reference": str | None,
    "features": str,
    "feature_columns": list[str],
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """What a run folder holds. Only an unfinished run can lack a result.

    Attributes:
        config: the settings by name, with the automatic ones filled in.
        result: a `Fit`, or for the task "rl" a `Solution`.
        summary: the final metrics by name.
        curves: the metrics along the solver's steps.
        verdict: whether the reward is identified, for a finished fit.
        uncertainty: the weights' error bars, for a likelihood fit.
        coverage: how well the log covers the model, in words, if that was estimated from it.
    """

    path: Path
    status: Status
    config: dict[str, Any]
    versions: dict[str, str]
    cmdp: CMDP
    demonstrations: Demonstrations | None
    result: Solution | None
    summary: Metrics
    curves: list[Metrics]
    warnings: tuple[str, ...]
    verdict: Verdict | None
    uncertainty: Uncertainty | None
    coverage: str | None


class RunFolder:
    """A folder that this process alone writes to. It counts as running until it is closed."""

    path: Path

    def __init__(self, config: TrainConfig, coverage: str | None = None) -> None:
        """Claim `config.out`, or else a new folder under runs/."""
        now = datetime.now().astimezone()
        self._record = {
            "format": FORMAT,
            "version": VERSION,
            "status": "running",
            "started": now.isoformat(timespec="seconds"),
            "config": asdict(config),
            "versions": package_versions(),
            "summary": {},
            "warnings": [],
            "verdict": None,
            "coverage": coverage,
        }
        if config.out is None:
            stem = f"{now:%Y-%m-%d-%H%M%S}-{config.task}"
            paths = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
            next(filter(self._claim, paths))
        elif not self._claim(config.out):
            raise ValueError(
                f"{config.out} already exists and is not an empty folder. A run never overwrites "
                "anything: give another --out."
            )

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """A path to write to, which takes the place of the file `name` only once it is whole."""
        return replacing(self.path / name)

    def log(self, metrics: Metrics) -> None:
        """Add a point to the curves."""
        with writing_to(path := self.path / CURVES), path.open("a", encoding="utf-8") as file:
            file.write(strict_json.dumps(metrics) + "\n")

    def close(
        self, status: Status, summary: Metrics, warnings: list[str], verdict: Verdict | None = None
    ) -> None:
        """Record how the run ended, in one atomic step. Call this last."""
        record = self._record | {"status": status, "summary": summary, "warnings": warnings}
        record["verdict"] = None if verdict is None else asdict(verdict)
        with self.writing(RECORD) as path:
            path.write_text(strict_json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def release(self) -> None:
        """Undo the claim, so that a corrected command can use the same folder."""
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        if self._created and not any(self.path.iterdir()):
            self.path.rmdir()

    def _claim(self, path: Path) -> bool:
        """Creating the record is the atomic step: of several runs at once, one succeeds."""
        self._created = not path.exists()
        if not self._created and (not path.is_dir() or any(path.iterdir())):
            return False
        path.mkdir(parents=True, exist_ok=True)
        try:
            (path / RECORD).touch(exist_ok=False)
        except FileExistsError:
            return False
        self.path = path
        try:
            self.close("running", {}, [])
        except BaseException:
            self.release()
            raise
        return True


def package_versions() -> dict[str, str]:
    """The versions on which results depend."""
    packages = ("cirl", "gymnasium", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def load_run(
    path: str | os.PathLike[str],
    *,
    unfinished: bool = False,
    regularizer: Regularizer | str | None = None,
) -> Run:
    """Read a run folder's model, demonstrations, result and metrics.

    A run that is going on, was interrupted or did not converge is refused, unless `unfinished`.
    If the run used a regularizer of your own, the result plans again only if you give it as
    `regularizer`, the object or "module:Name". What the folder names is never imported.
    """
    path = Path(path)
    record = _read_record(path)
    finished = record["status"] == "finished"
    if not (finished or unfinished):
        status = {"running": "still running, or was killed"}.get(record["status"], record["status"])
        raise ValueError(
            f"The run in {path} is unfinished ({status}). Train again, or look at what it reached "
            "with load_run(path, unfinished=True)."
        )
    has = {name: (path / name).exists() for name in FILES}
    for name in (MODEL, RESULT, CURVES) if finished else (MODEL,):
        if not has[name]:
            raise ValueError(f"The run in {path} has no {name}; copy the whole folder.")
    config = record["config"]
    if config["budgets"] is not None:
        config["budgets"] = [math.inf if x is None else x for x in config["budgets"]]
    cmdp = load_cmdp(path / MODEL)
    result, by_cell = None, config["features"] in BY_CELL
    if has[RESULT]:
        result = load_result(path / RESULT, cmdp, finished=finished, by_cell=by_cell)
    bars = None
    if has[UNCERTAINTY] and isinstance(result, Fit):
        bars = load_uncertainty(path / UNCERTAINTY, len(result.weights))
    if regularizer is not None and result is not None:
        if ":" not in config["regularizer"]:
            raise ValueError(
                f"The run in {path} brings its regularizer, {config['regularizer']}; name none."
            )
        if isinstance(regularizer, str):
            regularizer = import_regularizer(regularizer, config["regularizer_weight"])
        result = restored(result, cmdp, regularizer)
    return Run(
        path=path,
        status=record["status"],
        config=config,
        versions=record["versions"],
        cmdp=cmdp,
        demonstrations=load_demonstrations(path / DEMONSTRATIONS) if has[DEMONSTRATIONS] else None,
        result=result,
        summary=record["summary"],
        curves=_read_curves(path / CURVES) if has[CURVES] else [],
        warnings=tuple(record["warnings"]),
        verdict=record["verdict"],
        uncertainty=bars,
        coverage=record["coverage"],
    )


def _read_record(path: Path) -> dict[str, Any]:
    file = path / RECORD
    if not file.is_file():
        raise ValueError(f"{path} is no run folder: it has no {RECORD}. Give the one train wrote.")
    with interpreting(file):
        record = json.loads(file.read_bytes())
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{file} was not written by cirl.")
    strict_json.require_version(file, record, VERSION)
    with interpreting(file):
        record = typed({"verdict": None, "coverage": None} | record, _ENTRIES)
        typed(record["config"], _SETTINGS)
        if record["verdict"] is not None:
            record["verdict"] = Verdict(**typed(record["verdict"], get_type_hints(Verdict)))
        return record | {"summary": _numbers(record["summary"])}


def _read_curves(file: Path) -> list[Metrics]:
    # A killed run's last line may be cut short, and then has no line end.
    lines = file.read_bytes().split(b"\n")[:-1]
    with interpreting(file):
        return [_numbers(json.loads(line)) for line in lines]


def _numbers(stored: Any) -> Metrics:
    typed({"metrics": stored}, {"metrics": dict[str, float | None]})
    infinite = {LOG_LIKELIHOOD: -math.inf, HELD_OUT: -math.inf}
    return {k: infinite.get(k, math.inf) if x is None else x for k, x in stored.items()}
