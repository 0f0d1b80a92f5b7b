"""Pictures of a model, drawn with NumPy alone.

Values are shades of blue. Each cost has a warm or green colour of its own, as a frame round its
cells. Walls are dark, a terminal cell has a square outline, an absorbing one a ring, the policy is
a wedge for each action with an area in proportion to its probability, and the agent is a yellow
disc.

Where cells would be too small for those marks, there are three panels: the mean value of square
blocks of cells, each block's share of hazards, and a close-up of the agent or else the middle.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import (
    Bools,
    Floats,
    as_distributions,
    as_floats,
    as_policy_table,
    require_shape,
)
from cirl_envs.cmdp import CMDP
from cirl_envs.landmarks import Landmarks, find_landmarks

Picture: TypeAlias = NDArray[np.uint8]

VALUE_COLOURS = ((247, 249, 252), (72, 140, 208))  # the lowest value and the highest
COST_COLOURS = (
    (214, 39, 40),
    (255, 140, 0),
    (190, 50, 190),
    (30, 150, 60),
    (140, 86, 50),
    (255, 130, 175),
)
WALL_COLOUR = (60, 60, 66)
AGENT_COLOUR = (255, 221, 0)

INK = (15, 15, 25)
_LINE = (205, 210, 218)
_SIDE = 768  # pixels along the longer side, at most
_SMALLEST_CELL, _LARGEST_CELL = 12, 64
_PANEL, _GAP = 512, 12  # pixels
_BLOCKS = 128  # along the longer side of an overview, at most
_CLOSE_UP = 21  # cells each way
_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # each action's change of row and column


@dataclass(frozen=True, eq=False)
class View:
    """The `pixels` that show some rows and columns, and the values at the ends of their shades."""

    pixels: Picture
    window: tuple[range, range]
    scale: tuple[float, float]


def draw(
    cmdp: CMDP,
    *,
    values: ArrayLike | None = None,
    policy: ArrayLike | None = None,
    state: int | None = None,
) -> Picture:
    """The `views` side by side, as a uint8 RGB picture (height, width, 3)."""
    panels = [view.pixels for view in views(cmdp, values, policy, state, state)]
    height = max(map(len, panels))
    padded = [
        np.pad(p, ((0, height - len(p)), (0, _GAP), (0, 0)), constant_values=255) for p in panels
    ]
    return np.hstack(padded)[:, :-_GAP]


def views(
    cmdp: CMDP,
    values: ArrayLike | None,
    policy: ArrayLike | None,
    agent: int | None,
    centre: int | None,
) -> list[View]:
    """The cells, after two overviews if they are too many. Without a layout they fill a square.

    Args:
        values: (S,), or (S, A) to be averaged over the allowed actions. The default is the reward.
        policy: (S, A), or (S,) actions, drawn on grids only.
        agent, centre: the states in which the agent is, and around which a close-up is.
    """
    marks = find_landmarks(cmdp, agent)
    values = _by_state(cmdp, values)
    table = None if policy is None else as_policy_table(policy, cmdp.allowed.shape)
    chances = None if table is None else as_distributions("policy", table, table.shape)
    side = max(marks.height, marks.width)
    whole = side * _SMALLEST_CELL <= _SIDE
    window = marks.window(centre, side if whole else _CLOSE_UP)
    size = min(_SIDE // side, _LARGEST_CELL) if whole else _PANEL // _CLOSE_UP
    cells = _cells(cmdp, marks, window, size, values, chances, agent)
    overviews = [] if whole else _overviews(cmdp, marks, window, values)
    return [*overviews, View(cells, window, _value_range(values[~marks.walls]))]


def _cells(
    cmdp: CMDP,
    marks: Landmarks,
    window: tuple[range, range],
    size: int,
    values: Floats,
    policy: Floats | None,
    state: int | None,
) -> Picture:
    """The rows and columns of `window`, with `size` pixels to a cell."""
    grid = np.add.outer(np.array(window[0]) * marks.width, window[1])
    states = grid[grid < cmdp.n_states]
    tiles = np.full((grid.size, size, size, 3), 255, np.uint8)
    cells = tiles[: len(states)]
    cells[:] = _shades(values[states], values[~marks.walls])[:, None, None]
    y, x = (np.indices((size, size)) + 0.5) / size - 0.5  # within a cell, from -0.5 to 0.5
    box, radius = np.maximum(abs(x), abs(y)), np.hypot(x, y)

    def paint(where: Bools, shape: Any, colour: tuple[int, int, int]) -> None:
        cells[where[states, None, None] & shape] = colour

    frame, turn = box > 0.35, np.arctan2(y, x) / (2 * np.pi) % 1
    for cell, hazards in zip(cells, marks.hazards[states], strict=True):
        if hazards.any():  # several costs share the frame
            colours = cost_colours(cmdp)[hazards]
            cell[frame] = colours[(turn[frame] * len(colours)).astype(int)]
    cells[:, 0] = cells[:, :, 0] = _LINE
    paint(marks.walls, box < 1, WALL_COLOUR)
    paint(cmdp.terminal, (box > 0.2) & (box < 0.3), INK)
    paint(marks.absorbing, (radius > 0.22) & (radius < 0.32), INK)
    if policy is not None and cmdp.layout is not None and cmdp.n_actions == len(_MOVES):
        moving = ~(marks.walls | marks.absorbing | cmdp.terminal)
        for chances, (down, right) in zip(policy[states].T, _MOVES, strict=True):
            along, across = y * down + x * right, abs(x * down + y * right)
            length = 0.5 * np.sqrt(chances)[:, None, None]
            paint(moving, (along > -1e-9) & (along + 3.5 * across < length), INK)
    if state is not None:
        cells[states.searchsorted(state), radius < 0.3] = INK
        cells[states.searchsorted(state), radius < 0.25] = AGENT_COLOUR
    rows = tiles.reshape(*grid.shape, size, size, 3).swapaxes(1, 2)
    return rows.reshape(len(grid) * size, -1, 3)


def _overviews(
    cmdp: CMDP, marks: Landmarks, window: tuple[range, range], values: Floats
) -> list[View]:
    """Two views of blocks of cells, their values and their hazards, with `window` outlined."""
    block = math.ceil(max(marks.height, marks.width) / _BLOCKS)
    shape = (math.ceil(marks.height / block), math.ceil(marks.width / block))
    rows, columns = np.divmod(np.arange(cmdp.n_states), marks.width)
    blocks = rows // block * shape[1] + columns // block

    def total(amounts: Any) -> NDArray[Any]:
        return np.bincount(blocks, amounts, minlength=shape[0] * shape[1])

    counts, floors = np.maximum(total(None), 1), total(~marks.walls)
    means = total(values * ~marks.walls) / np.maximum(floors, 1)
    left = _shades(means, means[floors > 0])
    right, amount = np.zeros_like(left), np.zeros(len(left))
    for hazards, colour in zip(marks.hazards.T, cost_colours(cmdp), strict=True):
        count = total(hazards)
        right += count[:, None] * colour
        amount += count
    share = (amount / counts)[:, None]
    right = 255 + (right / np.maximum(amount, 1)[:, None] - 255) * share / (share.max() or 1)
    panels = np.stack([left, right])
    panels += (np.array(WALL_COLOUR) - panels) * (total(marks.walls) / counts)[:, None]
    panels[0, total(cmdp.terminal | marks.absorbing) > 0] = INK

    zoom = _PANEL // max(shape)
    pixels = panels.round().astype(np.uint8).reshape(2, *shape, 3).repeat(zoom, 1).repeat(zoom, 2)
    top, start = (span[0] // block * zoom for span in window)
    bottom, end = ((span[-1] // block + 1) * zoom for span in window)
    outlined = pixels[:, top:bottom, start:end]
    outlined[:, :2] = outlined[:, -2:] = outlined[:, :, :2] = outlined[:, :, -2:] = INK
    covered = (range(shape[0] * block), range(shape[1] * block))
    return [View(panel, covered, _value_range(means[floors > 0])) for panel in pixels]


def _by_state(cmdp: CMDP, values: ArrayLike | None) -> Floats:
    if values is None:
        given = cmdp.given_reward
        if given is None or cmdp.reward is None:
            return np.zeros(cmdp.n_states)
        values = given if given.ndim == 1 else cmdp.reward
    table = as_floats("values", values)
    require_shape("values", table, cmdp.allowed.shape[: max(table.ndim, 1)])
    return table if table.ndim == 1 else table.mean(axis=1, where=cmdp.allowed)


def _shades(values: Floats, scale: Floats) -> Floats:
    """A colour (N, 3) for each value, between the least and the greatest of `scale`."""
    low, high = _value_range(scale)
    level = np.clip((values - low) / (high - low), 0, 1)
    lightest, darkest = np.array(VALUE_COLOURS, float)
    return np.asarray(lightest + level[:, None] * (darkest - lightest))


def _value_range(values: Floats) -> tuple[float, float]:
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    return float(low), float(high if high > low else low + max(1, abs(low)))


def cost_colours(cmdp: CMDP) -> Picture:
    """The RGB colour (K, 3) of each cost. The colours repeat if there are many."""
    return np.resize(np.array(COST_COLOURS, np.uint8), (cmdp.n_constraints, 3))
