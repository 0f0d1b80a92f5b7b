"""Reports and pictures say enough that their figures cannot be misread."""

import re
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled

import cirl_agents as ca
from cirl_agents.runs.reporting.pictures import draw_policy, draw_scenario
from cirl_agents.runs.scenario import Scenario
from cirl_envs import CMDP, load_cmdp

MISMATCH = "did not make the demonstrations"
MAP = '''
discount = 0.9
slip = 0.1
map = """
S.ff..G
.#ff.#.
.#..m..
S...m.c
"""
[cells]
"." = {}
"#" = { wall = true }
S = { start = true }
G = { reward = 10.0, terminal = true }
c = { reward = 0.3 }
f = { costs = { fire = 1.0 } }
m = { costs = { "_mud $^$" = 1.0 } }
[budgets]
fire = 0.3
"_mud $^$" = 0.3
'''
SHARP = "train --env map.toml --regularizer-weight 0.1"


@pytest.fixture(autouse=True)
def _with_a_map(tmp_path):
    (tmp_path / "map.toml").write_text(MAP)


def row(label, printed):
    return [float(x) for x in re.search(rf"^ +{label} +(.*)$", printed, re.M)[1].split()]


def test_a_what_if_shows_the_objective_and_the_prices_before_and_after(cirl, score, expert):
    cirl("train --env true.toml --demos demos.csv --out run")
    run = ca.load_run("run")
    fit, capped = run.result, run.result.solve(run.cmdp.replace(budgets=[0.2]))
    printed = cirl("evaluate run --budgets 0.2 --episodes 0").out
    assert row("Objective", printed) == pytest.approx([fit.objective, capped.objective], 1e-4)
    assert row("Budget", printed) == [0.3, 0.2]
    prices = [*fit.multipliers, *capped.multipliers]
    assert row("Multiplier", printed) == pytest.approx(prices, 1e-4)
    assert "can raise the return, but never the objective" in printed

    found = score("run --budgets 0.2 --episodes 0")
    assert found["multipliers"] == pytest.approx(capped.multipliers)
    assert found["objective"] < found["before"]["objective"] == fit.objective
    assert score("run --episodes 0")["before"] is None
    assert score("run --budgets 0.2 --policy stored --episodes 0")["multipliers"] is None


def test_errors_against_an_expert_who_did_not_make_the_log(cirl):
    cirl(f"{SHARP} --episodes 200 --radius 4 --out made")
    wrong = cirl("train --env map.toml --demos made/demonstrations.npz --out wrong")
    assert MISMATCH in wrong.err
    assert "the errors' yardstick: The regularizer's entropy bonus" in wrong.err
    assert "did not make the log" in wrong.out
    assert MISMATCH in cirl("evaluate wrong --episodes 0").err
    assert MISMATCH not in cirl(f"{SHARP} --demos made/demonstrations.npz").err


def test_a_penalty_that_may_be_a_price_and_a_goal_that_shows_as_zero(cirl):
    printed = cirl(f"{SHARP} --episodes 200 --out run").out
    assert printed.count("Doubtful: The fit avoids") == 1
    assert "avoids 'fire'" in printed
    assert "Adding 9 to every terminal cell and 1 to every other" in printed

    cmdp = load_cmdp("map.toml")
    shifted = cmdp.replace(reward=cmdp.given_reward + np.where(cmdp.terminal, 9, 1))
    first, second = (ca.solve(model, ca.Entropy(0.1)).policy for model in (cmdp, shifted))
    assert first == pytest.approx(second, abs=1e-6)


def test_evaluate_draws_another_map_and_says_whose_error_it_shows(cirl):
    cirl(f"{SHARP} --episodes 200 --radius 4 --out run")
    Path("other.toml").write_text(MAP.replace("S.ff..G", "S.....G").replace("S...m", "S.ffm"))
    printed = cirl("evaluate run --env other.toml --episodes 0 --picture other.png").out
    assert re.search("Does not transfer.*Δμ of.*the one reward that the fit chose", printed)
    assert Path("other.png").read_bytes().startswith(b"\x89PNG")
    assert ".svg" in cirl("evaluate run --picture other.txt", status=2).err


