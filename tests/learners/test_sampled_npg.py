"""The model-free agent really learns, from reset and step alone."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled, random_cmdp

import cirl_agents as ca

GRID = bundled("PaperGrid", budgets=[0.05, 0.05])


class Blind(gym.vector.VectorWrapper):
    """Hides the model, and everything else but the spaces, `reset` and `step`."""

    unwrapped = call = get_attr = None


def train(cmdp, steps, **options):
    envs = Blind(gym.make_vec("cirl/Tabular-v0", 256, cmdp=cmdp))
    return ca.train_sampled_npg(
        envs, budgets=cmdp.budgets, discount=cmdp.discount, steps=steps, **options
    )


@pytest.mark.parametrize("regularizer", [None, ca.Entropy(1.0)])
def test_meets_the_budgets_near_the_optimum(regularizer):
    learned = train(GRID, 3_000_000, regularizer=regularizer)
    grade = ca.grade(GRID, learned, regularizer)
    assert grade.share_of_optimum > 0.98
    assert (grade.expected_costs < 1.1 * GRID.budgets).all()
    assert learned.estimated_costs == pytest.approx(grade.expected_costs, abs=0.005)
    assert learned.steps <= 3_000_000


@pytest.mark.filterwarnings("ignore:.*never to reach")
def test_masks_terminal_states_and_entropy():
    cmdp, entropy = random_cmdp(1, awkward=True).unconstrained(), ca.Entropy(0.5)
    learned = train(cmdp, 600_000, regularizer=entropy)
    exact = ca.solve(cmdp, entropy).occupancy
    assert np.abs(ca.grade(cmdp, learned).occupancy - exact).sum() < 0.05


def test_a_seed_repeats_and_ctrl_c_keeps_the_policy():
    def press(report):
        if report.step > 50_000:
            raise KeyboardInterrupt

    stops = []
    for _ in range(2):
        with pytest.raises(ca.Interrupted) as caught:
            train(GRID, 1_000_000, callback=press, seed=3)
        stops.append(caught.value.result)
    assert np.array_equal(stops[0].policy, stops[1].policy)
    assert np.ptp(stops[0].policy) > 0.5


@pytest.mark.parametrize("budgets", [[1, -np.inf], [[1, 1]]])
def test_malformed_budgets_are_refused(budgets):
    with pytest.raises(ca.InputError, match="give a list"):
        ca.train_sampled_npg("cirl/PaperGrid-v0", budgets=budgets, discount=0.9)


def test_a_missing_cost_is_an_error():
    with pytest.raises(ValueError, match='no "costs"'):
        ca.train_sampled_npg(gym.make_vec("FrozenLake-v1", 2), budgets=[1], discount=0.9)
    with pytest.raises(ValueError, match="reports 2 costs"):
        ca.train_sampled_npg("cirl/PaperGrid-v0", budgets=[1], discount=0.9)


def test_a_grade_reports_broken_budgets():
    grade = ca.grade(GRID, ca.solve(GRID.replace(budgets=[0.05, np.inf]), None))
    assert grade.optimal_return == pytest.approx(3.6590447075)
    assert grade.share_of_optimum == pytest.approx(grade.expected_return / 3.6590447075)
    assert grade.broken_budgets == ("lower",)
