"""The speed of environments and rollouts: python benchmarks/environments.py [CASE ...]

The cases are `single`, `vector`, `collect` and `build`. Each figure is the best of three warm runs,
by the clock. Steps a second are compared with a loop over `gym.make("FrozenLake-v1")` with actions
drawn beforehand. One unit is the time of one SciPy product of the transition matrix with a vector.
"""

import sys
import time
from functools import partial

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs  # noqa: F401

GRIDS = {
    "PaperGrid": {"id": "cirl/PaperGrid-v0"},
    "CliffGrid (terminal cells)": {"id": "cirl/CliffGrid-v0"},
    "RandomGrid, 1,024 states": {"id": "cirl/RandomGrid-v0", "size": 32},
    "RandomGrid, 1,000,000 states": {"id": "cirl/RandomGrid-v0", "size": 1000},
}


def timed(work):
    """The least time of three calls after a first, and what the first returned."""
    result, times = work(), []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times), result


def loop_rate(env):
    actions = np.random.default_rng(0).integers(4, size=10_000).tolist()

    def work():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return len(actions) / timed(work)[0]


def vector_rate(envs):
    """Steps that only restart an environment do not count."""
    actions = np.random.default_rng(0).integers(4, size=(300, envs.num_envs))

    def work():
        envs.reset(seed=0)
        ends = [np.count_nonzero(np.logical_or(*envs.step(row)[2:4])) for row in actions]
        return actions.size - sum(ends[:-1])

    seconds, steps = timed(work)
    return steps / seconds


def collect_rate(env):
    """About ten million steps of the uniform policy, checks included."""
    policy = np.full((env.observation_space.n, 4), 0.25)
    episodes = int(1e7 / ca.collect(env, policy, 100, seed=0).lengths.mean())
    seconds, steps = timed(lambda: len(ca.collect(env, policy, episodes, seed=0).states))
    return steps / seconds


def compare(title, target, make, rate):
    lake = loop_rate(gym.make("FrozenLake-v1"))
    print(f"{title}: target {target}x FrozenLake's {lake:,.0f} steps a second")
    for name, options in GRIDS.items():
        steps = rate(make(**options))
        print(f"  {name:30}{steps / lake:8.1f}x {steps:14,.0f} steps a second", flush=True)


def build():
    seconds, env = timed(lambda: gym.make("cirl/RandomGrid-v0", size=1000))
    moves = env.unwrapped.cmdp.transitions
    unit, _ = timed(partial(moves.dot, np.ones(moves.shape[1])))
    print(
        f"Building the million-state grid: {seconds / unit:.0f} units (target 300), {seconds:.2f} s"
    )


CASES = {
    "single": partial(compare, "One environment", 1, gym.make, loop_rate),
    "vector": partial(
        compare, "1,024 environments", 50, partial(gym.make_vec, num_envs=1024), vector_rate
    ),
    "collect": partial(compare, "collect", 200, gym.make, collect_rate),
    "build": build,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
