"""A pendulum that is to swing up and balance, with a budget on its speed."""

import numpy as np
from numpy.typing import NDArray

from cirl_envs.arrays import Floats, as_floats
from cirl_envs.continuous.canvas import Canvas
from cirl_envs.continuous.environments import ContinuousEnv, ContinuousVectorEnv
from cirl_envs.drawing import AGENT_COLOUR, COST_COLOURS, INK, VALUE_COLOURS, WALL_COLOUR, Picture

TICK = 0.05  # seconds
GRAVITY, MOTOR = 10.0, 9.0  # the greatest acceleration by each, in radians per second squared
TOP_SPEED = 8.0  # radians per second
COSTLY_SPEED = 3.0  # at which a step costs one
START_ANGLE, START_SPEED = 1.0, 0.5  # how far a start may be from hanging still
_SHARPNESS = 4.0  # of the feature "upright"


class PendulumEnv(ContinuousEnv):
    """The state is (angle, speed), with angle 0 upright, and the action is the torque.

    The observation is (cos angle, sin angle, speed).
    """

    discount = 0.98
    budgets = as_floats("budgets", [5.0])
    constraint_names = ("speed",)
    feature_names = ("height", "upright", "effort", "motion", "lean")
    weights = as_floats("weights", [4.0, 2.0, -0.5, 0.0, 0.0])
    grid_axes = (
        as_floats("angles", np.linspace(-np.pi, np.pi, 160, endpoint=False)),
        as_floats("speeds", np.linspace(-TOP_SPEED, TOP_SPEED, 129)),
    )
    grid_actions = as_floats("actions", np.linspace(-1, 1, 7)[:, None])
    periodic = {0: 2 * np.pi}  # noqa: RUF012
    _largest_observation = (1.0, 1.0, TOP_SPEED)

    def observe(self, states: Floats) -> NDArray[np.float32]:
        angles, speeds = states.T
        return np.column_stack([np.cos(angles), np.sin(angles), speeds]).astype(np.float32)

    def draw_starts(self, count: int, rng: np.random.Generator) -> Floats:
        offsets, speeds = rng.uniform(-1, 1, (count, 2)).T
        return np.column_stack([_wrapped(np.pi + START_ANGLE * offsets), START_SPEED * speeds])

    def _move(self, states: Floats, actions: Floats) -> Floats:
        angles, speeds = states.T
        pull = GRAVITY * np.sin(angles) + MOTOR * actions[:, 0]
        speeds = (speeds + TICK * pull).clip(-TOP_SPEED, TOP_SPEED)
        return np.column_stack([_wrapped(angles + TICK * speeds), speeds])

    def _features(self, observations: Floats, actions: Floats) -> Floats:
        cosines, sines, speeds = observations.T
        upright, motion = np.exp(_SHARPNESS * (cosines - 1)), np.tanh(speeds / COSTLY_SPEED) ** 2
        return np.column_stack([(1 + cosines) / 2, upright, actions[:, 0] ** 2, motion, sines])

    def _costs(self, states: Floats) -> Floats:
        return (states[:, 1:] / COSTLY_SPEED) ** 4

    def _picture(self, state: Floats | None) -> Picture:
        canvas = Canvas(1.3)
        canvas.disc((0, 1), 0.06, VALUE_COLOURS[1])
        if state is not None:
            tip = np.array([np.sin(state[0]), np.cos(state[0])])
            halo = np.exp(-((canvas.points - tip) ** 2).sum(axis=1) / 0.05)
            canvas.shade(halo * self._costs(state[None]).item(), COST_COLOURS[0])
            canvas.spoke(tip, 0.035, WALL_COLOUR)
            canvas.disc(tip, 0.11, AGENT_COLOUR)
        canvas.disc((0, 0), 0.04, INK)
        return canvas.picture()


class PendulumVectorEnv(ContinuousVectorEnv):
    """Many of `PendulumEnv`."""

    single_class = PendulumEnv


def _wrapped(angles: Floats) -> Floats:
    """The same angles, from −π to π."""
    return (angles + np.pi) % (2 * np.pi) - np.pi
