import dataclasses

import numpy as np
import pytest

from cirl_agents.data.demonstrations import Demonstrations

EPISODES = [([0, 1, 2], [1, 0, 1]), ([3], [0]), ([4, 5], [1, 1])]


def listed(demos):
    return [(states.tolist(), actions.tolist()) for states, actions in demos]


def test_episodes_come_back():
    demos = Demonstrations.from_episodes(EPISODES)
    assert len(demos) == 3
    assert listed(demos) == EPISODES
    assert demos[-1].states.tolist() == [4, 5]
    assert demos.times.tolist() == [0, 1, 2, 0, 0, 1]
    assert not demos.endings_logged
    with pytest.raises(IndexError):
        demos[3]


@pytest.mark.parametrize("index", [slice(None, None, -1), [2, 2, 0], np.array([True, False, True])])
def test_selection_carries_everything(index):
    demos = Demonstrations.from_episodes(EPISODES, terminated=[1, 0, 0], groups=["a", "b", "c"])
    demos = dataclasses.replace(demos, costs=demos.states * 0.5)
    chosen, numbers = demos[index], np.arange(3)[index]
    assert listed(chosen) == [EPISODES[i] for i in numbers]
    assert chosen.groups.tolist() == ["abc"[i] for i in numbers]
    assert chosen.terminated.tolist() == [i == 0 for i in numbers]
    assert chosen.costs[:, 0].tolist() == (chosen.states * 0.5).tolist()


def test_one_more_state_is_the_final_state():
    demos = Demonstrations.from_episodes([([0, 1, 2], [1, 0]), ([3, 4], [0, 0])])
    assert demos.states.tolist() == [0, 1, 3, 4]
    assert demos.next_states.tolist() == [1, 2, 4, -1]


def test_immutable_and_independent_of_its_input():
    states = np.array([0, 1], np.int32)
    demos = Demonstrations(states, [0, 0], [0, 2])
    states[0] = 7
    assert demos.states[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        demos.states[0] = 1
    with pytest.raises(AttributeError):
        demos.states = states


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no episodes"),
        ([([0], [])], "Episode 0 has 1 states and 0 actions"),
        ([([0], [0]), ([0], [0, 1])], "Episode 1 has 1 states and 2 actions"),
        ([0, 1], "pair of lists"),
        ([([0], [0]), ([0, -1], [0, 0])], "episode 1, step 1: state -1"),
        ([([0], [0.5])], "action 0.5"),
        ([([np.nan], [0])], "state nan"),
        ([([2**32], [0])], "out of range"),
        ([(["a"], [0])], "whole numbers"),
    ],
)
def test_bad_episodes(episodes, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.from_episodes(episodes)


@pytest.mark.parametrize("offsets", [[0, 1], [1, 2], [0, 0, 2], [0.0, 2.0]])
def test_bad_offsets(offsets):
    with pytest.raises(ValueError, match="offsets"):
        Demonstrations([0, 1], [0, 1], offsets)
