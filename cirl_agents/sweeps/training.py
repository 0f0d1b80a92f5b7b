"""Training runs as a sweep's cells."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cirl_agents.errors import ConvergenceError, RunWarning
from cirl_agents.runs import metrics
from cirl_agents.runs.settings import TrainConfig, as_flag
from cirl_agents.runs.train import train
from cirl_envs.errors import CirlError, reworded

NAME_OR_FILE = ("env", "features", "offset", "candidates")


def as_config(settings: Mapping[str, Any]) -> TrainConfig:
    """`settings`, in which every file is a `Path`, as a run takes them."""
    names = {name: str(settings[name]) for name in NAME_OR_FILE if name in settings}
    agent = {"expert": Path(settings["expert"])} if settings.get("expert") else {}
    return TrainConfig(**{**settings, **names, **agent})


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
    doubts = () if run.result is None else run.result.doubts
    for note in dict.fromkeys([*run.warnings, *doubts]):  # Not every doubt is also a warning.
        RunWarning._issue(note, subject=note)
    if run.status != "finished":
        reason = run.warnings[-1] if run.status == "unconverged" else "The run was interrupted."
        raise ConvergenceError(reason)
    for file in run.path.iterdir():
        file.rename(file.name)
    found = {name: value for name, value in run.summary.items() if name != metrics.SECONDS}
    for kind in ("", metrics.REAL):  # The seeds that keep a budget count in its excess's quantiles.
        for name in metrics.under(kind + metrics.COST, run.summary):
            found.setdefault(kind + metrics.EXCESS + name, 0.0)
    return found
