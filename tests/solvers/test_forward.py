"""The forward solvers against CVXPY and closed forms, and at the edges of their range."""

import numpy as np
import pytest
from oracles import (
    bundled,
    costs_of,
    cvxpy_solve,
    dense_transitions,
    occupancy_of,
    random_cmdp,
    random_policy,
)
from scipy.special import logsumexp

import cirl_agents as ca
from cirl_envs import CMDP

GRID = bundled("PaperGrid")
pytestmark = pytest.mark.filterwarnings("ignore:.*never to reach a terminal")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("regularizer", "solver"),
    [(ca.Entropy(0.5), None), (ca.Entropy(0.01), None), (ca.Entropy(0.5), ca.NPG()), (None, None)],
)
def test_agrees_with_cvxpy(seed, regularizer, solver):
    cmdp = random_cmdp(seed, awkward=seed % 2 == 1)
    objective, occupancy, multipliers = cvxpy_solve(cmdp, regularizer)
    found = ca.solve(cmdp, regularizer, solver=solver)
    assert multipliers.max() > 1e-3
    assert found.objective == pytest.approx(objective, abs=1e-6)
    assert found.occupancy == pytest.approx(occupancy, abs=1e-5)
    assert found.multipliers == pytest.approx(multipliers, abs=1e-4)


def test_column_generation_agrees_with_cvxpy():
    cmdp = random_cmdp(0, n_states=150, n_costs=3)
    objective, _, multipliers = cvxpy_solve(cmdp, None)
    found = ca.solve(cmdp, None)
    assert found.steps > 3
    assert found.objective == pytest.approx(objective, abs=1e-6)
    assert found.multipliers == pytest.approx(multipliers, abs=1e-4)


def assert_optimal(cmdp, weight, found):
    """The optimality conditions, from the policy and multipliers alone."""
    moves, policy = dense_transitions(cmdp), found.policy
    reward = cmdp.reward - cmdp.reward.mean() - cmdp.costs @ found.multipliers
    system = np.eye(cmdp.n_states) - cmdp.discount * np.einsum("sa,sat->st", policy, moves)
    values = np.linalg.solve(system, (policy * (reward - weight * np.log(policy))).sum(axis=1))
    backup = weight * logsumexp((reward + cmdp.discount * moves @ values) / weight, axis=1)
    assert np.abs(backup - values).max() <= 1e-12 * max(1, np.abs(values).max())
    gaps = costs_of(cmdp, occupancy_of(cmdp, policy)) - cmdp.budgets
    assert gaps.max() < 1e-7
    assert np.abs(gaps[found.multipliers > 0]).max(initial=0) < 1e-7


@pytest.mark.parametrize("weight", [1e-3, 1e-2, 1, 1e2])
@pytest.mark.parametrize("discount", [0.9, 0.9999])
@pytest.mark.parametrize("shift", [0, 1e4, -1e4])
def test_newton_holds_over_its_range(weight, discount, shift):
    budgets = [0.02, 0.02] if discount == 0.9 else [0.05, 0.05]
    cmdp = GRID.replace(discount=discount, budgets=budgets, reward=GRID.reward + shift)
    found = ca.solve(cmdp, ca.Entropy(weight))
    assert found.steps <= 100
    assert_optimal(cmdp, weight, found)


def test_duplicate_constraints_share_a_multiplier():
    twice = GRID.replace(costs=GRID.costs[..., [0, 1, 0, 1]], budgets=[0.02, 0.02, 0.02, 0.021])
    found, once = ca.solve(twice, ca.Entropy(0.01)), ca.solve(GRID, ca.Entropy(0.01))
    assert found.occupancy == pytest.approx(once.occupancy, abs=1e-10)
    assert found.multipliers.reshape(2, 2).sum(axis=0) == pytest.approx(once.multipliers)
    assert found.multipliers[3] == 0


