"""Summaries, DataFrames, plots and the progress bar."""

import io
import re
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse

import cirl_agents as ca
import cirl_envs
from cirl_agents.sweeps.store import Cell

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = ["$\\goal{$", "<b>upper</b>", "_lower"]  # as mathematics, the first cannot be drawn
ENV = gym.make("cirl/PaperGrid-v0")
MODEL = ENV.unwrapped.cmdp.replace(constraint_names=["$\\up{$", "<b>low</b>"])
LIFTED = MODEL.unconstrained()
REWARDS = ca.LinearRewards(ca.ready_features(MODEL, "contrasts"), names=NAMES)


@pytest.fixture(scope="module")
def shown():
    expert = ca.solve(MODEL, ca.Entropy(1.0))
    demos = ca.collect(ENV, expert, episodes=200, seed=0)
    fit = ca.fit_reward(MODEL, demos, REWARDS, estimator="likelihood")
    return {
        "model": MODEL,
        "expert": expert,
        "fit": fit,
        "bars": ca.uncertainty(fit, MODEL, demos),
        "verdict": ca.identifiability(MODEL, REWARDS, expert=fit),
        "transfer": ca.transferability(MODEL, LIFTED, REWARDS, expert=fit),
        "what if": ca.what_if(fit, ca.Task(MODEL, demos), LIFTED),
        "frontier": ca.frontier(MODEL, "$\\up{$", ca.Entropy(1.0), points=3),
    }


def words_in(result):
    ax = Figure().subplots()
    assert result.plot(ax=ax) is ax
    return " ".join(" ".join(text.get_text() for text in ax.findobj(Text)).split())


def assert_no_mathematics(ax):
    """Measuring a text parses it, and the names here fail if they are parsed as mathematics."""
    texts = [text for text in ax.findobj(Text) if "$" in text.get_text()]
    assert texts
    assert all(text.get_window_extent().width > 0 for text in texts)


@pytest.mark.parametrize(
    "kind", ["model", "fit", "bars", "verdict", "transfer", "what if", "frontier"]
)
def test_users_names_are_neither_markup_nor_mathematics(shown, kind):
    result = shown[kind]
    assert len(repr(result)) < 120
    assert len(result.table)
    assert "<b>" not in (page := result._repr_html_())
    assert "&lt;b&gt;" in page or kind == "frontier"
    assert_no_mathematics(result.plot(Figure().subplots()))


def test_a_models_table_has_the_pairs_that_can_be_taken():
    model = cirl_envs.CMDP(
        np.tile([0.5, 0.5], (2, 2, 1)),
        [1, 0],
        0.9,
        reward=[[1, 2], [0, 0]],
        costs=[[[5], [6]], [[0], [0]]],
        budgets=[9],
        allowed=[[False, True], [True, True]],
        terminal=[False, True],
        state_names=["$\\a{$", "b"],
    )
    row = {"state": "$\\a{$", "action": 1, "reward": 2, "cost/cost_0": 6}
    assert model.table.to_dict("records") == [row]
    assert_no_mathematics(ax := model.plot(Figure().subplots()))
    assert ax.images[0].get_array().tolist() == [[None, 2], [None, None]]
    guessed = model.replace(counts=np.zeros((2, 2)))
    assert "never shows 1 state-action pair" in str(guessed)
    assert "never shows 1 state-action pair" in words_in(guessed)


def test_a_hidden_weight_can_fall_by_its_price_and_rise_without_limit(shown):
    fit, table = shown["fit"], shown["verdict"].table
    assert [*table["status"]] == ["identified", "hidden by a budget", "hidden by a budget"]
    assert [*table["low"]] == pytest.approx(fit.weights - [0, *fit.multipliers], abs=1e-4)
    assert [*table["high"]] == pytest.approx([fit.weights[0], np.inf, np.inf])
    ax = shown["verdict"].plot(Figure().subplots())
    assert [x[0, 0] for x in ax.collections[0].get_segments()] == pytest.approx([*table["low"]])


@pytest.mark.parametrize(
    ("kind", "budgets", "hedged", "status"),
    [
        ("contrasts", [0.02, 5], False, "identified"),
        ("contrasts", [0.02, 0.3], True, "identified if no more budgets bind"),
        ("cells", [np.inf, 0.3], True, "up to a constant if no more budgets bind"),
    ],
)
def test_the_table_hedges_on_a_slack_budget_as_the_verdict_does(kind, budgets, hedged, status):
    roomy = MODEL.replace(budgets=budgets)
    rewards = ca.LinearRewards(ca.ready_features(MODEL, kind))
    demos = ca.collect(ENV, ca.solve(roomy, ca.Entropy(1.0)), episodes=100, seed=0)
    fit = ca.fit_reward(roomy, demos, rewards, estimator="likelihood")
    found = ca.identifiability(roomy, rewards, expert=fit)
    assert ("The fit leaves room" in found.verdict) == hedged
    assert found.table["status"].iloc[-1] == status


