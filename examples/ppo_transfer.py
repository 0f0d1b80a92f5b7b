"""From an expert's rollouts to PPO on another map: python examples/ppo_transfer.py [STEPS]

The reward is learned on the paper's grid. Then the hazards move, and PPO trains under budgets on
the learned reward, never seeing the true one. The score is exact, and by the true reward. Needs
the extra `sb3`.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym

import cirl_agents as ca
import cirl_envs
from cirl_envs.wrappers import LearnedReward

CHANGED = '''
discount = 0.9
slip = 0.1
map = """
...a.G
...a..
......
......
.bbb..
...G..
"""

[cells]
"." = { start = true }
G = { reward = 0.5, absorbing = true, start = true }
a = { costs = { upper = 1.0 } }
b = { costs = { lower = 1.0 } }

[budgets]
upper = 0.05
lower = 0.05
'''

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("steps", type=int, nargs="?", default=500_000)
steps = parser.parse_args().steps

env = gym.make("cirl/PaperGrid-v0")
cmdp = env.unwrapped.cmdp
expert = ca.solve(cmdp, ca.Entropy(1.0))
demos = ca.collect(env, expert, episodes=10_000, seed=0)
features = ca.ready_features(cmdp, "boundary")
fit = ca.fit_reward(cmdp, demos, ca.LinearRewards(features, bound=ca.L1Ball(1.0)))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "changed.toml")
    path.write_text(CHANGED)
    changed = cirl_envs.load_cmdp(path)
reward = ca.ready_features(changed, "boundary").values @ fit.weights

agent = ca.train_ppo(
    LearnedReward(gym.make_vec("cirl/Tabular-v0", 256, cmdp=changed), reward),
    budgets=changed.budgets,
    discount=changed.discount,
    steps=steps,
)

grades = {
    "PPO on the learned reward": ca.grade(changed, agent),
    "The expert's old policy": ca.grade(changed, expert),
}
print(f"On the changed map, with budgets {changed.budgets}:")
for name, grade in grades.items():
    broken = ", ".join(grade.broken_budgets) or "none"
    print(
        f"  {name:26} {grade.share_of_optimum:6.1%} of the optimal return, "
        f"costs {grade.expected_costs.round(3)}, budgets broken: {broken}"
    )
