"""The speed of `solve` and `fit_reward`: python benchmarks/solvers.py [CASE ...]

Each case runs in its own process, warm. One unit is the time of one SciPy product of the transition
matrix with a vector. Every answer is checked from its policy, occupancy and multipliers alone.
"""

import resource
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import cvxpy as cp
import gymnasium as gym
import numpy as np
from models import chain, dense_rows, no_locality
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import bicgstab, splu
from scipy.special import logsumexp

import cirl_agents as ca
from cirl_agents.planning.linear import method

ENTROPY = ca.Entropy(0.1)


def timed(work, repeats=1):
    """The least time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        result, start = None, time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def random_grid(size, map_seed=0):
    return gym.make("cirl_envs:cirl/RandomGrid-v0", size=size, map_seed=map_seed).unwrapped


def residual(cmdp, found, weight, reward=None):
    """The largest of the summed flow error, the Bellman error and the budgets' gaps."""
    moves, discount, policy = cmdp.transitions, cmdp.discount, found.policy
    flat = found.occupancy.ravel()
    flow = found.occupancy.sum(axis=1) - discount * (flat @ moves) - (1 - discount) * cmdp.initial
    gaps = np.einsum("sa,sak->k", found.occupancy, cmdp.costs) / (1 - discount) - cmdp.budgets
    paid = (cmdp.reward if reward is None else reward) - cmdp.costs @ found.multipliers
    target = (policy * (paid - weight * np.log(policy))).sum(axis=1)
    mixing = sparse.kron(sparse.eye_array(cmdp.n_states), np.ones((1, cmdp.n_actions)), "csr")
    system = sparse.eye_array(cmdp.n_states) - discount * (mixing * policy.ravel()) @ moves
    if discount > 0.999:
        values = splu(system.tocsc()).solve(target)
    else:
        values = bicgstab(system, target, rtol=1e-13, maxiter=500)[0]
        while np.abs(change := target - system @ values).max() > 1e-12:
            values += change
    scores = paid + discount * (moves @ values).reshape(paid.shape)
    bellman = np.abs(weight * logsumexp(scores / weight, axis=1) - values).max()
    slackness = np.abs(gaps[found.multipliers > 0]).max(initial=0)
    return max(np.abs(flow).sum() / (1 - discount), bellman, gaps.max(initial=0), slackness)


def fit_residual(cmdp, fit, expert, weight):
    mismatch = (fit.occupancy - expert).sum(axis=1) @ fit.rewards.features
    error = np.abs(mismatch + fit.rewards.ridge * fit.weights).sum() / (1 - cmdp.discount)
    return max(error, residual(cmdp, fit, weight, fit.reward))


def flow_rows(cmdp):
    states = sparse.kron(sparse.eye_array(cmdp.n_states), np.ones((1, cmdp.n_actions)), "csr")
    return states, states - cmdp.discount * cmdp.transitions.T


def clarabel(cmdp, weight, features=None, expert=None):
    """The same problem through CVXPY, from the model to the status."""
    (states, flow), step = flow_rows(cmdp), 1 - cmdp.discount
    occupancy = cp.Variable(cmdp.allowed.size, nonneg=True)
    objective = -weight * cp.sum(cp.rel_entr(occupancy, (states.T @ states) @ occupancy))
    costs = cmdp.costs.reshape(occupancy.size, -1).T
    rules = [flow @ occupancy == step * cmdp.initial, costs @ occupancy <= step * cmdp.budgets]
    if features is None:
        objective += cmdp.reward.ravel() @ occupancy
    else:
        rules.append((features.T @ states) @ occupancy == features.T @ expert.sum(axis=1))
    problem = cp.Problem(cp.Maximize(objective), rules)
    try:
        problem.solve(cp.CLARABEL)
    except cp.SolverError:
        return "failed"
    return problem.status


def compare(name, ours, theirs, check, repeats):
    (fast, found), (slow, status) = timed(ours, repeats), timed(theirs, repeats)
    print(
        f"{name}: {1e3 * fast:.1f} ms, {slow / fast:.1f}× faster than Clarabel "
        f"({1e3 * slow:.0f} ms, {status}); residual {check(found):.0e}"
    )


def against_clarabel(name, cmdp, weight, features, repeats):
    regularizer = ca.Entropy(weight)
    expert = ca.solve(cmdp, regularizer).occupancy
    compare(
        f"{name}, solve",
        partial(ca.solve, cmdp, regularizer),
        partial(clarabel, cmdp, weight),
        partial(residual, cmdp, weight=weight),
        repeats,
    )
    compare(
        f"{name}, fit",
        lambda: ca.fit_reward(cmdp, expert, ca.LinearRewards(features), regularizer),
        partial(clarabel, cmdp, weight, features, expert),
        partial(fit_residual, cmdp, expert=expert, weight=weight),
        repeats,
    )


