"""One reward for a log with a task column: `load_tasks`, and the command line on top of it."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from episodic import convex, ending_model, simulate

import cirl_agents as ca
from cirl_envs import load_cmdp, save_cmdp

NAMES, SIZES = ("north", "=south", "007"), (150, 60, 30)
FLAGS = "--demos log.csv --env m/{task}.npz --features f/{task}.csv"


def write_log(logs, path="log.csv"):
    """The tasks' rows interleaved, with episodes that count from 0 in each."""
    tables = []
    for name, demos in logs.items():
        ca.save_demonstrations(demos, path)
        tables.append(pd.read_csv(path).assign(task=name))
    pd.concat(tables).sort_values("episode", kind="stable").to_csv(path, index=False)


@pytest.fixture
def tasks():
    """Three models of different sizes and durations, whose true weights are (1, 0)."""
    made = []
    Path("m").mkdir()
    Path("f").mkdir()
    for index, (name, size) in enumerate(zip(NAMES, SIZES, strict=True)):
        cmdp = ending_model(index + 1, 8 + index, horizon=5 if index == 1 else None)
        values = np.stack([cmdp.reward, (cmdp.reward < -2.3) * 1.0], axis=-1)
        live = [(s, a, *values[s, a]) for s in range(6 + index) for a in range(3)]
        table = pd.DataFrame(live, columns=["state", "action", "pay", "dear"])
        table.iloc[:, :: -1 if index else 1].to_csv(f"f/{name}.csv", index=False)
        save_cmdp(cmdp, f"m/{name}.npz")
        demos = simulate(cmdp, ca.solve(cmdp, ca.Entropy()).policy, size)
        made.append(ca.Task(cmdp, demos, values))
    write_log({name: task.expert for name, task in zip(NAMES, made, strict=True)})
    return made


def fitted(tasks, **options):
    rewards = ca.LinearRewards(tasks[0].features, names=["pay", "dear"])
    return ca.fit_shared_reward(tasks, rewards, estimator="likelihood", **options)


def test_load_tasks_gives_each_task_its_rows(tasks):
    found = ca.load_tasks("log.csv", "m/{task}.npz", features="f/{task}.csv")
    assert tuple(task.name for task in found) == NAMES
    for own, given in zip(found, tasks, strict=True):
        assert own.expert.offsets.tolist() == given.expert.offsets.tolist()
        assert own.expert.states.tolist() == given.expert.states.tolist()
    rewards = ca.LinearRewards(found[0].features)
    fit = ca.fit_shared_reward(found, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx(fitted(tasks).weights)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("task", "east", r"log.csv, row 5, task 'east': there is no file m/east.npz"),
        ("task", "../m/north", "would lead out of the folder"),
        ("task", None, r"log.csv, row 5: .*'task'"),
        ("state", "99", r"Task '.*': log.csv, row 5 \(episode 0.*state 99 is out of range"),
    ],
)
def test_load_tasks_names_the_place_of_a_mistake(tasks, column, value, words):
    table = pd.read_csv("log.csv", dtype=str)
    table.loc[3, column] = value
    table.to_csv("log.csv", index=False)
    with pytest.raises(ca.InputError, match=words):
        ca.load_tasks("log.csv", "m/{task}.npz")


def test_every_task_needs_every_feature(tasks):
    pd.read_csv("f/007.csv").drop(columns="dear").to_csv("f/007.csv", index=False)
    with pytest.raises(ca.InputError, match=r"Task '007': only one of f/007.csv and .* 'dear'"):
        ca.load_tasks("log.csv", "m/{task}.npz", features="f/{task}.csv")


def test_all_tasks_count_their_steps_alike():
    cmdp = ending_model(1, horizon=5)
    log = {"task": ["late", "early"], "episode": 0, "step": [1, 0], "state": 0, "action": 0}
    found = ca.load_tasks(pd.DataFrame(log), lambda name: cmdp)
    assert [task.expert.first_step for task in found] == [0, 0]


def test_estimated_models_share_their_labels_and_say_what_they_lack():
    rows = [("a", 0, 0), ("a", 1, 1), ("a", 0, 0), ("b", 50, 1), ("b", 1, 1), ("b", 50, 1)]
    log = pd.DataFrame(rows, columns=["task", "state", "action"]).assign(episode=0)
    with pytest.warns(ca.DataWarning, match="'b', the first of which lacks '0'"):
        first, second = ca.load_tasks(log, discount=0.9)
    assert (first.cmdp.state_names, second.cmdp.state_names) == (("0", "1"), ("1", "50"))
    assert second.cmdp.transitions.toarray().tolist() == [[0, 1], [1, 0]]


