"""Environment options, and what a run on a large model leaves out."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread

import cirl_agents as ca
from cirl_agents.irl import tuning
from cirl_agents.runs import lesson
from cirl_agents.solvers import loop

GRID = "--env cirl/RandomGrid-v0 --env-options size=45 map_seed=3"


@pytest.fixture
def solved(monkeypatch):
    """Count every model as large, and list the forward problems that get solved."""
    problems, run = [], loop.run

    def counted(problem, *arguments, **options):
        cmdp = problem.terms[0].cmdp
        if not problem.n_weights:
            problems.append((cmdp.reward.tobytes(), cmdp.budgets.tobytes()))
        return run(problem, *arguments, **options)

    monkeypatch.setattr(tuning, "LARGE_PAIRS", 100)
    monkeypatch.setattr(lesson, "UNASKED", (100, 20))
    monkeypatch.setattr(loop, "run", counted)
    return problems


def test_a_large_run_solves_nothing_twice_and_says_what_it_skips(cirl, score, solved):
    printed = cirl(f"train {GRID} --episodes 200 --out run")
    assert len(solved) == len(set(solved)) == 3
    assert "search for a radius is skipped" in printed.err
    assert "Identified: no other weights" in printed.out
    run = ca.load_run("run")
    made = gym.make("cirl/RandomGrid-v0", size=45, map_seed=3).unwrapped
    assert np.array_equal(run.cmdp.reward, made.cmdp.reward)
    assert "radius" not in run.summary
    assert run.summary["error/occupancy"] < 0.2
    assert imread("run/picture.png").shape[:2] == (580, 1300)

    solved.clear()
    assert score("run --episodes 0")["metrics"]["error/occupancy"] == run.summary["error/occupancy"]
    assert not solved
    moved = score("run --episodes 0 --env cirl/RandomGrid-v0 --env-options size=20 map_seed=3")
    assert len(solved) == len(set(solved)) == 2
    assert moved["metrics"]["error/occupancy"] < 0.5
    assert moved["transfer"]["text"] == "Transfers: only one set of weights fits."
    assert "Not checked. With 36 states" in cirl("train --horizon 3 --radius 1 --out steps").out


def test_a_large_run_refuses_to_search(cirl, solved):
    assert "give --radius" in cirl("train --bound l2", status=1).err
    assert not solved
    cirl("train --bound l2 --radius 1 --episodes 20")


@pytest.mark.parametrize("flags", ["", "--env true.toml", "--regularizer tsallis"])
def test_the_errors_are_those_of_compare_rewards(cirl, write_map, flags):
    write_map("true.toml")
    cirl(f"train {flags} --episodes 50 --radius 3 --out run")
    run = ca.load_run("run")
    for prefix, cmdp in (("", run.cmdp), ("unconstrained/", run.cmdp.unconstrained())):
        found = ca.compare_rewards(cmdp, run.result.reward, run.result.regularizer)
        errors = found.occupancy_error, found.policy_error, found.objective_gap, found.reward_error
        names = ("occupancy", "policy", "objective", "reward")
        assert [run.summary[f"{prefix}error/{x}"] for x in names] == pytest.approx(errors, abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--env-options size=3", 2, "needs an id"),
        ("--env cirl/RandomGrid-v0 --env-options size", 2, "NAME=VALUE"),
        ("--env cirl/RandomGrid-v0 --env-options sise=3", 1, "'sise'"),
        ("--env cirl/RandomGrid-v0 --env-options size=big", 1, "size is 'big'"),
        ("--env map.toml --env-options size=3", 1, "is a file"),
    ],
)
def test_bad_options(cirl, flags, status, message):
    assert message in cirl(f"train {flags} --out run", status=status).err
    assert not Path("run").exists()