def small():
    grid, env = gym.make("cirl_envs:cirl/PaperGrid-v0").unwrapped.cmdp, random_grid(32)
    against_clarabel("Paper's grid", grid, 1.0, ca.ready_features(grid, "boundary").values, 20)
    against_clarabel("1,024 states", env.cmdp, 0.1, env.features, 5)


def large(size):
    warm = random_grid(80)
    ca.fit_reward(
        warm.cmdp, ca.solve(warm.cmdp, ENTROPY).occupancy, ca.LinearRewards(warm.features), ENTROPY
    )
    env = random_grid(size)
    cmdp, rewards = env.cmdp, ca.LinearRewards(env.features)
    unit, _ = timed(partial(cmdp.transitions.dot, np.ones(cmdp.n_states)), 20)
    solving, expert = timed(partial(ca.solve, cmdp, ENTROPY))
    fitting, fit = timed(partial(ca.fit_reward, cmdp, expert.occupancy, rewards, ENTROPY))
    print(f"{cmdp.n_states:,} states: one unit is {1e3 * unit:.2f} ms; peak {peak_memory()}")
    errors = residual(cmdp, expert, 0.1), fit_residual(cmdp, fit, expert.occupancy, 0.1)
    for name, seconds, error in zip(("solve", "fit"), (solving, fitting), errors, strict=True):
        print(f"  {name}: {seconds:.1f} s, {seconds / unit:,.0f} units; residual {error:.0e}")


def many_features():
    cmdp = random_grid(100).cmdp
    expert = ca.solve(cmdp, ENTROPY).occupancy
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "states"), ridge=1e-4)
    seconds, fit = timed(partial(ca.fit_reward, cmdp, expert, rewards, ENTROPY))
    print(
        f"10,000 states and features: {seconds:.1f} s, peak {peak_memory()}; "
        f"residual {fit_residual(cmdp, fit, expert, 0.1):.0e}"
    )


def linear_program():
    ca.solve(random_grid(80).cmdp, ENTROPY)
    cmdp = random_grid(100).cmdp
    fast, found = timed(partial(ca.solve, cmdp, None))
    costs = cmdp.costs.reshape(cmdp.allowed.size, -1).T
    rows = {"A_ub": costs, "b_ub": cmdp.budgets, "A_eq": flow_rows(cmdp)[1], "b_eq": cmdp.initial}
    slow, whole = timed(partial(linprog, -cmdp.reward.ravel(), **rows, options={"time_limit": 120}))
    outcome = (
        f"returns differ by {abs(found.objective + whole.fun):.0e}"
        if whole.success
        else "unfinished"
    )
    print(
        f"10,000 states, no regularizer: {fast:.1f} s, {slow / fast:.0f}× faster than HiGHS "
        f"({slow:.0f} s, {outcome}); gap {found.residuals['gap']:.0e}"
    )


def other_shapes():
    ca.solve(random_grid(80).cmdp, ENTROPY)
    for name, cmdp in (
        ("No locality, 2,000 states", no_locality(2_000)),
        ("No locality, 100,000 states", no_locality(100_000)),
        ("Chain, 100,000 states, discount 0.9999", chain(100_000)),
        ("Dense rows, 1,000 states, 30 actions", dense_rows(1_000, 30)),
    ):
        seconds, found = timed(partial(ca.solve, cmdp, ENTROPY), 2)
        line = f"{name}: {seconds:.2f} s; residual {residual(cmdp, found, 0.1):.0e}"
        print(line, flush=True)
        for kind in ("direct", "iterative"):
            if kind == "direct" and name == "No locality, 100,000 states":
                continue  # its factors would take 80 GB
            with method.forced(kind):
                print(f"  {kind}: {within_a_minute(cmdp)}")


def within_a_minute(cmdp):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(60)
    try:
        return f"{timed(partial(ca.solve, cmdp, ENTROPY))[0]:.2f} s"
    except (KeyboardInterrupt, ca.ConvergenceError):
        return "no answer in a minute"
    finally:
        signal.alarm(0)


CASES = {
    "small": small,
    "100k": partial(large, 317),
    "million": partial(large, 1000),
    "features": many_features,
    "lp": linear_program,
    "shapes": other_shapes,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) == 2:
        CASES[sys.argv[1]]()
    else:
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
