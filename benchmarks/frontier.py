"""The processor time of a frontier of 50 points, in cold solves of the same model.

    python benchmarks/frontier.py [--sizes 32 100] [--seeds 0 1 2] [--weight 1.0]

A cold solve is `solve` under the model's own budgets. Each cost of each model is one case, and each
time is the least of a few runs. A weight of 0 is no regularizer.
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs  # noqa: F401


def seconds(call):
    times = []
    while len(times) < 5 and sum(times) < 0.5:
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return min(times)


def report(name, models, regularizer, most_costs):
    ratios, times = [], []
    for cmdp in models:
        ca.solve(cmdp, regularizer)  # A large model's first solve loads compiled code.
        cold = seconds(partial(ca.solve, cmdp, regularizer))
        for cost in cmdp.constraint_names[:most_costs]:
            times.append(seconds(partial(ca.frontier, cmdp, cost, regularizer)))
            ratios.append(times[-1] / cold)
    print(
        f"{name}: {len(ratios)} cases, median {np.median(ratios):.1f} cold solves, worst "
        f"{max(ratios):.1f} ({np.median(times):.2f} s)",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="*", default=[32, 100])
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--weight", type=float, default=1.0)
    parser.add_argument("--costs", type=int, default=2, help="of each model, at most")
    asked = parser.parse_args()
    regularizer = ca.Entropy(asked.weight) if asked.weight else None
    bundled = sorted(x for x in gym.registry if x.startswith("cirl/") and x.endswith("Grid-v0"))
    ca.frontier(gym.make(bundled[0]).unwrapped.cmdp, points=2)  # This pays for the imports.
    for name in (x for x in bundled if "Random" not in x):
        report(name, [gym.make(name).unwrapped.cmdp], regularizer, asked.costs)
    for size in asked.sizes:
        maps = (gym.make("cirl/RandomGrid-v0", size=size, map_seed=x) for x in asked.seeds)
        report(f"RandomGrid {size}", (x.unwrapped.cmdp for x in maps), regularizer, asked.costs)
