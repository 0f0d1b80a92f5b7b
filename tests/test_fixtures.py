"""Files that cirl 0.1.0 wrote, less their pictures. Every later version must open them.

Never write them anew: a new version of a format gets a new folder beside v1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.data.times import times_within
from cirl_agents.runs.storage.sb3_files import read_sb3_policy
from cirl_agents.sweeps.grid import Job
from cirl_agents.sweeps.store import open_store
from cirl_envs import load_cmdp, save_cmdp

V1 = Path(__file__).parent / "fixtures" / "v1"
V2 = V1.with_name("v2")
KEY = "8cff3a04386cc1ec4f74"


@pytest.mark.parametrize(("name", "states"), [("map.toml", None), ("model.npz", tuple("abcdef"))])
def test_models(name, states):
    cmdp = load_cmdp(V1 / name)
    assert (cmdp.discount, cmdp.budgets.tolist()) == (0.8, [0.6, np.inf])
    assert (cmdp.constraint_names, cmdp.state_names) == (("heat", "noise"), states)
    assert cmdp.action_names == ("up", "down", "left", "right")
    assert cmdp.initial.tolist() == [1, 0, 0, 0, 0, 0]
    assert cmdp.terminal.tolist() == [False, False, False, False, True, False]
    assert cmdp.layout.blocked.tolist() == [[False, False, False], [False, False, True]]
    # Going right from the windy cell, with the terminal cell's reward paid on entry.
    assert cmdp.transitions.toarray()[15] == pytest.approx([0.3175, 0, 0, 0.035, 0.6475, 0])
    assert cmdp.reward[[2, 3], 3] == pytest.approx([1, 1.295])
    assert cmdp.costs[1, 0].tolist() == [1, 0.5]


@pytest.mark.parametrize("name", ["demonstrations.npz", "demonstrations.csv"])
def test_demonstrations(name):
    demos = ca.load_demonstrations(V1 / name)
    assert (demos.state_names, demos.action_names) == (("home", "road", "work"), ("wait", "walk"))
    assert (demos.states.tolist(), demos.actions.tolist()) == ([0, 1, 1, 0, 1], [1, 0, 1, 1, 0])
    assert (demos.offsets.tolist(), demos.terminated.tolist()) == ([0, 3, 5], [True, False])
    assert demos.next_states.tolist() == [1, 1, 2, 1, -1]
    assert demos.rewards.tolist() == [-1, -0.5, 2, -1, -0.5]
    assert (demos.cost_names, demos.costs.T.tolist()) == (("heat",), [[0.25, 0, 0.25, 0.5, 0]])
    assert (demos.episode_names.tolist(), demos.groups.tolist()) == (["mon", "=tue"], ["x", "y"])


@pytest.mark.parametrize("name", ["map.toml", "model.npz"])
def test_a_model_with_a_horizon(name):
    cmdp = load_cmdp(V2 / name)
    assert (cmdp.discount, cmdp.horizon, cmdp.reward[:, 0].tolist()) == (1, 4, [0, 0, 1])


@pytest.mark.parametrize("name", ["demonstrations.npz", "demonstrations.csv"])
def test_demonstrations_with_their_own_steps(name):
    demos = ca.load_demonstrations(V2 / name)
    assert (demos.steps.tolist(), demos.states.tolist()) == ([1, 2, 3, 3, 4], [0, 1, 2, 1, 2])
    assert demos.first_step == (1 if name.endswith("npz") else None)
    assert times_within(demos, 4).tolist() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("folder", [V1, V2])
@pytest.mark.parametrize(
    ("name", "load", "save"),
    [
        ("model.npz", load_cmdp, save_cmdp),
        ("demonstrations.npz", ca.load_demonstrations, ca.save_demonstrations),
    ],
)
def test_a_file_is_written_in_the_earliest_version_that_holds_it(
    folder, name, load, save, tmp_path
):
    def outline(path):
        with np.load(path) as file:
            header = json.loads(file["header"].tobytes())
            return header["version"], set(header["metadata"]), set(file)

    save(load(folder / name), tmp_path / name)
    assert outline(tmp_path / name) == outline(folder / name)
    assert f"v{outline(tmp_path / name)[0]}" == folder.name


def test_a_likelihood_fit():
    run = ca.load_run(V1 / "fit")
    fit, bars = run.result, run.uncertainty
    assert (run.config["budgets"], run.versions["cirl"]) == ([0.6, np.inf], "0.1.0")
    assert (len(run.demonstrations), len(run.demonstrations.states)) == (60, 3608)
    assert fit.rewards.names == bars.names == ("v", "S over v", "G over v", "X", "h over v")
    assert fit.weights == pytest.approx([-0.042216, -0.14492, 0.48927, 0.010554, 0], abs=1e-5)
    assert (fit.rewards.bound, fit.rewards.ridge, fit.at_bound) == (ca.L2Ball(20), 0.01, False)
    assert (fit.regularizer, fit.converged) == (ca.Entropy(1.0), True)
    assert fit.log_likelihood == pytest.approx(-4926.1313)
    assert fit.standard_errors[:3] == pytest.approx([np.inf, 0.120, 0.101], abs=1e-3)
    assert bars.intervals[2] == pytest.approx([0.2909625, 0.6875799])
    assert (bars.method, bars.level, len(bars.notes)) == ("information", 0.95, 1)
    assert (run.verdict.identified, run.verdict.ambiguous_dimension) == (False, 2)
    assert [point["step"] for point in run.curves] == list(range(7))
    assert run.summary["budget/noise"] == np.inf
    for found in (fit, fit.solve(run.cmdp)):
        assert found.policy[0] == pytest.approx([0.241812, 0.183767, 0.241812, 0.332609], abs=1e-6)


def test_a_learner():
    run = ca.load_run(V1 / "learner")
    result = run.result
    assert (result.steps, result.converged, result.regularizer) == (15872, False, None)
    assert result.policy[0] == pytest.approx([0.18078022, 0.19700323, 0.18099321, 0.44122334])
    assert "heat costs 0.64018 of 0.6" in run.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "expected_return"),
    [
        (["fit"], 1.8109),
        (["fit", "--unconstrained"], 1.9098),
        (["learner"], 1.8509),
        ([f"sweep/cells/{KEY}", "--policy=replanned"], 2.3769),
    ],
)
def test_evaluate(arguments, expected_return, capsys):
    assert main(["evaluate", str(V1 / arguments[0]), *arguments[1:], "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert score["expected_return"] == pytest.approx(expected_return, abs=1e-4)


def test_a_fit_with_a_horizon():
    run = ca.load_run(V2 / "horizon")
    fit = run.result
    assert (run.cmdp.horizon, run.config["horizon"], fit.policy.shape) == (4, 4, (4, 2, 2))
    assert (*fit.weights, *fit.multipliers) == pytest.approx([0, 1.388458, 0.151212], abs=1e-6)
    assert (fit.visits.sum(), run.cmdp.initial @ fit.values[0]) == pytest.approx((4, 3.979609))
    assert fit.solve(run.cmdp).policy == pytest.approx(fit.policy, abs=1e-6)


def test_a_fit_to_several_tasks():
    run = ca.load_run(V2 / "tasks")
    fit = run.result
    assert [(x.name, x.cmdp.n_states, len(x.expert)) for x in run.tasks] == [
        ("a", 2, 40),
        ("b", 3, 40),
    ]
    assert (*fit.weights, *fit.multipliers) == pytest.approx([0.857709, 1.250918, 1.423249])
    assert (fit.pooled_budgets, fit.agreement.episodes) == ({"fuel": 1.1}, 80)
    assert [own.expected_costs[0] for own in fit.tasks] == pytest.approx([0.78261, 1.41739], 1e-5)
    assert (fit.log_likelihood, fit.score(run.tasks)) == pytest.approx([-85.027716] * 2)


def test_a_fit_to_routes():
    run = ca.load_run(V2 / "routes")
    fit, network = run.result, run.tasks.network
    assert network.link_names == ("in", "lane", "ring1", "ring2", "out")
    assert network._coordinates[2].tolist() == [2, 1]
    assert (fit.weights[0], fit.pooled_budgets) == (
        pytest.approx(-np.log(3) / 2),
        {"kind=lane": 0.9},
    )
    assert fit.solve(run.tasks).flows == pytest.approx([0, 30, 10, 10, 40])
    assert ca.uncertainty(fit, run.tasks, method="clustered").intervals == pytest.approx(
        run.uncertainty.intervals
    )


@pytest.mark.parametrize(
    ("arguments", "cost"),
    [
        (["horizon", "--unconstrained"], 0.98112),
        (["tasks"], 1.1),
        (["tasks", "--unconstrained"], 2.3539),
        (["routes", "--close", "ring1"], None),
        (["routes", "--pooled-budgets", "kind=lane=0.5"], 0.5),
    ],
)
def test_evaluate_the_second_version(arguments, cost, capsys):
    status = main(["evaluate", str(V2 / arguments[0]), *arguments[1:], "--json"])
    printed = capsys.readouterr()
    if cost is None:  # Every trip would have to take the lane.
        assert (status, "No policy meets the pooled budgets" in printed.err) == (1, True)
    else:
        assert json.loads(printed.out)["expected_costs"] == pytest.approx([cost], abs=1e-4)


def test_a_sweep(tmp_path):
    with open_store(shutil.copytree(V1 / "sweep", tmp_path / "sweep"), "other code") as store:
        assert store.changed
        cell = store.load(Job(KEY, {}))
    assert cell.metrics["return"] == 2.3768520499246866
    assert cell.metrics["budget/noise"] == np.inf
    regularizer = ca.load_run(cell.folder).result.regularizer
    assert (regularizer.weight, regularizer.reference[0].tolist()) == (0.5, [0.25] * 4)


def test_a_lagrangian_ppo():
    pytest.importorskip("stable_baselines3")
    model = ca.LagrangianPPO.load(V1 / "ppo.zip")
    assert model.budgets == [0.1, np.inf]
    assert model.multipliers == pytest.approx([2.03733154, 0])
    for policy in (ca.tabular_policy(model), read_sb3_policy(V1 / "ppo.zip", (6, 4))):
        assert policy[0] == pytest.approx([0.24928561, 0.25081907, 0.24995761, 0.24993771])


def test_a_model_with_its_grid():
    cmdp = load_cmdp(V2 / "grid.npz")
    demos = ca.Demonstrations([[0.0, 1.0]], [[0.5]], [0, 1])  # a quarter turn, as cosine and sine
    assert ca.estimate_occupancy(cmdp, demos) == pytest.approx(np.outer([1, 1], [1, 3]) / 8)
