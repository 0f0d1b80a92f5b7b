"""The W&B workspace, as code."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cirl_agents.runs import metrics
from cirl_agents.runs.reporting.wandb_core import choose_mode
from cirl_envs.errors import InputError, needing_extra


@dataclass(frozen=True)
class Panel:
    """One chart. A name that ends in "/" stands for all the metrics under it."""

    title: str
    names: tuple[str, ...]
    kind: Literal["lines", "log lines", "bars", "pictures"] = "lines"
    x: str = metrics.STEP


def panels(constraint_names: Sequence[str]) -> dict[str, list[Panel]]:
    """The charts of each section, for a model with these constraints."""
    costs = (metrics.COST, metrics.BUDGET, metrics.ESTIMATED + metrics.COST)
    sections = {
        "Return": [
            Panel("Return", (metrics.RETURN, metrics.ESTIMATED + metrics.RETURN)),
            Panel("Return over time", (metrics.RETURN,), x=metrics.SECONDS),
            Panel("Objective", (metrics.OBJECTIVE,)),
            Panel("Share of the optimum", (metrics.SHARE,), "bars"),
        ],
        "Budgets": [
            *(
                Panel(f"Cost {name} against its budget", tuple(x + name for x in costs))
                for name in constraint_names
            ),
            Panel("Multipliers", (metrics.MULTIPLIER,)),
        ],
        "Convergence": [
            Panel("Residuals", (metrics.RESIDUAL,), "log lines"),
            Panel("Gap of a fit from samples", (metrics.GAP,)),
        ],
        "Learned reward": [
            Panel("Reward error", (metrics.REWARD_ERROR,)),
            Panel("Occupancy error", (metrics.OCCUPANCY_ERROR,), "log lines"),
            Panel("Weights", (metrics.WEIGHT,)),
            Panel(
                "Occupancy error with and without budgets",
                (metrics.OCCUPANCY_ERROR, metrics.UNCONSTRAINED + metrics.OCCUPANCY_ERROR),
                "bars",
            ),
        ],
        "Pictures": [Panel("Reward, policy and hazards", (metrics.PICTURE,), "pictures")],
    }
    return {name: x for name, x in sections.items() if constraint_names or name != "Budgets"}


def workspace(entity: str, project: str, constraint_names: Sequence[str]) -> Any:
    """The `wandb_workspaces` object. Nothing is sent until its `save` is called."""
    # The package warns of deprecations in its own code.
    quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
    with needing_extra("dashboard", "A dashboard"), quiet:
        import wandb_workspaces.reports.v2.interface as charts
        import wandb_workspaces.workspaces as views

    def chart(panel: Panel) -> Any:
        names: list[Any] = list(panel.names)
        if panel.kind == "pictures":
            return charts.MediaBrowser(title=panel.title, media_keys=names)
        if panel.kind == "bars":
            return charts.BarPlot(title=panel.title, metrics=names)
        family = names[0].endswith("/")
        return charts.LinePlot(
            title=panel.title,
            x=panel.x,
            y=[] if family else names,
            metric_regex=f"^{names[0]}" if family else None,
            log_y=panel.kind == "log lines",
        )

    sections = [
        views.Section(name=name, panels=list(map(chart, shown)), is_open=True)
        for name, shown in panels(constraint_names).items()
    ]
    return views.Workspace(entity=entity, project=project, name="cirl", sections=sections)


def save_workspace(entity: str, project: str, constraint_names: Sequence[str]) -> str:
    """Add the workspace to a W&B project as a saved view, and return its URL. Never prompts."""
    mode = choose_mode(None)
    view = workspace(entity, project, constraint_names)
    if mode in ("offline", "disabled"):
        raise InputError(
            "Saving a dashboard needs W&B's server: run `wandb login`, and leave offline mode. "
            "Without --entity the panels are only listed."
        )
    try:
        return str(view.save().url)
    except Exception as error:
        raise InputError(f"W&B did not save the dashboard in {entity}/{project}: {error}") from None
