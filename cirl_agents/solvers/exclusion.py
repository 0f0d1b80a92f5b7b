"""Budgets of zero. No finite multiplier meets one, so the actions that it excludes are masked."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.planning.dynamics import Dynamics
from cirl_envs import CMDP
from cirl_envs.arrays import Bools


@dataclass(frozen=True)
class Exclusion:
    """`allowed` (S, A) meets the budgets in `met`; those in `binding` take a choice away."""

    allowed: Bools
    met: list[int]
    binding: list[int]


def excluded_by_zero_budgets(cmdp: CMDP) -> Exclusion | None:
    """The largest mask under which no cost with a budget of zero is ever paid.

    None if there is no such budget on a non-negative cost, or if no policy meets them.
    """
    zero = [int(k) for k in np.flatnonzero(cmdp.budgets == 0)]
    zero = [k for k in zero if (cmdp.costs[..., k][cmdp.allowed] >= 0).all()]
    if not zero:
        return None
    costly = (cmdp.costs[..., zero] > 0) & cmdp.allowed[..., None]
    safe = cmdp.allowed & ~costly.any(axis=2)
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
    reached = np.asarray(costly[Dynamics(cmdp).reachable].any(axis=(0, 1)))
    safe[doomed] = cmdp.allowed[doomed]  # never entered, but a policy needs a row there
    return Exclusion(safe, zero, [k for k, binds in zip(zero, reached, strict=True) if binds])
