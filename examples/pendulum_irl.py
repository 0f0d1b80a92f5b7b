"""From an SB3 expert on the pendulum to a retrained agent: python examples/pendulum_irl.py

The expert swings up under a budget on speed. Its reward is learned from its episodes alone, and a
new agent trains on that reward with four times the budget. It takes about five minutes, needs the
extra `sb3`, and draws both agents' episodes.
"""

import argparse

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env

import cirl_agents as ca
from cirl_envs.wrappers import LearnedReward

NAME = "cirl/Pendulum-v0"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="pendulum.png")
parser.add_argument("--steps", type=int, default=1_500_000, help="of each of the three trainings")
asked = parser.parse_args()

envs = gym.make_vec(NAME, 256)
copies = make_vec_env(lambda: gym.make(NAME), 32, seed=0)
expert = ca.LagrangianPPO(
    "MlpPolicy",
    copies,
    budgets=envs.budgets,
    gamma=envs.discount,
    n_steps=228,
    batch_size=456,
    n_epochs=5,
    learning_rate=1e-3,
    integral_gain=0.05,
    seed=0,
).learn(asked.steps)
demos = ca.collect(envs, expert, 500, seed=0)


def sums(log):
    """The mean discounted return under the true reward, and the cost."""
    weights = envs.discount**log.times / len(log)
    return weights @ log.rewards, weights @ log.costs[:, 0]


def features(observations, actions):
    """The height and the effort. Few features suit an expert who hardly varies."""
    return np.column_stack([observations[:, 0], actions[:, 0] ** 2])


# The expert is one iterate, which spends a little more or less than it was told to.
spent = sums(demos)[1]
options = {"discount": envs.discount, "steps": asked.steps}
fit = ca.train_irl(NAME, demos, features, budgets=[spent], names=["height", "effort"], **options)
print(fit)
agent = ca.train_ppo(LearnedReward(envs, fit.reward), budgets=[4 * spent], **options)

logs = {
    "The expert": demos,
    "Retrained with four times the budget": ca.collect(envs, agent, 500, seed=1),
}
figure = Figure((9, 3.6), layout="constrained")
for (title, log), panel in zip(logs.items(), figure.subplots(1, 2, sharey=True), strict=True):
    for episode in log[:20]:
        cosines, sines, _ = episode.states[:100].T
        panel.plot(np.degrees(np.abs(np.arctan2(sines, cosines))), color="#22304a", linewidth=0.6)
    panel.set(xlabel="step", title="{}\ntrue return {:.0f}, cost {:.1f}".format(title, *sums(log)))
    print(panel.get_title().replace("\n", ": "))
figure.axes[0].set(ylabel="degrees from upright", yticks=range(0, 181, 45))
figure.savefig(asked.picture, dpi=90)
