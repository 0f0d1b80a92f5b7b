from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import cirl_envs
from cirl_envs import horizon

PAPER = "cirl/PaperGrid-v0"
CONTINUOUS = ("cirl/PointHazards-v0", "cirl/Pendulum-v0")
IDS = [x for x in gym.registry if x.startswith("cirl/") and x not in CONTINUOUS]


@pytest.fixture
def make(random_model):
    needs = {
        "cirl/Gridworld-v0": {"map": Path(cirl_envs.__file__).parent / "gridworld" / "rooms.toml"},
        "cirl/Tabular-v0": {"cmdp": random_model(3, terminal=True)},
        "cirl/RandomGrid-v0": {"size": 6},
    }
    return lambda env_id, **options: gym.make(env_id, **needs.get(env_id, {}) | options)


@pytest.mark.parametrize("env_id", IDS)
def test_gymnasium_finds_no_fault(make, env_id):
    check_env(make(env_id).unwrapped)


@pytest.mark.parametrize("env_id", IDS)
def test_simulated_returns_and_costs_agree_with_the_exact_ones(make, env_id):
    env = make(env_id)
    cmdp, rng = env.unwrapped.cmdp, np.random.default_rng(0)
    discount, policy = 0.9, np.array([1, 2, 1, 4][: cmdp.n_actions], float)
    policy /= policy.sum()
    moves = cmdp.transitions.toarray().reshape(cmdp.n_states, cmdp.n_actions, -1)
    visits = np.linalg.solve(np.eye(cmdp.n_states) - discount * (policy @ moves).T, cmdp.initial)
    exact = visits @ (policy @ np.dstack([cmdp.reward, cmdp.costs]))

    # The plain sum over a geometric number of steps has the discounted sum as its mean.
    env.reset(seed=0)
    totals = np.zeros((3000, len(exact)))
    for total in totals:
        env.reset()
        for action in rng.choice(len(policy), rng.geometric(1 - discount), p=policy):
            _, reward, terminated, _, info = env.step(action)
            total += (reward, *info["costs"])
            if terminated:
                break
    errors = totals.std(axis=0) / np.sqrt(len(totals))
    assert (abs(totals.mean(axis=0) - exact) < 4 * errors).all()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_step_pays_what_the_model_says(random_model, axes, masked):
    cmdp = random_model(axes, terminal=True, masked=masked)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    env.action_space.seed(0)
    state, info = env.reset(seed=0)
    for _ in range(300):
        assert ("action_mask" in info) == masked
        action = env.action_space.sample(info.get("action_mask"))
        reached, reward, terminated, _, info = env.step(action)
        rewards, costs = cmdp.paid(*np.array([[state], [action], [reached]]))
        assert (reward, terminated) == (rewards[0], cmdp.terminal[reached])
        assert_array_equal(info["costs"], costs[0])
        assert info["cost"] == costs.sum()
        assert list(map(type, (reached, reward, terminated, info["cost"]))) == [
            int,
            float,
            bool,
            float,
        ]
        state, info = env.reset() if terminated else (reached, info)


@pytest.mark.parametrize("n_states", [5, 40])
def test_starts_and_successors_have_the_right_frequencies(random_model, n_states):
    cmdp = random_model(n_states=n_states)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp).unwrapped
    env.reset(seed=0)
    draws = np.array([(env.reset()[0], env.step(1)[0]) for _ in range(10_000)])
    for drawn, chances in zip(
        draws.T, (cmdp.initial, cmdp.initial @ cmdp.transitions[1::3]), strict=True
    ):
        errors = np.bincount(drawn, minlength=n_states) - len(drawn) * chances
        assert (abs(errors) < 4 * np.sqrt(len(drawn) * chances)).all()


def test_no_reward_and_no_costs_pay_zero(random_model):
    env = gym.make("cirl/Tabular-v0", cmdp=random_model().replace(reward=None, costs=None))
    env.reset(seed=0)
    _, reward, _, _, info = env.step(np.array(0))
    assert (reward, info["costs"].shape, repr(info["cost"])) == (0, (0,), "0.0")


def test_a_bad_action_is_refused(random_model):
    env = gym.make("cirl/Tabular-v0", cmdp=random_model(masked=True)).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    state, _ = env.reset(seed=0)
    with pytest.raises(ValueError, match=f"action {state % 3} is not allowed in state {state}"):
        env.step(state % 3)
    for action in (-1, 3, 0.5, "up"):
        with pytest.raises(ValueError, match="out of range; give an integer from 0 to 2"):
            env.step(action)


@pytest.mark.parametrize("discount", [0, 1e-7, 0.3, 0.9, 0.9999])
def test_the_horizon_is_the_first_step_with_a_negligible_weight(discount):
    assert discount ** horizon(discount) <= 1e-6 < discount ** (horizon(discount) - 1)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 132),
        ({"discount": 0.5}, 20),
        ({"discount": 0.99}, 1375),
        ({"max_episode_steps": 7}, 7),
        ({"max_episode_steps": 500}, 500),
    ],
)
def test_the_time_limit(options, limit):
    first = gym.make(PAPER, **options)
    for env in (first, gym.make(EnvSpec.from_json(first.spec.to_json()))):
        env.reset(seed=0)
        assert env.spec.max_episode_steps == limit
        ends = [env.step(0)[2:4] for _ in range(limit)]
        assert ends == [(False, False)] * (limit - 1) + [(False, True)]


def test_vector_environments_keep_the_costs_and_the_limit():
    envs = gym.make_vec(PAPER, 3, discount=0.5)
    assert_array_equal(envs.reset(seed=0)[1]["costs"], np.zeros((3, 2)))
    steps = [envs.step([0, 1, 2]) for _ in range(20)]
    assert [step[3].all() for step in steps] == [False] * 19 + [True]
    assert steps[0][4]["cost"].dtype == float


@pytest.mark.parametrize("env_id", IDS)
def test_overrides_reach_the_model(make, env_id):
    budgets = 7.0 + np.arange(make(env_id).unwrapped.cmdp.n_constraints)
    cmdp = make(env_id, budgets=budgets, discount=0).unwrapped.cmdp
    assert_allclose(cmdp.budgets, budgets)
    assert cmdp.discount == 0


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("cirl/Tabular-v0", {}, "cmdp="),
        ("cirl/Gridworld-v0", {}, "map="),
        ("cirl/RandomGrid-v0", {"size": 10**6}, "from 1 to 2,000"),
        ("cirl/RandomGrid-v0", {"map_seed": None}, "map_seed is None"),
        (PAPER, {"budgets": [1]}, "has 2 costs"),
        (PAPER, {"discount": 1}, "discount is 1"),
    ],
)
def test_a_bad_option_is_named(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **options)
