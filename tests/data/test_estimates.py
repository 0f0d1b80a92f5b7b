import gymnasium as gym
import numpy as np
import pytest

from cirl_agents.data.checks import check_demonstrations, warn_about_estimate
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import estimate_occupancy, log_likelihood
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.data.starts import start_p_value
from cirl_envs import CMDP

episodes = Demonstrations.from_episodes


def corridor(**changes):
    """0 leads to 1. There action 0 stays, and action 1 may end in state 2 or 3."""
    transitions = np.zeros((4, 2, 4))
    transitions[0, :, 1] = transitions[1, 0, 1] = 1
    transitions[1, 1] = [0, 0.2, 0.6, 0.2]
    return CMDP(transitions, [1, 0, 0, 0], 0.5, terminal=[0, 0, 1, 1]).replace(**changes)


def test_equation_22():
    demos = episodes([([0, 1, 1], [1, 0, 0]), ([0], [0])])
    expected = [[0.25, 0.25], [0.1875, 0], [0, 0], [0, 0]]
    assert estimate_occupancy(corridor(), demos).tolist() == expected


@pytest.mark.parametrize(
    ("episode", "terminated", "ends"),
    [
        (([0, 1, 3], [0, 1]), None, [0, 0.25]),
        (([0, 1, 3], [0, 1, 0]), None, [0, 0.25]),
        (([0, 1, 3, 3], [0, 1, 0, 1]), [True], [0, 0.25]),
        (([0, 1], [0, 1]), [True], [0.1875, 0.0625]),
        (([0, 1], [0, 1]), [False], [0, 0]),
        (([0, 1, 1], [0, 1]), None, [0, 0]),
    ],
)
def test_each_way_to_log_an_ending(episode, terminated, ends):
    occupancy = estimate_occupancy(corridor(), episodes([episode], terminated=terminated))
    assert occupancy[:2].tolist() == [[0.5, 0], [0, 0.25]]
    assert occupancy[2:] == pytest.approx(np.outer(ends, [0.5, 0.5]))


def test_a_log_that_shows_terminal_rows_was_cut_off_where_it_has_none():
    demos = episodes([([0, 1, 3], [0, 1, 0]), ([0, 1], [0, 1])])
    assert estimate_occupancy(corridor(), demos).sum(axis=1)[2:].tolist() == [0, 0.125]


@pytest.mark.parametrize("limit", [3, 50])
def test_agrees_with_the_exact_occupancy_also_when_the_log_is_silent(limit):
    cmdp = corridor(discount=0.9)
    demos = collect(
        gym.make("cirl/Tabular-v0", cmdp=cmdp), np.full((4, 2), 0.5), 4000, seed=0, max_steps=limit
    )
    chain = cmdp.transitions.toarray().reshape(4, 2, 4).mean(axis=1)
    marginals = [cmdp.initial @ np.linalg.matrix_power(chain, t) for t in range(limit + 1)]
    exact = sum(0.1 * 0.9**t * marginals[t] for t in range(limit))
    exact += 0.9**limit * marginals[limit] * cmdp.terminal
    assert estimate_occupancy(cmdp, demos).sum(axis=1) == pytest.approx(exact, abs=0.015)
    with pytest.warns(UserWarning, match="does not say how its episodes ended"):
        guessed = estimate_occupancy(cmdp, episodes(demos))
    assert guessed.sum(axis=1) == pytest.approx(exact, abs=0.015)


def test_log_likelihood():
    policy = np.array([[0.25, 0.75], [1, 0], [0.5, 0.5], [0.5, 0.5]])
    demos = episodes([([0, 1, 2], [1, 0, 0]), ([0], [0])])
    assert log_likelihood(policy, demos) == pytest.approx(np.log(0.75 * 0.5 * 0.25))
    assert log_likelihood(policy, demos, cmdp=corridor()) == pytest.approx(np.log(0.75 * 0.25))
    assert log_likelihood(policy, episodes([([1], [1])])) == -np.inf
    with pytest.raises(ValueError, match="state 2 is out of range"):
        log_likelihood(policy[:2], demos)


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (([0, 4], [0, 0]), "episode 1, step 1: state 4 is out of range"),
        (([0], [2]), "episode 1, step 0: action 2 is out of range"),
        (([0, 9], [0]), "next state 9"),
        (([0], [1]), "episode 1, step 0: the model forbids action 1 in state 0"),
    ],
)
def test_errors_name_their_place(episode, message):
    cmdp = corridor(allowed=[[1, 0], [1, 1], [1, 1], [1, 1]])
    with pytest.raises(ValueError, match=message):
        check_demonstrations(cmdp, episodes([([0], [0]), episode]))


def test_impossible_transitions_are_counted_once_and_not_across_episodes():
    check_demonstrations(corridor(), episodes([([0, 1], [0, 0]), ([0, 1], [0, 0])]))
    demos = episodes([([0, 1, 0], [0, 0, 0]), ([0, 0, 2], [0, 0])])
    with pytest.warns(UserWarning, match="^3 logged .* episode 0, step 1: .* lead to state 0"):
        check_demonstrations(corridor(), demos)


def test_endings_and_next_states_at_odds():
    with pytest.warns(UserWarning, match="logged as terminated"):
        check_demonstrations(corridor(), episodes([([0], [0])], terminated=[True]))
    with pytest.warns(UserWarning, match="not the state of the following step"):
        check_demonstrations(corridor(), Demonstrations([1, 1], [1, 1], [0, 2], next_states=[2, 2]))


def review(cmdp, demos):
    warn_about_estimate(cmdp, demos, estimate_occupancy(cmdp, demos))


def test_the_length_asked_for_is_just_enough():
    with pytest.warns(UserWarning, match=r"missing mass is 0\.00195 .* at least 10 steps"):
        review(corridor(), episodes([([0] + [1] * 8, [0] * 9)]))
    review(corridor(), episodes([([0] + [1] * 9, [0] * 10)]))


def test_starts_at_odds():
    demos = episodes([([1, 2], [1])] * 30)
    with pytest.warns(UserWarning, match="start where the model never does"):
        review(corridor(), demos)
    with pytest.warns(UserWarning, match="30 of 30 episodes start in state 1, where it expects 15"):
        review(corridor(initial=[0.5, 0.5, 0, 0]), demos)


@pytest.mark.parametrize(("states", "draws"), [(2, 5), (30, 1000), (1000, 10), (300, 300)])
def test_start_p_values_are_valid(states, draws):
    rng = np.random.default_rng(0)
    initial = rng.dirichlet(np.ones(states))
    values = np.array([start_p_value(c, initial) for c in rng.multinomial(draws, initial, 300)])
    assert (values < 0.1).mean() <= 0.1
    assert values.min() > 1e-4


def test_the_start_test_has_power_with_few_starts_and_many_states():
    rng, uniform = np.random.default_rng(0), np.full(10_000, 1e-4)
    for starts in (
        [17] * 4,
        rng.integers(3000, size=40),
        rng.choice(rng.permutation(10_000)[:2500], 4000),
    ):
        assert start_p_value(np.bincount(starts, minlength=10_000), uniform) < 1e-6
