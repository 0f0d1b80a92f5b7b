"""Values such as −1e12 in a feature, a cost or the offset, which stand for "unavailable".

They would set the column's scale, and so hide its other values from a fit. Where the expert never
meets them, the model with those actions forbidden has the same fit, if that fit shuns them too.
"""

from dataclasses import replace

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.spreading import SpreadLog, is_spread
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.irl.rewards import RewardClass, features_of, offset_of, offset_table
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.centring import Ranges
from cirl_agents.planning.columns import as_rows
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.planning.unrolling import source_of, unrolled
from cirl_agents.solvers.exclusion import avoiding
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Sparse

# In the largest value that the expert meets. A feature that fades has values between the two.
LARGE, HUGE = 1e2, 1e4
HUGE_OFFSET = 1e7  # in the regularizer's weights: its rounding would show in a policy
NO_MASS = 1e-12  # what a solver may leave on an action that its optimum never takes


def without_shunned(task: Task, rewards: RewardClass, unit: float = np.inf) -> Task | None:
    """The task with those actions forbidden. It is itself if it has none, and None if they stay.

    An offset has no weight to scale it, so it is measured in the regularizer's `unit`.
    """
    cmdp, expert = task.cmdp, task.expert
    offset = None if isinstance(cmdp, RoadModel) else offset_of(rewards, cmdp, task.features)
    steep = offset is not None and np.ptp(offset) > HUGE_OFFSET * unit
    if not (steep or _uneven_tables(source_of(cmdp), task, rewards)):
        return task
    uneven = _uneven_tables(cmdp := unrolled(cmdp), task, rewards)
    taken = np.zeros(cmdp.allowed.shape, bool)
    if is_spread(expert, cmdp):
        taken = SpreadLog.of(cmdp, expert).occupancy() > 0
    elif isinstance(expert, Demonstrations):
        demos = align(cmdp, expert)
        taken[demos.states, demos.actions] = True
    else:
        taken = (mass := as_occupancy(cmdp, expert)) > NO_MASS
        expert = mass * taken
    huge = cmdp.allowed & np.any([_huge(cmdp, table, taken) for table in uneven], axis=0)
    if steep and (acted := taken & ~cmdp.terminal[:, None]).any():
        known = np.asarray(offset_table(rewards, cmdp, task.features))
        far = np.abs(known - np.median(known[acted])) > HUGE_OFFSET * unit
        huge |= far & cmdp.allowed & ~cmdp.terminal[:, None]
    if not huge.any():
        return task
    visited = np.flatnonzero(taken.any(axis=1))
    if not (huge := huge & Dynamics(cmdp, None, visited).reachable[:, None]).any():
        return task
    if (safe := avoiding(cmdp, huge)) is None or (taken & ~safe).any():
        return None
    return replace(task, cmdp=cmdp.replace(allowed=safe), expert=expert)


def _uneven_tables(cmdp: CMDP, task: Task, rewards: RewardClass) -> list[Floats | Sparse]:
    tables = features_of(rewards, cmdp, task.features), cmdp.given_costs[..., cmdp.budgets < np.inf]
    return [table for table in tables if _is_uneven(table)]


def _is_uneven(table: Floats | Sparse) -> bool:
    sizes = np.abs(table if isinstance(table, np.ndarray) else table.data)
    return bool(sizes.max(initial=0) / HUGE > sizes.min(where=sizes > 0, initial=np.inf))


def _huge(cmdp: CMDP, table: Floats | Sparse, taken: Bools) -> Bools:
    """The (S, A) pairs with a value that dwarfs those of its column on the `taken` ones."""
    table, live = as_rows(cmdp, table), ~cmdp.terminal[:, None]
    if per_pair := table.shape[0] != cmdp.n_states:
        met = (taken & live).ravel()
    else:  # A terminal state's value is met on entry.
        met = taken.any(axis=1) | (cmdp.terminal & (taken.ravel() @ cmdp._given_transitions > 0))
    sizes = Ranges.of(table, met).sizes
    scaled = abs(table) * np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    apart = (scaled > LARGE).sum(axis=0) == (scaled > HUGE).sum(axis=0)
    rows = np.asarray((scaled > HUGE) @ apart).reshape(cmdp.n_states, -1)
    return np.broadcast_to(rows & live if per_pair else rows, taken.shape)
