"""Sending a sweep's training runs to W&B. The caller does it, so a cluster needs no login."""

import hashlib
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Self

from cirl_agents.errors import Remedy, RunWarning
from cirl_agents.runs.reporting.sending import Sender
from cirl_agents.runs.reporting.tracking import init_arguments, log_stored_run, warn_of_failure
from cirl_agents.runs.reporting.wandb_core import choose_mode
from cirl_agents.runs.storage.folder import RECORD, load_run
from cirl_agents.sweeps.processes import OF_ONE_RUN
from cirl_agents.sweeps.store import CELLS, Cell
from cirl_agents.sweeps.worker import INPUTS
from cirl_envs.errors import Message

PLACE_FILE = "wandb.txt"  # In a cell that was published: its URL, or its offline run's folder.

# Once a failed upload and the offline copies after it have held a sweep up for so long, no further
# copy is begun. The last one and the process's exit then fit in 30 seconds.
COPYING_SECONDS = 25.0


class Publisher:
    """Sends cells in turn from a thread. After a failure it leaves the server alone.

    `options` are the wandb settings of `TrainConfig`. Leaving its `with` block drops the cells
    whose turn has not come, and warns of a failure. The next sweep in `out` sends what is missing.
    """

    def __init__(self, out: Path, options: Mapping[str, str | None]) -> None:
        self._out, self._options, self._thread = out, options, ThreadPoolExecutor(1)
        self._mode: str | None = None
        self._sender: Sender | None = None
        self._trouble: Message | None = None  # the first failure
        self._added = self._uploaded = self._offline = 0
        self._project_url: str | None = None
        self._last_try, self._waiting_since = 0.0, math.inf

    def __enter__(self) -> Self:
        self._hidden = {name: os.environ.pop(name) for name in OF_ONE_RUN if name in os.environ}
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._sender is not None:
            self._sender.stop_waiting()
        self._thread.shutdown()
        os.environ.update(self._hidden)
        if self._trouble is not None:
            remedies = [Remedy("run the sweep again to send them"), *self._trouble.remedies]
            if self._offline:
                remedies.insert(1, Remedy(f"`wandb sync` the {self._offline:,} kept offline"))
            RunWarning._issue(
                f"{self._added - self._uploaded:,} of {self._added:,} cells were not uploaded. "
                f"The first was {self._trouble.problem}",
                *remedies,
            )

    def add(self, cell: Cell, name: str) -> None:
        """Queue a cell to be sent under `name`, unless it failed."""
        if self._mode is None:
            try:
                self._mode = choose_mode(self._options["wandb"])
            except Exception as error:
                self._mode = "disabled"
                warn_of_failure(self._out, error)
        if cell.folder is not None and self._mode != "disabled":
            self._added += 1
            self._thread.submit(self._publish, cell, cell.folder.resolve(), name)

    def wait(self) -> list[str | None]:
        """Wait for all cells, and return the project's URL and the offline runs' pattern."""
        self._waiting_since = monotonic()
        self._thread.submit(lambda: None).result()  # A join that Ctrl-C breaks cannot be repeated.
        home = Path(os.environ.get("WANDB_DIR") or self._out / CELLS / "*")
        return [self._project_url, str(home / "wandb" / "offline-run-*") if self._offline else None]

    def _publish(self, cell: Cell, folder: Path, name: str) -> None:
        """Send a cell if W&B lacks it, and count it."""
        try:
            place = _stored_place(folder)
            if not _is_uploaded(place):
                place = self._send(cell, folder, name, copy=place) or place
        except Exception as error:
            self._trouble = self._trouble or Message(f"{name}. {error}")
            return
        if _is_uploaded(place):
            self._uploaded += 1
        elif place:
            self._offline += 1
        if place.startswith("http"):
            self._project_url = place.rpartition("/runs/")[0]

    def _send(self, cell: Cell, folder: Path, name: str, copy: str) -> str | None:
        """The cell's new place, if it gets one. `copy` is its offline run, or empty."""
        mode = "offline" if self._trouble else str(self._mode)
        if self._trouble is None:
            self._last_try = monotonic()
        elif monotonic() - max(self._last_try, self._waiting_since) > COPYING_SECONDS:
            return None
        if copy and mode == "offline":
            return None

        stored = load_run(folder).config
        # Show the input files by the user's paths, not by those of the worker's copies.
        files = {k: x for k, x in cell.settings.items() if str(stored[k]).startswith(INPUTS)}
        config = stored | files | {"out": str(cell.folder), **self._options}
        # The record holds settings and times, so each cell has one id however often it is sent.
        run_id = hashlib.sha256((folder / RECORD).read_bytes()).hexdigest()[:12]
        arguments = init_arguments(folder, config, stored["task"], name, run_id)
        self._sender = sender = Sender(mode, arguments)
        sender.do(lambda tracked: log_stored_run(tracked, folder))
        sender.close(0)
        if sender.shortfall is not None:
            self._trouble = Message(
                f"{name}. {sender.shortfall.problem}", *sender.shortfall.remedies
            )
            if not copy:
                sender.copy_offline()
        if sender.place is not None:
            (folder / PLACE_FILE).write_text(sender.place, encoding="utf-8")
            if copy:  # W&B's own mark, with which `wandb sync` passes over the copy.
                Path(copy, f"run-{run_id}.wandb.synced").touch()
        return sender.place


def _stored_place(folder: Path) -> str:
    """A cell's URL, or its offline run, which may have moved with the sweep. Or else empty."""
    file = folder / PLACE_FILE
    place = file.read_text(encoding="utf-8") if file.exists() else ""
    if not place or place.startswith("http"):
        return place
    copies = (folder / "wandb" / Path(place).name, Path(place))
    return next((str(copy) for copy in copies if copy.is_dir()), "")


def _is_uploaded(place: str) -> bool:
    return place.startswith("http") or (bool(place) and any(Path(place).glob("*.wandb.synced")))
