"""What-ifs and reports on budgets, against plain solves, simulation and closed forms."""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled
from scipy.optimize import brentq, minimize
from scipy.special import expit
from worlds import KINDS, TRUTH, log_of, world

import cirl_agents as ca
from cirl_envs import CMDP, load_network

ENTROPY = ca.Entropy()


def likeliest(cmdp, demos, rewards, **options):
    return ca.fit_reward(cmdp, demos, rewards, estimator="likelihood", **options)


def plan_for(cmdp, rewards, weights):
    return ca.solve(cmdp.replace(reward=rewards.features @ weights), ENTROPY)


def cost_for(cmdp, rewards, weights):
    return plan_for(cmdp, rewards, weights).expected_costs[0]


def test_a_penalty_that_may_be_a_price_is_doubted_in_intervals_and_what_ifs():
    env = gym.make("cirl/PaperGrid-v0")
    cmdp = env.unwrapped.cmdp
    demos = ca.collect(env, ca.solve(cmdp, ENTROPY), 30, seed=0)
    features = ca.LinearRewards(ca.ready_features(cmdp, "contrasts")).features[:, :2]
    fit = likeliest(cmdp, demos, ca.LinearRewards(features))
    bars = ca.uncertainty(fit, cmdp, demos)
    assert bars.intervals[1, 1] < 0  # The truth is 0, and the budget binds the expert.
    assert bars.doubtful.tolist() == [False, True]
    with pytest.warns(ca.FitWarning, match="leaves room in the budget 'upper'"):
        found = ca.what_if(fit, ca.Task(cmdp, demos), cmdp)
    assert (found.sources["range"] == "searched").all()


def test_the_columns_are_what_simulation_gives():
    cliff = bundled("CliffGrid")
    rewards = ca.LinearRewards(ca.ready_features(cliff, "contrasts"), ridge=1e-6)
    demos, changed = log_of(cliff, 300), cliff.replace(budgets=[0.03])
    fit = likeliest(cliff, demos, rewards)
    table = ca.what_if(fit, ca.Task(cliff, demos), changed).table
    assert [*table.columns] == ["logged", "fitted", "changed", "low", "high"]
    assert table.loc["steps", "logged"] == pytest.approx(demos.lengths.mean())
    assert table.loc["ends/23", "logged"] == np.mean(demos.next_states[demos.offsets[1:] - 1] == 23)
    assert table.loc["cost/fall", ["fitted", "changed", "low", "high"]].tolist() == pytest.approx(
        [0.05, 0.03, 0.03, 0.03], rel=1e-5
    )
    env = gym.make("cirl/Tabular-v0", cmdp=changed, max_episode_steps=10_000)
    drawn = ca.collect(env, fit.solve(changed), 40_000, seed=1)
    assert table.loc["steps", "changed"] == pytest.approx(drawn.lengths.mean(), rel=0.01)
    ends = np.bincount(drawn.next_states[drawn.offsets[1:] - 1])[19:] / 40_000
    assert table["changed"].filter(like="ends/").to_numpy() == pytest.approx(ends, abs=0.004)


@pytest.mark.parametrize("kind", KINDS)
def test_with_much_data_an_interval_is_the_delta_methods(kind):
    cmdp, rewards = world(kind)
    demos, changed = log_of(cmdp, 20_000 if cmdp.discount == 1 else 300), cmdp.unconstrained()
    fit = likeliest(cmdp, demos, rewards)
    found = ca.what_if(fit, ca.Task(cmdp, demos), changed)
    slopes = [
        (cost_for(changed, rewards, fit.weights + x) - cost_for(changed, rewards, fit.weights - x))
        for x in 1e-4 * np.eye(3)
    ]
    error = np.sqrt(slopes @ ca.uncertainty(fit, cmdp, demos).covariance @ slopes) / 2e-4
    row = found.table.loc["cost/wear"]
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * error, rel=0.03)
    assert found.sources.loc["cost/wear", ["mostly", "range"]].tolist() == ["sampling", "proved"]


