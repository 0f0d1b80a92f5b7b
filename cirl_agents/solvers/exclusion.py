"""Budgets of zero, or next to zero beside some costs. The actions that they exclude are masked."""

import numpy as np

from cirl_agents.planning.bellman import PLANNING_NOISE, best_response
from cirl_agents.planning.dynamics import Dynamics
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
    safe = cmdp.allowed & ~pairs
    doomed = np.asarray(~safe.any(axis=1))
    arrivals, newly = cmdp.transitions.T.tocsr(), np.flatnonzero(doomed)
    while len(newly) and cmdp.discount > 0:
        states, actions = np.divmod(arrivals[newly].indices, cmdp.n_actions)
        safe[states, actions] = False
        states = np.unique(states)
        newly = states[~doomed[states] & ~safe[states].any(axis=1)]
        doomed[newly] = True
    if cmdp.initial[doomed].any():
        return None
    safe[doomed] = cmdp.allowed[doomed]  # never entered, but a policy needs a row there
    return safe


def without_unaffordable(cmdp: CMDP, reward: Floats | None) -> tuple[CMDP, Ints]:
    """The model less the actions that lead to costs such as 1e20, which would drown the others.

    A budget pays for next to none of them, so forbidding them changes nothing that float64 holds.
    With it come the indices of the budgets that then have no cost left, and act like ones of zero.
    """
    spent, units = [], Units(cmdp.discount)
    for index in np.flatnonzero(np.isfinite(cmdp.budgets) & (cmdp.budgets != 0)).tolist():
        given = cmdp.given_costs[..., index]
        if np.ptp(given) <= HUGE_COST * (cmdp.budgets[index] - units.total(max(given.min(), 0))):
            continue
        dynamics = Dynamics(cmdp)
        costs = cmdp.costs[..., index] * dynamics.possible
        least = costs.min(where=dynamics.possible, initial=np.inf if dynamics.fixed_length else 0)
        costs = (costs - least) * dynamics.possible
        room = cmdp.budgets[index] - units.total(least)
        if room <= 0 or not (huge := costs > HUGE_COST * room).any():
            continue
        ordinary = float(costs.max(where=~huge, initial=0))
        losses = -best_response(dynamics, -costs * huge).advantages * dynamics.possible
        noise = PLANNING_NOISE * max(100, units.lookahead) * costs.max()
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
