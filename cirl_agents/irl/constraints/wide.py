"""`advantage_gram` for thousands of sparse columns in a large model. This module imports Numba.

The table of advantages is never formed. With the values V of the columns F, and W the covariance of
the actions in each state, the sum is QᵀWQ for Q = F + γPV. Its factor Vᵀ is an adjoint solve, so a
column takes two solves. One set of sparse factors serves them all, a block of columns at a time.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.linear.kernels import compiled
from cirl_agents.planning.linear.krylov import KrylovSystem
from cirl_agents.planning.policies import mixing
from cirl_envs.arrays import Floats, Sparse

BLOCK = 64  # columns, which fill the vector units and still fit in the cache
MOST_WORK = 2e10  # of the factors, as `method_for` estimates it: a grid of about 140,000 cells
ENTRIES_PER_STATE = 50  # of F, past which the table of advantages is the cheaper way


def wide_hessian(plan: SoftPlan, columns: Columns, mass: Floats) -> Floats:
    """`plan.hessian` under `Entropy` or `KL`, by the faster of the two ways."""
    dynamics, system, size = plan.dynamics, plan.system, len(mass)
    if not isinstance(system, KrylovSystem) or system.pattern.work > MOST_WORK:
        return plan.hessian(columns, mass)
    if (table := columns.matrix()).nnz > ENTRIES_PER_STATE * size:
        return plan.hessian(columns, mass)
    mean = mixing(dynamics.live(plan.policy))
    moves = dynamics.discount * dynamics.cmdp._given_transitions
    weights = sparse.diags_array(mass / plan.regularizer.weight) @ mean
    covariance = sparse.diags_array(weights.sum(axis=0)) - mean.T @ weights
    paid, weighted = sparse.csc_array(mean @ table), covariance @ table
    across, among = sparse.csc_array(moves.T @ weighted), (moves.T @ covariance @ moves).tocsr()
    factors = _Factors(sparse.eye_array(size) - mean @ moves)
    gram: Floats = (table.T @ weighted).toarray()
    for first in range(0, columns.count, BLOCK):
        block = slice(first, first + BLOCK)
        values = factors.values(paid[:, block].toarray(order="C"))
        inflow = among @ values + across[:, block].toarray(order="C")
        gram[block] += (across.T @ values + paid.T @ factors.visits(inflow)).T
    return np.asarray((gram + gram.T) / 2)


class _Factors:
    """I − γP_π, for right sides (S, n)."""

    def __init__(self, matrix: Sparse) -> None:
        factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, relax=1, panel_size=1)
        self._rows, self._columns = factors.perm_r, factors.perm_c
        self._forward = factors.L.tocsr(), factors.U.tocsr()
        self._adjoint = factors.U.T, factors.L.T

    def values(self, rewards: Floats) -> Floats:
        return _solved(rewards, *self._forward, self._rows, self._columns)

    def visits(self, starts: Floats) -> Floats:
        return _solved(starts, *self._adjoint, self._columns, self._rows)


def _solved(targets: Floats, lower: Sparse, upper: Sparse, into: Any, out_of: Any) -> Floats:
    table = np.empty(targets.shape)
    table[into] = targets
    for matrix in (lower, upper):  # Numba checks a signed index for being negative.
        places = matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32)
        _substitute(*places, matrix.data, table, matrix is upper)
    return np.asarray(table.take(out_of, axis=0))


@compiled
def _substitute(indptr: Any, indices: Any, data: Any, table: Any, backwards: bool) -> None:
    """Solve a triangular system for the columns of `table`, in place."""
    size, width = table.shape
    for step in range(size):
        row, pivot = size - 1 - step if backwards else step, 1.0
        rest = table[row]
        for entry in range(indptr[row], indptr[row + 1]):
            other, value = indices[entry], data[entry]
            if other == row:
                pivot = value
            else:
                known = table[other]
                for column in range(width):
                    rest[column] -= value * known[column]
        for column in range(width):
            rest[column] /= pivot
