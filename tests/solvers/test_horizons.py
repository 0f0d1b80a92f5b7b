"""A policy for each step of a horizon."""

import pickle

import numpy as np
import pytest
from episodic import chain, convex, ending_model, highs, induction

import cirl_agents as ca
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.unrolling import unrolled

KINDS = [(1.0, 0), (1.0, 2), (0.8, 0), (0.8, 2)]


@pytest.mark.parametrize(("discount", "ends"), [*KINDS, (0.0, 2)])
@pytest.mark.parametrize("horizon", [1, 6])
def test_it_is_backward_induction(discount, ends, horizon):
    cmdp = ending_model(0, discount=discount, horizon=horizon, ends=ends).unconstrained()
    found, (logs, values) = ca.solve(cmdp, ca.Entropy(0.5)), induction(cmdp, cmdp.reward, 0.5)
    assert found.policy[:, ~cmdp.terminal] == pytest.approx(np.exp(logs)[:, ~cmdp.terminal])
    assert found.objective == pytest.approx(cmdp.initial @ values[0])
    assert found.visits.shape == found.occupancy.shape == (horizon, 9, 3)
    assert (found.occupancy.sum(), found.visits[0].sum()) == pytest.approx((1, 1))
    assert cmdp.initial @ found.values[0] == pytest.approx(found.expected_return)
    best = ca.solve(cmdp, None)
    assert best.values == pytest.approx(induction(cmdp, cmdp.reward, 1e-10)[1], abs=1e-8)


@pytest.mark.parametrize(("discount", "ends"), KINDS)
@pytest.mark.parametrize("solver", [None, ca.NPG(), ca.OccupancyGDA()])
def test_budgets_agree_with_cvxpy_and_highs(discount, ends, solver):
    cmdp = ending_model(1, discount=discount, horizon=5, ends=ends)
    best, (visits,), price = convex([cmdp], 0.5)
    found = ca.solve(cmdp, ca.Entropy(0.5), solver=solver)
    assert found.objective == pytest.approx(best, abs=1e-5)
    assert found.visits.ravel() == pytest.approx(visits, abs=2e-3)
    assert found.multipliers[0] == pytest.approx(price, rel=1e-2)
    if solver != ca.OccupancyGDA():
        found = ca.solve(cmdp, None, solver=solver)
        assert found.objective == pytest.approx(highs(cmdp)[0], rel=1e-2 if solver else 1e-8)


def test_column_generation_agrees_with_highs():
    cmdp = ending_model(2, n_states=40, horizon=8)
    assert ca.solve(cmdp, None).objective == pytest.approx(highs(cmdp)[0], rel=1e-8)


def test_a_terminal_state_is_charged_on_entry_and_the_last_state_is_not():
    cmdp = chain([[1], [2], [2]], np.zeros((3, 1)), [2]).replace(reward=[1.0, 10.0, 100.0])
    returns = [ca.solve(cmdp.replace(horizon=x), None).expected_return for x in (1, 2, 3)]
    assert returns == pytest.approx([1, 111, 111])


def test_a_long_horizon_approaches_none():
    for discount in (0.7, 1.0):
        cmdp = ending_model(3, discount=discount)
        found, limit = (ca.solve(x, ca.Entropy(1.0)) for x in (cmdp.replace(horizon=200), cmdp))
        assert found.objective == pytest.approx(limit.objective, rel=1e-8)
        assert found.policy[0] == pytest.approx(limit.policy, abs=1e-7)


def test_an_offset_changes_nothing_unless_an_episode_can_end():
    cmdp = ending_model(0, horizon=5, ends=0)
    shifted = cmdp.replace(reward=cmdp.reward + 1e8, costs=cmdp.costs + 1e5)
    found = ca.solve(shifted.replace(budgets=cmdp.budgets + 5e5), ca.Entropy(1.0))
    assert found.policy == pytest.approx(ca.solve(cmdp, ca.Entropy(1.0)).policy, abs=1e-6)


def test_a_reference_may_be_one_for_all_steps_or_for_each():
    cmdp = ending_model(0, horizon=4).unconstrained()
    reference = np.random.default_rng(0).dirichlet(np.ones(3), 9)
    logs, _ = induction(cmdp, cmdp.reward + np.log(reference))
    assert ca.solve(cmdp, ca.KL(reference)).policy[:, :7] == pytest.approx(np.exp(logs)[:, :7])
    first = ca.solve(cmdp, ca.Entropy(1.0))
    again = ca.solve(cmdp.replace(reward=np.zeros(9)), ca.KL(first))
    assert again.policy == pytest.approx(first.policy)


def test_any_form_of_a_policy_is_evaluated():
    cmdp = ending_model(0, horizon=4).unconstrained()
    best = ca.solve(cmdp, None)
    for policy in (best, best.policy, best.policy.argmax(axis=2)):
        assert ca.evaluate_policy(cmdp, policy).expected_return == pytest.approx(best.objective)
    same = [np.zeros(9), np.eye(3)[[0] * 9], np.zeros((4, 9))]
    assert len({ca.evaluate_policy(cmdp, x).expected_return for x in same}) == 1
    with pytest.raises(ca.InputError, match=r"needs \(4, 9, 3\)"):
        ca.evaluate_policy(cmdp, best.policy[:3])


def test_predict_carries_the_step():
    cmdp = chain([[0, 1], [1, 1]], [[1, 1.5], [0, 0]], [1], horizon=3)
    best, state, actions = pickle.loads(pickle.dumps(ca.solve(cmdp, None))), None, []
    for _ in range(3):
        action, state = best.predict(0, state)
        actions.append(action)
    assert actions == [0, 0, 1]
    with pytest.raises(ca.InputError, match="step, from 0 to 2"):
        best.predict(0, state)
    actions, state = best.predict([0, 0], np.array([3, 2]), np.array([True, False]))
    assert (actions.tolist(), state.tolist()) == ([0, 1], [1, 3])


def test_the_layers_multiply_as_the_whole_matrix_does():
    model, rng = unrolled(ending_model(0, horizon=3)), np.random.default_rng(0)
    layers, whole = Dynamics(model).transitions, model._given_transitions
    values, mass = rng.random((28, 2)) * (np.arange(28) < 27)[:, None], rng.random(84)
    assert layers[10:70] @ values == pytest.approx((whole @ values)[10:70])
    assert (layers.T @ mass)[:-1] == pytest.approx((whole.T @ mass)[:-1])


def test_a_horizon_past_the_limit_is_refused_at_once():
    with pytest.raises(ca.InputError, match=r"limit is 100,000,000.*horizon"):
        ca.solve(ending_model(0, n_states=40).replace(horizon=1_000_000), None)
