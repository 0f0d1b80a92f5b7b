"""Logging to Weights & Biases as the work goes on: a run's listener, and a callback for Python."""

import math
import os
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cirl_agents.errors import Remedy, RunWarning
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.learners.results import Report
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Ended, Event, Measured, Started, Stepped
from cirl_agents.runs.reporting.sending import Job, Sender
from cirl_agents.runs.reporting.wandb_core import choose_mode
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.storage.folder import (
    FILES,
    FORMAT,
    PICTURE,
    numbers,
    read_curves,
    read_record,
)
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.errors import InputError


class Tracker:
    """Sends a run's events to W&B. Leaving its `with` block waits for them, for a bounded time.

    `place` is then the run's URL or, if it is offline or the server did not take it all, the folder
    to give to `wandb sync`. It stays None if W&B is disabled, or failed, which is a warning.
    """

    def __init__(self) -> None:
        self.place: str | None = None
        self._sender: Sender | None = None
        self._exit_code, self._axes = 0, StepAxes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sender is not None:
            try:
                self._close(self._sender)
            except Exception as error:
                warn_of_failure(self._path, error)

    def _close(self, sender: Sender) -> None:
        try:
            sender.close(self._exit_code)
        finally:  # After Ctrl-C too.
            if sender.shortfall is not None:
                sender.copy_offline()
                RunWarning._issue(
                    f"{sender.shortfall.problem} The whole run is kept in {sender.place}.",
                    Remedy("give that folder to `wandb sync`"),
                    *sender.shortfall.remedies,
                )
            self.place = sender.place

    def __call__(self, event: Event) -> None:
        match event:
            case Started(path, config):
                self._exit_code = 1
                self.open(path, config, config["task"])
            case Stepped(point, charted=True):
                self.do(self._axes.logging(point))
            case Measured(found) if found:
                self.do(lambda tracked: tracked.summary.update(found))
            case Ended(None) if self._sender is not None:
                # Now, since its folder is to go, and briefly, since the error is yet to be shown.
                sender, self._sender = self._sender, None
                with suppress(Exception):
                    sender.close(1, seconds=5)
            case Ended(status):
                self._exit_code = int(status != "finished")
                self.do(lambda tracked: _conclude(tracked, self._path))

    def do(self, job: Job) -> None:
        """Have `job` called with W&B's run, if there is one."""
        if self._sender is not None:
            self._sender.do(job)

    def open(self, path: Path, config: dict[str, Any], kind: str, name: str = "") -> None:
        """Begin a W&B run of this kind for the folder `path`. It never prompts."""
        self._path = path.resolve()
        try:
            mode = choose_mode(config["wandb"])
        except Exception as error:
            warn_of_failure(self._path, error)
            return
        if mode != "disabled":
            name = os.environ.get("WANDB_NAME") or name or self._path.name
            run_id = os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)
            self._sender = Sender(mode, init_arguments(self._path, config, kind, name, run_id))


def warn_of_failure(path: Path, error: Exception) -> None:
    """Say that W&B has nothing of what is in the folder `path`, not even offline."""
    RunWarning._issue(f"W&B failed, but the results are safe in {path}. {error}")


def init_arguments(
    path: Path, config: dict[str, Any], kind: str, name: str, run_id: str
) -> dict[str, Any]:
    """What `wandb.init` is told of the run in the folder `path`."""
    return {
        "id": run_id,
        "name": name,
        "project": project_name(config["wandb_project"]),
        "group": config.get("wandb_group"),
        "job_type": kind,
        "config": config,
        "dir": os.environ.get("WANDB_DIR") or path,
    }


def log_stored_run(tracked: Any, path: Path) -> None:
    """Log the run in the folder `path` as a `Tracker` would have while it ran."""
    axes = StepAxes()
    for point in read_curves(path):
        axes.logging(point)(tracked)
    _conclude(tracked, path)


