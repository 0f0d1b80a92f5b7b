"""Small problems in which actions tie, with the ranges that Theorem 4.5 gives for them."""

from dataclasses import dataclass

import numpy as np
from analysis import literal
from oracles import Cubic, costs_of, occupancy_of
from scipy.optimize import linprog

import cirl_agents as ca
from cirl_envs import CMDP

REGULARIZERS = [ca.Tsallis(1.0), ca.OccupancyL2(1.0), None, Cubic()]


@dataclass
class Case:
    """`raw` is the solver's optimum for `weights`, and `exact` the same without its noise."""

    cmdp: CMDP
    features: np.ndarray
    weights: np.ndarray
    regularizer: object
    raw: np.ndarray
    exact: np.ndarray


def case(seed):
    """Whole-numbered features and moves that are sure. One in three has a budget that is spent."""
    random, regularizer = np.random.default_rng(seed), REGULARIZERS[seed % 4]
    states, actions, count = random.integers([2, 2, 1], [5, 4, 4])
    features = random.integers(-2, 3, (states, actions, count)).astype(float)
    weights = random.integers(-3, 4, count) * random.choice([0.25, 1, 1])
    # Under Tsallis every state is a start, so that the rewards that fit form a polyhedron.
    starts = np.arange(states) < (states if seed % 4 == 0 else random.choice([1, states]))
    moves = np.eye(states)[random.integers(states, size=(states, actions))]
    cmdp = CMDP(moves, starts / starts.sum(), random.choice([0.5, 0.9]), reward=features @ weights)
    if seed % 3 == 0:
        costs = random.integers(1, 4, (states, actions, 1)).astype(float)
        cmdp = cmdp.replace(costs=costs, budgets=[np.inf])
        policy = np.eye(actions)[random.integers(actions, size=states)]
        cmdp = cmdp.replace(
            budgets=costs_of(cmdp, occupancy_of(cmdp, 0.5 * policy + 0.5 / actions))
        )
    solution = ca.solve(cmdp, regularizer)
    policy = solution.policy * (solution.occupancy > 3e-4) + 1e-200 * solution.policy
    exact = occupancy_of(cmdp, policy / policy.sum(axis=1, keepdims=True))
    return Case(cmdp, features, weights, regularizer, solution.occupancy, exact * (exact > 1e-12))


def ranges(cmdp, features, regularizer, occupancy, slop=1e-7):
    """Each weight's least and greatest value, by linear programs over (w, potential, prices).

    The conditions hold to within `slop`. None if no weights meet them.
    """
    pairs, count = literal.counted(cmdp), features.shape[-1]
    slope = (regularizer.gradient(occupancy) if regularizer else 0 * occupancy)[pairs]
    active = costs_of(cmdp, occupancy) > cmdp.budgets - 1e-6
    rows = np.dstack([features, -literal.shaping(cmdp), -cmdp.costs[..., active]])[pairs]
    used = occupancy[pairs] > 0
    limits = np.vstack([rows, -rows[used]]), np.r_[slope, -slope[used]] + slop
    bounds = [(None, None)] * (count + cmdp.n_states) + [(0, None)] * active.sum()
    if linprog(0 * rows[0], *limits, bounds=bounds).status:
        return None
    found = np.zeros((count, 2))
    for index, side in np.ndindex(count, 2):
        sign = 1 - 2 * side
        result = linprog(sign * np.eye(rows.shape[1])[index], *limits, bounds=bounds)
        found[index, side] = sign * (-np.inf if result.status else result.fun)
    return found
