import cvxpy as cp
import numpy as np
import pytest
from analysis import literal
from oracles import bundled, cvxpy_solve

import cirl_agents as ca

GRID = bundled("PaperGrid")
EXPERT = ca.solve(GRID, ca.Entropy(1.0)).occupancy


def test_the_papers_grid():
    boundary, states = (
        ca.LinearRewards(ca.ready_features(GRID, k)) for k in ("boundary", "states")
    )
    free = GRID.unconstrained()
    assert ca.transferability(GRID, free, boundary)
    assert ca.transferability(free, GRID.replace(discount=0.8), states)
    assert ca.transferability(GRID, free, states).transfers is None
    result = ca.transferability(GRID, free, states, expert=EXPERT)
    assert result.transfers is False
    assert "'row 1 column 1'" in str(result)


@pytest.mark.parametrize(("budget", "transfers"), [(0.6, True), (0.75, True), (0.76, False)])
def test_a_budget_that_can_stop_binding_is_not_certified(budget, transfers):
    """The weight is at least log 3, so a budget up to 3/4 binds for every reward that fits."""
    cmdp = literal.one_state([0.0, 2.0], [[[0.0], [1.0]]], [0.75])
    rewards = ca.LinearRewards([[[0.0], [1.0]]])
    new = cmdp.replace(budgets=[budget])
    result = ca.transferability(cmdp, new, rewards, expert=[[0.25, 0.75]])
    assert result.transfers is transfers
    if not transfers:
        assert result.witness.occupancy_gap == pytest.approx(0.02)


def test_the_fit_alone_binding_in_the_new_model_proves_nothing():
    cmdp = literal.one_state([0.0, 0.0], [[[0.0], [1.0]]], [0.25])  # w ≥ −log 3, fitted at zero
    rewards, new = ca.LinearRewards([[[0.0], [1.0]]]), cmdp.replace(budgets=[0.4])
    result = ca.transferability(cmdp, new, rewards, expert=[[0.75, 0.25]])
    assert result.witness.occupancy_gap == pytest.approx(0.3)


def test_the_bound_is_no_evidence():
    rewards = ca.LinearRewards(ca.ready_features(GRID, "states"), bound=ca.L1Ball(1.0))
    result = ca.transferability(GRID, GRID.unconstrained(), rewards, expert=EXPERT)
    assert not result.witness.within_bound


def test_a_constant_does_not_move_to_a_model_that_ends():
    free = GRID.unconstrained()
    rewards = ca.LinearRewards(ca.ready_features(GRID, "states"))
    expert = ca.solve(free, ca.Entropy(1.0)).occupancy
    ending = free.replace(terminal=np.arange(36) == 5)
    assert ca.transferability(free, ending, rewards, expert=expert).transfers is False


def test_infeasible_new_budgets_are_refused():
    with pytest.raises(ca.InfeasibleError):
        ca.transferability(GRID, GRID.replace(budgets=[1e-4, 1e-4]), ca.LinearRewards(np.eye(36)))


@pytest.mark.parametrize("regularizer", literal.REGULARIZERS[:3], ids=repr)
@pytest.mark.parametrize(("kind", "seed"), literal.CASES)
def test_proofs_and_witnesses_hold_under_cvxpy(kind, seed, regularizer):
    cmdp = literal.model(kind, seed)
    features, expert = literal.mixed_features(cmdp, seed), ca.solve(cmdp, regularizer).occupancy
    rewards = ca.LinearRewards(features, bound=ca.LinfBall(3))
    weights, direction = cp.Variable(5), cp.Parameter(5)
    rules = literal.normal_cone(cmdp, expert, features.reshape(-1, 5) @ weights, regularizer)
    program = cp.Problem(cp.Minimize(direction @ weights), [*rules, cp.abs(weights) <= 5])
    corners = []
    for direction.value in np.random.default_rng(0).normal(size=(4, 5)):
        literal.solved(program)
        corners.append(weights.value)

    def gap(model, candidates):
        tables = [features @ one * ~cmdp.terminal[:, None] for one in candidates]
        found = [cvxpy_solve(model.replace(reward=table), regularizer)[1] for table in tables]
        return max(np.abs(found[0] - one).sum() for one in found)

    answers = []
    for new in (cmdp.replace(), cmdp.replace(budgets=cmdp.budgets - 0.02), cmdp.unconstrained()):
        result = ca.transferability(cmdp, new, rewards, regularizer, expert=expert)
        answers.append(result.transfers)
        if result.transfers:
            assert gap(new, corners) < 1e-3
        elif witness := result.witness:
            assert gap(cmdp, [np.eye(5)[0], *witness.weights]) < 1e-3
            assert gap(new, witness.weights) == pytest.approx(witness.occupancy_gap, abs=1e-3)
    assert answers[0] or (answers[0] is None and kind == "deterministic")
    assert ca.transferability(cmdp, cmdp, rewards, regularizer, expert=expert)


def test_room_that_may_be_sampling_error_proves_no_transfer():
    """The fit spends 0.24. If a budget of 0.25 bound the expert, any higher weight fits too."""
    demos = ca.Demonstrations.from_episodes([([0], [int(n < 24)]) for n in range(100)])
    rewards = ca.LinearRewards([[[0.0], [1.0]]])

    def transfers(budget, new):
        cmdp = literal.one_state([0.0, 0.0], [[[0.0], [1.0]]], [budget])
        fit = ca.fit_reward(cmdp, demos, rewards)
        assert fit.expected_costs == pytest.approx([0.24])
        return ca.transferability(cmdp, cmdp.replace(budgets=[new]), rewards, expert=fit).transfers

    assert transfers(0.25, new=0.5) is None
    assert transfers(0.25, new=0.1)  # It binds under all of those weights.
    assert transfers(0.6, new=0.5)
