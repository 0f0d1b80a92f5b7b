"""The verdicts as DataFrames and as charts. Each chart has the whole verdict under it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.analysis.cautions import SETTLED
from cirl_agents.analysis.evidence import Evidence
from cirl_agents.analysis.ranges import weight_ranges
from cirl_envs.charts import caption, draw_rows, words_alone
from cirl_envs.display import Part, doubt_lines, leading, left_out

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def doubts_of(evidence: Evidence) -> tuple[str, ...]:
    """What a verdict says among its last lines, but a glance must not miss."""
    return () if evidence.converged else ("The fit behind this verdict did not converge.",)


def verdict_lines(found: Any) -> Iterator[Part]:
    """The summary of either verdict."""
    yield from doubt_lines(found._doubts)
    yield from found.verdict.splitlines()


def identifiability_table(found: Any, *, ranges: bool) -> "pd.DataFrame":
    """The `table` of an `Identifiability`. The `ranges` take two linear programs a direction."""
    import pandas as pd

    table = pd.DataFrame(np.nan, pd.Index([], name="feature"), ["weight", "low", "high"])
    if (fitting := found._fitting) is None:
        return table.assign(status="")
    evidence = fitting.evidence
    table = table.reindex(pd.Index(evidence.rewards.names, name="feature"))
    if evidence.parameters is not None:
        table["weight"] = evidence.parameters[: len(table)]
        if ranges:
            table[["low", "high"]] = found.weight_ranges
    return table.assign(status=found._statuses)


def draw_identifiability(found: Any, ax: "Axes | None") -> "Axes":
    """The range of each weight, with the open ones first if not all can be shown."""
    table, lines = identifiability_table(found, ranges=False), found.verdict.splitlines()
    if table["weight"].isna().all():
        why = ["With no expert there are no weights to draw."] * bool(len(table))
        return caption(words_alone(ax, "Identifiability", lines + why), found._doubts)
    rows = leading(~table["status"].isin(SETTLED), table["weight"].abs())
    shown, ends = table.iloc[rows], weight_ranges(found._fitting, rows)[rows]
    ax = draw_rows(
        ax,
        [*shown.index],
        {"one reward that fits": shown["weight"]},
        ("all that fit", ends),
        [*shown["status"]],
        title="Which weights does the behaviour settle?",
        measure="Weight",
    )
    return caption(ax, found._doubts, [*lines, *left_out(len(rows), len(table), "weights")])


def witness_table(found: Any) -> "pd.DataFrame":
    """The `table` of a `Transferability`."""
    import pandas as pd

    weights = np.zeros((0, 2)) if found.witness is None else found.witness.weights.T
    names = pd.Index(found._names or range(len(weights)), name="feature")[: len(weights)]
    return pd.DataFrame(weights, names, ["first", "second"])


def draw_transferability(found: Any, ax: "Axes | None") -> "Axes":
    """The two rewards of the witness, on the weights in which they differ most."""
    table, lines = witness_table(found), found.verdict.splitlines()
    if found.witness is None:
        why = "No two rewards were found that behave differently, so there are none to draw."
        return caption(words_alone(ax, "Transferability", [*lines, why]), found._doubts)
    shown = table.iloc[leading((table["first"] - table["second"]).abs())]
    points = {f"{name} reward": shown[name] for name in shown.columns}
    title = "Two rewards that fit, and differ in the new model"
    ax = draw_rows(ax, [*shown.index], points, title=title, measure="Weight")
    return caption(ax, found._doubts, [*lines, *left_out(len(shown), len(table), "weights")])
