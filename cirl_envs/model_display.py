"""A model as a summary, as a DataFrame, and on a Matplotlib axis."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_envs.arrays import Floats, Ints
from cirl_envs.charts import axis, caption, head, literal
from cirl_envs.cmdp import CMDP
from cirl_envs.display import MOST_ROWS, Part, counted, doubt_lines, label, leading
from cirl_envs.drawing import VALUE_COLOURS, View, cost_colours, views
from cirl_envs.errors import InputError
from cirl_envs.gridworld.dynamics import DIRECTIONS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_CELLS = 200_000_000  # of a model's DataFrame
MOST_MARKED_SIDE = 24  # cells, up to which a map's symbols are large enough to read
MOST_KEYS = 6  # costs in a legend, after which their colours repeat


def summary(cmdp: CMDP) -> Iterator[Part]:
    """The sizes, how sums are taken, and the budgets."""
    import pandas as pd

    sizes = f"{counted(cmdp.n_states, 'state')} and {counted(cmdp.n_actions, 'action')}"
    grid = ", on a {} x {} map".format(*cmdp.layout.kinds.shape) if cmdp.layout else ""
    yield f"A model with {sizes}{grid}. It has {'no' if cmdp.reward is None else 'a'} reward."
    ends = [f"in {counted(n, 'terminal state')}" for n in [int(cmdp.terminal.sum())] if n]
    ends += [f"after {counted(cmdp.horizon, 'step')}"] if cmdp.horizon else []
    ending = f", and episodes end {' or '.join(ends)}" if ends else ""
    yield f"The discount is {cmdp.discount:.10g}{ending}."
    if cmdp.counts is not None:
        yield f"It is estimated from {cmdp.counts.sum():,.0f} logged steps."
    yield from doubt_lines(cmdp._doubts)
    if not (count := cmdp.n_constraints):
        yield "It has no costs."
        return
    yield f"It has {counted(count, 'cost')}. A budget limits a cost's expected discounted sum."
    rows = leading(np.isfinite(cmdp.budgets))
    yield pd.DataFrame({"budget": cmdp.budgets}, [*cmdp.constraint_names]).iloc[rows]
    if len(rows) < count:
        yield f"These are {len(rows)} of them; `budgets` has them all."


def pair_table(cmdp: CMDP) -> "pd.DataFrame":
    """The `table` of a model."""
    import pandas as pd

    states, actions = (cmdp.allowed & ~cmdp.terminal[:, None]).nonzero()
    if len(states) * (cmdp.n_constraints + 3) > MOST_CELLS:
        raise InputError(
            f"A table of {len(states):,} pairs and {cmdp.n_constraints:,} costs would have over "
            f"{MOST_CELLS:,} cells. Read the arrays `reward` and `costs` instead."
        )
    columns: dict[str, Any] = {}
    for kind, indices in (("state", states), ("action", actions)):
        names = _names_of(cmdp, kind)
        columns[kind] = indices if names is None else np.array(names, object)[indices]
    if cmdp.reward is not None:
        columns["reward"] = cmdp.reward[states, actions]
    for index, name in enumerate(cmdp.constraint_names):
        columns[f"cost/{name}"] = cmdp.costs[states, actions, index]
    if cmdp.counts is not None:
        columns["count"] = cmdp.counts[states, actions]
    return pd.DataFrame(columns)


def draw_model(
    ax: "Axes | None",
    cmdp: CMDP,
    doubts: Sequence[str],
    reward: Floats | None = None,
    plan: tuple[Floats, Floats] | None = None,
    notes: Sequence[str] = (),
) -> "Axes":
    """A map as its environment renders it, or else a table of some states and actions.

    Args:
        reward: (S, A), in place of the model's own.
        plan: a policy and its visits, both (S, A).
    """
    ax = axis(ax)
    if cmdp.layout is not None and (plan is None or cmdp.n_actions == len(DIRECTIONS)):
        return caption(ax, doubts, [*_draw_map(ax, cmdp, reward, plan), *notes])
    return caption(ax, doubts, [*_draw_pairs(ax, cmdp, reward, plan), *notes])


def show_view(ax: "Axes", view: View) -> Any:
    """Draw the pixels over their rows and columns. The image returned can have a colour bar."""
    rows, columns = view.window
    extent = (columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5)
    image = ax.imshow(view.pixels, _shades(), extent=extent, clim=view.scale)
    ax.set_aspect("equal" if 0.1 < len(rows) / len(columns) < 10 else "auto")
    ax.locator_params(integer=True, min_n_ticks=1)
    return image


def mark_symbols(ax: "Axes", cmdp: CMDP) -> None:
    """Write each cell's symbol in its corner, but for walls and the commonest of the others."""
    if (layout := cmdp.layout) is None or max(layout.kinds.shape) > MOST_MARKED_SIDE:
        return
    ground = np.bincount(layout.kinds[~layout.blocked], minlength=1).argmax()
    style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
    style |= {"fontsize": min(10, 110 / max(layout.kinds.shape)), "fontweight": "bold"}
    box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0, "alpha": 0.85}
    for row, column in np.argwhere(~layout.blocked & (layout.kinds != ground)):
        symbol = layout.symbols[layout.kinds[row, column]]
        ax.text(column - 0.25, row - 0.25, symbol, bbox=box, **style)


