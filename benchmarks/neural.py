"""A neural reward against the linear class, on maps whose reward is or is not linear.

Each fit is scored on other episodes from its map, and planned with on a new map. Give the number of
seeds and the first, as in `python benchmarks/neural.py 5 100`. The defaults were chosen below 100.
"""

import sys
import time
import warnings
from itertools import product

import gymnasium as gym
import numpy as np
from scipy.ndimage import gaussian_filter

import cirl_agents as ca
from cirl_envs import CMDP
from cirl_envs.gridworld.dynamics import grid_transitions
from cirl_envs.layout import Layout

REWARDS = {  # The last two of the five features do not matter.
    "curved": lambda x: np.tanh(x[:, 0] * x[:, 1]) + np.exp(-2 * x[:, 2] ** 2),
    "linear": lambda x: x[:, :3] @ [0.4, -0.3, 0.2],
}
SIDE, STEPS = 16, 40


def terrain(reward: str, seed: int, side: int = SIDE) -> tuple[CMDP, np.ndarray]:
    """A slippery grid with smooth random features, and scattered hazards under a binding budget."""
    rng = np.random.default_rng(seed)
    fields = gaussian_filter(rng.normal(size=(side, side, 5)), (1, 1, 0)).reshape(-1, 5)
    features = (fields - fields.mean(axis=0)) / fields.std(axis=0)
    moves = grid_transitions(Layout(np.zeros((side, side), int), (".",)), 0.1)
    hazards = (rng.random((side**2, 1)) < 0.2) * 1.0
    start = np.full(side**2, side**-2.0)
    cmdp = CMDP(
        moves, start, 0.9, reward=REWARDS[reward](features), costs=hazards, budgets=[np.inf]
    )
    free = ca.solve(cmdp, ca.Entropy()).expected_costs
    return cmdp.replace(budgets=0.6 * free), features


def logged(cmdp: CMDP, episodes: int, seed: int) -> ca.Demonstrations:
    env, expert = gym.make("cirl/Tabular-v0", cmdp=cmdp), ca.solve(cmdp, ca.Entropy())
    return ca.collect(env, expert, episodes, seed=seed, max_steps=STEPS)


def errors(reward: str, episodes: int, seed: int, make, estimator: str) -> list[float]:
    """The nats lost in a held-out step, the regret on a new map, the seconds, and any rejection.

    The regret is a share of what an agent with no reward loses.
    """
    (cmdp, features), (other, there) = (terrain(reward, 2 * seed + x) for x in (0, 1))
    demos, held = logged(cmdp, episodes, seed), logged(cmdp, 2000, seed + 10_000)
    began = time.process_time()
    fit = ca.fit_reward(cmdp, demos, make(features), estimator=estimator)
    seconds = time.process_time() - began
    lost = ca.log_likelihood(ca.solve(cmdp, ca.Entropy()), held) - fit.score(cmdp, held)
    plans = fit.solve(other, there), ca.solve(other.replace(reward=0 * there[:, 0]), ca.Entropy())
    best = ca.solve(other, ca.Entropy()).objective
    regret, most = (best - ca.evaluate_policy(other, x, ca.Entropy()).objective for x in plans)
    return [lost / len(held.states), regret / most, seconds, fit.agreement.rejected]


CLASSES = {"linear": ca.LinearRewards, "neural": lambda x: ca.NeuralRewards(features=x)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CirlWarning)
    count, first = map(int, sys.argv[1:] or (5, 100))
    print(
        "reward episodes estimator class: medians (worst) of nats lost, regret, seconds; rejected"
    )
    for case in product(REWARDS, (10, 100, 1000), ("likelihood", "occupancy"), CLASSES):
        reward, episodes, estimator, kind = case
        seeds = range(first, first + count)
        found = np.array([errors(reward, episodes, x, CLASSES[kind], estimator) for x in seeds])
        middle, worst = np.median(found, axis=0), found.max(axis=0)
        forms = enumerate((".4f", ".1%", ".1f"))
        figures = (f"{middle[i]:{form}} ({worst[i]:{form}})" for i, form in forms)
        print(*case, *figures, f"{found[:, 3].sum():.0f} of {count}", sep=" | ", flush=True)
