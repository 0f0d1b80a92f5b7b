"""How often an agent takes an action with a huge penalty: python benchmarks/penalties.py

There are two states, which follow each other at random. One action pays nothing, one pays 1 or 2
under a budget, and the third has a penalty of 1,000. Every agent has its default settings.
"""

import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_envs import CMDP

REWARD, COSTS = [[0, 1, -1000], [0, 2, -1000]], np.tile([[0], [1], [0]], (2, 1, 1))
MODEL = CMDP(np.full((2, 3, 2), 0.5), [1, 0], 0.9, reward=REWARD, costs=COSTS, budgets=[3])

if __name__ == "__main__":
    print("Penalties in a million steps")
    for seed in (100, 101, 102):
        options = {"budgets": MODEL.budgets, "discount": MODEL.discount, "seed": seed}
        ppo, npg = (train(MODEL, **options) for train in (ca.train_ppo, ca.train_sampled_npg))
        envs = gym.make_vec("cirl/Tabular-v0", 256, cmdp=MODEL)
        network = ca.train_ppo(gym.wrappers.vector.FlattenObservation(envs), **options)
        actions, _ = network.predict(np.tile(np.eye(2), (500_000, 1)))
        print(
            f"  seed {seed}: PPO's table {1e6 * ppo.policy[:, 2].mean():.2g}, sampled NPG "
            f"{1e6 * npg.policy[:, 2].mean():.2g}, PPO's network {np.sum(actions == 2)}",
            flush=True,
        )
