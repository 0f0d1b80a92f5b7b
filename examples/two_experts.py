"""Two experts recover, up to a constant, a reward that neither reveals alone.

On the paper's grid, one expert is bound by the upper hazard and one by the lower. Each hides the
reward on its own hazard behind the price of its budget, and shows the reward on the other.
"""

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs  # noqa: F401

grid = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
truth = grid.reward[:, 0] + np.random.default_rng(0).normal(0, 0.1, grid.n_states)
rewards = ca.LinearRewards(ca.ready_features(grid, "states"))

models = [grid.replace(reward=truth, budgets=b) for b in ([0.02, np.inf], [np.inf, 0.02])]
first, second = (ca.Task(model, ca.solve(model, ca.Entropy(1.0)).occupancy) for model in models)

errors = []
for name, tasks in [("First", [first]), ("Second", [second]), ("Both", [first, second])]:
    fit = ca.fit_shared_reward(tasks, rewards)
    report = ca.identifiability(tasks, rewards)
    errors.append(ca.reward_distance(grid, fit.weights, truth, up_to="constant"))
    print(f"{name}: reward error {errors[-1]:.2g}, principal angle {report.principal_angle:.2g}")
    print(f"  {report}")
    print(f"  Without budgets: {ca.transferability(tasks, grid.unconstrained(), rewards)}\n")
