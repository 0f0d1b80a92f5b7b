"""What the iterative solves of one model share: where their matrix A has entries."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.kernels import Array
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.threads import cached_property, share_out

SINGLE_GROWTH = 1e4  # up to which float32 gains enough digits between two checks in float64


class Layout(NamedTuple):
    """A or Aᵀ by rows, with each entry's place in A's data and the factors' `kernels.split`.

    All are unsigned, since Numba checks a signed index for being negative.
    """

    indptr: Array
    indices: Array
    sources: Array
    slots: Array
    starts: Array
    columns: Array


class Pattern:
    """The entries of a square `matrix`, which are sorted and hold its diagonal.

    Attributes:
        growth: about the most by which a solution exceeds its right side.
        work: the estimated operations of a factorization, which decide when to fall back on one.
        precision: that of the iterations.
        stalled: whether they have failed on this model.
    """

    def __init__(self, matrix: Sparse, growth: float, work: float) -> None:
        self.size, self.growth, self.work, self.stalled = matrix.shape[0], growth, work, False
        self.precision = np.float32 if growth < SINGLE_GROWTH / 2 else np.float64
        self.edges = kernels.block_edges(self.size)
        numbers = np.arange(matrix.nnz, dtype=np.uint32)
        self._numbered = sparse.csr_array((numbers, matrix.indices, matrix.indptr), matrix.shape)
        self.rows, self._diagonal = self._layout(self._numbered), self._numbered.diagonal()
        self.shadow = np.random.default_rng(0).uniform(0.5, 1.5, self.size).astype(np.float32)

    @cached_property
    def columns(self) -> Layout:
        return self._layout(self._numbered.T.tocsr())

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run a kernel on every block."""
        share_out(kernel, len(self.edges) - 1, self.edges, *arguments)

    def pivots(self, data: Floats) -> Floats:
        """1 / D, (S,), which A and Aᵀ share."""
        return np.asarray(1 / data[self._diagonal])

    def _layout(self, matrix: Sparse) -> Layout:
        given = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        slots, columns = np.empty((2, matrix.nnz), np.uint32)
        starts = np.empty((2, self.size + 1), np.uint32)
        kernels.split(self.edges, given, slots, starts, columns)
        return Layout(*given, matrix.data, slots, starts, columns[: starts[1, -1]])


class ChainPattern(Pattern):
    """That of I − γP_π for any policy, from the `moves` (S, S) that some action makes."""

    def __init__(self, transitions: Sparse, moves: Sparse, units: Units, work: float) -> None:
        chain = moves + sparse.eye_array(moves.shape[0], format="csr")
        chain.sort_indices()
        super().__init__(chain, units.lookahead, work)
        slots, given = (
            np.empty(transitions.nnz, np.uint32),
            (transitions.indptr, transitions.indices),
        )
        kernels.places(given, transitions.shape[0] // self.size, self.rows[:2], slots)
        self._moves, self._discount = (transitions.indptr, slots, transitions.data), units.discount
        self._twins = np.zeros(self.size + 1, np.uint32), np.empty((chain.nnz // 2, 3), np.uint32)
        kernels.twins(self.edges, self.rows[:2], self.columns[:3], *self._twins)

    def entries(self, policy: Floats) -> Floats:
        """A's data for an (S, A) policy."""
        data, policy = np.empty(len(self.rows.indices)), np.require(policy, float, ["C", "W"])
        matrix = self.rows.indptr, self._diagonal, data
        self.run(kernels.chain, self._moves, policy, float(self._discount), matrix)
        return data

    def pivots(self, data: Floats) -> Floats:
        inverse = np.empty(self.size)
        self.run(kernels.pivots, self._twins, self._diagonal, data, inverse)
        return inverse
