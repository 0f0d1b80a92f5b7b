"""What every kind of run does: go through stages, log curves, and keep what it reaches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cirl_agents.errors import ConvergenceError, InfeasibleError, Interrupted
from cirl_agents.learners.results import Report
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import inputs as problem
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.pictures import draw_result
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.storage.folder import MODEL, PICTURE, RESULT, RunFolder
from cirl_agents.runs.storage.results import save_result
from cirl_agents.runs.verdicts import Verdict
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Progress
from cirl_envs import save_cmdp

Callback = Callable[[str, Metrics], None]


class Work:
    """The stages of a run. Each writes its outcome at once, so that a stop loses none."""

    def __init__(
        self,
        config: TrainConfig,
        inputs: problem.Inputs,
        regularizer: Regularizer | None,
        folder: RunFolder,
        callback: Callback,
    ):
        self.config, self.folder, self.callback = config, folder, callback
        self.cmdp, self.demos, self.regularizer = inputs.cmdp, inputs.demos, regularizer
        self.options: dict[str, Any] = {
            "solver": problem.make_solver(config),
            "tol": config.tol,
            "max_steps": config.max_steps,
        }
        self.estimated = inputs.coverage is not None
        self.stage = ""
        self.logged = -1  # the last step on the curves
        self.result: Solution | None = None
        self.summary: Metrics = {}
        self.verdict: Verdict | None = None

    def do(self) -> None:
        with self.folder.writing(MODEL) as path:
            save_cmdp(self.cmdp, path)
        result = self.compute()
        with self.during("Drawing", optional=True), self.folder.writing(PICTURE) as path:
            draw_result(self.cmdp, result).savefig(path, format="png")

    def compute(self) -> Solution:
        """The stages between the model and the picture; here, solving the model."""
        self.enter("Solving")
        return self.follow(Curves(self.cmdp), partial(solve, self.cmdp, self.regularizer))  # type: ignore[no-any-return]

    def follow(self, curves: Curves, method: Callable[..., Any]) -> Any:
        """Call `solve` or `fit_reward`, log its curves, and store what it reaches in any case."""
        self.logged = -1

        def keep(result: Solution) -> None:
            self.keep(result, curves.point(result))
            if result.steps > self.logged:
                self.folder.log(self.summary)

        try:
            keep(method(callback=partial(self.log, curves), **self.options))
        except (Interrupted, ConvergenceError) as stop:
            if self.result is None and stop.result is not None:
                keep(stop.result)
            raise
        return self.result

    def log(self, curves: Curves, reached: Progress | Report) -> None:
        if reached.step > self.logged * 1.01:  # Every step up to 100, then ever fewer.
            self.logged = reached.step
            self.folder.log(point := curves.point(reached))
            self.callback(self.stage, point)

    def keep(self, result: Solution, summary: Metrics) -> None:
        self.result, self.summary = result, summary
        with self.folder.writing(RESULT) as path:
            save_result(result, path, self.config.regularizer)

    def enter(self, stage: str) -> None:
        self.stage = stage
        self.callback(stage, {})

    @contextmanager
    def during(self, stage: str, *, optional: bool) -> Iterator[None]:
        """The failure of an `optional` stage is a warning, since the result stands without it."""
        self.enter(stage)
        try:
            yield
        except (ValueError, OSError, ConvergenceError) as error:
            if not optional or isinstance(error, InfeasibleError):
                raise
            warnings.warn(f"{stage} failed, and is left out. {error}", stacklevel=1)

    def show(self, progress: Progress) -> None:
        self.callback(self.stage, Curves(self.cmdp).point(progress))
