"""What a run tells as it goes. The folder, the terminal and W&B each listen to this one stream."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cirl_agents.errors import ConvergenceError, InfeasibleError, RunWarning
from cirl_agents.irl.results import SharedFit
from cirl_agents.learners.results import Report
from cirl_agents.runs import metrics
from cirl_agents.runs.findings import Finding
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.settings import as_flag
from cirl_agents.runs.storage.folder import RESULT, Status
from cirl_agents.runs.verdicts import Verdict
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs.errors import reworded


@dataclass(frozen=True)
class Started:
    """The run has its folder. `config` has the automatic choices filled in."""

    path: Path
    config: dict[str, Any]


@dataclass(frozen=True)
class Entered:
    """A stage begins. If it is `charted`, its steps are the run's curves, replacing any before."""

    stage: str
    charted: bool = False


@dataclass(frozen=True)
class Stepped:
    """A solver or a learner took a step."""

    metrics: Metrics
    charted: bool


@dataclass(frozen=True)
class Produced:
    """The content of the folder's file `name` is ready."""

    name: str
    content: Any


@dataclass(frozen=True)
class Measured:
    """More of the summary is known, or the verdict."""

    metrics: Metrics
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Found:
    """A report is ready, whose table is the folder's file `name`."""

    name: str
    finding: Finding


@dataclass(frozen=True)
class Warned:
    """A warning, in the command line's words, with the name of its class."""

    text: str
    kind: str


@dataclass(frozen=True)
class Ended:
    """The work is over. With no `status` it failed before any result, and the folder is to go."""

    status: Status | None


Event = Started | Entered | Stepped | Produced | Measured | Found | Warned | Ended
Listener = Callable[[Event], object]


class Reporter:
    """Tells each event to the listeners, and knows the stage that the run is in."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self._listeners, self.stage = tuple(listeners), ""
        self._curves: Curves | None = None  # of the method whose result would be the run's
        self._charted, self._last_step = False, -1

    def __call__(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def enter(self, stage: str) -> None:
        self.stage, self._curves = stage, None
        self(Entered(stage))

    @contextmanager
    def optional(self, stage: str) -> Iterator[None]:
        """A stage whose failure is a warning, since the result stands without it."""
        self.enter(stage)
        try:
            yield
        except InfeasibleError:
            raise
        except (ValueError, OSError, ConvergenceError) as error:
            reason = reworded(error, as_flag)
            RunWarning._issue(f"{stage} failed, and is left out. {reason}", subject=stage)

    def found(self, name: str, finding: Finding | None) -> None:
        """Tell of a report, if there is one, and of its figures."""
        if finding is not None:
            self(Found(name, finding))
            self(Measured(finding.metrics))

    def aside(self, progress: Progress) -> None:
        """The callback of a solve that is not the run's result."""
        point = metrics.prefixed(metrics.RESIDUAL, progress.residuals)
        self(Stepped(point | {metrics.STEP: progress.step}, charted=False))

    def follow(
        self, stage: str, curves: Curves, charted: bool = True
    ) -> Callable[[Progress | Report], None]:
        """Enter a stage that may give the run's result, and return its method's callback."""
        self.stage, self._curves, self._charted, self._last_step = stage, curves, charted, -1
        self(Entered(stage, charted))

        def callback(reached: Progress | Report) -> None:
            if reached.step > self._last_step * 1.01:  # Every step up to 100, then ever fewer.
                point = curves.point(reached)  # Ctrl-C here leaves the step to `keep`.
                self._last_step = reached.step
                self(Stepped(point, charted))

        return callback

    def keep(self, result: Solution | SharedFit, *, new_point: bool = False) -> None:
        """Make what the followed method reached the run's result. Nothing if none is followed."""
        if (curves := self._curves) is not None:
            self._curves, point = None, curves.point(result)
            self(Produced(RESULT, result))
            if self._charted and (new_point or result.steps > self._last_step):
                self(Stepped(point, charted=True))
            assert curves.scenario is not None
            self(Measured(point | curves.scenario.excess(result)))
