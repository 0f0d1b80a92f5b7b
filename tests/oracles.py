"""Independent answers: seeded random models, and the paper's programs written for CVXPY."""

import warnings

import cvxpy as cp
import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_envs import CMDP


def bundled(name, **options):
    return gym.make(f"cirl/{name}-v0", **options).unwrapped.cmdp


def dense_transitions(cmdp):
    return cmdp.transitions.toarray().reshape(cmdp.n_states, cmdp.n_actions, -1)


def occupancy_of(cmdp, policy):
    chain = np.einsum("sa,sat->st", policy, dense_transitions(cmdp))
    system = np.eye(cmdp.n_states) - cmdp.discount * chain
    return np.linalg.solve(system.T, (1 - cmdp.discount) * cmdp.initial)[:, None] * policy


def costs_of(cmdp, occupancy):
    return np.einsum("sa,sak->k", occupancy, cmdp.costs) / (1 - cmdp.discount)


def random_policy(cmdp, random, concentration=1.0):
    policy = (random.gamma(concentration, size=cmdp.allowed.shape) + 1e-3) * cmdp.allowed
    return policy / policy.sum(axis=1, keepdims=True)


def random_cmdp(seed, n_states=8, n_actions=3, n_costs=2, discount=0.9, awkward=False):
    """Costs rise with the reward, and the budgets are those of a random policy, so they bind.

    An `awkward` model also has masks, a terminal state and an unreachable state.
    """
    random = np.random.default_rng(seed)
    shape = (n_states, n_actions)
    transitions = random.random((*shape, n_states)) * (random.random((*shape, n_states)) < 0.3)
    transitions[*np.indices(shape), random.integers(n_states - 1, size=shape)] += 0.3
    initial, reward = random.dirichlet(np.ones(n_states)), random.normal(size=shape)
    costs = random.random((*shape, n_costs)) + 0.5 * reward[..., None]
    terminal, allowed = np.zeros(n_states, bool), np.ones(shape, bool)
    if awkward:
        transitions[..., -1] = initial[-1] = reward[0] = costs[0] = 0
        terminal[0] = True
        allowed[:, 1:] = random.random((n_states, n_actions - 1)) < 0.8
    cmdp = CMDP(
        transitions / transitions.sum(axis=2, keepdims=True),
        initial / initial.sum(),
        discount,
        reward=reward,
        costs=costs,
        budgets=np.zeros(n_costs),
        terminal=terminal,
        allowed=allowed,
    )
    return cmdp.replace(budgets=costs_of(cmdp, occupancy_of(cmdp, random_policy(cmdp, random))))


class Cubic:
    """A user's regularizer that is a sum over pairs."""

    def value(self, occupancy):
        return (occupancy**3).sum()

    def gradient(self, occupancy):
        return 3 * occupancy**2


class Crowding:
    """A user's regularizer that couples the actions of a state."""

    def value(self, occupancy):
        return (occupancy.sum(axis=1) ** 2).sum() + (occupancy**2).sum() / 10

    def gradient(self, occupancy):
        return 2 * occupancy.sum(axis=1, keepdims=True) + occupancy / 5


def penalty(cmdp, regularizer, occupancy):
    """f(μ) as a CVXPY expression."""
    live = occupancy[np.flatnonzero(~cmdp.terminal)]
    mass = cp.sum(live, axis=1, keepdims=True) @ np.ones((1, cmdp.n_actions))
    match regularizer:
        case None:
            return 0
        case ca.Entropy(weight):
            return weight * cp.sum(cp.rel_entr(live, mass))
        case ca.KL(reference, weight):
            return weight * cp.sum(cp.rel_entr(live, cp.multiply(mass, reference[~cmdp.terminal])))
        case ca.Tsallis(weight):
            squares = sum(cp.quad_over_lin(row, cp.sum(row)) for row in live)
            return weight * (squares - cp.sum(live)) / 2
        case ca.OccupancyL2(weight):
            return weight * cp.sum_squares(live) / 2
        case ca.OccupancyEntropy(weight):
            return -weight * cp.sum(cp.entr(live))
        case Cubic():
            return cp.sum(cp.power(live, 3))
        case Crowding():
            return cp.sum_squares(cp.sum(live, axis=1)) + cp.sum_squares(live) / 10
    raise NotImplementedError(regularizer)


def _program(cmdp):
    occupancy = cp.Variable(cmdp.allowed.shape, nonneg=True)
    flat, step = cp.vec(occupancy, order="C"), 1 - cmdp.discount
    inflow = step * cmdp.initial + cmdp.discount * cmdp.transitions.T @ flat
    limits = [
        cmdp.costs[..., k].ravel() @ flat <= step * budget
        for k, budget in enumerate(cmdp.budgets)
        if np.isfinite(budget)
    ]
    rules = [cp.sum(occupancy, axis=1) == inflow, *limits]
    if not cmdp.allowed.all():
        rules.append(flat[np.flatnonzero(~cmdp.allowed)] == 0)
    return occupancy, flat, rules, limits


def _optimum(cmdp, objective, rules, occupancy):
    problem = cp.Problem(cp.Maximize(objective), rules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    found = occupancy.value.copy()
    found[cmdp.terminal] = found[cmdp.terminal].mean(axis=1, keepdims=True)
    return problem.value, found


def cvxpy_solve(cmdp, regularizer):
    """Problem P: the objective as a discounted sum, the occupancy and the multipliers."""
    occupancy, flat, rules, limits = _program(cmdp)
    objective = cmdp.reward.ravel() @ flat - penalty(cmdp, regularizer, occupancy)
    value, found = _optimum(cmdp, objective, rules, occupancy)
    return value / (1 - cmdp.discount), found, np.array([limit.dual_value for limit in limits])


def cvxpy_fit(cmdp, expert, features, regularizer, bound=None, ridge=0.0):
    """The occupancy that solves the last form of equation 23, for (S, A, D) features."""
    occupancy, flat, rules, _ = _program(cmdp)
    table = (features * ~cmdp.terminal[:, None, None]).reshape(-1, features.shape[-1])
    mismatch, distance = table.T @ (flat - expert.ravel()), 0
    if ridge:
        absorbed = cp.Variable(table.shape[1])
        mismatch, distance = mismatch - absorbed, cp.sum_squares(absorbed) / (2 * ridge)
    if bound is None:
        rules.append(mismatch == 0)
    else:
        dual = {ca.L1Ball: "inf", ca.L2Ball: 2, ca.LinfBall: 1}[type(bound)]
        distance += bound.radius * cp.norm(mismatch, dual)
    return _optimum(cmdp, -distance - penalty(cmdp, regularizer, occupancy), rules, occupancy)[1]
