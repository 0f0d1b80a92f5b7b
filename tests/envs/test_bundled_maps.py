"""The registered grids have the properties claimed for them, by an independent convex program."""

import cvxpy as cp
import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cirl_envs  # noqa: F401

MAPS = ["Paper", "Windy", "Cliff", "Rooms"]


def model(name, **options):
    return gym.make(f"cirl/{name}Grid-v0", **options).unwrapped.cmdp


def optimum(cmdp, entropy):
    """The optimal value, discounted visits and multipliers."""
    visits = cp.Variable(cmdp.allowed.shape, nonneg=True)
    flat, totals, live = cp.vec(visits, order="C"), cp.sum(visits, axis=1), ~cmdp.terminal
    flow = totals == cmdp.initial + cmdp.discount * cmdp.transitions.T @ flat
    limits = cmdp.costs.reshape(flat.size, -1).T @ flat <= cmdp.budgets
    value = cmdp.reward.ravel() @ flat
    if entropy:
        value -= entropy * sum(cp.sum(cp.rel_entr(visits[live, a], totals[live])) for a in range(4))
    problem = cp.Problem(cp.Maximize(value), [flow, limits])
    problem.solve(solver="CLARABEL")
    assert problem.status == "optimal"
    return problem.value, visits.value, limits.dual_value


def test_the_paper_grid_has_its_known_optimum():
    value, _, multipliers = optimum(model("Paper"), 0)
    assert value == pytest.approx(3.6403057882, rel=1e-6)
    assert_allclose(multipliers, [3.57172003, 0.55638363], rtol=1e-4)
    assert optimum(model("Paper"), 1)[0] == pytest.approx(15.3216756561, rel=1e-6)


@pytest.mark.parametrize("entropy", [0, 1])
@pytest.mark.parametrize("name", MAPS)
def test_every_budget_binds(name, entropy):
    cmdp = model(name)
    _, visits, multipliers = optimum(cmdp, entropy)
    assert_allclose(np.tensordot(visits, cmdp.costs, 2), cmdp.budgets, rtol=1e-4)
    assert multipliers.min() > 0.5


@pytest.mark.parametrize("name", MAPS)
def test_the_budgets_can_be_met_with_room_to_spare(name):
    cmdp = model(name)
    _, visits, _ = optimum(cmdp.replace(budgets=0.8 * cmdp.budgets), 0)
    assert (np.tensordot(visits, cmdp.costs, 2) < 0.81 * cmdp.budgets).all()


@pytest.mark.parametrize("budget", [None, [1.0]])
def test_the_cliff_walker_finishes_despite_the_entropy_bonus(budget):
    cmdp = model("Cliff", budgets=budget)
    assert (cmdp.given_reward[~cmdp.terminal] < -np.log(4)).all()
    _, visits, _ = optimum(cmdp, 1)
    policy = visits / visits.sum(axis=1, keepdims=True)
    chain = np.einsum("sa,sat->st", policy, cmdp.transitions.toarray().reshape(*policy.shape, -1))
    assert (cmdp.initial @ np.linalg.matrix_power(chain, 40))[-1] > 0.85


def test_the_random_grid():
    env = gym.make("cirl/RandomGrid-v0", size=40, map_seed=3).unwrapped
    cmdp = env.cmdp
    assert (env.features.shape, env.weights.shape) == ((1600, 20), (20,))
    assert_array_equal(env.features.toarray(), cmdp.layout.kinds.reshape(-1, 1) == np.arange(20))
    assert_allclose(cmdp.reward[:, 2], env.features @ env.weights)
    assert len(np.unique(cmdp.layout.kinds)) == 21
    assert_array_equal(cmdp.given_costs.sum(axis=0), [80] * 4)
    assert (cmdp.discount, cmdp.budgets.tolist()) == (0.99, [2] * 4)
    assert cmdp.transitions[41 * 4 + 3, 42] == pytest.approx(0.925)
    assert_array_equal(model("Random", size=40, map_seed=3).reward, cmdp.reward)
    assert (model("Random", size=40, map_seed=4).reward != cmdp.reward).any()
