"""Discount 1, and discounts next to it."""

import gymnasium as gym
import numpy as np
import pytest
from episodic import chain, convex, ending_model, highs, induction

import cirl_agents as ca
import cirl_envs
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.linear.method import forced


@pytest.mark.parametrize("seed", range(8))
def test_the_linear_program_is_that_of_highs(seed):
    cmdp = ending_model(seed, n_states=9 if seed % 2 else 70)
    found = ca.solve(cmdp, None)
    assert found.expected_return == pytest.approx(highs(cmdp)[0], rel=1e-8)
    assert found.expected_costs <= cmdp.budgets + 1e-8
    assert not found.visits[cmdp.terminal].any()
    assert found.occupancy == pytest.approx(found.visits / found.visits.sum())
    assert cmdp.initial @ found.values == pytest.approx(found.expected_return)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("weight", "solver"), [(1.0, None), (0.01, None), (1.0, ca.NPG())])
def test_entropy_agrees_with_cvxpy(seed, weight, solver):
    cmdp = ending_model(seed)
    best, (visits,), price = convex([cmdp], weight)
    found = ca.solve(cmdp, ca.Entropy(weight), solver=solver)
    assert found.objective == pytest.approx(best, abs=1e-5)
    assert found.visits.ravel() == pytest.approx(visits, abs=2e-3)
    assert found.multipliers[0] == pytest.approx(price, rel=1e-2, abs=1e-3)


@pytest.mark.parametrize("regularizer", [ca.Entropy(1.0), ca.Tsallis(1.0), None])
def test_iterative_solves_give_the_same(regularizer):
    cmdp = ending_model(0, n_states=40)
    direct = ca.solve(cmdp, regularizer)
    with forced("iterative"):
        assert ca.solve(cmdp, regularizer).objective == pytest.approx(direct.objective, rel=1e-7)


def toy(name):
    return cirl_envs.from_gymnasium(gym.make(name), discount=1.0)


def test_cliff_walking_takes_thirteen_steps():
    found = ca.solve(cmdp := toy("CliffWalking-v1"), None)
    assert (found.expected_return, found.visits.sum()) == pytest.approx((-13, 13))
    # The cliff is never stood on, but has a best action like any other state.
    assert found.values[:48] == pytest.approx(induction(cmdp, cmdp.reward, 1e-9, 60)[1][0, :48])


def test_taxi_has_its_known_optimum():
    assert ca.solve(toy("Taxi-v4"), None).expected_return == pytest.approx(7.93)


@pytest.mark.parametrize("regularizer", [ca.Entropy(1.0), ca.Entropy(0.01), ca.Tsallis(1.0), None])
@pytest.mark.parametrize("seed", range(3))
def test_discounts_near_one_approach_it(seed, regularizer):
    cmdp = ending_model(seed, n_states=(9, 9, 70)[seed])
    limit = ca.solve(cmdp, regularizer)
    for gap in (1e-6, 1e-7, 1e-8, 1e-9):
        found = ca.solve(near := cmdp.replace(discount=1 - gap), regularizer)
        assert found.objective == pytest.approx(limit.objective, rel=100 * gap + 1e-8)
        assert found.expected_costs <= cmdp.budgets + 1e-7
        assert not broken_budgets(near, ca.evaluate_policy(near, found).expected_costs)


def test_a_start_that_cannot_finish_is_named():
    cmdp = chain([[1, 1], [1, 1], [2, 2]], -np.ones((3, 2)), [2], state_names=["a", "pit", "end"])
    for regularizer in (None, ca.Entropy(1.0)):
        with pytest.raises(ca.EndlessError, match=r"start in the state 'a'.*'pit'.*terminal"):
            ca.solve(cmdp, regularizer)


def test_a_loop_that_pays_is_named():
    moves, names = [[1, 3], [2, 3], [1, 3], [3, 3]], ["a", "b", "c", "end"]
    cmdp = chain(moves, [[0, 0], [3, 0], [-1, 0], [0, 0]], [3], state_names=names)
    with pytest.raises(ca.EndlessError, match=r"states '[bc]', '[bc]' pays for ever, 1 a step"):
        ca.solve(cmdp, None)


@pytest.mark.parametrize("margin", [-0.5, -1e-4, 0, 1e-4, 0.5])
def test_entropy_pays_for_ever_from_its_closed_form(margin):
    step = -np.log(2) + margin  # Two ways to stay, and one to end.
    cmdp = chain([[0, 0, 1], [1, 1, 1]], [[step, step, 0]] * 2, [1])
    if margin < 0:
        value = -np.log(1 - 2 * np.exp(step))
        assert ca.solve(cmdp, ca.Entropy(1.0)).objective == pytest.approx(value, rel=1e-8)
    else:
        with pytest.raises(ca.EndlessError, match=r"state '0'.*bonus is 0.693.*lower the weight"):
            ca.solve(cmdp, ca.Entropy(1.0))


@pytest.mark.parametrize("regularizer", [None, ca.Entropy(1.0), ca.Entropy(1e-3), ca.Tsallis(1.0)])
def test_a_budget_bounds_a_loop_that_pays(regularizer):
    costs = np.array([[1.0, 0], [0, 0]])[..., None]
    cmdp = chain([[0, 1], [1, 1]], [[2, 0], [0, 0]], [1], costs=costs, budgets=[3.0])
    found = ca.solve(cmdp, regularizer)
    assert found.policy[0] == pytest.approx([0.75, 0.25])
    assert found.expected_return == pytest.approx(6)


