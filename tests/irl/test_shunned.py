"""A penalty inside a feature fits like the mask that it stands for."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import random_cmdp
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP

WEIGHTS = np.array([0.7, -0.4])

pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.BudgetWarning")


def setting(seed, regularizer):
    cmdp, random = random_cmdp(seed), np.random.default_rng(seed)
    features, allowed = random.normal(size=(8, 3, 2)), random.random((8, 3)) > 0.2
    allowed[:, :2], allowed[0, 2] = True, False
    masked = cmdp.replace(reward=features @ WEIGHTS, allowed=allowed)
    even = ca.evaluate_policy(masked, allowed / allowed.sum(axis=1, keepdims=True))
    masked = masked.replace(budgets=even.expected_costs)
    return masked, features, ca.solve(masked, regularizer)


@pytest.mark.parametrize("penalty", [1e6, 1e12, 1e20])
@pytest.mark.parametrize("source", ["exact", "square", "occupancy", "likelihood"])
def test_the_fit_is_that_of_the_masked_model(source, penalty):
    regularizer = ca.OccupancyL2(10.0) if source == "square" else ca.Entropy()
    masked, features, best = setting(1, regularizer)
    expert, options = best.occupancy, {}
    if source in ("occupancy", "likelihood"):
        env, options = gym.make("cirl/Tabular-v0", cmdp=masked), {"estimator": source}
        expert = ca.collect(env, best, 200, seed=0)
    plain = ca.fit_reward(masked, expert, ca.LinearRewards(features), regularizer, **options)
    cmdp = masked.replace(allowed=np.ones((8, 3), bool))
    features[~masked.allowed, 0] = -penalty
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(features), regularizer, **options)
    assert fit.weights == pytest.approx(plain.weights, abs=1e-5)
    assert fit.doubts == plain.doubts
    if source == "likelihood":
        expected = ca.uncertainty(plain, masked, expert).intervals
        assert ca.uncertainty(fit, cmdp, expert).intervals == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_penalty_on_a_terminal_state_forbids_entering_it(form):
    moves = np.eye(3)[[[0, 1, 2], [0, 1, 2], [2, 2, 2]]]
    features = np.array([[1.0], [2], [-1e12]])
    cmdp = CMDP(moves, [1, 0, 0], 0.9, reward=features @ [0.7], terminal=[False, False, True])
    expert = ca.solve(cmdp, ca.Entropy()).occupancy
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(form(features)))
    assert fit.weights == pytest.approx([0.7])


def test_a_weight_that_would_seek_the_penalty_out_is_a_doubt():
    masked, features, best = setting(1, ca.OccupancyL2(10.0))
    features[~masked.allowed, 1] = -1e9
    cmdp, rewards = masked.replace(allowed=np.ones((8, 3), bool)), ca.LinearRewards(features)
    with pytest.warns(ca.FitWarning, match="lost in rounding"):
        assert ca.fit_reward(cmdp, best.occupancy, rewards, ca.OccupancyL2(10.0)).doubts


@pytest.mark.parametrize("sentinel", [99, 999, 9999, 99999])
def test_a_sentinel_is_no_sign_of_a_runaway(sentinel):
    cmdp = CMDP(np.ones((1, 3, 1)), [1], 0.9)
    demos = ca.Demonstrations.from_episodes([([0], [a]) for a in [0] * 70 + [1] * 30])
    rewards = ca.LinearRewards([[[1.0], [0], [-sentinel]]])
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx([np.log(7 / 3)], abs=1e-3)


@pytest.mark.parametrize("penalty", [1e9, 1e20])
def test_a_penalty_in_the_offset_is_a_mask_too(penalty):
    masked, features, best = setting(1, ca.Entropy())
    cmdp = masked.replace(allowed=np.ones((8, 3), bool))
    rewards = ca.LinearRewards(features, offset=-penalty * ~masked.allowed)
    fit = ca.fit_reward(cmdp, best.occupancy, rewards)
    assert fit.weights == pytest.approx(WEIGHTS, abs=1e-9)
    assert fit.policy == pytest.approx(best.policy, abs=1e-9)
