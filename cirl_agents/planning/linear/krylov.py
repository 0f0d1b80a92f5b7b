"""I − γP_π by preconditioned BiCGStab, for models whose factors would fill in."""

from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.direct import SparseSystem
from cirl_envs.arrays import Floats, Sparse

ROUNDING = 2e-15  # the residual that rounding leaves, relative to the solution
PATIENCE = 300  # iterations, after which factors are the better buy if they fit in memory
GIVE_UP = 20_000


class Pattern:
    """The entries that P_π can have, with the diagonal, and the way from a policy to them.

    `work` estimates the operations of a factorization, and decides when to fall back on one.
    """

    def __init__(self, transitions: Sparse, moves: Sparse, discount: float, work: float) -> None:
        size = transitions.shape[1]
        self.discount, self.work = discount, work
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
        self.shadow = np.random.default_rng(0).uniform(0.5, 1.5, size)

    def system(self, policy: Floats) -> "KrylovSystem":
        """The system of an (S, A) policy."""
        data = self.entries @ (-self.discount * policy.ravel())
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
        self._pattern = pattern
        self.matrix: kernels.Matrix = (*pattern.rows, data)  # type: ignore[assignment]
        self._factors: SparseSystem | None = None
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
        return (*self._pattern.columns, self.matrix[3].take(self._pattern.mirrored))  # type: ignore[return-value]

    @cached_property
    def _pivots(self) -> Floats:
        return np.asarray(kernels.pivots(self.matrix, self._mirror))

    def _solve(
        self, target: Floats, tolerance: float, guess: Floats | None, *, transposed: bool
    ) -> Floats:
        pattern, matrix = self._pattern, self._mirror if transposed else self.matrix
        order, taken, best = 1 if transposed else np.inf, 0, np.inf
        solution, residual = np.zeros(len(target)) if guess is None else guess, np.array(target)
        while not self._factored():
            if guess is not None or taken:
                kernels.multiply(matrix, solution, residual, pattern.shadow)
                np.subtract(target, residual, out=residual)
            size = float(np.linalg.norm(residual, order))
            floor = ROUNDING * float(np.linalg.norm(solution, order))
            if size <= max(tolerance, floor) or best / 2 < size < 50 * floor:
                return solution
            if not size < 1e6 * best:  # a breakdown
                solution, residual = np.zeros(len(target)), np.array(target)
                pattern.shadow, size = (
                    np.roll(pattern.shadow, 1),
                    float(np.linalg.norm(target, order)),
                )
            if taken > GIVE_UP or not np.isfinite(size):
                raise ConvergenceError(
                    "The linear system of a policy did not converge, and the model is too large to "
                    "factor. Lower the discount."
                )
            best, goal = min(best, size), max(0.9 * tolerance, floor / 2, 1e-14 * size)
            step, used = kernels.bicgstab(
                matrix, self._pivots, residual, pattern.shadow, goal, transposed, PATIENCE
            )
            solution, taken, self._spent = solution + step, taken + used, self._spent + used
            pattern.stalled |= used >= PATIENCE
        assert self._factors is not None
        return self._factors.visits(target) if transposed else self._factors.values(target)

    def _factored(self) -> bool:
        """Factor once iterating has cost about as much, or has stalled on this model."""
        indptr, indices, _, data = self.matrix
        work = self._pattern.work
        due = self._pattern.stalled or (self._spent > 150 and 100 * self._spent * len(data) > work)
        if self._factors is None and due and work < 3e12:
            shape = (len(indptr) - 1,) * 2
            self._factors = SparseSystem(
                sparse.csr_array((data, indices.astype(np.int32), indptr.astype(np.int32)), shape)
            )
        return self._factors is not None
