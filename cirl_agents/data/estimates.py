"""Statistics of demonstrations: the empirical occupancy measure and the log-likelihood."""

import warnings
from typing import Any

import numpy as np

from cirl_agents.data.checks import align, require_range
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.endings import terminal_arrivals
from cirl_envs.arrays import Floats, as_distributions, as_floats
from cirl_envs.cmdp import CMDP


def estimate_occupancy(cmdp: CMDP, demos: Demonstrations) -> Floats:
    """Equation 22, (S, A): μ(s, a) = (1 − γ) / N · Σ γᵗ over the steps that take a in s.

    An episode that terminates after T steps puts its remaining mass γᵀ / N on the terminal state,
    even over the actions. One that is cut off loses that mass, so the sum is then below one.
    """
    demos = align(cmdp, demos)
    powers = cmdp.discount ** np.arange(demos.lengths.max() + 1)
    pairs = demos.states * cmdp.n_actions + demos.actions
    visits = np.bincount(pairs, powers[demos.times], cmdp.allowed.size)
    mass = (1 - cmdp.discount) * visits.reshape(cmdp.allowed.shape)
    if cmdp.terminal.any():
        ended = mass.sum(axis=1) + terminal_arrivals(cmdp, demos, powers[demos.lengths])
        mass[cmdp.terminal] = ended[cmdp.terminal, None] / cmdp.n_actions
    return mass / len(demos)


def log_likelihood(policy: Any, demos: Demonstrations, *, cmdp: CMDP | None = None) -> float:
    """Σ log π(a | s) over all steps, in nats; -inf if the policy never takes a logged action.

    Args:
        policy: (S, A) probabilities, or a result with such a `policy`.
        demos: the steps.
        cmdp: the policy's model. It numbers the log's labels, and rows in its terminal states,
            where nothing is chosen, are left out.
    """
    table = as_floats("policy", getattr(policy, "policy", policy))
    if table.ndim != 2 or not table.size:
        raise ValueError(f"policy has shape {table.shape}, but must be (S, A).")
    table = as_distributions("policy", table, table.shape if cmdp is None else cmdp.allowed.shape)
    if cmdp is not None:
        demos, table = align(cmdp, demos), np.where(cmdp.terminal[:, None], 1.0, table)
    elif demos.provisional:
        warnings.warn(
            "These demonstrations number their labels in sorted order, which may not be the "
            "policy's. Pass cmdp= to match them to its model.",
            stacklevel=2,
        )
    require_range(demos, table.shape[0], table.shape[1], "policy")
    with np.errstate(divide="ignore"):
        return float(np.log(table[demos.states, demos.actions]).sum())
