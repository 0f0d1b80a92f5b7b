"""When a cost counts as over its budget, or as at it."""

import numpy as np

from cirl_agents.planning.centring import Ranges
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

# Of the budget, or of its unit where that is larger. It is the loosest default tolerance of a
# regularized solver, so that no converged plan is called broken.
BUDGET_TOLERANCE = 1e-6
LARGEST_UNIT = 100.0  # in budgets, so that a rare or huge cost cannot hide in the tolerance
OFFSET_ROUNDING = 1e-15  # of the constant part of a cost's sum, whose last digits are lost


def budget_units(limits: Floats, costs: Ranges) -> Floats:
    """The excess that counts as 1: a step's largest cost, unless the budget is far smaller.

    Both are measured from the costs' origins. A negative cost can make up for an excess, so a
    budget near zero is not small beside one.
    """
    room = np.maximum(limits, -costs.lows)
    units = np.where(room > 0, np.minimum(costs.sizes, LARGEST_UNIT * room), costs.sizes)
    return np.where(units > 0, units, np.where(limits != 0, np.abs(limits), 1.0))


def in_margins(unspent: Floats, limits: Floats, units: Floats, offsets: Floats) -> Floats:
    """What is left of each budget, in tolerances: below −1 it is broken, and within ±1 it binds.

    `offsets` are the constant parts of the costs' sums, which `limits` leave out.
    """
    margins = BUDGET_TOLERANCE * np.maximum(np.abs(limits), units)
    return np.asarray(unspent / (margins + 10 * OFFSET_ROUNDING * np.abs(offsets)))


def broken_budgets(cmdp: CMDP, costs: Floats) -> tuple[str, ...]:
    """The names of the budgets that these (K,) discounted sums exceed."""
    if not len(over := np.flatnonzero(costs > cmdp.budgets)):
        return ()
    dynamics = Dynamics(cmdp)
    columns = Columns(dynamics, [dynamics.cmdp.given_costs[..., over]]).centred()
    offsets = dynamics.units.total(columns.origins)
    limits, unspent = cmdp.budgets[over] - offsets, (cmdp.budgets - costs)[over]
    left = in_margins(unspent, limits, budget_units(limits, columns.ranges), offsets)
    return tuple(cmdp.constraint_names[index] for index in over[left < -1])
