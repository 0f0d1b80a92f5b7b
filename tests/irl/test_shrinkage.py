"""A default fit says so when its bound has cost it a real weight."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.irl.shrinkage import with_lost_weights

YARD = """
discount = 0.9
slip = 0.1
map = ".f.G\\n.f..\\n..m."
[cells]
"." = {{ start = true }}
G = {{ reward = 1.0, absorbing = true }}
m = {{ reward = {mud} }}
f = {{ costs = {{ fire = 1.0 }} }}
[budgets]
fire = 0.2
"""


def trained(tmp_path, mud):
    (tmp_path / "yard.toml").write_text(YARD.format(mud=mud))
    env = gym.make("cirl/Gridworld-v0", map=tmp_path / "yard.toml")
    rewards = ca.LinearRewards(ca.ready_features(env.unwrapped.cmdp, "contrasts"))
    return env.unwrapped.cmdp, ca.IRLTrainer(env, rewards, tune=True).train().fit


def test_a_real_weight_that_the_ball_holds_at_zero_is_a_doubt(tmp_path):
    with pytest.warns(ca.FitWarning, match=r"'m over .' is 0 here, but most likely -0\.5"):
        cmdp, fit = trained(tmp_path, -0.5)
    assert fit.weights[1] == pytest.approx(0, abs=1e-9)
    assert "may have the wrong value" in ca.identifiability(cmdp, fit.rewards, expert=fit).verdict


def test_a_true_zero_is_none(tmp_path):
    _, fit = trained(tmp_path, 0.0)
    assert fit.at_bound
    assert not fit.doubts

    def doubts(weights, nats=0.0, **others):
        best = replace(fit, weights=weights, standard_errors=np.full(3, 0.01), **others)
        return with_lost_weights(fit, lambda: replace(best, log_likelihood=nats), 0.0).doubts

    with pytest.warns(ca.FitWarning, match="far better, by 27 nats"):
        assert doubts(fit.weights, 27.0)

    # Neither is a weight that the log cannot tell from zero, or one that may be a budget's price.
    assert not doubts(-0.01 * np.sign(fit.weights))
    penalty = fit.weights - np.eye(3)[fit.rewards.names.index("f over .")] * fit.multipliers
    assert not doubts(penalty, multipliers=np.zeros(1), doubts=("There is another peak.",))
    with pytest.warns(ca.FitWarning, match="'f over .'"):
        assert doubts(penalty, multipliers=np.zeros(1))
