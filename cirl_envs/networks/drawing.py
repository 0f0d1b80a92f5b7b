"""A map of the flow on each link of a network."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_envs.arrays import Floats, as_floats, by_label, require_shape
from cirl_envs.errors import InputError, Remedy
from cirl_envs.networks.network import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FLOW_COLOURS = ("#9ecae1", "#3182bd", "#08204b")
_CHANGE_COLOURS = ("#053061", "#4393c3", "#dddddd", "#e0704d", "#7f0a1e")
_ROUNDING = 1e-9  # as a share of the largest flow


def draw_flows(
    network: Network, flows: Any, *, before: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each link as a band on the right of its direction, wider and darker with more flow.

    Links are straight, so one that ends where it starts does not show.

    Args:
        flows: (L,) in the order of the links, or a mapping of links' ids to their flows.
        before: other flows. If they are given, the map shows the change from them.
        ax: where to draw. By default it is a new figure, `ax.figure`, unknown to pyplot.
    """
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import LinearSegmentedColormap, Normalize
    from matplotlib.figure import Figure

    if network._coordinates is None:
        raise InputError(
            "The network has no coordinates, so it cannot be drawn.",
            Remedy("give load_network a table of 'node', 'x' and 'y' as {}", nodes=...),
        )
    values = _by_link(network, "flows", flows)
    noise = _ROUNDING * values.max()
    if before is not None:
        values = values - _by_link(network, "before", before)
    sizes = np.where(abs(values) > noise, abs(values), 0)
    top = sizes.max() or 1.0
    starts, ends = network._coordinates[network._tails], network._coordinates[network._heads]
    lengths = np.hypot(*(ends - starts).T)
    right = (ends - starts)[:, ::-1] * [1, -1] / np.where(lengths, lengths, 1)[:, None]
    extent = np.ptp(network._coordinates, axis=0).max()
    widest = np.clip(0.25 * np.median(lengths), 0.006 * extent, 0.025 * extent)
    widths = widest * (0.08 * (sizes > 0) + 0.92 * sizes / top)
    inner = 0.04 * widest + _widths_inside(network, widths)
    near, far = right * inner[:, None], right * (inner + widths)[:, None]
    bands = np.stack([starts + near, ends + near, ends + far, starts + far], axis=1)

    if ax is None:
        ax = Figure(figsize=(9, 8), dpi=150, layout="constrained").add_subplot()
    streets = np.stack([starts, ends, np.full_like(ends, np.nan)], axis=1)  # NaN lifts the pen.
    ax.plot(*streets.reshape(-1, 2).T, color="0.8", linewidth=0.4, zorder=0)
    shown = np.argsort(sizes)[(sizes == 0).sum() :]  # The largest come last, and lie on top.
    colours = _FLOW_COLOURS if before is None else _CHANGE_COLOURS
    painted = PolyCollection(
        list(bands[shown]),
        array=values[shown],
        cmap=LinearSegmentedColormap.from_list("flows", colours),
        norm=Normalize(0 if before is None else -top, top),
        linewidths=0,
    )
    ax.add_collection(painted)
    if network._closed.any():
        middles = ((starts + ends) / 2 + right * widest / 2)[network._closed]
        ax.plot(*streets[network._closed].reshape(-1, 2).T, color="black", linewidth=0.8)
        ax.plot(*middles.T, "X", color="black", mec="white", mew=0.5, label="Closed link")
        ax.legend(loc="upper left", bbox_to_anchor=(0, 0), frameon=False)
    ax.autoscale_view()
    ax.set_aspect("equal", "datalim")
    ax.set_axis_off()
    label = "Flow" if before is None else "Change in flow"
    ax.figure.colorbar(painted, ax=ax, shrink=0.7, label=f"{label} (drawn on the driver's right)")
    return ax


def _by_link(network: Network, name: str, given: Any) -> Floats:
    if (some := by_label(given)) is not None:
        given = np.zeros(len(network.link_names))
        given[network._positions(name, list(some))] = as_floats(name, list(some.values()))
    values = as_floats(name, given)
    require_shape(name, values, network._tails.shape)
    if values.min() < -_ROUNDING * abs(values).max():
        raise InputError(
            f"{name} is negative on link {network.link_names[values.argmin()]!r}.",
            Remedy("to draw a change, give the new flows, and the old as {}", before=...),
        )
    return values


def _widths_inside(network: Network, widths: Floats) -> Floats:
    """The total width of each link's earlier parallel links, beside which it is drawn."""
    import pandas as pd

    totals = pd.Series(widths).groupby([network._tails, network._heads]).cumsum()
    return np.asarray(totals - widths)