@pytest.mark.parametrize(
    ("regularizer", "solver"), [(ca.Entropy(), None), (ca.Entropy(), ca.NPG()), (None, None)]
)
def test_a_budget_of_zero_masks_what_leads_to_the_cost(regularizer, solver):
    # Action 1 leads from state 0 to 1 and on to 2, where every action costs.
    moves = np.eye(3)[[[0, 1], [2, 2], [0, 0]]]
    cmdp = CMDP(moves, [1, 0, 0], 0.9, reward=[0, 5, 5], costs=[[0], [0], [1]], budgets=[0])
    found = ca.solve(cmdp, regularizer, solver=solver)
    assert found.policy[0].tolist() == [1, 0]
    assert found.multipliers.tolist() == [np.inf]
    assert (found.objective, found.expected_costs[0]) == (0, 0)


def test_a_rate_limit_has_a_closed_form():
    costs = np.array([[[0.0], [1.0]]]) - 0.75
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[[0, 2]], costs=costs, budgets=[0])
    found = ca.solve(cmdp, ca.Entropy())
    assert found.policy[0] == pytest.approx([0.25, 0.75])
    assert found.multipliers == pytest.approx([2 - np.log(3)])


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_the_units_of_a_cost_do_not_matter(unit):
    scaled = GRID.replace(costs=GRID.costs * unit, budgets=GRID.budgets * unit)
    for regularizer in (ca.Entropy(), None):
        expected = ca.solve(GRID, regularizer).multipliers
        assert ca.solve(scaled, regularizer).multipliers * unit == pytest.approx(expected)


def test_warns_when_entropy_pays_to_stay():
    moves = np.eye(2)[[[0, 0, 0, 1], [1, 1, 1, 1]]]
    cmdp = CMDP(moves, [1, 0], 0.95, reward=[0, 1], terminal=[False, True])
    with pytest.warns(UserWarning, match="never to reach a terminal") as caught:
        ca.solve(cmdp, ca.Entropy(1.0))
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_no_such_warning_on_the_cliff():
    assert ca.solve(bundled("CliffGrid"), ca.Entropy(1.0)).converged


def test_not_converging_raises_unless_told_otherwise():
    with pytest.raises(ca.ConvergenceError, match="max_steps") as caught:
        ca.solve(GRID, ca.Entropy(), max_steps=2)
    assert caught.value.result.residuals["violation"] > 1e-3
    assert not ca.solve(GRID, ca.Entropy(), max_steps=2, strict=False).converged


def test_ctrl_c_keeps_what_was_reached():
    def press(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(ca.Interrupted) as caught:
        ca.solve(GRID, ca.Entropy(), callback=press)
    assert (caught.value.result.steps, caught.value.result.converged) == (3, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ca.solve(GRID, ca.Entropy(), solver=ca.LP()), "use solver=Newton"),
        (lambda: ca.solve(GRID, None, solver=ca.Newton()), "use solver=LP"),
        (lambda: ca.solve(GRID, 1.0), "Entropy"),
        (lambda: ca.solve(GRID.replace(reward=None), None), "no reward"),
        (lambda: ca.solve(GRID, None, tol=0), "tol"),
        (lambda: ca.solve(GRID, ca.Entropy(), solver=ca.NPG(1.0)), "diverges"),
        (lambda: ca.Entropy(0), "positive"),
        (lambda: ca.evaluate_policy(GRID, np.ones((36, 4))), r"policy\[0\] sums to 4"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_evaluation_and_prediction():
    cmdp = random_cmdp(1, awkward=True)
    policy = random_policy(cmdp, np.random.default_rng(0))
    found, occupancy = ca.evaluate_policy(cmdp, policy, ca.Entropy(2)), occupancy_of(cmdp, policy)
    bonus = -2 * (occupancy * np.log(np.where(cmdp.allowed, policy, 1)))[1:].sum()
    assert found.objective == pytest.approx(10 * ((occupancy * cmdp.reward).sum() + bonus))
    assert found.expected_costs == pytest.approx(costs_of(cmdp, occupancy))
    actions, _ = found.predict(np.full(20_000, 2))
    assert np.bincount(actions, minlength=3) / 20_000 == pytest.approx(policy[2], abs=0.015)
    assert found.predict(2, deterministic=True)[0] == policy[2].argmax()
    with pytest.raises(ValueError, match="forbids"):
        ca.evaluate_policy(cmdp, np.full((8, 3), 1 / 3))
