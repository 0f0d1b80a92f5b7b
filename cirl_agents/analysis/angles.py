"""Principal angles between a reward class and the changes that no expert reacts to.

The rank condition (equation 21) says that span Φ meets span Ξ = span [E − γP, Ψ] only at zero. The
angle between them says by what margin. For several experts both are stacked: one w for all, and
potentials and multipliers for each.
"""

import numpy as np
from scipy import sparse

from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.projection import Shaping
from cirl_agents.analysis.subspaces import factor_of, outside, span
from cirl_agents.planning.advantages import CHUNK_ENTRIES, advantage_factor
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Bools, Floats, Sparse

FACTORED_STATES = 20_000  # up to which the least squares are factored, whatever the model's method
ITERATED_LOOKAHEAD = 1e3 + 1  # past which iterating on them would take longer still


def principal_angles(fitting: FittingSet) -> tuple[Floats, Floats]:
    """The angles that are not zero, over the pairs that the experts use.

    They rise and are in radians. With them come, as columns, the changes of the scaled weights.
    """
    problem, count = fitting.problem, fitting.problem.n_weights
    factors = [_factors(fitting, *pair) for pair in zip(problem.terms, fitting.used, strict=True)]
    whole, left = (problem.stacked(each) / problem.scales for each in zip(*factors, strict=True))
    prices = span(left[:, fitting.movable & ~problem.is_weight])
    whole, left = whole[:, :count], outside(left[:, :count], prices)
    # The directions that change no behaviour have an angle of zero, so only the rest is measured.
    flat = fitting.weight_basis
    rest = np.linalg.svd(flat)[0][:, flat.shape[1] :]
    across = outside(whole @ rest, span(whole @ flat))
    _, sizes, turn = np.linalg.svd(across, full_matrices=False)
    unit = rest @ (turn.T / np.maximum(sizes, 1e-300))
    _, sines, turn = np.linalg.svd(left @ unit, full_matrices=False)
    return np.arcsin(np.minimum(sines[::-1], 1)), unit @ turn[::-1].T


def _factors(fitting: FittingSet, term: TaskTerm, pairs: Bools) -> tuple[Floats, Floats]:
    """Triangular factors of F on `pairs`, and of what is left of it without shaping."""
    dynamics, rows, problem = term.dynamics, np.flatnonzero(pairs), fitting.problem
    columns = term.columns.matrix()[rows]
    whole = factor_of(lambda part: columns[part].toarray(), *columns.shape)
    if (
        dynamics.shape[0] <= FACTORED_STATES
        or dynamics.method.direct
        or dynamics.units.lookahead > ITERATED_LOOKAHEAD
    ):
        return whole, _left(Shaping(dynamics, pairs), columns)
    from cirl_agents.analysis.large_shaping import remainder_factor

    alone, scales = len(problem.terms) == 1, problem.scales[term.entries]
    advantages = fitting.used_factor if alone else advantage_factor(term.columns, pairs)
    scaled = columns @ sparse.diags_array(1 / scales), advantages / scales
    return whole, remainder_factor(dynamics, dynamics.flow_matrix()[rows], *scaled) * scales


def _left(shaping: Shaping, columns: Sparse) -> Floats:
    height, width = columns.shape
    step = max(1, 8 * CHUNK_ENTRIES // max(1, height))
    blocks = (columns[:, first : first + step].toarray() for first in range(0, width, step))
    potentials = np.hstack([shaping.potentials(block) for block in blocks])
    return factor_of(
        lambda rows: columns[rows].toarray() - shaping.matrix[rows] @ potentials, height, width
    )
