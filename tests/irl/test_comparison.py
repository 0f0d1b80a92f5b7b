"""Which regularizer a comparison of rewards plans with."""

import pytest
from oracles import random_cmdp

import cirl_agents as ca


@pytest.mark.parametrize("shared", [False, True])
def test_a_fit_is_compared_under_its_own_regularizer_unless_one_is_given(shared):
    cmdp, sharp = random_cmdp(0).unconstrained(), ca.Entropy(0.2)
    rewards, expert = ca.LinearRewards(cmdp.reward[..., None]), ca.solve(cmdp, sharp).occupancy
    fit = ca.fit_reward(cmdp, expert, rewards, sharp)
    fit = ca.fit_shared_reward([ca.Task(cmdp, expert)], rewards, sharp) if shared else fit
    assert ca.compare_rewards(cmdp, fit).solution.occupancy == pytest.approx(expert, abs=1e-7)
    for other in (ca.Entropy(1.0), None):
        found = ca.compare_rewards(cmdp, fit, other).solution.occupancy
        assert found == pytest.approx(ca.solve(cmdp, other).occupancy, abs=1e-6)
