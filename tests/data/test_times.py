"""A log's step numbers, their place in a horizon, and models estimated with one or undiscounted."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.data.times import times_within, with_first_step
from cirl_envs import CMDP


def log(*episodes, more=(), **options):
    steps = [step for episode in episodes for step in episode]
    ids = [index for index, episode in enumerate(episodes) for _ in episode]
    table = {"episode": ids, "step": steps, "state": 0, "action": 0} | dict(more)
    return ca.load_demonstrations(pd.DataFrame(table), **options)


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize("first", [1, -4, 1_700_000_000_000])
def test_steps_are_kept(first, suffix, tmp_path):
    demos = log([first + 1, first], [first + 1])
    ca.save_demonstrations(demos[[1, 0]], tmp_path / f"log{suffix}")
    loaded = ca.load_demonstrations(tmp_path / f"log{suffix}")
    assert (loaded.steps - first).tolist() == [1, 0, 1]
    assert loaded.times.tolist() == [0, 0, 1]
    assert log([1, 0], [0]).steps is None


@pytest.mark.parametrize("steps", [[1, 1], [2, 1], [0, 0.5], [0, np.nan], [0, np.inf]])
def test_steps_must_rise_in_whole_numbers(steps):
    with pytest.raises(ValueError, match="episode 0, step 1 is numbered"):
        ca.Demonstrations([0, 0], [0, 0], [0, 2], steps=steps)


@pytest.mark.parametrize(
    ("episodes", "first", "times"),
    [
        (([0, 1], [2]), None, [0, 1, 2]),
        (([1, 2], [3]), None, [0, 1, 2]),
        (([2, 3],), None, [1, 2]),
        (([1, 2],), 0, [1, 2]),
        (([2020], [2021, 2022]), 2020, [0, 1, 2]),
    ],
)
def test_placement(episodes, first, times):
    assert times_within(log(*episodes, first_step=first), 3).tolist() == times


@pytest.mark.parametrize(
    ("episodes", "message", "times"),
    [
        (([1, 2], [1]), "1 is assumed.*first_step=0", [0, 1, 0]),
        (([2, 3],), "0 is assumed.*first_step=1", [2, 3]),
        (([0, 1], [2], [3]), "run on from each episode", [0, 1, 2, 3]),
    ],
)
def test_a_doubtful_placement_is_voiced(episodes, message, times):
    with pytest.warns(ca.DataWarning, match=message):
        assert times_within(log(*episodes), 5).tolist() == times


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([2020, 2021], "row 0 .*number 2020 lies outside.*first_step=2020"),
        ([-1, 0], "row 0 .*first_step=-1"),
        ([0, 1, 2, 3], "row 3 .*0 to 2. Leave the action empty.*horizon=4"),
        ([0, 0.5], "row 1.*whole number.*'step': None"),
        (pd.date_range("2024-01-01", periods=2), "row 0.*'step': None"),
    ],
)
def test_steps_that_cannot_be_placed(steps, message):
    with pytest.raises(ValueError, match=message):
        times_within(log(steps), 3)


def test_slices_are_placed_as_the_whole():
    whole = with_first_step(log([0, 1], [1, 2]), 3)
    assert times_within(whole[1:], 3).tolist() == [1, 2]


def test_a_row_at_the_horizon_may_hold_the_final_state():
    cmdp = CMDP(np.full((2, 1, 2), 0.5), [1, 0], 1.0, horizon=2)
    more = {"state": [0, 0, 1, 0], "action": [0, 0, None, 0]}
    demos = log([0, 1, 2], [0], more=more, cmdp=cmdp)
    assert (times_within(demos, 2).tolist(), demos.next_states[1]) == ([0, 1, 0], 1)
    acted = log([0, 1, 2], more={"state": [0, 0, 1]})
    assert times_within(acted, 2, np.array([False, True])).tolist() == [0, 1, 1]


@pytest.mark.parametrize("flagged", [False, True])
def test_a_model_with_a_horizon_is_recovered(flagged):
    moves = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    cmdp = CMDP(moves, [0.3, 0.7, 0], 1.0, terminal=[False, False, True], horizon=3)
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), np.full((3, 2), 0.5), 8000, seed=0)
    if flagged:
        with pytest.warns(ca.DataWarning, match="count as cut off"):
            found = ca.estimate_model(replace(demos, terminated=np.ones(8000)), 1.0, horizon=3)
    else:
        found = ca.estimate_model(demos, 1.0, horizon=3)
    assert (found.demonstrations.terminated == demos.terminated).all()
    assert (found.cmdp.horizon, found.cmdp.terminal.tolist()) == (3, [False, False, True])
    assert found.cmdp.transitions.toarray()[:4] == pytest.approx(moves[:2].reshape(4, 3), abs=0.03)


def test_late_starts_are_no_starts_and_gaps_no_moves():
    with pytest.warns(ca.DataWarning, match="jumps from step 1 to 3"):
        demos = log([0, 1, 3], [2, 3], more={"state": [0, 1, 0, 1, 1]})
    timed, plain = ca.estimate_model(demos, 1.0, horizon=4).cmdp, ca.estimate_model(demos, 0.9).cmdp
    assert (timed.initial.tolist(), timed.transitions[1, 1]) == ([1, 0], 1)
    assert (plain.initial.tolist(), plain.transitions[1, 1]) == ([0.5, 0.5], 0.5)


ENDING = [([0, 1, 2], [0, 0])] * 9 + [([0, 2], [1])]


@pytest.mark.parametrize("unseen", ["forbid", "stay"])
def test_at_discount_one_a_dead_end_is_refused(unseen):
    demos = ca.Demonstrations.from_episodes([*ENDING, ([0, 3], [1])], terminated=[1] * 10 + [0])
    with pytest.raises(ValueError, match=r"episode 10.*no way from state 3.*unseen='pool'"):
        ca.estimate_model(demos, 1.0, unseen=unseen)
    moves = ca.estimate_model(demos, 1.0, unseen="pool").cmdp.transitions.toarray()
    uniform = moves.reshape(4, 2, 4).mean(axis=1)
    assert np.linalg.matrix_power(uniform, 500)[:, 2] == pytest.approx(1)


def test_at_discount_one_guessed_loops_and_missing_endings_are_told():
    demos = ca.Demonstrations.from_episodes(ENDING, terminated=[1] * 10)
    assert ca.estimate_model(demos, 1.0).cmdp.discount == 1
    with pytest.warns(ca.DataWarning, match="stay in place, first in state 1"):
        ca.estimate_model(demos, 1.0, unseen="stay")
    with pytest.raises(ValueError, match="no logged episode terminated"):
        ca.estimate_model(replace(demos, terminated=None), 1.0)
