"""The listener that fills a run's folder. It writes each outcome at once, so a stop loses none."""

import shutil
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from cirl_agents.data.files import save_demonstrations
from cirl_agents.data.tables.writing import write_rows, write_table
from cirl_agents.learners.files import save_learned
from cirl_agents.runs.reporting.events import (
    Ended,
    Entered,
    Event,
    Found,
    Measured,
    Produced,
    Started,
    Stepped,
    Warned,
)
from cirl_agents.runs.reporting.pictures import save_picture
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.storage import folder, records
from cirl_agents.runs.storage.results import save_result
from cirl_agents.runs.storage.routes import save_routes
from cirl_agents.runs.storage.tasks import save_tasks
from cirl_agents.runs.storage.weights import save_uncertainty
from cirl_envs.errors import InputError
from cirl_envs.files import save_cmdp
from cirl_envs.storage import writing_to


class Recorder:
    """Writes to a folder that this process alone has claimed. It is "running" until the end."""

    path: Path

    def __init__(self) -> None:
        self.has_result = False
        self._record: dict[str, Any] = {"format": folder.FORMAT, "version": 1}
        self._record |= {"summary": {}, "warnings": [], "warning_kinds": [], "verdict": None}
        self._record["findings"] = {}

    def claim(self, config: TrainConfig, coverage: str | None, **layout: Any) -> Started:
        """Take `config.out`, or else a new folder under runs/. `layout` is from `layout_of`."""
        now, settings = datetime.now().astimezone(), records.plain(asdict(config))
        self._record |= {"started": now.isoformat(timespec="seconds"), "config": settings}
        self._record |= {"versions": records.package_versions(), "coverage": coverage} | layout
        if config.out is None:
            stem = f"{now:%Y-%m-%d-%H%M%S}-{config.task}"
            paths = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
            next(filter(self._claimed, paths))
        elif not self._claimed(config.out):
            raise InputError(
                f"{config.out} already exists and is not an empty folder. A run never overwrites "
                "anything: give another --out."
            )
        return Started(self.path, settings | {"budgets": list(config.budgets or ())})

    def release(self) -> None:
        """Undo the claim, so that a corrected command can use the same folder."""
        shutil.rmtree(self.path / "wandb", ignore_errors=True)
        for name in folder.FILES:
            (self.path / name).unlink(missing_ok=True)
        if self._created and not any(self.path.iterdir()):
            self.path.rmdir()

    def __call__(self, event: Event) -> None:
        match event:
            case Entered(charted=True):
                (self.path / folder.CURVES).unlink(missing_ok=True)
            case Stepped(point, charted=True):
                with writing_to(path := self.path / folder.CURVES), path.open("ab") as file:
                    file.write(records.dumps(point).encode() + b"\n")
            case Produced(name, content):
                self._write(self.path / name, content)
                self.has_result |= name in (folder.RESULT, folder.AGENT)
            case Measured(found, verdict):
                self._record["summary"] |= found
                self._record |= {"verdict": asdict(verdict)} if verdict else {}
            case Found(name, finding):
                self._record["findings"][Path(name).stem] = finding.text
                if finding.table:
                    write_rows(finding.table, self.path / name)
            case Warned(text, kind):
                self._record["warnings"].append(text)
                self._record["warning_kinds"].append(kind)
            case Ended(status) if status is not None:
                records.write(self.path / folder.RECORD, self._record | {"status": status})

    def _write(self, path: Path, content: Any) -> None:
        writers: dict[str, Callable[[Any, Path], None]] = {
            folder.MODEL: save_cmdp,
            folder.DEMONSTRATIONS: save_demonstrations,
            folder.RESULT: partial(save_result, source=self._record["config"]["regularizer"]),
            folder.AGENT: save_learned,
            folder.SAMPLED_FIT: save_learned,
            folder.UNCERTAINTY: save_uncertainty,
            folder.TASKS: save_tasks,
            folder.ROUTES: save_routes,
            folder.WEIGHTS: write_table,
            folder.TASK_TABLE: write_rows,
            folder.FLOWS: write_table,
            folder.PICTURE: save_picture,
        }
        writers[path.name](content, path)

    def _claimed(self, path: Path) -> bool:
        """Creating the record is the atomic step: of several runs at once, one succeeds."""
        self._created = not path.exists()
        if folder.is_taken(path):
            return False
        path.mkdir(parents=True, exist_ok=True)
        try:
            (path / folder.RECORD).touch(exist_ok=False)
        except FileExistsError:
            return False
        self.path = path
        try:
            records.write(path / folder.RECORD, self._record | {"status": "running"})
        except BaseException:
            self.release()
            raise
        return True
