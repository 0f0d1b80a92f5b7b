"""Sends a run to Weights & Biases, from its folder, so that a failure there loses nothing."""

import math
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cirl_agents.runs import metrics
from cirl_agents.runs.storage.folder import FILES, FORMAT, PICTURE, Run


def publish(run: Run) -> str | None:
    """Log the configuration, curves, picture, summary and files of `run`, as `send` does."""

    def log(tracked: Any) -> None:
        import wandb

        tracked.define_metric("*", step_metric=metrics.STEP)
        for point in run.curves:
            tracked.log({name: value for name, value in point.items() if math.isfinite(value)})
        drawn = run.path / PICTURE
        picture = {metrics.PICTURE: wandb.Image(str(drawn))} if drawn.exists() else {}
        # A W&B sweep looks for its metric among the logged ones, so the final figures are too.
        last = run.curves[-1] if run.curves else {}
        final = {k: x for k, x in run.summary.items() if k not in last and math.isfinite(x)}
        if final or picture:
            tracked.log(final | picture)
        tracked.summary.update(run.summary | {"status": run.status, "warnings": list(run.warnings)})
        if run.verdict is not None:
            tracked.summary.update({f"verdict/{k}": x for k, x in asdict(run.verdict).items()})
        if run.coverage is not None:
            tracked.summary["coverage"] = run.coverage
        attach(tracked, FORMAT, [run.path / name for name in FILES if (run.path / name).exists()])

    return send(run.path, run.config, run.config["task"], log)


def attach(tracked: Any, kind: str, files: Iterable[Path]) -> None:
    """Log `files` as one artifact of this type."""
    import wandb

    artifact = wandb.Artifact(f"run-{tracked.id}", type=kind)
    for file in files:
        # The files never change, so W&B need not keep copies of them elsewhere.
        artifact.add_file(str(file.resolve()), policy="immutable", skip_cache=True)
    tracked.log_artifact(artifact)


def send(path: Path, config: dict[str, Any], job: str, log: Callable[[Any], None]) -> str | None:
    """Open a W&B run for the folder `path`, and have `log` fill it. Never prompts.

    Returns the run's URL, or offline the folder to give to `wandb sync`. Returns None if W&B is
    disabled, or if it failed, which is a warning.
    """
    if (config["wandb"] or os.environ.get("WANDB_MODE")) == "disabled":
        return None
    try:
        return _send(path.resolve(), config, job, log)
    except Exception as error:
        warnings.warn(f"W&B failed, but the run is safe in {path}. {error}", stacklevel=2)
        return None


def _send(path: Path, config: dict[str, Any], job: str, log: Callable[[Any], None]) -> str | None:
    import wandb

    asked = config["wandb"] or os.environ.get("WANDB_MODE") or None
    settings: dict[str, Any] = {"silent": True, "console": "off", "symlink": False}
    settings |= {"x_disable_stats": True} | ({} if asked is None else {"mode": asked})
    mode: Any = wandb.setup(wandb.Settings(**settings)).settings.mode
    if mode == "disabled":
        return None
    if mode not in ("offline", "dryrun") and not wandb.login(prompt=False, verify=False):
        if asked is not None:
            warnings.warn("W&B logs offline, since you have not run `wandb login`.", stacklevel=3)
        mode = "offline"
    with wandb.init(
        project=config["wandb_project"] or os.environ.get("WANDB_PROJECT") or "cirl",
        name=os.environ.get("WANDB_NAME") or path.name,
        group=config.get("wandb_group"),
        job_type=job,
        config=config,
        dir=os.environ.get("WANDB_DIR") or path,
        mode=mode,
        reinit="create_new",
    ) as tracked:
        log(tracked)
        return os.path.dirname(tracked.dir) if tracked.offline else tracked.url
