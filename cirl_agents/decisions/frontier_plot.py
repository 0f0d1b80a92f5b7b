"""The picture of a frontier."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from cirl_envs.arrays import Floats
from cirl_envs.charts import axis, caption, literal

if TYPE_CHECKING:
    import pandas as pd

MARGIN = 0.08  # of the height, above and below what is drawn
LEAST_MARGIN = 1e-3  # of the values, so that rounding does not fill the picture
MOST_BAND = 3.0  # of the curve's height: how far the axes reach to show a band


def draw(frontier: Any, ax: Axes | None, outcome: str | None) -> Axes:
    """The curves, any band, and the baseline's budget."""
    ax = axis(ax)
    table, name = frontier.table, literal(frontier.cost)
    if outcome is not None:
        table = frontier.outcomes.xs(outcome, level="outcome").reset_index()
        ax.plot(table["budget"], curve := table["changed"], marker="o", label="fitted")
        ax.set_ylabel(literal(outcome))
    else:
        learned = "gain" in table
        curve = table["gain" if learned else "return"]
        ax.plot(table["budget"], curve, marker=".", label="return")
        if not np.array_equal(table["objective"], table["return"]):
            objective = table["objective"] - (frontier._baseline_objective if learned else 0)
            ax.plot(table["budget"], objective, "--", label="objective")
        ax.set_ylabel("Gain over the baseline" if learned else "Expected sum")
    if frontier.outcomes is not None:
        _band(ax, table.dropna(subset="low"), curve.to_numpy(), frontier.level, outcome is None)
    if table["budget"].min() <= frontier.baseline <= frontier.table["budget"].max():
        label = "stated budget" if frontier.level is None else "baseline"
        ax.axvline(frontier.baseline, color="0.4", linestyle=":", label=label)
    ax.set_xlabel(f"Budget on {name}")
    ax.legend()
    return caption(ax, frontier.notes)


def _band(ax: Axes, rows: "pd.DataFrame", curve: Floats, level: float, clipped: bool) -> None:
    """Bars where it was computed. An end past the axes is an arrow."""
    budgets, ends = rows["budget"].to_numpy(), rows[["low", "high"]].to_numpy()
    shown = np.isfinite(ends)
    if clipped and np.ptp(curve):
        shown &= np.abs(ends - curve.mean()) <= MOST_BAND * np.ptp(curve)
    values = np.r_[ends[shown], ax.get_ylim()]
    margin = max(MARGIN * np.ptp(values), LEAST_MARGIN * np.abs(values).max())
    limits = values.min() - margin, values.max() + margin
    cut, colour = np.clip(ends, *limits), ax.lines[-1 - (clipped and len(ax.lines) > 1)].get_color()
    ax.vlines(budgets, *cut.T, color=colour, alpha=0.35, linewidth=6, label=f"{level:.0%} interval")
    for side, marker in enumerate("v^"):
        if (past := cut[:, side] != ends[:, side]).any():
            words = "no limit" if np.isinf(ends[past, side]).all() else "goes on"
            style: dict[str, Any] = {
                "color": colour,
                "clip_on": False,
                "label": f"{words} {('below', 'above')[side]}",
            }
            ax.plot(budgets[past], cut[past, side], marker, **style)
    ax.set_ylim(*limits)
