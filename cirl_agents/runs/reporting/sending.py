"""Getting a run to W&B within a bounded wait, or else into an offline copy for `wandb sync`."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from cirl_agents.errors import Remedy, RunWarning
from cirl_envs.errors import Message

# The server's seconds to open a run, and to take what is left at the end. It has a third of the
# latter to accept an artifact. With the offline copy and the process's exit, all that fits in 30.
INIT_SECONDS, FINISH_SECONDS = 10.0, 12.0

Job = Callable[[Any], object]  # It is called with W&B's run.


def choose_mode(asked: str | None) -> str:
    """The mode that needs no prompt: offline in place of online, for a user with no login."""
    asked = asked or os.environ.get("WANDB_MODE") or None
    if asked == "disabled":
        return asked
    os.environ.update(error_reporting())  # W&B's core reads it before the mode is known.
    import wandb

    settings: dict[str, Any] = {"silent": True, "console": "off", "symlink": False}
    settings |= {"x_disable_stats": True} | ({} if asked is None else {"mode": asked})
    mode = wandb.setup(wandb.Settings(**settings)).settings.mode
    if mode in ("offline", "dryrun"):
        return "offline"
    if mode == "disabled" or wandb.login(prompt=False, verify=False):
        return mode
    if asked is not None:
        RunWarning._issue("W&B logs offline, since you have not run `wandb login`.")
    return "offline"


def error_reporting() -> dict[str, str]:
    """The variable that keeps W&B's own error reports off, unless the user has turned them on."""
    return {"WANDB_ERROR_REPORTING": os.environ.get("WANDB_ERROR_REPORTING") or "false"}


class Sender:
    """Does jobs on one W&B run from a thread of its own, so that a server never holds the work up.

    The online run's own folder would not do for `wandb sync`: it lacks a run that never opened,
    and an artifact that the server was not there to accept.

    Attributes:
        place: after `close`, the run's URL, or else the folder to give to `wandb sync`.
        shortfall: what the server did not get, and why.
        failure: the error that kept the run from being logged at all.
    """

    def __init__(self, mode: str, arguments: dict[str, Any], *, copy: bool = True) -> None:
        """`arguments` go to `wandb.init`. With `copy`, a shortfall leads to an offline run."""
        self.place: str | None = None
        self.shortfall: Message | None = None
        self.failure: Exception | None = None
        self._mode, self._arguments, self._copy = mode, arguments, copy
        self._jobs, self._exit_code = SimpleQueue[Job | None](), 1
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def do(self, job: Job) -> None:
        """Have the thread call `job`. It is called again if an offline copy is made."""
        if self._thread.is_alive():
            self._jobs.put(job)

    def close(self, exit_code: int) -> None:
        """End the run, and wait for it."""
        self._exit_code = exit_code
        self._jobs.put(None)
        self._thread.join()

    def _send(self) -> None:
        jobs, begun = iter(self._jobs.get, None), list[Job]()
        try:
            if self._mode != "offline":
                self.shortfall = self._upload(jobs, begun)
            if self.place is None and self._copy:
                with self._init("offline", finish_timeout=0) as tracked:
                    folder = os.path.dirname(tracked.dir)
                    for job in chain(begun, jobs):
                        job(tracked)
                    tracked.finish(self._exit_code)
                self.place = folder
        except Exception as error:
            self.failure = error

    def _upload(self, jobs: Iterator[Job], begun: list[Job]) -> Message | None:
        """Do `jobs` online, noting them in `begun`, and return the shortfall if there is one."""
        import wandb

        patience = float(os.environ.get("WANDB_FINISH_TIMEOUT") or FINISH_SECONDS)
        try:
            tracked = self._init(
                self._mode,
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT") or INIT_SECONDS),
                finish_timeout=patience,
                finish_timeout_raises=True,
            )
        except Exception as error:
            # W&B's core holds on to the id of a run that failed to open, and the copy needs it.
            wandb.setup().assert_service().inform_finish(self._arguments["id"])
            return Message(f"W&B did not open the run, so it has none of it: {_gist(error)}.")
        url, log, errors = tracked.url, Path(tracked.settings.log_internal), list[Exception]()
        for job in jobs:
            begun.append(job)
            try:
                job(tracked)
            except Exception as error:
                errors.append(error)
        lost = {"files"} if errors else set()  # Of the jobs, only `attach` asks the server.
        try:
            tracked.finish(self._exit_code)
        except TimeoutError:
            errors.append(TimeoutError(f"the upload was still going after {patience:g} seconds"))
        logged, status = _read_losses(log)
        if not logged and not errors:
            self.place = url
            return None
        reasons = [*map(_gist, errors[:1]), *([f"the server answered {status}"] if status else [])]
        parts = " and ".join(sorted(lost | logged)) or "data"
        why = ", and ".join(reasons) or f"see {log}"
        slow = not status and any(isinstance(error, TimeoutError) for error in errors)
        remedies = [Remedy("raise WANDB_FINISH_TIMEOUT if the connection is just slow")] * slow
        return Message(f"W&B did not get all of the run's {parts}: {why}.", *remedies)

    def _init(self, mode: Any, **settings: Any) -> Any:
        import wandb

        chosen = wandb.Settings(**settings)
        return wandb.init(**self._arguments, mode=mode, reinit="create_new", settings=chosen)


def attach(tracked: Any, kind: str, files: Iterable[Path]) -> None:
    """Log `files` as one artifact of this type."""
    import wandb

    artifact = wandb.Artifact(f"run-{tracked.id}", type=kind)
    for file in files:
        # The files never change, so W&B need not keep copies of them elsewhere.
        artifact.add_file(str(file.resolve()), policy="immutable", skip_cache=True)
    logged, patience = Future[object](), tracked.settings.finish_timeout / 3

    def log() -> None:
        try:
            logged.set_result(tracked.log_artifact(artifact))
        except Exception as error:
            logged.set_exception(error)

    # Before it queues the upload, W&B asks the server questions that a run's timeouts do not cover.
    threading.Thread(target=log, daemon=True).start()
    if not wait([logged], patience or None).done:
        raise TimeoutError(f"the artifact was not accepted in {patience:.2g} seconds")
    logged.result()


def _read_losses(log: Path) -> tuple[set[str], int | None]:
    """What W&B's core gave up sending, and the last HTTP error. Only its log tells of a refusal."""
    lost, status = set(), None
    for line in log.read_bytes().split(b"\n")[:-1]:  # The last may be half written.
        entry = json.loads(line)
        if isinstance(entry.get("status"), int) and entry["status"] >= 400:
            status = entry["status"]  # No loss yet, since the request may be tried again.
        elif entry["level"] == "ERROR+4":  # The core's level for a fatal end of the metrics.
            lost.add("metrics")
        elif entry["level"] == "ERROR" and (status or "task" in entry or "artifactID" in entry):
            lost.add("files")
    return lost, status


def _gist(error: Exception) -> str:
    """The first line. W&B's further ones give advice on calling it from Python."""
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
