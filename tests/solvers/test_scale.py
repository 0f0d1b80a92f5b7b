"""The fast paths against the plain ones, on grids and on models unlike grids."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from models import chain, dense_rows, no_locality, rows_to
from oracles import bundled, occupancy_of, random_cmdp, random_policy

import cirl_agents as ca
from cirl_agents.planning.advantages import advantage_gram
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.method import forced
from cirl_agents.planning.sketch import rough_gram
from cirl_envs import CMDP

pytestmark = pytest.mark.filterwarnings("ignore:.*(never to reach|demonstrations break)")

ENTROPY = ca.Entropy(0.1)
GRID = gym.make("cirl/RandomGrid-v0", size=20).unwrapped


def shuffled(cmdp):
    order = np.random.default_rng(0).permutation(cmdp.n_states)
    pairs = (order[:, None] * cmdp.n_actions + np.arange(cmdp.n_actions)).ravel()
    parts = {"reward": cmdp.reward[order], "costs": cmdp.costs[order], "budgets": cmdp.budgets}
    return CMDP(cmdp.transitions[pairs][:, order], cmdp.initial[order], cmdp.discount, **parts)


MODELS = {
    "grid": lambda: GRID.cmdp,
    "shuffled grid": lambda: shuffled(GRID.cmdp),
    "no locality": lambda: no_locality(300),
    "no locality, far-sighted": lambda: no_locality(300, 0.9999),
    "chain": lambda: chain(300),
    "dense rows": lambda: dense_rows(60, 30),
    "masks and an end": lambda: random_cmdp(1, n_states=200, awkward=True),
    "cliff": lambda: bundled("CliffGrid"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["direct", "iterative"])
def test_systems_agree_with_dense_algebra(name, kind):
    cmdp = MODELS[name]()
    policy = random_policy(cmdp, np.random.default_rng(0), 0.2)
    policy[cmdp.terminal] = 1 / cmdp.n_actions
    with forced(kind):
        found = ca.evaluate_policy(cmdp, policy).occupancy
    assert np.abs(found - occupancy_of(cmdp, policy)).sum() < 1e-13 / (1 - cmdp.discount)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "regularizer", [ENTROPY, ca.Entropy(0.01), ca.Tsallis(0.1), None], ids=repr
)
def test_solutions_agree(name, regularizer):
    cmdp = MODELS[name]()
    with forced("direct"):
        plain = ca.solve(cmdp, regularizer)
    with forced("iterative"):
        fast = ca.solve(cmdp, regularizer)
    assert fast.objective == pytest.approx(plain.objective, rel=1e-7)
    assert (fast.expected_costs <= cmdp.budgets + 1e-7).all()
    if regularizer is not None:
        assert np.abs(fast.occupancy - plain.occupancy).sum() < 1e-7


@pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])
@pytest.mark.parametrize("kind", ["terrains", "with a constant"])
def test_fits_agree(estimator, kind):
    cmdp = GRID.cmdp
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), ca.solve(cmdp, ENTROPY), 200, seed=0)
    features = GRID.features if kind == "terrains" else ca.ready_features(cmdp, "cells")
    fits = []
    for method in ("direct", "iterative"):
        with forced(method):
            fits.append(
                ca.fit_reward(cmdp, demos, ca.LinearRewards(features), ENTROPY, estimator=estimator)
            )
    assert fits[1].weights == pytest.approx(fits[0].weights, abs=1e-6)


def test_npg_runs_on_the_iterative_path():
    with forced("iterative"):
        found = ca.solve(GRID.cmdp, ENTROPY, solver=ca.NPG())
    assert np.abs(found.occupancy - ca.solve(GRID.cmdp, ENTROPY).occupancy).sum() < 1e-7


def test_rough_hessians_close_in_on_the_exact_one():
    cmdp = random_cmdp(1, n_states=200, awkward=True)
    found, features = ca.solve(cmdp, ENTROPY), np.random.default_rng(0).normal(size=(200, 3))
    with forced("iterative"):
        dynamics = Dynamics(cmdp)
        system = dynamics.system(found.policy)
    columns = Columns(dynamics, [features, cmdp.costs])
    arguments = columns, found.policy, system, found.occupancy, found.policy
    values = None
    for _ in range(3):
        rough, values = rough_gram(*arguments, values)
    assert rough == pytest.approx(advantage_gram(*arguments), abs=1e-5)


def test_a_stalled_iteration_falls_back_on_factors():
    # A slow walk on a line, with a rare jump that leaves the matrix no narrow band.
    size, random = 20_000, np.random.default_rng(0)
    steps = np.clip(np.arange(size)[:, None] + [-1, 1, 0], 0, size - 1)
    steps[::400, 2] = 0
    order = random.permutation(size)
    moves = rows_to(np.argsort(order)[steps[order]][:, None], np.array([1, 1, 1e-6]))
    cmdp = CMDP(moves, np.eye(1, size, 7)[0], 0.999999)
    occupancy = ca.evaluate_policy(cmdp, np.ones((size, 1))).occupancy.ravel()
    flow = occupancy - cmdp.discount * occupancy @ cmdp.transitions - 1e-6 * cmdp.initial
    assert np.abs(flow).sum() < 1e-13


def test_a_feature_for_each_state_needs_no_table(monkeypatch):
    cmdp = bundled("PaperGrid")
    expert = ca.solve(cmdp, ca.Entropy()).occupancy
    classes = [
        ca.LinearRewards(np.eye(36), ridge=1e-3),
        ca.LinearRewards(np.eye(36), bound=ca.L1Ball(0.5)),
    ]
    tabled = [ca.fit_reward(cmdp, expert, rewards) for rewards in classes]
    monkeypatch.setattr("cirl_agents.solvers.descent.dual.DENSE_PARAMETERS", 10)
    for rewards, expected in zip(classes, tabled, strict=True):
        assert ca.fit_reward(cmdp, expert, rewards).weights == pytest.approx(
            expected.weights, abs=1e-5
        )


def run_python(code, **environment):
    prelude = "import sys, gymnasium as gym, cirl_envs, cirl_agents as ca\n"
    command = [sys.executable, "-c", prelude + code]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_a_large_fit_is_right_with_any_number_of_threads():
    code = """
env = gym.make("cirl/RandomGrid-v0", size=185).unwrapped
expert = ca.solve(env.cmdp, ca.Entropy(0.1))
fit = ca.fit_reward(env.cmdp, expert.occupancy, ca.LinearRewards(env.features), ca.Entropy(0.1))
print(*(fit.weights - env.weights))
"""
    one, two = (np.array(run_python(code, NUMBA_NUM_THREADS=n).split(), float) for n in "12")
    assert np.abs(one).max() < 1e-8
    assert one == pytest.approx(two, abs=1e-14)


def test_small_models_load_no_compiler():
    code = """
ca.solve(gym.make("cirl/RandomGrid-v0", size=32).unwrapped.cmdp, ca.Entropy(0.1))
print("numba" in sys.modules)
"""
    assert run_python(code).strip() == "False"
