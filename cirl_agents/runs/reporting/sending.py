"""Getting a run to W&B within a bounded wait, or else into an offline copy for `wandb sync`."""

import json
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from cirl_agents.errors import RunWarning

# The seconds that the server gets to open a run, to accept an artifact, and to take what is left
# at the end. With the offline copy and the process's exit, all three fit in 30.
INIT_SECONDS, ARTIFACT_SECONDS, FINISH_SECONDS = 10.0, 4.0, 12.0

Job = Callable[[Any], object]  # It is called with W&B's run.


def choose_mode(asked: str | None) -> str:
    """The mode that needs no prompt: offline in place of online, for a user with no login."""
    asked = asked or os.environ.get("WANDB_MODE") or None
    if asked == "disabled":
        return asked
    # W&B's core reads this as it starts, which is before the mode is known.
    os.environ["WANDB_ERROR_REPORTING"] = os.environ.get("WANDB_ERROR_REPORTING") or "false"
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


def new_run_id() -> str:
    """An id that no other run has."""
    return secrets.token_hex(6)


class Sender:
    """Does jobs on one W&B run from a thread of its own, so that a server never holds the work up.

    Attributes:
        place: after `close`, the run's URL, or else the folder to give to `wandb sync`.
        shortfall: what the server did not get, and why.
        failure: the error that kept the run from being logged at all.
    """

    def __init__(self, mode: str, arguments: dict[str, Any], *, copy: bool = True) -> None:
        """`arguments` go to `wandb.init`. With `copy`, a shortfall leads to an offline run."""
        self.place: str | None = None
        self.shortfall: str | None = None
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
                with self._init("offline") as tracked:
                    folder = os.path.dirname(tracked.dir)
                    for job in chain(begun, jobs):
                        job(tracked)
                    tracked.finish(self._exit_code)
                self.place = folder
        except Exception as error:
            self.failure = error

    def _upload(self, jobs: Iterator[Job], begun: list[Job]) -> str | None:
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
        except (wandb.errors.CommError, TimeoutError) as error:
            # W&B's core holds on to the id of a run that failed to open, and the copy needs it.
            wandb.setup().assert_service().inform_finish(self._arguments["id"])
            return f"W&B got nothing of the run: {_first_line(error)}."
        url, log, reasons = tracked.url, Path(tracked.settings.log_internal), []
        for job in jobs:
            begun.append(job)
            try:
                job(tracked)
            except Exception as error:
                reasons.append(_first_line(error))
        lost = {"files"} if reasons else set()  # Only `attach` waits for the server.
        try:
            tracked.finish(self._exit_code)
        except TimeoutError:
            reasons.append(f"the upload was still going after {patience:g} seconds")
        logged, status = _read_losses(log)
        if not (lost := lost | logged) and not reasons:
            self.place = url
            return None
        reasons += [f"the server answered {status}"] if status else []
        parts = " and ".join(sorted(lost)) or "data"
        why = ", and ".join(dict.fromkeys(reasons)) or f"see {log}"
        return f"W&B did not get all of the run's {parts}: {why}."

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
    logged = Future[object]()

    def log() -> None:
        try:
            logged.set_result(tracked.log_artifact(artifact))
        except Exception as error:
            logged.set_exception(error)

    # Before it queues the upload, W&B asks the server questions that a run's timeouts do not cover.
    threading.Thread(target=log, daemon=True).start()
    if not wait([logged], None if tracked.offline else ARTIFACT_SECONDS).done:
        raise TimeoutError(f"the artifact was not accepted in {ARTIFACT_SECONDS:g} seconds")
    logged.result()


def _read_losses(log: Path) -> tuple[set[str], int | None]:
    """What W&B's core gave up sending, and the last HTTP error. Only its log tells of a refusal."""
    lost, status = set(), None
    for line in log.read_bytes().split(b"\n")[:-1]:  # The last may be half written.
        entry = json.loads(line)
        if isinstance(entry.get("status"), int) and entry["status"] >= 400:
            status = entry["status"]
        if entry["level"] == "ERROR+4":  # The core's level for a fatal end of the metrics' stream.
            lost.add("metrics")
        elif entry["level"] == "ERROR":
            refused = entry.get("status") in (401, 403) and entry["url"].endswith("/graphql")
            if refused or "task" in entry or "artifactID" in entry:
                lost.add("files")
    return lost, status


def _first_line(error: Exception) -> str:
    """W&B's further lines give advice on calling it from Python."""
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
