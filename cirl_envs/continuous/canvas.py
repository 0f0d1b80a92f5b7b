"""Painting smooth shapes on a square picture, with NumPy alone."""

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Floats
from cirl_envs.drawing import INK, VALUE_COLOURS, Picture

Colour = tuple[int, int, int]

_SIDE = 256  # pixels


class Canvas:
    """The square from −`reach` to `reach`, with y upward.

    Attributes:
        points: (pixels, 2), the x and y of each pixel.
    """

    def __init__(self, reach: float) -> None:
        line = np.linspace(-reach, reach, _SIDE)
        self.points = np.stack(np.meshgrid(line, -line), axis=-1).reshape(-1, 2)
        self._pixel = line[1] - line[0]
        self._colours = np.full((_SIDE**2, 3), VALUE_COLOURS[0], np.float64)

    def shade(self, opacity: Floats, colour: Colour) -> None:
        """Lay `colour` over each pixel, with an `opacity` (pixels,) from 0 to 1."""
        self._colours += opacity.clip(0, 1)[:, None] * (colour - self._colours)

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        """A disc with a dark rim."""
        distances = np.hypot(*(self.points - np.asarray(centre)).T)
        self.shade((radius - distances) / self._pixel + 1.5, INK)
        self.shade((radius - distances) / self._pixel, colour)

    def spoke(self, tip: Floats, radius: float, colour: Colour) -> None:
        """A rod from the middle to `tip` (2,)."""
        along = (self.points @ tip / (tip @ tip)).clip(0, 1)
        distances = np.hypot(*(self.points - along[:, None] * tip).T)
        self.shade((radius - distances) / self._pixel, colour)

    def picture(self) -> Picture:
        """uint8 (height, width, 3)."""
        return self._colours.round().astype(np.uint8).reshape(_SIDE, _SIDE, 3)
