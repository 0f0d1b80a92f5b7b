"""Estimated budgets, offsets, signs and contrasts in runs, against the library."""

import json
from dataclasses import asdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.irl.folds import Folds
from cirl_envs import load_cmdp

LOG = "--env true.toml --demos demos.csv"


@pytest.fixture
def logged(expert):
    """The true model, its log, and a class in which no feature mimics the cost."""
    cmdp = load_cmdp("true.toml")
    goal = cmdp.terminal & (cmdp.given_reward > 0)
    pd.DataFrame({"state": range(cmdp.n_states), "goal": goal * 1}).to_csv("goal.csv", index=False)
    known = np.where(goal, 0, cmdp.given_reward)
    pd.DataFrame({"state": range(cmdp.n_states), "r": known}).to_csv("known.csv", index=False)
    rewards = ca.LinearRewards(goal[:, None], names=["goal"], offset=known)
    return cmdp, ca.load_demonstrations("demos.csv", cmdp=cmdp), rewards


def test_estimated_budgets_come_back_whole(cirl, score, logged):
    cmdp, demos, rewards = logged
    flags = "--features goal.csv --offset known.csv --signs goal=1 --budgets estimate --held-out"
    printed = cirl(f"train {LOG} {flags} --out run").out
    run = ca.load_run("run")
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood", budgets="estimate")
    stored, report = run.result, ca.assess_budgets(fit, ca.Task(cmdp, demos))
    assert (*stored.weights, *stored.budgets) == pytest.approx((*fit.weights, *fit.budgets))
    assert abs(fit.weights[0] - 10) < 3 * fit.standard_errors[0]
    assert (stored.rewards.signs.tolist(), stored._one_peak) == ([1], fit._one_peak)
    assert stored.solve(run.scenario.models[0]).policy == pytest.approx(fit.policy, abs=1e-5)
    assert run.summary["budget/heat"] == pytest.approx(fit.budgets[0])
    assert run.findings["budgets"] == str(report)
    assert str(report) in printed
    (row,) = pd.read_csv("run/budgets.csv").itertuples()
    assert (row.budget, row.binds) == ("heat", True)
    assert row.spent_low == pytest.approx(report.table.loc["heat", "spent_low"])
    assert ca.uncertainty(stored, run.tasks).intervals == pytest.approx(run.uncertainty.intervals)
    held = ca.cross_validate(cmdp, demos, rewards, budgets="estimate")
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(held.log_likelihood)
    assert score("run --episodes 0")["budgets"] == pytest.approx(fit.budgets)
    assert json.loads(Path("run/run.json").read_text())["version"] == 2
    assert json.loads(np.load("run/result.npz")["header"].tobytes())["version"] == 2


def test_held_out_episodes_get_the_fitted_prices(logged):
    cmdp, demos, rewards = logged
    wrong = cmdp.replace(budgets=[0.01])  # It must play no part.
    split, total = Folds.of([ca.Task(wrong, demos)], rewards, ca.Entropy(), "episodes", 2, 0), 0
    for (seen,), (unseen,) in map(split.apart, range(2)):
        fit = ca.fit_reward(wrong, seen.expert, rewards, estimator="likelihood", budgets="estimate")
        nats = ca.log_likelihood(fit, unseen.expert, cmdp=cmdp)
        assert fit.score(wrong, unseen.expert) == pytest.approx(nats)
        total += nats
    held = ca.cross_validate(wrong, demos, rewards, budgets="estimate", folds=2)
    assert held.log_likelihood * held.steps == pytest.approx(total)
    choice = ca.choose_ridge(wrong, demos, rewards, ridges=[0], budgets="estimate", folds=2)
    assert choice.scores == (held,)


