"""I − γP_π by preconditioned BiCGStab, for models whose factors would fill in."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.direct import SparseSystem
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.threads import share_out

ROUNDING = 2e-15  # the residual that rounding leaves, relative to the solution
PATIENCE = 300  # iterations, after which factors are the better buy if they fit in memory
MAX_ITERATIONS = 20_000
STALLED = 50  # times the rounding: a residual below this that no longer halves is final


class Pattern:
    """The entries that P_π can have, with the diagonal, and the way from a policy to them.

    `work` estimates the operations of a factorization, and decides when to fall back on one.
    """

    def __init__(self, transitions: Sparse, moves: Sparse, units: Units, work: float) -> None:
        size = transitions.shape[1]
        self.units, self.work = units, work
        self.stalled = False
        chain = moves + sparse.eye_array(size, format="csr")
        chain.sort_indices()
        indptr, indices = (
            x.astype(transitions.indices.dtype) for x in (chain.indptr, chain.indices)
        )
        n_actions = transitions.shape[0] // size
        slots = kernels.places(transitions.indptr, transitions.indices, n_actions, indptr, indices)
        shape = len(indices), transitions.shape[0]
        self.entries = sparse.csc_array((transitions.data, slots, transitions.indptr), shape)
        numbered = sparse.csr_array((np.arange(len(indices), dtype=indices.dtype), indices, indptr))
        mirror = numbered.T.tocsr()
        self.mirrored, self.rows, self.columns = mirror.data, _layout(numbered), _layout(mirror)
        self.edges = kernels.block_edges(size)
        self.shadow = np.random.default_rng(0).uniform(0.5, 1.5, size)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel on every block."""
        share_out(kernel, len(self.edges) - 1, self.edges, *arguments)

    def system(self, policy: Floats) -> "KrylovSystem":
        """The system of an (S, A) policy."""
        data = self.entries @ (-self.units.discount * policy.ravel())
        data[self.rows[2]] += 1
        return KrylovSystem(self, data)


def _layout(matrix: Sparse) -> tuple[kernels.Array, ...]:
    """Unsigned, since Numba checks a signed index for being negative."""
    owners = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    arrays = matrix.indptr, matrix.indices, np.flatnonzero(matrix.indices == owners)
    return tuple(array.astype(np.uint32) for array in arrays)


class KrylovSystem:
    """See `System`. Each solution is checked by its true residual."""

    def __init__(self, pattern: Pattern, data: Floats) -> None:
        self.pattern = pattern
        self.matrix: kernels.Matrix = (*pattern.rows, data)
        self._factors: SparseSystem | None = None
        self._sums = np.zeros((3, len(pattern.edges) - 1))
        self._spent = 0  # iterations

    def values(self, rewards: Floats, tolerance: float = 0.0) -> Floats:
        if rewards.ndim == 1:
            return self._solve(rewards, tolerance, None, transposed=False)
        values = np.empty(rewards.shape)
        for column in range(rewards.shape[1]):
            values[:, column] = self.values(rewards[:, column], tolerance)
        return values

    def visits(self, start: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        return self._solve(start, tolerance, guess, transposed=True)

    @cached_property
    def _mirror(self) -> kernels.Matrix:
        return (*self.pattern.columns, self.matrix[3].take(self.pattern.mirrored))

    @cached_property
    def _pivots(self) -> Floats:
        inverse = np.empty(len(self.pattern.shadow))
        self.pattern.run(kernels.pivots, self.matrix, self._mirror, inverse)
        return inverse

    def _solve(
        self, target: Floats, tolerance: float, guess: Floats | None, *, transposed: bool
    ) -> Floats:
        pattern, matrix = self.pattern, self._mirror if transposed else self.matrix
        order, taken, best = 1 if transposed else np.inf, 0, np.inf
        solution, residual = np.zeros(len(target)) if guess is None else guess, np.array(target)
        largest = float(np.linalg.norm(target, order)) * pattern.units.lookahead
        while not self._factored():
            if guess is not None or taken:
                pattern.run(kernels.multiply, matrix, solution, residual, solution, self._sums)
                np.subtract(target, residual, out=residual)
            size = float(np.linalg.norm(residual, order))
            floor = ROUNDING * min(float(np.linalg.norm(solution, order)), largest)
            if size <= max(tolerance, floor) or best / 2 < size < STALLED * floor:
                return solution
            if not size < 1e6 * best:  # a breakdown
                solution, residual = np.zeros(len(target)), np.array(target)
                pattern.shadow = np.roll(pattern.shadow, 1)
                size = float(np.linalg.norm(target, order))
            if taken > MAX_ITERATIONS or not np.isfinite(size):
                raise ConvergenceError(
                    "The linear system of a policy did not converge, and the model is too large to "
                    "factor. Lower the discount."
                )
            best, goal = min(best, size), max(0.9 * tolerance, floor / 2, 1e-14 * size)
            step, used = self._bicgstab(matrix, residual, goal, summed=transposed)
            solution, taken, self._spent = solution + step, taken + used, self._spent + used
            pattern.stalled |= used >= PATIENCE
        assert self._factors is not None
        return self._factors.visits(target) if transposed else self._factors.values(target)

    def _bicgstab(
        self, matrix: kernels.Matrix, residual: Floats, goal: float, *, summed: bool
    ) -> tuple[Floats, int]:
        """x with matrix·x ≈ `residual`, which it overwrites, and the iterations taken."""
        run, shadow, sums = self.pattern.run, self.pattern.shadow, self._sums
        solution, direction = np.zeros_like(residual), residual.copy()
        step, image, second = (np.empty_like(residual) for _ in range(3))

        def image_of(vector: Floats, out: Floats, other: Floats) -> list[float]:
            run(kernels.precondition, matrix, self._pivots, vector, step)
            run(kernels.multiply, matrix, step, out, other, sums)
            return list(sums.sum(axis=1).tolist())

        def advance(length: float, along: Floats) -> tuple[float, bool]:
            run(kernels.advance, length, (step, along, solution, residual, shadow), goal, sums)
            cross, total, above = sums.sum(axis=1).tolist()
            return cross, total > goal if summed else above > 0

        rho, taken = float(np.einsum("i,i->", residual, shadow)), 0
        while taken < PATIENCE:
            taken += 1
            cross, _, _ = image_of(direction, image, shadow)
            if not (abs(cross) > 0 and abs(rho) > 0 and advance(alpha := rho / cross, image)[1]):
                break
            cross, square, _ = image_of(residual, second, residual)
            if not (abs(cross) > 0 and square > 0):
                break
            last, (rho, going) = rho, advance(omega := cross / square, second)
            if not going:
                break
            kernels.turn_direction(direction, residual, image, rho / last * alpha / omega, omega)
        return solution, taken

    def _factored(self) -> bool:
        """Factor once iterating has cost about as much, or has stalled on this model."""
        indptr, indices, _, data = self.matrix
        work = self.pattern.work
        due = self.pattern.stalled or (self._spent > 150 and 100 * self._spent * len(data) > work)
        if self._factors is None and due and work < 3e12:
            shape = (len(indptr) - 1,) * 2
            self._factors = SparseSystem(
                sparse.csr_array((data, indices.astype(np.int32), indptr.astype(np.int32)), shape)
            )
        return self._factors is not None
