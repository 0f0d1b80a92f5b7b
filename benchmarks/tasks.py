"""One shared fit to 500 small models: python benchmarks/tasks.py [--help]

Each fit runs in its own process, after a smaller one has warmed it. With --against, another
checkout of cirl takes turns with this one, so that both meet the same load on the machine.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings
from os import environ
from pathlib import Path

import numpy as np
from models import grid_tasks, route_tasks

import cirl_agents as ca

ENTROPY = {"grids": 0.1, "ring": 1.0}


def one_fit(kind, estimator, seed):
    """Print the seconds, the processor's seconds, the peak in GB, and the weights."""
    warnings.simplefilter("ignore")
    tasks = grid_tasks(500, seed) if kind == "grids" else route_tasks(500)
    rewards, regularizer = ca.LinearRewards(tasks[0].features), ca.Entropy(ENTROPY[kind])
    ca.fit_shared_reward(tasks[:60], rewards, regularizer)
    start = np.array([time.perf_counter(), time.process_time()])
    fit = ca.fit_shared_reward(tasks, rewards, regularizer, estimator=estimator)
    taken = [time.perf_counter(), time.process_time()] - start
    print(*taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, *fit.weights)


def measured(checkout, asked, seed):
    """What `one_fit` prints there, or None if it is stopped."""
    command = [sys.executable, __file__, "--one", "--seeds", str(seed)]
    command += ["--kind", asked.kind, "--estimator", asked.estimator]
    try:
        printed = subprocess.check_output(
            command, env=environ | {"PYTHONPATH": str(checkout)}, timeout=asked.limit
        )
    except subprocess.TimeoutExpired:
        return None
    return np.array(printed.split(), float)


def compare(asked):
    checkouts = [Path(__file__).parents[1], *filter(None, [asked.against])]
    for seed in asked.seeds:
        turns = [[measured(x, asked, seed) for x in checkouts] for _ in range(asked.repeats)]
        own, *others = (
            None if any(x is None for x in runs) else np.median(runs, axis=0)
            for runs in zip(*turns, strict=True)
        )
        line = f"seed {seed}: {own[0]:.1f} s on {own[1] / own[0]:.1f} cores, peak {own[2]:.2f} GB"
        for other in others:
            if other is None:
                line += f"; the other was stopped after {asked.limit} s"
            else:
                line += f"; the other {other[0]:.1f} s, {other[0] / own[0]:.1f} times as long"
                line += f", with weights within {np.abs(other - own)[3:].max():.0e}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kind", choices=[*ENTROPY], default="grids")
    parser.add_argument("--estimator", choices=["occupancy", "likelihood"], default="occupancy")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--repeats", type=int, default=3, help="of which the median counts")
    parser.add_argument("--against", type=Path, help="a checkout of another version")
    parser.add_argument("--limit", type=int, default=600, help="seconds for one process")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    one_fit(asked.kind, asked.estimator, *asked.seeds) if asked.one else compare(asked)
