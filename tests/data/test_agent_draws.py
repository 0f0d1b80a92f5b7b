"""An agent and an environment with the same seed draw different numbers."""

import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP, discretize


def on_a_table():
    return ca.solve(CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[0]), ca.Entropy()), np.zeros(
        4000, int
    )


def on_a_grid():
    def stay(states, actions, rng):
        return states, np.zeros(len(states)), None, np.zeros(len(states), bool)

    grid = discretize(stay, [[0, 1]], [[0], [1]], [[0]], 0.5)
    return grid.agent(ca.solve(grid.cmdp, ca.Entropy())), np.zeros((4000, 1))


@pytest.mark.parametrize("make", [on_a_table, on_a_grid])
def test_a_coin_of_the_agent_is_not_that_of_a_simulator(make):
    agent, observations = make()
    actions = agent.predict(observations)[0].ravel()
    for draws in np.random.default_rng(0).random((2, len(actions))):
        assert np.mean(actions == (draws > 0.5)) == pytest.approx(0.5, abs=0.04)
