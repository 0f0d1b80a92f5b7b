"""A log's costs, held against the model's."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.data.checks import check_demonstrations
from cirl_envs import CMDP

ENV = gym.make("cirl/PaperGrid-v0")
GRID = ENV.unwrapped.cmdp
LOG = ca.collect(ENV, np.full((36, 4), 0.25), 30, seed=0)


@pytest.mark.parametrize("factor", [0, 100, -1, 1.1])
def test_other_units(factor):
    with pytest.warns(
        ca.DataWarning, match="'lower' contradicts the model's: for action"
    ) as caught:
        check_demonstrations(GRID, replace(LOG, costs=LOG.costs * [1, factor]))
    assert len(caught) == 1


def test_columns_are_matched_by_name_or_else_by_place():
    swapped = replace(LOG, costs=LOG.costs[:, ::-1], cost_names=["LOWER", "upper"])
    check_demonstrations(GRID, swapped)
    check_demonstrations(GRID, replace(swapped, cost_names=["fuel", "wear"]))
    with pytest.warns(ca.DataWarning, match="contradicts") as caught:
        check_demonstrations(GRID, replace(swapped, cost_names=None))
    assert len(caught) == 2


def test_rounding_and_noise_are_no_contradiction():
    thirds = GRID.replace(costs=GRID.costs / 3)
    check_demonstrations(thirds, replace(LOG, costs=(LOG.costs / 3).round(2)))
    rng = np.random.default_rng(0)
    for episodes in [1, 3, 30] * 10:
        log = LOG[:episodes]
        check_demonstrations(GRID, replace(log, costs=rng.normal(log.costs)))
        check_demonstrations(GRID, replace(log, costs=rng.exponential(log.costs)))


def test_a_bias_shows_through_noise():
    noisy = np.random.default_rng(0).normal(LOG.costs + np.array([0.3, 0]), 0.5)
    with pytest.warns(ca.DataWarning, match="'upper' contradicts the model's: over all steps"):
        check_demonstrations(GRID, replace(LOG, costs=noisy))


@pytest.mark.parametrize("shape", [(3, 1), (3, 2, 3, 1)])
@pytest.mark.parametrize("episodes", [1, 500])
def test_a_cost_that_depends_on_the_state_entered(shape, episodes):
    costs = np.random.default_rng(0).random(shape)
    costs[2] *= len(shape) == 2
    options = {"costs": costs, "budgets": [np.inf], "terminal": [0, 0, 1]}
    cmdp = CMDP(np.ones((3, 2, 3)) / 3, [1, 0, 0], 0.9, **options)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    log = ca.collect(env, np.full((3, 2), 0.5), episodes, seed=0)
    assert check_demonstrations(cmdp, log).costs is not None


def test_a_model_estimated_from_other_episodes_is_not_held_to_them():
    noisy = replace(LOG, costs=np.random.default_rng(0).normal(LOG.costs))
    assert check_demonstrations(ca.estimate_model(noisy, 0.9).cmdp, LOG).costs is not None


def test_a_run_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ca.save_demonstrations(replace(LOG, costs=LOG.costs * 100), "log.csv")
    main(["train", "--demos=log.csv", "--env=cirl/PaperGrid-v0", "--wandb=disabled"])
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "contradicts the model's" in printed
    assert "--columns costs=." in printed
