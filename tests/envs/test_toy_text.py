import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import from_gymnasium


class Lottery(gym.Env):
    """States 1 and 2. A move to 2 ends the episode half of the time."""

    observation_space, action_space = gym.spaces.Discrete(2, start=1), gym.spaces.Discrete(2)

    def __init__(self):
        draw = [(0.5, 2, 1.0, True), (0.25, 2, 0.0, False), (0.25, 2, 0.0, False)]
        self.P = {1: {0: draw, 1: []}, 2: {0: [(1.0, 1, 0.0, False)], 1: []}}


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("FrozenLake-v1", 0.542),
        ("CliffWalking-v1", -12.248),
        ("CliffWalkingSlippery-v1", -46.353),
        ("Taxi-v4", 6.327),
    ],
)
def test_optimal_returns_and_the_environments_own_numbering(name, best):
    env = gym.make(name, max_episode_steps=1000)
    cmdp = from_gymnasium(env, 0.99)
    solution = ca.solve(cmdp, None)
    assert solution.expected_return == pytest.approx(best, abs=5e-4)
    demos = ca.collect(env, solution, 100, seed=0)
    assert np.array_equal(cmdp.terminal[demos.next_states[demos.offsets[1:] - 1]], demos.terminated)
    returns = np.add.reduceat(demos.rewards * 0.99**demos.times, demos.offsets[:-1])
    assert returns.mean() == pytest.approx(best, abs=1e-3 + 4 * returns.std() / 10)


def test_a_cost_sees_each_outcome():
    env = gym.make("CliffWalkingSlippery-v1")
    cmdp = from_gymnasium(env, 0.9, cost=lambda s, a, t, r: (r == -100, t == 47), budgets=[1, 1])
    assert cmdp.costs[36, :, 0] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0])
    assert cmdp.costs[35, :, 1] == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3])


def test_endings_in_a_state_that_also_goes_on():
    cmdp = from_gymnasium(Lottery(), 0.9, initial=[1, 0])
    assert (cmdp.state_names[-1], cmdp.terminal.tolist()) == ("(end)", [False, False, True])
    assert not cmdp.allowed[:2, 1].any()
    assert ca.solve(cmdp, None).expected_return == pytest.approx(0.5 / (1 - 0.5 * 0.81))
    demos = ca.Demonstrations.from_episodes([([0, 1], [0])], terminated=[True])
    assert ca.estimate_occupancy(cmdp, demos)[2].sum() == pytest.approx(0.9)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="a table `P`"):
        from_gymnasium(gym.make("Blackjack-v1"), 0.9)
    with pytest.raises(ValueError, match="pass initial="):
        from_gymnasium(env := Lottery(), 0.9)
    env.P[2][0] = [(1.0, 7, 0.0, False)]
    with pytest.raises(ValueError, match=r"P\[2\]\[0\].*7 is no state"):
        from_gymnasium(env, 0.9, initial=[1, 0])
    with pytest.raises(ValueError, match="budgets is required"):
        from_gymnasium(gym.make("FrozenLake-v1"), 0.9, cost=lambda *_: 1.0)
    with pytest.warns(UserWarning, match="fickle"):
        from_gymnasium(gym.make("Taxi-v4", fickle_passenger=True), 0.9)


def test_the_cliff_walking_example():
    with pytest.warns(UserWarning, match="explains the demonstrations poorly") as caught:
        found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cliff_walking.py"))
    assert len(caught) == 1  # of the fit that ignores the budget
    fit, budget = found["fit"], found["BUDGET"]
    assert found["expert"].expected_costs == pytest.approx([budget], rel=1e-4)
    assert found["falls"]["true"] > 3 * budget
    assert (np.abs(fit.weights - found["WEIGHTS"]) < 4 * fit.standard_errors).all()
    assert found["falls"]["budget known"] == pytest.approx(found["falls"]["true"], rel=0.03)
    assert (np.abs(found["naive"].weights - found["WEIGHTS"]) > 10 * fit.standard_errors).all()
