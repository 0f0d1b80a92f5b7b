"""Training runs as a sweep's cells."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cirl_agents.errors import ConvergenceError, RunWarning
from cirl_agents.runs import metrics
from cirl_agents.runs.reporting.events import Ended, Started, Stepped
from cirl_agents.runs.reporting.tracking import Tracker
from cirl_agents.runs.settings import TrainConfig, as_flag
from cirl_agents.runs.storage.folder import load_run
from cirl_agents.runs.train import train
from cirl_agents.sweeps.store import Cell
from cirl_agents.sweeps.worker import INPUTS
from cirl_envs.errors import CirlError, reworded

NAME_OR_FILE = ("env", "features")
WANDB_PLACE_FILE = "wandb.txt"  # In a cell that was published: where W&B has it.


def as_config(settings: Mapping[str, Any]) -> TrainConfig:
    """`settings`, in which every file is a `Path`, as a run takes them."""
    names = {name: str(settings[name]) for name in NAME_OR_FILE if name in settings}
    return TrainConfig(**{**settings, **names})


def train_cell(modules: tuple[ModuleType, ...] = (), **settings: Any) -> metrics.Metrics:
    """Make the current folder a run's, and return its summary less the time that it took.

    `modules` are those that the settings name. As an argument, they are tracked and sent as code.
    """
    try:
        with warnings.catch_warnings(record=True):  # They are issued below, from the run's record.
            run = train(replace(as_config(settings), out=Path("run")))
    except CirlError as error:
        error.args = (reworded(error, as_flag),)
        raise
    for note in run.warnings:
        RunWarning._issue(note, subject=note)
    if run.status != "finished":
        reason = run.warnings[-1] if run.status == "unconverged" else "The run was interrupted."
        raise ConvergenceError(reason)
    for file in run.path.iterdir():
        file.rename(file.name)
    return {name: value for name, value in run.summary.items() if name != metrics.SECONDS}


def publish_cell(cell: Cell, name: str, options: Mapping[str, str | None]) -> str | None:
    """Send a finished cell to W&B under `name`, unless that was done, and say where it is there.

    `options` are the wandb settings of `TrainConfig`. The caller does this, not the worker, so a
    cluster needs no login.
    """
    if cell.folder is None or (options["wandb"] or os.environ.get("WANDB_MODE")) == "disabled":
        return None
    if (place_file := cell.folder / WANDB_PLACE_FILE).exists():
        return place_file.read_text(encoding="utf-8")
    run = load_run(cell.folder)
    # Show the input files by the user's paths, not by those of the worker's copies.
    files = {k: x for k, x in cell.settings.items() if str(run.config[k]).startswith(INPUTS)}
    config = run.config | files | {"out": str(cell.folder), **options}
    with Tracker(name) as tracker:
        tracker(Started(run.path, config))
        for point in run.curves:
            tracker(Stepped(point, charted=True))
        tracker(Ended(run.status))
    if tracker.place is not None:
        place_file.write_text(tracker.place, encoding="utf-8")
    return tracker.place
