"""Solves, fits to a log and verdicts on large maps: python benchmarks/sampled_fits.py [--help]

Each map runs in its own process, warm. One unit is the least time of 20 SciPy products with its
transition matrix, before the work or after. The solve and both fits are checked independently.
"""

import argparse
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from solvers import ENTROPY, random_grid, residual, timed

import cirl_agents as ca

ESTIMATORS = "occupancy", "likelihood"


def on_a_map(size, seed, check):
    """The unit in seconds, the peak GB before the verdict, the worst residual, and each time."""
    warnings.simplefilter("ignore", ca.CirlWarning)
    env = random_grid(size, seed)
    cmdp, rewards, times = env.cmdp, ca.LinearRewards(env.features), {}
    product = partial(cmdp.transitions.dot, np.ones(cmdp.n_states))
    unit = timed(product, 20)[0]
    times["solve"], expert = timed(partial(ca.solve, cmdp, ENTROPY))
    demos, fits = ca.collect(env, expert, 2000, seed=0, max_steps=1400), {}
    for name in ESTIMATORS:
        fit = partial(ca.fit_reward, cmdp, demos, rewards, ENTROPY, estimator=name)
        times[name], fits[name] = timed(fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    verdict = partial(ca.identifiability, cmdp, rewards, expert=fits["occupancy"])
    times["identifiability"], _ = timed(verdict)
    results = [(expert, None), *((fit, fit.reward) for fit in fits.values())] if check else []
    error = max((residual(cmdp, found, 0.1, reward) for found, reward in results), default=np.nan)
    return min(unit, timed(product, 20)[0]), peak, error, times


def maps(size, seeds, check):
    units = []
    for seed in seeds:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(on_a_map, 150, 0, False).result()
            unit, peak, error, times = process.submit(on_a_map, size, seed, check).result()
        units.append([seconds / unit for seconds in times.values()])
        each = ", ".join(f"{name} {x:.1f} s ({x / unit:,.0f})" for name, x in times.items())
        print(f"seed {seed}: unit {1e3 * unit:.2f} ms, {each}; {peak:.2f} GB, residual {error:.0e}")
    for name, column in zip(times, np.transpose(units), strict=True):
        print(
            f"{size**2:,} states, {name}: median {np.median(column):,.0f}, worst {max(column):,.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="*", default=[317, 1000], help="of a map's side")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--no-check", action="store_true")
    asked = parser.parse_args()
    warnings.simplefilter("ignore", ca.CirlWarning)
    for side in asked.sizes:
        maps(side, asked.seeds, not asked.no_check)
