"""Preconditioned BiCGStab for one right side (S,), or for a table of `lanes` in step."""

import numpy as np

from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.kernels import Array
from cirl_agents.planning.linear.pattern import Layout, Pattern
from cirl_envs.arrays import Floats

PATIENCE = 300  # iterations, after which factors are the better buy if they fit in memory


class Iteration:
    """A or Aᵀ, by its `layout`, with its incomplete factors."""

    def __init__(self, pattern: Pattern, layout: Layout, data: Floats, inverse: Floats) -> None:
        self.matrix, self._pattern, size = (*layout[:3], data), pattern, pattern.size
        factors = np.zeros(3 * size + len(layout.columns), pattern.precision)
        pattern.run(kernels.factor, self.matrix, layout.slots, inverse, factors)
        before, after, self._own, rest = np.split(factors, [size, 2 * size, 3 * size])
        self._lower = layout.starts[0], layout.columns, rest, before
        self._upper = layout.starts[1], layout.columns, rest, after

    def solve(self, target: Array, share: Floats, *, summed: bool) -> tuple[Array, int]:
        """x with D⁻¹A x ≈ `target`, which is used up, and the iterations taken.

        It leaves about this `share` of each residual, by its 1-norm if `summed` and else by its
        largest entry.
        """
        run, size, lanes = self._pattern.run, len(target), target.shape[1:]
        solution, direction, turned, residual = np.zeros((4, *target.shape), target.dtype)
        work, image = np.zeros((2 * size, *lanes), target.dtype), target
        sums = np.zeros((4, len(self._pattern.edges) - 1, *lanes))
        numbers = np.zeros((3, *lanes), target.dtype)

        def image_of(vector: Array, out: Array) -> Floats:
            vectors = vector, work, out, self._pattern.shadow
            run(kernels.forward, self._lower, self._own, vectors, sums)
            return np.asarray(sums.sum(axis=1))

        def advance(along: Array, turning: bool) -> Floats:
            numbers[~np.isfinite(numbers)] = 0
            vectors = solution, residual, direction, turned, along, work[size:]
            run(kernels.backward, self._upper, vectors, numbers, turning, sums)
            return np.asarray(sums[0].sum(axis=0) if summed else sums[1].max(axis=0))

        rho, taken = image_of(target, residual)[0], 0
        goal = share * (left := advance(image, True))
        going = left > goal
        with np.errstate(all="ignore"):
            while going.any() and taken < PATIENCE:
                taken += 1
                across = image_of(direction, turned)[0]
                numbers[0] = going * (alpha := rho / across)
                going &= (advance(turned, False) > goal) & np.isfinite(alpha) & (rho != 0)
                if not going.any():
                    break
                across, along, square, shaded = image_of(residual, image)
                last, omega = rho, along / square
                rho = shaded - omega * across
                kept = rho / last * alpha
                numbers[:] = going * omega, going * kept / omega, going * kept
                going &= (advance(image, True) > goal) & np.isfinite(kept / omega)
        return solution, taken
