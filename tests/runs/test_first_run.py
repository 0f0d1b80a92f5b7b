"""What a newcomer sees: the default run's report, and --help."""

import re
from dataclasses import fields
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
from rich.console import Console

import cirl_agents as ca
from cirl_agents.cli import terminal
from cirl_agents.cli.help import GROUPS


def test_the_default_run_tells_its_story_on_one_screen(cirl, monkeypatch):
    screen = Console(markup=False, width=80, force_terminal=True, color_system=None)
    monkeypatch.setattr(terminal, "output", screen)
    printed, run = cirl("train --out=run"), ca.load_run("run")
    lines = printed.out.splitlines()
    assert not printed.err
    assert len(lines) <= 46
    assert max(map(len, lines)) <= 80
    assert "over ." not in printed.out
    assert "lower the return" in " ".join(lines)

    def row(label):
        """The true, the learned and the blind figure in the last row with this label."""
        return [
            *map(float, re.findall(rf"^.* {label} .*\d *$", printed.out, re.M)[-1].split()[-3:])
        ]

    cmdp, entropy = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp, ca.Entropy(1.0)
    assert row("G") == pytest.approx([0.5, run.result.weights[0], 0.5], abs=0.06)
    # The blind fit takes each price for a penalty.
    prices = ca.solve(cmdp, entropy).multipliers
    assert [row("a"), row("b")] == pytest.approx(np.outer(prices, [0, 0, -1]), rel=0.15)
    cells = ca.ready_features(cmdp, "cells")
    true = ca.solve(free := cmdp.unconstrained(), entropy)
    for column, rewards in enumerate(np.transpose([row(re.escape(x)) for x in cells.names])):
        plan = ca.solve(free.replace(reward=cells.values @ rewards), entropy)
        earned = (plan.visits * cmdp.reward).sum()
        assert row("return")[column] == pytest.approx(earned, rel=1e-3)
        bonus = plan.objective - plan.expected_return
        assert row("objective")[column] == pytest.approx(earned + bonus, rel=1e-3)
        error = np.abs(plan.occupancy - true.occupancy).sum()
        assert row("error")[column] == pytest.approx(error, rel=0.05, abs=1e-9)


@pytest.mark.parametrize("command", GROUPS)
def test_help_lists_every_flag_once_and_the_common_ones_first(cirl, command):
    text = cirl(f"{command} --help").out
    listed = re.findall(r"^  (?:--)?(\w[\w-]*)", text, re.MULTILINE)
    settings = fields(import_module(f"cirl_agents.cli.{command}").Arguments)
    assert sorted(x.lower().replace("-", "_") for x in listed) == sorted(x.name for x in settings)
    assert {"env", "budgets"} <= {*listed[:5]}
