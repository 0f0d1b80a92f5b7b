"""Getting a run to W&B within a bounded wait, or else into an offline copy for `wandb sync`."""

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from cirl_agents.errors import Remedy
from cirl_agents.runs.reporting.wandb_core import PARTS, read_losses, restart_core
from cirl_envs.errors import Message

WAIT_SECONDS = 20.0  # With the offline copy and the process's exit, that fits in 30.

Job = Callable[[Any], object]  # It is called with W&B's run.


class Sender:
    """Does jobs on one W&B run from a thread of its own, so that a server never holds the work up.

    Attributes:
        place: the run's URL once the server has it all, or the folder to give to `wandb sync`.
        shortfall: what the server did not get, and why.
    """

    def __init__(self, mode: str, arguments: dict[str, Any]) -> None:
        """`arguments` go to `wandb.init`."""
        self.place: str | None = None
        self.shortfall: Message | None = None
        self._mode, self._arguments, self._exit_code = mode, arguments, 1
        self._jobs, self._queue = list[Job](), SimpleQueue[Job | None]()
        self._tracked: Any = None
        self._outcome: str | Exception | None = None  # of the thread, once it has ended
        self._wait_is_over = threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def do(self, job: Job) -> None:
        """Have the thread call `job`. It is called again if an offline copy is made."""
        self._jobs.append(job)
        self._queue.put(job)

    def close(self, exit_code: int, seconds: float = WAIT_SECONDS) -> None:
        """End the run and wait for it, which leaves a `place` or a `shortfall`, or raises."""
        self._exit_code = exit_code
        self._queue.put(None)
        seconds = float(os.environ.get("WANDB_FINISH_TIMEOUT") or seconds)
        try:
            self._wait_is_over.wait(None if self._mode == "offline" else seconds or None)
        finally:  # Ctrl-C only cuts the wait short.
            outcome = self._outcome
            if self._mode != "offline":
                self.shortfall = self._find_shortfall(outcome)
            if self.shortfall is not None:
                restart_core(self._mode)
        if self.shortfall is None:
            if isinstance(outcome, Exception):
                raise outcome
            self.place = outcome

    def stop_waiting(self) -> None:
        """Cut short another thread's wait for the server."""
        if self._mode != "offline":
            self._wait_is_over.set()

    def copy_offline(self) -> None:
        """Log the run again, offline. The online run's folder lacks what never left Python."""
        self.place = self._log("offline", self._jobs)

    def _work(self) -> None:
        try:
            self._outcome = self._log(self._mode, iter(self._queue.get, None))
        except Exception as error:
            self._outcome = error
        finally:
            self._wait_is_over.set()

    def _log(self, mode: Any, jobs: Iterable[Job]) -> str:
        import wandb

        settings = wandb.Settings(finish_timeout=0)  # The wait in `close` is the only one.
        tracked = wandb.init(**self._arguments, mode=mode, reinit="create_new", settings=settings)
        self._tracked, exit_code = tracked, 1
        place = os.path.dirname(tracked.dir) if tracked.offline else str(tracked.url)
        try:
            for job in jobs:
                job(tracked)
            exit_code = self._exit_code
        finally:
            tracked.finish(exit_code)
        return place

    def _find_shortfall(self, outcome: str | Exception | None) -> Message | None:
        if self._tracked is not None:
            log = Path(self._tracked.settings.log_internal)
        else:
            pattern = f"wandb/run-*-{self._arguments['id']}/logs/debug-internal.log"
            log = max(Path(self._arguments["dir"]).glob(pattern), default=Path())
        lost, status = read_losses(log)
        if isinstance(outcome, str) and not lost:
            return None
        reasons, remedies = [f"the server answered {status}"] if status else [], []
        if isinstance(outcome, Exception):  # Its further lines are advice for Python.
            reasons.append(str(outcome).partition("\n")[0].rstrip("."))
        elif outcome is None and not status:
            reasons.append("the wait for the server ran out")
            remedies.append(Remedy("raise WANDB_FINISH_TIMEOUT if the connection is just slow"))
        parts = " and ".join(sorted(lost if isinstance(outcome, str) else PARTS))
        what = "any of the run" if self._tracked is None else f"all of the run's {parts}"
        why = "; ".join(reasons) or f"see {log}"
        return Message(f"W&B did not get {what}: {why}.", *remedies)
