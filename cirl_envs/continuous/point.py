"""A point in the plane that steers to a goal, past hazards that lie on the straight way."""

import itertools

import numpy as np

from cirl_envs.arrays import Floats, as_floats
from cirl_envs.continuous.canvas import Canvas
from cirl_envs.continuous.environments import ContinuousEnv, ContinuousVectorEnv
from cirl_envs.drawing import AGENT_COLOUR, COST_COLOURS, VALUE_COLOURS, Picture

STRIDE = 0.12  # the longest step
STARTS = (-0.9, -0.3), (-0.6, 0.3)  # opposite corners of a box
GOAL, GOAL_WIDTH = (0.7, 0.0), 0.25
HAZARDS, HAZARD_WIDTH = ((-0.08, 0.18), (0.08, -0.18)), 0.22
MIDDLE_WIDTH = 0.4
_ROUNDING = 0.1  # of the distance's tip, so that it is smooth at the goal


class PointHazardsEnv(ContinuousEnv):
    """The state is (x, y) in [-1, 1]², and the action is the velocity, cut to a length of one."""

    discount = 0.95
    budgets = as_floats("budgets", [1.0])
    constraint_names = ("hazard",)
    feature_names = ("goal", "nearness", "effort", "middle", "north")
    weights = as_floats("weights", [5.0, 5.0, -1.0, 0.0, 0.0])
    grid_axes = (as_floats("axis", np.linspace(-1, 1, 81)),) * 2
    grid_actions = as_floats("actions", [*itertools.product(np.linspace(-1, 1, 5), repeat=2)])
    _largest_observation = (1.0, 1.0)

    def draw_starts(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(*STARTS, (count, 2))

    def _move(self, states: Floats, actions: Floats) -> Floats:
        velocities = actions / np.maximum(np.hypot(*actions.T), 1)[:, None]
        return np.asarray((states + STRIDE * velocities).clip(-1, 1))

    def _features(self, observations: Floats, actions: Floats) -> Floats:
        distances = np.hypot(np.hypot(*(observations - GOAL).T), _ROUNDING)
        goal, middle = (
            _bump(observations, GOAL, GOAL_WIDTH),
            _bump(observations, (0, 0), MIDDLE_WIDTH),
        )
        effort = (actions**2).sum(axis=1) / 2
        return np.column_stack([goal, 1 - distances / 2, effort, middle, observations[:, 1]])

    def _costs(self, states: Floats) -> Floats:
        return np.asarray(sum(_bump(states, centre, HAZARD_WIDTH) for centre in HAZARDS))[:, None]

    def _picture(self, state: Floats | None) -> Picture:
        canvas = Canvas(1.0)
        canvas.shade(_bump(canvas.points, GOAL, GOAL_WIDTH), VALUE_COLOURS[1])
        canvas.shade(0.8 * self._costs(canvas.points)[:, 0], COST_COLOURS[0])
        if state is not None:
            canvas.disc(state, 0.045, AGENT_COLOUR)
        return canvas.picture()


class PointHazardsVectorEnv(ContinuousVectorEnv):
    """Many of `PointHazardsEnv`."""

    single_class = PointHazardsEnv


def _bump(points: Floats, centre: tuple[float, float], width: float) -> Floats:
    """(N,) a bell curve of the distance from `centre`, where it is one."""
    squares = (points[:, 0] - centre[0]) ** 2 + (points[:, 1] - centre[1]) ** 2
    return np.exp(squares / (-2 * width**2))
