"""Flags as W&B's agent writes them, and messages that name flags."""

import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from cirl_agents.cli.flags import parse
from cirl_agents.runs.config import TrainConfig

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


@pytest.mark.parametrize("flag", ["--budgets=[1,", "--episodes=1.5", "--held_out=maybe", "--x=[1]"])
def test_nonsense_is_refused(cirl, flag):
    cirl(f"train {flag}", status=2)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--task rl --max-steps 1", "Raise --max-steps or --tol, or try another --solver."),
        ("--task rl --solver lp", "Use --solver newton or --solver npg or --solver gda"),
        ("--task rl --solver npg --step-size 9", "--step-size 9"),
        (
            "--features states --bound none --episodes 100",
            "--radius 1, or a ridge, such as --ridge",
        ),
        ("--task rl --solver sampled-npg --steps 5", "--steps is 5"),
    ],
)
def test_remedies_name_flags(cirl, flags, remedy):
    message = cirl(f"train {flags}", status=1).err.partition("Error:")[2]
    assert remedy in message
    assert not re.search(r"\w=", message)
    assert "()" not in message
