"""The paper's conditions with dense matrices, one row for each pair that some policy takes."""

import cvxpy as cp
import numpy as np
from oracles import costs_of, dense_transitions, occupancy_of, random_cmdp, random_policy
from scipy.linalg import block_diag, null_space

import cirl_agents as ca
from cirl_envs import CMDP


def counted(cmdp):
    moves = (dense_transitions(cmdp) * cmdp.allowed[..., None]).sum(axis=1) * cmdp.discount
    reached = cmdp.initial > 0
    for _ in range(cmdp.n_states):
        reached = reached | (reached @ moves > 0)
    return cmdp.allowed & (reached & ~cmdp.terminal)[:, None]


def shaping(cmdp):
    """E − γP as (S, A, S), with no potential in terminal states."""
    table = np.eye(cmdp.n_states)[:, None] - cmdp.discount * dense_transitions(cmdp)
    return table * ~cmdp.terminal


def rank(matrix):
    return np.linalg.matrix_rank(matrix, tol=1e-8) if matrix.size else 0


def stacked(cmdps, features):
    """Φ for all models on top of each other, and Ξ with a block for each."""
    blocks = [
        np.dstack([shaping(m), m.costs[..., np.isfinite(m.budgets)]])[counted(m)] for m in cmdps
    ]
    return np.vstack([m.tabulate(features)[counted(m)] for m in cmdps]), block_diag(*blocks)


def ambiguous(cmdps, features):
    """A basis of the w with Φw in the span of Ξ."""
    phi, xi = stacked(cmdps, features)
    solutions = null_space(np.hstack([phi, xi]), rcond=1e-10)[: phi.shape[1]]
    return np.linalg.svd(solutions)[0][:, : rank(solutions)]


def normal_cone(cmdp, occupancy, reward, regularizer):
    """Theorem 4.5 as CVXPY constraints on a flat reward expression."""
    pairs, flat = counted(cmdp), occupancy.ravel()
    live = occupancy * ~cmdp.terminal[:, None]
    slope = regularizer.gradient(live) if regularizer else 0 * live
    tsallis = regularizer.weight if isinstance(regularizer, ca.Tsallis) else None
    zero = 0 if getattr(regularizer, "steep", False) else 1e-8
    costs = cmdp.costs.reshape(len(flat), -1)
    active = flat @ costs / (1 - cmdp.discount) > cmdp.budgets - 1e-6
    rest = reward - shaping(cmdp).reshape(len(flat), -1) @ cp.Variable(cmdp.n_states)
    if active.any():
        rest = rest - costs[:, active] @ cp.Variable(active.sum(), nonneg=True)
    rules = []
    for state in np.flatnonzero(pairs.any(axis=1)):
        rows = state * cmdp.n_actions + np.flatnonzero(pairs[state])
        if tsallis and flat[rows].sum() < 1e-12:  # Ω*(rest) ≤ 0, by its dual
            level = cp.Variable()
            excess = cp.sum_squares(cp.pos(rest[rows] - level)) / (2 * tsallis)
            rules.append(level + excess + tsallis / 2 <= 0)
            continue
        for row in rows:
            gap = rest[row] - slope.ravel()[row]
            rules.append(gap == 0 if flat[row] > zero else gap <= 0)
    return rules


def solved(program):
    """HiGHS takes the linear programs, whose redundant equalities can stall Clarabel."""
    return program.solve(cp.SCIPY if program.is_lp() else cp.CLARABEL)


def one_state(reward, costs=None, budgets=None):
    return CMDP(
        np.ones((1, len(reward), 1)), [1.0], 0.0, reward=[reward], costs=costs, budgets=budgets
    )


def model(kind, seed):
    """In a "deterministic" model a sparse policy leaves states unvisited."""
    if kind != "deterministic":
        return random_cmdp(seed, awkward=kind == "awkward")
    random = np.random.default_rng(seed)
    cmdp = CMDP(
        np.eye(7)[random.integers(7, size=(7, 3))],
        np.eye(7)[0],
        0.8,
        reward=random.normal(size=(7, 3)),
        costs=random.random((7, 3, 1)),
        budgets=[np.inf],
    )
    return cmdp.replace(budgets=costs_of(cmdp, occupancy_of(cmdp, random_policy(cmdp, random))))


def mixed_features(cmdp, seed):
    """The reward, a cost, two random tables and a constant."""
    noise = np.random.default_rng(seed).normal(size=(*cmdp.allowed.shape, 2))
    return np.dstack([cmdp.reward, cmdp.costs[..., 0], noise, np.ones(cmdp.allowed.shape)])


CASES = [("plain", 0), ("awkward", 1), ("deterministic", 2), ("deterministic", 8)]
REGULARIZERS = [ca.Entropy(0.5), ca.Tsallis(0.3), ca.OccupancyL2(2.0), None]