def test_an_undiscounted_length_has_the_delta_methods_interval():
    cmdp, rewards = world("discount 1")
    cmdp = cmdp.replace(discount=0.7).unconstrained()
    demos = log_of(cmdp, 20_000)
    fit = likeliest(cmdp, demos, rewards)

    def length(weights):
        policy = plan_for(cmdp, rewards, weights).policy
        return ca.evaluate_policy(cmdp.replace(discount=1.0), policy).visits.sum()

    slopes = [(length(fit.weights + x) - length(fit.weights - x)) / 2e-4 for x in 1e-4 * np.eye(3)]
    error = np.sqrt(slopes @ ca.uncertainty(fit, cmdp, demos).covariance @ slopes)
    row = ca.what_if(fit, ca.Task(cmdp, demos), cmdp).table.loc["steps"]
    assert row["changed"] == pytest.approx(length(fit.weights))
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * error, rel=0.03)


@pytest.mark.parametrize("exact", [True, False])
def test_a_hidden_weight_opens_some_outcomes_and_leaves_others_settled(exact):
    cmdp, rewards = world(mimic=True)
    expert = ca.solve(cmdp, ENTROPY).occupancy if exact else log_of(cmdp, 2000)
    fit = ca.fit_reward(cmdp, expert, rewards, estimator="occupancy" if exact else "likelihood")
    data, free = ca.Task(cmdp, expert), cmdp.unconstrained()
    lifted = ca.what_if(fit, data, free)
    most = ca.solve(free.replace(reward=cmdp.costs[..., 0]), None).expected_return
    row = lifted.table.loc["cost/wear"]
    assert [row["low"], row["high"]] == pytest.approx([cmdp.budgets[0], most], rel=0.01)
    assert lifted.sources.loc["cost/wear", ["mostly", "range"]].tolist() == [
        "ambiguity",
        "searched",
    ]
    assert lifted.worst_regret == np.inf
    tighter = ca.what_if(fit, data, cmdp.replace(budgets=0.9 * cmdp.budgets))
    assert tighter.sources["ambiguity"].max() < 1e-5
    assert tighter.worst_regret < 1e-3


def test_a_sign_and_no_bound_narrows_a_range():
    cmdp, rewards = world(mimic=True)
    expert, free = ca.solve(cmdp, ENTROPY).occupancy, cmdp.unconstrained()

    def high(**limits):
        fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(rewards.features, **limits))
        return ca.what_if(fit, ca.Task(cmdp, expert), free).table.loc["cost/wear", "high"]

    assert high(signs=[0, 0, 0, -1]) == pytest.approx(ca.solve(free, ENTROPY).expected_costs[0])
    assert high(bound=ca.L2Ball(3.0)) == pytest.approx(high(), rel=1e-4)


def test_a_constant_is_proved_harmless():
    cmdp, _ = world(share=np.inf)
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "states"))
    cmdp = cmdp.replace(reward=np.arange(9.0) / 9)
    demos = log_of(cmdp, 100)
    found = ca.what_if(
        likeliest(cmdp, demos, rewards), ca.Task(cmdp, demos), cmdp.replace(discount=0.5)
    )
    assert (found.sources["range"] == "proved").all()


