"""The processor time of a frontier of 50 points, in cold solves of the same model.

    python benchmarks/frontier.py [--sizes 32 100] [--seeds 21 22 23] [--weight 1.0]
    python benchmarks/frontier.py --coverage 100

A cold solve is `solve` under the model's own budgets. Each cost of each model is one case, and each
time is the least of a few runs. A weight of 0 is no regularizer.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import cirl_agents as ca

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from worlds import KINDS, log_of, world


def seconds(call):
    times = []
    while len(times) < 3 or (len(times) < 7 and sum(times) < 0.5):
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


def coverage(replications, seed):
    """How often the band holds the expert's own gain, at budgets on each side of the stated one."""
    for name, options in {**{x: {"kind": x} for x in KINDS}, "hidden": {"mimic": True}}.items():
        (cmdp, rewards), hits = world(seed=seed, **options), []
        stated = ca.solve(cmdp, ca.Entropy()).expected_return
        for number in range(replications):
            demos = log_of(cmdp, 100 if cmdp.discount < 1 else 2000, 1000 * seed + number)
            fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
            rows = ca.frontier(fit, ca.Task(cmdp, demos), points=8, band=2).table.dropna()
            plans = (ca.solve(cmdp.replace(budgets=[x]), ca.Entropy()) for x in rows["budget"])
            truth = np.array([plan.expected_return for plan in plans]) - stated
            hits += [*((rows["low"] <= truth) & (truth <= rows["high"]))]
        print(f"{name}: {np.mean(hits):.1%} of {len(hits)} intervals hold", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="*", default=[32, 100])
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--weight", type=float, default=1.0)
    parser.add_argument("--costs", type=int, default=2, help="of each model, at most")
    parser.add_argument("--coverage", type=int, metavar="LOGS", help="test the band instead")
    asked = parser.parse_args()
    if asked.coverage:
        warnings.simplefilter("ignore", ca.CirlWarning)
        sys.exit(coverage(asked.coverage, asked.seeds[0]))
    regularizer = ca.Entropy(asked.weight) if asked.weight else None
    bundled = sorted(x for x in gym.registry if x.startswith("cirl/") and x.endswith("Grid-v0"))
    ca.frontier(gym.make(bundled[0]).unwrapped.cmdp, points=2)  # This pays for the imports.
    for name in (x for x in bundled if "Random" not in x):
        report(name, [gym.make(name).unwrapped.cmdp], regularizer, asked.costs)
    for size in asked.sizes:
        maps = (gym.make("cirl/RandomGrid-v0", size=size, map_seed=x) for x in asked.seeds)
        report(f"RandomGrid {size}", (x.unwrapped.cmdp for x in maps), regularizer, asked.costs)