class StepAxes:
    """Charts our metrics against `step` by name, since a run may hold the user's own as well."""

    def __init__(self) -> None:
        self._charted = {metrics.STEP}

    def logging(self, point: Metrics) -> Job:
        """The job that logs the next point."""
        point = _finite(point)
        new = sorted(point.keys() - self._charted)
        self._charted.update(new)

        def log(tracked: Any) -> None:
            for name in new:
                start, star, _ = name.partition("*")  # W&B takes a star only at a name's end.
                tracked.define_metric(start + star, step_metric=metrics.STEP)
            tracked.log(point)

        return log


def _conclude(tracked: Any, path: Path) -> None:
    import wandb

    record, files = read_record(path), [path / name for name in FILES]
    summary, picture = numbers(record.summary), path / PICTURE
    # A W&B sweep looks for its metric among the logged ones, so the final figures are too.
    curves = read_curves(path) or [{}]
    final: dict[str, Any] = {k: x for k, x in _finite(summary).items() if k not in curves[-1]}
    if picture.exists():
        final[metrics.PICTURE] = wandb.Image(str(picture))
    if final:
        tracked.log({k: x for k, x in curves[-1].items() if k == metrics.STEP} | final)
    tracked.summary.update(summary | {"status": record.status, "warnings": record.warnings})
    if record.verdict is not None:
        tracked.summary.update({f"verdict/{k}": x for k, x in record.verdict})
    if record.findings:
        tracked.summary.update({f"{k}/text": x for k, x in record.findings.items()})
    if record.coverage is not None:
        tracked.summary["coverage"] = record.coverage
    attach(tracked, FORMAT, filter(Path.exists, files))


class WandbCallback:
    """The `callback` of `solve`, `fit_reward`, `train_irl` or a learner. It logs every step.

    The metrics are those of train.py, so the runs share charts. Make a new one for each call,
    since `seconds` counts from its creation. Only these metrics are charted against `step`.

    Args:
        cmdp: the model. With it a learner's policy is scored exactly; without, only the
            learner's own estimates are logged.
        run: a W&B run; by default the one that `wandb.init` opened.
        rewards: a fit's reward class, for the weights' names and the error against `cmdp.reward`.
        expert: the optimum for the true reward, for the occupancy error.
        regularizer: the one in a learner's objective. Solvers report their own.
        names: of the features of `train_irl`, for its weights and its gap.
    """

    def __init__(
        self,
        cmdp: CMDP | None = None,
        *,
        run: Any = None,
        rewards: RewardClass | None = None,
        expert: Solution | None = None,
        regularizer: Regularizer | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        import wandb

        if cmdp is not None:
            check_model(cmdp, regularizer)
        self._run: Any = run or wandb.run
        if self._run is None:
            raise InputError("No W&B run is open; call wandb.init() first, or pass run=.")
        scenario = None if cmdp is None else Scenario.of(cmdp)
        experts = None if expert is None else [expert]
        self._curves = Curves(scenario, rewards, experts, regularizer, names=names)
        self._axes = StepAxes()

    def __call__(self, reached: Progress | Report) -> None:
        self._axes.logging(self._curves.point(reached))(self._run)


def _finite(point: Metrics) -> Metrics:
    """The metrics that a chart can show."""
    return {name: value for name, value in point.items() if math.isfinite(value)}


def project_name(given: str | None) -> str:
    """The W&B project to use."""
    return given or os.environ.get("WANDB_PROJECT") or "cirl"


def attach(tracked: Any, kind: str, files: Iterable[Path]) -> None:
    """Log `files` as one artifact of this type."""
    import wandb

    artifact = wandb.Artifact(f"run-{tracked.id}", type=kind)
    for file in files:
        # The files never change, so W&B need not keep copies of them elsewhere.
        artifact.add_file(str(file.resolve()), policy="immutable", skip_cache=True)
    tracked.log_artifact(artifact)
