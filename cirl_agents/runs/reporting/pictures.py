"""A picture of a result's reward, policy and hazards, whose size does not grow with the model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.irl.results import Fit
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PIXELS = 100  # Along a side of a grid. Beyond it, blocks of cells are averaged.
MAX_ARROWS = 20
MAX_SIDE = 40  # A longer grid also gets a close-up, with an arrow for each cell.
MAX_ROWS = 25  # States, actions or costs shown off a grid.
MARKERS = "oxs+^vD*"  # One for each hazard on a grid. Any further ones only add to the red.


def draw_result(cmdp: CMDP, result: Solution) -> "Figure":
    """The picture of a solution, or of a fit with its learned reward."""
    if isinstance(result, Fit):
        return draw_policy(result.rewards._model(cmdp, result.weights), result, learned=True)
    return draw_policy(cmdp, result, learned=False)


def draw_policy(cmdp: CMDP, result: Evaluation, *, learned: bool) -> "Figure":
    """Three maps of a grid, with close-ups if it is large, or tables of the busiest states."""
    from matplotlib.figure import Figure

    on_grid = cmdp.layout is not None and cmdp.n_actions == 4
    rows = 2 if on_grid and cmdp.layout and max(cmdp.layout.kinds.shape) > MAX_SIDE else 1
    figure = Figure(figsize=(13, 4.4 * rows), dpi=100, layout="constrained")
    panels = list(np.ravel(figure.subplots(rows, 3)))
    title = "Learned reward" if learned else "Reward"
    (_draw_grid if on_grid else _draw_tables)(panels, cmdp, result, title)
    return figure


def _reward(cmdp: CMDP) -> Floats:
    """(S, A), with a value given per state shown in that state even if it is terminal."""
    per_state = cmdp.given_reward is not None and cmdp.given_reward.ndim == 1
    given = np.asarray(cmdp.given_reward if per_state else cmdp.reward)
    return np.broadcast_to(given.reshape(cmdp.n_states, -1), cmdp.allowed.shape)


def _costs(cmdp: CMDP) -> Floats:
    """(S, K): the cost of each state, or of its mean allowed action."""
    if cmdp.given_costs.ndim == 2:
        return cmdp.given_costs
    shares = cmdp.allowed / cmdp.allowed.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("sa,sak->sk", shares, cmdp.costs))


def _draw_grid(panels: list["Axes"], cmdp: CMDP, result: Evaluation, title: str) -> None:
    layout = cmdp.layout
    assert layout is not None
    visits = np.where(cmdp.terminal, 0.0, result.visits.sum(axis=1))
    up, down, left, right = np.where(cmdp.terminal, 0.0, result.policy.T)
    shape, costs = layout.kinds.shape, _costs(cmdp)
    by_state = _reward(cmdp).mean(axis=1), visits, costs.sum(axis=1)
    hazards = (costs.T > 0).reshape(cmdp.n_constraints, *shape) & ~layout.blocked
    maps = np.stack([*by_state, right - left, up - down]).reshape(-1, *shape)
    titles = [title, "Policy (mean move) and discounted visits", "Hazards (sum of costs)"]
    if len(panels) == 3:
        _draw_maps(panels, titles, maps, ~layout.blocked, (0, 0))
        _mark_hazards(panels[2], cmdp.constraint_names, hazards, (0, 0))
        return
    # Mean moves over wide blocks say little, so the arrows are in the close-up.
    overview = [title, "Discounted visits", titles[2]]
    averaged = ", mean of blocks" * (max(shape) > MAX_PIXELS)
    _draw_maps(panels[:3], [x + averaged for x in overview], maps[:3], ~layout.blocked, (0, 0))
    busiest = np.unravel_index(visits.argmax(), shape)
    top, start = (
        int(np.clip(middle - MAX_ARROWS // 2, 0, max(size - MAX_ARROWS, 0)))
        for middle, size in zip(busiest, shape, strict=True)
    )
    window = np.s_[..., top : top + MAX_ARROWS, start : start + MAX_ARROWS]
    titles[0] += " around the most visited cell"
    _draw_maps(panels[3:], titles, maps[window], ~layout.blocked[window], (top, start))
    _mark_hazards(panels[5], cmdp.constraint_names, hazards[window], (top, start))
    for panel in panels[:3]:
        panel.plot(*busiest[::-1], "s", markersize=12, fillstyle="none", color="black")


def _mark_hazards(
    panel: "Axes", names: Sequence[str], hazards: Bools, corner: tuple[int, int]
) -> None:
    """A marker on the cells that incur each cost, and a legend of their names."""
    style: dict[str, Any] = {"color": "deepskyblue", "fillstyle": "none", "scalex": False}
    style |= {"markersize": min(10, 180 / max(hazards.shape[1:])), "scaley": False}
    marks = []
    for cells, marker in zip(hazards, MARKERS, strict=False):
        rows, columns = (np.argwhere(cells) + corner).T
        marks += panel.plot(columns, rows, marker, **style)
    if not marks:
        return
    legend = panel.legend(
        marks, ["cost"] * len(marks), loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=3
    )
    for text, name in zip(legend.get_texts(), names, strict=False):
        text.set(text=name[:20], parse_math=False)  # As a label, "_name" would be dropped.


def _draw_maps(
    panels: list["Axes"],
    titles: list[str],
    maps: Floats,
    open_cells: Bools,
    corner: tuple[int, int],
) -> None:
    """Three `maps` as colours, and any further two as arrows. `corner` is the top left cell."""
    height, width = open_cells.shape

    def blocks(values: Floats, most: int) -> Floats:
        """The mean over the open cells of each block; NaN where there is none."""
        rows, columns = (_starts(size, most) for size in (height, width))
        total, cells = (
            np.add.reduceat(np.add.reduceat(grid, rows), columns, axis=1)
            for grid in (values * open_cells, open_cells * 1.0)
        )
        return np.asarray(total / np.where(cells, cells, np.nan))

    for panel, name, values, colours in zip(
        panels, titles, maps[:3], ("viridis", "Blues", "Reds"), strict=True
    ):
        _heat(panel, name, blocks(values, MAX_PIXELS), colours, (height, width), corner)
        panel.set_aspect("equal" if 0.2 < height / width < 5 else "auto")
        panel.locator_params(integer=True, min_n_ticks=1)
    if len(maps) == 3:
        return

    across, along = (blocks(values, MAX_ARROWS) for values in maps[3:])
    rows, columns = (
        first + (np.arange(n) + 0.5) * size / n - 0.5
        for first, size, n in zip(corner, (height, width), across.shape, strict=True)
    )
    longest = max(float(np.nanmax(np.hypot(across, along))), 0.05)
    panels[1].quiver(
        *(columns, rows, across, along),
        scale=longest * max(across.shape) * 1.2,
        scale_units="width" if across.shape[1] >= across.shape[0] else "height",
        pivot="middle",
        color="darkorange",
    )


def _starts(size: int, most: int) -> Ints:
    """Where each of at most `most` nearly equal blocks begins."""
    count = min(size, most)
    return np.arange(count) * size // count


def _draw_tables(panels: list["Axes"], cmdp: CMDP, result: Evaluation, title: str) -> None:
    visits = result.visits * ~cmdp.terminal[:, None]
    states, actions = _largest(visits.sum(axis=1)), _largest(visits.sum(axis=0))
    costs, cost_labels = _cost_table(cmdp, states, actions, _largest(np.abs(result.expected_costs)))
    shown = np.ix_(states, actions)
    allowed = np.where(cmdp.allowed[shown], 1.0, np.nan)
    action_labels = _labels(cmdp.action_names, actions)
    tables = (
        (title, _reward(cmdp)[shown] * allowed, "viridis", action_labels),
        ("Policy", result.policy[shown] * allowed, "Blues", action_labels),
        ("Hazards (costs)", costs, "Reds", cost_labels),
    )
    for panel, (name, values, colours, columns) in zip(panels, tables, strict=True):
        if not columns:
            panel.set_title("No costs")
            panel.set_axis_off()
            continue
        _heat(panel, name, values, colours, values.shape)
        text: dict[str, Any] = {"parse_math": False, "fontsize": 8}
        panel.set_yticks(range(len(states)), _labels(cmdp.state_names, states), **text)
        crowded = len(columns) > 4 or len(columns) * max(map(len, columns)) > 56
        panel.set_xticks(range(len(columns)), columns, rotation=90 * crowded, **text)
    some = f"The {len(states)} most visited of {cmdp.n_states:,} states"
    panels[0].set_ylabel("State" if len(states) == cmdp.n_states else some)


def _cost_table(
    cmdp: CMDP, states: Ints, actions: Ints, constraints: Ints
) -> tuple[Floats, list[str]]:
    """A labelled column for each cost, or for each cost and action if they were given so."""
    names = _labels(cmdp.constraint_names, constraints)
    if cmdp.given_costs.ndim == 2 or not names:
        return _costs(cmdp)[np.ix_(states, constraints)], names
    allowed = cmdp.allowed[np.ix_(states, actions)][..., None]
    costs = np.where(allowed, cmdp.costs[np.ix_(states, actions, constraints)], np.nan)
    columns = costs.transpose(0, 2, 1).reshape(len(states), -1)
    labels = [f"{name}: {x}" for name in names for x in _labels(cmdp.action_names, actions)]
    kept = _largest(np.nansum(np.abs(columns), axis=0))
    return columns[:, kept], [labels[index] for index in kept]


def _largest(values: Floats) -> Ints:
    return np.sort(np.argsort(-values, kind="stable")[:MAX_ROWS])


def _labels(names: Sequence[str] | None, indices: Ints) -> list[str]:
    return [str(index) if names is None else names[index][:20] for index in indices]


def _heat(
    panel: "Axes",
    title: str,
    values: Floats,
    colours: str,
    shape: tuple[int, ...],
    corner: tuple[int, int] = (0, 0),
) -> None:
    """Colour `values` over `shape` cells. NaN, which is a wall or a forbidden action, is grey."""
    blank = not np.nan_to_num(values).any()
    top, left = (first - 0.5 for first in corner)
    image = panel.imshow(
        values,
        cmap=colours,
        vmin=0 if blank else None,
        vmax=1 if blank else None,
        aspect="auto",
        interpolation="nearest",
        extent=(left, left + shape[1], top + shape[0], top),
    )
    panel.set(title=title, facecolor="0.55")
    panel.figure.colorbar(image, cax=panel.inset_axes((1.03, 0, 0.04, 1)))