def test_each_hazard_on_a_grid_has_its_colour_and_name():
    cmdp = load_cmdp("map.toml")
    figure = draw_policy(cmdp, ca.solve(cmdp, ca.Entropy(0.1)), learned=False)
    (legend,), pixels = figure.legends, figure.axes[0].images[0].get_array()
    assert [text.get_text() for text in legend.get_texts()] == ["fire", "_mud $^$"]
    mud = np.round(np.multiply(legend.get_patches()[1].get_edgecolor()[:3], 255))
    framed = np.argwhere((pixels == mud).all(axis=2)) // (len(pixels) // 4)
    assert np.unique(framed, axis=0).tolist() == [[2, 4], [3, 4]]


def test_off_a_grid_a_cost_is_shown_for_each_action():
    costs = np.array([[[0.0], [5.0]], [[0.0], [7.0]]])
    model = {"reward": [0, 1], "costs": costs, "budgets": [99], "constraint_names": ["parts"]}
    cmdp = CMDP(np.full((2, 2, 2), 0.5), [0.5, 0.5], 0.9, **model)
    panel = draw_policy(cmdp, ca.solve(cmdp, ca.Entropy(1.0)), learned=False).axes[2]
    assert panel.images[0].get_array().tolist() == [[0, 5], [0, 7]]
    assert [text.get_text() for text in panel.get_xticklabels()] == ["parts: 0", "parts: 1"]


def test_the_logged_cost_is_printed_and_stored_beside_the_fitted(cirl, score, write_map):
    loose = load_cmdp(write_map("map.toml")).replace(budgets=[0.9])
    env = gym.make("cirl/Tabular-v0", cmdp=loose)
    demos = ca.collect(env, ca.solve(loose, ca.Entropy()), 300, seed=0)
    ca.save_demonstrations(demos, "demos.csv")
    printed = cirl("train --env map.toml --demos demos.csv --estimator likelihood --out run")
    spent = (0.9**demos.times * demos.costs[:, 0]).sum() / 300
    assert "the cost 'heat'" in printed.err
    for text in (printed.out, cirl("evaluate run --episodes 0").out):
        assert re.search(rf"Cost heat +{spent:.4g} ± \S+ +0\.[23]", text)
        assert "The test of fit fails" in text
    run = ca.load_run("run")
    assert run.result.agreement.rejected
    assert run.result.agreement.logged[0] == run.summary["logged/cost/heat"] == pytest.approx(spent)
    assert score("run --episodes 0")["agreement"].items() <= run.summary.items()


def test_a_thin_log_has_each_doubt_once_and_in_the_words_of_flags(cirl):
    steps = ["0,0,0", "0,0,0", "1,1,1", "0,1,1", "0,0,0", "1,1,1", "0,0,0"]
    rows = [f"{episode},{step}" for episode in range(8) for step in steps[episode % 3 :]]
    Path("log.csv").write_text("\n".join(["episode,state,action,cost", *rows]))
    Path("wear.csv").write_text("state,wear\n0,0\n1,1\n")
    printed = cirl("train --demos log.csv --discount 0.5 --features wear.csv --budgets 0.7").out
    doubts = re.findall("^Doubtful: .*", printed, re.M)
    assert len(doubts) == len({*doubts})
    assert "--unseen forbid" in printed.partition("Budgets:")[2]
    assert "unseen=" not in printed


def test_the_picture_of_a_fit_in_doubt_says_so():
    cmdp = bundled("CliffGrid")
    expert, rewards = ca.solve(cmdp, ca.Entropy()), ca.LinearRewards(cmdp.reward[..., None])
    fit, scenario = ca.fit_reward(cmdp, expert.occupancy, rewards), Scenario.of(cmdp)
    assert not draw_scenario(scenario, fit, fit).get_suptitle()
    assert "in doubt" in draw_scenario(scenario, fit, replace(fit, doubts=("Odd.",))).get_suptitle()
