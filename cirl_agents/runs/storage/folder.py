"""A run folder's files, and reading them back. docs/formats.md has the layout."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

from pydantic import FiniteFloat

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.irl.intervals import Uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs.methods import import_regularizer, restored
from cirl_agents.runs.metrics import HELD_OUT, LOG_LIKELIHOOD, Metrics
from cirl_agents.runs.settings import BY_CELL
from cirl_agents.runs.storage import records
from cirl_agents.runs.storage.results import load_result
from cirl_agents.runs.storage.weights import load_uncertainty
from cirl_agents.runs.verdicts import Verdict
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP, load_cmdp
from cirl_envs.errors import InputError
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import interpreting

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


class _Settings(Schema, extra="allow"):
    """The settings that loading and scoring rely on. The others are only a record."""

    budgets: list[FiniteFloat | None] | None
    regularizer: str
    regularizer_weight: FiniteFloat
    reference: str | None
    features: str
    feature_columns: list[str]


class _Verdict(Schema):
    text: str
    identified: bool | None
    up_to_constant: bool | None
    ambiguous_dimension: int | None


class _Point(Schema):
    metrics: dict[str, records.Number | None]


class Record(Schema):
    """The content of run.json. None stands for an infinite number."""

    status: Status
    config: _Settings
    versions: dict[str, str]
    summary: dict[str, records.Number | None]
    warnings: list[str]
    warning_kinds: list[str] | None = None
    verdict: _Verdict | None = None
    coverage: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """What a run folder holds. Only an unfinished run can lack a result.

    Attributes:
        config: the settings by name, with the automatic ones filled in.
        result: a `Fit`, or for the task "rl" a `Solution`.
        summary: the final metrics by name.
        curves: the metrics along the solver's steps.
        warning_kinds: the name of each warning's class, if the folder has those.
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
    warning_kinds: list[str] | None
    verdict: Verdict | None
    uncertainty: Uncertainty | None
    coverage: str | None

    def warnings_of(self, kind: type[Warning]) -> list[str]:
        """The warnings that may be of this class: all of them, in a folder that does not say."""
        kinds = self.warning_kinds or repeat(kind.__name__)
        return [
            text for text, name in zip(self.warnings, kinds, strict=False) if name == kind.__name__
        ]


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
    record = read_record(path)
    finished = record.status == "finished"
    if not (finished or unfinished):
        status = {"running": "still running, or was killed"}.get(record.status, record.status)
        raise InputError(
            f"The run in {path} is unfinished ({status}). Train again, or look at what it reached "
            "with load_run(path, unfinished=True)."
        )
    has = {name: (path / name).exists() for name in FILES}
    for name in (MODEL, RESULT, CURVES) if finished else (MODEL,):
        if not has[name]:
            raise InputError(f"The run in {path} has no {name}; copy the whole folder.")
    config = dict(record.config)
    if config["budgets"] is not None:
        config["budgets"] = [math.inf if x is None else x for x in config["budgets"]]
    cmdp = load_cmdp(path / MODEL)
    result, bars, by_cell = None, None, config["features"] in BY_CELL
    if has[RESULT]:
        result = load_result(path / RESULT, cmdp, finished=finished, by_cell=by_cell)
    if has[UNCERTAINTY] and isinstance(result, Fit):
        bars = load_uncertainty(path / UNCERTAINTY, len(result.weights))
    if regularizer is not None and result is not None:
        if ":" not in config["regularizer"]:
            raise InputError(
                f"The run in {path} brings its regularizer, {config['regularizer']}; name none."
            )
        if isinstance(regularizer, str):
            regularizer = import_regularizer(regularizer, config["regularizer_weight"])
        result = restored(result, cmdp, regularizer)
    return Run(
        path=path,
        status=record.status,
        config=config,
        versions=record.versions,
        cmdp=cmdp,
        demonstrations=load_demonstrations(path / DEMONSTRATIONS) if has[DEMONSTRATIONS] else None,
        result=result,
        summary=numbers(record.summary),
        curves=read_curves(path),
        warnings=tuple(record.warnings),
        warning_kinds=record.warning_kinds,
        verdict=Verdict(**dict(record.verdict)) if record.verdict else None,
        uncertainty=bars,
        coverage=record.coverage,
    )


def read_record(path: Path) -> Record:
    """That of the folder `path`."""
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is no run folder: it has no {RECORD}. Give the one train wrote.")
    return records.read(path / RECORD, FORMAT, VERSION, Record)


def read_curves(path: Path) -> list[Metrics]:
    """Those of the folder `path`. A killed run's last line may be cut short, and is left out."""
    lines = file.read_bytes().split(b"\n")[:-1] if (file := path / CURVES).exists() else []
    with interpreting(file):
        return [numbers(validated(_Point, {"metrics": json.loads(x)}).metrics) for x in lines]


def numbers(stored: Mapping[str, float | None]) -> Metrics:
    """Stored metrics, with their infinities back."""
    infinite = {LOG_LIKELIHOOD: -math.inf, HELD_OUT: -math.inf}
    return {k: infinite.get(k, math.inf) if x is None else x for k, x in stored.items()}
