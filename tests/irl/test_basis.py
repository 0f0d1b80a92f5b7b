"""Features that are nearly combinations of each other."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP

ESTIMATORS = pytest.mark.parametrize("estimator", ["occupancy", "likelihood"])


def setting(*, ends):
    """Features x, y and 1, and a log of the expert for x − y / 2 − 1."""
    random, terminal = np.random.default_rng(0), (np.arange(12) == 11) & ends
    features = np.concatenate([random.normal(size=(12, 3, 2)), np.ones((12, 3, 1))], axis=2)
    features[terminal] = 0
    moves, start = random.dirichlet(np.full(12, 0.3), (12, 3)), ~terminal / np.sum(~terminal)
    cmdp = CMDP(moves, start, 0.9, reward=features @ [1, -0.5, -1], terminal=terminal)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=80)
    return cmdp, features, ca.collect(env, ca.solve(cmdp, ca.Entropy()), 300, seed=0)


@ESTIMATORS
@pytest.mark.parametrize("offset", [1e4, 5e6, 1.7e9])
@pytest.mark.parametrize("form", [np.asarray, lambda x: sparse.csr_array(x.reshape(-1, 3))])
def test_where_episodes_end_an_offset_moves_only_the_constants_weight(estimator, offset, form):
    cmdp, features, demos = setting(ends=True)
    change, seen = np.array([[1, 0, 0], [0, 1, 0], [offset, 0, 1]]), []
    plain = ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator=estimator)
    rewards = ca.LinearRewards(form(features @ change))
    moved = ca.fit_reward(cmdp, demos, rewards, estimator=estimator, callback=seen.append)
    assert moved.weights == pytest.approx(np.linalg.solve(change, plain.weights), rel=1e-5)
    assert moved.reward == pytest.approx(plain.reward, abs=1e-4)
    assert seen[-1].weights == pytest.approx(moved.weights)
    if estimator == "likelihood":
        bars, plain_bars = (ca.uncertainty(fit, cmdp, demos) for fit in (moved, plain))
        back = np.linalg.inv(change)
        errors = np.sqrt((back @ plain_bars.covariance @ back.T).diagonal())
        assert bars.intervals[:2] == pytest.approx(plain_bars.intervals[:2], abs=1e-4)
        assert bars.standard_errors == pytest.approx(errors, rel=1e-3)
        assert moved.standard_errors == pytest.approx(errors, rel=1e-3)
        assert np.ptp(bars.intervals[2]) == pytest.approx(2 * 1.96 * errors[2], rel=1e-3)


@ESTIMATORS
def test_powers_of_a_year_fit_like_those_of_its_distance_from_the_middle(estimator):
    cmdp, features, demos = setting(ends=False)
    years = np.round(3 * features[..., :1])
    plain, moved = (
        ca.fit_reward(cmdp, demos, ca.LinearRewards(table), estimator=estimator)
        for x in (years, years + 2000)
        for table in [np.concatenate([x ** [1, 2, 3], features[..., :2]], axis=2)]
    )
    assert moved.policy == pytest.approx(plain.policy, abs=1e-5)
    assert moved.weights[2:] == pytest.approx(plain.weights[2:], rel=1e-3)


def test_a_limited_class_says_that_it_may_miss_the_difference():
    cmdp, features, _ = setting(ends=True)
    features[..., 0] += 1.7e9 * features[..., 2]
    expert, rewards = ca.solve(cmdp, ca.Entropy()), ca.LinearRewards(features, ridge=1e-30)
    with pytest.warns(ca.FitWarning, match="'feature_0' differs from a combination"):
        assert ca.fit_reward(cmdp, expert.occupancy, rewards).doubts


def test_an_exact_combination_keeps_the_least_weights():
    cmdp, features, _ = setting(ends=True)
    twice = ca.LinearRewards(features[..., [0, 1, 2, 0]] * [1, 1, 1, 3])
    fit = ca.fit_reward(cmdp, ca.solve(cmdp, ca.Entropy()).occupancy, twice)
    assert fit.weights == pytest.approx([0.1, -0.5, -1, 0.3], abs=1e-6)
