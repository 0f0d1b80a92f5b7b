"""The speed of identifiability and transfer: python benchmarks/verdicts.py

Each figure is the processor time of one call on `cirl/RandomGrid-v0`, after a smaller map has
warmed it. Set NUMBA_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 to keep it to one core.
"""

import time
from functools import partial

from solvers import ENTROPY, peak_memory, random_grid

import cirl_agents as ca


def seconds(size, kind):
    cmdp = random_grid(size).cmdp
    free, reward = cmdp.unconstrained(), cmdp.reward
    rewards = ca.LinearRewards(ca.ready_features(cmdp, kind))
    expert = ca.solve(cmdp, ENTROPY).occupancy
    identify = partial(ca.identifiability, cmdp, rewards, ENTROPY)
    calls = {
        "identifiability": identify,
        "the same with an exact expert": partial(identify, expert=expert),
        "transferability": partial(ca.transferability, cmdp, free, rewards, ENTROPY),
        "explains": partial(ca.explains, cmdp, expert, reward, ENTROPY),
        "reward_distance": partial(ca.reward_distance, cmdp, reward, -reward, up_to="costs"),
    }
    times = {}
    for name, call in calls.items():
        start = time.process_time()
        call()
        times[name] = time.process_time() - start
    return times


if __name__ == "__main__":
    seconds(80, "cells")
    for size, kind in ((15, "state-actions"), (25, "states"), (40, "states"), (317, "cells")):
        times = seconds(size, kind)
        print(f'{size**2:,} states, "{kind}" features; peak so far {peak_memory()}')
        for name, taken in times.items():
            print(f"  {name}: {taken:.2f} s", flush=True)
