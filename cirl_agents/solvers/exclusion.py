"""Budgets of zero, or next to zero beside some costs. The actions that they exclude are masked."""

import numpy as np

from cirl_agents.planning.bellman import planning_noise
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.paths import lasting, sure_to_end
from cirl_agents.planning.plans import best_response
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints

# In the room that a budget leaves above the least cost, or in its ordinary costs if those are more.
HUGE_COST = 1e6
UNAFFORDABLE = 1e9  # what an action must add to the huge costs to be forbidden
UNAFFORDABLE_ALONE = 1e12  # the same if there are no others, so that the price is lost too


def within_zero_budgets(cmdp: CMDP) -> tuple[Bools, Ints, Ints]:
    """The largest (S, A) mask under which no non-negative cost with a budget of zero is paid.

    With it come the indices of the budgets that it meets, and of those that take a choice away.
    If no policy meets them, it is the model's own mask, and meets none.
    """
    nothing = cmdp.allowed, np.zeros(0, int), np.zeros(0, int)
    zero = [int(k) for k in np.flatnonzero(cmdp.budgets == 0)]
    zero = [k for k in zero if (cmdp.costs[..., k][cmdp.allowed] >= 0).all()]
    if not zero:
        return nothing
    costly = (cmdp.costs[..., zero] > 0) & cmdp.allowed[..., None]
    if (safe := avoiding(cmdp, np.asarray(costly.any(axis=2)))) is None:
        return nothing
    reached = np.asarray(costly[Dynamics(cmdp).reachable].any(axis=(0, 1)))
    return safe, np.array(zero), np.array(zero)[reached]


def avoiding(cmdp: CMDP, pairs: Bools) -> Bools | None:
    """The largest (S, A) mask under which no policy takes these `pairs`, if there is one."""
    if isinstance(cmdp, RoadModel):
        return None if cmdp.stranded(cmdp.allowed & ~pairs).any() else cmdp.allowed & ~pairs
    safe = lasting(cmdp, cmdp.allowed & ~pairs) if cmdp.discount > 0 else cmdp.allowed & ~pairs
    if Units.of(cmdp).open_ended:
        safe = sure_to_end(cmdp, safe)
    doomed = np.asarray(~safe.any(axis=1))
    if cmdp.initial[doomed].any():
        return None
    safe[doomed] = cmdp.allowed[doomed]  # never entered, but a policy needs a row there
    return safe


def without_unaffordable(cmdp: CMDP, reward: Floats | None) -> tuple[CMDP, Ints]:
    """The model less the actions that lead to costs such as 1e20, which would drown the others.

    A budget pays for next to none of them, so forbidding them changes nothing that float64 holds.
    With it come the indices of the budgets that then have no cost left, and act like ones of zero.
    """
    spent, units = [], Units.of(cmdp)
    if isinstance(cmdp, RoadModel):  # Its plans multiply weights, and a tiny one drowns nothing.
        return cmdp, np.zeros(0, int)
    for index in np.flatnonzero(np.isfinite(cmdp.budgets) & (cmdp.budgets != 0)).tolist():
        given = cmdp.given_costs[..., index]
        if np.ptp(given) <= HUGE_COST * (cmdp.budgets[index] - units.total(max(given.min(), 0))):
            continue
        dynamics = Dynamics(cmdp)
        costs = cmdp.costs[..., index] * dynamics.possible
        least = costs.min(where=dynamics.possible, initial=np.inf if dynamics.fixed_length else 0)
        if least < 0 and units.open_ended:  # Nothing bounds how often a negative cost is paid.
            continue
        costs = (costs - least) * dynamics.possible
        room = cmdp.budgets[index] - units.total(least)
        if room <= 0 or not (huge := costs > HUGE_COST * room).any():
            continue
        ordinary = float(costs.max(where=~huge, initial=0))
        losses = -best_response(dynamics, -costs * huge).advantages * dynamics.possible
        noise = planning_noise(dynamics) * costs.max()
        limit = UNAFFORDABLE * max(room, ordinary) if ordinary else UNAFFORDABLE_ALONE * room
        masked = cmdp.replace(allowed=cmdp.allowed & (losses <= max(limit, noise)))
        left = Dynamics(masked).possible
        if reward is not None:  # A reward as huge would make even that little worth having.
            kept = reward[left]
            if reward[dynamics.possible].max() - kept.max() > HUGE_COST * (np.ptp(kept) or 1):
                continue
        cmdp = masked
        spent += [index] * (not costs[left].any())
    return cmdp, np.array(spent, int)
