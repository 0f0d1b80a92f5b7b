"""The two continuous environments, in their single and vector forms."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import cirl_envs  # noqa: F401
from cirl_envs.continuous.environments import ContinuousVectorEnv
from cirl_envs.errors import InputError

POINT, PENDULUM = "cirl/PointHazards-v0", "cirl/Pendulum-v0"
both = pytest.mark.parametrize("name", [POINT, PENDULUM])


@both
@pytest.mark.filterwarnings("error")
def test_gymnasium_accepts_it(name):
    check_env(gym.make(name, render_mode="rgb_array").unwrapped)


@both
def test_the_reward_is_linear_in_the_features_of_what_is_logged(name):
    env, rng = gym.make(name), np.random.default_rng(0)
    own, (seen, info) = env.unwrapped, env.reset(seed=0)
    assert info["cost"] == 0.0
    assert info["costs"].tolist() == [0.0]
    for action in rng.normal(size=(50, *env.action_space.shape)).astype(np.float32):
        expected = own.features([seen], [action]) @ own.weights
        seen, reward, terminated, _, info = env.step(action)
        assert reward == pytest.approx(expected.item(), abs=1e-13)
        assert not terminated
        assert seen in env.observation_space
        assert info["cost"] == info["costs"].item() >= 0
    assert len(own.feature_names) == len(own.weights)
    assert (own.weights == 0).any()


def test_the_point_moves_by_its_velocity_of_length_at_most_one():
    env = gym.make(POINT).unwrapped
    for action, moved in [([0.5, 0], [0.06, 0]), ([9, -9], [0.12 / 2**0.5, -0.12 / 2**0.5])]:
        env.state = [0, 0]
        np.testing.assert_allclose(env.step(action)[0], moved, rtol=1e-6)
    env.state = [1, 0]
    assert env.step([1, 0])[0].tolist() == [1, 0]


def test_the_pendulum_has_the_period_of_small_swings():
    env = gym.make(PENDULUM).unwrapped
    env.state = [np.pi - 0.01, 0]
    sines = np.array([env.step([0.0])[0][1] for _ in range(400)])
    crossings = np.flatnonzero(np.diff(np.sign(sines)))
    assert 2 * 0.05 * np.diff(crossings).mean() == pytest.approx(2 * np.pi / 10**0.5, rel=0.01)


@both
def test_overrides_reach_both_forms(name):
    spec = EnvSpec.from_json(gym.spec(name).to_json())
    assert gym.make(spec).unwrapped.discount ** gym.make(spec).spec.max_episode_steps <= 0.01
    options = {"discount": 0.5, "budgets": {gym.make(name).unwrapped.constraint_names[0]: 7}}
    env, envs = gym.make(spec, **options), gym.make_vec(spec, 2, **options)
    assert isinstance(envs, ContinuousVectorEnv)
    assert env.spec.max_episode_steps == envs.max_episode_steps == 7
    for own in (env.unwrapped, envs):
        assert own.discount == 0.5
        assert own.budgets.tolist() == [7]
    assert gym.make(name).unwrapped.budgets.tolist() != [7]
    assert gym.make(name, max_episode_steps=999).spec.max_episode_steps == 999


@both
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_vector_form_steps_as_gymnasiums_does(name, mode):
    native = gym.make_vec(name, 3, max_episode_steps=2, autoreset_mode=mode)
    sync = gym.make_vec(name, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=2)
    native.reset(seed=0), sync.reset(seed=0), native.action_space.seed(0)
    for _ in range(7):
        for env, state in zip(sync.envs, native._states, strict=True):
            env.unwrapped.state = state
        before, actions = native._ended.copy(), native.action_space.sample()
        (seen, *ours, info), (other, *theirs, their_info) = native.step(actions), sync.step(actions)
        np.testing.assert_allclose(ours, theirs)
        assert info.keys() == their_info.keys()
        assert seen.dtype == other.dtype
        np.testing.assert_allclose(info["costs"], their_info["costs"])
        if "final_obs" in info:
            np.testing.assert_allclose([*info["final_obs"]], [*their_info["final_obs"]], 1e-6)
            np.testing.assert_allclose(*(x["final_info"]["cost"] for x in (info, their_info)))
        elif not before.any():
            np.testing.assert_allclose(seen, other, 1e-6)
        if mode == "Disabled" and ours[2].any():
            native.reset(options={"reset_mask": ours[2]})
            sync.reset(options={"reset_mask": ours[2]})


@both
def test_a_reset_mask_restarts_only_its_copies(name):
    envs = gym.make_vec(name, 3, render_mode="rgb_array")
    first, _ = envs.reset(seed=0)
    second, _ = envs.reset(options={"reset_mask": np.array([False, True, False])})
    assert (first != second).any(axis=1).tolist() == [False, True, False]
    pictures = envs.render()
    assert pictures[0].dtype == np.uint8
    assert (pictures[0] != pictures[1]).any()


def test_bad_input_is_refused():
    env, envs = gym.make(POINT).unwrapped, gym.make_vec(POINT, 2)
    env.reset(seed=0), envs.reset(seed=0)
    for call, words in [
        (lambda: env.step([np.nan, 0]), "NaN"),
        (lambda: env.step([0]), "shape"),
        (lambda: envs.step(np.zeros(2)), r"\(2, 2\)"),
        (lambda: setattr(env, "state", [0]), "2 numbers"),
        (lambda: env.features(np.zeros((3, 2)), np.zeros((2, 2))), r"\(3, 2\)"),
        (lambda: gym.make(POINT, budgets=[1, 2]), "1 costs"),
        (lambda: gym.make(POINT, budgets={"speed": 1}), "hazard"),
        (lambda: gym.make(POINT, discount=1), "discount is 1"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
