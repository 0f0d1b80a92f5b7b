"""I − γP_π by LU factors: dense, banded or sparse.

Each factors the transpose. That is diagonally dominant by columns, so no rows are exchanged, and
the visits of a rare state keep their relative accuracy.
"""

from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from cirl_envs.arrays import Floats, Ints, Sparse

Tolerance = float | Floats  # one for all the columns, or one for each


class System(Protocol):
    """I − γP_π, ready to solve. A method may leave a residual of `tolerance`, or of rounding.

    An iterative method takes several starts too, as (S, N).
    """

    def values(self, rewards: Floats, tolerance: Tolerance = 0.0) -> Floats:
        """(I − γP_π)⁻¹ rewards, for (S,) or (S, N) rewards. The tolerance is on each state."""

    def visits(
        self, start: Floats, tolerance: Tolerance = 0.0, guess: Floats | None = None
    ) -> Floats:
        """(I − γP_π)⁻ᵀ start, for an (S,) start. The tolerance is on the sum over states."""


class Factored:
    """A `System` from the factors of its transpose, which `_solve` uses."""

    def values(self, rewards: Floats, tolerance: Tolerance = 0.0) -> Floats:
        return self._solve(rewards, transposed=True) if rewards.size else rewards

    def visits(
        self, start: Floats, tolerance: Tolerance = 0.0, guess: Floats | None = None
    ) -> Floats:
        return self._solve(start, transposed=False)

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        raise NotImplementedError


class DenseSystem(Factored):
    """From the (S, S) `chain` P_π, which it overwrites."""

    def __init__(self, chain: Floats, discount: float) -> None:
        chain *= -discount
        chain.flat[:: len(chain) + 1] += 1
        self._factors = lapack.dgetrf(chain.T, overwrite_a=True)[:2]

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        return np.asarray(lapack.dgetrs(*self._factors, target, trans=transposed)[0])


class BandedSystem(Factored):
    """From the `band` of P_π, (S, 3·width + 1), with the states in `order`.

    Row i has the chance of going to j at 2·width + j − i; LAPACK works in the columns before those.
    """

    def __init__(self, band: Floats, discount: float, order: Ints | slice) -> None:
        self._width, self._order = band.shape[1] // 3, order
        band *= -discount
        band[:, 2 * self._width] += 1
        self._band, self._pivots, _ = lapack.dgbtrf(
            band.T, self._width, self._width, overwrite_ab=1
        )

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        factors = self._band, self._width, self._width
        solution = np.empty(target.shape)
        found, _ = lapack.dgbtrs(*factors, target[self._order], self._pivots, trans=transposed)
        solution[self._order] = found
        return solution


class SparseSystem(Factored):
    """From the sparse `matrix` I − γP_π itself, by SuperLU."""

    def __init__(self, matrix: Sparse) -> None:
        self._factors = splu(sparse.csc_array(matrix.T), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)

    def _solve(self, target: Floats, *, transposed: bool) -> Floats:
        return np.asarray(self._factors.solve(target, trans="T" if transposed else "N"))