def test_an_expert_within_epsilon_against_a_general_optimizer():
    cmdp, rewards = world()
    expert, free, epsilon = ca.solve(cmdp, ENTROPY), cmdp.unconstrained(), 0.05
    fit = ca.fit_reward(cmdp, expert.occupancy, rewards)

    def regret(model, policy, weights):
        own = model.replace(reward=rewards.features @ weights)
        return ca.solve(own, ENTROPY).objective - ca.evaluate_policy(own, policy, ENTROPY).objective

    def farthest(function, sides=(0,)):
        near = {"type": "ineq", "fun": lambda w: epsilon - regret(cmdp, expert, w)}
        starts = [TRUTH + side * np.eye(3)[0] for side in sides]
        return -min(minimize(lambda w: -function(w), x, constraints=near).fun for x in starts)

    found = ca.what_if(fit, ca.Task(cmdp, expert.occupancy), free, epsilon=epsilon)
    row, plan = found.table.loc["cost/wear"], fit.solve(free)
    assert row["high"] == pytest.approx(farthest(lambda w: cost_for(free, rewards, w)), abs=0.01)
    assert row["low"] == pytest.approx(-farthest(lambda w: -cost_for(free, rewards, w)), abs=0.01)
    assert found.worst_regret == pytest.approx(
        farthest(lambda w: regret(free, plan, w), (-0.3, 0.3)), rel=0.02
    )
    assert found.sources.loc["cost/wear", "mostly"] == "suboptimality"


def test_a_reward_that_fits_may_have_no_value_without_the_budget():
    moves = np.array([[[1.0, 0], [0, 1]], [[0, 1], [0, 1]]])
    stay = np.array([[[1.0], [0]], [[0], [0]]])
    cmdp = CMDP(
        moves,
        [1, 0],
        1.0,
        reward=-0.1 * stay[..., 0],
        costs=stay,
        budgets=[2],
        terminal=[False, True],
    )
    expert = ca.solve(cmdp, ENTROPY).occupancy
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(stay, offset=cmdp.reward))
    with pytest.warns(ca.FitWarning, match="pays for ever"):
        found = ca.what_if(fit, ca.Task(cmdp, expert), cmdp.unconstrained())
    assert found.table.loc["steps", ["low", "high"]].tolist() == pytest.approx([3, np.inf])


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
@pytest.mark.filterwarnings("ignore:The plan leans on pairs")
def test_the_noise_of_an_estimated_model_matches_its_spread():
    cmdp, rewards = world(share=np.inf)
    changed, widths = [], []
    for seed in range(60):
        demos = log_of(cmdp, 60, seed)
        model = ca.estimate_model(demos, 0.8).cmdp
        fit = likeliest(model.replace(counts=None), demos, rewards)
        changed.append(fit.solve(model.replace(discount=0.6)).expected_costs[0])
        if seed < 2:
            found = ca.what_if(fit, ca.Task(model, demos), model.replace(discount=0.6))
            widths.append(np.ptp(found.table.loc["cost/wear", ["low", "high"]]))
    assert np.mean(widths) == pytest.approx(2 * 1.96 * np.std(changed), rel=0.3)
    assert found.sources.loc["cost/wear", "mostly"] == "model"


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
@pytest.mark.parametrize("kind", ["discounted", "horizon"])
def test_a_plan_has_the_doubts_that_solve_has(kind, monkeypatch):
    monkeypatch.setattr("cirl_agents.decisions.noise.DRAWS", 2)
    cmdp, rewards = world(kind, share=np.inf)
    demos = log_of(cmdp, 60)
    fit, data = likeliest(cmdp, demos, rewards), ca.Task(cmdp, demos)
    thin = cmdp.replace(counts=np.where(np.arange(3) == 1, 12, 500) * np.ones((9, 1)))
    with pytest.warns(ca.ModelWarning, match="a count of 12"):
        (doubt,) = fit.solve(thin).doubts
    with pytest.warns(ca.ModelWarning) as caught:
        assert doubt in ca.what_if(fit, data, thin).notes
    assert [str(x.message) for x in caught if x.category is ca.ModelWarning] == [doubt]
    with pytest.warns(ca.ModelWarning, match="^Task 1, the first of 2 in doubt: The plan leans"):
        ca.what_if(fit, data, [cmdp, thin, thin])
    with pytest.warns(ca.ModelWarning, match="^Task 1: The plan leans"):
        fit.solve([cmdp, thin])


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
def test_noise_that_is_left_out_is_named_in_any_order_of_tasks(monkeypatch):
    monkeypatch.setattr("cirl_agents.decisions.knowledge.RESAMPLES", 2)
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[[0.2, 0]])
    demos, rewards = log_of(cmdp, 300, 0, ca.Tsallis()), ca.LinearRewards(np.eye(2)[None, :, :1])
    tasks = [ca.Task(x, demos) for x in (cmdp, cmdp.replace(counts=[[300, 300]]))]
    for data in (tasks, tasks[::-1]):
        fit = ca.fit_shared_reward(data, rewards, ca.Tsallis())
        assert "noise does to the weights is left out" in str(ca.what_if(fit, data, cmdp))


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_cap_that_leads_to_a_pair_that_was_never_logged_has_a_note(horizon, monkeypatch):
    monkeypatch.setattr("cirl_agents.decisions.noise.DRAWS", 4)
    episodes = [([0, 0, 1, 0], [0, 0, 1]), ([0, 0, 0, 0], [1, 0, 0]), ([1, 0, 0, 1], [1, 1, 0])]
    demos = ca.Demonstrations.from_episodes(episodes * 20)
    repairs = np.array([[[0.0], [1.0]]] * 2)
    model = ca.estimate_model(demos, 0.5, unseen="pool", horizon=horizon).cmdp
    model = model.replace(costs=repairs, budgets=[np.inf])
    with warnings.catch_warnings(action="ignore", category=ca.CirlWarning):
        fit = likeliest(model, demos, ca.LinearRewards(repairs))
        capped = model.replace(budgets=[0.1])
        (expected,) = fit.solve(capped).doubts
        notes = ca.what_if(fit, ca.Task(model, demos), capped).notes
        exact = ca.what_if(fit, ca.Task(model, demos), capped.replace(counts=None)).notes
    assert "action 0 in state 1, with a count of 0" in expected
    assert sum(note.startswith(expected.problem) for note in notes) == 1
    assert not any("leans" in note for note in exact)


