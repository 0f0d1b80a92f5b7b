"""Where the weights rest on thinly logged chances of ending, an interval that misses is flagged."""

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP

WEIGHTS = np.array([-0.9, -1.0, -2.4])


pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.CirlWarning")


def chasing():
    # A small or large case ages through 4 stages. Dearer actions close it sooner, or give it up.
    moves, features, cases = np.zeros((9, 4, 9)), np.zeros((9, 4, 3)), np.arange(8)
    closing = [0.15, 0.35, 0.7, 1] - np.outer(cases % 4, [0.03, 0.05, 0.12, 0])
    moves[:8, :, 8], moves[cases, :, cases] = closing, 0.3 * (1 - closing)
    moves[cases, :, cases + (cases % 4 < 3)] += 0.7 * (1 - closing)
    features[:8] = [[1, 0, 0], [1, 0.44, 0], [1, 3.3, 0], [0, 0, 1]]
    features[4:8] *= [2, 1.3, 2.25]
    starts, ends = [0.6, 0, 0, 0, 0.4, 0, 0, 0, 0], np.arange(9) == 8
    truth = CMDP(moves, starts, 1.0, reward=features @ WEIGHTS, terminal=ends)
    return gym.make("cirl/Tabular-v0", cmdp=truth), ca.solve(truth, ca.Entropy()), features


def test_a_gap_that_the_test_of_fit_cannot_judge_is_a_doubt():
    env, expert, features = chasing()
    model = ca.estimate_model(ca.collect(env, expert, 130, seed=0), 1.0, unseen="pool")
    cmdp = model.cmdp.replace(costs=features[..., 1:2] > 3, budgets=[np.inf])
    lumped = np.dstack([features[..., 0], features[..., 1] > 0, features[..., 2]])
    for given, wrong in (features, False), (lumped, True):
        rewards = ca.LinearRewards(given)
        fit = ca.fit_reward(cmdp, model.demonstrations, rewards, estimator="likelihood")
        assert not fit.agreement.rejected
        assert any("does not reproduce the log" in doubt for doubt in fit.doubts) == wrong


def test_intervals_that_miss_are_flagged():
    (env, expert, features), misses = chasing(), 0
    for seed in range(4):
        model = ca.estimate_model(ca.collect(env, expert, 130, seed=seed), 1.0, unseen="pool")
        cmdp, demos = model.cmdp, model.demonstrations
        fit = ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator="likelihood")
        found = ca.uncertainty(fit, cmdp, demos)
        missed = np.clip(WEIGHTS, *found.intervals.T) != WEIGHTS
        assert found.doubtful[missed].all()
        misses += missed.sum()
    assert misses