def same(ours, theirs):
    """Two results, field by field."""
    for name in [x.name for x in fields(theirs) if x.name[0] != "_"]:
        one, other = getattr(ours, name), getattr(theirs, name)
        if name == "tasks":
            for pair in zip(one, other, strict=True):
                same(*pair)
                assert pair[0].visits == pytest.approx(pair[1].visits, abs=1e-6)
                assert pair[0].values == pytest.approx(pair[1].values, abs=1e-6)
        elif name == "agreement":
            same(one, other)
        elif name == "doubts":
            assert len(one) == len(other)
        elif name != "rewards":
            assert one == (other if name == "regularizer" else pytest.approx(other, abs=1e-6)), name


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
@pytest.mark.parametrize("pooled", [False, True])
def test_train_agrees_with_the_library(cirl, tasks, pooled):
    limit = float(fitted(tasks).expected_costs[0]) - 0.02
    more, pooled = (
        f" --pooled-budgets cost_0={limit}" * pooled,
        {"cost_0": limit} if pooled else None,
    )
    out = cirl(f"train {FLAGS}{more} --hold-out tasks --out run").out
    run, fit = ca.load_run("run"), fitted(tasks, pooled_budgets=pooled)
    same(run.result, fit)
    assert (fit.multipliers[0] > 0) == bool(pooled)
    assert (run.cmdp, tuple(task.name for task in run.tasks)) == (None, NAMES)
    assert run.result.score(run.tasks) == pytest.approx(fit.log_likelihood)
    assert run.uncertainty.intervals == pytest.approx(ca.uncertainty(fit, tasks).intervals)
    held = ca.cross_validate(tasks, fit.rewards, folds=3, hold_out="tasks", pooled_budgets=pooled)
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(held.log_likelihood)
    assert run.verdict.identified is ca.identifiability(tasks, fit.rewards, expert=fit).identified

    returns = [own.expected_return for own in fit.tasks]
    for figures in (run.summary, run.curves[-1]):
        assert figures["learned_return"] == pytest.approx(np.average(returns, weights=SIZES))
        assert figures["cost/cost_0"] == pytest.approx(fit.expected_costs[0])
        assert figures.get("multiplier/cost_0") == (pooled and pytest.approx(fit.multipliers[0]))
    table = pd.read_csv("run/tasks.csv", dtype={"task": str})
    assert table["task"].tolist() == ["north", "'=south", "007"]
    assert table["learned_return"].tolist() == pytest.approx(returns)
    assert ("budget/cost_0" in table) != bool(pooled)
    assert all(name in out for name in (*NAMES, "240 episodes"))


def test_evaluate_plans_for_all_tasks(cirl, score, tasks):
    cirl(f"train {FLAGS} --out run")
    weights = ca.load_run("run").result.weights
    models = [task.cmdp.replace(reward=task.features @ weights) for task in tasks]

    def best(models):
        return np.average([convex([cmdp])[0] for cmdp in models], weights=SIZES)

    own = score("run --episodes 3000")
    assert (own["policy"], own["objective"]) == ("stored", pytest.approx(best(models), 1e-4))
    rolled = own["rollouts"]["expected_return"]
    assert abs(rolled["mean"] - own["expected_return"]) < rolled["high"] - rolled["low"]
    free = score("run --unconstrained --episodes 0")
    assert free["objective"] == pytest.approx(best([x.unconstrained() for x in models]), 1e-4)

    limit = float(own["expected_costs"][0]) - 0.01
    objective, _, price = convex([x.replace(budgets=[limit]) for x in models], episodes=SIZES)
    capped = score(f"run --pooled-budgets cost_0={limit} --episodes 0")
    found = [capped["objective"], *capped["multipliers"], *capped["budgets"]]
    assert found == pytest.approx([objective, price, limit], 1e-3)

    costs = sorted(row["cost/cost_0"] for row in own["tasks"])
    between = (costs[-1] + costs[-2]) / 2
    tight = score(f"run --budgets {between} --policy stored --episodes 0")
    assert tight["broken_budgets"] == ["cost_0"]
    assert sum(bool(row["broken_budgets"]) for row in tight["tasks"]) == 1

    Path("n").mkdir()
    changed = [x.unconstrained().replace(horizon=3) for x in models]
    for name, cmdp in zip(NAMES, changed, strict=True):
        save_cmdp(cmdp, f"n/{name}.npz")
    moved = score("run --env n/{task}.npz --episodes 0")
    assert (moved["objective"], moved["transfer"]["transfers"]) == (
        pytest.approx(best(changed), 1e-4),
        True,
    )


def test_maps_share_the_weights_of_their_symbols_and_their_costs(cirl, score, write_map):
    mud = "m = { reward = -4.0 }"
    write_map("a.toml", "..h.G\n.....")
    write_map("b.toml", ".m.G\n.m..\n....", more=mud)
    text = Path("b.toml").read_text().replace("heat", "noise")
    Path("b.toml").write_text(text)
    write_map("new.toml", "mmhG\n....", more=mud)
    models = {name: load_cmdp(f"{name}.toml") for name in "ab"}
    write_log({k: simulate(x, ca.solve(x, ca.Entropy()).policy, 400) for k, x in models.items()})
    cirl("train --demos log.csv --env {task}.toml --intervals none --out run")
    run = ca.load_run("run")
    weights = dict(zip(run.result.rewards.names, run.result.weights, strict=True))
    assert weights["m over ."] == pytest.approx(-2.5, abs=0.4)
    assert [task.cmdp.budgets.tolist() for task in run.tasks] == [[0.3, np.inf], [np.inf, 0.3]]
    assert score("run --env new.toml --episodes 0")["metrics"]["error/occupancy"] < 0.1
    assert "NAME=VALUE" in cirl("evaluate run --budgets 1 1", 1).err
    assert (
        "differ in size" in cirl("train --demos log.csv --env {task}.toml --features states", 1).err
    )


