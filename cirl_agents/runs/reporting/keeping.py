"""Keeping what `evaluate` finds, beside a run and in W&B. What training stored is never touched."""

import os
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from cirl_agents.data.tables.writing import write_rows
from cirl_agents.errors import Remedy, RunWarning
from cirl_agents.learners.files import save_learned
from cirl_agents.runs.evaluate import Score
from cirl_agents.runs.findings import Finding
from cirl_agents.runs.reporting.events import Event, Found, Produced
from cirl_agents.runs.reporting.pictures import save_picture
from cirl_agents.runs.reporting.tracking import Tracker, attach
from cirl_agents.runs.settings import EvaluateConfig
from cirl_agents.runs.storage import records
from cirl_agents.runs.storage.folder import AGENT, Run, is_taken
from cirl_envs.errors import InputError

FORMAT = "cirl-evaluation"
EVALUATIONS = "evaluations"
RECORD = "evaluation.json"


class Keeper:
    """Listens for the tables and pictures of one evaluation, and then gives them a folder.

    Attributes:
        path: that folder, once it is written.
    """

    def __init__(self, run: Run, config: EvaluateConfig) -> None:
        if (out := config.out) is not None and is_taken(out):
            raise InputError(
                f"{out} already exists and is not an empty folder; give another --out."
            )
        self.path: Path | None = None
        self._run, self._config = run, config
        self._findings: dict[str, Finding] = {}
        self._pictures: dict[str, Any] = {}
        self._agents: dict[str, Any] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case Found(name, finding) if finding.table:
                self._findings[name] = finding
            case Produced(name, agent) if name == AGENT:
                self._agents[name] = agent
            case Produced(name, figure):
                self._pictures[name] = figure

    def save(self, score: Score) -> None:
        """Write the folder, if there is anything to keep. Only one that was asked for may fail."""
        config, run = self._config, self._run
        if not self._findings and config.out is None:
            return
        elsewhere = Remedy("to keep it, give {} a new folder", out=...)
        if config.out is None and run.findings is None:  # An earlier cirl's folder stays as it is.
            if self._pictures or config.wandb not in (None, "disabled"):
                RunWarning._issue(
                    f"Nothing is added to {run.path}, which an earlier cirl wrote.", elsewhere
                )
            return
        try:
            path = config.out or self._claimed()
            path.mkdir(parents=True, exist_ok=True)
            for name, finding in self._findings.items():
                write_rows(finding.table, path / name)
            for name, figure in self._pictures.items():
                save_picture(figure, path / name)
            for name, agent in self._agents.items():
                save_learned(agent, path / name)
            record = {"format": FORMAT, "version": 1, "config": self._settings}
            records.write(path / RECORD, record | {"score": asdict(score)})
        except OSError as error:
            if config.out is not None:
                raise
            RunWarning._issue(f"This evaluation is not kept in {run.path}: {error}.", elsewhere)
            return
        self.path = path

    def send(self, score: Score) -> str | None:
        """Log what was saved as a W&B run in the trained one's project, and give its place."""
        if (path := self.path) is None:
            return None

        def log(tracked: Any) -> None:
            import wandb

            shown: dict[str, Any] = {
                Path(x).stem + "/picture": wandb.Image(str(path / x)) for x in self._pictures
            }
            tracked.summary.update(score.metrics)
            for name, finding in self._findings.items():
                kind, rows = Path(name).stem, records.plain(finding.table)
                shown[f"{kind}/table"] = wandb.Table([*rows[0]], [[*row.values()] for row in rows])
                tracked.summary.update(finding.metrics | {f"{kind}/text": finding.text})
            tracked.log(shown)
            files = *self._findings, *self._pictures, *self._agents, RECORD
            attach(tracked, FORMAT, [path / x for x in files])

        settings = {x: self._run.config[x] for x in ("wandb_project", "wandb_group")}
        # A folder may be someone else's, so it can keep an evaluation back but never send it.
        held = self._run.config["wandb"] if self._run.config["wandb"] != "online" else None
        held = None if held == "offline" and os.environ.get("WANDB_MODE") == "disabled" else held
        settings["wandb"] = self._config.wandb or held
        with Tracker() as tracker:
            name = f"{self._run.path.resolve().name} evaluation {path.name}"
            tracker.open(path, self._settings | settings, "evaluate", name)
            tracker.do(log)
        return tracker.place

    @property
    def _settings(self) -> dict[str, Any]:
        return dict(records.plain(asdict(self._config) | {"run": self._run.path}))

    def _claimed(self) -> Path:
        """Making the folder is the atomic step: of several evaluations at once, one succeeds."""
        (parent := self._run.path / EVALUATIONS).mkdir(exist_ok=True)
        for number in count(1):
            with suppress(FileExistsError):
                (path := parent / str(number)).mkdir()
                break
        return path
