"""Flags as W&B's agent writes them, and messages that name flags."""

import json
import re
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import cirl_agents as ca
from cirl_agents.cli.flags import parse
from cirl_agents.runs.settings import TrainConfig

CONFIGS = [
    TrainConfig(),
    TrainConfig(
        task="rl",
        env="cirl/RandomGrid-v0",
        env_options=("size=5", "map_seed=3"),
        budgets=(-1e-5, float("inf"), 2.0),
        solver="sampled-npg",
        steps=10**6,
        wandb_group="a=b",
    ),
    TrainConfig(
        demos=Path("my log.csv"),
        columns=("state=row,col", "episode=it's"),
        features="f.csv",
        feature_columns=("features=a,b",),
        held_out=True,
        ridge="cv",
        regularizer_weight=0.5,
    ),
]


def as_the_agent_does(**values):
    command = {"args": {name: {"value": value} for name, value in values.items()}}
    return parse(TrainConfig, create_sweep_command_args(command)["args"], "train.py")


@pytest.mark.parametrize("config", CONFIGS)
def test_every_flag_survives_the_agent(config):
    values = {field.name: getattr(config, field.name) for field in fields(config)}
    values = json.loads(json.dumps(values, default=str))
    assert as_the_agent_does(**values) == config


def test_nested_and_quantized_values():
    config = as_the_agent_does(env="id", env_options={"size": 9, "name": "a"}, episodes=1e3)
    assert (config.env_options, config.episodes) == (("size=9", "name=a"), 1000)


@pytest.mark.parametrize(
    "words", [["--budgets=1,inf"], ["--budgets=1 inf"], ["--budgets=1", "inf"]]
)
def test_lists_by_hand(words):
    assert parse(TrainConfig, words, "train.py").budgets == (1, float("inf"))


@pytest.mark.parametrize("flag", ["--episodes=1.5", "--held_out=maybe", "--x=[1]"])
def test_nonsense_is_refused(cirl, flag):
    cirl(f"train {flag}", status=2)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--task rl --max-steps 1", "Raise --max-steps or --tol, or try another --solver."),
        ("--task rl --solver lp", "--regularizer none, use --solver newton, or use --solver npg"),
        ("--task rl --solver npg --step-size 9", "at most --step-size 0.1"),
        ("--features states --bound none --episodes 100", "a bound, such as --bound l1 --radius"),
        ("--task rl --solver sampled-npg --steps 5", "at least 84,480 as --steps"),
    ],
)
def test_remedies_name_flags(cirl, flags, remedy):
    message = cirl(f"train {flags}", status=1).err.partition("Error:")[2]
    assert remedy in message
    assert not re.search(r"\w=", message)
    assert "()" not in message


def test_a_repeated_list_flag_adds_to_the_earlier_ones():
    words = "--columns state=a --demos log.csv --columns=action=b --columns episode=c step=d"
    config = parse(TrainConfig, words.split(), "train.py")
    assert config.columns == ("state=a", "action=b", "episode=c", "step=d")


def test_budgets_by_name_leave_the_others(cirl, score):
    cirl("train --task rl --budgets lower=0.5 --out run")
    assert ca.load_run("run").config["budgets"] == [0.02, 0.5]
    assert score("run --budgets=upper=inf --episodes 0")["budgets"] == [None, 0.5]
    assert "no cost here (upper, lower)" in cirl("evaluate run --budgets fire=1", status=1).err


@pytest.mark.parametrize(
    ("budgets", "cause"),
    [
        ("250,5", "a point, not a comma"),
        ("upper=0,3", "a point, not a comma"),
        ("[1", "give numbers"),
        ("upper=1 2", "either plain numbers"),
        ("upper=1 upper=2", "each name once"),
    ],
)
def test_bad_budgets_get_their_cause(cirl, budgets, cause):
    assert cause in " ".join(cirl(f"train --budgets {budgets}", status=2).err.split())


@pytest.mark.parametrize(
    ("flags", "package", "extra"),
    [
        ("--task rl --solver ppo", "stable_baselines3", "sb3"),
        ("--demos grid/random-v0 --discount 0.9", "minari", "minari"),
    ],
)
def test_a_missing_extra_is_one_line_and_leaves_no_folder(cirl, monkeypatch, flags, package, extra):
    for name in [name for name in sys.modules if name.startswith("cirl_agents.learners.sb3")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    (line,) = cirl(f"train {flags} --out run", status=1).err.splitlines()
    assert f"cirl[{extra}]" in line
    assert not Path("run").exists()


def test_demos_may_be_a_minari_id(cirl, expert, monkeypatch, tmp_path):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    ca.save_demonstrations(ca.load_demonstrations("demos.csv")[:20], "grid/random-v0")
    assert "20 episodes" in cirl("train --env true.toml --demos grid/random-v0").out
