"""Positive semidefinite matrices, as tables or as products, with solves on a subset of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from cirl_envs.arrays import Bools, Floats


@dataclass(frozen=True)
class DenseCurvature:
    """The matrix H of a quadratic model, as a table."""

    matrix: Floats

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
