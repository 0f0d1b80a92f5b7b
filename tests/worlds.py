"""Small models whose reward is known to be linear in given features, and logs of their experts."""

import gymnasium as gym
import numpy as np
from episodic import ending_model
from oracles import random_cmdp

import cirl_agents as ca

TRUTH = np.array([-2.0, 1.0, -0.7])
NAMES = ("time", "gain", "risk")
KINDS = {
    "discounted": lambda seed: random_cmdp(seed, 9, n_costs=1, discount=0.8),
    "discount 1": ending_model,
    "horizon": lambda seed: ending_model(seed, horizon=5),
}


def world(kind="discounted", seed=0, *, share=0.6, mimic=False):
    """The budget lies that `share` of the way from the least cost to what the expert would spend.

    With `mimic`, a fourth feature is the cost, and has a true weight of zero.
    """
    cmdp, rng = KINDS[kind](seed), np.random.default_rng(seed)
    live = ~cmdp.terminal[:, None, None]
    features = (rng.normal(size=(9, 3, 3)) * 0.4 + [1, 0, 0]) * live
    costs = 2 * rng.random((9, 3, 1)) ** 2 * live
    cmdp = cmdp.replace(reward=features @ TRUTH, costs=costs, constraint_names=["wear"])
    cmdp = cmdp.unconstrained()
    least = -ca.solve(cmdp.replace(reward=-costs[..., 0]), None).expected_return
    free = ca.solve(cmdp, ca.Entropy()).expected_costs[0]
    cmdp = cmdp.replace(budgets=[least + share * (free - least)])
    if mimic:
        return cmdp, ca.LinearRewards(np.dstack([features, costs]), names=[*NAMES, "wear"])
    return cmdp, ca.LinearRewards(features, names=NAMES)


def log_of(cmdp, episodes, seed=0, regularizer=ca.Entropy()):
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    return ca.collect(env, ca.solve(cmdp, regularizer), episodes, seed=seed)
