"""G = (I − M)⁻¹ for the non-negative weights M of a network's turns.

While M's spectral radius is below 1, I − M factors with no exchange of rows, and a solve only adds
terms of one sign. So the smallest entry of G has as many digits as the largest.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from cirl_agents.planning.linear.blas import one_blas_thread
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.threads import in_threads

# Links times destinations, from which compiled solves on all cores repay loading them.
LARGE_WORK = 2_000_000
_AS_GIVEN = {"Equil": False}  # Scaled rows could underflow.

Item = TypeVar("Item")
Result = TypeVar("Result")


class Factors:
    """Those of I − `matrix`. `diverges` says that the sums over paths are infinite."""

    def __init__(self, matrix: Sparse, *, compiled: bool) -> None:
        self.compiled, self.usable, self.diverges = compiled, False, False
        if not np.isfinite(matrix.data).all():
            return
        # A loop that loses nothing may give a zero pivot, and a row exchange fills the factors.
        parts = connected_components(strong := matrix >= 1, connection="strong")[0]
        if parts < matrix.shape[0] or strong.diagonal().any():
            self.diverges = True
            return
        system = (sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
        try:
            self._lu = splu(system, "MMD_ATA", diag_pivot_thresh=0, relax=1, options=_AS_GIVEN)
        except RuntimeError:  # A pivot is zero.
            self.diverges = bool(matrix.data.max() <= 1)
            return
        # The sums from each link are positive just if they converge.
        sums = self._lu.solve(np.ones(matrix.shape[0]))
        if np.isfinite(sums).all():
            self.usable = sums.min() > 0.5 and (self._lu.perm_r == self._lu.perm_c).all()
            self.diverges = not self.usable
        if self.usable and compiled:
            _ = self._triangles  # Threads share them.

    def solve(self, sides: Floats, *, transposed: bool = False) -> Floats:
        """G, or its transpose, times `sides` (L, n)."""
        if not self.compiled:
            return np.ascontiguousarray(self._lu.solve(sides, "T" if transposed else "N"))
        from cirl_agents.planning.routes import kernels

        lower, upper, inverse, order = self._triangles
        found, ones = sides.take(order, axis=0), np.ones(len(sides))
        if transposed:
            kernels.by_rows(upper, inverse, found, False)
            kernels.by_rows(lower, ones, found, True)
        else:
            kernels.by_columns(lower, ones, found, False)
            kernels.by_columns(upper, inverse, found, True)
        return np.asarray(found.take(self._lu.perm_c, axis=0))

    @cached_property
    def _triangles(self) -> tuple[Any, ...]:
        upper = self._lu.U
        parts = sparse.tril(self._lu.L, -1, "csc"), sparse.triu(upper, 1, "csc")
        arrays = [(x.indptr.astype(np.uint32), x.indices.astype(np.uint32), x.data) for x in parts]
        return *arrays, 1 / upper.diagonal(), np.argsort(self._lu.perm_c)


def each(work: Callable[[Item], Result], items: Sequence[Item], *, threads: bool) -> list[Result]:
    """`work` on every item, in their order. Overflow and underflow are the caller's to check."""
    with one_blas_thread(), np.errstate(all="ignore"):
        return in_threads(work, items, threaded=threads)