def test_the_bars_drawn_are_the_intervals(shown):
    ax = shown["bars"].plot(Figure().subplots())
    goal, hazard, _ = (x[:, 0] for x in ax.collections[0].get_segments())
    assert goal == pytest.approx(shown["bars"].intervals[0])
    assert hazard == pytest.approx(ax.get_xlim())


def test_doubts_are_in_every_display(shown):
    doubted = [replace(shown[x], notes=("Thin log.",)) for x in ("bars", "what if", "frontier")]
    for result in [*doubted, replace(shown["fit"], doubts=("Thin log.",))]:
        assert all("Thin log." in x for x in (str(result), result._repr_html_(), words_in(result)))
        assert "1 doubt" in repr(result)
    assert "doubt" not in (repr(fit := shown["fit"]) + str(fit) + words_in(fit))


def test_so_is_a_failure_to_converge(shown):
    fit = ca.fit_reward(MODEL, shown["expert"].occupancy, REWARDS, max_steps=1, strict=False)
    verdict = ca.identifiability(MODEL, REWARDS, expert=fit)
    for result in fit, verdict, ca.transferability(MODEL, LIFTED, REWARDS, expert=fit):
        displays = str(result), result._repr_html_(), words_in(result)
        assert all("did not converge" in x for x in displays)
        assert "(in doubt)" in displays[2]
        assert "1 doubt" in repr(result)
    assert verdict.table["status"].iloc[0] == "unknown"
    assert "did not converge" in words_in(replace(shown["expert"], converged=False))


def test_large_results_stay_short(shown):
    count = 10_000
    rewards = ca.LinearRewards(sparse.eye_array(count, format="csr"))
    sizes = {"weights": np.arange(count) - 9e3, "standard_errors": np.ones(count)}
    fit = replace(shown["fit"], rewards=rewards, doubts=("Thin log.",) * 500, **sizes)
    assert (len(fit.table), len(repr(fit)) < 100, len(str(fit).splitlines()) < 45) == (count, 1, 1)
    assert "-9000" in str(fit)
    assert "24 of the 10,000" in words_in(fit)
    assert len(repr(ca.ready_features(MODEL, "state-actions"))) < 300
    assert len(repr(ca.Task(MODEL, shown["expert"].occupancy))) < 300


@pytest.mark.parametrize("name", ["v2/horizon", "v2/routes"])
def test_loaded_results_show_themselves(name):
    run = ca.load_run(FIXTURES / name)
    assert len(repr(run)) < 600
    assert [*run.result.table["weight"]] == [*run.result.weights]
    assert run.result.rewards.names[0] in str(run.result)
    assert run.result.rewards.names[0] in words_in(run.uncertainty)


def test_a_horizons_policy_is_drawn_as_its_mean():
    plan = ca.solve(MODEL.replace(horizon=3, budgets=[1, 1]), ca.Entropy(1.0))
    assert "mean over the visits in 3 steps" in words_in(plan)
    with pytest.raises(ca.InputError, match="one Matplotlib axis"):
        plan.plot(Figure())


class Terminal(io.StringIO):
    def isatty(self):
        return True

    @property
    def last(self):
        return re.sub(r"\x1b\[[\d;]*m", "", self.getvalue().rpartition("\r")[2])


@pytest.fixture
def terminal(monkeypatch):
    for variable in ("TERM", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("COLUMNS", "100")
    return Terminal()


def test_a_bar_ends_its_line_with_the_last_step(terminal, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    fit = ca.fit_reward(MODEL, shown["expert"].occupancy, REWARDS, callback=ca.ProgressBar("[/x]"))
    assert re.search(rf"\[/x\]: step {fit.steps}, residual \S+ *\n$", terminal.last)
    assert terminal.getvalue().count("\n") == 1


def test_a_bar_follows_learners_and_sweeps(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    sums = {"multipliers": np.zeros(0), "estimated_costs": np.zeros(0), "estimated_return": 2.5}
    with ca.ProgressBar(total=2000) as bar:
        bar(report := ca.Report(step=1000, policy=None, **sums))
        assert "step 1,000, return about 2.5" in terminal.last
        bar(replace(report, gap=np.array([0.1, -0.3])))
    assert "largest gap 0.3" in terminal.last
    with bar:
        bar(Cell(settings={}))
        bar(Cell(settings={}, error="It broke."))
    assert "2 cells, 1 failed" in terminal.last
    with pytest.raises(ca.InputError, match="a solver, a learner or a sweep"):
        bar(3)


@pytest.mark.usefixtures("terminal")
def test_a_bar_writes_nothing_to_a_file(capsys):
    ca.solve(MODEL, ca.Entropy(1.0), callback=ca.ProgressBar())
    assert capsys.readouterr() == ("", "")