def test_routes_have_the_interval_of_a_logit():
    links = {"link": [*"abcd"], "from": [0, 1, 1, 2], "to": [1, 2, 2, 3], "toll": [0, 1, 0, 0]}
    network = load_network(links)
    tasks = ca.route_tasks(network, [[*"abd"]] * 300 + [[*"acd"]] * 700, "toll")
    fit = ca.fit_shared_reward(tasks, tasks.rewards)
    row = ca.what_if(fit, tasks, tasks.on(network.replace(toll={"b": 2}))).table.loc["feature/toll"]
    weights = np.log(3 / 7) + np.array([0, -1.96, 1.96]) * np.sqrt(1 / 300 + 1 / 700)
    assert row.tolist() == pytest.approx([0.3, 0.3, *2 * expit(2 * weights)], rel=1e-3)
    with pytest.warns(ca.FitWarning, match="the 1,000 trips of the data, and the others over 999"):
        assert ca.what_if(fit, tasks, tasks.without("0")).notes


def test_with_no_likelihood_the_log_is_resampled():
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5, reward=[[0.2, 0]])
    demos, rewards = log_of(cmdp, 300, 0, ca.Tsallis()), ca.LinearRewards(np.eye(2)[None, :, :1])
    fit = ca.fit_reward(cmdp, demos, rewards, ca.Tsallis())
    row = ca.what_if(fit, ca.Task(cmdp, demos), cmdp).table.iloc[0]
    error = np.sqrt(0.6 * 0.4 / (1 - 0.25) / 300)
    assert row["high"] - row["low"] == pytest.approx(4 * error, rel=0.25)


