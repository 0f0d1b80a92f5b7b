"""Logging to Weights & Biases as the work goes on: a run's listener, and a callback for Python."""

import math
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from cirl_agents.errors import RunWarning
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.learners.results import Report
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Ended, Event, Measured, Started, Stepped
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
    """Sends events from a thread of its own, so that a slow server never holds the work up.

    Leaving its `with` block waits for them. `place` is then the run's URL or, offline, the folder
    to give to `wandb sync`. It stays None if W&B is disabled, or failed, which is a warning.
    """

    def __init__(self, name: str | None = None) -> None:
        self.place: str | None = None
        self._name, self._jobs = name, SimpleQueue[Callable[[Any], object] | None]()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._unfinished = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread is not None:
            self._jobs.put(None)
            self._thread.join()
        if self._failure is not None:
            RunWarning._issue(f"W&B failed, but the run is safe in {self._path}. {self._failure}")
        self._thread = self._failure = None

    def __call__(self, event: Event) -> None:
        match event:
            case Started(path, config):
                self._unfinished = True
                self.open(path, config, config["task"])
                self.do(lambda tracked: tracked.define_metric("*", step_metric=metrics.STEP))
            case Stepped(point, charted=True):
                self.do(lambda tracked: tracked.log(_finite(point)))
            case Measured(found) if found:
                self.do(lambda tracked: tracked.summary.update(found))
            case Ended(None):
                self.__exit__()  # now, since its files are in the folder
            case Ended(status):
                self._unfinished = status != "finished"
                self.do(self._conclude)

    def do(self, job: Callable[[Any], object]) -> None:
        """Have the thread call `job` with W&B's run, if there is one."""
        if self._thread is not None and self._failure is None:
            self._jobs.put(job)

    def open(self, path: Path, config: dict[str, Any], kind: str) -> None:
        """Begin a W&B run of this kind for the folder `path`. It never prompts."""
        self._path = path.resolve()
        try:
            mode = _mode(config["wandb"] or os.environ.get("WANDB_MODE") or None)
        except Exception as error:
            self._failure, mode = error, "disabled"
        if mode != "disabled":
            self._thread = threading.Thread(
                target=self._send, args=(config, kind, mode), daemon=True
            )
            self._thread.start()

    def _send(self, config: dict[str, Any], kind: str, mode: Any) -> None:
        import wandb

        try:
            with wandb.init(
                project=project_name(config["wandb_project"]),
                name=self._name or os.environ.get("WANDB_NAME") or self._path.name,
                group=config.get("wandb_group"),
                job_type=kind,
                config=config,
                dir=os.environ.get("WANDB_DIR") or self._path,
                mode=mode,
                reinit="create_new",
            ) as tracked:
                place = os.path.dirname(tracked.dir) if tracked.offline else tracked.url
                for job in iter(self._jobs.get, None):
                    job(tracked)
                tracked.finish(exit_code=int(self._unfinished))
            self.place = place
        except Exception as error:
            self._failure = error

    def _conclude(self, tracked: Any) -> None:
        import wandb

        record, files = read_record(self._path), [self._path / name for name in FILES]
        summary, picture = numbers(record.summary), self._path / PICTURE
        # A W&B sweep looks for its metric among the logged ones, so the final figures are too.
        curves = read_curves(self._path) or [{}]
        final: dict[str, Any] = {k: x for k, x in _finite(summary).items() if k not in curves[-1]}
        if picture.exists():
            final[metrics.PICTURE] = wandb.Image(str(picture))
        if final:
            tracked.log(final)
        tracked.summary.update(summary | {"status": record.status, "warnings": record.warnings})
        if record.verdict is not None:
            tracked.summary.update({f"verdict/{k}": x for k, x in record.verdict})
        if record.coverage is not None:
            tracked.summary["coverage"] = record.coverage
        attach(tracked, FORMAT, filter(Path.exists, files))


class WandbCallback:
    """The `callback` of `solve`, `fit_reward` or a learner. It logs every step at once.

    The metrics are those of train.py, so the runs share charts. Make a new one for each call,
    since `seconds` counts from its creation.

    Args:
        cmdp: the model. With it a learner's policy is scored exactly; without, only the
            learner's own estimates are logged.
        run: a W&B run; by default the one that `wandb.init` opened.
        rewards: a fit's reward class, for the weights' names and the error against `cmdp.reward`.
        expert: the optimum for the true reward, for the occupancy error.
        regularizer: the one in a learner's objective. Solvers report their own.
    """

    def __init__(
        self,
        cmdp: CMDP | None = None,
        *,
        run: Any = None,
        rewards: RewardClass | None = None,
        expert: Solution | None = None,
        regularizer: Regularizer | None = None,
    ) -> None:
        import wandb

        if cmdp is not None:
            check_model(cmdp, regularizer)
        self._run: Any = run or wandb.run
        if self._run is None:
            raise InputError("No W&B run is open; call wandb.init() first, or pass run=.")
        self._run.define_metric("*", step_metric=metrics.STEP)
        self._curves = Curves(cmdp, rewards, expert, regularizer)

    def __call__(self, reached: Progress | Report) -> None:
        self._run.log(_finite(self._curves.point(reached)))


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


def _mode(asked: str | None) -> str:
    """The mode that needs no prompt: offline in place of online, for a user with no login."""
    if asked == "disabled":
        return asked
    import wandb

    settings: dict[str, Any] = {"silent": True, "console": "off", "symlink": False}
    settings |= {"x_disable_stats": True} | ({} if asked is None else {"mode": asked})
    mode = wandb.setup(wandb.Settings(**settings)).settings.mode
    if mode in ("offline", "dryrun", "disabled") or wandb.login(prompt=False, verify=False):
        return mode
    if asked is not None:
        RunWarning._issue("W&B logs offline, since you have not run `wandb login`.")
    return "offline"
