"""The limits that an error suggests give a good fit, in any units."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import random_cmdp

import cirl_agents as ca
from cirl_agents.irl.tuning import Tuner
from cirl_envs import from_gymnasium

TAXI = from_gymnasium(gym.make("Taxi-v4"), 0.95)
EVENTS = np.stack([TAXI.reward == paid for paid in (-10, -1, 20)], axis=2) * 1.0

pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.CirlWarning")


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("estimator", ["exact", "occupancy", "likelihood"])
def test_each_suggested_limit_comes_near_the_experts_return(estimator, unit):
    regularizer = ca.Entropy(0.3)
    expert = ca.solve(TAXI, None if estimator == "exact" else regularizer)
    given = expert.occupancy
    if estimator != "exact":
        env = gym.make("cirl/Tabular-v0", cmdp=TAXI, max_episode_steps=200)
        given = ca.collect(env, expert, 300, seed=0)

    def fit(**limit):
        rewards, name = ca.LinearRewards(EVENTS * unit, **limit), estimator
        return ca.fit_reward(
            TAXI, given, rewards, regularizer, estimator=name.replace("exact", "occupancy")
        )

    with pytest.raises(ca.UnboundedError) as caught:
        fit()
    bound, ridge = (remedy.arguments for remedy in caught.value.remedies[:2])
    assert (set(bound), set(ridge)) == ({"bound"}, {"ridge"})
    for limit in (bound, ridge):
        earned = (fit(**limit).visits * TAXI.reward).sum()
        assert earned == pytest.approx(expert.expected_return, abs=0.7)


@pytest.mark.parametrize("units", [[100, 100, 100], [1e-6, 1e-6, 1e-6], [1e3, 1, 1e-3]])
def test_the_search_for_a_radius_follows_the_features_units(units):
    cmdp, random = random_cmdp(0).unconstrained(), np.random.default_rng(0)
    features = random.normal(size=(8, 3, 3))
    cmdp = cmdp.replace(reward=features @ [1, -1, 1])
    best = ca.solve(cmdp, ca.Entropy())
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), best, 1000, seed=0)
    tuner = Tuner([ca.Task(cmdp, demos)], ca.Entropy(), "occupancy", lambda *_: None)
    fit = tuner.fit(tuner.prepared(ca.LinearRewards(features * units)), rescue=False)
    assert fit.weights * units == pytest.approx([1, -1, 1], abs=0.15)


def test_an_overspent_budget_is_named_as_a_cause_of_no_finite_fit():
    env = gym.make("cirl/PaperGrid-v0")
    cmdp = env.unwrapped.cmdp
    demos = ca.collect(env, ca.solve(cmdp.unconstrained(), ca.Entropy()), 30, seed=0)
    with pytest.raises(ca.UnboundedError, match="overspend a budget"):
        ca.fit_reward(cmdp, demos, ca.LinearRewards(ca.ready_features(cmdp, "contrasts")))


def test_the_searched_radius_does_not_shrink_a_weight_that_the_log_needs():
    env = gym.make("cirl/PaperGrid-v0")
    cmdp, features = env.unwrapped.cmdp, ca.ready_features(env.unwrapped.cmdp, "contrasts")
    demos = ca.collect(env, ca.solve(cmdp, ca.Entropy()), 300, seed=1)
    tuner = Tuner([ca.Task(cmdp, demos)], ca.Entropy(), "occupancy", lambda *_: None)
    fit = tuner.fit(tuner.prepared(ca.LinearRewards(features)), rescue=False)
    wide = ca.fit_reward(cmdp, demos, ca.LinearRewards(features, bound=ca.L1Ball(5.0)))
    assert np.abs(wide.weights[1:]).max() > 1  # The hazards' weights chase the noise.
    assert fit.weights == pytest.approx([wide.weights[0], 0, 0], abs=1e-4)