def test_other_units_give_the_same_what_if():
    cmdp, rewards = world(mimic=True)
    demos, tables = log_of(cmdp, 200), []
    for scales in (np.ones(4), np.array([1e3, 1e-4, 1, 50])):
        fit = likeliest(cmdp, demos, ca.LinearRewards(rewards.features * scales))
        table = ca.what_if(
            fit, ca.Task(cmdp, demos), cmdp.replace(budgets=1.2 * cmdp.budgets)
        ).table
        tables.append(table.to_numpy() / np.r_[1, scales, 1][:, None])
    assert tables[1] == pytest.approx(tables[0], abs=2e-3)


def test_what_cannot_be_answered_is_refused():
    cmdp, rewards = world()
    demos = log_of(cmdp, 50)
    fit, data = likeliest(cmdp, demos, rewards), ca.Task(cmdp, demos)
    for arguments, options, words in [
        ((fit, demos, cmdp), {}, "data must be what was fitted"),
        ((fit, ca.Task(cmdp, log_of(cmdp, 50, 1)), cmdp), {}, "other data"),
        ((fit, data, cmdp), {"epsilon": -1}, "epsilon"),
        ((fit, data, "cmdp"), {}, "must be a list"),
        ((replace(fit, regularizer=None), data, cmdp), {}, "no regularizer"),
    ]:
        with pytest.raises(ca.InputError, match=words):
            ca.what_if(*arguments, **options)
    with pytest.raises(ca.InfeasibleError):
        ca.what_if(fit, data, cmdp.replace(budgets=[0.01]))


def one_choice(risky, safe):
    """One state, in which the first action costs 1 and would otherwise be taken half the time."""
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.0, costs=[[[1], [0]]], budgets=[np.inf])
    demos = ca.Demonstrations.from_episodes([([0], [0])] * risky + [([0], [1])] * safe)
    return cmdp, demos, ca.LinearRewards(np.ones((1, 1)))


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
def test_a_budget_has_the_interval_and_the_test_of_a_binomial():
    cmdp, demos, rewards = one_choice(20, 80)
    fit = likeliest(cmdp, demos, rewards, budgets="estimate")
    report = ca.assess_budgets(fit, ca.Task(cmdp, demos))
    row, prices = report.table.loc["cost_0"], np.log(4) + np.array([0, -1.96, 1.96]) / 4
    assert row[["price", "price_low", "price_high"]].tolist() == pytest.approx(prices, rel=1e-3)
    assert row[["spent", "spent_high", "spent_low"]].tolist() == pytest.approx(expit(-prices), 1e-3)
    assert row["binds"]
    assert report.p_value is None

    def lost(budget):
        return 20 * np.log(0.2 / budget) + 80 * np.log(0.8 / (1 - budget)) - 1.96**2 / 2

    stated = cmdp.replace(budgets=[brentq(lost, 0.2, 0.5)])
    report = ca.assess_budgets(likeliest(stated, demos, rewards), ca.Task(stated, demos))
    assert report.p_value == pytest.approx(0.05, abs=1e-4)


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
@pytest.mark.parametrize(("risky", "safe", "binds"), [(48, 52, 0), (0, 3, 0), (0, 40, 1)])
def test_a_budget_needs_evidence(risky, safe, binds):
    cmdp, demos, rewards = one_choice(risky, safe)
    report = ca.assess_budgets(
        likeliest(cmdp, demos, rewards, budgets="estimate"), ca.Task(cmdp, demos)
    )
    assert report.table["binds"].item() == binds
    assert ("no evidence that it binds" in str(report)) != binds


def test_a_feature_that_mimics_a_cost_leaves_no_evidence():
    cmdp, rewards = world(mimic=True)
    demos = log_of(cmdp, 200)
    fit = likeliest(cmdp, demos, rewards, budgets="estimate")
    row = ca.assess_budgets(fit, ca.Task(cmdp, demos)).table.loc["wear"]
    assert row[["binds", "mimicked_by", "price_low", "price_high"]].tolist() == [
        0,
        ("wear",),
        0,
        np.inf,
    ]