@pytest.mark.filterwarnings("ignore::cirl_agents.CirlWarning")
def test_each_model_is_estimated_from_its_own_rows(cirl, tasks):
    pd.read_csv("log.csv", dtype=str).rename(columns={"task": "ward"}).to_csv("w.csv", index=False)
    flags = "--discount 0.9 --unseen forbid --features f/{task}.csv --intervals none"
    assert "Coverage" in cirl(f"train --demos w.csv --columns task=ward {flags} --out run").out
    own = []
    for task in tasks:
        model = ca.estimate_model(task.expert, 0.9)
        own.append(ca.Task(model.cmdp, model.demonstrations, task.features[: model.cmdp.n_states]))
    assert ca.load_run("run").result.weights == pytest.approx(fitted(own).weights, 1e-5)


def test_a_task_column_alone_changes_nothing(cirl, expert):
    table = pd.read_csv("demos.csv").query("episode < 50")
    table.to_csv("plain.csv", index=False)
    table.assign(task=table["episode"] % 2).to_csv("tasks.csv", index=False)
    command = "train --env true.toml --intervals none --demos"
    cirl(f"{command} plain.csv --out plain")
    assert "--columns task=task" in cirl(f"{command} tasks.csv --out tasks").err
    assert "'task'" not in cirl(f"{command} tasks.csv --columns task= --out quiet").err
    weights = [ca.load_run(name).result.weights.tolist() for name in ("plain", "tasks", "quiet")]
    assert weights[0] == weights[1] == weights[2]


def test_a_report_on_many_tasks_stays_short(cirl, expert):
    table = pd.read_csv("demos.csv").query("episode < 60")
    table.assign(site=table["episode"] // 2).to_csv("log.csv", index=False)
    flags = "--env true.toml --budgets inf --columns task=site --intervals none"
    out = cirl(f"train --demos log.csv {flags} --out run").out
    assert "10 of 30 tasks" in out
    assert len(pd.read_csv("run/tasks.csv")) == 30


def test_a_fit_that_stalls_keeps_all_its_tasks(cirl, tasks):
    cirl(f"train {FLAGS} --max-steps 1 --out run", 1)
    run = ca.load_run("run", unfinished=True)
    assert (run.status, len(run.result.tasks)) == ("unconverged", 3)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("train --pooled-budgets a=1", 2, "belongs to several tasks"),
        ("train --demos log.csv --discount 0.9 --hold-out tasks", 2, "belongs to several tasks"),
        ("train --env m/{task}.npz", 2, "need --demos"),
        (f"train {FLAGS} --episodes 5", 2, "belongs to rollouts"),
        (f"train {FLAGS} --pooled-budgets 1", 2, "takes NAME=VALUE"),
        (f"train {FLAGS} --pooled-budgets toll=1", 1, "no cost here"),
        (f"train {FLAGS} --pooled-budgets cost_0=1 --budgets 2", 1, "is pooled"),
        (f"train {FLAGS} --budgets 0", 1, "Task 'north': No policy meets"),
        (f"train {FLAGS} --regularizer kl", 1, "Use --regularizer entropy"),
    ],
)
def test_what_does_not_apply_is_refused(cirl, tasks, command, status, words):
    said = cirl(command, status).err
    assert words in " ".join(said.replace("│", "").split())
    assert not list(Path().glob("runs/*"))


def test_each_task_has_its_own_offset_and_prices(cirl, tasks):
    cirl(f"train {FLAGS} --budgets estimate --offset model --held-out --out run")
    run, names = ca.load_run("run"), ("pay", "dear")
    own = [
        ca.Task(x.cmdp, x.expert, ca.Features(x.features, names, offset=x.cmdp.given_reward))
        for x in tasks
    ]
    rewards = ca.LinearRewards(tasks[0].features, names=names)
    fit = ca.fit_shared_reward(own, rewards, estimator="likelihood", budgets="estimate")
    assert run.result.weights == pytest.approx(fit.weights, abs=1e-6)
    assert run.result.score(run.tasks) == pytest.approx(fit.log_likelihood)
    for task, expected in zip(run.scenario.tasks, fit.tasks, strict=True):
        assert task.cmdp.budgets == pytest.approx(expected.budgets)
    held = ca.cross_validate(own, rewards, budgets="estimate")
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(held.log_likelihood)
    with pytest.raises(ca.InputError, match="own estimated prices"):
        fit.score(own[:2])
    with pytest.raises(ca.InputError, match="held out at once"):
        ca.cross_validate(own, rewards, budgets="estimate", hold_out="tasks", folds=3)
