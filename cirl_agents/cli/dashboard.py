"""`cirl dashboard`: the W&B workspace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from cirl_agents.cli import flags, terminal
from cirl_agents.runs.settings import DEFAULT_ENV


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """List the dashboard's panels, and with --entity save them as a view of a W&B project."""

    entity: str | None = None
    """The W&B user or team that owns the project. Without one, nothing is saved."""
    wandb_project: str | None = None
    """By default WANDB_PROJECT, or else cirl."""
    env: str = DEFAULT_ENV
    """The model whose costs get a panel each: an id, a map, or a run's model.npz."""


def main(arguments: Sequence[str], prog: str) -> int:
    """List, and save if asked."""
    given = flags.parse(Arguments, arguments, prog)

    from cirl_agents.runs.inputs import load_model
    from cirl_agents.runs.reporting.dashboard import panels, save_workspace

    names = load_model(given.env).constraint_names
    for section, shown in panels(names).items():
        terminal.line(section)
        for panel in shown:
            terminal.line(f"  {panel.title}: {', '.join(panel.names)}")
    terminal.line()
    if given.entity is None:
        terminal.line("Nothing was saved. Add --entity USER_OR_TEAM to save this view in W&B.")
        return 0
    project = given.wandb_project or os.environ.get("WANDB_PROJECT") or "cirl"
    terminal.tracked_at(save_workspace(given.entity, project, names))
    return 0
