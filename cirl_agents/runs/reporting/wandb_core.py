"""The process, wandb-core, that does W&B's sending: starting it, ending it, and reading its log."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cirl_agents.errors import RunWarning

PARTS = ("files", "metrics")  # of a run


def choose_mode(asked: str | None) -> str:
    """Start the core in a mode that needs no prompt: offline, for a user with no login."""
    asked = asked or os.environ.get("WANDB_MODE") or None
    if asked == "disabled":
        return asked
    os.environ.update(error_reporting())  # The core reads it before the mode is known.
    os.environ.pop("WANDB_SERVICE", None)  # It names a parent's core, which is not ours to end.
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


def restart_core(mode: str) -> None:
    """Drop all that the core is sending, unless a run of the user's own is open in it.

    W&B has no public way to do this. Its timeouts leave out some requests, and it waits for those
    in `log_artifact`, in `finish` and again when Python exits.
    """
    import wandb

    if wandb.run is None and (core := wandb.setup().assert_service()._proc) is not None:
        core._process.kill()
        core.join()
        with suppress(Exception, SystemExit):  # It objects to the core's death.
            wandb.teardown()
        choose_mode(mode)


def read_losses(log: Path) -> tuple[set[str], int | None]:
    """What the core gave up sending, and the last HTTP error. Only its log tells of a refusal."""
    try:  # The last line may be half written.
        entries = [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
    except (OSError, ValueError):
        return set(PARTS), None
    lost, status = set(), None
    for entry in entries:
        if isinstance(entry.get("status"), int) and entry["status"] >= 400:
            status = entry["status"]  # No loss yet, since the request may be tried again.
        elif entry["level"] == "ERROR+4":  # The core's level for a fatal end of the metrics.
            lost.add("metrics")
        elif entry["level"] == "ERROR" and (status or "task" in entry or "artifactID" in entry):
            lost.add("files")
    return lost, status
