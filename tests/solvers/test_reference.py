"""The paper's grid, against values from an independent dense solver and `linprog`."""

import numpy as np
import pytest
from oracles import bundled, costs_of, dense_transitions, occupancy_of

import cirl_agents as ca

GRID = bundled("PaperGrid")
ENTROPY = ca.Entropy(1.0)


@pytest.mark.parametrize(("solver", "accuracy"), [(ca.Newton(), 1e-8), (ca.NPG(), 1e-5)])
def test_expert(solver, accuracy):
    expert = ca.solve(GRID, ENTROPY, solver=solver)
    assert expert.converged
    assert expert.multipliers == pytest.approx([31.11439835, 5.03319806], abs=2 * accuracy)
    assert expert.objective == pytest.approx(15.3216756561, abs=accuracy / 10)
    assert expert.expected_return == pytest.approx(2.9443825155, abs=accuracy / 10)
    assert expert.occupancy.sum() == pytest.approx(1)
    assert expert.visits.sum() == pytest.approx(10)


def test_newton_needs_few_steps_and_npg_agrees():
    newton = ca.solve(GRID, ENTROPY)
    assert newton.steps <= 24
    assert np.abs(occupancy_of(GRID, newton.policy) - newton.occupancy).sum() < 1e-13
    assert costs_of(GRID, newton.occupancy) == pytest.approx(GRID.budgets, abs=1e-11)
    npg = ca.solve(GRID, ENTROPY, solver=ca.NPG())
    assert np.abs(npg.occupancy - newton.occupancy).sum() < 1e-6


def test_without_constraints():
    free = ca.solve(GRID.unconstrained(), ENTROPY)
    assert free.objective == pytest.approx(15.9353683548, abs=1e-9)
    assert free.multipliers.tolist() == [0, 0]


def test_linear_program():
    best = ca.solve(GRID, None)
    assert best.expected_return == pytest.approx(3.6403057882, abs=1e-9)
    assert best.multipliers == pytest.approx([3.57172003, 0.55638363], abs=1e-7)
    looser = ca.solve(GRID.replace(budgets=[0.05, 0.05]), None)
    assert looser.expected_return == pytest.approx(3.6590447075, abs=1e-9)


@pytest.mark.parametrize("solver", [ca.NPG(), ca.NPG(step_size=1.0)])
def test_npg_without_a_regularizer_reports_a_true_gap(solver):
    found = ca.solve(GRID.replace(budgets=[0.05, 0.05]), None, solver=solver)
    assert 1 - found.expected_return / 3.6590447075 <= found.residuals["gap"] <= 1e-2
    assert found.expected_costs.max() <= 0.05 * 1.01


def test_one_step_size_is_algorithm_one():
    step, expert = 0.05, ca.solve(GRID, ENTROPY).occupancy
    features = ca.ready_features(GRID, "boundary").values.toarray()
    moves, ball = dense_transitions(GRID), ca.L2Ball(0.01)
    policy, weights, prices = np.full((36, 4), 0.25), np.zeros(20), np.zeros(2)
    for _ in range(25):
        reward = (features @ weights)[:, None] - GRID.costs @ prices
        system = np.eye(36) - 0.9 * np.einsum("sa,sat->st", policy, moves)
        values = np.linalg.solve(system, (policy * (reward - np.log(policy))).sum(axis=1))
        policy = policy ** (1 - step / 0.1) * np.exp(step * (reward + 0.9 * moves @ values) / 0.1)
        policy /= policy.sum(axis=1, keepdims=True)
        occupancy = occupancy_of(GRID, policy)
        weights = weights - step * (occupancy - expert).sum(axis=1) @ features
        weights *= min(1, 0.01 / np.linalg.norm(weights))
        prices = np.maximum(prices - step * 0.1 * (GRID.budgets - costs_of(GRID, occupancy)), 0)
    rewards = ca.LinearRewards(features, bound=ball)
    fit = ca.fit_reward(GRID, expert, rewards, solver=ca.NPG(step), max_steps=25, strict=False)
    assert not fit.converged
    assert fit.policy == pytest.approx(policy, abs=1e-12)
    assert fit.weights == pytest.approx(weights, abs=1e-12)
    assert fit.multipliers == pytest.approx(prices, abs=1e-12)


@pytest.mark.parametrize("regularizer", [ENTROPY, None])
@pytest.mark.parametrize(
    ("budgets", "nearest"),
    [([0.001, np.inf], [0.0107350043, np.inf]), ([np.inf, 0.0], [np.inf, 0.0050806767])],
)
def test_nearest_budgets_can_be_met(regularizer, budgets, nearest):
    with pytest.raises(ca.InfeasibleError, match="nearest") as caught:
        ca.solve(GRID.replace(budgets=budgets), regularizer)
    assert caught.value.nearest_budgets == pytest.approx(nearest, abs=1e-8)
    which, values = np.isfinite(budgets).argmax(), np.zeros(36)
    for _ in range(400):
        values = (GRID.costs[..., which] + 0.9 * dense_transitions(GRID) @ values).min(axis=1)
    assert 0 < caught.value.nearest_budgets[which] - GRID.initial @ values < 2e-9
    assert ca.solve(GRID.replace(budgets=caught.value.nearest_budgets), regularizer).converged


@pytest.mark.parametrize(
    ("regularizer", "solver"),
    [(ENTROPY, None), (ENTROPY, ca.NPG()), (ENTROPY, ca.NPG(0.1)), (None, None), (None, ca.NPG())],
)
def test_budgets_that_fail_only_together(regularizer, solver):
    with pytest.raises(ca.InfeasibleError, match="upper"):
        ca.solve(GRID.replace(budgets=[0.0108, 0.0051]), regularizer, solver=solver)
