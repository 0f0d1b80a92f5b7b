"""Real offline W&B runs, each in a process of its own, since W&B keeps global state."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import cirl_agents as ca

TRAIN = Path(__file__).parents[2] / "train.py"


def train(*flags, **variables):
    environment = os.environ | {"WANDB_DIR": None} | variables
    return subprocess.run(
        [sys.executable, TRAIN, "--out=run", "--episodes=50", *flags],
        env={name: value for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )


def records(kind):
    (file,) = Path("run").glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [record[kind] for record in map(json.loads, lines) if record["type"] == kind]


def test_an_offline_run_reads_back():
    train("--wandb-project=mine", "--seed=3")
    run = ca.load_run("run")
    started = records("run")[0]
    assert (started["project"], started["config"]["update"]["seed"]) == ("mine", 3)

    *curves, picture = (record["item"] for record in records("history"))
    assert len(curves) == len(run.curves) > 2
    for name in ("objective", "cost/upper", "multiplier/lower", "error/occupancy", "return"):
        assert [point[name] for point in curves] == pytest.approx([p[name] for p in run.curves])
    assert any(name.startswith("residual/") for name in curves[0])
    assert any(name.startswith("picture") for name in picture)

    summary = {k: v for record in records("summary") for k, v in record["update"].items()}
    name = "unconstrained/error/occupancy"
    assert summary[name] == pytest.approx(run.summary[name])
    assert summary["verdict/text"] == run.verdict.text
    (artifact,) = records("artifact")
    assert {"result.npz", "run.json"} <= {x["path"] for x in artifact["manifest"]["contents"]}


@pytest.mark.parametrize("mode", [None, "online"])
def test_without_a_login_it_is_offline(mode):
    printed = train("--task=rl", WANDB_MODE=mode)
    assert records("exit")
    assert ("wandb login" in printed.stderr) == (mode == "online")


def test_the_environment_can_disable_it():
    assert "W&B" not in train("--task=rl", WANDB_MODE="disabled").stdout
    assert not Path("run/wandb").exists()


def test_a_failure_loses_no_result():
    printed = train("--task=rl", "--wandb-project=not/allowed")
    assert "W&B failed" in printed.stderr
    assert "Traceback" not in printed.stderr
    assert ca.load_run("run").result.converged
