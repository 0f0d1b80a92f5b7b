"""Frontiers, against convex programs, closed forms and plain solves."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from episodic import chain, convex, ending_model, highs
from matplotlib.figure import Figure
from oracles import bundled, cvxpy_solve, random_cmdp
from scipy.special import entr, expit, logit
from worlds import log_of, world

import cirl_agents as ca
from cirl_agents.planning.dynamics import Dynamics
from cirl_envs import CMDP, load_network

ENTROPY = ca.Entropy()


def least_cost(cmdp):
    cheapest = cmdp.replace(reward=-cmdp.costs[..., 0], budgets={"cost_0": np.inf})
    return -cvxpy_solve(cheapest, None)[0]


def one_state(reward, costs, **others):
    costs = np.array(costs, float)[None, :, None]
    options = {"reward": [reward], "costs": costs, "budgets": [np.inf]} | others
    return CMDP(np.ones((1, len(reward), 1)), [1], 0.0, **options)


@pytest.mark.parametrize(
    "regularizer", [ENTROPY, ca.Entropy(0.02), ca.Tsallis(), ca.OccupancyL2(), None], ids=repr
)
def test_each_row_is_the_convex_programs_optimum(regularizer):
    cmdp = random_cmdp(3, awkward=True)
    found = ca.frontier(cmdp, "cost_0", regularizer, points=7)
    table, least = found.table, least_cost(cmdp)
    assert found.least == pytest.approx(least)
    assert -1e-8 <= table["budget"][0] - least <= 1e-4 * np.ptp(table["budget"])
    assert (table[["budget", "objective"]].diff()[1:] > 0).all(axis=None)
    free = cvxpy_solve(cmdp.replace(budgets={"cost_0": np.inf}), regularizer)[0]
    assert table[["objective", "price"]].iloc[-1].tolist() == pytest.approx([free, 0])
    for budget, price, earned, objective in table.to_numpy()[1:-1]:
        value, mass, _ = cvxpy_solve(cmdp.replace(budgets={"cost_0": budget}), regularizer)
        assert objective == pytest.approx(value, abs=1e-5)
        assert earned == pytest.approx(np.vdot(mass, cmdp.reward) / 0.1, abs=2e-3)
        paid = cmdp.reward - price * cmdp.costs[..., 0]  # On a kink several prices are right.
        priced = cvxpy_solve(cmdp.replace(reward=paid, budgets={"cost_0": np.inf}), regularizer)[0]
        assert priced == pytest.approx(objective - price * budget, abs=1e-5)


def test_with_no_regularizer_the_rows_are_all_the_kinks():
    cmdp = ending_model(2)
    table = ca.frontier(cmdp, regularizer=None).table
    assert 2 < len(table) < 50
    assert (table["price"].diff()[1:] < 0).all()
    for left, step in zip(table.to_numpy(), np.diff(table["budget"]), strict=False):
        value = highs(cmdp.replace(budgets=[left[0] + step / 2]))[0]
        assert value == pytest.approx(left[2] + left[1] * step / 2)


def test_a_tie_does_not_lengthen_the_frontier():
    found = ca.frontier(one_state([1, 1, 0], [3, 2, 0]), regularizer=None)
    assert found.table.to_numpy() == pytest.approx(np.array([[0, 0.5, 0, 0], [2, 0, 1, 1]]))
    assert found.binds_until == 2


@pytest.mark.parametrize("horizon", [None, 4])
def test_episodes_that_end(horizon):
    cmdp = ending_model(1, horizon=horizon)
    for budget, price, _, objective in ca.frontier(cmdp, points=6).table.to_numpy()[2:]:
        value, _, dual = convex([cmdp.replace(budgets=[budget])])
        assert [objective, price] == pytest.approx([value, dual], abs=5e-3, rel=1e-3)


@pytest.mark.parametrize("origin", [0, -7])
def test_one_choice_has_a_closed_form(origin):
    found = ca.frontier(one_state([1, 0], [origin + 1, origin]))
    table, share = found.table, found.table["budget"].to_numpy() - origin
    assert len(table) == 50
    assert [found.least, found.binds_until] == pytest.approx([origin, origin + expit(1)])
    assert table["objective"].to_numpy() == pytest.approx(share + entr(share) + entr(1 - share))
    assert table["price"][1:].to_numpy() == pytest.approx(1 - logit(share[1:]), abs=1e-6)
    assert (table["price"][0] == np.inf) == (origin == 0)
    assert np.diff(share).max() < 0.05 * expit(1)


@pytest.mark.parametrize("regularizer", [ENTROPY, None])
@pytest.mark.parametrize("cost", [0, 2.5])
def test_a_cost_that_no_policy_changes_is_one_point(cost, regularizer):
    cmdp = random_cmdp(0, n_costs=1).replace(costs=np.full((8, 3, 1), cost), budgets=[np.inf])
    table = ca.frontier(cmdp, regularizer=regularizer).table
    assert table[["budget", "price"]].to_numpy() == pytest.approx(np.array([[10 * cost, 0]]))


def test_another_budget_can_leave_no_room():
    cmdp = CMDP(
        np.ones((1, 2, 1)), [1], 0, reward=[[0, 1]], costs=np.eye(2)[None], budgets=[1, 0.2]
    )
    assert ca.frontier(cmdp, "cost_0").table["budget"].tolist() == pytest.approx([0.8])


@pytest.mark.parametrize("regularizer", [ENTROPY, None])
def test_a_loop_that_pays_never_lets_the_budget_go_slack(regularizer):
    stay = np.array([[[1.0], [0]], [[0], [0]]])
    cmdp = chain([[0, 1], [1, 1]], [[0.5, 0], [0, 0]], [1], costs=stay, budgets=[3])
    found = ca.frontier(cmdp, regularizer=regularizer, points=8)
    loops = found.table["budget"].to_numpy()
    assert [loops[0], loops[-1], found.binds_until] == pytest.approx([0, 6, np.inf])
    bonus = (entr(loops) - entr(loops + 1)) * bool(regularizer)
    assert found.table["objective"].to_numpy() == pytest.approx(loops / 2 + bonus)
    with pytest.raises(ca.EndlessError) as error:
        ca.frontier(cmdp.unconstrained(), regularizer=regularizer)
    assert [*error.value.remedies[0].arguments] == ["between"]
    ends = ca.frontier(cmdp.unconstrained(), regularizer=regularizer, between=(1, 9)).table
    assert ends["budget"].iloc[[0, -1]].tolist() == pytest.approx([1, 9])


def test_a_loop_that_lowers_the_cost_leaves_no_least():
    stay = np.array([[[-1.0], [0]], [[0], [0]]])
    cmdp = chain([[0, 1], [1, 1]], [[-2, 0], [0, 0]], [1], costs=stay, budgets=[np.inf])
    with pytest.raises(ca.InputError, match="no least cost"):
        ca.frontier(cmdp)
    table = ca.frontier(cmdp, between=(-4, None), points=7).table
    loops = -table["budget"].to_numpy()
    assert table["objective"].to_numpy() == pytest.approx(entr(loops) - entr(loops + 1) - 2 * loops)


def test_a_large_model_agrees_with_plain_solves():
    cmdp = bundled("RandomGrid", size=60, map_seed=5)
    cost = cmdp.constraint_names[1]
    assert not Dynamics(cmdp).method.direct
    found = ca.frontier(cmdp, cost, points=8)
    budget, price, _, objective = found.table.iloc[5]
    best = ca.solve(cmdp.replace(budgets={cost: budget}), ENTROPY)
    assert [price, objective] == pytest.approx([best.multipliers[1], best.objective], rel=1e-5)
    cheapest = cmdp.replace(reward=-cmdp.costs[..., 1], budgets={cost: np.inf})
    least = -ca.solve(cheapest, None).expected_return
    assert found.least - 1e-9 <= least <= found.table["budget"][0]
    assert found.table["budget"][0] - found.least <= 1e-4 * found.binds_until


def test_other_units_and_a_huge_penalty_change_nothing():
    cmdp = random_cmdp(1, n_costs=1)
    allowed = np.arange(24).reshape(8, 3) != 4
    plain = ca.frontier(cmdp.replace(allowed=allowed), points=8).table.to_numpy()
    other = cmdp.replace(reward=1e3 * cmdp.reward, costs=1e-5 * cmdp.costs, allowed=allowed)
    scaled = ca.frontier(other, regularizer=ca.Entropy(1e3), points=8).table.to_numpy()
    assert scaled / [1e-5, 1e8, 1e3, 1e3] == pytest.approx(plain, rel=1e-5)
    shunned = cmdp.replace(reward=np.where(allowed, cmdp.reward, -1e20))
    budget, _, _, objective = ca.frontier(shunned, points=8).table.iloc[4]
    best = ca.solve(cmdp.replace(allowed=allowed, budgets=[budget]), ENTROPY)
    assert objective == pytest.approx(best.objective)


def test_the_band_is_the_what_if_and_the_delta_method():
    cmdp, rewards = world()
    demos = log_of(cmdp, 300)
    fit, data = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood"), ca.Task(cmdp, demos)
    found = ca.frontier(fit, data, points=12, band=2)
    rows, covariance = found.table.dropna(), ca.uncertainty(fit, cmdp, demos).covariance
    assert rows["budget"].iloc[0] < cmdp.budgets[0] < rows["budget"].iloc[1]
    row = rows.iloc[0]
    changed = cmdp.replace(budgets=[row["budget"]])

    def gains(weights):
        plans = (
            ca.solve(x.replace(reward=rewards.features @ weights), ENTROPY) for x in (changed, cmdp)
        )
        return np.subtract(*([x.expected_return, x.objective] for x in plans))

    slopes = np.array([gains(fit.weights + x) - gains(fit.weights - x) for x in 1e-4 * np.eye(3)])
    errors = np.sqrt(np.diag(slopes.T @ covariance @ slopes)) / 2e-4
    own = found.outcomes.loc[row["budget"]]
    assert row["gain"] == pytest.approx(gains(fit.weights)[0])
    assert row[["low", "high"]].tolist() == own.loc["gain/return", ["low", "high"]].tolist()
    assert (own["high"] - own["low"]).to_numpy()[-2:] == pytest.approx(3.92 * errors, rel=0.03)
    expected = ca.what_if(fit, data, changed).table[["changed", "low", "high"]].to_numpy()
    assert own.to_numpy()[:-2] == pytest.approx(expected, abs=2e-3)


def test_a_hidden_weight_leaves_the_gain_open_and_tighter_outcomes_settled():
    cmdp, rewards = world(mimic=True)
    expert = ca.solve(cmdp, ENTROPY).occupancy
    found = ca.frontier(ca.fit_reward(cmdp, expert, rewards), ca.Task(cmdp, expert), band=2)
    tighter, looser = (row for _, row in found.table.dropna().iterrows())
    assert [tighter["low"], looser["high"]] == [-np.inf, np.inf]
    # The least loss is under the weight that takes the whole price.
    weight = ca.solve(cmdp, ENTROPY).multipliers[0]
    priced = cmdp.replace(reward=cmdp.reward - weight * cmdp.costs[..., 0])
    plans = [ca.solve(x, ENTROPY) for x in (priced.replace(budgets=[tighter["budget"]]), priced)]
    assert tighter["high"] == pytest.approx(
        plans[0].expected_return - plans[1].expected_return, 1e-4
    )
    assert np.ptp(found.outcomes.loc[tighter["budget"]].to_numpy()[:-2], axis=1).max() < 1e-4
    ax = found.plot(Figure().subplots())
    labels = ax.get_legend_handles_labels()[1]
    assert {"return", "objective", "no limit above", "no limit below"} <= {*labels}
    assert ax.lines[0].get_ydata() == pytest.approx(found.table["gain"].to_numpy())
    assert len(found.plot(Figure().subplots(), outcome="steps").lines[0].get_xdata()) == 2
    with pytest.raises(ca.InputError, match="outcome is 'step'"):
        found.plot(outcome="step")


def test_over_tasks_the_budget_is_pooled():
    cmdp, rewards = world("discount 1")
    models = [cmdp, cmdp.replace(initial=np.eye(9)[4], budgets=[np.inf])]
    tasks = [ca.Task(x, log_of(x, n)) for x, n in zip(models, (300, 100), strict=True)]
    fit = ca.fit_shared_reward(tasks, rewards, estimator="likelihood")
    row = ca.frontier(fit, tasks, points=8, band=1).table.iloc[5]
    learned = {"reward": rewards.features @ fit.weights, "budgets": [row["budget"]]}
    value, _, price = convex([x.replace(**learned) for x in models], episodes=[3, 1])
    assert [row["objective"], row["price"]] == pytest.approx([value, price], rel=1e-3)


def test_routes_are_a_logit():
    links = {"link": [*"abcd"], "from": [0, 1, 1, 2], "to": [1, 2, 2, 3], "km": [0, 1, 2, 0]}
    network = load_network(links | {"quiet": [0, 1, 0, 0], "noise": [0, 0, 1, 0]})
    trips = [[*"abd"]] * 700 + [[*"acd"]] * 300
    tasks = ca.route_tasks(network, trips, "km", ["quiet", "noise"])
    fit = ca.fit_shared_reward(tasks, tasks.rewards)
    table = ca.frontier(fit, tasks, "quiet", points=10, band=2).table
    share = table["budget"].to_numpy()
    assert share[[0, -1]] == pytest.approx([0, 0.7])
    assert table["price"].to_numpy() == pytest.approx(logit(0.7) - logit(share), abs=1e-6)
    bonus = table["objective"] - table["return"]
    assert bonus.to_numpy() == pytest.approx(entr(share) + entr(1 - share))
    assert table["gain"].to_numpy() == pytest.approx(logit(0.7) * (share - 0.7), abs=1e-7)
    assert table["low"].notna().sum() == 2
    other = ca.frontier(fit, tasks, "quiet", pooled_budgets={"noise": 0.6}, band=0)
    assert other.least == pytest.approx(0.4)


def test_a_changed_model_whose_budget_cannot_be_met_is_measured_from_its_end():
    cmdp, rewards = world()
    expert = ca.solve(cmdp, ENTROPY).occupancy
    changed = cmdp.replace(discount=0.5, budgets=[0.0])
    fit, data = ca.fit_reward(cmdp, expert, rewards), ca.Task(cmdp, expert)
    found = ca.frontier(fit, data, changed=changed, points=5, band=1)
    free = ca.solve(changed.unconstrained(), ENTROPY).expected_costs[0]
    assert [found.baseline, found.table["gain"].iloc[-1]] == pytest.approx([free, 0], abs=1e-6)


def test_what_cannot_be_answered_is_refused():
    cmdp = random_cmdp(0)
    for source, options, words in [
        (cmdp, {}, "cost is None"),
        (cmdp, {"cost": "wear"}, "cost is 'wear'"),
        (cmdp, {"cost": "cost_0", "points": 1}, "points is 1"),
        (cmdp, {"cost": "cost_0", "between": (2, 1)}, "between"),
        (cmdp, {"cost": "cost_0", "band": 3}, "band is only for a fit"),
        (cmdp.replace(reward=None), {}, "no reward"),
        (cmdp.replace(costs=None, budgets=None), {}, "needs a cost"),
        ("cmdp", {}, "must be a CMDP"),
    ]:
        with pytest.raises(ca.InputError, match=words):
            ca.frontier(source, **options)
    for options in ({"between": (None, -1e3)}, {"between": (-2e3, -1e3)}):
        with pytest.raises(ca.InfeasibleError):
            ca.frontier(cmdp, "cost_0", **options)
    with pytest.raises(ca.InfeasibleError):
        ca.frontier(cmdp.replace(budgets={"cost_1": -1e3}), "cost_0")


def test_matplotlib_waits_for_a_plot():
    code = "import sys, cirl_agents as ca; ca.frontier; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def thinly_logged():
    """A fit and its data. The costly action was logged 6 times, and the other 80 times."""
    actions = np.repeat([0, 1], [80, 6])
    log = {"episode": range(86), "state": [0] * 86, "action": actions, "cost": actions}
    log |= {"next_state": [1, 2] * 43, "terminated": [1] * 86}
    model = ca.estimate_model(ca.load_demonstrations(log), 1.0)
    rewards = ca.LinearRewards(model.cmdp.costs)
    data = ca.Task(model.cmdp, model.demonstrations)
    return ca.fit_reward(data.cmdp, data.expert, rewards, estimator="likelihood"), data


@pytest.mark.parametrize(("band", "place"), [(0, "the baseline"), (1, "a budget of 0.06977")])
def test_a_fits_frontier_has_the_doubts_of_its_plans(band, place, monkeypatch):
    monkeypatch.setattr("cirl_agents.decisions.noise.DRAWS", 4)  # The widths do not matter here.
    fit, data = thinly_logged()
    with pytest.warns(ca.ModelWarning, match=f"At {place}.*hardly seen.*count of 6") as caught:
        found = ca.frontier(fit, data, points=2, band=band)
    assert [str(x.message) for x in caught] == [found.notes[0]]
    assert ("may miss badly" in str(found)) == bool(band)


def test_a_frontier_with_no_band_keeps_the_fits_doubts():
    fit, data = thinly_logged()
    exact = data.cmdp.replace(counts=None)
    found = ca.frontier(replace(fit, doubts=("Why.",)), data, changed=exact, points=2, band=0)
    assert found.notes == ("Why.",)
