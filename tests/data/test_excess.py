"""A log breaks a budget only if it is over by more than sampling error."""

import warnings

import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP


def warnings_of(paid, episodes, budget, unit=1.0, origin=0.0):
    """Of a fit to one-step episodes, `paid` of which take the costly action."""
    costs = unit * np.array([[[0.0], [1.0]]]) + origin
    budgets = [unit * budget + origin]
    cmdp = CMDP(np.ones((1, 2, 1)), [1.0], 1.0, costs=costs, budgets=budgets, horizon=1)
    demos = ca.Demonstrations.from_episodes([([0], [int(i < paid)]) for i in range(episodes)])
    rewards = ca.LinearRewards(np.array([[[1.0], [0.0]]]), ridge=1.0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ca.fit_reward(cmdp, demos, rewards, estimator="occupancy")
    return [str(x.message) for x in caught if x.category is ca.BudgetWarning]


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-4, 0), (1e3, -5e3)])
def test_the_warning_starts_at_three_standard_errors(unit, origin):
    # A share near a half of 400 has a standard error of 0.025, which is 10 episodes.
    assert not warnings_of(228, 400, 0.5, unit, origin)
    assert warnings_of(232, 400, 0.5, unit, origin)


def test_the_warning_gives_the_cost_and_its_error():
    (text,) = warnings_of(320, 400, 0.5)
    assert "by 0.3" in text
    assert "0.8 ± 0.02 against 0.5" in text


@pytest.mark.parametrize(
    ("paid", "episodes", "budget", "broken"),
    [
        (1, 400, 0, True),
        (1, 1, 0, True),
        (2, 10, 1e-4, True),
        (1, 1, 0.5, False),
        (4, 5, 0.2, False),
    ],
)
def test_few_costly_episodes_break_only_a_budget_that_all_but_forbids_them(
    paid, episodes, budget, broken
):
    assert bool(warnings_of(paid, episodes, budget)) == broken