def _draw_map(
    ax: "Axes", cmdp: CMDP, reward: Floats | None, plan: tuple[Floats, Floats] | None
) -> list[str]:
    from matplotlib.patches import Patch

    policy, busiest = None, None
    if plan is not None:
        policy, busiest = plan[0], int((plan[1].sum(axis=1) * ~cmdp.terminal).argmax())
    whole, *details = views(cmdp, reward, policy, None, busiest)
    image, notes = show_view(ax, whole), []
    mark_symbols(ax, cmdp)
    rewarded = reward is not None or cmdp.reward is not None
    if rewarded:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    ax.set(xlabel="Column", ylabel="Row")
    for view, title, bottom in zip(details, ("Hazards", "Close-up"), (0.54, 0), strict=False):
        show_view(inset := ax.inset_axes((1.3, bottom, 0.44, 0.44)), view)
        inset.set(xticks=[], yticks=[])
        inset.set_title(title, fontsize=9, pad=2)
    if details:
        notes.append("Each shade is the mean of a block of cells. The square marks the close-up.")
    if plan:
        notes.append("The area of an arrow is the probability of its move.")
    budgets = zip(cmdp.constraint_names[:MOST_KEYS], cmdp.budgets, strict=False)
    keys = [literal(f"Cost {label(name)}, budget {limit:.4g}") for name, limit in budgets]
    frames = [Patch(ec=x / 255, fill=False, lw=3) for x in cost_colours(cmdp)[:MOST_KEYS]]
    title = "Reward and policy" if plan else "Reward" if rewarded else "A map with no reward"
    head(ax, title, frames, keys, columns=2)
    if cmdp.n_constraints > MOST_KEYS:
        notes.append(f"The colours repeat over the {cmdp.n_constraints:,} costs.")
    return notes


def _draw_pairs(
    ax: "Axes", cmdp: CMDP, reward: Floats | None, plan: tuple[Floats, Floats] | None
) -> list[str]:
    reward = cmdp.reward if reward is None else reward
    if plan is not None:
        title, values, sizes, which = "Policy", *plan, "most visited"
    elif reward is not None:
        title, values, sizes, which = "Reward", reward, np.abs(reward), "with the largest rewards"
    elif cmdp.counts is not None:
        title, values, sizes, which = "Logged steps", cmdp.counts, cmdp.counts, "most logged"
    else:
        values = sizes = cmdp.allowed.astype(float)
        title, which = "Allowed actions", "with the most choice"
    live = cmdp.allowed & ~cmdp.terminal[:, None]
    sizes = sizes * live
    states = leading(~cmdp.terminal, sizes.sum(axis=1))
    actions = leading(sizes[states].sum(axis=0))
    shown = np.ix_(states, actions)
    cells = np.where(live[shown], values[shown], np.nan)
    limits: Any = (0, None) if plan or (reward is None and cmdp.counts is None) else None
    image = ax.imshow(cells, _shades(), aspect="auto", interpolation="nearest", clim=limits)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    ax.set(title=title, xlabel="Action", ylabel="State", facecolor="0.55")
    columns = _labels(cmdp, "action", actions)
    crowded = len(columns) * max(map(len, columns)) > 56
    ax.set_xticks(range(len(actions)), columns, rotation=90 * crowded, fontsize=9)
    ax.set_yticks(range(len(states)), _labels(cmdp, "state", states), fontsize=9)
    costly = (cmdp.costs[shown] != 0).any(axis=2) & live[shown]
    notes = []
    if costly.any() and costly[live[shown]].all():
        notes.append("Every step shown has a cost.")
    elif costly.any():
        ax.plot(*costly.nonzero()[::-1], "D", color="C3", markersize=5, mec="white")
        notes.append("A red mark is a step with a cost.")
    notes += ["Grey is a forbidden action or a terminal state."] * (not live[shown].all())
    for kind, count in (("states", cmdp.n_states), ("actions", cmdp.n_actions)):
        notes += [f"Of {count:,} {kind}, it shows {MOST_ROWS}: those {which}."] * (
            count > MOST_ROWS
        )
    return notes


def _shades() -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("values", np.divide(VALUE_COLOURS, 255))


def _names_of(cmdp: CMDP, kind: str) -> Sequence[str] | None:
    if kind == "state":
        return cmdp.state_names
    on_map = cmdp.layout is not None and cmdp.n_actions == len(DIRECTIONS)
    return cmdp.action_names or (DIRECTIONS if on_map else None)


def _labels(cmdp: CMDP, kind: str, indices: Ints) -> list[str]:
    names = _names_of(cmdp, kind)
    return [literal(label(index if names is None else names[index])) for index in indices]
