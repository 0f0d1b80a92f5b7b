"""Statistics of demonstrations: the empirical occupancy measure, counts and the log-likelihood."""

from typing import Any

import numpy as np

from cirl_agents.data.checks import align, require_demonstrations, require_range, require_tabular
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.endings import terminal_arrivals
from cirl_agents.data.placing import Placed
from cirl_agents.data.spreading import SpreadLog, is_spread
from cirl_agents.data.times import step_numbers, times_within
from cirl_agents.errors import DataWarning
from cirl_agents.planning.evaluation import shown_occupancy
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import unrolled
from cirl_envs.arrays import Floats, as_distributions, as_floats, as_policy_table
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError


def estimate_occupancy(cmdp: CMDP, demos: Demonstrations) -> Floats:
    """Equation 22, (S, A): μ(s, a) = (1 − γ) / N · Σ γᵗ over the steps that take a in s.

    An episode that terminates after T steps puts its remaining mass γᵀ / N on the terminal state,
    even over the actions. One that is cut off loses that mass, so the sum is then below one.

    With a horizon or at discount 1 it is the episodes' visits over their sum, as in `Evaluation`.
    A log of real observations is spread over the grid of a model from `discretize`.
    """
    model = unrolled(cmdp)
    if is_spread(demos, cmdp):
        return np.asarray(shown_occupancy(cmdp, SpreadLog.of(cmdp, demos).occupancy())["occupancy"])
    return np.asarray(
        shown_occupancy(model, mean_occupancy(model, align(model, demos)))["occupancy"]
    )


def mean_occupancy(cmdp: CMDP, demos: Demonstrations) -> Floats:
    """The same in the solvers' units, for a log in the numbering of an unrolled model."""
    units, times = Units.of(cmdp), step_numbers(demos) if isinstance(demos, Placed) else demos.times
    powers = cmdp.discount ** np.arange(times.max() + 2) / len(demos)
    mass = units.normalized(_by_pair(cmdp, demos, powers.take(times)))
    if units.episodic:
        mass[cmdp.terminal] = 0
    elif cmdp.terminal.any():
        ended = mass.sum(axis=1) + terminal_arrivals(cmdp, demos, powers[demos.lengths])
        mass[cmdp.terminal] = ended[cmdp.terminal, None] / cmdp.n_actions
    return mass


def count_choices(cmdp: CMDP, demos: Demonstrations, repeats: Floats | None = None) -> Floats:
    """How often each pair was chosen, (S, A), with each episode counted `repeats` (N,) times."""
    weights = None if repeats is None else np.repeat(repeats, demos.lengths)
    return np.where(cmdp.terminal[:, None], 0.0, _by_pair(cmdp, demos, weights))


def live_steps(cmdp: CMDP, demos: Demonstrations) -> int:
    """How many steps show a choice, being outside terminal states; at least one."""
    return max(1, int(np.count_nonzero(~cmdp.terminal[demos.states])))


def episode_sums(demos: Demonstrations, discount: float, values: Floats) -> Floats:
    """Each episode's discounted sum of the steps' `values`, which are (T,) or (T, K)."""
    return np.add.reduceat((demos._discounts(discount) * values.T).T, demos.offsets[:-1])


def _by_pair(cmdp: CMDP, demos: Demonstrations, weights: Floats | None) -> Floats:
    totals = np.bincount(demos._pairs(cmdp.n_actions), weights, cmdp.allowed.size)
    return totals.astype(np.float64, copy=False).reshape(cmdp.allowed.shape)


def log_likelihood(policy: Any, demos: Demonstrations, *, cmdp: CMDP | None = None) -> float:
    """Σ log π(a | s) over all steps, in nats; -inf if the policy never takes a logged action.

    Args:
        policy: (S, A) probabilities, (S,) actions, or a result with such a `policy`. Under a
            horizon it is (H, S, A), and each row of the log counts at its step.
        demos: the steps.
        cmdp: the policy's model. It numbers the log's labels, and rows in its terminal states,
            where nothing is chosen, are left out.
    """
    require_demonstrations(demos)
    if cmdp is None:
        require_tabular(demos)
    elif not demos._tabular:
        demos = align(cmdp, demos)
    table = as_floats("policy", getattr(policy, "policy", policy))
    if table.ndim == 1 and table.size:
        shown = (len(table), int(max(table.max(), demos.actions.max())) + 1)
        table = as_policy_table(table, shown if cmdp is None else cmdp.allowed.shape)
    if table.ndim not in (2, 3) or not table.size:
        raise InputError(f"policy has shape {table.shape}, but must be (S, A), (S,) or (H, S, A).")
    shape = table.shape if cmdp is None else (*table.shape[:-2], *cmdp.allowed.shape)
    table = as_distributions("policy", table, shape)
    if cmdp is not None:
        demos, table = align(cmdp, demos), np.where(cmdp.terminal[:, None], 1.0, table)
    elif demos.provisional:
        DataWarning._issue(
            "These demonstrations number their labels in sorted order, which may not be the "
            "policy's. Pass cmdp= to match them to its model."
        )
    require_range(demos, table.shape[-2], table.shape[-1], "policy")
    terminal = None if cmdp is None else cmdp.terminal
    times = [times_within(demos, len(table), terminal)] if table.ndim == 3 else []
    with np.errstate(divide="ignore"):
        return float(np.log(table[*times, demos.states, demos.actions]).sum())
