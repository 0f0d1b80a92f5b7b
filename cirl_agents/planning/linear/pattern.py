"""What the iterative solves of one model share: where its chain has entries."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.kernels import Array
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.threads import share_out

SINGLE_LOOKAHEAD = 2e3  # up to which float32 gains enough digits between two checks in float64


class Layout(NamedTuple):
    """A or Aᵀ by rows, with each entry's place in A's data and the factors' `kernels.split`."""

    indptr: Array
    indices: Array
    sources: Array
    slots: Array
    lower: Array
    upper: Array
    columns: Array


class Pattern:
    """The entries that A = I − γP_π can have, and the way from a policy to them.

    Attributes:
        work: the estimated operations of a factorization, which decide when to fall back on one.
        precision: that of the iterations.
        stalled: whether they have failed on this model.
    """

    def __init__(self, transitions: Sparse, moves: Sparse, units: Units, work: float) -> None:
        self.size = size = transitions.shape[1]
        self.units, self.work, self.stalled = units, work, False
        self.precision = np.float32 if units.lookahead <= SINGLE_LOOKAHEAD else np.float64
        chain = moves + sparse.eye_array(size, format="csr")
        chain.sort_indices()
        numbered = sparse.csr_array(
            (np.arange(chain.nnz, dtype=np.uint32), chain.indices, chain.indptr), chain.shape
        )
        self.edges = kernels.block_edges(size)
        self.rows, self.columns = map(self._layout, (numbered, numbered.T.tocsr()))
        slots = kernels.places(
            transitions.indptr, transitions.indices, transitions.shape[0] // size, *self.rows[:2]
        )
        self._moves = transitions.indptr, slots, transitions.data
        self._diagonal = numbered.diagonal()
        self._twins = kernels.twins(self.edges, self.rows[:2], self.columns[:3])
        self.shadow = np.random.default_rng(0).uniform(0.5, 1.5, size).astype(np.float32)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel on every block."""
        share_out(kernel, len(self.edges) - 1, self.edges, *arguments)

    def entries(self, policy: Floats) -> Floats:
        """A's data for an (S, A) policy."""
        data = np.empty(len(self.rows.indices))
        matrix = self.rows.indptr, self._diagonal, data
        self.run(kernels.chain, self._moves, np.require(policy, float, "CW"), self.units.discount, matrix)
        return data

    def pivots(self, data: Floats) -> Floats:
        """1 / D, (S,), which A and Aᵀ share."""
        inverse = np.empty(self.size)
        self.run(kernels.pivots, self._twins, self._diagonal, data, inverse)
        return inverse

    def _layout(self, matrix: Sparse) -> Layout:
        """Unsigned, since Numba checks a signed index for being negative."""
        indptr, indices = (x.astype(np.uint32) for x in (matrix.indptr, matrix.indices))
        return Layout(indptr, indices, matrix.data, *kernels.split(self.edges, indptr, indices))
