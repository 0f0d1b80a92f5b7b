"""Distances between rewards that leave out what behaviour cannot show."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.analysis.optimality import possible_pairs, unspent, with_reward
from cirl_agents.analysis.projection import Shaping
from cirl_agents.analysis.subspaces import outside, span
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.planning.evaluation import check_model
from cirl_agents.solvers.problem import Part
from cirl_envs import CMDP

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
        raise ValueError(f"up_to is {up_to!r}, but must be one of {get_args(UpTo)}.")
    if occupancy is not None and up_to != "costs":
        raise ValueError('occupancy only picks the active costs; pass up_to="costs" with it.')
    part = Part(cmdp, exclude=up_to == "costs")
    pairs = possible_pairs(part.dynamics)
    rest = (with_reward(cmdp, first, "first")[1] - with_reward(cmdp, second, "second")[1])[pairs]
    if up_to == "constant":
        ends = cmdp.discount > 0 and (cmdp.terminal & part.dynamics.reachable).any()
        return float(np.linalg.norm(rest if ends or not rest.size else rest - rest.mean()))
    active = part.constraints if up_to == "costs" else part.constraints[:0]
    if occupancy is not None:
        active = active[unspent(part, as_occupancy(cmdp, occupancy, "occupancy")) <= 1]
    costs = cmdp.costs[..., active][pairs]
    costs = costs / np.maximum(np.linalg.norm(costs, axis=0), 1e-300)
    rests = Shaping(cmdp, pairs).remainder(np.column_stack([rest, costs]))
    return float(np.linalg.norm(outside(rests[:, 0], span(rests[:, 1:]))))
