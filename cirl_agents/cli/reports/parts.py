"""The labels and tables that a run's report and a score's share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cirl_agents.cli.terminal import line, paragraph, sentences, table
from cirl_agents.irl.agreement.result import LEVEL, outcome_of
from cirl_agents.runs import metrics
from cirl_agents.runs.known import is_partly_known

MAX_WEIGHTS = 25
SHOWN_OF_MANY = 10
SHOWN_COSTS = 2  # in the table of tasks

ERRORS = {
    metrics.OCCUPANCY_ERROR: "Occupancy error Δμ (0 to 2)",
    metrics.OBJECTIVE_GAP: "Objective gap ΔJ",
}
GRADES = {
    metrics.OPTIMAL + metrics.RETURN: "Return of the optimal policy",
    metrics.SHARE: "Share of the optimal objective",
}


def return_labels(config: Mapping[str, Any]) -> dict[str, str]:
    """For the returns of a run with these settings."""
    own = "offset alone" if is_partly_known(config) else "true reward"
    return {metrics.RETURN: f"Return, {own}", metrics.LEARNED_RETURN: "Return, learned reward"}


def report_verdict(text: str) -> None:
    report_finding("Verdict", text, sentences)


def report_finding(label: str, text: str, show: Callable[[str], None] = line) -> None:
    """One of several lines may hold a table, and by default is left unbroken."""
    several = "\n" in text
    paragraph(label, "" if several else text)
    if several:
        show(text)


def report_tasks(rows: Sequence[Mapping[str, Any]], which: str) -> None:
    """The first few `rows`, in as many columns as a terminal holds."""
    labels = {"task": "Task", "episodes": "Episodes"}
    if metrics.LOG_LIKELIHOOD in rows[0]:
        labels[metrics.LOG_LIKELIHOOD] = "Log-likelihood"
    else:
        labels[metrics.LEARNED_RETURN] = "Learned return"
    for name in [*metrics.under(metrics.COST, rows[0])][:SHOWN_COSTS]:
        labels[metrics.COST + name] = f"Cost {name}"
        if any(row.get(metrics.BUDGET + name, np.inf) < np.inf for row in rows):
            labels[metrics.BUDGET + name] = "Budget"
    shown = rows[:SHOWN_OF_MANY]
    table(
        [*labels.values(), ""],
        ([*(row[x] for x in labels), "BROKEN" * bool(row["broken_budgets"])] for row in shown),
    )
    if len(shown) < len(rows):
        line(f"These are the {len(shown)} of {len(rows):,} tasks {which}.")


def report_agreement(figures: Mapping[str, float], *, brief: bool = False) -> None:
    """The log beside the fit, if the `figures` have it. A `brief` pass goes without a table."""
    if metrics.P_VALUE not in figures:
        return
    if brief and figures[metrics.P_VALUE] > LEVEL:
        sentences("The test of fit passes: these features and budgets can explain the episodes.")
        return
    rows = []
    for name, logged in metrics.under(metrics.LOGGED, figures).items():
        error, fitted = figures.get(metrics.LOGGED_ERROR + name), figures[metrics.FITTED + name]
        if (
            (cost := name.removeprefix(metrics.COST)) != name
            or error
            or not np.isclose(logged, fitted)
        ):
            label = "Steps" if cost == name else f"Cost {cost}"
            rows.append(
                [label, f"{logged:.4g}" + (f" ± {error:.2g}" if error else ""), f"{fitted:.4g}"]
            )
    if rows:
        table(["An episode like the log's", "Logged", "Fitted"], rows)
    line(outcome_of(figures[metrics.P_VALUE]))
