"""I − γP_π by compiled banded factors, for the many small systems of a fit over many tasks.

LAPACK spends most of its time on a narrow band in calls and in the search for pivots. A diagonally
dominant matrix needs none. Importing this module imports Numba.
"""

import numpy as np

from cirl_agents.planning.linear.direct import Factored
from cirl_agents.planning.linear.kernels import ONE, Array
from cirl_agents.planning.linear.lanes import WIDTH, load, store
from cirl_envs.arrays import Floats, Ints
from cirl_envs.compiling import compiler

compiled = compiler(error_model="numpy", fastmath={"reassoc", "contract"})


class CompiledBands(Factored):
    """From the `band` of P_π, (S, 2·width + `WIDTH`), with the states in `order`.

    Row i has the chance of going to j at width + j − i, and then zeros.
    """

    def __init__(self, band: Floats, discount: float, order: Ints | slice) -> None:
        self._band, self._width, self._order = band, (band.shape[1] - WIDTH) // 2, order
        band *= -discount
        band[:, self._width] += 1
        windows = np.ndarray(
            (band.size - WIDTH + 1, WIDTH), float, band.data, 0, (band.itemsize,) * 2
        )
        _factor(band, windows, self._width)

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        columns, width = target.reshape(len(target), -1), self._width
        rows, own = (
            np.zeros((columns.shape[1], len(target) + 2 * width)),
            slice(width, width + len(target)),
        )
        rows[:, own] = columns[self._order].T
        (_values if transposed else _visits)(self._band, width, rows)
        solution = np.empty(columns.shape)
        solution[self._order] = rows[:, own].T
        return solution.reshape(target.shape)


@compiled
def _factor(band: Array, windows: Array, width: int) -> None:
    """L and U in place, with 1 / U's diagonal. `windows` has a row from each entry of `band`."""
    size, length = band.shape
    for pivot in range(size):
        band[pivot, width] = inverse = 1 / band[pivot, width]
        own = pivot * length + width + 1
        for below in range(1, min(width, size - 1 - pivot) + 1):
            band[pivot + below, width - below] = share = (
                band[pivot + below, width - below] * inverse
            )
            other = own + below * (length - 1)
            for part in range(0, width, WIDTH):
                left = load(windows, other + part) - share * load(windows, own + part)
                store(windows, other + part, left)


@compiled
def _values(band: Array, width: int, rows: Array) -> None:
    """Solve L U x = each of the `rows`, in place. They have `width` zeros at each end."""
    size, span = np.uint64(len(band)), np.uint64(width)
    for column in range(len(rows)):
        for row in range(size):
            known = 0.0
            for entry in range(span):
                known += band[row, entry] * rows[column, row + entry]
            rows[column, row + span] -= known
        for turn in range(size):
            row, known = size - ONE - turn, 0.0
            for entry in range(span + ONE, span + span + ONE):
                known += band[row, entry] * rows[column, row + entry]
            rows[column, row + span] = (rows[column, row + span] - known) * band[row, span]


@compiled
def _visits(band: Array, width: int, rows: Array) -> None:
    """The same for the transpose."""
    size, span = np.uint64(len(band)), np.uint64(width)
    for column in range(len(rows)):
        for row in range(size):
            rows[column, row + span] = found = rows[column, row + span] * band[row, span]
            for entry in range(span + ONE, span + span + ONE):
                rows[column, row + entry] -= found * band[row, entry]
        for turn in range(size):
            row = size - ONE - turn
            found = rows[column, row + span]
            for entry in range(span):
                rows[column, row + entry] -= found * band[row, entry]
