"""From a log and no model to weights, intervals and what-ifs."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_envs import CMDP, save_cmdp

LOG = "train --demos log.csv --discount 0.9 --columns episode=machine state=wear action=choice"
FIT = f"{LOG} --features features.csv"
TRUTH = [-0.6, -2.0]


@pytest.fixture
def machines():
    """Short logs of machines that wear out and get repaired, in an analyst's own words."""
    transitions, features = np.zeros((5, 2, 5)), np.zeros((5, 2, 2))
    for wear in range(5):
        transitions[wear, 0, wear] += 0.4
        transitions[wear, 0, min(wear + 1, 4)] += 0.6
    transitions[:, 1, 0] = 1
    features[:, 0, 0], features[:, 1, 1] = range(5), 1
    cmdp = CMDP(transitions, np.full(5, 0.2), 0.9, reward=features @ TRUTH)
    save_cmdp(cmdp.replace(reward=None), "model.npz")
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=10)
    demos = ca.collect(env, ca.solve(cmdp, ca.Entropy(1.0)), 300, seed=0)
    ca.save_demonstrations(demos, "demos.csv")
    machine, names = np.repeat(np.arange(300), 10), np.array(["run", "repair"])
    log = {"machine": machine, "site": machine % 6, "wear": demos.states}
    log |= {"choice": names[demos.actions], "cost_parts": demos.actions}
    pd.DataFrame(log).to_csv("log.csv", index=False)
    table = {"state": np.repeat(range(5), 2), "action": np.tile(names, 5)}
    table |= dict(zip(["=wear", "repair"], features.reshape(10, 2).T, strict=True))
    pd.DataFrame(table).to_csv("features.csv", index=False)
    return cmdp


def test_a_log_alone_gives_the_weights_with_intervals(cirl, machines):
    printed = cirl(f"{FIT} --out run")
    run = ca.load_run("run")
    fit, found = run.result, run.uncertainty
    assert (run.config["env"], run.config["estimator"]) == (None, "likelihood")
    assert (fit.rewards.bound, fit.rewards.ridge, printed.err) == (None, 0, "")
    assert (np.abs(fit.weights - TRUTH) < 3 * found.standard_errors).all()
    assert found.standard_errors.max() < 0.15
    assert fit.standard_errors == pytest.approx(found.standard_errors)
    assert fit.log_likelihood == pytest.approx(ca.log_likelihood(fit, run.demonstrations))
    assert run.coverage in printed.out
    assert "{:.4g} to {:.4g}".format(*found.intervals[1]) in printed.out
    assert run.verdict.identified
    table = pd.read_csv("run/weights.csv")
    assert table.feature.tolist() == ["'=wear", "repair"]
    assert table[["low", "high"]].to_numpy() == pytest.approx(found.intervals)


def test_without_features_the_policy_is_right_and_no_weight_claims_an_interval(cirl, machines):
    assert "not identified" in cirl(f"{LOG} --out run").out
    run = ca.load_run("run")
    repairs = run.result.policy[:, run.cmdp.action_names.index("repair")]
    assert repairs == pytest.approx(ca.solve(machines, ca.Entropy(1.0)).policy[:, 1], abs=0.08)
    table = pd.read_csv("run/weights.csv")
    assert set(table.flag) == {"not identified"}
    assert table.low.isna().all()


@pytest.mark.parametrize(
    "rows", ["0,a,x\n0,b,y\n0,a,x\n", "0,a,x\n0,b,y\n" * 500, "0,a,x\n0,a,x\n1,b,y\n1,a,x\n"]
)
@pytest.mark.parametrize("unseen", ["pool", "forbid", "stay"])
def test_a_deterministic_log_gets_finite_weights_and_is_told_how(cirl, rows, unseen):
    Path("log.csv").write_text("episode,state,action\n" + rows)
    printed = cirl(f"train --demos log.csv --discount 0.95 --unseen {unseen} --out run")
    run = ca.load_run("run")
    demos = run.demonstrations
    assert np.abs(run.result.weights).max() < 10
    assert run.result.policy[demos.states, demos.actions].min() > 0.7
    assert (run.summary["ridge"] > 0) == ("A weak ridge" in printed.err) == (unseen != "forbid")
    assert ("show no choice" in printed.out) == (unseen == "forbid")


def test_the_fallback_ridge_is_stated_and_can_be_refused(cirl):
    Path("log.csv").write_text("episode,state,action\n0,0,3\n0,1,3\n1,2,3\n")
    flags = "train --env cirl/PaperGrid-v0 --demos log.csv --features state-actions"
    assert "--ridge" in cirl(f"{flags} --bound none --out run", 1).err
    assert "to keep the weights finite" in cirl(f"{flags} --out run").out
    run = ca.load_run("run")
    assert run.summary["ridge"] == run.result.rewards.ridge == pytest.approx(1 / (3 * 2.5**2))
    assert [point["step"] for point in run.curves] == list(range(run.result.steps + 1))


def test_a_feature_table_may_have_its_own_headers(cirl, score, machines):
    table = pd.read_csv("features.csv").rename(columns={"state": "level"})
    table.assign(note="x").to_csv("features.csv", index=False)
    assert "--feature-columns" in cirl(f"{FIT} --out run", 1).err
    cirl(f"{FIT} --feature-columns state=level features==wear,repair --out run")
    run = ca.load_run("run")
    assert run.result.weights == pytest.approx(TRUTH, abs=0.3)
    same = score("run --features features.csv --episodes 0")
    assert same["expected_return"] == pytest.approx(run.result.expected_return)


