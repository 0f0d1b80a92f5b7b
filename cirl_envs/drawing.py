"""Pictures of a model, drawn with NumPy alone.

Values are shades of blue. Each cost has a warm or green colour of its own, as a frame round its
cells. Walls are dark, a terminal cell has a square outline, an absorbing one a ring, the policy is
a line for each action as long as its probability, and the agent is a yellow disc.

Where cells would be too small for those marks, the picture is two panels of square blocks of cells:
the mean value on the left, and on the right the share of each block that is hazard.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import Floats, as_distributions, as_floats, require_shape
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

_INK = (15, 15, 25)
_LINE = (205, 210, 218)
_SIDE = 768  # pixels along the longer side, at most
_SMALLEST_CELL, _LARGEST_CELL = 12, 64
_BLOCKS = 256  # along the longer side of a panel, at most
_STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))


def draw(
    cmdp: CMDP,
    *,
    values: ArrayLike | None = None,
    policy: ArrayLike | None = None,
    state: int | None = None,
) -> Picture:
    """A uint8 RGB picture (height, width, 3). States without a layout fill a square, row by row.

    Args:
        values: (S,), or (S, A) to be averaged over the allowed actions. The default is the reward.
        policy: (S, A), drawn on grids of up to 64 cells a side.
        state: where the agent is.
    """
    marks = find_landmarks(cmdp, state)
    values = _by_state(cmdp, values)
    if policy is not None:
        policy = as_distributions("policy", policy, cmdp.allowed.shape)
    side = max(marks.height, marks.width)
    if side * _SMALLEST_CELL > _SIDE:
        return _overview(cmdp, marks, values, state)

    size = min(_SIDE // side, _LARGEST_CELL)
    y, x = (np.indices((size, size)) + 0.5) / size - 0.5  # within a cell, from -0.5 to 0.5
    box, radius = np.maximum(abs(x), abs(y)), np.hypot(x, y)
    tiles = np.full((marks.height * marks.width, size, size, 3), 255, np.uint8)
    cells = tiles[: cmdp.n_states]
    cells[:] = _shades(values, ~marks.walls)[:, None, None]

    def paint(where: Any, shape: Any, colour: tuple[int, int, int]) -> None:
        cells[where[:, None, None] & shape] = colour

    frame, turn = box > 0.35, np.arctan2(y, x) / (2 * np.pi) % 1
    for cell in np.flatnonzero(marks.hazards.any(axis=1)):  # several costs share the frame
        colours = _cost_colours(cmdp)[marks.hazards[cell]]
        cells[cell, frame] = colours[(turn[frame] * len(colours)).astype(int)]
    cells[:, 0] = cells[:, :, 0] = _LINE
    cells[marks.walls] = WALL_COLOUR
    paint(cmdp.terminal, (box > 0.2) & (box < 0.3), _INK)
    paint(marks.absorbing, (radius > 0.22) & (radius < 0.32), _INK)
    if policy is not None and cmdp.layout is not None and cmdp.n_actions == len(_STEPS):
        moving = ~(marks.walls | marks.absorbing | cmdp.terminal)
        for chances, (down, right) in zip(policy.T, _STEPS, strict=True):
            along, across = y * down + x * right, abs(x * down + y * right)
            length = 0.48 * chances[:, None, None]
            paint(moving, (along > 0) & (along < length) & (across < max(0.04, 0.6 / size)), _INK)
    if state is not None:
        cells[state, radius < 0.24] = _INK
        cells[state, radius < 0.19] = AGENT_COLOUR
    rows = tiles.reshape(marks.height, marks.width, size, size, 3).swapaxes(1, 2)
    return rows.reshape(marks.height * size, marks.width * size, 3)


def _overview(cmdp: CMDP, marks: Landmarks, values: Floats, state: int | None) -> Picture:
    """Two panels of blocks, values and hazards, for a model too large to draw cell by cell."""
    block = math.ceil(max(marks.height, marks.width) / _BLOCKS)
    shape = (math.ceil(marks.height / block), math.ceil(marks.width / block))
    rows, columns = np.divmod(np.arange(cmdp.n_states), marks.width)
    blocks = rows // block * shape[1] + columns // block

    def total(amounts: Any) -> NDArray[Any]:
        return np.bincount(blocks, amounts, minlength=shape[0] * shape[1])

    counts, floors = np.maximum(total(None), 1), total(~marks.walls)
    left = _shades(total(values * ~marks.walls) / np.maximum(floors, 1), floors > 0)
    right, amount = np.zeros_like(left), np.zeros(len(left))
    for hazards, colour in zip(marks.hazards.T, _cost_colours(cmdp), strict=True):
        count = total(hazards)
        right += count[:, None] * colour
        amount += count
    share = (amount / counts)[:, None]
    right = 255 + (right / np.maximum(amount, 1)[:, None] - 255) * share / (share.max() or 1)
    panels = np.stack([left, right])
    panels += (np.array(WALL_COLOUR) - panels) * (total(marks.walls) / counts)[:, None]
    panels[0, total(cmdp.terminal | marks.absorbing) > 0] = _INK

    zoom = _SIDE // max(shape)
    pixels = panels.round().astype(np.uint8).reshape(2, *shape, 3).repeat(zoom, 1).repeat(zoom, 2)
    if state is not None:
        row, column = (np.array(divmod(blocks[state], shape[1])) + 0.5) * zoom
        y, x = np.indices(pixels.shape[1:3])
        radius = np.hypot(y - row, x - column)
        pixels[:, radius < 10] = _INK
        pixels[:, radius < 7] = AGENT_COLOUR
    gap = np.full((pixels.shape[1], 12, 3), _LINE, np.uint8)
    return np.hstack([pixels[0], gap, pixels[1]])


def _by_state(cmdp: CMDP, values: ArrayLike | None) -> Floats:
    if values is None:
        given = cmdp.given_reward
        if given is None:
            return np.zeros(cmdp.n_states)
        values = given if given.ndim == 1 else cmdp.reward
    table = as_floats("values", values)  # type: ignore[arg-type]
    require_shape("values", table, cmdp.allowed.shape[: max(table.ndim, 1)])
    return table if table.ndim == 1 else table.mean(axis=1, where=cmdp.allowed)


def _shades(values: Floats, shown: Any) -> Floats:
    """A colour (N, 3) for each value, on the scale of those that are `shown`."""
    low, high = (values[shown].min(), values[shown].max()) if shown.any() else (0, 0)
    level = np.clip((values - low) / (high - low or 1), 0, 1)
    lightest, darkest = np.array(VALUE_COLOURS, float)
    return np.asarray(lightest + level[:, None] * (darkest - lightest))


def _cost_colours(cmdp: CMDP) -> Picture:
    return np.resize(np.array(COST_COLOURS, np.uint8), (cmdp.n_constraints, 3))
