"""Theorem 5.1: its numbers, its inverse, and that fits keep its promises."""

import math

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled

import cirl_agents as ca
from cirl_envs import CMDP

GRID = bundled("PaperGrid")
STATES = ca.LinearRewards(np.eye(36), bound=ca.L1Ball(1.0))
BANDIT = CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[[0, 0.5]])
ACTIONS = ca.LinearRewards(np.eye(2)[None], bound=ca.L1Ball(1.0))


def sample(cmdp, policy, episodes, steps, seed=0):
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=steps)
    return ca.collect(env, policy, episodes, seed=seed)


def test_the_papers_grid():
    size = ca.required_samples(GRID, STATES, objective_gap=1.0)
    assert (size.episodes, size.horizon, size.steps) == (23272, 42, 43)
    assert size.policy_error == pytest.approx(math.sqrt(0.2))
    assert size.occupancy_error is None


def test_the_radius_and_the_features_scale_alike():
    for scale, radius in ((-6, 1), (2, 3), (1, 6)):
        rewards = ca.LinearRewards(scale * np.eye(36), bound=ca.L1Ball(radius))
        size = ca.required_samples(GRID, rewards, objective_gap=6.0)
        assert (size.largest_reward, size.episodes, size.horizon) == (6, 23272, 42)


def test_the_largest_reward_counts_entry_to_a_terminal_state_and_no_forbidden_action():
    moves = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]
    cmdp = CMDP(moves, [1, 0], 0.9, terminal=[False, True], allowed=[[True, False], [True, True]])
    rewards = ca.LinearRewards([[1.0], [4.0]], bound=ca.L1Ball(1.0))
    assert ca.required_samples(cmdp, rewards, objective_gap=1).largest_reward == 3
    demos = sample(cmdp, [[1, 0], [1, 0]], 10_000, 100)
    assert demos.lengths.min() == 1  # and yet nothing is cut off
    expected = 3 * math.sqrt(32 * math.log(40) / 10_000) / 0.1
    assert ca.sample_guarantee(cmdp, demos, rewards).objective_gap == pytest.approx(expected)


def test_one_step_is_enough_without_a_future_or_for_a_loose_gap():
    assert ca.required_samples(BANDIT.replace(discount=0.0), ACTIONS, objective_gap=0.1).steps == 1
    loose = ca.required_samples(BANDIT, ACTIONS, objective_gap=1e6)
    assert (loose.episodes, loose.steps) == (1, 1)


def test_the_guarantee_inverts_the_size_and_short_episodes_limit_it():
    size = ca.required_samples(GRID, STATES, objective_gap=3.0, failure_probability=0.1)
    enough, short = (
        sample(GRID, np.full((36, 4), 0.25), size.episodes, n) for n in (size.steps, 5)
    )
    assert (
        2.999
        < ca.sample_guarantee(GRID, enough, STATES, failure_probability=0.1).objective_gap
        <= 3
    )
    assert ca.sample_guarantee(GRID, short, STATES).objective_gap == pytest.approx(80 * 0.9**5)


@pytest.mark.filterwarnings("ignore:Truncated episodes")
@pytest.mark.parametrize(
    ("regularizer", "order"),
    [
        (ca.Entropy(2.0), None),
        (ca.KL(np.array([[0.3, 0.7]]), 2.0), None),
        (ca.OccupancyL2(2.0), 2),
        (ca.OccupancyEntropy(2.0), 1),
    ],
)
def test_fits_keep_the_promise(regularizer, order):
    size = ca.required_samples(BANDIT, ACTIONS, regularizer, objective_gap=0.1)
    bound, other = size.occupancy_error, size.policy_error
    bound, other = (bound, other) if order else (other, bound)
    assert (bound, other) == (pytest.approx(math.sqrt(0.05)), None)
    expert = ca.solve(BANDIT, regularizer)
    fit = ca.fit_reward(
        BANDIT, sample(BANDIT, expert, size.episodes, size.steps), ACTIONS, regularizer
    )
    assert expert.objective - ca.evaluate_policy(BANDIT, fit.policy, regularizer).objective <= 0.1
    assert np.linalg.norm((fit.policy - expert.policy)[0], order or 1) <= bound


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": ca.LinearRewards(np.eye(36))}, "L1 ball"),
        ({"rewards": ca.LinearRewards(np.eye(36), bound=ca.L2Ball(1))}, "L1 ball"),
        ({"rewards": ca.LinearRewards(np.eye(36), bound=ca.L1Ball(1), ridge=0.1)}, "ridge=0.1"),
        ({"rewards": ACTIONS}, "features has shape"),
        ({"regularizer": None}, "no regularizer"),
        ({"objective_gap": 0}, "objective_gap"),
        ({"objective_gap": 1e-300}, "too small"),
        ({"failure_probability": 1}, "below 1"),
        ({"failure_probability": math.nan}, "failure_probability"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        ca.required_samples(GRID, **{"rewards": STATES, "objective_gap": 1.0} | changes)
