"""The command line on tables of transitions and on Gymnasium's toy-text environments."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import load_cmdp

MOVES = """state,action,next_state,probability,cost_care,terminated
mild,wait,mild,0.5,0,0
mild,wait,grave,0.3,0,0
mild,wait,home,0.2,0,1
mild,treat,mild,0.5,1,0
mild,treat,home,0.5,1,1
grave,wait,grave,0.5,0,0
grave,wait,dead,0.5,0,1
grave,treat,mild,0.8,1,0
grave,treat,dead,0.2,1,1
"""
FEATURES = """state,action,next_state,dose,survived
mild,wait,,0,
mild,treat,,1,
grave,wait,,0,
grave,treat,,1,
,,home,,1
"""


@pytest.fixture
def clinic():
    """A log of patients who all arrive in a grave state, with weights −1 and 4."""
    Path("moves.csv").write_text(MOVES)
    Path("features.csv").write_text(FEATURES)
    cmdp = load_cmdp("moves.csv", 0.9, initial={"grave": 1})
    assert cmdp.state_names == ("dead", "grave", "home", "mild")
    reward = np.zeros((4, 2, 4))
    reward[:, 0] -= 1
    reward[..., 2] += 4
    reward[cmdp.terminal] = 0
    expert = ca.solve(cmdp.replace(reward=reward), ca.Entropy())
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), expert, 3000, seed=0)
    ca.save_demonstrations(demos, "log.csv")
    return "train --env moves.csv --demos log.csv --features features.csv --out run"


def test_a_log_beside_its_dynamics(cirl, score, clinic):
    assert "--discount 0.95" in cirl(clinic, 1).err
    cirl(f"{clinic} --discount 0.9")
    fit = ca.load_run("run").result
    assert (abs(fit.weights - [-1, 4]) < 3 * fit.standard_errors).all()
    assert (fit.standard_errors < abs(fit.weights)).all()

    # With no way home the weight on survival counts for nothing, so it followed the dynamics.
    Path("worse.csv").write_text(MOVES.replace("home", "dead") + "mild,wait,home,0,0,1\n")
    worse = load_cmdp("worse.csv", 0.9)
    expected = ca.solve(worse.replace(reward=[[0, 0], [fit.weights[0], 0]] * 2), ca.Entropy())
    assert fit.solve(worse).policy == pytest.approx(expected.policy)
    found = score("run --env worse.csv --episodes 0")["metrics"]
    assert found["cost/care"] == pytest.approx(expected.expected_costs[0])


def test_budgets_from_a_start_that_the_log_contradicts(cirl, clinic):
    printed = cirl(f"{clinic} --discount 0.9 --budgets care=5")
    assert "count from a uniform start" in " ".join((printed.out + printed.err).split())


def test_a_tables_own_headers(cirl, clinic):
    Path("moves.csv").write_text(MOVES.replace("next_state", "to"))
    assert "--env-options next_state=HEADER" in cirl(f"{clinic} --discount 0.9", 1).err
    cirl(f"{clinic} --discount 0.9 --env-options next_state=to")


@pytest.mark.parametrize(
    ("name", "best"), [("Taxi-v4", 6.327), ("FrozenLake-v1", 0.542), ("CliffWalking-v1", -12.248)]
)
def test_toy_text_optima(cirl, name, best):
    cirl(f"train --task rl --env {name} --regularizer none --out run")
    assert ca.load_run("run").result.expected_return == pytest.approx(best, abs=1e-3)


def test_an_environment_with_no_table_is_refused(cirl):
    assert "no table `P`" in cirl("train --env Blackjack-v1 --way table", 1).err
