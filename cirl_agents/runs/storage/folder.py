"""A run folder's files, and reading them back. docs/reference/formats.md has the layout."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

from pydantic import FiniteFloat

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.data.times import has_own_steps
from cirl_agents.irl.intervals import Uncertainty
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tasks import Task
from cirl_agents.learners.files import load_learned
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.network import LearnedNetwork
from cirl_agents.learners.results import Learned
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.runs.methods import import_network, import_regularizer, restored
from cirl_agents.runs.metrics import HELD_OUT, LOG_LIKELIHOOD, Metrics
from cirl_agents.runs.parsing import named_budgets
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import BY_CELL, METHODS, TrainConfig
from cirl_agents.runs.storage import records
from cirl_agents.runs.storage.results import load_result
from cirl_agents.runs.storage.routes import load_routes
from cirl_agents.runs.storage.tasks import load_stored_tasks
from cirl_agents.runs.storage.weights import load_uncertainty
from cirl_agents.runs.verdicts import Verdict
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP, load_cmdp
from cirl_envs.display import Brief
from cirl_envs.errors import InputError
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import interpreting

FORMAT = "cirl-run"
VERSION = 2  # the latest that is read

RECORD = "run.json"
MODEL = "model.npz"
DEMONSTRATIONS = "demonstrations.npz"
RESULT = "result.npz"
UNCERTAINTY = "uncertainty.npz"
WEIGHTS = "weights.csv"
CURVES = "metrics.jsonl"
PICTURE = "picture.png"
TASKS = "tasks.npz"
TASK_TABLE = "tasks.csv"
ROUTES = "routes.npz"
FLOWS = "flows.csv"
BUDGETS = "budgets.csv"
CONTRASTS = "contrasts.csv"
CONSTRAINTS = "constraints.csv"
AGENT = "agent.npz"
SAMPLED_FIT = "fit.npz"
FILES: tuple[str, ...] = (
    MODEL,
    DEMONSTRATIONS,
    TASKS,
    ROUTES,
    RESULT,
    UNCERTAINTY,
    WEIGHTS,
    TASK_TABLE,
    FLOWS,
)
FILES += (BUDGETS, CONTRASTS, CONSTRAINTS, AGENT, SAMPLED_FIT, CURVES, PICTURE, RECORD)

Status = Literal["running", "interrupted", "unconverged", "finished"]


class _Settings(Schema, extra="allow"):
    """The settings that loading and scoring rely on. The others are only a record."""

    budgets: list[FiniteFloat | str | None] | None
    regularizer: str
    regularizer_weight: FiniteFloat
    reference: str | None
    features: str
    feature_columns: list[str]
    columns: list[str] = []  # noqa: RUF012
    env_options: list[str] = []  # noqa: RUF012
    turns: str | None = None
    method: str = "constrained"
    offset: str | None = None
    candidates: str | None = None
    wandb: Literal["online", "offline", "disabled"] | None = None
    wandb_project: str | None = None
    wandb_group: str | None = None
    pooled_budgets: list[str] = []  # noqa: RUF012
    way: Literal["table", "grid", "explore", "samples"] = "table"
    reward: str = "linear"
    env: str | None = None
    costs: list[str] = []  # noqa: RUF012
    solver: str = "auto"
    discount: FiniteFloat | None = None
    horizon: int | None = None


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
    source: Literal["model.npz", "tasks.npz", "routes.npz", "agent.npz"] = "model.npz"
    config: _Settings
    versions: dict[str, str]
    summary: dict[str, records.Number | None]
    warnings: list[str]
    warning_kinds: list[str] | None = None
    verdict: _Verdict | None = None
    coverage: str | None = None
    findings: dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Run(Brief):
    """What a run folder holds. Only an unfinished run can lack a result.

    Attributes:
        config: the settings by name, with the automatic ones filled in.
        tasks: what was fitted: the named tasks, the `RouteTasks`, or one for a single model.
        cmdp, demonstrations: those of a single model, and otherwise None.
        result: a `Fit`, a `SharedFit` for named tasks or routes, or for "rl" a `Solution`.
        learned: for a run from samples, which has no `tasks`, `cmdp` or `result`: the `SampledFit`,
            or the agent alone for "rl" and for a network of your own that was not given.
        summary: the final metrics by name.
        curves: the metrics along the solver's steps.
        warning_kinds: the name of each warning's class, if the folder has those.
        verdict: whether the reward is identified, for a finished fit.
        uncertainty: the weights' error bars, for a likelihood fit.
        coverage: how well the log covers the model, in words, if that was estimated from it.
        findings: the reports in words, such as that on the "budgets". Each has its table in a .csv
            file of that name. None in a folder from before there were any.
    """

    path: Path
    status: Status
    config: dict[str, Any]
    versions: dict[str, str]
    tasks: Sequence[Task]
    cmdp: CMDP | None
    demonstrations: Demonstrations | None
    result: Solution | SharedFit | None
    learned: SampledFit | Learned | LearnedNetwork | None = None
    summary: Metrics
    curves: list[Metrics]
    warnings: tuple[str, ...]
    warning_kinds: list[str] | None
    verdict: Verdict | None
    uncertainty: Uncertainty | None
    coverage: str | None
    findings: dict[str, str] | None
    _in_repr = ("path", "status", "result", "learned", "warnings")

    @property
    def way(self) -> str:
        """How it went about its environment: "table", "grid", "explore" or "samples"."""
        return str(self.config["way"])

    @property
    def scenario(self) -> Scenario:
        """The tasks under the run's budgets: those that it was given, and those it estimated."""
        pooled = getattr(self.result, "pooled_budgets", {})
        if self.config["method"] == "ignore-budgets":
            pooled = named_budgets(self.config["pooled_budgets"])
        return Scenario(self.tasks, pooled).with_estimates(self.result)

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
    reward: Any = None,
) -> Run:
    """Read a run folder's models, demonstrations, result and metrics.

    A run that is going on, was interrupted or did not converge is refused, unless `unfinished`.
    If the run used a regularizer of your own, the result plans again only if you give it as
    `regularizer`, the object or "module:Name". Likewise, give a network of your own as `reward`.
    Code that the folder names is never imported.

    Returns:
        An object with the run's `result` (a `Fit`, a `SharedFit` or a `Solution`), its `cmdp`
        and `demonstrations` or its `tasks`, its settings in `config`, its final metrics in
        `summary`, and their history in `curves`. A run from samples has `learned` in place of a
        `result`.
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
    config, sampled = dict(record.config), record.source == AGENT
    if sampled != (config["way"] == "samples") or (config["way"] != "table" and not config["env"]):
        raise InputError(f"{path / RECORD} is damaged: its way does not suit its other entries.")
    needed = [record.source, RESULT, CURVES] if finished else [record.source]
    if sampled:
        needed = [AGENT, *[SAMPLED_FIT] * (config.get("task") == "irl")] * finished
    for name in needed:
        if not has[name]:
            raise InputError(f"The run in {path} has no {name}; copy the whole folder.")
    own_network = ":" in config["reward"]
    if reward is not None and not own_network:
        raise InputError(f"The run in {path} has no network of your own; name no --reward.")
    network = import_network(reward) if isinstance(reward, str) else reward
    if config["budgets"] is not None:
        config["budgets"] = [math.inf if x is None else x for x in config["budgets"]]
    cmdp, learned = None, None
    demos = load_demonstrations(path / DEMONSTRATIONS) if has[DEMONSTRATIONS] else None
    tasks: Sequence[Task] = ()
    if sampled:
        if has[SAMPLED_FIT] and (network is not None or not own_network):
            learned = load_learned(path / SAMPLED_FIT, network)
        elif has[AGENT]:
            learned = load_learned(path / AGENT)
    elif record.source == MODEL:
        cmdp = load_cmdp(path / MODEL)
        log = align(cmdp, demos) if demos is not None and config["way"] == "explore" else demos
        tasks = [Task(cmdp, () if log is None else log)]
    else:
        tasks = (load_routes if record.source == ROUTES else load_stored_tasks)(
            path / record.source
        )
    result, bars, by_cell = None, None, config["features"] in BY_CELL
    if has[RESULT] and not sampled:
        options = {"by_cell": by_cell, "own": own_network, "network": network}
        result = load_result(path / RESULT, tasks, finished=finished, **options)
    if has[UNCERTAINTY] and isinstance(result, Fit | SharedFit):
        bars = load_uncertainty(path / UNCERTAINTY, len(result.weights))
    if regularizer is not None and (result is not None or sampled):
        if ":" not in config["regularizer"] or result is None:
            raise InputError(
                f"The run in {path} brings its regularizer, {config['regularizer']}; name none."
            )
        if isinstance(regularizer, str):
            regularizer = import_regularizer(regularizer, config["regularizer_weight"])
        result = restored(result, tasks, regularizer)
    return Run(
        path=path,
        status=record.status,
        config=config,
        versions=record.versions,
        tasks=tasks,
        cmdp=cmdp,
        demonstrations=demos,
        result=result,
        learned=learned,
        summary=numbers(record.summary),
        curves=read_curves(path),
        warnings=tuple(record.warnings),
        warning_kinds=record.warning_kinds,
        verdict=Verdict(**dict(record.verdict)) if record.verdict else None,
        uncertainty=bars,
        coverage=record.coverage,
        findings=record.findings,
    )


def layout_of(scenario: Scenario, config: TrainConfig) -> dict[str, Any]:
    """The entries of run.json that say how this is stored, in the earliest version that can."""
    if not scenario.lone:
        return {"version": 2, "source": ROUTES if scenario.on_roads else TASKS}
    cmdp, demos = scenario.tasks[0].cmdp, scenario.tasks[0].expert
    numbered = isinstance(demos, Demonstrations) and has_own_steps(demos)
    told = any((config.estimates, config.offset, config.signs, config.candidates))
    told |= config.method in METHODS[1:] or config.way != "table" or config.reward != "linear"
    return {"version": 2 if told or numbered or Units.of(cmdp).episodic else 1}


def is_taken(path: Path) -> bool:
    """Whether something is there other than an empty folder."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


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
