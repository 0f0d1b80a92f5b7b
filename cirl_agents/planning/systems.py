"""The linear system I − γP_π of a policy: values from one side, visits from the other."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from cirl_envs.arrays import Floats, Sparse

DENSE_STATES = 128


class System(Protocol):
    """I − γP_π, ready to solve."""

    def values(self, rewards: Floats) -> Floats:
        """(I − γP_π)⁻¹ rewards, for (S,) or (S, N) rewards."""

    def visits(self, start: Floats) -> Floats:
        """(I − γP_π)⁻ᵀ start, for an (S,) start."""


# The direct methods factor the transpose. It is diagonally dominant by columns, so no rows are
# exchanged, and the visits of a rare state keep their relative accuracy.


class DenseSystem:
    """LAPACK's LU factors."""

    def __init__(self, chain: Floats, discount: float) -> None:
        chain *= -discount
        chain.flat[:: len(chain) + 1] += 1
        self._factors = lapack.dgetrf(chain.T, overwrite_a=True)[:2]

    def values(self, rewards: Floats) -> Floats:
        return np.asarray(lapack.dgetrs(*self._factors, rewards, trans=1)[0])

    def visits(self, start: Floats) -> Floats:
        return np.asarray(lapack.dgetrs(*self._factors, start)[0])


class SparseSystem:
    """SuperLU's factors."""

    def __init__(self, chain: Sparse, discount: float) -> None:
        matrix = sparse.eye_array(chain.shape[0], format="csr") - discount * chain
        self._factors = splu(matrix.T, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)

    def values(self, rewards: Floats) -> Floats:
        return np.asarray(self._factors.solve(rewards, trans="T"))

    def visits(self, start: Floats) -> Floats:
        return np.asarray(self._factors.solve(start))


def mixing(policy: Floats) -> Sparse:
    """The sparse (S, S*A) matrix that averages the rows of each state under `policy`."""
    size, n_actions = policy.size, policy.shape[1]
    indices = np.arange(size, dtype=np.int32), np.arange(0, size + 1, n_actions, dtype=np.int32)
    return sparse.csr_array((policy.ravel(), *indices), shape=(len(policy), size))


def system_builder(transitions: Floats | Sparse, discount: float) -> Callable[[Floats], System]:
    """The function from a policy to its system, by the method that suits `transitions`."""
    n_states = transitions.shape[1]
    if not sparse.issparse(transitions):
        cube = transitions.reshape(n_states, -1, n_states)
        return lambda policy: DenseSystem((policy[:, None] @ cube)[:, 0], discount)
    if n_states <= DENSE_STATES:
        return lambda policy: DenseSystem((mixing(policy) @ transitions).toarray(), discount)
    return lambda policy: SparseSystem(mixing(policy) @ transitions, discount)