def test_the_trainers_expert_keeps_the_budgets_that_it_estimates(logged):
    cmdp, _, rewards = logged
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    done = ca.IRLTrainer(env, rewards, estimator="likelihood", budgets="estimate").train()
    assert 0 < abs(done.fit.budgets[0] - 0.3) < 0.05
    error = ca.grade(cmdp, done.fit, ca.Entropy()).occupancy_error
    assert done.comparison.occupancy_error == pytest.approx(error, abs=1e-5)


def test_signs_give_one_sided_intervals_and_contrasts_are_stored(capsys):
    flags = ["--episodes=100", "--budgets", "upper=estimate"]
    flags += ["--signs", "a over .=-1", "--contrasts", "G over . - a over .", "--out=run"]
    assert main(["train", *flags, "--wandb=disabled"]) == 0
    run, mix = ca.load_run("run"), {"G over .": 1, "a over .": -1}
    assert run.config["budgets"] == ["estimate", 0.02]
    rewards = ca.LinearRewards(ca.ready_features(run.cmdp, "contrasts"), signs={"a over .": -1})
    options = {"estimator": "likelihood", "budgets": {"upper": "estimate"}}
    fit = ca.fit_reward(run.cmdp, run.demonstrations, rewards, **options)
    found = ca.uncertainty(fit, run.tasks).contrast(mix)
    assert np.isfinite([found.low, found.high]).all()
    stored = asdict(run.uncertainty.contrast(mix))
    assert stored.pop("notes") == found.notes
    assert stored == pytest.approx({x: getattr(found, x) for x in stored})
    assert run.summary["contrasts/high/G over . - a over ."] == pytest.approx(found.high)
    assert f"{found.low:.4g} to {found.high:.4g}" in capsys.readouterr().out


def test_the_models_own_reward_as_offset_is_that_of_the_changed_model(
    cirl, score, logged, write_map
):
    cirl(f"train {LOG} --offset model --out run")
    other = write_map("other.toml", ".h.G\n....")
    other.write_text(other.read_text().replace("-1.5", "-0.2"))
    fit, cmdp = ca.load_run("run").result, load_cmdp(other)
    features = ca.ready_features(cmdp, "contrasts")
    assert features.names == fit.rewards.names
    best = ca.solve(
        cmdp.replace(reward=cmdp.given_reward + features.values @ fit.weights), fit.regularizer
    )
    found = score("run --env other.toml --episodes 0 --what-if off")
    assert found["learned_return"] == pytest.approx(best.expected_return)


def test_stated_budgets_are_held_against_the_log(cirl, logged):
    flags = "--features goal.csv --offset known.csv"
    cirl(f"train {LOG} {flags} --budgets 0.45 --out loose")
    run = ca.load_run("loose")
    assert run.summary["budgets/p_value"] < 1e-6
    assert run.summary["budgets/spent/heat"] == pytest.approx(0.3, abs=0.05)


def test_errors_are_left_out_where_the_model_lacks_what_the_expert_faced(cirl, score, logged):
    Path("free.toml").write_text(Path("true.toml").read_text().replace("heat = 0.3", "heat = inf"))
    flags = "--demos demos.csv --features goal.csv --offset known.csv --budgets estimate"
    cirl(f"train --env true.toml {flags} --out stated")
    cirl(f"train --env free.toml {flags} --out unstated")
    assert "Return, offset alone" in cirl(f"train {LOG} --offset model --out part").out
    has_errors = [
        "error/occupancy" in ca.load_run(name).summary for name in ("stated", "unstated", "part")
    ]
    assert has_errors == [True, False, False]
    lifted = score("part --unconstrained --episodes 0 --what-if off")["metrics"]
    assert not [x for x in (*ca.load_run("part").summary, *lifted) if "error" in x.split("/")]
    found = score("stated --forbid 0:up --episodes 0")
    assert "stays at its estimate" in found["what_if"]["text"]
    assert "error/occupancy" not in found["metrics"]
    found = score("stated --budgets 0.5 --episodes 0")
    assert "stays at its estimate" not in found["what_if"]["text"]
    assert found["metrics"]["error/occupancy"] < 0.1
