"""Constrained IRL on Gymnasium's CliffWalking, with a budget on falls.

The walker dislikes steps and likes the view from the cliff's edge. It does not mind a fall beyond
the lost time, but must keep to a budget on falls. A fit that knows the budget recovers its tastes
and predicts what it would do without one. A fit that ignores the budget has to explain the
walker's caution by its tastes, and gets both wrong.
"""

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs

BUDGET = 0.1  # expected discounted falls
WEIGHTS = np.array([-1.0, 0.3])
ENTROPY = ca.Entropy(0.2)

env = gym.make("CliffWalkingSlippery-v1", max_episode_steps=200)
cmdp = cirl_envs.from_gymnasium(
    env,
    discount=0.95,
    cost=lambda state, action, next_state, reward: reward == -100,  # a fall shows only here
    budgets=[BUDGET],
    constraint_names=["falls"],
)
rows, columns = np.divmod(np.arange(cmdp.n_states), 12)
features = np.column_stack([~cmdp.terminal, (rows == 2) & (columns > 0) & (columns < 11)])
rewards = ca.LinearRewards(features, names=["step", "edge"])

truth = cmdp.replace(reward=features @ WEIGHTS)
expert = ca.solve(truth, ENTROPY)
demos = ca.collect(env, expert, episodes=300, seed=0)
print(f"Expert: {expert.expected_costs[0]:.3f} falls, each priced at {expert.multipliers[0]:.2f}")

free = cmdp.unconstrained()
fit = ca.fit_reward(cmdp, demos, rewards, ENTROPY, estimator="likelihood")
# This one warns that it explains the walks poorly.
naive = ca.fit_reward(free, demos, rewards, ENTROPY, estimator="likelihood")
print(f"\nTrue weights: {WEIGHTS}\n{ca.uncertainty(fit, cmdp, demos)}")
print(f"Ignoring the budget: {naive.weights.round(3)}")

falls = {
    "true": ca.solve(truth.unconstrained(), ENTROPY).expected_costs[0],
    "budget known": fit.solve(free).expected_costs[0],
    "budget ignored": naive.solve(free).expected_costs[0],
}
print("\nFalls if the budget were lifted")
for name, count in falls.items():
    print(f"  {name:15} {count:.3f}")
