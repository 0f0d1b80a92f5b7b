"""The origin and the size of each column of a table, taken over the rows that matter.

A constant that every policy collects alike would cost the solvers their digits, and so would a
filler in a row that no policy takes. Both are taken out once, when a problem is posed.
"""

from dataclasses import dataclass

import numpy as np

from cirl_envs.arrays import Bools, Floats, Sparse

LARGE_OFFSET = 10.0  # in widths of a column's range; a smaller offset costs at most one digit
CONSTANT_WIDTH = 1e-14  # of a column's magnitude: a range this narrow is the rounding of a constant
FILLER = 100.0  # in sizes of its column: an entry that does not matter is cut back to this


@dataclass(frozen=True)
class Ranges:
    """The least and the greatest entry of each of N columns, over some rows."""

    lows: Floats
    highs: Floats

    @staticmethod
    def of(matrix: Floats | Sparse, rows: Bools) -> "Ranges":
        if not rows.any():
            return Ranges(*np.zeros((2, matrix.shape[1])))
        matrix = matrix if rows.all() else matrix[np.flatnonzero(rows)]
        if isinstance(matrix, np.ndarray):
            return Ranges(matrix.min(axis=0), matrix.max(axis=0))
        full = np.bincount(matrix.indices, minlength=matrix.shape[1]) == matrix.shape[0]
        lows, highs = np.where(full, np.inf, 0.0), np.where(full, -np.inf, 0.0)
        np.minimum.at(lows, matrix.indices, matrix.data)
        np.maximum.at(highs, matrix.indices, matrix.data)
        return Ranges(lows, highs)

    @property
    def sizes(self) -> Floats:
        """The largest magnitude in each column."""
        return np.maximum(self.highs, -self.lows)

    @property
    def offsets(self) -> Floats:
        """The end of each range that is nearest to zero, if it is far. A constant keeps its own."""
        nearest, widths = np.clip(0.0, self.lows, self.highs), self.highs - self.lows
        far = (np.abs(nearest) > LARGE_OFFSET * widths) & (widths > CONSTANT_WIDTH * self.sizes)
        return np.where(far, nearest, 0.0)

    def less(self, origins: Floats) -> "Ranges":
        return Ranges(self.lows - origins, self.highs - origins)


def centred(
    matrix: Floats | Sparse, rows: Bools, origins: Floats, sizes: Floats
) -> Floats | Sparse:
    """The columns measured from their `origins`, with the fillers outside `rows` cut back.

    A matrix with neither is returned as it is. A sparse one stays sparse: a column with an origin
    has an entry in every row that matters.
    """
    limits = np.where(sizes > 0, FILLER * sizes, np.inf)
    if not origins.any() and (Ranges.of(matrix, ~rows).sizes <= limits).all():
        return matrix
    if isinstance(matrix, np.ndarray):
        return np.clip(matrix - origins, -limits, limits)
    matrix, limits = matrix.copy(), limits[matrix.indices]
    matrix.data = np.clip(matrix.data - origins[matrix.indices], -limits, limits)
    return matrix
