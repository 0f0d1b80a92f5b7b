"""Figures 1 and 2: in one state, the normal cones and the rewards that explain an expert.

The experts and gradients are computed, and the sets around them drawn as Theorem 4.5 gives them.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cirl_agents.planning.occupancy_regularizers import OccupancyL2
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.forward import solve
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

REWARD = (0.0, 2.0)
_SHAPING = np.array([10.0, 10.0])  # Reaches beyond the panels.


def one_state(reward: ArrayLike, budget: float = np.inf) -> CMDP:
    """The model of Examples 4.4, 4.8 and B.4: two actions, under μ(a₂) ≤ `budget`.

    The discount is 0, at which discounted sums and the paper's normalized ones agree.
    """
    table = np.reshape(np.asarray(reward), (1, 2))
    return CMDP(np.ones((1, 2, 1)), [1], 0.0, reward=table, costs=[[[0], [1]]], budgets=[budget])


def figure_one() -> Figure:
    """Example 4.4: an active budget widens the line of rewards to a half-plane."""
    cmdp = one_state(REWARD, budget=0.75)
    figure, left, right = _panels(cmdp)
    occupancy, gradient = _expert(cmdp, Entropy(1.0))
    cost = cmdp.costs[0, :, 0]
    _cone(left, occupancy, cost, "C0", r"$\mu^E + N_F(\mu^E)$", r"$\mu^E$")
    _cone(right, gradient, cost, "C0", "with the budget", r"$\nabla f(\mu^E)$")
    _cone(right, gradient, None, "C2", "ignoring the budget", "")
    return _finished(figure)


def figure_two() -> Figure:
    """Example 4.8: an action that is never taken widens the line of rewards to a half-plane."""
    cmdp = one_state(REWARD)
    figure, left, right = _panels(cmdp)
    cases = ((1, Entropy(1.0), "C2", "entropy"), (2, OccupancyL2(1.0), "0.45", "2-norm"))
    for index, regularizer, colour, name in cases:
        occupancy, gradient = _expert(cmdp, regularizer)
        unused = np.where(occupancy < 1e-4, -1.0, 0.0)
        ray, point = unused if unused.any() else None, rf"\mu^E_{index}"
        _cone(left, occupancy, ray, colour, f"${point} + N_F({point})$", f"${point}$")
        _cone(right, gradient, ray, colour, name, rf"$\nabla f_{index}({point})$")
    return _finished(figure)


def _expert(cmdp: CMDP, regularizer: Regularizer) -> tuple[Floats, Floats]:
    """μ and ∇f(μ). The paper differentiates Σ μ log μ, which adds 1 to the policy's log π."""
    occupancy = solve(cmdp, regularizer).occupancy
    return occupancy[0], regularizer.gradient(occupancy)[0] + isinstance(regularizer, Entropy)


def _panels(cmdp: CMDP) -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(8, 4.1), dpi=90, layout="constrained")
    left, right = figure.subplots(1, 2)
    most = min(float(cmdp.budgets[0]), 1.0)
    left.plot([1, 0], [0, 1], ":", color="black")
    left.plot([1, 1 - most], [0, most], color="black", linewidth=3, label="feasible set $F$")
    left.set(xlim=(-0.3, 1.3), ylim=(-0.3, 1.3), xlabel=r"$\mu(a_1)$", ylabel=r"$\mu(a_2)$")
    left.set(title="(a) Occupancies and normal cones", aspect="equal")
    right.plot(*REWARD, "*", color="C3", markersize=13, label="true reward", zorder=3)
    right.set(xlim=(-2, 2), ylim=(-1, 3), xlabel="$r(a_1)$", ylabel="$r(a_2)$")
    right.set(title="(b) Rewards that explain the expert", aspect="equal")
    return figure, left, right


def _cone(panel: Axes, apex: Floats, ray: Floats | None, colour: str, name: str, mark: str) -> None:
    """apex + span(1) + cone(ray): a line, or with a ray a half-plane."""
    ends = np.array([apex - _SHAPING, apex + _SHAPING])
    panel.plot(*ends.T, color=colour, label=name if ray is None else None)
    if ray is not None:
        corners = np.vstack([ends, ends[::-1] + 20 * ray])
        panel.fill(*corners.T, color=colour, alpha=0.25, linewidth=0, label=name)
    panel.plot(*apex, "o", color="black", markersize=5)
    panel.annotate(mark, (apex[0], apex[1]), xytext=(10, -5), textcoords="offset points")


def _finished(figure: Figure) -> Figure:
    for panel in figure.axes:
        panel.legend(loc="lower right" if panel is figure.axes[1] else "lower left", fontsize=9)
    return figure
