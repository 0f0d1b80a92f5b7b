"""I − γP_π by compiled banded factors, for the many small systems of a fit over many tasks.

LAPACK spends most of its time on a narrow band in calls and in the search for pivots. A diagonally
dominant matrix needs none. Importing this module imports Numba.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cirl_agents.planning.linear.direct import Factored
from cirl_agents.planning.linear.kernels import ONE, Array, Arrays
from cirl_agents.planning.linear.lanes import WIDTH, load, store
from cirl_envs.arrays import Floats, Ints, Sparse, frozen
from cirl_envs.compiling import compiler

compiled = compiler(error_model="numpy", fastmath={"reassoc", "contract"})
PIVOTS = 4  # that are eliminated in one pass over the rows below them


class BandPattern:
    """Where the (S*A, S) `transitions` fall in a band of this `width`, at the states' `places`.

    Row i of the band has the entry for j at `centre` + j − i. Zeros at both ends of each row, and
    rows of the identity at the end, let every pass be a whole one.

    Attributes:
        layout: the width and the places.
        moves: the transitions' own indptr, indices and data, and the discount.
    """

    def __init__(self, transitions: Sparse, discount: float, places: Ints, width: int) -> None:
        self.shape = len(places) + -len(places) % PIVOTS, 2 * (width + PIVOTS - 1) + WIDTH
        self.layout = width, places.astype(np.uint32)
        # Numba checks a signed index for being negative.
        indices = transitions.indptr, transitions.indices
        arrays = *(np.asarray(x, np.int32).view(np.uint32) for x in indices), transitions.data[:]
        self.moves = *map(frozen, arrays), float(discount)

    def system(self, policy: Floats) -> "CompiledBands":
        """The factors for an (S, A) policy."""
        band = np.empty(self.shape)
        factor(self.layout, self.moves, np.require(policy, float, ["C", "W"]), band)
        return CompiledBands(self, band)


class CompiledBands(Factored):
    """From a `band` that `factor` has filled."""

    def __init__(self, pattern: BandPattern, band: Floats) -> None:
        self._pattern, self._band = pattern, band

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        columns = np.array(target.reshape(len(target), -1), float, order="C")
        solve_in_place(self._pattern.layout, self._band, columns, transposed)
        return columns.reshape(target.shape)


@compiled
def factor(layout: Arrays, moves: Arrays, policy: Array, band: Array) -> None:
    """Fill `band` with L and U, and 1 / U's diagonal."""
    (width, places), (firsts, following, chances, discount) = layout, moves
    windows = as_strided(band, (band.size - WIDTH + 1, WIDTH), (band.itemsize, band.itemsize))
    flat, centre, down = band.reshape(-1), width + PIVOTS - 1, band.shape[1] - 1
    flat[:] = 0.0
    band[:, centre] = 1.0
    for state, place in enumerate(places):
        entries = flat[place * down + centre :]
        for action in range(policy.shape[1]):
            pair, share = state * policy.shape[1] + action, discount * policy[state, action]
            for entry in range(firsts[pair], firsts[pair + 1]):
                entries[places[following[entry]]] -= share * chances[entry]
    for first in range(0, len(band), PIVOTS):
        a = first * (down + 1) + centre
        for pivot in range(PIVOTS):
            own = a + pivot * (down + 1)
            flat[own] = 1 / flat[own]
            for other in range(own + down, own + (PIVOTS - pivot) * down, down):
                flat[other] = share = flat[other] * flat[own]
                for part in range(1, width + 1, WIDTH):
                    left = load(windows, other + part) - share * load(windows, own + part)
                    store(windows, other + part, left)
        # The rows of the four pivots start at a, b, c and d, in the column of the first.
        b, c, d = a + down, a + 2 * down, a + 3 * down
        for below in range(PIVOTS, min(PIVOTS + width, len(band) - first)):
            row = a + below * down
            w = load(flat, row) * load(flat, a)
            x = (load(flat, row + 1) - w * load(flat, a + 1)) * load(flat, b + 1)
            y = load(flat, row + 2) - w * load(flat, a + 2) - x * load(flat, b + 2)
            y *= load(flat, c + 2)
            z = load(flat, row + 3) - w * load(flat, a + 3) - x * load(flat, b + 3)
            z = (z - y * load(flat, c + 3)) * load(flat, d + 3)
            for place, share in enumerate((w, x, y, z)):
                store(flat, row + place, share)
            for part in range(PIVOTS, PIVOTS + width, WIDTH):
                left = load(windows, row + part) - w * load(windows, a + part)
                left = left - x * load(windows, b + part) - y * load(windows, c + part)
                store(windows, row + part, left - z * load(windows, d + part))


@compiled
def solve_in_place(layout: Arrays, band: Array, columns: Array, values: bool) -> None:
    """Turn the (S, N) `columns` into their `values`, or else their visits."""
    (width, places), count = layout, columns.shape[1]
    length = len(band) + 2 * width
    side = 1 if count == 1 else WIDTH
    lanes = np.zeros((-(-count // side) * length, side))
    spots = [divmod(column, lanes.shape[1]) for column in range(count)]
    for state, place in enumerate(places):
        for column, (group, lane) in enumerate(spots):
            lanes[group * length + width + place, lane] = columns[state, column]
    sizes = np.uint64(width), np.uint64(length)
    if count == 1:
        _substitute(band, sizes, lanes.ravel(), values)
    else:
        _substitute(band, sizes, lanes, values)
    for state, place in enumerate(places):
        for column, (group, lane) in enumerate(spots):
            columns[state, column] = lanes[group * length + width + place, lane]


@compiled
def _substitute(band: Array, sizes: tuple[int, int], rows: Array, values: bool) -> None:
    """Solve in place in `rows`, which are numbers or lanes, with zeros at each end of a column."""
    if values:
        _values(band, *sizes, rows)
    else:
        _visits(band, *sizes, rows)


@compiled
def _values(band: Array, width: int, length: int, rows: Array) -> None:
    """Solve L U x = each `length` of the `rows`."""
    size, end, margin = np.uint64(len(band)), np.uint64(len(rows)), np.uint64(PIVOTS - 1)
    for row in range(size):
        for first in range(row, end, length):
            left = load(rows, first + width)
            for entry in range(width):
                left = left - band[row, margin + entry] * load(rows, first + entry)
            store(rows, first + width, left)
    for turn in range(size):
        row = size - ONE - turn
        for first in range(row, end, length):
            left = load(rows, first + width)
            for entry in range(width + ONE, width + width + ONE):
                left = left - band[row, margin + entry] * load(rows, first + entry)
            store(rows, first + width, band[row, margin + width] * left)


@compiled
def _visits(band: Array, width: int, length: int, rows: Array) -> None:
    """The same for the transpose."""
    size, end, margin = np.uint64(len(band)), np.uint64(len(rows)), np.uint64(PIVOTS - 1)
    for row in range(size):
        for first in range(row, end, length):
            store(rows, first + width, band[row, margin + width] * load(rows, first + width))
            found = load(rows, first + width)
            for entry in range(width + ONE, width + width + ONE):
                share = band[row, margin + entry] * found
                store(rows, first + entry, load(rows, first + entry) - share)
    for turn in range(size):
        row = size - ONE - turn
        for first in range(row, end, length):
            found = load(rows, first + width)
            for entry in range(width):
                share = band[row, margin + entry] * found
                store(rows, first + entry, load(rows, first + entry) - share)
