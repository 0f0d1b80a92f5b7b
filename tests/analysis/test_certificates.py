"""A verdict is proved or unknown, also where an action ties or a number is near a threshold."""

import numpy as np
import pytest
from analysis import literal, tied
from oracles import random_cmdp

import cirl_agents as ca
from cirl_envs import CMDP

SQUARE, TSALLIS = ca.OccupancyL2(1.0), ca.Tsallis(1.0)
ONE_STATE, SECOND = literal.one_state([0.0, 0.0]), ca.LinearRewards([[[0.0], [1.0]]])


@pytest.mark.parametrize("seed", [4, 17, 37, 39, 42, 97])
def test_tied_experts_have_the_ranges_of_theorem_4_5(seed):
    case = tied.case(seed)
    cmdp, rewards, regularizer = case.cmdp, ca.LinearRewards(case.features), case.regularizer
    expected = tied.ranges(cmdp, case.features, regularizer, case.exact)
    fits = [ca.fit_reward(cmdp, case.exact, rewards, regularizer)] if regularizer else []
    for expert in (case.exact, case.raw, *fits):
        report = ca.identifiability(cmdp, rewards, regularizer, expert=expert)
        assert report.weight_ranges == pytest.approx(expected, abs=1e-3)
        if expert is case.exact or report.identified is not None:
            assert report.identified is bool(np.ptp(expected, axis=1).max() < 1e-3)


def test_a_deterministic_expert_gets_no_certificate():
    """Every weight from 7/6 up gives this behaviour, and 1.2 and 30 differ from another start."""
    features = np.array([[2, -2, 1], [1, 2, -1], [0, 1, -1], [0, -2, -1.0]])[..., None]
    moves = np.eye(4)[[[3, 0, 1], [0, 3, 3], [1, 2, 1], [0, 3, 2]]]
    cmdp, rewards = CMDP(moves, [0.25] * 4, 0.5, reward=features @ [3]), ca.LinearRewards(features)
    expert = ca.solve(cmdp, SQUARE).occupancy
    expert = expert * (expert > 1e-9)
    report = ca.identifiability(cmdp, rewards, SQUARE, expert=expert)
    assert report.weight_ranges[0] == pytest.approx([7 / 6, np.inf], abs=1e-4)
    moved = cmdp.replace(initial=[0, 0, 1, 0])
    assert ca.transferability(cmdp, moved, rewards, SQUARE, expert=expert).transfers is False


@pytest.mark.parametrize("regularizer", [SQUARE, TSALLIS], ids=repr)
@pytest.mark.parametrize(("trace", "answer"), [(0, False), (1e-6, None), (1e-2, True)])
def test_a_trace_of_mass_leaves_the_answer_open(regularizer, trace, answer):
    """With no trace every weight from 1 up fits, and with a real one only 1 − 2 · trace."""
    expert, new = [[trace, 1 - trace]], ca.LinearRewards([[[0.0], [0.2]]]).features
    report = ca.identifiability(ONE_STATE, SECOND, regularizer, expert=expert)
    moved = ca.transferability(
        ONE_STATE, ONE_STATE, SECOND, regularizer, expert=expert, features=new
    )
    assert (report.identified, report.up_to_constant, moved.transfers) == (answer,) * 3
    low = 1 - 2 * trace
    assert report.weight_ranges[0] == pytest.approx([low, low if answer else np.inf], abs=1e-5)
    for text in (report.verdict, moved.verdict):
        assert (text.startswith("Unknown") and "action 0 in state 0" in text) is (answer is None)


def test_a_trace_that_cannot_change_the_answer_leaves_it_standing():
    rewards = ca.LinearRewards(np.eye(3)[None, :, 1:].repeat([1, 2], axis=2))
    cmdp, expert = literal.one_state([0.0] * 3), [[1e-6, 0.4, 0.6 - 1e-6]]
    assert ca.identifiability(cmdp, rewards, TSALLIS, expert=expert).identified is False
    rewards = ca.LinearRewards([[[0.0], [2 - 1e-5], [3 - 1e-5]]])
    assert ca.identifiability(cmdp, rewards, TSALLIS, expert=expert).identified


@pytest.mark.parametrize(("left", "answer"), [(0, False), (1e-5, None), (1e-2, True)])
def test_a_trace_of_a_budget_leaves_the_answer_open(left, answer):
    cmdp = literal.one_state([0.0, 0.0], [[[0.0], [1.0]]], [0.75 + left])
    report = ca.identifiability(cmdp, SECOND, expert=[[0.25, 0.75]])
    moved = ca.transferability(cmdp, cmdp.unconstrained(), SECOND, expert=[[0.25, 0.75]])
    assert (report.identified, moved.transfers) == (answer, answer)
    assert report.weight_ranges[0] == pytest.approx([np.log(3), np.log(3) if answer else np.inf])


@pytest.mark.parametrize(("gap", "answer"), [(0, False), (1e-9, None), (1e-4, True)])
def test_nearly_collinear_features_leave_the_answer_open(gap, answer):
    cmdp = random_cmdp(0).unconstrained()
    rewards = ca.LinearRewards(np.dstack([cmdp.reward, cmdp.reward + gap * cmdp.reward**2]))
    report = ca.identifiability(cmdp, rewards)
    assert (report.identified, "float64" in report.verdict) == (answer, answer is None)
    apart = np.dstack([cmdp.reward, cmdp.reward**2])
    assert bool(ca.transferability(cmdp, cmdp, rewards, features=apart)) is bool(answer)


def test_nearly_collinear_features_in_the_new_model_prove_nothing():
    cmdp = random_cmdp(0).unconstrained()
    same, near = (np.dstack([cmdp.reward, cmdp.reward + x * cmdp.reward**2]) for x in (0, 1e-9))
    assert ca.transferability(cmdp, cmdp, ca.LinearRewards(same), features=same)
    assert ca.transferability(cmdp, cmdp, ca.LinearRewards(same), features=near).transfers is None
