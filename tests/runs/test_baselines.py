"""--method: the baselines, all scored under the true budgets and without them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from episodic import ending_model, simulate
from oracles import bundled, occupancy_of, random_policy

import cirl_agents as ca
from cirl_agents.runs.methods import searching_here
from cirl_agents.sweeps.file import read_sweep
from cirl_agents.sweeps.plot import draw
from cirl_agents.sweeps.store import Cell

MINE = """
import cirl_agents as ca

class Halved:
    def estimate(self, tasks, rewards, regularizer, **options):
        fit = ca.fit_shared_reward(tasks, rewards, regularizer, estimator="likelihood")
        return ca.Estimate(fit.weights / 2)
"""
LOG = "--env true.toml --demos demos.csv"


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_clone_has_the_logged_shares(horizon):
    cmdp = ending_model(1, 8, horizon=horizon)
    demos = simulate(cmdp, ca.solve(cmdp, ca.Entropy()).policy, 20)
    counts = np.zeros((horizon or 1, *cmdp.allowed.shape))
    np.add.at(counts, (demos.times * bool(horizon), demos.states, demos.actions), 1)
    counts += cmdp.allowed / cmdp.allowed.sum(axis=1, keepdims=True)
    shares = (counts / counts.sum(axis=2, keepdims=True))[:, ~cmdp.terminal]
    found = ca.clone_policy(cmdp, demos)[..., ~cmdp.terminal, :]
    assert found == pytest.approx(shares if horizon else shares[0])


def test_a_given_optimum_brings_its_regularizer():
    cmdp = bundled("PaperGrid")
    best = ca.solve(cmdp, ca.Entropy(2.0))
    found = ca.grade(cmdp, best.policy, optimum=best)
    assert (found.objective_gap, found.share_of_optimum) == pytest.approx((0, 1), abs=1e-8)


def test_any_policy_is_graded_against_the_expert():
    cmdp, random = bundled("PaperGrid"), np.random.default_rng(0)
    one, other = random_policy(cmdp, random), random_policy(cmdp, random)
    found = ca.grade(cmdp, one, expert=other)
    change = occupancy_of(cmdp, one) - occupancy_of(cmdp, other)
    assert found.occupancy_error == pytest.approx(np.abs(change).sum())
    assert found.policy_error == pytest.approx(np.abs(one - other).sum())
    assert found.objective_gap == pytest.approx(-(change * cmdp.reward).sum() / 0.1)
    compared = ca.compare_rewards(cmdp, 2 * cmdp.reward)
    found = ca.grade(cmdp, compared.solution, ca.Entropy())
    for name in ("occupancy_error", "policy_error", "objective_gap"):
        assert getattr(found, name) == pytest.approx(getattr(compared, name))


@pytest.mark.parametrize("method", ["constrained", "ignore-budgets", "cloning"])
def test_every_method_is_scored_alike(cirl, score, method):
    likely = "--estimator likelihood" * (method != "cloning")
    cirl(f"train --method {method} {likely} --episodes 100 --out run")
    run = ca.load_run("run")
    cmdp, demos, entropy = run.cmdp, run.demonstrations, ca.Entropy()
    assert cmdp.budgets.tolist() == [0.02, 0.02]
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "contrasts"))
    told = cmdp.unconstrained() if method == "ignore-budgets" else cmdp
    fit = ca.fit_reward(told, demos, rewards, estimator="likelihood")
    for flag, model in (("", cmdp), ("unconstrained", cmdp.unconstrained())):
        policy = ca.clone_policy(cmdp, demos) if method == "cloning" else fit.solve(model)
        found = ca.grade(model, policy, entropy)
        expected = {"error/occupancy": found.occupancy_error, "return": found.expected_return}
        expected["cost/lower"] = found.expected_costs[1]
        again = score(f"run --episodes 0 --what-if off {flag and '--' + flag}")["metrics"]
        for name, value in expected.items():
            assert run.summary[f"{flag}/{name}".lstrip("/")] == pytest.approx(value, abs=1e-5)
            assert again[name] == pytest.approx(value, abs=1e-5)
    assert (run.summary["unconstrained/error/occupancy"] < 0.1) == (method == "constrained")


def test_a_fit_that_ignores_the_budgets_vouches_for_nothing(cirl, score, expert):
    cirl(f"train {LOG} --method ignore-budgets --out run")
    run = ca.load_run("run")
    assert run.result.budgets.tolist() == [np.inf]
    assert run.result.score(run.tasks) == pytest.approx(run.result.log_likelihood)
    found = score("run --unconstrained --episodes 0")
    assert (found["transfer"]["transfers"], found["what_if"]["table"]) == (None, [])
    assert found["before"]["budget/heat"] == 0.3


def test_an_estimator_of_ones_own_is_never_imported_again(cirl, score, monkeypatch):
    Path("halving.py").write_text(MINE)
    monkeypatch.delitem(sys.modules, "halving", raising=False)
    cirl("train --episodes 50 --budgets inf inf --method halving:Halved --out own")
    Path("halving.py").write_text("raise SystemExit(9)")
    del sys.modules["halving"]
    run = ca.load_run("own")
    own = run.result
    plain = ca.fit_reward(run.cmdp, run.demonstrations, own.rewards, estimator="likelihood")
    assert own.weights == pytest.approx(plain.weights / 2)
    assert score("own --episodes 0")["expected_costs"] == pytest.approx(own.expected_costs)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--method copy", "must be one of"),
        ("--method cloning --features states", "--features belongs"),
        ("--method cloning --task rl", "--method belongs"),
        ("--method ignore-budgets --budgets estimate", "Only a fit under budgets"),
        ("--method mine:Mine --estimator likelihood", "--estimator belongs"),
        ("--task rl --signs a=1", "--signs belongs"),
        ("--signs a=2", "NAME=-1"),
        ("--contrasts a-b", "--estimator likelihood"),
        ("--candidates states --held-out", "--held-out belongs"),
        ("--candidates states --ridge 1", "add --features"),
    ],
)
def test_flags_that_do_not_apply_are_refused(cirl, flags, words):
    printed = cirl(f"train {flags}", status=2).err
    assert words in " ".join(printed.replace("│", " ").split())


def test_a_sweep_checks_its_methods_and_sends_their_modules():
    Path("sent.py").write_text(MINE)
    Path("s.toml").write_text('[grid]\nmethod = ["cloning", "sent:Halved"]')
    with searching_here():
        assert [x.__name__ for x in read_sweep(Path("s.toml")).modules] == ["sent"]
        Path("s.toml").write_text('[grid]\nmethod = ["cloning", "sent:Whole"]')
        with pytest.raises(ca.InputError, match="cannot be made"):
            read_sweep(Path("s.toml"))


def test_the_example_is_drawn_with_names_and_log_axes():
    file = read_sweep(Path(__file__).parents[2] / "examples" / "baselines.toml")
    cells = [
        Cell(settings=x, metrics=dict.fromkeys(file.metrics, (1 + x["seed"]) / x["episodes"]))
        for x in file.cells
    ]
    figure = draw(cells, file.x, file.metrics)
    names = ["Constrained IRL", "IRL that ignores the budgets", "Behavioural cloning"]
    assert [x.get_text() for x in figure.legends[0].texts] == names
    assert figure.axes[1].get_title() == "Occupancy error Δμ, without budgets"
    assert {(x.get_xscale(), x.get_yscale()) for x in figure.axes} == {("log", "log")}
