"""When a cost counts as over its budget, or as at it."""

import numpy as np

from cirl_envs import CMDP
from cirl_envs.arrays import Floats

# Of the budget, or of one step's cost where that is larger. It is the loosest default tolerance of
# a regularized solver, so that no converged plan is called broken.
BUDGET_TOLERANCE = 1e-6


def in_margins(unspent: Floats, budgets: Floats, sizes: Floats) -> Floats:
    """What is left of each budget, in tolerances: below −1 it is broken, and within ±1 it binds.

    `sizes` are the largest magnitudes of a step's costs.
    """
    finite = np.where(np.isfinite(budgets), np.abs(budgets), 0)
    margins = np.maximum(finite, np.where(sizes > 0, np.minimum(sizes, 1), 1))
    return np.asarray(unspent / (BUDGET_TOLERANCE * margins))


def broken_budgets(cmdp: CMDP, costs: Floats) -> tuple[str, ...]:
    """The names of the budgets that these (K,) discounted sums exceed."""
    sizes = np.abs(cmdp.given_costs).max(axis=tuple(range(cmdp.given_costs.ndim - 1)))
    left = in_margins(cmdp.budgets - costs, cmdp.budgets, sizes)
    return tuple(cmdp.constraint_names[index] for index in np.flatnonzero(left < -1))
