"""A picture of a result's reward, policy and hazards, whose size does not grow with the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import rewarded
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.runs.scenario import Outcome, Scenario
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints
from cirl_envs.charts import DOUBT_COLOUR
from cirl_envs.drawing import VALUE_COLOURS, cost_colours, views
from cirl_envs.model_display import MOST_MARKED_SIDE, mark_symbols, show_view
from cirl_envs.storage import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 25  # States, actions or costs shown off a grid, and costs in a legend.
# From the lowest reward to the highest. The second stop keeps a lesser penalty visible.
SIGNED_COLOURS = (
    (0.0, (150, 120, 95)),
    (0.42, (218, 200, 178)),
    (0.5, VALUE_COLOURS[0]),
    (1.0, VALUE_COLOURS[1]),
)


def draw_scenario(scenario: Scenario, reached: Outcome, fit: Fit | SharedFit | None) -> "Figure":
    """The picture of the task with the most episodes, under the reward of any `fit`."""
    task = scenario.posed[index := int(scenario.shares.argmax())]
    cmdp = rewarded(task.cmdp, fit.rewards, fit.weights, task.features) if fit else task.cmdp
    figure = draw_policy(cmdp, scenario.each(reached)[index], learned=fit is not None)
    notes = []
    if task.name is not None:
        notes.append(
            f"Task {task.name[:40]!r}: of {len(scenario.tasks):,}, none has more episodes."
        )
    if cmdp.horizon is not None:
        notes.append(f"The policy is the mean over the visits in {cmdp.horizon:,} steps.")
    if notes:
        figure.suptitle(" ".join(notes), parse_math=False)
    return with_doubts_marked(figure, fit)


def with_doubts_marked(figure: "Figure", fit: Fit | SharedFit | None) -> "Figure":
    """A picture is often passed on alone, so its title says if the fit is not to be trusted."""
    if fit is not None and fit._doubts:
        title = f"{figure.get_suptitle()}\nThis fit is in doubt. The run's report says why."
        figure.suptitle(title.strip(), color=DOUBT_COLOUR, parse_math=False)
    return figure


def draw_policy(cmdp: CMDP, result: Evaluation, *, learned: bool) -> "Figure":
    """A grid as its environment renders it, or tables of another model's busiest states."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.4), dpi=100, layout="constrained")
    draw = _draw_grid if cmdp.layout is not None and cmdp.n_actions == 4 else _draw_tables
    draw(figure, cmdp, result, "Learned reward" if learned else "Reward")
    return figure


def draw_rewards(
    models: Sequence[CMDP], plans: Sequence[Evaluation], errors: Sequence[float]
) -> "Figure | None":
    """The true, the learned and the blind reward of a small map, each with its plan; or None.

    One scale serves all three. A price can dwarf every reward, so each side of zero has its own.
    """
    from matplotlib.colors import LinearSegmentedColormap, TwoSlopeNorm
    from matplotlib.figure import Figure

    cmdp, layout = models[0], models[0].layout
    if not layout or cmdp.n_actions != 4 or max(layout.kinds.shape) > MOST_MARKED_SIDE:
        return None
    rewards = np.array([_of_cells(model).reshape(layout.kinds.shape) for model in models])
    least = np.abs(rewards[0][~layout.blocked]).max() or 1.0
    low, high = rewards[:, ~layout.blocked].min(), rewards[:, ~layout.blocked].max()
    scale = TwoSlopeNorm(0, min(low, -least), max(high, least))
    stops = [(place, (r / 255, g / 255, b / 255)) for place, (r, g, b) in SIGNED_COLOURS]
    shades = LinearSegmentedColormap.from_list("rewards", stops)
    figure = Figure(figsize=(12, 4.8), dpi=100, layout="constrained")
    panels = figure.subplots(1, 3)
    titles = "True reward", "Learned, knowing the budgets", "Learned, blind to the budgets"
    for panel, title, reward, plan, error in zip(
        panels, titles, rewards, plans, errors, strict=True
    ):
        image = panel.imshow(reward, shades, scale)
        # Under values of zero every cell has the lightest shade, which is then made clear.
        marks = views(cmdp, np.zeros(cmdp.n_states), plan._over_steps[0], None, None)[-1].pixels
        opaque = (marks != VALUE_COLOURS[0]).any(axis=2)
        panel.imshow(np.dstack([marks, 255 * opaque]), extent=image.get_extent())
        mark_symbols(panel, cmdp)
        panel.set(title=title, xticks=[], yticks=[])
        if panel is not panels[0]:
            panel.set_xlabel(f"Occupancy error {error:.2g}")
    ticks = [scale.vmin, 0, scale.vmax]
    figure.colorbar(image, ax=panels, ticks=ticks, format="{x:.3g}", shrink=0.8, label="Reward")
    figure.suptitle("Each reward, with arrows for its plan once the budgets are lifted")
    _name_costs(figure, cmdp)
    return figure


