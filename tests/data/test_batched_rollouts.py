"""Episodes drawn together from the model, against exact values and the environment's own steps."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from oracles import dense_transitions, occupancy_of, random_cmdp

import cirl_agents as ca
from cirl_envs import CMDP
from cirl_envs.environment import TabularEnv
from cirl_envs.sampling import RowSampler

UNIFORM = np.full((36, 4), 0.25)


def test_rows_of_any_length_split_the_unit_interval_by_their_probabilities():
    rng = np.random.default_rng(0)
    table = rng.random((40, 37)) * (rng.random((40, 37)) < np.linspace(0, 1, 40)[:, None])
    table[:, 5] += 0.1
    table /= table.sum(axis=1, keepdims=True)
    table[7] = 0
    rows, uniforms = rng.choice(np.delete(np.arange(40), 7), 5000), rng.random(5000)
    expected = (table.cumsum(axis=1)[rows] <= uniforms[:, None]).sum(axis=1)
    sampler = RowSampler(table)
    assert (sampler.draw(rows, uniforms) == expected).all()
    for edge in (0.0, np.nextafter(1, 0)):
        assert (table[rows, sampler.draw(rows, np.full(5000, edge))] > 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_episodes_follow_the_model(seed):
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
def test_a_sure_path_is_recorded_as_stepping_records_it(limit, max_steps):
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


def test_memory_goes_by_the_steps_kept_and_not_by_the_limit():
    moves = [[[0.5, 0.5]], [[0, 1]]]
    env = gym.make("cirl/Tabular-v0", cmdp=CMDP(moves, [1, 0], 0.99999, terminal=[False, True]))
    tracemalloc.start()
    demos = ca.collect(env, np.ones((2, 1)), 50_000, seed=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert demos.lengths.mean() == pytest.approx(2, abs=0.03)
    assert peak < 200 * len(demos.states)


def test_refusals():
    with pytest.raises(ValueError, match="exceed the limit"):
        ca.collect(gym.make("cirl/PaperGrid-v0"), UNIFORM, 10**7)
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, allowed=[[True, False]])
    with pytest.raises(ValueError, match="action 1 is not allowed in state 0"):
        ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), [[0.5, 0.5]], 20, seed=0)
