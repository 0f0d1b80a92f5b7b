"""`cirl dashboard`: the W&B workspace."""

from dataclasses import dataclass

from cirl_agents.cli import terminal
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


def run(given: Arguments) -> int:
    """List, and save if asked."""
    from cirl_agents.runs.environments import load_model
    from cirl_agents.runs.reporting.dashboard import panels, save_workspace
    from cirl_agents.runs.reporting.tracking import project_name

    names = load_model(given.env, discount=0).constraint_names
    for section, shown in panels(names).items():
        terminal.line(section)
        for panel in shown:
            terminal.line(f"  {panel.title}: {', '.join(panel.names)}")
    terminal.line()
    if given.entity is None:
        terminal.line("Nothing was saved. Add --entity USER_OR_TEAM to save this view in W&B.")
        return 0
    terminal.tracked_at(save_workspace(given.entity, project_name(given.wandb_project), names))
    return 0
