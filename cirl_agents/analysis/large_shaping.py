"""What shaping leaves of some columns, in a model too large to factor. It imports Numba.

The normal equations MᵀM η = MᵀF of the flow matrix M are solved by iteration. A residual r leaves
an error of about ‖r‖² / (1 − γ)² at most in the squared length of the remainder. That is relative
to each column, so the columns are first mixed until their advantages are orthonormal. None is then
near a combination of the others, or near shaping.
"""

import numpy as np
from scipy import sparse

from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE, factor_of
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.krylov import KrylovSystem
from cirl_agents.planning.linear.pattern import Pattern
from cirl_envs.arrays import Floats, Sparse

ACCURACY = 0.1  # of a remainder; its length is then right to half the square of this
FIRST_LENGTH = 0.3  # a guess of a remainder's length, which is at most 1


def remainder_factor(
    dynamics: Dynamics, flow: Sparse, columns: Sparse, advantages: Floats
) -> Floats:
    """R with RᵀR the Gram matrix of `columns` (n, N), less the nearest shaping on those n pairs.

    `flow` has M's rows for the pairs, and `advantages` is their `advantage_factor`.
    """
    _, sizes, turn = np.linalg.svd(advantages, full_matrices=False)
    sizes, turn = sizes[sizes > SUBSPACE_TOLERANCE], turn[sizes > SUBSPACE_TOLERANCE]
    mixes, gram = turn.T / sizes, sparse.csr_array(flow.T @ flow)
    gram = gram + sparse.diags_array(1.0 * (gram.diagonal() == 0))  # a potential that no pair sees
    gram.sort_indices()
    growth = dynamics.lookahead**2 / dynamics.shape[1]
    system = KrylovSystem(Pattern(gram, growth, np.inf), gram.data)
    targets = (flow.T @ columns) @ mixes
    potentials = np.tile(targets.sum(axis=0) / gram.sum(), (len(targets), 1))

    def left(rows: slice) -> Floats:
        return np.asarray(columns[rows] @ mixes - flow[rows] @ potentials)

    shortest = FIRST_LENGTH
    while True:
        allowed = ACCURACY * shortest * np.sqrt(len(targets) / growth)
        system.improve(potentials, targets, allowed, summed=True)
        factor = factor_of(left, flow.shape[0], len(sizes))
        lengths = np.linalg.svd(factor, compute_uv=False)
        if (found := lengths.min(initial=1.0)) >= shortest:
            return np.asarray(factor @ (sizes[:, None] * turn))
        shortest = found / 2
