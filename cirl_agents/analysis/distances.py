"""Distances between rewards that leave out what behaviour cannot show."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.analysis.optimality import budget_margins, cost_table, with_reward
from cirl_agents.analysis.projection import Shaping
from cirl_agents.analysis.subspaces import outside, span
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.planning.evaluation import check_model
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.errors import InputError

UpTo = Literal["constant", "shaping", "costs"]


def reward_distance(
    cmdp: CMDP,
    first: ArrayLike,
    second: ArrayLike,
    *,
    up_to: UpTo = "constant",
    occupancy: ArrayLike | None = None,
) -> float:
    """The 2-norm between two rewards, (S,), (S, A) or (S, A, S), on the pairs that a policy takes.

    Args:
        up_to: what is taken out of the difference first. "constant" takes out nothing if an episode
            can end, since a constant then changes behaviour. "shaping" takes out potential shaping,
            and "costs" also any multiples of the active costs.
        occupancy: (S, A), under which the active budgets are found; by default all finite ones.
    """
    check_model(cmdp, None)
    if up_to not in get_args(UpTo):
        raise InputError(f"up_to is {up_to!r}, but must be one of {get_args(UpTo)}.")
    if occupancy is not None and up_to != "costs":
        raise InputError('occupancy only picks the active costs; pass up_to="costs" with it.')
    term = TaskTerm.of(cmdp, exclude=up_to == "costs")
    change = with_reward(cmdp, first, "first")[1] - with_reward(cmdp, second, "second")[1]
    if up_to == "constant":
        return term.dynamics.distance(change)
    pairs, active = term.dynamics.possible, np.full(len(term.priced), up_to == "costs")
    if occupancy is not None:
        active = budget_margins(term, as_occupancy(cmdp, occupancy, "occupancy")) <= 1
    if term.dynamics.fixed_length:  # A constant is shaping, and would cost the rest its digits.
        change = change - np.median(change[pairs])
    costs = cost_table(term)[pairs][:, active]
    costs = costs / np.maximum(np.linalg.norm(costs, axis=0), 1e-300)
    rests = Shaping(term.dynamics, pairs).remainder(np.column_stack([change[pairs], costs]))
    return float(np.linalg.norm(outside(rests[:, 0], span(rests[:, 1:]))))
