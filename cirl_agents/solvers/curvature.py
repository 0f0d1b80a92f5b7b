"""Positive semidefinite matrices, as tables or as products, with solves on a subset of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, SuperLU, cg, splu

from cirl_envs.arrays import Bools, Floats, Ints, Sparse

CLEAR_PIVOT = 1e-12  # of its diagonal entry: a pivot that rounding cannot have made positive
FEW_FREE = 25  # entries, for which sparse factors take longer to set up than dense ones to find


class DenseCurvature:
    """The matrix H of a quadratic model, as a table."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def __matmul__(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def column(self, index: int) -> Floats:
        return np.asarray(self.matrix[index])

    def shifted(self, diagonal: Floats) -> "DenseCurvature":
        """H + diag(`diagonal`)."""
        matrix = self.matrix.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal
        return DenseCurvature(matrix)

    def plus(self, rows: Floats) -> "DenseCurvature":
        """H + rowsᵀ rows."""
        return DenseCurvature(self.matrix + rows.T @ rows)

    def solve(self, free: Bools, target: Floats) -> Floats:
        """x, zero outside `free`, with Hx = `target` inside it."""
        solution = np.zeros(len(free))
        if not free.any():
            return solution
        block = self.matrix[np.ix_(free, free)]
        diagonal = block.diagonal().copy()
        for jitter in (1e-14, 1e-11, 1e-8, 1e-5, 1e-2):  # rounding can make H slightly indefinite
            np.fill_diagonal(block, diagonal * (1 + jitter) + 1e-300)
            _, found, failed = lapack.dposv(block, target[free])
            if not failed:
                solution[free] = found
                break
        return solution

    def is_above(self, free: Bools, scales: Floats, share: float, floor: float) -> bool:
        """Whether the `free` block's eigenvalues all exceed `floor`, and a `share` of the largest.

        The block is that of θ × `scales`.
        """
        bends = np.linalg.eigvalsh(self.matrix[free][:, free] / scales[free] / scales[free, None])
        return bool(bends[0] > max(share * bends[-1], floor))


class SparseCurvature(DenseCurvature):
    """The same for many tasks, whose multipliers meet only their own and the weights."""

    def __init__(self, table: Sparse) -> None:
        self._table = table

    @cached_property
    def matrix(self) -> Floats:  # type: ignore[override]
        return np.asarray(self._table.toarray())

    def __matmul__(self, vector: Floats) -> Floats:
        return np.asarray(self._table @ vector)

    def shifted(self, diagonal: Floats) -> "SparseCurvature":
        return SparseCurvature(self._table + sparse.diags_array(diagonal))

    def solve(self, free: Bools, target: Floats) -> Floats:
        if free.sum() <= FEW_FREE:
            return super().solve(free, target)
        order, block = self._block(free)
        if (factors := _if_positive(block)) is None:
            return super().solve(free, target)
        solution = np.zeros(len(free))
        solution[order] = factors.solve(target[order])
        return solution

    def is_above(self, free: Bools, scales: Floats, share: float, floor: float) -> bool:
        order, block = self._block(free)
        shrink = sparse.diags_array(1 / scales[order])
        block = shrink @ block @ shrink
        least = max(share * abs(block).sum(axis=0).max(), floor)  # by Gershgorin's bound
        clear = _if_positive(block - least * sparse.eye_array(len(order))) is not None
        return clear or super().is_above(free, scales, share, floor)

    def _block(self, free: Bools) -> tuple[Ints, Sparse]:
        """The weights meet every multiplier, so they go last, where they fill nothing in."""
        order = np.flatnonzero(free)[::-1]
        return order, self._table[order][:, order]


def _if_positive(matrix: Sparse) -> SuperLU | None:
    """The factors of a symmetric matrix, or None unless it is clearly positive."""
    try:
        factors = splu(sparse.csc_array(matrix.T), "NATURAL", diag_pivot_thresh=0.0)
    except RuntimeError:
        return None
    in_order = (factors.perm_r == factors.perm_c).all()
    pivots = factors.U.diagonal()[factors.perm_c]
    return factors if in_order and (pivots > CLEAR_PIVOT * abs(matrix.diagonal())).all() else None


@dataclass(frozen=True)
class ImplicitCurvature:
    """H = `product` + diag(`shift`), solved by conjugate gradients to a relative `accuracy`.

    `guess` is a rough diagonal of the product, which preconditions them.
    """

    product: Callable[[Floats], Floats]
    guess: Floats
    shift: Floats
    accuracy: float = 1e-2

    def __matmul__(self, vector: Floats) -> Floats:
        return self.product(vector) + self.shift * vector if vector.any() else vector

    def column(self, index: int) -> Floats:
        return np.asarray(self @ np.eye(1, len(self.guess), index)[0])

    def shifted(self, diagonal: Floats) -> "ImplicitCurvature":
        return ImplicitCurvature(self.product, self.guess, self.shift + diagonal, self.accuracy)

    def plus(self, rows: Floats) -> "ImplicitCurvature":
        def product(vector: Floats) -> Floats:
            return self.product(vector) + (rows @ vector) @ rows

        return ImplicitCurvature(product, self.guess, self.shift, self.accuracy * 1e-4)

    def solve(self, free: Bools, target: Floats) -> Floats:
        shape = (len(free), len(free))
        block = LinearOperator(shape, lambda vector: free * (self @ vector), dtype=float)
        inverse = free / (self.guess + self.shift)
        scaling = LinearOperator(shape, lambda vector: inverse * vector, dtype=float)
        return np.asarray(cg(block, free * target, rtol=self.accuracy, maxiter=1000, M=scaling)[0])


Curvature = DenseCurvature | ImplicitCurvature
