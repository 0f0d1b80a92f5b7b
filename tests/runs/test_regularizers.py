"""Each regularizer, and OccupancyGDA, from the command line and back out of a run folder."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import cirl_agents as ca

OWN = """
class Square:
    def __init__(self, weight):
        self.weight = weight

    def value(self, occupancy):
        return self.weight * (occupancy**2).sum() / 2

    def gradient(self, occupancy):
        return self.weight * occupancy

fixed, other = Square(20.0), Square(3.0)
"""


@pytest.fixture
def own_module():
    Path("mine.py").write_text(OWN)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("name", "regularizer"),
    [
        ("kl", ca.KL(np.full((36, 4), 0.25), 0.5)),
        ("tsallis", ca.Tsallis(0.5)),
        ("occupancy-l2", ca.OccupancyL2(0.5)),
        ("occupancy-entropy", ca.OccupancyEntropy(0.5)),
    ],
)
def test_a_fit_plans_again_under_its_regularizer(cirl, score, name, regularizer):
    cirl(f"train --regularizer={name} --regularizer-weight=0.5 --radius=0.5 --out=run")
    run = ca.load_run("run")
    assert type(run.result.regularizer) is type(regularizer)
    assert run.summary["error/occupancy"] < 0.1
    free = ca.solve(run.cmdp.unconstrained().replace(reward=run.result.reward), regularizer)
    scored = score("run --unconstrained --episodes=0")
    assert scored["metrics"]["objective"] == pytest.approx(free.objective)


@pytest.mark.parametrize("flags", ["", "--updates=alternating"])
def test_gda(cirl, flags):
    cirl(f"train --task=rl --solver=gda {flags} --out=run")
    run = ca.load_run("run")
    assert run.result.objective == pytest.approx(15.3216756561, abs=1e-4)
    solver = ca.OccupancyGDA(*flags.split("=")[1:])
    assert run.result.steps == ca.solve(run.cmdp, ca.Entropy(1.0), solver=solver).steps


def test_a_reference_is_copied_into_the_folder(cirl, write_map):
    cirl("train --task=rl --regularizer=tsallis --out=first")
    reference = ca.load_run("first").result.policy
    cirl("train --task=rl --regularizer=kl --reference=first --out=run")
    small = write_map("small.toml")
    assert "6 × 6" in cirl(f"train --env={small} --regularizer=kl --reference=first", 1).err
    shutil.rmtree("first")
    run = ca.load_run("run")
    assert run.result.regularizer.reference == pytest.approx(reference)
    assert (reference == 0).any()
    assert not run.result.policy[reference == 0].any()
    assert "KL's reference" in cirl(f"evaluate run --env={small} --policy=replanned", 1).err


def test_a_uniform_reference_moves_to_another_map(cirl, score, write_map):
    cirl(f"train --env={write_map('a.toml')} --regularizer=kl --episodes=200 --out=run")
    scored = score(f"run --env={write_map('b.toml', '..hG')} --episodes=0")
    assert scored["metrics"]["error/occupancy"] < 0.2


@pytest.mark.usefixtures("own_module")
@pytest.mark.parametrize("flags", ["mine:Square --regularizer-weight=20", "mine:fixed"])
def test_a_users_regularizer_is_imported_only_when_named(cirl, score, flags):
    name = flags.split()[0]
    cirl(f"train --regularizer={flags} --radius=0.5 --episodes=100 --out=run")
    del sys.modules["mine"]
    run = ca.load_run("run")
    assert run.config["regularizer"] == name
    stored = score("run --episodes=0")
    assert stored["expected_return"] == pytest.approx(run.summary["return"])
    assert "objective" not in stored["metrics"]
    assert "name it again" in cirl("evaluate run --unconstrained", 1).err
    with pytest.raises(ValueError, match=name):
        run.result.solve(run.cmdp)
    assert "mine" not in sys.modules

    free = run.cmdp.unconstrained()
    expected = ca.solve(free.replace(reward=run.result.reward), ca.OccupancyL2(20.0)).objective
    scored = score(f"run --unconstrained --regularizer={name} --episodes=0")
    assert scored["metrics"]["objective"] == pytest.approx(expected)
    given = ca.load_run("run", regularizer=sys.modules["mine"].fixed)
    assert given.result.solve(free).objective == pytest.approx(expected)
    with pytest.raises(ValueError, match="not the regularizer"):
        ca.load_run("run", regularizer=sys.modules["mine"].other)


@pytest.mark.usefixtures("own_module")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--regularizer=shannon", "tsallis"),
        ("--regularizer=mine.py:Square", "write mine:Mine"),
        ("--regularizer=absent_module:Square", "No module"),
        ("--regularizer=mine:Circle", "Circle"),
        ("--regularizer=math:pi", "`gradient`"),
        ("--regularizer=mine:fixed --regularizer-weight=2", "no argument `weight`"),
        ("--regularizer=kl --reference=nowhere", "no run folder"),
        ("--regularizer=occupancy-l2 --solver=lp --task=rl", "--solver gda"),
    ],
)
def test_mistakes_leave_no_folder(cirl, flags, message):
    assert message in cirl(f"train {flags} --out=run", 1).err
    assert not Path("run").exists()


@pytest.mark.parametrize("flag", ["--reference=run", "--updates=alternating", "--step-size=1"])
def test_a_flag_without_its_partner_is_refused(cirl, flag):
    assert "belongs to" in cirl(f"train {flag}", 2).err
