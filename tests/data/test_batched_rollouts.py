"""Episodes drawn together from the model, against exact values and the environment's own steps."""

import os
import subprocess
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from oracles import dense_transitions, occupancy_of, random_cmdp
from scipy import sparse

import cirl_agents as ca
from cirl_agents.data import demonstrations
from cirl_agents.data.rollouts import walks
from cirl_envs import CMDP
from cirl_envs.environment import TabularEnv
from cirl_envs.sampling import RowSampler

UNIFORM = np.full((36, 4), 0.25)


@pytest.fixture(params=[np.inf, 0], ids=["numpy", "compiled"])
def path(request, monkeypatch):
    monkeypatch.setattr(walks.Walk, "allowance", request.param)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [7, 37])
def test_rows_of_any_length_split_the_unit_interval_by_their_probabilities(width, form):
    rng = np.random.default_rng(0)
    table = rng.random((40, width)) * (rng.random((40, width)) < np.linspace(0, 1, 40)[:, None])
    table[:, 5] += 0.1
    table /= table.sum(axis=1, keepdims=True)
    table[7] = 0
    rows, uniforms = rng.choice(np.delete(np.arange(40), 7), 5000), rng.random(5000)
    expected = (table.cumsum(axis=1)[rows] <= uniforms[:, None]).sum(axis=1)
    sampler = RowSampler.of(form(table))
    assert (sampler.draw(rows, uniforms) == expected).all()
    for edge in (0.0, np.nextafter(1, 0)):
        assert (table[rows, sampler.draw(rows, np.full(5000, edge))] > 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_episodes_follow_the_model(seed, path):
    cmdp = random_cmdp(seed, awkward=True)
    policy = cmdp.allowed * np.random.default_rng(seed).random(cmdp.allowed.shape)
    policy /= policy.sum(axis=1, keepdims=True)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    demos, same = (ca.collect(env, policy, 20_000, seed=seed) for _ in range(2))
    assert np.array_equal(demos.states, same.states)
    error = (ca.estimate_occupancy(cmdp, demos) - occupancy_of(cmdp, policy))[~cmdp.terminal]
    assert np.abs(error).sum() < 0.02
    assert (dense_transitions(cmdp)[demos.states, demos.actions, demos.next_states] > 0).all()
    last = np.isin(np.arange(len(demos.states)), demos.offsets[1:] - 1)
    assert (demos.next_states[~last] == demos.states[demos.times > 0]).all()
    assert not cmdp.terminal[demos.next_states[~last]].any()
    assert (demos.terminated == cmdp.terminal[demos.next_states[last]]).all()


@pytest.mark.parametrize(("limit", "max_steps"), [(9, None), (2, 5), (9, 2), (3, None)])
def test_a_sure_path_is_recorded_as_stepping_records_it(limit, max_steps, path):
    chain = CMDP(
        np.eye(4)[[1, 2, 3, 3], None],
        [1, 0, 0, 0],
        0.9,
        reward=[1, 2, 3, 40],
        costs=[[0], [1], [0], [5]],
        budgets=[9],
        terminal=np.arange(4) == 3,
    )
    env = gym.make("cirl/Tabular-v0", cmdp=chain, max_episode_steps=limit)
    fast, slow = (
        ca.collect(x, np.ones((4, 1)), 12, max_steps=max_steps) for x in (env, gym.Wrapper(env))
    )
    for name, value in vars(slow).items():
        assert np.array_equal(getattr(fast, name), value), name


def test_only_a_plain_environment_is_bypassed():
    class Generous(TabularEnv):
        def step(self, action):
            state, _, *rest = super().step(action)
            return state, 7.0, *rest

    env = gym.make("cirl/PaperGrid-v0")
    for changed in (gym.wrappers.TransformReward(env, lambda _: 7.0), Generous(env.unwrapped.cmdp)):
        assert (ca.collect(changed, UNIFORM, 20, max_steps=3).rewards == 7).all()
    ca.collect(env, UNIFORM, 20)
    assert env.get_wrapper_attr("_elapsed_steps") == 0


def test_memory_goes_by_the_steps_kept_and_not_by_the_limit(path):
    moves = [[[0.5, 0.5]], [[0, 1]]]
    env = gym.make("cirl/Tabular-v0", cmdp=CMDP(moves, [1, 0], 0.99999, terminal=[False, True]))
    ca.collect(env, np.ones((2, 1)), 10)
    tracemalloc.start()
    demos = ca.collect(env, np.ones((2, 1)), 50_000, seed=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert demos.lengths.mean() == pytest.approx(2, abs=0.03)
    assert peak < 200 * len(demos.states)


def test_refusals(path):
    with pytest.raises(ValueError, match="exceed the limit"):
        ca.collect(gym.make("cirl/PaperGrid-v0"), UNIFORM, 10**7)
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, allowed=[[True, False]])
    with pytest.raises(ValueError, match="action 1 is not allowed in state 0"):
        ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), [[0.5, 0.5]], 20, seed=0)


