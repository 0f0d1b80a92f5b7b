"""Routes from the command line, against the library."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_envs import load_network

CITY = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "city.py"))
TRUTH = {"km": -4.0, "kind=lane": -0.5, "left": -0.9}
TABLES = "--links links.csv --turns turns.csv --trips trips.csv"
TRAIN = f"train {TABLES} --features km,kind=lane,left --costs signal"


@cache
def tables():
    """A town whose ids are text that a spreadsheet would run, with a column of words."""
    links, turns, nodes = CITY["city"](5)
    weights = {"km": -4.0, "residential": -0.5, "left": -0.9}
    trips, other = (CITY["drive"](links, turns, weights, 200, 5, seed) for seed in (0, 1))
    links = links.assign(kind=np.where(links.pop("residential"), "lane", "road"))
    found = {"links": links, "turns": turns, "nodes": nodes, "trips": trips, "other": other}
    for table in found.values():
        for header in {"link", "next_link"} & {*table}:
            table[header] = "=" + table[header].astype(str)
    return found


@pytest.fixture
def tasks():
    for name, table in tables().items():
        table.to_csv(f"{name}.csv", index=False)
    return ca.route_tasks(load_network("links.csv", "turns.csv"), "trips.csv", [*TRUTH], ["signal"])


def fitted(tasks, **options):
    return ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood", **options)


def test_train_agrees_with_the_library(cirl, tasks):
    limit = float(fitted(tasks).expected_costs[0]) - 0.01
    trips = tables()["trips"].rename(columns={"trip": "journey"})
    trips.assign(driver=trips["journey"] % 40).to_csv("trips.csv", index=False)
    flags = "--nodes nodes.csv --columns trip=journey --cluster driver --hold-out tasks"
    cirl(f"{TRAIN} {flags} --pooled-budgets signal={limit} --out run")
    run, fit = ca.load_run("run"), fitted(tasks, pooled_budgets={"signal": limit})
    assert run.result.weights == pytest.approx(fit.weights)
    assert run.summary["multiplier/signal"] == pytest.approx(fit.multipliers[0])
    assert fit.multipliers[0] > 0
    bars = ca.uncertainty(fit, tasks, method="clustered", groups=np.arange(200) % 40)
    assert run.uncertainty.intervals == pytest.approx(bars.intervals)
    held = ca.cross_validate(tasks, fit.rewards, hold_out="tasks", pooled_budgets={"signal": limit})
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(held.log_likelihood)
    steps = len(trips) - 200
    assert run.summary["log_likelihood_per_step"] * steps == pytest.approx(fit.log_likelihood)
    assert run.verdict.identified

    flows = pd.read_csv("run/flows.csv")
    assert flows["link"].tolist() == ["'" + name for name in tasks.network.link_names]
    assert flows["flow"].to_numpy() == pytest.approx(fit.solve(tasks).flows, abs=1e-5)
    assert flows["logged"].sum() == steps
    assert Path("run/picture.png").stat().st_size > 10_000

    assert run.tasks.trip_names == tasks.trip_names
    assert run.result.score(run.tasks) == pytest.approx(fit.log_likelihood)
    assert run.result.tasks[2].policy == pytest.approx(fit.tasks[2].policy, abs=1e-6)
    again = ca.uncertainty(run.result, run.tasks, method="clustered")
    assert again.intervals == pytest.approx(bars.intervals)
    with np.load("run/result.npz") as file:
        assert sum(array.size for array in file.values()) < 2_000


def test_what_ifs_agree_with_the_library(cirl, score, tasks):
    cirl(f"{TRAIN} --out run")
    fit, network = fitted(tasks), tasks.network
    before = fit.solve(tasks)

    def check(flags, changed, **options):
        plan, found = fit.solve(changed, **options), score(f"run {flags} --flows out.csv")
        table = pd.read_csv("out.csv")
        assert table["before"].to_numpy() == pytest.approx(before.flows, abs=1e-5)
        assert table["after"].to_numpy() == pytest.approx(plan.flows, abs=1e-5)
        assert table["change"].abs().max() > 0.5
        objectives = found["before"]["objective"], found["objective"]
        assert objectives == pytest.approx((before.objective, plan.objective))
        assert found["multipliers"] == pytest.approx(plan.multipliers)

    spare = (x for x in network.link_names if not tasks.on(network.close(x)).stranded)
    link = max(spare, key=lambda name: before.flows[network.link_names.index(name)])
    check(f"--close {link}", tasks.on(network.close(link)))
    limit = float(before.expected_costs[0]) - 0.05
    check(f"--pooled-budgets signal={limit}", tasks, pooled_budgets={"signal": limit})
    tables()["links"].eval("km = km * 1.5").to_csv("far.csv", index=False)
    check("--links far.csv", tasks.on(load_network("far.csv", "turns.csv")))
    tables()["turns"].eval("left = 3 * left").to_csv("slow.csv", index=False)
    check("--turns slow.csv", tasks.on(load_network("links.csv", "slow.csv")))

    other = ca.route_tasks(network, "other.csv", [*TRUTH], ["signal"])
    scored = score("run --trips other.csv")["routes"]["scored"]
    assert (scored["trips"], scored["log_likelihood"]) == (200, pytest.approx(fit.score(other)))
    assert "--nodes" in cirl("evaluate run --picture out.png", 1).err
    out = cirl(f"evaluate run --close {link} --nodes nodes.csv --picture out.png").out
    assert "closed" in out
    assert Path("out.png").stat().st_size > 10_000


def test_stranded_trips_are_named_and_can_be_left_out(cirl, score, tasks):
    cirl(f"{TRAIN} --out run")
    shut = tasks.on(tasks.network.close(link := tasks.destinations[0]))
    said = cirl(f"evaluate run --close {link}", 1).err
    assert f"{len(shut.stranded)} of 200 trips have no route: {shut.stranded[0]!r}" in said
    assert "with --drop-stranded" in said
    found, fit = score(f"run --close {link} --drop-stranded"), fitted(tasks)
    assert tuple(found["routes"]["left_out"]) == shut.stranded
    objectives = [fit.solve(x.without(shut.stranded)).objective for x in (tasks, shut)]
    assert [found["before"]["objective"], found["objective"]] == pytest.approx(objectives)


def test_trips_that_are_kept_paid_the_price_of_the_whole_pool(cirl, score):
    links = {"link": ["in", "high", "low", "lane", "out", "home"], "km": [1, 3, 2, 1.5, 1, 1]}
    links |= {"from": [0, 1, 1, 1, 2, 2], "to": [1, 2, 2, 2, 3, 4], "homes": [0, 0, 0, 1, 0, 1]}
    pd.DataFrame(links).to_csv("links.csv", index=False)
    roads = ["high"] * 14 + ["low"] * 30 + ["lane"] * 6
    trips = [("in", road, end) for end in ("out", "home") for road in roads]
    rows = [(trip, link) for trip, route in enumerate(trips) for link in route]
    pd.DataFrame(rows, columns=["trip", "link"]).to_csv("trips.csv", index=False)
    flags = "--features km --costs homes --pooled-budgets homes=0.62"
    cirl(f"train --links links.csv --trips trips.csv {flags} --out run")
    asked = "run --close out --drop-stranded --what-if off"
    before = score(f"{asked} --unconstrained --flows out.csv")["before"]
    assert before["cost/homes"] == pytest.approx(1.12, abs=1e-5)
    fit = ca.load_run("run").result
    assert before["multiplier/homes"] == pytest.approx(fit.multipliers[0])
    assert before["learned_return"] == pytest.approx(3.22 * fit.weights[0], abs=1e-4)
    assert pd.read_csv("out.csv")["before"][1:4].tolist() == pytest.approx([14, 30, 6], abs=1e-3)
    assert "remaining trips alone" in cirl(f"evaluate {asked} --pooled-budgets homes=2").err


def test_a_tntp_file_needs_no_turns(cirl, score):
    ends = [(1, 2), (2, 3), (2, 4), (3, 4), (4, 5)]
    rows = "".join(f"{a} {b} 9 {1 + (a == 3)} 1 0 0 0 0 1 ;\n" for a, b in ends)
    header = "~ init_node term_node capacity length free_flow_time b power speed toll link_type ;"
    Path("net.tntp").write_text(f"<NUMBER OF LINKS> 5\n<END OF METADATA>\n{header}\n{rows}")
    trips = [(i, x) for i in range(40) for x in ([1, 2, 3, 4, 5] if i < 10 else [1, 2, 4, 5])]
    pd.DataFrame(trips, columns=["trip", "node"]).to_csv("trips.csv", index=False)
    cirl("train --links net.tntp --trips trips.csv --features length --out run")
    # The detour is 2 longer, and is taken a third as often.
    assert ca.load_run("run").result.weights == pytest.approx([-np.log(3) / 2])
    flows = {row["link"]: row["after"] for row in score("run --close 3")["routes"]["links"]}
    assert flows == pytest.approx({"2": 40, "4": 40, "3": 0})


def test_a_fit_that_stalls_is_kept(cirl, tasks):
    cirl(f"{TRAIN} --max-steps 1 --out run", 1)
    assert ca.load_run("run", unfinished=True).result.steps == 1


def test_flags_of_other_runs_are_refused(cirl, tasks):
    def refusal(command, status):
        return " ".join(cirl(command, status).err.replace("│", "").split())

    for flag in ("--discount 1", "--horizon 5", "--budgets 1", "--env x.toml", "--task rl"):
        assert f"{flag.split()[0]} belongs to" in refusal(f"{TRAIN} {flag}", 2)
    assert "add --links" in refusal("train --trips trips.csv", 2)
    assert "--features km" in refusal(f"train {TABLES}", 2)
    said = refusal(f"{TRAIN} --bound l1 --radius 0.01", 1)
    assert "pays for ever" in said
    assert "--horizon" not in said
    cirl(f"{TRAIN} --out run")
    for flag in ("--horizon 5", "--budgets 1", "--episodes 5", "--policy stored"):
        assert f"{flag.split()[0]} belongs to" in refusal(f"evaluate run {flag}", 1)
    assert "no link" in refusal("evaluate run --close nowhere", 1)
    tables()["links"][1:].to_csv("fewer.csv", index=False)
    assert "--close those that are to go" in refusal("evaluate run --links fewer.csv", 1)
    assert "a run of one model" in refusal("train --expert run", 1)
    cirl("train --task rl --out grid")
    for flag in ("--close 1", "--flows f.csv", "--pooled-budgets upper=1"):
        assert f"{flag.split()[0]} belongs to" in refusal(f"evaluate grid {flag}", 1)


def test_a_pooled_budget_is_estimated_on_routes(cirl, tasks):
    cirl(f"{TRAIN} --pooled-budgets estimate --signs km=-1 --held-out --out run")
    run, asked = ca.load_run("run"), {"signal": "estimate"}
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood", pooled_budgets=asked)
    assert run.result.weights == pytest.approx(fit.weights, abs=1e-5)
    assert run.result.pooled_budgets == pytest.approx(fit.pooled_budgets)
    assert run.result.rewards.signs.tolist() == [-1, 0, 0]
    assert ca.uncertainty(run.result, run.tasks).intervals == pytest.approx(
        run.uncertainty.intervals
    )
    held = ca.cross_validate(tasks, tasks.rewards, pooled_budgets=asked)
    assert run.summary["held_out/log_likelihood_per_step"] == pytest.approx(held.log_likelihood)
