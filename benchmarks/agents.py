"""How near the model-free agents come to the optimum: python benchmarks/agents.py [--help]

Every agent has its default settings, and the policy that it returns is evaluated exactly. A seed
is on target with at least 97% of the optimal return and at most 1.1 times each budget. The other
columns give the median and range over the seeds; the time is processor time, without imports.
"""

import argparse
import time

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs  # noqa: F401

MAPS = {"PaperGrid": {"budgets": [0.05, 0.05]}, "WindyGrid": {}, "CliffGrid": {}, "RoomsGrid": {}}
AGENTS = {  # the learner, and whether it is told the budgets
    "ppo": ("train_ppo", True),
    "ppo-unconstrained": ("train_ppo", False),
    "sampled-npg": ("train_sampled_npg", True),
}


def spread(values, digits):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def row(name, agent, seeds):
    env_id = f"cirl/{name}-v0"
    cmdp = gym.make(env_id, **MAPS[name]).unwrapped.cmdp
    train, told = getattr(ca, AGENTS[agent][0]), AGENTS[agent][1]
    budgets = (cmdp if told else cmdp.unconstrained()).budgets
    shares, ratios, times, broken = [], [], [], 0
    for seed in seeds:
        start = time.process_time()
        learned = train(env_id, budgets=budgets, discount=cmdp.discount, seed=seed)
        times.append(time.process_time() - start)
        grade = ca.grade(cmdp, learned)
        shares.append(100 * grade.share_of_optimum)
        ratios.append(max(grade.expected_costs / cmdp.budgets))
        broken += bool(grade.broken_budgets)
    met = sum(share >= 97 and ratio <= 1.1 for share, ratio in zip(shares, ratios, strict=True))
    cells = [name, agent, f"{learned.steps:,}", spread(shares, 1), spread(ratios, 2)]
    return [*cells, f"{broken}/{len(seeds)}", f"{met}/{len(seeds)}", f"{np.median(times):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    options = parser.parse_args()
    print(
        "| Map | Agent | Steps | Return, % of optimum | Worst cost / budget | Over a budget "
        "| On target | Seconds |\n" + "|---" * 8 + "|"
    )
    for name in options.maps:
        for agent in options.agents:
            print("|", " | ".join(row(name, agent, options.seeds)), "|", flush=True)


if __name__ == "__main__":
    main()
