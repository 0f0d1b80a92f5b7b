"""The speed of routes and of horizons: python benchmarks/episodes.py [CASE ...]

Each case runs in its own process. A fit is timed from its three tables to its standard errors, and
is held against `route_baseline`. `--seed` picks the city and its trips, or the map.
"""

import argparse
import resource
import runpy
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import route_baseline

import cirl_agents as ca
from cirl_envs import load_network

CITY = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "city.py"))
TRUTH = CITY["TRUE_WEIGHTS"]


def timed(work, repeats=1):
    """The least time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def tables(side, n_trips, n_destinations, seed):
    links, turns, _ = CITY["city"](side, seed)
    return links, turns, CITY["drive"](links, turns, TRUTH, n_trips, n_destinations, seed)


def fit(links, turns, trips, features=tuple(TRUTH), pooled_budgets=None):
    tasks = ca.route_tasks(load_network(links, turns), trips, features, ["residential"])
    options = {"estimator": "likelihood", "pooled_budgets": pooled_budgets}
    return ca.fit_shared_reward(tasks, tasks.rewards, **options)


def beside_baseline(data, found, seconds, repeats=1):
    other_seconds, other = timed(lambda: route_baseline.fit(*data, list(TRUTH)), repeats)
    weights = np.abs(found.weights - other.weights).max()
    errors = np.abs(found.standard_errors / other.standard_errors - 1).max()
    print(
        f"{len(data[0]):,} links: {seconds:.2f} s, the baseline {other_seconds:.2f} s "
        f"({other_seconds / seconds:.1f} times); weights within {weights:.0e}, and standard errors "
        f"within {errors:.0e} of their size"
    )


def town(seed):
    data = tables(14, 1_000, 300, seed)
    seconds, found = timed(lambda: fit(*data), 5)
    beside_baseline(data, found, seconds, 5)


def city(seed):
    """The budget is what the logged trips spent. It binds, since no feature charges that cost."""
    fit(*tables(30, 1_000, 1_000, seed))  # This loads the compiled loops.
    data = tables(103, 20_000, 500, seed)
    seconds, found = timed(lambda: fit(*data))
    others = [name for name in TRUTH if name != "residential"]
    budget = {"residential": round(found.expected_costs[0], 1)}
    slower, pooled = timed(lambda: fit(*data, others, budget))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"With a pooled budget at a price of {pooled.multipliers[0]:.3f}: {slower:.2f} s "
        f"({slower / seconds:.1f} times); {peak:.2f} GB at most"
    )
    beside_baseline(data, found, seconds)


def backward_pass(cmdp, weight):
    """Soft backward induction in plain NumPy: the policy of each step, and the first's values."""
    values, policy = np.zeros(cmdp.n_states), np.empty((cmdp.horizon, *cmdp.allowed.shape))
    for step in reversed(range(cmdp.horizon)):
        scores = (cmdp.reward + (cmdp.transitions @ values).reshape(cmdp.reward.shape)) / weight
        top = scores.max(axis=1, keepdims=True)
        total = (odds := np.exp(scores - top)).sum(axis=1, keepdims=True)
        policy[step], values = odds / total, weight * (top + np.log(total))[:, 0]
    return policy, values


def horizon(seed):
    grid = gym.make("cirl_envs:cirl/RandomGrid-v0", size=100, map_seed=seed).unwrapped.cmdp
    free, entropy = grid.replace(discount=1.0, horizon=100).unconstrained(), ca.Entropy(0.1)
    half = ca.solve(free, entropy).expected_costs[0] / 2
    cmdp = free.replace(budgets={free.constraint_names[0]: half})
    unit, _ = timed(lambda: backward_pass(free, entropy.weight), 5)
    seconds, plan = timed(lambda: ca.solve(cmdp, entropy), 3)
    priced = free.replace(reward=free.reward - free.costs @ plan.multipliers)
    gap = np.abs(backward_pass(priced, entropy.weight)[0] - plan.policy).max()
    print(
        f"10,000 states at horizon 100: {seconds:.2f} s, or {seconds / unit:.0f} passes, at a "
        f"price of {plan.multipliers[0]:.3f}; a pass at that price agrees to {gap:.0e}"
    )


def coverage(seed):
    """Of 95% intervals on the small city, over 200 sets of trips."""
    links, turns, _ = CITY["city"](14, seed)
    network, hits, rejected = load_network(links, turns), [], 0
    for number in range(200):
        trips = CITY["drive"](links, turns, TRUTH, 1_000, 300, 1_000 + number)
        tasks = ca.route_tasks(network, trips, list(TRUTH), ["residential"])
        with warnings.catch_warnings(action="ignore", category=ca.FitWarning):
            found = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
        low, high = ca.uncertainty(found, tasks).intervals.T
        hits.append((low <= [*TRUTH.values()]) & (high >= [*TRUTH.values()]))
        rejected += found.agreement.rejected
    print(
        f"Intervals hold the truth in {np.mean(hits):.1%}, and for the worst weight in "
        f"{np.mean(hits, axis=0).min():.1%}; the test of fit rejects {rejected} of 200"
    )


CASES = {case.__name__: case for case in (town, city, horizon, coverage)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    if len(asked.cases) == 1:
        CASES[asked.cases[0]](asked.seed)
    else:
        for name in asked.cases or CASES:
            subprocess.run([sys.executable, __file__, name, f"--seed={asked.seed}"], check=True)
