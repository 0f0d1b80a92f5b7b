"""Figures 3 and 4: the gridworld's learned rewards, and their errors against the sample size."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cirl_agents.irl.results import Fit
from cirl_agents.paper.sampled import ERRORS
from cirl_agents.paper.setting import EXACT_METHODS, SAMPLED_METHODS, expert, grid
from cirl_agents.sweeps.tables import Band

_MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])  # up, down, left, right as (x, y)


def figure_three(fits: Mapping[str, Fit]) -> Figure:
    """The true and learned rewards, with an arrow for each action as long as its probability.

    A constant changes nothing, so each reward is shown less its median.
    """
    cmdp = grid()
    assert cmdp.layout is not None and cmdp.reward is not None  # noqa: PT018
    shape = cmdp.layout.kinds.shape
    shown = [("Expert", cmdp.reward, expert().policy)]
    shown += [(EXACT_METHODS[name].label, fit.reward, fit.policy) for name, fit in fits.items()]
    rows, columns = np.divmod(np.arange(cmdp.n_states), shape[1])
    figure = Figure(figsize=(2.6 * len(shown), 3.4), dpi=90, layout="constrained")
    panels = figure.subplots(1, len(shown))
    for index, (panel, (title, reward, policy)) in enumerate(zip(panels, shown, strict=True)):
        values = (reward[:, 0] - np.median(reward)).reshape(shape)
        reach = np.abs(values).max()
        image = panel.imshow(values, cmap="PiYG", vmin=-1.3 * reach, vmax=1.3 * reach)
        figure.colorbar(image, location="bottom", shrink=0.9, pad=0.03)
        for move, chances in zip(_MOVES, policy.T, strict=True):
            arrows = (columns, rows, *np.outer(move, chances))
            panel.quiver(
                *arrows, angles="xy", scale_units="xy", scale=1.4, width=0.008, minlength=0
            )
        for cost in cmdp.costs[:, 0].T > 0:
            x, y = columns[cost], rows[cost]
            box = ((x.min() - 0.5, y.min() - 0.5), np.ptp(x) + 1, np.ptp(y) + 1)
            panel.add_patch(Rectangle(*box, fill=False, hatch="//", color="red", alpha=0.6))
        panel.set(title=f"({chr(ord('a') + index)}) {title}", xticks=[], yticks=[])
    return figure


def figure_four(bands: Sequence[Band]) -> Figure:
    """Medians, and the bands between the 0.1 and 0.9 quantiles."""
    figure = Figure(figsize=(9, 4), dpi=90, layout="constrained")
    panels = figure.subplots(1, len(ERRORS))
    for panel, (error, title) in zip(panels, ERRORS.items(), strict=True):
        for name, method in SAMPLED_METHODS.items():
            own = [x for x in bands if (x.settings["method"], x.metric) == (name, error)]
            points = sorted((x.settings["episodes"], x.low, x.median, x.high) for x in own)
            episodes, low, median, high = np.transpose(points)
            style = "o-" if method.constrained else "s--"
            style = "D-k" if method.estimator == "likelihood" else style
            (curve,) = panel.plot(episodes, median, style, label=method.label)
            panel.fill_between(episodes, low, high, color=curve.get_color(), alpha=0.2, linewidth=0)
        panel.set(xscale="log", yscale="log", xlabel="Episodes", title=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
