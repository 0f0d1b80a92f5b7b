"""Sending a sweep's training runs to W&B. The caller does it, so a cluster needs no login."""

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from cirl_agents.errors import RunWarning
from cirl_agents.runs.reporting.sending import Sender, choose_mode, new_run_id
from cirl_agents.runs.reporting.tracking import init_arguments, log_stored_run, warn_of_failure
from cirl_agents.runs.storage.folder import load_run
from cirl_agents.sweeps.store import CELLS, Cell
from cirl_agents.sweeps.worker import INPUTS

PLACE_FILE = "wandb.txt"  # In a cell that was published: its URL, or its offline run's folder.


class Publisher:
    """Sends cells in turn from a thread. Once the server falls short, the rest are kept offline.

    `options` are the wandb settings of `TrainConfig`. Leaving its `with` block drops the cells
    whose turn has not come, and the next sweep in the folder `out` sends them.
    """

    def __init__(self, out: Path, options: Mapping[str, str | None]) -> None:
        self._out, self._options = out, options
        self._thread, self._places = ThreadPoolExecutor(1), list[Future[str | None]]()
        self._mode: str | None = None
        self._shortfall: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def add(self, cell: Cell, name: str) -> None:
        """Queue a cell to be sent under `name`, unless it failed."""
        if self._mode is None:
            try:
                self._mode = choose_mode(self._options["wandb"])
            except Exception as error:
                self._mode = "disabled"
                warn_of_failure(self._out, error)
        if cell.folder is not None and self._mode != "disabled":
            self._places.append(self._thread.submit(self._publish, cell, cell.folder, name))

    def wait(self) -> list[str]:
        """Warn of what was not sent, and return the project's URL and the offline runs' pattern."""
        places = []
        for future in self._places:
            try:
                places.append(future.result())
            except Exception as error:
                warn_of_failure(self._out, error)
        urls = [place for place in places if place and place.startswith("http")]
        offline = len(places) - len(urls) - places.count(None)
        if self._shortfall is not None:
            RunWarning._issue(
                f"{offline:,} of {len(self._places):,} cells were not uploaded, and are kept "
                f"offline. Run the sweep again to send them, or use `wandb sync`. {self._shortfall}"
            )
        found = [url.rpartition("/runs/")[0] for url in urls[-1:]]
        if offline:
            home = Path(os.environ.get("WANDB_DIR") or self._out / CELLS / "*")
            found.append(str(home / "wandb" / "offline-run-*"))
        return found

    def _publish(self, cell: Cell, folder: Path, name: str) -> str | None:
        """Send a cell if W&B lacks it, and return its place; None if `wandb sync` has sent it."""
        place_file, folder = folder / PLACE_FILE, folder.resolve()
        earlier = place_file.read_text(encoding="utf-8") if place_file.exists() else ""
        if earlier.startswith("http"):
            return earlier
        # An offline run's folder ends with its id. Keeping the id keeps the cell one run in W&B.
        run_id = earlier.rpartition("-")[2] or new_run_id()
        synced = Path(earlier, f"run-{run_id}.wandb.synced")
        has_copy = bool(earlier) and Path(earlier).is_dir()
        mode = "offline" if self._shortfall else str(self._mode)
        if synced.exists():
            return None
        if has_copy and mode == "offline":
            return earlier

        stored = load_run(folder).config
        # Show the input files by the user's paths, not by those of the worker's copies.
        files = {k: x for k, x in cell.settings.items() if str(stored[k]).startswith(INPUTS)}
        config = stored | files | {"out": str(cell.folder), **self._options}
        arguments = init_arguments(folder, config, config["task"], name, run_id)
        sender = Sender(mode, arguments, copy=not has_copy)
        sender.do(lambda tracked: log_stored_run(tracked, folder))
        sender.close(0)
        if sender.shortfall is not None:
            self._shortfall = f"The first was {name}. {sender.shortfall}"
        if sender.failure is not None:
            raise sender.failure
        if sender.place is None:
            return earlier
        place_file.write_text(sender.place, encoding="utf-8")
        if has_copy:
            synced.touch()  # W&B's own mark, so that `wandb sync` passes over the copy.
        return sender.place