def test_what_no_policy_reaches_does_not_matter():
    moves = [[3, 3], [1, 3], [3, 0], [3, 3]]
    found = ca.solve(chain(moves, [[-1, -2], [5, 0], [0, 0], [0, 0]], [3]), ca.Entropy(1.0))
    assert found.objective == pytest.approx(np.logaddexp(-1, -2))
    assert np.isfinite(found.values).all()


def test_a_trap_is_avoided_and_one_that_may_be_better_is_told():
    def solved(in_trap, regularizer=None):
        reward = [[-1, -5], [in_trap] * 2, [0, 0]]
        return ca.solve(chain([[1, 2], [1, 1], [2, 2]], reward, [2]), regularizer)

    assert solved(-1).expected_return == solved(-1, ca.Entropy(1.0)).expected_return == -5
    with pytest.warns(ca.ModelWarning, match="No terminal state can be reached from the state '1'"):
        assert solved(0).expected_return == -5
    for arguments in [(0.1,), (0, ca.Entropy(1.0))]:
        with pytest.raises(ca.EndlessError, match="state '1' pays for ever"):
            solved(*arguments)


def test_waiting_for_free_does_not_replace_ending():
    cmdp = chain([[0, 1], [1, 1]], [[0, 1], [0, 0]], [1])
    assert ca.solve(cmdp, None).expected_return == 1
    with pytest.warns(ca.ModelWarning, match="pays nothing, which is more than ending"):
        assert ca.solve(cmdp.replace(reward=-cmdp.reward), None).expected_return == -1


def test_a_chain_that_a_random_walk_never_finishes():
    size = 200
    moves = [[state + 1, 0] for state in range(size)] + [[size] * 2]
    found = ca.solve(chain(moves, -np.ones((size + 1, 2)), [size]), ca.Entropy(1.0))
    ratio = np.exp(-1)
    assert found.objective == pytest.approx(-size - np.log(1 - ratio / (1 - ratio)))


def test_a_policy_must_end_where_it_goes():
    cmdp = chain([[1, 2], [1, 2], [2, 2]], -np.ones((3, 2)), [2])
    assert ca.evaluate_policy(cmdp, [1, 0, 0]).values == pytest.approx([-1, 0, 0])
    with pytest.raises(ca.EndlessError, match=r"may never end.*'1'"):
        ca.evaluate_policy(cmdp, [0, 0, 0])


def test_budgets_that_leave_no_way_to_end_are_infeasible():
    costs = np.array([[0.0, 1], [0, 0]])[..., None]
    for budget in (0.0, 0.5):
        cmdp = chain([[0, 1], [1, 1]], -np.ones((2, 2)), [1], costs=costs, budgets=[budget])
        for regularizer in (None, ca.Entropy(1.0)):
            with pytest.raises(ca.InfeasibleError, match=r"nearest that can be met are cost_0 1"):
                ca.solve(cmdp, regularizer)


@pytest.mark.parametrize("regularizer", [None, ca.Entropy(1.0)])
def test_other_units_and_huge_penalties_change_nothing(regularizer):
    cmdp = ending_model(1)
    found = ca.solve(cmdp, regularizer)
    scaled = cmdp.replace(costs=1e6 * cmdp.costs, budgets=1e6 * cmdp.budgets)
    assert ca.solve(scaled, regularizer).objective == pytest.approx(found.objective, rel=1e-7)
    penalized = cmdp.replace(reward=np.where(cmdp.allowed, cmdp.reward, -1e12), allowed=None)
    assert ca.solve(penalized, regularizer).objective == pytest.approx(found.objective, rel=1e-7)


@pytest.mark.parametrize(
    ("regularizer", "solver", "text"),
    [
        (ca.Entropy(1.0), ca.OccupancyGDA(), "only with a horizon.*Newton"),
        (None, ca.NPG(), "at discount 1.*LP"),
        (ca.OccupancyL2(1.0), None, "Entropy, KL, Tsallis and no regularizer take both"),
    ],
)
def test_what_cannot_take_it_says_what_can(regularizer, solver, text):
    with pytest.raises(ca.InputError, match=text):
        ca.solve(ending_model(0), regularizer, solver=solver)


def test_a_loop_off_the_route_that_only_a_budget_limits():
    cmdp = chain([[2, 1], [1, 2], [2, 2]], [[0, -3.0], [1, 0], [0, 0]], [2])
    cmdp = cmdp.replace(costs=(cmdp.reward > 0)[..., None], budgets=[5.0])
    with pytest.raises(ca.EndlessError, match="only the budget 'cost_0' limits it"):
        ca.solve(cmdp, None)


@pytest.mark.parametrize("regularizer", [None, ca.Entropy()])
def test_impossible_budgets_beside_a_loop_that_lowers_one_cost(regularizer):
    cmdp = chain([[0, 1], [1, 1]], [[-1.0, 0], [0, 0]], [1])
    cmdp = cmdp.replace(costs=[[[1, -1], [4, 0]], [[0, 0], [0, 0]]], budgets=[3, 3])
    with pytest.raises(ca.InfeasibleError) as caught:
        ca.solve(cmdp, regularizer)
    assert caught.value.nearest_budgets == pytest.approx([4, 3])
