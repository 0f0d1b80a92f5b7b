"""Models whose episodes end, and oracles for them that share no code with the library."""

import cvxpy as cp
import numpy as np
from scipy.optimize import linprog
from scipy.special import logsumexp

import cirl_agents as ca
from cirl_envs import CMDP


def ending_model(seed, n_states=9, n_actions=3, discount=1.0, horizon=None, ends=2):
    """Steps cost more than entropy pays. One budget binds, and some pairs are forbidden."""
    rng = np.random.default_rng(seed)
    moves = rng.random((n_states, n_actions, n_states)) ** 3
    moves *= rng.random(moves.shape) < 0.4
    moves[np.arange(n_states), 0, (np.arange(n_states) + 1) % n_states] += 0.3
    moves[..., 0] += moves.sum(axis=2) == 0
    terminal = np.arange(n_states) >= n_states - ends
    allowed = rng.random((n_states, n_actions)) < 0.9
    allowed[:, 0] = True
    live = ~terminal[:, None]
    cmdp = CMDP(
        moves / moves.sum(axis=2, keepdims=True),
        np.r_[0.5, 0.3, 0.2, np.zeros(n_states - 3)],
        discount,
        reward=-(1.3 + 2 * rng.random((n_states, n_actions))) * live,
        costs=(rng.random((n_states, n_actions)) ** 2 * live)[..., None],
        budgets=[np.inf],
        terminal=terminal,
        allowed=allowed,
        horizon=horizon,
    )
    least = -highs(cmdp.replace(reward=-cmdp.costs[..., 0]))[0]
    free = highs(cmdp)[1].reshape(-1, cmdp.allowed.size).sum(axis=0) @ cmdp.costs.ravel()
    return cmdp.replace(budgets=[least + 0.5 * (free - least) + 0.01])


def cube(cmdp):
    """The moves between states that are not terminal, (S, A, S)."""
    moves = cmdp._given_transitions.toarray().reshape(cmdp.n_states, cmdp.n_actions, -1)
    return moves * ~cmdp.terminal * ~cmdp.terminal[:, None, None]


def flow_rules(cmdp):
    """The equalities on the visits of all steps, and which of those may be positive."""
    steps, size = cmdp.horizon or 1, cmdp.n_states
    leaving = np.kron(np.eye(size), np.ones(cmdp.n_actions))
    arriving = cmdp.discount * cube(cmdp).reshape(-1, size).T
    later = np.eye(steps, k=-1) if cmdp.horizon else np.eye(1)
    starts = np.r_[cmdp.initial * ~cmdp.terminal, np.zeros((steps - 1) * size)]
    usable = np.tile((cmdp.allowed & ~cmdp.terminal[:, None]).ravel(), steps)
    return np.kron(np.eye(steps), leaving) - np.kron(later, arriving), starts, usable


def highs(cmdp):
    """The best return with no regularizer, and its visits."""
    (flow, starts, usable), steps = flow_rules(cmdp), cmdp.horizon or 1
    limited = np.isfinite(cmdp.budgets)
    found = linprog(
        -np.tile(cmdp.reward.ravel(), steps),
        A_ub=np.tile(cmdp.costs.reshape(cmdp.allowed.size, -1)[:, limited].T, steps),
        b_ub=cmdp.budgets[limited],
        A_eq=flow,
        b_eq=starts,
        bounds=[(0, None if free else 0) for free in usable],
    )
    assert found.status == 0
    return -found.fun, found.x


def convex(models, weight=1.0, episodes=None):
    """The mean objective under entropy, each model's visits, and the price of one mean budget."""
    shares = np.ones(len(models)) if episodes is None else np.array(episodes, float)
    objective, spent, rules, visits = 0, 0, [], []
    for cmdp, share in zip(models, shares / shares.sum(), strict=True):
        (flow, starts, usable), steps = flow_rules(cmdp), cmdp.horizon or 1
        own = cp.Variable(usable.sum(), nonneg=True)
        states = np.flatnonzero(usable) // cmdp.n_actions
        entropy = -cp.sum(cp.rel_entr(own, (states[:, None] == states) @ own))
        objective += share * (np.tile(cmdp.reward.ravel(), steps)[usable] @ own + weight * entropy)
        spent += share * np.tile(cmdp.costs[..., 0].ravel(), steps)[usable] @ own
        rules.append(flow[:, usable] @ own == starts)
        visits.append((usable, own))
    rules.append(spent <= min(models[0].budgets[0], 1e3))
    best = cp.Problem(cp.Maximize(objective), rules).solve(cp.CLARABEL)
    tables = [np.zeros(len(usable)) for usable, _ in visits]
    for table, (usable, own) in zip(tables, visits, strict=True):
        table[usable] = own.value
    return best, tables, float(rules[-1].dual_value)


def induction(cmdp, reward, weight=1.0, steps=None):
    """The log-policy (H, S, A) and the soft values (H, S), by backward induction."""
    moves, values, logs = cube(cmdp), [np.zeros(cmdp.n_states)], []
    for _ in range(steps or cmdp.horizon):
        scores = np.where(cmdp.allowed, reward + cmdp.discount * moves @ values[0], -np.inf)
        values.insert(0, weight * logsumexp(scores / weight, axis=1))
        logs.insert(0, (scores - values[0][:, None]) / weight)
        values[0] = values[0] * ~cmdp.terminal
    return np.array(logs), np.array(values[:-1])


def simulate(cmdp, policy, episodes, seed=0):
    """Whole episodes of an (S, A) or (H, S, A) policy."""
    rng, moves, found = np.random.default_rng(seed), cmdp._given_transitions.toarray().cumsum(1), []
    for state in rng.choice(cmdp.n_states, episodes, p=cmdp.initial):
        states, actions = [state], []
        while not cmdp.terminal[states[-1]] and len(actions) != cmdp.horizon:
            row = policy[len(actions), states[-1]] if policy.ndim == 3 else policy[states[-1]]
            actions.append(int((row.cumsum() < rng.random() * row.sum()).sum()))
            states.append((moves[states[-1] * cmdp.n_actions + actions[-1]] < rng.random()).sum())
        found.append((states, actions))
    ended = [cmdp.terminal[states[-1]] for states, _ in found]
    return ca.Demonstrations.from_episodes(found, terminated=ended)


def chain(moves, reward, terminal, **others):
    """A model at discount 1 in which action a leads from s to `moves[s][a]`, from state 0."""
    size = len(moves)
    ends = np.isin(np.arange(size), terminal)
    reward = np.array(reward, float) * ~ends[:, None]
    return CMDP(np.eye(size)[moves], np.eye(size)[0], 1.0, reward=reward, terminal=ends, **others)