@pytest.mark.parametrize(
    ("flags", "method"), [("", "clustered"), ("--intervals outer-product", "outer-product")]
)
def test_intervals_follow_the_method_and_clusters(cirl, machines, flags, method):
    printed = cirl(f"{FIT} --cluster site {flags} --out run")
    run = ca.load_run("run")
    groups = np.arange(300) % 6
    direct = ca.uncertainty(run.result, run.cmdp, run.demonstrations, method=method, groups=groups)
    assert run.uncertainty.intervals == pytest.approx(direct.intervals)
    few = method == "clustered"
    assert ("only 6 clusters" in printed.out) == few
    assert ("count as independent" in printed.out) != few
    assert pd.read_csv("run/weights.csv").flag.tolist() == ["doubtful"] * 2


@pytest.mark.parametrize("flag", ["--held-out", "--ridge cv"])
def test_held_out_episodes_are_scored(cirl, machines, flag):
    assert "held out" in cirl(f"{FIT} {flag} --seed 3 --out run").out
    run = ca.load_run("run")
    direct = ca.cross_validate(run.cmdp, run.demonstrations, run.result.rewards, seed=3)
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(direct.log_likelihood)
    assert (run.summary["ridge"] > 0) == (flag == "--ridge cv")


def test_what_ifs(cirl, score, machines):
    cirl(f"{FIT} --out run")
    (today,) = score("run --episodes 0")["expected_costs"]
    capped = score(f"run --budgets {today / 2} --episodes 0")
    assert capped["expected_costs"] == pytest.approx([today / 2])
    table = pd.read_csv("features.csv")
    table.assign(repair=2 * table.repair).iloc[:, ::-1].to_csv("dear.csv", index=False)
    dear = score("run --features dear.csv --episodes 0")
    run = ca.load_run("run")
    reward = run.result.reward + run.result.weights[1] * run.cmdp.costs[:, :, 0]
    with pytest.warns(ca.ModelWarning, match="hardly seen"):
        direct = ca.solve(run.cmdp.replace(reward=reward), ca.Entropy(1.0))
    assert dear["expected_costs"] == pytest.approx(direct.expected_costs)
    table.drop(columns="repair").to_csv("less.csv", index=False)
    assert "'repair'" in cirl("evaluate run --features less.csv", 1).err


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("", "likelihood"),
        ("--regularizer kl", "likelihood"),
        ("--estimator occupancy", "occupancy"),
        ("--regularizer tsallis", "occupancy"),
        ("--solver npg", "occupancy"),
    ],
)
def test_the_estimator_suits_the_other_flags(cirl, machines, flags, estimator):
    cirl(f"train --env model.npz --demos demos.csv --radius 1 {flags} --out run")
    run = ca.load_run("run")
    assert run.config["estimator"] == estimator
    assert (run.result.log_likelihood is None) == (estimator == "occupancy")
    assert len(pd.read_csv("run/weights.csv")) == 10


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train --demos log.csv", 1, "--discount"),
        ("train --demos log.csv --discount 0.9", 1, "--columns episode=HEADER"),
        (f"{LOG} --budgets 1 2", 1, "parts"),
        (f"{LOG} --features nowhere.csv", 1, "nowhere.csv"),
        (f"{LOG} --cluster ward", 1, "'ward'"),
        (f"{LOG} site", 2, "PART=HEADER"),
        (f"{LOG} --features state", 2, "state-actions"),
        (f"{LOG} --estimator likelihood --solver npg", 2, "--estimator occupancy"),
        ("train --intervals bootstrap", 2, "--estimator likelihood"),
        ("train --cluster site", 2, "--demos"),
    ],
)
def test_mistakes_name_the_flag(cirl, machines, command, status, message):
    assert message in " ".join(cirl(f"{command} --out run", status).err.split())
    assert not Path("run").exists()


def test_unseen_pairs_are_pooled_unless_that_is_refused(cirl, machines):
    cirl(f"{FIT} --out covered")
    assert not ca.load_run("covered").uncertainty.doubtful.any()
    log = pd.read_csv("log.csv")
    early = log.machine[(log.wear == 0) & (log.choice == "repair")]
    log[~log.machine.isin(early)].to_csv("log.csv", index=False)
    assert "--unseen pool" in " ".join(cirl(f"{FIT} --unseen forbid --out run").out.split())
    assert pd.read_csv("run/weights.csv").flag.tolist() == ["doubtful"] * 2
    assert "--unseen forbid" in " ".join(cirl(f"{FIT} --out pooled").out.split())
    assert ca.load_run("pooled").cmdp.allowed.all()
    pd.read_csv("features.csv").drop(1).to_csv("features.csv", index=False)
    assert "such pairs are forbidden" in " ".join(cirl(f"{FIT} --out short").err.split())
    assert ca.load_run("short").result.weights == pytest.approx(ca.load_run("run").result.weights)
    assert "--unseen forbid" in " ".join(cirl(f"{FIT} --unseen stay --out none", 1).err.split())
    cirl("train --env model.npz --demos demos.csv --unseen forbid --out stated")


def test_a_feature_for_each_of_millions_of_pairs_is_refused(cirl):
    steps = np.arange(3000)
    pd.DataFrame({"episode": steps // 10, "state": steps, "action": steps}).to_csv(
        "ids.csv", index=False
    )
    assert "would make 9,000,000" in cirl("train --demos ids.csv --discount 0.9", 1).err
