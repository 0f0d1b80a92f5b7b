"""Reward classes with a known part and with signs, and contrasts of their weights."""

import cvxpy as cp
import numpy as np
import pytest
from oracles import _program, bundled, penalty
from scipy.optimize import minimize
from worlds import KINDS, NAMES, TRUTH, log_of, world

import cirl_agents as ca


def partly_known(rewards, **options):
    features = rewards.features
    offset = features[..., 0] * TRUTH[0]
    return ca.LinearRewards(features[..., 1:], names=NAMES[1:], offset=offset, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", [None, ca.NPG()])
def test_an_exact_expert_gives_the_rest_of_the_reward(kind, solver):
    cmdp, rewards = world(kind)
    expert = ca.solve(cmdp, ca.Entropy())
    fit = ca.fit_reward(cmdp, expert.occupancy, partly_known(rewards), solver=solver)
    assert fit.weights == pytest.approx(TRUTH[1:], abs=1e-5)
    assert fit.reward == pytest.approx(cmdp.reward, abs=1e-5)
    assert fit.objective == pytest.approx(expert.objective, abs=1e-4)
    assert ca.compare_rewards(cmdp.unconstrained(), fit).occupancy_error < 1e-5
    assert ca.identifiability(cmdp, fit.rewards, expert=fit).identified


def peak(cmdp, demos, reward_of, start, bounds=None):
    def loss(weights):
        best = ca.solve(cmdp.replace(reward=reward_of(weights)), ca.Entropy())
        return -ca.log_likelihood(best, demos, cmdp=cmdp) / len(demos.states)

    return minimize(loss, start, bounds=bounds, jac="3-point", method="SLSQP", tol=1e-13).x


def test_the_likelihood_keeps_to_the_offset_and_the_signs():
    cmdp, rewards = world()
    demos, signed = log_of(cmdp, 100), partly_known(rewards, signs={"risk": 1, "gain": 1})
    with pytest.warns(ca.FitWarning) as caught:
        fit = ca.fit_reward(cmdp, demos, signed, estimator="likelihood")
    assert "Only its sign holds 'risk' at zero" in str(caught[0].message)
    best = peak(cmdp, demos, lambda w: signed.offset + signed.features @ w, [1, 1], [(0, 9)] * 2)
    assert fit.weights == pytest.approx(best, abs=1e-4)
    bars = ca.uncertainty(fit, cmdp, demos)
    assert bars.intervals[1, 0] == 0
    assert bars.doubtful.all()
    right = partly_known(rewards, signs=[1, -1])
    fit = ca.fit_reward(cmdp, demos, right, estimator="likelihood")
    free = ca.fit_reward(cmdp, demos, partly_known(rewards), estimator="likelihood")
    assert fit.weights == pytest.approx(free.weights, abs=1e-6)
    assert not fit.doubts


@pytest.mark.filterwarnings("ignore::cirl_agents.CirlWarning")
@pytest.mark.parametrize("regularizer", [ca.Entropy(), ca.Tsallis(), ca.OccupancyL2(5.0), None])
def test_the_occupancy_estimator_against_cvxpy(regularizer):
    """A sign turns the equality of a feature's sums into an inequality."""
    cmdp, rewards = world()
    expert = ca.solve(cmdp, ca.Entropy()).occupancy
    signed = partly_known(rewards, signs={"risk": 1})
    fit = ca.fit_reward(cmdp, expert, signed, regularizer)
    occupancy, flat, rules, _ = _program(cmdp)
    gain, risk = signed.features.reshape(-1, 2).T
    matched = [gain @ flat == gain @ expert.ravel(), risk @ flat >= risk @ expert.ravel()]
    objective = signed.offset.ravel() @ flat - penalty(cmdp, regularizer, occupancy)
    cp.Problem(cp.Maximize(objective), rules + matched).solve(cp.CLARABEL)
    assert fit.weights == pytest.approx([-matched[0].dual_value, matched[1].dual_value], abs=2e-3)
    assert fit.occupancy == pytest.approx(occupancy.value, abs=1e-4)


def test_a_sign_closes_one_side_of_a_range():
    cmdp, rewards = world(mimic=True)
    expert = ca.solve(cmdp, ca.Entropy())
    signed = ca.LinearRewards(rewards.features, names=rewards.names, signs={"wear": -1})
    ranges = ca.identifiability(cmdp, signed, expert=expert.occupancy).weight_ranges
    assert ranges[3] == pytest.approx([-expert.multipliers[0], 0], abs=1e-5)


def test_an_offset_follows_the_symbols_or_is_refused():
    cliff = bundled("CliffGrid")
    cells = ca.ready_features(cliff, "cells")
    layout = cliff.layout
    flipped = type(layout)(layout.kinds[:, ::-1], layout.symbols)
    other, expert = cliff.replace(layout=flipped), ca.solve(cliff, ca.Entropy()).occupancy
    fit = ca.fit_reward(cliff, expert, ca.LinearRewards(cells, offset=cliff.given_reward))
    assert fit.weights == pytest.approx(0, abs=1e-6)
    moved = cliff.given_reward.reshape(layout.kinds.shape)[:, ::-1].ravel()
    expected = ca.solve(cliff.replace(reward=moved), ca.Entropy(0.5))
    assert fit.rewards.offset_in(other) == pytest.approx(moved)
    tabled = ca.LinearRewards(cells, offset=cliff.reward)
    with pytest.raises(ca.InputError, match="cannot follow the features"):
        ca.fit_reward(other, expert, tabled)
    own = ca.Features(cells.values, cells.names, offset=moved)
    fit = ca.fit_reward(cliff, ca.solve(cliff, ca.Entropy(0.5)).occupancy, tabled, ca.Entropy(0.5))
    assert fit.solve(other, own).objective == pytest.approx(expected.objective, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"signs": {"tme": -1}}, "signs has 'tme'; the features are 'time'"),
        ({"signs": [1, 2, 0]}, "signs has 2 for 'gain'"),
        ({"signs": [1]}, "signs has shape"),
        ({"offset": np.full(9, np.nan)}, "offset"),
        ({"offset": np.zeros(4)}, r"offset has shape \(4,\)"),
    ],
)
def test_bad_offsets_and_signs(options, words):
    cmdp, rewards = world()
    with pytest.raises(ca.InputError, match=words):
        ca.fit_reward(
            cmdp, log_of(cmdp, 5), ca.LinearRewards(rewards.features, names=NAMES, **options)
        )


def test_a_difference_is_identified_where_its_terms_are_not():
    cmdp, _ = world(share=np.inf)
    by_action = np.broadcast_to(np.eye(3), (9, 3, 3))
    cmdp = cmdp.replace(reward=by_action @ [0, 1.0, 0.5])
    demos, rewards = log_of(cmdp, 50), ca.LinearRewards(by_action, names=[*"abc"])
    bars = ca.uncertainty(ca.fit_reward(cmdp, demos, rewards, estimator="likelihood"), cmdp, demos)
    assert np.isinf(bars.standard_errors).all()
    a, b, _ = np.bincount(demos.actions)
    found = bars.contrast({"b": 1, "a": -1})
    error = np.sqrt(1 / a + 1 / b)
    assert (found.estimate, found.standard_error) == pytest.approx((np.log(b / a), error), 1e-5)
    assert [found.low, found.high] == pytest.approx(
        np.log(b / a) + error * np.array([-1.96, 1.96]), 1e-4
    )
    assert bars.contrast([1, 1, 0]).high == np.inf
