"""Budgets of zero. No finite multiplier meets one, so the actions that it excludes are masked."""

import numpy as np

from cirl_agents.planning.dynamics import Dynamics
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Ints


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