def save_picture(figure: "Figure", path: Path) -> None:
    """In the format that the path's suffix names."""
    with replacing(path) as draft:
        figure.savefig(draft)


def _of_cells(cmdp: CMDP) -> Floats:
    """Each state's reward (S,) as it was given, or else its mean over the actions."""
    given, table = np.asarray(cmdp.given_reward), np.asarray(cmdp.reward)
    return given if given.ndim == 1 else np.asarray(table.mean(axis=1, where=cmdp.allowed))


def _draw_grid(figure: "Figure", cmdp: CMDP, result: Evaluation, title: str) -> None:
    policy, visits = result._over_steps
    visits = np.where(cmdp.terminal, 0.0, visits.sum(axis=1))
    *reward, near_reward = views(cmdp, None, policy, None, int(visits.argmax()))
    *busy, near_visits = views(cmdp, visits, None, None, int(visits.argmax()))
    counted = "Visits" if cmdp.discount == 1 else "Discounted visits"
    shown = {f"{title} and policy": near_reward, counted: near_visits}
    if reward:
        blocks = {f"{title}, mean of blocks": reward[0], "Visits, mean of blocks": busy[0]}
        close = {f"{name} near the most visited cell": view for name, view in shown.items()}
        shown = blocks | {"Hazards": reward[1]} | close
    figure.set_figheight(8.8 if reward else 5.8)
    for index, (name, view) in enumerate(shown.items(), start=1):
        panel = figure.add_subplot(*((2, 3) if reward else (1, 2)), index, title=name)
        image = show_view(panel, view)
        if not (reward and view is reward[1]):
            figure.colorbar(image, cax=panel.inset_axes((1.03, 0, 0.04, 1)))
        mark_symbols(panel, cmdp)
    _name_costs(figure, cmdp)


def _name_costs(figure: "Figure", cmdp: CMDP) -> None:
    from matplotlib.patches import Patch

    colours = cost_colours(cmdp)[:MAX_ROWS] / 255
    if frames := [Patch(edgecolor=colour, fill=False, linewidth=3) for colour in colours]:
        legend = figure.legend(frames, ["cost"] * len(frames), loc="outside lower center", ncols=6)
        for text, name in zip(legend.get_texts(), cmdp.constraint_names, strict=False):
            text.set(text=name[:20], parse_math=False)  # As a label, "_name" would be dropped.


def _reward(cmdp: CMDP) -> Floats:
    """(S, A), with a value given per state shown in that state even if it is terminal."""
    per_state = cmdp.given_reward is not None and cmdp.given_reward.ndim == 1
    given = np.asarray(cmdp.given_reward if per_state else cmdp.reward)
    return np.broadcast_to(given.reshape(cmdp.n_states, -1), cmdp.allowed.shape)


def _draw_tables(figure: "Figure", cmdp: CMDP, result: Evaluation, title: str) -> None:
    panels = figure.subplots(1, 3)
    policy, visits = result._over_steps
    visits = visits * ~cmdp.terminal[:, None]
    states, actions = _largest(visits.sum(axis=1)), _largest(visits.sum(axis=0))
    costs, cost_labels = _cost_table(cmdp, states, actions, _largest(np.abs(result.expected_costs)))
    shown = np.ix_(states, actions)
    allowed = np.where(cmdp.allowed[shown], 1.0, np.nan)
    action_labels = _labels(cmdp.action_names, actions)
    tables = (
        (title, _reward(cmdp)[shown] * allowed, "viridis", action_labels),
        ("Policy", policy[shown] * allowed, "Blues", action_labels),
        ("Hazards (costs)", costs, "Reds", cost_labels),
    )
    for panel, (name, values, colours, columns) in zip(panels, tables, strict=True):
        if not columns:
            panel.set_title("No costs")
            panel.set_axis_off()
            continue
        # NaN, which is a forbidden action, shows the grey behind it.
        limits = {} if np.nan_to_num(values).any() else {"vmin": 0, "vmax": 1}
        image = panel.imshow(values, colours, aspect="auto", interpolation="nearest", **limits)
        panel.set(title=name, facecolor="0.55")
        figure.colorbar(image, cax=panel.inset_axes((1.03, 0, 0.04, 1)))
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
        return cmdp.given_costs.reshape(cmdp.n_states, -1)[np.ix_(states, constraints)], names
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
