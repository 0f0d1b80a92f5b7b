"""Medians and quantile bands against one setting, with a colour for each choice of the others."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.runs import metrics as metric_names
from cirl_agents.runs.metrics import BUDGET, COST, REAL, UNCONSTRAINED
from cirl_agents.sweeps.grid import Label
from cirl_agents.sweeps.store import Cell
from cirl_agents.sweeps.tables import QUANTILES, Band, bands_of, describe, varied_without_seed
from cirl_envs.charts import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_SERIES = 30  # As many as colours and markers tell apart.
MAX_TICKS = 30
MAX_WRITTEN_VALUES = 6  # A panel with no more points than this has their values beside them.

METHOD = "method"
_METHOD_NAMES = {
    "constrained": "Constrained IRL",
    "ignore-budgets": "IRL that ignores the budgets",
    "cloning": "Behavioural cloning",
}
_METRIC_NAMES = {
    metric_names.RETURN: "Return",
    metric_names.OBJECTIVE: "Objective",
    metric_names.LEARNED_RETURN: "Return under the learned reward",
    metric_names.OCCUPANCY_ERROR: "Occupancy error Δμ",
    metric_names.POLICY_ERROR: "Policy error",
    metric_names.OBJECTIVE_GAP: "Objective gap ΔJ",
    metric_names.REWARD_ERROR: "Reward error",
    metric_names.SHARE: "Share of the optimum",
    metric_names.LOG_LIKELIHOOD: "Log-likelihood per step",
    metric_names.HELD_OUT: "Held-out log-likelihood per step",
}


def draw(cells: Sequence[Cell], x: str | None, metrics: Sequence[str]) -> "Figure":
    """A panel for each metric. By default `x` is the first varied setting, numbers first."""
    from matplotlib.figure import Figure

    names = varied_without_seed(cells)
    values = {name: list(dict.fromkeys(c.settings.get(name) for c in cells)) for name in names}
    if x not in names:
        x = min(names, key=lambda name: not _numeric(values[name]), default="")
    places, others = values.get(x, [None]), [name for name in names if name != x]
    ticks = {place: "" if place is None else str(place) for place in places}
    if not _numeric(places):
        # A setting that x determines, such as each solver's steps, goes into x's tick labels.
        tied = [name for name in others if _determines(cells, x, name)]
        others = [name for name in others if name not in tied]
        for place, settings in {c.settings.get(x): c.settings for c in cells}.items():
            lines = (ticks[place], *(describe(settings, [name]) for name in tied))
            ticks[place] = "\n".join(map(_text, filter(None, lines))) or f"no {x}" * bool(x)
    if METHOD in others:  # A setting that only goes with some methods adds nothing to their names.
        others = [name for name in others if name == METHOD or not _determines(cells, METHOD, name)]
    series: dict[str, list[Band]] = {}
    for band in bands_of(cells):
        label = _series_name(band.settings, others) or ", ".join(f"no {name}" for name in others)
        series.setdefault(label, []).append(band)
    shown = list(series.items())[:MAX_SERIES]
    sharing = {place: list[int]() for place in places}  # The series that each place has.
    for index, (_, bands) in enumerate(shown):
        for place in {band.settings.get(x) for band in bands}:
            sharing[place].append(index)
    crowd = max(1, *map(len, sharing.values()))
    width = None if _numeric(places) else 0.7 / crowd
    few = width is not None and sum(map(len, sharing.values())) <= MAX_WRITTEN_VALUES

    columns = 2 if len(metrics) == 4 else min(len(metrics), 3) or 1
    rows = math.ceil(len(metrics) / columns) or 1
    size = (max(4.2 * columns, 6.4), 3.2 * rows + 0.4 + 0.12 * len(shown))
    figure = Figure(figsize=size, dpi=200, layout="constrained")
    legend: dict[str, Any] = {}
    for number, metric in enumerate(metrics, start=1):
        panel = figure.add_subplot(rows, columns, number)
        plain = metric.removeprefix(REAL)
        budget = BUDGET + plain.removeprefix(COST) if plain.startswith(COST) else None
        for index, (label, bands) in enumerate(shown):
            style: dict[str, Any] = {"color": f"C{index % 10}", "marker": "os^"[index // 10]}
            if width is not None and not others:
                style["color"] = None  # Each place gets its own.
            for name, draw_one in ((metric, _draw_bands), (budget, _draw_budgets)):
                if own := [band for band in bands if band.metric == name]:
                    points = _points(own, x, sharing, index, 0.8 / crowd)
                    drawn = draw_one(panel, points, width, style)
                    legend.setdefault(label if name == metric else "budget", drawn)
                    if few and name == metric:
                        _write_medians(panel, points)
        # A cost stays on a linear axis, since a logarithmic one hides how far it is over budget.
        _scale(panel, ticks, [b for _, s in shown for b in s if b.metric == metric and not budget])
        panel.set_title(_text(_metric_name(metric)), fontsize=11)
        panel.set_xlabel(_text(x.replace("_", " ")))
        panel.grid(alpha=0.25, linewidth=0.5)
        panel.spines[["top", "right"]].set_visible(False)
    if labels := sorted(filter(None, legend), key="budget".__eq__):
        handles, across = [legend[label] for label in labels], columns + 1
        if sum(map(len, labels)) > 35 * columns:  # They do not fit in one row.
            across = max(1, min(across, 30 * columns // max(map(len, labels))))
        figure.legend(handles, map(_text, labels), loc="outside lower center", ncols=across)
    title = f"Medians over seeds, and the {QUANTILES[0]} to {QUANTILES[2]} quantiles"
    if failed := sum(cell.error is not None for cell in cells):
        title += f"\n{failed:,} of {len(cells):,} cells failed and are left out"
    plotted = (band for _, bands in shown for band in bands if band.metric in metrics)
    if any(math.isinf(band.low) or math.isinf(band.high) for band in plotted):
        title += "\nInfinite medians, and bands with an infinite end, are not drawn"
    if len(series) > len(shown):
        title += f"\nThe first {len(shown)} of {len(series):,} series"
    figure.suptitle(title, fontsize=10)
    return figure


def _determines(cells: Sequence[Cell], setting: str, other: str) -> bool:
    """Whether each value of `setting` goes with one value of the `other`."""
    pairs = {(cell.settings.get(setting), cell.settings.get(other)) for cell in cells}
    return len(pairs) == len(dict(pairs))


def _series_name(settings: dict[str, Any], names: Sequence[str]) -> str:
    method = _METHOD_NAMES.get(settings.get(METHOD, "")) if METHOD in names else None
    rest = describe(settings, [name for name in names if name != METHOD or not method])
    return ", ".join(filter(None, (method, rest)))


def _metric_name(metric: str) -> str:
    """A training run's metric in words. Any other keeps its name."""
    if metric.startswith(REAL) and (words := _metric_name(own := metric[len(REAL) :])) != own:
        return f"{words}, in real episodes"
    own = metric.removeprefix(UNCONSTRAINED)
    name = f"Cost {own.removeprefix(COST)}" if own.startswith(COST) else _METRIC_NAMES.get(own)
    return metric if name is None else name + ", without budgets" * (own != metric)


