"""Sends a run to Weights & Biases, from its folder, so that a failure there loses nothing."""

import math
import os
import warnings
from typing import Any

from cirl_agents.runs import metrics
from cirl_agents.runs.folder import FILES, PICTURE, Run


def publish(run: Run) -> str | None:
    """Log the configuration, curves, picture, summary and files of `run`. Never prompts.

    Returns the run's URL, or offline the folder to give to `wandb sync`. Returns None if W&B is
    disabled, or if it failed, which is a warning.
    """
    mode = run.config["wandb"] or os.environ.get("WANDB_MODE") or None
    if mode == "disabled":
        return None
    try:
        return _log(run, mode)
    except Exception as error:
        warnings.warn(f"W&B failed, but the run is safe in {run.path}. {error}", stacklevel=2)
        return None


def _log(run: Run, asked: str | None) -> str | None:
    import wandb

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
        project=run.config["wandb_project"] or os.environ.get("WANDB_PROJECT") or "cirl",
        name=os.environ.get("WANDB_NAME") or run.path.resolve().name,
        job_type=run.config["task"],
        config=run.config,
        dir=os.environ.get("WANDB_DIR") or run.path.resolve(),
        mode=mode,
        reinit="create_new",
    ) as tracked:
        tracked.define_metric("*", step_metric=metrics.STEP)
        for point in run.curves:
            tracked.log({name: value for name, value in point.items() if math.isfinite(value)})
        if (run.path / PICTURE).exists():
            tracked.log({"picture": wandb.Image(str(run.path / PICTURE))})
        tracked.summary.update(run.summary | {"status": run.status, "warnings": list(run.warnings)})
        artifact = wandb.Artifact(f"run-{tracked.id}", type="cirl-run")
        for file in (run.path.resolve() / name for name in FILES):
            if file.exists():
                # The files never change, so W&B need not keep copies of them elsewhere.
                artifact.add_file(str(file), policy="immutable", skip_cache=True)
        tracked.log_artifact(artifact)
        return os.path.dirname(tracked.dir) if tracked.offline else tracked.url
