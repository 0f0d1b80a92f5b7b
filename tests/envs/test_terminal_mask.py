"""Terminal states are a mask over transitions that models share."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cirl_agents as ca
from cirl_envs import CMDP, from_gymnasium, load_cmdp, save_cmdp

RNG = np.random.default_rng(0)
MOVES, COSTS = RNG.dirichlet(np.ones(5), (5, 2)), RNG.random((5, 1))
ALLOWED = np.array([[1, 0], [1, 1], [1, 1], [1, 1], [0, 1]], bool)


def ending_in(state):
    given = {"reward": -np.arange(5.0), "costs": COSTS, "budgets": [np.inf], "allowed": ALLOWED}
    return CMDP(MOVES, np.full(5, 0.2), 0.9, terminal=np.arange(5) == state, **given)


@pytest.mark.parametrize("stored", [False, True])
def test_another_goal_frees_the_old_one(tmp_path, stored):
    first, wanted = ending_in(0), ending_in(4)
    if stored:
        save_cmdp(first, tmp_path / "model.npz")
        first = load_cmdp(tmp_path / "model.npz")
    assert first.transitions[0, 0] == 1
    moved = first.replace(terminal=wanted.terminal)
    assert moved._given_transitions is first._given_transitions
    assert_array_equal(moved.transitions.toarray(), wanted.transitions.toarray())
    for name in ("reward", "costs", "allowed"):
        assert_array_equal(getattr(moved, name), getattr(wanted, name))


def test_fits_make_no_copy_of_the_transitions():
    model = ending_in(0)
    expert = ca.solve(model, ca.Entropy())
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=ending_in(0)), expert, 300, seed=0)
    for estimator in ("occupancy", "likelihood"):
        ca.fit_reward(
            model, demos, ca.LinearRewards(model.given_reward[:, None]), estimator=estimator
        )
    assert "transitions" not in vars(model)


def test_a_goal_that_never_had_moves_is_refused_or_named():
    moves, ends = MOVES.copy(), np.arange(5) == 0
    moves[0] = 0
    with pytest.raises(ValueError, match="state 0, action 0 sum to 0"):
        CMDP(moves, np.full(5, 0.2), 0.9, terminal=ends).replace(terminal=None)
    moves[0, :, 0] = 1
    with pytest.warns(ca.ModelWarning, match="State 0 is no longer terminal"):
        CMDP(moves, np.full(5, 0.2), 0.9, terminal=ends).replace(terminal=None)


def test_a_reward_of_the_old_goal_s_actions_comes_back():
    with pytest.warns(ca.ModelWarning, match="ignored"):
        first = ending_in(0).replace(reward=np.ones((5, 2)))
    assert first.replace(terminal=None).reward.min() == 1


def test_a_saved_model_keeps_the_values_of_a_state_that_is_reopened(tmp_path):
    moves = np.eye(2)[[[1], [0]]]
    given = {"reward": [[1.0], [5.0]], "costs": [[[0.0]], [[2.0]]], "budgets": [100]}
    with pytest.warns(ca.ModelWarning, match="is ignored"):
        save_cmdp(CMDP(moves, [1, 0], 0.9, terminal=[False, True], **given), tmp_path / "m.npz")
    reopened = load_cmdp(tmp_path / "m.npz").replace(terminal=[False, False])
    assert_array_equal(reopened.reward, given["reward"])
    assert_array_equal(reopened.costs, given["costs"])


def test_a_toy_text_goal_that_is_reopened_pays_as_its_table_says():
    cliff = from_gymnasium(gym.make("CliffWalking-v1"), discount=0.9)
    assert not cliff.reward[47].any()
    endless = cliff.replace(terminal=np.zeros(48, bool))
    assert ca.solve(endless, None).expected_return == pytest.approx(-1 / (1 - 0.9))