def _numeric(values: Sequence[Label]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _points(
    bands: list[Band], x: str, sharing: dict[Any, list[int]], index: int, gap: float
) -> Any:
    """Rows of place, low, median and high, with a gap for what is infinite."""
    where: list[Any] = [band.settings.get(x) for band in bands]
    if not _numeric(list(sharing)):
        order = {place: number for number, place in enumerate(sharing)}
        where = [
            order[place] + gap * (sharing[place].index(index) - (len(sharing[place]) - 1) / 2)
            for place in where
        ]
    points = sorted((at, b.low, b.median, b.high) for at, b in zip(where, bands, strict=True))
    return np.where(np.isfinite(points), points, np.nan).T


def _draw_bands(panel: "Axes", points: Any, width: float | None, style: dict[str, Any]) -> Any:
    at, low, median, high = points
    shade: dict[str, Any] = {"color": style["color"], "alpha": 0.25, "linewidth": 0}
    if width is None:
        panel.fill_between(at, low, high, **shade)
        panel.vlines(at, low, high, color=style["color"], alpha=0.4)
        return panel.plot(at, median, **style)[0]
    panel.use_sticky_edges = False
    for place, bottom, middle, top in points.T:
        colour: dict[str, Any] = {"color": style["color"] or f"C{round(place) % 10}"}
        panel.fill_between([place - width / 2, place + width / 2], bottom, top, **shade | colour)
        (point,) = panel.plot(place, middle, linestyle="", **style | colour)
    return point


def _write_medians(panel: "Axes", points: Any) -> None:
    panel.margins(y=0.14)
    for at, _, median, _ in points.T[np.isfinite(points[2])]:
        text = f"{median:.3g}"
        panel.annotate(text, (at, median), (0, 6), textcoords="offset points", ha="center", size=9)


def _draw_budgets(panel: "Axes", points: Any, width: float | None, style: dict[str, Any]) -> Any:
    at, _, budget, _ = points
    line: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
    if width is None:
        return panel.plot(at, budget, **line)[0]
    ends = np.column_stack([at - width / 2, at + width / 2, at * np.nan])
    return panel.plot(ends.ravel(), budget.repeat(3), **line)[0]


def _scale(panel: "Axes", names: dict[Any, str], bands: list[Band]) -> None:
    places = list(names)
    if not _numeric(places):
        ticks = range(0, len(places), math.ceil(len(places) / MAX_TICKS))
        labels = [names[places[tick]] for tick in ticks]
        slanted = sum(max(map(len, label.split("\n"))) for label in labels) > 36
        panel.set_xticks(ticks, labels, rotation=30 * slanted, ha="right" if slanted else "center")
        panel.set_xlim(-0.5, len(places) - 0.5)
    elif 0 < 30 * min(places) <= max(places):
        panel.set_xscale("log")
    ends = [end for band in bands for end in (band.low, band.high) if math.isfinite(end)]
    if ends and 0 < 10 * min(ends) <= max(ends):
        panel.set_yscale("log")
        return
    bottom, top = panel.get_ylim()
    if top - bottom < 1e-3 * abs(top):  # Do not blow a solver's rounding up into a difference.
        panel.set_ylim(bottom - 0.01 * abs(top), top + 0.01 * abs(top))


def _text(label: str) -> str:
    """`label` as matplotlib shows it literally."""
    return literal(textwrap.fill(label, 60, max_lines=2))
