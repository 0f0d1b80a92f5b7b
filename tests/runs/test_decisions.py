"""What-ifs, frontiers, experiments and learned constraints from the command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import bundled

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_envs import load_cmdp, save_cmdp

ROOT = Path(__file__).parents[2]
COLUMNS = ["logged", "fitted", "changed", "low", "high"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    flags = ["--episodes=100", "--estimator=likelihood", "--wandb=disabled", f"--out={out}"]
    assert main(["train", *flags]) == 0
    return out


@pytest.fixture
def run(trained):
    return ca.load_run(shutil.copytree(trained, "run"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_what_if_is_the_librarys_and_leaves_the_training_alone(cirl, score, run):
    before = contents("run")
    found = score("run --budgets upper=0.05 --forbid (0,1):down 7:0 --epsilon 0.01")["what_if"]
    allowed = run.cmdp.allowed.copy()
    allowed[1, 1] = allowed[7, 0] = False
    changed = run.cmdp.replace(budgets=[0.05, 0.02], allowed=allowed)
    expected = ca.what_if(run.result, run.tasks, changed, epsilon=0.01)
    saved = pd.read_csv("run/evaluations/1/what_if.csv", index_col="outcome")
    for table in (pd.DataFrame(found["table"]).set_index("outcome"), saved):
        assert table[COLUMNS].to_numpy() == pytest.approx(expected.table.to_numpy())
        assert table["mostly"].tolist() == expected.sources["mostly"].tolist()
    assert found["worst_regret"] == pytest.approx(expected.worst_regret)
    assert (
        json.loads(Path("run/evaluations/1/evaluation.json").read_text())["score"]["what_if"]
        == found
    )
    assert "cost/upper" in cirl("evaluate run --unconstrained --episodes 0").out
    assert score("run --unconstrained --episodes 0 --what-if off")["what_if"] is None
    assert sorted(path.name for path in Path("run/evaluations").iterdir()) == ["1", "2"]
    assert before.items() <= contents("run").items()


def test_folders_that_cannot_take_an_evaluation(cirl, run):
    old = shutil.copytree(ROOT / "tests/fixtures/v1/fit", "old")
    before = contents(old)
    flags = "--episodes 0 --what-if off --frontier heat"
    assert "earlier cirl" in cirl(f"evaluate old {flags}").err
    cirl(f"evaluate old {flags} --out kept --wandb disabled")
    assert contents(old) == before
    assert Path("kept/frontier.csv").exists()
    assert ca.load_run(old).result.budgets.tolist() == [0.6, np.inf]
    assert "another --out" in cirl("evaluate old --unconstrained --out kept", status=1).err
    Path("run/evaluations").touch()  # Unlike a mode, this stops every user from writing.
    assert "not kept" in cirl("evaluate run --unconstrained --episodes 0").err


def test_a_what_if_that_is_slow_or_impossible_is_a_note(cirl, score):
    cirl("train --episodes 10 --features states --ridge 0.1 --bound none --out many")
    cirl("train --episodes 10 --regularizer none --out sharp")
    for name, words in (("many", "--what-if on"), ("sharp", "no regularizer")):
        found = score(f"{name} --unconstrained --episodes 0")["what_if"]
        assert (found["table"], words in found["text"]) == ([], True)
        assert not Path(name, "evaluations").exists()


def test_flags_with_nothing_to_act_on_are_refused(cirl, run):
    cirl("train --task rl --out solved")
    for flags, words in {
        "run --epsilon 0.1": "--epsilon belongs",
        "run --out there": "--out belongs",
        "run --forbid sideways": "'up'",
        "run --frontier fire": "fire",
        "solved --experiments": "--experiments belongs",
    }.items():
        assert words in cirl(f"evaluate {flags}", status=1).err
    cirl("evaluate run --budgets estimate", status=2)


def test_the_frontier_of_a_model_and_of_a_fit(cirl, score, run):
    cirl("train --task rl --out solved")
    found = score("solved --episodes 0 --frontier upper")["frontier"]["table"]
    row = found[len(found) // 2]
    best = ca.solve(run.cmdp.replace(budgets={"upper": row["budget"]}), ca.Entropy())
    assert (row["return"], row["price"]) == pytest.approx(
        (best.expected_return, best.multipliers[0]), rel=1e-4
    )
    assert Path("solved/evaluations/1/frontier.png").stat().st_size > 10_000
    score("run --episodes 0 --frontier lower --what-if off")
    expected = ca.frontier(run.result, run.tasks, "lower", band=0).table
    saved = pd.read_csv("run/evaluations/1/frontier.csv")
    assert saved.to_numpy(float) == pytest.approx(expected.to_numpy(float), nan_ok=True)


def test_experiments_are_ranked_as_in_the_library(score, run):
    models = [run.cmdp, run.cmdp.unconstrained()]
    for name, cmdp in zip(("same", "free"), models, strict=True):
        save_cmdp(cmdp, f"{name}.npz")
    for words, candidates in (("", None), ("same.npz free.npz", models)):
        found = score(f"run --episodes 0 --experiment-episodes 50 --experiments {words}")
        table = pd.DataFrame(found["experiments"]["table"])
        expected = ca.rank_experiments(run.result, run.tasks, candidates, 50).table
        assert table["candidate"].tolist() == expected["candidate"].tolist()
        assert table["width"][0] == pytest.approx(expected["width"][0])
    assert table["change"].tolist() == ["free.npz", "same.npz"]


def test_learned_constraints_give_a_model_that_env_takes(cirl, score):
    cirl("train --candidates states --out run")
    run, given = ca.load_run("run"), bundled("PaperGrid")
    found = ca.fit_constraints(given, run.demonstrations)
    table = pd.read_csv("run/constraints.csv")
    assert table["status"].tolist() == found.table["status"].tolist()
    assert table["price"].to_numpy() == pytest.approx(found.table["price"].to_numpy())
    assert load_cmdp("run/model.npz").budgets == pytest.approx(found.cmdp.budgets)
    cirl("train --task rl --env run/model.npz --out again")
    graded = ca.grade(given, ca.load_run("again").result, ca.Entropy())
    assert run.summary["error/occupancy"] == pytest.approx(graded.occupancy_error, abs=1e-4)
    assert run.summary["true/cost/upper"] == pytest.approx(graded.expected_costs[0], abs=1e-4)
    free = ca.solve(given.unconstrained(), ca.Entropy())
    assert score("run --unconstrained")["expected_return"] == pytest.approx(free.expected_return)


def test_constraints_from_a_table_with_a_learned_reward(cirl, score, expert, write_map):
    cmdp = load_cmdp(write_map("bare.toml", rewards=False))
    states = {"state": range(cmdp.n_states)}
    costs = {"=hot": cmdp.costs[:, 0, 0], "corner": np.arange(cmdp.n_states) == 12}
    pd.DataFrame(states | costs).astype({"corner": int}).to_csv("costs.csv", index=False)
    goal = np.arange(cmdp.n_states) == 5
    pd.DataFrame(states | {"goal": goal * 1}).to_csv("goal.csv", index=False)
    flags = "--env bare.toml --demos demos.csv --candidates costs.csv"
    assert "--features" in cirl(f"train {flags}", status=1).err
    cirl(f"train {flags} --features goal.csv --out run")
    table = pd.read_csv("run/constraints.csv", index_col="candidate")
    assert table["status"].to_dict() == {"'=hot": "priced", "corner": "unpriced"}
    assert table["price"].iloc[0] == pytest.approx(expert.multipliers[0], rel=0.2)
    assert score("run --episodes 0")["reward"] == "learned"
    assert "do not move" in cirl("evaluate run --env true.toml", status=1).err
