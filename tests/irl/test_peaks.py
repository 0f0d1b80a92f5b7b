"""The highest peak of the likelihood, and intervals where its curvature misleads."""

import warnings

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax

import cirl_agents as ca
from cirl_envs import CMDP

GRID = np.linspace(-12, 12, 481)


def bandit(features, costs, share, counts, ridge=0.0):
    """One state, whose mean cost a step is at most `share`, and a log with these counts."""
    moves = np.ones((1, len(counts), 1))
    cmdp = CMDP(moves, [1], 0.9, costs=np.reshape(costs, (1, -1, 1)), budgets=[10 * share])
    actions = np.repeat(np.arange(len(counts)), counts)
    demos = ca.Demonstrations.from_episodes([([0], [action]) for action in actions])
    rewards = ca.LinearRewards(np.reshape(features, (1, len(counts), -1)), ridge=ridge)
    with warnings.catch_warnings(action="ignore", category=ca.FitWarning):
        fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    return fit, ca.uncertainty(fit, cmdp, demos)


def log_policy(reward, costs, share):
    def excess(price):
        return softmax(reward - price * costs) @ costs - share

    return log_softmax(reward - costs * (brentq(excess, 0, 1e5) if excess(0) > 0 else 0))


def test_a_peak_past_the_budget_that_binds_at_the_start_is_found():
    features, costs = np.array([-2.0, 1, 0]), np.array([3.0, 0, 2])
    counts = np.round(1000 * softmax(2 * features)).astype(int)
    fit, _ = bandit(features, costs, 1.3, counts)
    assert fit.weights == pytest.approx([2], abs=0.02)
    assert not fit.doubts


@pytest.mark.parametrize("seed", range(40))
def test_no_weight_on_a_grid_is_likelier_or_silently_ruled_out(seed):
    random = np.random.default_rng(seed)
    features, costs = random.normal(size=4), random.random(4)
    share = random.dirichlet(np.full(4, 3.0)) @ costs
    truth = np.exp(log_policy(random.normal(0, 2) * features, costs, share))
    counts = 1 + random.multinomial(random.choice([30, 300]), truth)
    heights = np.array([counts @ log_policy(w * features, costs, share) for w in GRID])
    fit, bars = bandit(features, costs, share, counts)
    assert fit.log_likelihood > heights.max() - 1e-3
    (low, high), likely = bars.intervals[0], GRID[heights > fit.log_likelihood - 1.7**2 / 2]
    assert ((low <= likely) & (likely <= high)).all()


def test_two_peaks_of_nearly_one_height_are_a_doubt_and_share_the_interval():
    features, costs, counts = np.array([-2.0, 1, 0]), np.array([3.0, 0, 2]), np.array([2, 16, 1])
    heights = np.array([counts @ log_policy(w * features, costs, 1.3) for w in GRID])
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])) + 1
    fit, bars = bandit(features, costs, 1.3, counts)
    lower, higher = GRID[peaks]
    assert fit.weights == pytest.approx([higher], abs=0.03)
    assert "another peak within 0.7 nats" in fit.doubts[0]
    assert bars.doubtful.all()
    assert bars.intervals[0, 0] < lower < higher - 5 * fit.standard_errors[0]


def test_a_sample_just_off_a_plateau_leaves_that_side_open():
    """Every weight from log 2 up takes the costly action half of the time."""
    costly = np.array([1.0, 0, 0])
    fit, bars = bandit(costly, costly, 0.5, [94, 53, 53])
    assert fit.weights == pytest.approx([np.log(2 * 94 / 106)])
    assert bars.intervals[0] == pytest.approx([0.573 - 1.96 * 0.1417, np.inf], abs=1e-3)
    assert fit.standard_errors == bars.standard_errors == np.inf
    assert "to inf" in str(bars)
    fit, bars = bandit(costly, costly, 0.5, [60, 70, 70])
    assert fit.standard_errors == pytest.approx([np.sqrt(1 / 60 + 1 / 140)])
    assert np.isfinite(bars.intervals).all()


def test_a_rare_action_gets_the_end_that_the_likelihood_ratio_gives():
    fit, bars = bandit([1.0, 0], [0.0, 0], 1, [1, 39])

    def lost(weight):
        return fit.log_likelihood - log_softmax([weight, 0]) @ [1, 39] - 1.96**2 / 2

    wald = fit.weights[0] + 1.96 * fit.standard_errors[0] * np.array([-1, 1])
    exact = brentq(lost, -20, fit.weights[0])
    assert exact - 0.6 < bars.intervals[0, 0] <= exact < wald[0] - 0.5
    assert bars.intervals[0, 1] == pytest.approx(wald[1], abs=1e-3)


def test_a_faint_ridge_does_not_close_the_open_side():
    costly = np.array([1.0, 0, 0])
    assert bandit(costly, costly, 0.5, [94, 53, 53], ridge=1e-3)[1].intervals[0, 1] == np.inf


def test_a_peak_with_large_weights_is_no_runaway():
    """The third action is never taken and all but ruled out, but the first two fix the weight."""
    cmdp = CMDP(np.ones((1, 3, 1)), [1], 0.9)
    demos = ca.Demonstrations.from_episodes([([0], [action]) for action in [0] * 73 + [1] * 27])
    rewards = ca.LinearRewards([[[0.0], [-1.0], [-200.0]]])
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx([np.log(73 / 27)])
