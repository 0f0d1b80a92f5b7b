"""The points of a rectangular grid, and the multilinear weights of any other point on them.

A point x in a cell is the mean of the cell's 2ᵈ corners under those weights. Taken as chances they
keep the expected next state right, which the nearest grid point would not (Kushner and Dupuis's
Markov chain approximation).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Bools, Floats, Ints, as_floats, frozen, require_count
from cirl_envs.errors import InputError

MAX_AXES = 8
ROUNDING = 1e-6  # of an axis's length; it admits points that went through float32


@dataclass(frozen=True, eq=False)
class Lattice:
    """The product of d rising `axes`, numbered with the last one changing fastest.

    Attributes:
        periods: (d,), zero for an axis that does not wrap round.
    """

    axes: tuple[Floats, ...]
    periods: Floats

    @staticmethod
    def of(axes: Sequence[ArrayLike], periodic: Any = ()) -> "Lattice":
        """From a caller's axes, and `{axis: period}`."""
        if not np.iterable(axes) or not 1 <= len(axes := [*axes]) <= MAX_AXES:
            raise InputError(f"axes must be a list of 1 to {MAX_AXES} arrays of grid points.")
        lines = tuple(as_floats(f"axes[{index}]", axis) for index, axis in enumerate(axes))
        for index, line in enumerate(lines):
            if line.ndim != 1 or not line.size or (np.diff(line) <= 0).any():
                raise InputError(
                    f"axes[{index}] must be an array of points that rise, as np.linspace gives. "
                    "For one dimension, give a list of one such array."
                )
        periods = np.zeros(len(lines))
        if not isinstance(periodic, Mapping) and (periodic is not None and np.size(periodic)):
            raise InputError("periodic must map axes to their periods, as in {0: 2 * np.pi}.")
        for axis, period in periodic.items() if isinstance(periodic, Mapping) else ():
            length = np.ptp(lines[require_count("An axis in periodic", axis, 0, len(lines) - 1)])
            given = as_floats(f"periodic[{axis}]", period)
            if given.ndim or given <= 0 or given < length * (1 - ROUNDING):
                raise InputError(
                    f"periodic[{axis}] is {period}, but must be a positive number, and at least "
                    f"the length of that axis, {length:.6g}."
                )
            periods[axis] = given
        return Lattice(lines, frozen(periods))

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes))

    @cached_property
    def points(self) -> Floats:
        """(size, d)."""
        mesh = np.meshgrid(*self.axes, indexing="ij", copy=False)
        return frozen(np.stack(mesh, axis=-1).reshape(-1, len(self.axes)))

    def places(self, axis: int) -> Ints:
        """(size,) the position of each point along one axis."""
        later = math.prod(map(len, self.axes[axis + 1 :]))
        return np.arange(self.size) // later % len(self.axes[axis])

    def shares(self) -> Floats:
        """(size,) the mean weights of a point drawn evenly from between the axes' ends."""
        volumes = np.ones(1)
        for axis in self.axes:
            lengths = np.convolve(np.diff(axis), [1, 1]) if len(axis) > 1 else np.ones(1)
            volumes = np.outer(volumes, lengths).ravel()
        return np.asarray(volumes / volumes.sum())

    def spread(self, points: Floats) -> tuple[Ints, Floats]:
        """The corners (N, 2ᵈ) of the cell of each of `points` (N, d), and their weights.

        A point outside the grid counts as the nearest one on its edge.
        """
        corners, weights = [np.zeros(len(points), np.int32)], [np.ones(len(points))]
        for axis, period, values in zip(self.axes, self.periods, points.T, strict=True):
            knots = axis
            if period:
                values = axis[0] + (values - axis[0]) % period
                knots = axis if axis[-1] >= axis[0] + period else np.append(axis, axis[0] + period)
            if len(knots) == 1:
                continue
            below = (knots.searchsorted(values, "right") - 1).clip(0, len(knots) - 2)
            share = ((values - knots[below]) / np.diff(knots)[below]).clip(0, 1)
            sides = below.astype(np.int32), ((below + 1) % len(axis)).astype(np.int32)
            corners = [corner * len(axis) + side for corner in corners for side in sides]
            weights = [weight * part for weight in weights for part in (1 - share, share)]
        return np.column_stack(corners), np.column_stack(weights)

    def distribution(self, points: Floats) -> Floats:
        """(size,) the mean weights of a sample of `points` (N, d)."""
        corners, weights = self.spread(points)
        return np.bincount(corners.ravel(), weights.ravel(), self.size) / len(points)

    def outside(self, points: Floats) -> Bools:
        """(N,) whether each of `points` (N, d) lies beyond an end of some axis."""
        lows, highs = np.array([axis[[0, -1]] for axis in self.axes]).T
        slack = ROUNDING * np.maximum(highs - lows, np.maximum(abs(lows), abs(highs)) / 4)
        beyond = (points < lows - slack) | (points > highs + slack)
        return np.asarray(beyond[:, self.periods == 0].any(axis=1))

    def moves(self, origins: Floats, targets: Floats) -> Floats:
        """`targets` less `origins`, both (..., d), by the short way round a periodic axis."""
        change = targets - origins
        turns = np.round(change / np.where(self.periods > 0, self.periods, np.inf))
        return np.asarray(change - turns * self.periods)
