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
import cirl_envs
from cirl_envs.wrappers import AddCosts


def grid(name, **options):
    return gym.make(f"cirl/{name}-v0", **options).unwrapped.cmdp


def taxi_cost(states, _=None):
    """Each step in one cell on the way to a stand costs 1. The best routes spend 0.54 there."""
    return 1.0 * (states // 20 == 3 * 5 + 3)


def taxi():
    cmdp = cirl_envs.from_gymnasium(gym.make("Taxi-v4"), 0.99)
    return cmdp.replace(costs=taxi_cost(np.arange(cmdp.n_states))[:, None], budgets=[0.25])


def binding(cmdp):
    """Budgets halfway between what the optimum spends with none, and under a high price."""
    free = cmdp.unconstrained()
    careful = free.replace(reward=free.reward - 100 * free.costs.sum(axis=2))
    return cmdp.replace(budgets=sum(ca.solve(x, None).expected_costs for x in (free, careful)) / 2)


def random_grid():
    """Four budgets: what the optimum under a price of 1 on every cost spends, plus a tenth."""
    cmdp = grid("RandomGrid", size=10, map_seed=8).unconstrained()
    careful = ca.solve(cmdp.replace(reward=cmdp.reward - cmdp.costs.sum(axis=2)), None)
    return cmdp.replace(budgets=1.1 * careful.expected_costs)


MAPS = {
    "PaperGrid": lambda: grid("PaperGrid", budgets=[0.05, 0.05]),
    "WindyGrid": lambda: grid("WindyGrid"),
    "CliffGrid": lambda: grid("CliffGrid"),
    "RoomsGrid": lambda: grid("RoomsGrid"),
    "Taxi": taxi,
    "RandomGrid": random_grid,
    "Taxi itself": taxi,
    "Taxi, discount 1": lambda: binding(taxi().replace(discount=1.0)),
    "PaperGrid, horizon 20": lambda: binding(grid("PaperGrid").replace(discount=1.0, horizon=20)),
    "WindyGrid, horizon 30": lambda: binding(grid("WindyGrid").replace(discount=1.0, horizon=30)),
}
STEPPED = {"Taxi itself": lambda: AddCosts(gym.make("Taxi-v4"), taxi_cost)}  # not from the model
AGENTS = {"ppo": "train_ppo", "sampled-npg": "train_sampled_npg"}


def spread(values, digits):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def row(name, agent, seeds, confidence):
    cmdp, train = MAPS[name](), getattr(ca, AGENTS[agent])
    options = {"budgets": cmdp.budgets, "discount": cmdp.discount, "confidence": confidence}
    shares, ratios, times, broken = [], [], [], 0
    for seed in seeds:
        start = time.process_time()
        learned = train(STEPPED.get(name, cmdp), **options, seed=seed)
        times.append(time.process_time() - start)
        grade = ca.grade(cmdp, learned)
        shares.append(100 * grade.share_of_optimum)
        ratios.append(max(grade.expected_costs / cmdp.budgets))
        broken += bool(grade.broken_budgets)
    met = sum(share >= 97 and ratio <= 1.1 for share, ratio in zip(shares, ratios, strict=True))
    cells = [name, agent, spread(shares, 1), spread(ratios, 2)]
    return [*cells, f"{broken}/{len(seeds)}", f"{met}/{len(seeds)}", f"{np.median(times):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(100, 110)))
    parser.add_argument("--confidence", type=float)
    options = parser.parse_args()
    print(
        "| Map | Agent | Return, % of optimum | Worst cost / budget | Over a budget "
        "| On target | Seconds |\n" + "|---" * 7 + "|"
    )
    for name in options.maps:
        for agent in options.agents:
            print(
                "|",
                " | ".join(row(name, agent, options.seeds, options.confidence)),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