def test_episodes_that_might_end_but_do_not_are_refused_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(walks.Walk, "allowance", 5000)
    for module in (walks, demonstrations):
        monkeypatch.setattr(module, "MAX_STEPS", 10_000)
    cmdp = CMDP(np.eye(2)[:, None], [1, 0], 0.5, terminal=[False, True])
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=10**30)
    with pytest.raises(ValueError, match="exceed the limit"):
        ca.collect(env, np.ones((2, 1)), 500)


@pytest.mark.parametrize("ending", [False, True])
@pytest.mark.parametrize("axes", [0, 1, 2, 3])
@pytest.mark.parametrize("shape", [(6, 3), (30, 11)])
def test_the_compiled_loop_gives_the_episodes_of_numpy(monkeypatch, shape, axes, ending):
    rng, full = np.random.default_rng(0), (*shape, shape[0])
    moves, policy = (rng.random(size) * (rng.random(size) < 0.6) for size in (full, shape))
    moves[..., 1] += 0.1
    policy[:, 1] += 0.1
    terminal, payments = (np.arange(shape[0]) == 2) & ending, {}
    if axes:
        values = rng.normal(size=(*full[:axes], 3))
        values[terminal] *= axes == 1
        payments = {"reward": values[..., 0], "costs": values[..., 1:], "budgets": [1, 1]}
    moves /= moves.sum(axis=2, keepdims=True)
    cmdp = CMDP(moves, moves[0].mean(axis=0), 0.5, terminal=terminal, **payments)
    env, results = gym.make("cirl/Tabular-v0", cmdp=cmdp), []
    for allowance in (np.inf, 1000, 0):
        monkeypatch.setattr(walks.Walk, "allowance", allowance)
        results.append(ca.collect(env, policy / policy.sum(axis=1, keepdims=True), 333, seed=0))
    for name, value in vars(results[0]).items():
        assert all(np.array_equal(getattr(other, name), value) for other in results[1:]), name


def test_small_jobs_leave_numba_alone_and_threads_change_nothing():
    script = """
import sys, zlib, gymnasium as gym, numpy as np, cirl_envs, cirl_agents as ca
ca.collect(gym.make("cirl/PaperGrid-v0"), np.full((36, 4), 0.25), 1000)
envs = gym.make_vec("cirl/PaperGrid-v0", 8)
envs.reset(), envs.step([0] * 8)
assert "numba" not in sys.modules
demos = ca.collect(gym.make("cirl/CliffGrid-v0"), np.full((24, 4), 0.25), 200_000, seed=0)
assert "numba" in sys.modules
print(zlib.crc32(demos.next_states), zlib.crc32(demos.costs))
"""
    one, three = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"NUMBA_NUM_THREADS": threads}
        )
        for threads in "13"
    )
    assert one == three
