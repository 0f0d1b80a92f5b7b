"""Errors and warnings have classes, and carry their remedies as data."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.runs.settings import as_flag
from cirl_envs.errors import about, each_warning_once, reworded

GRID = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp


def test_a_remedy_is_an_argument_in_python_and_a_flag_on_the_command_line():
    with pytest.raises(ca.ConvergenceError) as caught:
        ca.solve(GRID, ca.Entropy(), max_steps=1)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.remedies[-1].arguments == {"strict": False}
        assert str(error).endswith("another solver, or pass strict=False to get what it reached.")
        assert reworded(error, as_flag).endswith("--max-steps or --tol, or try another --solver.")
        assert error.result.steps == 1


def test_a_place_is_added_without_losing_the_class_or_the_remedies():
    with pytest.raises(ca.UnboundedError) as caught, about("In {x}: ", ridge="radius"):
        raise ca.UnboundedError("No end.", ca.Remedy("set {}", ridge=0.5))
    assert str(caught.value) == "In {x}: No end. Set radius=0.5."


def test_a_user_s_text_is_never_reworded(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", "--task=rl", "--wandb=disabled", "--out", "runs/ridge=0.1"]
    assert (main(command), main(command)) == (0, 1)
    assert "runs/ridge=0.1 already exists" in capsys.readouterr().err


def test_warnings_that_differ_only_in_figures_are_told_once():
    rewards, seen = ca.LinearRewards(ca.ready_features(GRID, "cells"), ridge=1.0), []
    with each_warning_once(seen.append):
        for budget in (0.05, 0.06):
            expert = ca.solve(GRID.replace(budgets=[budget] * 2), ca.Entropy())
            ca.fit_reward(GRID, expert.occupancy, rewards)
        for text in ("zone 1", "zone 2", "zone 1"):
            warnings.warn(text, stacklevel=1)
    assert list(map(type, seen)) == [ca.BudgetWarning] * 2 + [UserWarning] * 2
    assert ["'upper'" in str(seen[0]), "'lower'" in str(seen[1])] == [True, True]


def test_a_feature_may_have_the_name_of_an_unnamed_one():
    values = np.random.default_rng(0).normal(size=(36, 2))
    model = GRID.replace(reward=values @ [1, -2])
    expert, swapped = ca.solve(model, ca.Entropy()), values[:, ::-1]
    named = ca.LinearRewards(ca.Features(values, ("feature_0", "feature_1")))
    fit = ca.fit_reward(model, expert.occupancy, named)
    moved = fit.solve(model, ca.Features(swapped, ("feature_1", "feature_0")))
    assert moved.policy == pytest.approx(expert.policy, abs=1e-6)
    unnamed = ca.fit_reward(model, expert.occupancy, ca.LinearRewards(values))
    in_order = unnamed.solve(model, ca.Features(values, ("b", "a")))
    assert in_order.policy == pytest.approx(expert.policy, abs=1e-6)
