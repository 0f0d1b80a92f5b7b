"""Seeded models that are unlike grids."""

import gymnasium as gym
import numpy as np
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP


def rows_to(successors, chances):
    """Transitions from (S, A, n) successors, with weights that broadcast to that shape."""
    size, actions, count = successors.shape
    chances = np.broadcast_to(chances, successors.shape)
    data = (chances / chances.sum(axis=2, keepdims=True)).ravel()
    indptr = np.arange(0, successors.size + 1, count)
    return sparse.csr_array((data, successors.ravel(), indptr), shape=(size * actions, size))


def with_binding_budgets(transitions, discount, random):
    """Random rewards, and two costs that rise with them, held to what a random policy spends."""
    size = transitions.shape[-1]
    actions = transitions.shape[0] // size if transitions.ndim == 2 else transitions.shape[1]
    reward = random.normal(0, 0.1, (size, actions))
    costs = random.random((size, actions, 2)) + 2 * reward[..., None]
    cmdp = CMDP(
        transitions, np.full(size, 1 / size), discount, reward=reward, costs=costs, budgets=[0, 0]
    )
    spent = ca.evaluate_policy(cmdp, np.full((size, actions), 1 / actions)).expected_costs
    return cmdp.replace(budgets=spent)


def no_locality(size, discount=0.99):
    """Each action leads to three states anywhere, so LU factors fill in."""
    random = np.random.default_rng(0)
    moves = rows_to(random.integers(size, size=(size, 4, 3)), random.random((size, 4, 3)))
    return with_binding_budgets(moves, discount, random)


def chain(size):
    """A line at discount 0.9999, on which Krylov methods stall."""
    ends = np.clip(np.arange(size)[:, None, None] + np.array([[-1, 1], [1, -1]]), 0, size - 1)
    return with_binding_budgets(
        rows_to(ends, np.array([0.8, 0.2])), 0.9999, np.random.default_rng(0)
    )


def dense_rows(size, actions):
    """Every state can follow every action."""
    random = np.random.default_rng(0)
    moves = random.random((size, actions, size)) ** 8
    return with_binding_budgets(moves / moves.sum(axis=2, keepdims=True), 0.99, random)


def route_tasks(count, size=700):
    """One road network with three features a link, and 20 trips to each of `count` destinations."""
    random = np.random.default_rng(0)
    links = (np.arange(size)[:, None] + [-1, 1, -26, 26]) % size
    features = -random.uniform(0.5, 1.5, (size, 4, 3))
    network = CMDP(rows_to(links[..., None], 1.0), np.full(size, 1 / size), 0.99)
    tasks = []
    for end in random.choice(size, count, replace=False):
        terminal = np.arange(size) == end
        cmdp = network.replace(
            terminal=terminal, reward=features @ [1, 0.5, 0.5] * ~terminal[:, None]
        )
        trips = ca.collect(
            gym.make("cirl/Tabular-v0", cmdp=cmdp), ca.solve(cmdp, ca.Entropy()), 20, seed=0
        )
        tasks.append(ca.Task(cmdp, trips, features))
    return tasks


def grid_tasks(count, seed=0):
    """Random maps of 729 states with the same weights, each with its budgets and 20 episodes."""
    tasks, weights = [], None
    for map_seed in range(seed * count, (seed + 1) * count):
        env = gym.make("cirl_envs:cirl/RandomGrid-v0", size=27, map_seed=map_seed).unwrapped
        weights = env.weights if weights is None else weights
        cmdp = env.cmdp.replace(reward=env.features @ weights)
        expert, env_id = ca.solve(cmdp, ca.Entropy(0.1)), "cirl/Tabular-v0"
        log = ca.collect(gym.make(env_id, cmdp=cmdp), expert, 20, seed=map_seed, max_steps=1400)
        tasks.append(ca.Task(cmdp, log, env.features))
    return tasks
