"""The nearest potential shaping (equation 12) in the 2-norm, by sparse least squares."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cirl_agents.planning.systems import mixing
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Sparse


def shaping_matrix(cmdp: CMDP) -> Sparse:
    """E − γP, of shape (S*A, S). A terminal state's potential is zero, so its column is empty."""
    matrix = mixing(np.ones(cmdp.allowed.shape)).T - cmdp.discount * cmdp.transitions
    return sparse.csr_array(matrix @ sparse.diags_array(1.0 * ~cmdp.terminal))


class Shaping:
    """Least squares over the potentials, on the (S, A) `pairs`. `matrix` has their rows."""

    def __init__(self, cmdp: CMDP, pairs: Bools) -> None:
        self.matrix = shaping_matrix(cmdp)[np.flatnonzero(pairs)]
        gram = self.matrix.T @ self.matrix
        # The damping settles the potentials that no pair sees, and refinement takes it out again.
        damping = np.where(gram.diagonal() > 0, 1e-14 * gram.diagonal(), 1.0)
        gram = sparse.csc_array(gram + sparse.diags_array(damping))
        self._factors = splu(
            gram, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
        )
        self._passes = 2 if cmdp.discount < 0.9995 else 5

    def potentials(self, values: Floats) -> Floats:
        """The η, (S,) or (S, N), whose shaping is nearest to `values`, which have a row a pair."""
        found = np.zeros((self.matrix.shape[1], *values.shape[1:]))
        for _ in range(self._passes):
            found += self._factors.solve(self.matrix.T @ (values - self.matrix @ found))
        return found

    def remainder(self, values: Floats) -> Floats:
        """`values` less the nearest shaping."""
        return np.asarray(values - self.matrix @ self.potentials(values))
