"""Rewards and costs from a function, in one environment and in many."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import cirl_agents as ca
from cirl_envs.wrappers import AddCosts, LearnedReward, StandardStep


def tilt(observations, actions):
    return observations[:, 2] - actions


def two_costs(observations, actions):
    return np.column_stack([np.abs(observations[:, 0]), actions == 1])


def wrapped(env):
    return LearnedReward(AddCosts(AddCosts(env, two_costs), tilt), tilt)


def cart():
    return gym.make("CartPole-v1", max_episode_steps=14)


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_a_step_pays_for_the_observation_left(name):
    env = wrapped(gym.make(name))
    assert data_equivalence(env.reset(seed=0)[1]["costs"], np.zeros(3))
    *_, info = env.step(1)
    assert type(info["cost"]) is float
    assert info["cost"] == info["costs"].sum()
    demos = ca.collect(copy.deepcopy(env), lambda x: x[:, 0] < 15, 3, seed=0)
    steps = demos.states, demos.actions.astype(np.int64)
    assert np.array_equal(demos.rewards, tilt(*steps))
    assert np.array_equal(demos.costs, np.column_stack([two_costs(*steps), tilt(*steps)]))
    assert gym.make(env.spec).reset(seed=0)[1]["costs"].shape == (3,)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["cart", "FrozenLake-v1"])
def test_around_a_vector_they_do_what_they_do_around_each_copy(mode, name):
    make, wrap = cart, wrapped
    if name != "cart":
        make, wrap = lambda: gym.make(name), lambda env: LearnedReward(env, np.arange(16.0))
    outside = wrap(SyncVectorEnv([make] * 4, autoreset_mode=mode))
    inside = SyncVectorEnv([lambda: wrap(make())] * 4, autoreset_mode=mode)
    assert data_equivalence(outside.reset(seed=0), inside.reset(seed=0))
    endings = 0
    for step, actions in enumerate(np.random.default_rng(0).integers(2, size=(40, 4))):
        ours, theirs = outside.step(actions), inside.step(actions)
        for each in (ours, theirs):
            each[4].pop("final_obs", None)
        assert data_equivalence(ours, theirs)
        endings += (ended := ours[2] | ours[3]).sum()
        if ended.any() and (mode is AutoresetMode.DISABLED or step % 2):
            resets = (envs.reset(options={"reset_mask": ended}) for envs in (outside, inside))
            assert data_equivalence(*resets)
    assert endings >= 8


@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_copies_are_one_call_and_keep_their_own_costs_first(mode):
    envs, sizes = (
        gym.make_vec("cirl/PaperGrid-v0", 256, autoreset_mode=mode, max_episode_steps=3),
        [],
    )

    def costs(states, actions):
        sizes.append(len(states))
        return states + actions / 10

    demos = ca.collect(AddCosts(envs, costs), np.full((36, 4), 0.25), 256, seed=0)
    assert sizes == [1, 256, 256, 256]
    assert np.array_equal(demos.costs[:, :2], envs.cmdp.costs[demos.states, demos.actions])
    assert np.array_equal(demos.costs[:, 2], demos.states + demos.actions / 10)


@pytest.mark.parametrize(
    ("wrapper", "function", "message"),
    [
        (LearnedReward, lambda x, u: 1.0, "must give a row for each"),
        (LearnedReward, lambda x, u: x, "one a step"),
        (LearnedReward, lambda x, u: u * np.nan, r"reward\(\) gave \[nan\] for the observation"),
        (LearnedReward, np.zeros(3), "or give a function"),
        (AddCosts, lambda x, u: x[:, : 1 + int(u[0, 0])], "1 costs at first, and now 2"),
        (AddCosts, [1.0], "must be a function"),
    ],
)
def test_bad_functions_are_refused(wrapper, function, message):
    def step():
        env = wrapper(gym.make("Pendulum-v1"), function)
        env.reset(seed=0)
        env.step(np.ones(1, np.float32))

    with pytest.raises(ca.InputError, match=message):
        step()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_zero_that_a_reset_reports_is_no_cost(mode):
    makers = [lambda n=n: StandardStep(gym.make("CartPole-v1", n)) for n in (1, 3)]
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    assert ca.collect(envs, lambda x: x[:, 0] < 0, 2, seed=0).costs is None
    envs = AddCosts(envs, tilt)
    envs.reset(seed=0)
    for _ in range(5):
        assert envs.step(np.ones(2, int))[4]["costs"].shape == (2, 1)


def test_a_neural_fit_is_not_told_to_multiply_its_weights():
    pytest.importorskip("torch")
    env = gym.make("cirl/PaperGrid-v0")
    cmdp = env.unwrapped.cmdp.unconstrained()
    rewards, expert = ca.NeuralRewards(features=np.eye(36, 2)), ca.solve(cmdp, ca.Entropy(1.0))
    with warnings.catch_warnings(action="ignore"):
        fit = ca.fit_reward(cmdp, expert.occupancy, rewards, max_steps=1, strict=False)
    with pytest.raises(ca.InputError, match=r"give fit\.module's output"):
        LearnedReward(env, fit)
