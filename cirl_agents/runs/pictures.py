"""A picture of a result's reward, policy and hazards, whose size does not grow with the model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.irl.results import Fit
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PIXELS = 250  # Along a side of a grid. Beyond it, blocks of cells are averaged.
MAX_ARROWS = 20
MAX_ROWS = 25  # States, actions or costs shown off a grid.


def draw_result(cmdp: CMDP, result: Solution) -> "Figure":
    """Three panels: maps on a grid, and otherwise tables of the most visited states."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.4), dpi=100, layout="constrained")
    panels = list(figure.subplots(1, 3))
    title = "Learned reward" if isinstance(result, Fit) else "Reward"
    if cmdp.layout is not None and cmdp.n_actions == 4:
        _draw_grid(panels, cmdp, result, title)
    else:
        _draw_tables(panels, cmdp, result, title)
    return figure


def _reward(cmdp: CMDP, result: Solution) -> Floats:
    """(S, A), with a value given per state shown in that state even if it is terminal."""
    if isinstance(result, Fit):
        cmdp = result.rewards._model(cmdp, result.weights)
    per_state = cmdp.given_reward is not None and cmdp.given_reward.ndim == 1
    given = np.asarray(cmdp.given_reward if per_state else cmdp.reward)
    return np.broadcast_to(given.reshape(cmdp.n_states, -1), cmdp.allowed.shape)


def _costs(cmdp: CMDP) -> Floats:
    """(S, K): the cost of each state, or of its mean allowed action."""
    if cmdp.given_costs.ndim == 2:
        return cmdp.given_costs
    shares = cmdp.allowed / cmdp.allowed.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("sa,sak->sk", shares, cmdp.costs))


def _draw_grid(panels: list["Axes"], cmdp: CMDP, result: Solution, title: str) -> None:
    layout = cmdp.layout
    assert layout is not None
    height, width = layout.kinds.shape
    open_cells = ~layout.blocked

    def blocks(values: Floats, most: int) -> Floats:
        """The mean over the open cells of each block; NaN where there is none."""
        rows, columns = (_starts(size, most) for size in (height, width))
        total, cells = (
            np.add.reduceat(np.add.reduceat(grid, rows), columns, axis=1)
            for grid in (values.reshape(height, width) * open_cells, open_cells * 1.0)
        )
        return np.asarray(total / np.where(cells, cells, np.nan))

    visits = np.where(cmdp.terminal, 0.0, result.visits.sum(axis=1))
    maps = (
        (title, _reward(cmdp, result).mean(axis=1), "viridis"),
        ("Policy (mean move) and discounted visits", visits, "Blues"),
        ("Hazards (sum of costs)", _costs(cmdp).sum(axis=1), "Reds"),
    )
    for panel, (name, values, colours) in zip(panels, maps, strict=True):
        _heat(panel, name, blocks(values, MAX_PIXELS), colours, (height, width))
        panel.set_aspect("equal" if 0.2 < height / width < 5 else "auto")
        panel.locator_params(integer=True, min_n_ticks=1)

    up, down, left, right = np.where(cmdp.terminal, 0.0, result.policy.T)
    across, along = blocks(right - left, MAX_ARROWS), blocks(up - down, MAX_ARROWS)
    rows, columns = (
        (np.arange(n) + 0.5) * size / n - 0.5
        for size, n in zip((height, width), across.shape, strict=True)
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


def _draw_tables(panels: list["Axes"], cmdp: CMDP, result: Solution, title: str) -> None:
    visits = result.visits * ~cmdp.terminal[:, None]
    states, actions = _largest(visits.sum(axis=1)), _largest(visits.sum(axis=0))
    constraints = _largest(np.abs(result.expected_costs))
    shown = np.ix_(states, actions)
    allowed = np.where(cmdp.allowed[shown], 1.0, np.nan)
    action_labels = _labels(cmdp.action_names, actions)
    tables = (
        (title, _reward(cmdp, result)[shown] * allowed, "viridis", action_labels),
        ("Policy", result.policy[shown] * allowed, "Blues", action_labels),
        (
            "Hazards (costs)",
            _costs(cmdp)[np.ix_(states, constraints)],
            "Reds",
            _labels(cmdp.constraint_names, constraints),
        ),
    )
    for panel, (name, values, colours, columns) in zip(panels, tables, strict=True):
        if not columns:
            panel.set_title("No costs")
            panel.set_axis_off()
            continue
        _heat(panel, name, values, colours, values.shape)
        text: dict[str, Any] = {"parse_math": False, "fontsize": 8}
        panel.set_yticks(range(len(states)), _labels(cmdp.state_names, states), **text)
        panel.set_xticks(range(len(columns)), columns, rotation=90 * (len(columns) > 4), **text)
    some = f"The {len(states)} most visited of {cmdp.n_states:,} states"
    panels[0].set_ylabel("State" if len(states) == cmdp.n_states else some)


def _largest(values: Floats) -> Ints:
    return np.sort(np.argsort(-values, kind="stable")[:MAX_ROWS])


def _labels(names: Sequence[str] | None, indices: Ints) -> list[str]:
    return [str(index) if names is None else names[index][:20] for index in indices]


def _heat(panel: "Axes", title: str, values: Floats, colours: str, shape: tuple[int, ...]) -> None:
    """Colour `values` over `shape` cells. NaN, which is a wall or a forbidden action, is grey."""
    blank = not np.nan_to_num(values).any()
    image = panel.imshow(
        values,
        cmap=colours,
        vmin=0 if blank else None,
        vmax=1 if blank else None,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5),
    )
    panel.set(title=title, facecolor="0.55")
    panel.figure.colorbar(image, cax=panel.inset_axes((1.03, 0, 0.04, 1)))
