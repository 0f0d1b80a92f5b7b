"""Routes on a network, against soft value iteration for one destination at a time."""

import pickle
import runpy
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, minimize

import cirl_agents as ca
from cirl_envs import load_network

ROOT = Path(__file__).parents[2]
CITY = runpy.run_path(str(ROOT / "examples" / "city.py"))
TRUTH = {"km": -4.0, "residential": -0.5, "left": -0.9}


@cache
def town(side=5, n_trips=300, n_destinations=6, seed=0):
    links, turns, nodes = CITY["city"](side)
    trips = CITY["drive"](links, turns, TRUTH, n_trips, n_destinations, seed)
    network = load_network(links, turns, nodes=nodes)
    return network, trips, ca.route_tasks(network, trips, list(TRUTH), ["toll", "signal"])


@cache
def fitted():
    tasks = town()[2]
    return ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")


def routes_of(network, trips):
    place = {name: index for index, name in enumerate(network.link_names)}
    return [[place[str(x)] for x in rows["link"]] for _, rows in trips.groupby("trip")]


def table_of(network, weights):
    """(L, L) what each turn pays, and -inf where there is none."""
    table = np.full((len(network.link_names),) * 2, -np.inf)
    table[tuple(network._turns.T)] = sum(x * network._paid(k) for k, x in weights.items())
    table[:, network._closed] = -np.inf
    return table


def log_policy(table, end):
    values = np.where(np.arange(len(table)) == end, 0, -np.inf)
    for _ in range(20_000):
        last, values = values, np.logaddexp.reduce(table + values, axis=1)
        values[end] = 0
        if np.allclose(last, values, rtol=1e-15, atol=1e-13):
            logs = table + values - np.where(values > -np.inf, values, 0)[:, None]
            logs[end] = -np.inf
            return logs
    raise AssertionError("The values do not settle.")


def log_likelihoods(network, routes, weights):
    table = table_of(network, weights)
    logs = {end: log_policy(table, end) for end in {route[-1] for route in routes}}
    return np.array([logs[route[-1]][route[:-1], route[1:]].sum() for route in routes])


def turn_flows(network, routes, weights):
    table, flows = table_of(network, weights), 0
    for end in {route[-1] for route in routes}:
        policy = np.exp(log_policy(table, end))
        starts = np.bincount([x[0] for x in routes if x[-1] == end], minlength=len(table))
        flows += np.linalg.solve(np.eye(len(table)) - policy.T, starts)[:, None] * policy
    return flows


def mean_of(name, network, routes, weights):
    flows = turn_flows(network, routes, weights)[tuple(network._turns.T)]
    return flows @ network._paid(name) / len(routes)


def named(fit):
    return dict(zip(fit.rewards.names, fit.weights, strict=True))


def scores_of(network, routes, weights):
    """(N, D) by central differences."""
    shifted = [
        [log_likelihoods(network, routes, weights | {k: x + h}) for h in (1e-5, -1e-5)]
        for k, x in weights.items()
    ]
    return np.array([(up - down) / 2e-5 for up, down in shifted]).T


def test_the_fit_is_the_peak_of_the_likelihood_and_has_its_curvature():
    (network, trips, tasks), fit = town(), fitted()
    routes, weights = routes_of(network, trips), named(fit)
    assert fit.log_likelihood == pytest.approx(log_likelihoods(network, routes, weights).sum())
    assert fit.score(tasks) == pytest.approx(fit.log_likelihood)
    scores = scores_of(network, routes, weights)
    assert abs(scores.sum(axis=0) * fit.standard_errors).max() < 1e-4
    moved = [scores_of(network, routes, weights | {k: x + 1e-3}) for k, x in weights.items()]
    hessian = (scores.sum(axis=0) - np.sum(moved, axis=1)) / 1e-3
    inverse = np.linalg.inv(hessian)
    assert fit.standard_errors == pytest.approx(np.sqrt(inverse.diagonal()), rel=1e-2)
    assert (abs(fit.weights - [*TRUTH.values()]) < 3 * fit.standard_errors).all()
    assert not fit.doubts

    outer = ca.uncertainty(fit, tasks, method="outer-product").covariance
    assert outer == pytest.approx(np.linalg.inv(scores.T @ scores), rel=1e-4)
    groups = np.arange(len(routes)) % 25
    sums = np.array([scores[groups == group].sum(axis=0) for group in range(25)]) @ inverse
    clustered = ca.uncertainty(fit, tasks, method="clustered", groups=groups).covariance
    assert clustered == pytest.approx(25 * np.cov(sums.T), rel=3e-2)
    resampled = ca.uncertainty(fit, tasks, method="bootstrap", replications=60)
    assert resampled.standard_errors == pytest.approx(fit.standard_errors, rel=0.35)


@pytest.mark.parametrize("estimator", ["likelihood", "occupancy"])
def test_a_model_for_each_destination_gives_the_same_fit(estimator):
    tasks = town()[2]
    together = ca.fit_shared_reward(tasks, tasks.rewards, estimator=estimator)
    apart = ca.fit_shared_reward(list(tasks), tasks.rewards, estimator=estimator)
    for fit in (together, apart):
        assert fit.weights == pytest.approx(fitted().weights, abs=1e-5)
    assert together.expected_costs == pytest.approx(apart.expected_costs, abs=1e-6)
    assert together.tasks[2].visits == pytest.approx(apart.tasks[2].visits, abs=1e-5)
    assert together.tasks[2].objective == pytest.approx(apart.tasks[2].objective, abs=1e-5)


def test_flows_after_a_closure_and_a_change():
    (network, trips, tasks), fit = town(), fitted()
    routes, before = routes_of(network, trips), fit.solve(tasks)
    assert before.flows == pytest.approx(turn_flows(network, routes, named(fit)).sum(axis=0))
    entered = np.bincount([x for route in routes for x in route[1:]], minlength=len(before.flows))
    assert (before.table["logged"] == entered).all()
    ends = {x for route in routes for x in (route[0], route[-1])}
    shut = max(set(range(len(entered))) - ends, key=entered.__getitem__)
    changed = network.close(network.link_names[shut]).replace(km={network.link_names[3]: 2.0})
    after = fit.solve(tasks.on(changed))
    expected = turn_flows(changed, routes, named(fit)).sum(axis=0)
    assert after.table["flow"].to_numpy() == pytest.approx(expected, abs=1e-9)
    assert after.flows[shut] == 0 < before.flows[shut]
    assert after.objective < before.objective
    assert (drawn := after.plot(before)).collections
    fewer = fit.solve(tasks[1:]).plot(before)
    assert ["other trips" in str([*ax.texts]) for ax in (drawn, fewer)] == [False, True]
    with pytest.raises(ca.InputError, match=r"row \d+ \(trip '\d+'\): link '\d+' is closed"):
        fit.score(tasks.on(changed))


def test_stranded_trips_are_named():
    (network, trips, tasks), fit = town(), fitted()
    routes = routes_of(network, trips)
    shut = network._turns[network._turns[:, 0] == routes[0][0], 1]
    changed = network.close([network.link_names[link] for link in shut])
    graph = nx.DiGraph([(a, b) for a, b in network._turns.tolist() if b not in shut])
    graph.add_nodes_from(range(len(network.link_names)))
    able = [x[0] not in shut and nx.has_path(graph, x[0], x[-1]) for x in routes]
    cut = tasks.on(changed)
    assert cut.stranded == tuple(str(index) for index, own in enumerate(able) if not own)
    with pytest.raises(ca.EndlessError, match=rf"leave {able.count(False)} of 300 trips.*'0'"):
        fit.solve(cut)
    kept = [route for route, own in zip(routes, able, strict=True) if own]
    expected = turn_flows(changed, kept, named(fit)).sum(axis=0)
    assert fit.solve(cut.without(cut.stranded)).flows == pytest.approx(expected, abs=1e-9)


def test_a_cap_on_a_pooled_cost_has_the_price_that_meets_it():
    (network, trips, tasks), fit = town(), fitted()
    routes, weights = routes_of(network, trips), named(fit)
    cap = 0.8 * mean_of("signal", network, routes, weights)
    price = brentq(
        lambda x: mean_of("signal", network, routes, weights | {"signal": -x}) - cap, 0, 9
    )
    plan = fit.solve(tasks, pooled_budgets={"signal": cap, "toll": 99.0})
    assert plan.multipliers == pytest.approx([0, price], abs=1e-6)
    assert plan.expected_costs[1] == pytest.approx(cap)
    expected = turn_flows(network, routes, weights | {"signal": -price}).sum(axis=0)
    assert plan.flows == pytest.approx(expected, abs=1e-5)
    apart = fit.solve(list(tasks), pooled_budgets={"signal": cap})
    assert (plan.objective, plan.expected_return) == pytest.approx(
        (apart.objective, apart.expected_return)
    )
    assert plan.tasks[1].visits == pytest.approx(apart.tasks[1].visits, abs=1e-6)


def test_an_impossible_cap_gives_the_least_that_can_be_met():
    (network, trips, tasks), fit = town(), fitted()
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(zip(*network._turns.T, network._paid("signal"), strict=True))
    routes = routes_of(network, trips)
    least = np.mean([nx.dijkstra_path_length(graph, x[0], x[-1]) for x in routes])
    for cap in (0.0, 0.99 * least):
        with pytest.raises(ca.InfeasibleError, match="pooled budgets") as caught:
            fit.solve(tasks, pooled_budgets={"signal": cap})
        assert caught.value.nearest_budgets[1] == pytest.approx(least, rel=1e-4)
    near = fit.solve(tasks, pooled_budgets={"signal": 1.0001 * least})
    assert near.expected_costs[1] == pytest.approx(1.0001 * least)


def test_a_cap_of_zero_closes_the_links_that_cost():
    (network, trips, _), fit = town(), fitted()
    routes = routes_of(network, trips)
    ends = {x for route in routes for x in (route[0], route[-1])}
    shut = network.link_names[min(set(range(len(network.link_names))) - ends)]
    tasks = ca.route_tasks(network.replace(gate={shut: 1}), trips, list(TRUTH), "gate")
    plan = fit.solve(tasks, pooled_budgets={"gate": 0})
    assert plan.multipliers == [np.inf]
    assert plan.flows == pytest.approx(fit.solve(tasks.on(tasks.network.close(shut))).flows)


@pytest.mark.filterwarnings("ignore::cirl_agents.BudgetWarning")
def test_a_fit_under_a_pooled_budget_finds_the_reward_and_the_price():
    links, turns, _ = CITY["city"](5)
    network, priced = load_network(links, turns), TRUTH | {"signal": -1.0}
    trips = CITY["drive"](links, turns, priced, 2000, 4)
    routes, tasks = routes_of(network, trips), ca.route_tasks(network, trips, [*TRUTH], "signal")
    budget = {"signal": mean_of("signal", network, routes, priced)}
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood", pooled_budgets=budget)
    assert (abs(fit.weights - [*TRUTH.values()]) < 3 * fit.standard_errors).all()
    found = named(fit) | {"signal": -fit.multipliers[0]}
    assert mean_of("signal", network, routes, found) == pytest.approx(budget["signal"])
    assert fit.log_likelihood == pytest.approx(log_likelihoods(network, routes, found).sum())
    for estimator in ("likelihood", "occupancy"):
        options = {"estimator": estimator, "pooled_budgets": budget}
        together, apart = (
            ca.fit_shared_reward(x, tasks.rewards, **options) for x in (tasks, list(tasks))
        )
        assert together.weights == pytest.approx(apart.weights, abs=1e-5)
        assert together.multipliers == pytest.approx(apart.multipliers, abs=1e-5)
    assert ca.uncertainty(fit, tasks).standard_errors == pytest.approx(fit.standard_errors)


def ladder(stages, seed=0):
    """Two links side by side in each stage, and trips that pick between them by a logit."""
    rng = np.random.default_rng(seed)
    km = 20 + rng.random((stages, 2))
    stage = np.arange(stages).repeat(2)
    links = pd.DataFrame({"link": range(2 * stages), "from": stage, "to": stage + 1})
    links["km"] = km.ravel()
    gaps = km[:, 1] - km[:, 0]
    second = rng.random((30, stages)) < 1 / (1 + np.exp(2 * gaps))
    spans = [(rng.integers(stages // 8), stages - rng.integers(stages // 2)) for _ in second]
    trips = [(2 * np.arange(stages) + x)[a:b] for x, (a, b) in zip(second, spans, strict=True)]
    signs = [((2 * x - 1) * gaps)[a + 1 : b - 1] for x, (a, b) in zip(second, spans, strict=True)]
    return load_network(links), trips, np.concatenate(signs)


def test_trips_whose_values_underflow():
    network, trips, signed = ladder(200)
    tasks = ca.route_tasks(network, trips, "km")
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    weight = brentq(lambda w: signed @ (1 / (1 + np.exp(w * signed))), -9, 0)
    assert fit.weights == pytest.approx([weight], abs=1e-5)
    assert fit.log_likelihood == pytest.approx(-np.logaddexp(0, -weight * signed).sum())
    variance = (signed**2 / (2 + 2 * np.cosh(weight * signed))).sum()
    assert fit.standard_errors == pytest.approx([variance**-0.5], rel=1e-4)
    plan = fit.solve(tasks)
    assert plan.objective < -3000
    assert plan.flows.sum() == pytest.approx(plan.logged_flows.sum())


def test_underflow_in_a_network_with_loops():
    network, trips, _ = town()
    routes = routes_of(network, trips)
    far = network.replace(km=400 * town_km())
    fit, tasks = fitted(), ca.route_tasks(far, trips, list(TRUTH))
    plan = fit.solve(tasks)
    assert plan.objective < -1000
    assert plan.flows == pytest.approx(turn_flows(far, routes, named(fit)).sum(axis=0), abs=1e-7)


def town_km():
    return CITY["city"](5)[0]["km"].to_numpy()


def test_a_loop_that_pays_is_named_unless_it_passes_the_destination():
    fit = fitted()
    links = pd.DataFrame({"link": [*"sabcd"], "from": [0, 1, 1, 2, 3], "to": [1, 2, 2, 3, 1]})
    links = links.assign(km=[1, -1, -0.5, -1, -1], residential=0, left=0)
    network = load_network(links)
    plan = fit.solve(ca.route_tasks(network, [[*"sac"]], list(TRUTH)))
    share = 1 / (1 + np.exp(0.5 * fit.weights[0]))
    assert plan.flows == pytest.approx([0, share, 1 - share, 1, 0])
    exit_ = {"link": "x", "from": 3, "to": 4, "km": 1, "residential": 0, "left": 0}
    network = load_network(pd.concat([links, pd.DataFrame([exit_])]))
    with pytest.raises(ca.EndlessError, match=r"loop through the links .*'c'.* pays for ever"):
        fit.solve(ca.route_tasks(network, [[*"sacx"]], list(TRUTH)))


def test_compiled_solves_agree(monkeypatch):
    tasks = town(7, 400, 150)[2]
    plain = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    monkeypatch.setattr("cirl_agents.planning.routes.frames.LARGE_WORK", 0)
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    assert fit.weights == pytest.approx(plain.weights, abs=1e-6)
    assert fit.standard_errors == pytest.approx(plain.standard_errors, rel=1e-5)


def test_other_units_and_orders_change_nothing():
    links, turns, _ = CITY["city"](5)
    links = links.assign(km=1000 * links["km"]).sample(frac=1, random_state=0)
    network = load_network(links, turns.sample(frac=1, random_state=0))
    trips = town()[1].merge(links, how="left")
    first = trips.groupby("trip").head(1)
    table = pd.concat([first.assign(node=first["from"]), trips.assign(node=trips["to"])])
    table = table.sort_values("trip", ascending=False, kind="stable")[["trip", "node"]]
    tasks = ca.route_tasks(network, table, list(TRUTH))
    fit = ca.fit_shared_reward(tasks, tasks.rewards, ca.Entropy(2.0), estimator="likelihood")
    assert fit.weights * [500, 0.5, 0.5] == pytest.approx(fitted().weights, abs=1e-5)


def test_a_feature_that_every_route_pays_alike_is_not_identified():
    network, trips, _ = town()
    north = network._coordinates[network._heads, 1] - network._coordinates[network._tails, 1]
    tasks = ca.route_tasks(network.replace(north=north), trips, [*TRUTH, "north"])
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    assert fit.weights[:3] == pytest.approx(fitted().weights, abs=1e-5)
    assert fit.standard_errors == pytest.approx([*fitted().standard_errors, np.inf], rel=1e-4)
    assert ca.identifiability(tasks, tasks.rewards).ambiguous_dimension == 1
    assert ca.identifiability(town()[2], fitted().rewards).identified


def test_a_link_that_no_trip_takes_has_no_finite_weight():
    network, trips, _ = town(5, 40)
    unused = min(set(network.link_names) - set(trips["link"].astype(str)))
    tasks = ca.route_tasks(network.replace(ford={unused: 1}), trips, [*TRUTH, "ford"])
    for estimator in ("likelihood", "occupancy"):
        with pytest.raises(ca.UnboundedError):
            ca.fit_shared_reward(tasks, tasks.rewards, estimator=estimator)


def test_a_missing_feature_fails_the_test_of_fit():
    links, turns, _ = CITY["city"](5)
    trips = CITY["drive"](links, turns, TRUTH | {"signal": -2.0}, 1000, 6)
    tasks = ca.route_tasks(load_network(links, turns), trips, list(TRUTH))
    with pytest.warns(ca.FitWarning):
        fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    assert fit.agreement.rejected


def test_whole_destinations_are_held_out():
    network, trips, tasks = town()
    found = ca.cross_validate(tasks, tasks.rewards, hold_out="tasks", folds=6)
    total = 0
    for end, rows in trips.groupby(last := trips.groupby("trip")["link"].transform("last")):
        others = ca.route_tasks(network, trips[last != end], list(TRUTH))
        fit = ca.fit_shared_reward(others, others.rewards, estimator="likelihood")
        total += log_likelihoods(network, routes_of(network, rows), named(fit)).sum()
    assert found.steps == len(trips) - 300
    assert found.log_likelihood == pytest.approx(total / found.steps)
    assert ca.choose_ridge(tasks, tasks.rewards, ridges=[1e-5, 0.1]).ridge == 1e-5


def test_results_can_be_sent_to_another_process():
    tasks, fit = pickle.loads(pickle.dumps((town()[2], fitted())))
    plan = pickle.loads(pickle.dumps(fit.solve(tasks)))
    assert plan.tasks[0].objective == pytest.approx(fitted().tasks[0].objective)


def test_sioux_falls():
    path = ROOT.parent / "shared" / "data" / "SiouxFalls_net.tntp"
    if not path.exists():
        pytest.skip("The Sioux Falls network is not on this machine.")
    network, rng = load_network(path), np.random.default_rng(0)
    truth, routes = {"length": -0.5, "u_turn": -2.0}, []
    for end in rng.choice(76, 10, replace=False):
        policy = np.exp(log_policy(table_of(network, truth), end))
        for link in rng.choice(np.delete(np.arange(76), end), 50):
            routes.append([link])
            while routes[-1][-1] != end:
                routes[-1].append(rng.choice(76, p=policy[routes[-1][-1]]))
    tasks = ca.route_tasks(network, [[network.link_names[x] for x in y] for y in routes], [*truth])
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")

    def loss(weights):
        return -log_likelihoods(network, routes, dict(zip(truth, weights, strict=True))).mean()

    options = {"xatol": 1e-6, "fatol": 1e-13}
    best = minimize(loss, [*truth.values()], method="Nelder-Mead", options=options)
    assert fit.weights == pytest.approx(best.x, abs=1e-5)
    assert (abs(fit.weights - [*truth.values()]) < 3 * fit.standard_errors).all()


FORK = {"link": [*"abcd"], "from": [0, 1, 1, 2], "to": [1, 2, 2, 3], "km": [1, 3, 2, 1.0]}
FORK_TRIPS = [[*"abd"]] * 3 + [[*"acd"]] * 7


def test_an_impossible_cap_on_a_cost_that_can_be_negative():
    tasks = ca.route_tasks(load_network(FORK | {"g": [0, -1, 0, 0]}), FORK_TRIPS, "km", "g")
    with pytest.raises(ca.InfeasibleError) as caught:
        ca.fit_shared_reward(tasks, tasks.rewards).solve(tasks, pooled_budgets={"g": -2})
    assert caught.value.nearest_budgets == pytest.approx([-1])


def test_a_filler_on_the_last_link_is_refused():
    tasks = ca.route_tasks(load_network(FORK).replace(km={"d": 999999}), FORK_TRIPS, "km")
    with pytest.raises(ca.InputError, match=r"'km' is 999999 on link 'd'.*make it 0"):
        ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")


def test_a_destination_brings_the_features_of_its_own_network():
    network = load_network(FORK | {"kind": ["road", "road", "lane", "road"]})
    tasks = ca.route_tasks(network, FORK_TRIPS, "kind=lane")
    fit, swapped = ca.fit_shared_reward(tasks, tasks.rewards), {"b": "lane", "c": "road"}
    changed = tasks.on(network.replace(kind=swapped))
    assert fit.solve(changed[0].cmdp).policy[0] == pytest.approx([0.7, 0.3])


def test_a_row_for_both_directions_is_refused():
    with pytest.raises(ca.InputError, match="runs both ways"):
        load_network(FORK | {"directed": [True, True, False, True]})


def test_folds_and_resamples_get_their_share_of_a_pooled_budget():
    network, trips, _ = town(n_trips=600)
    routes = routes_of(network, trips)
    priced = TRUTH | {"signal": -1.0}
    links, turns, _ = CITY["city"](5)
    tasks = ca.route_tasks(network, CITY["drive"](links, turns, priced, 600, 6), [*TRUTH], "signal")
    cap = {"signal": mean_of("signal", network, routes, priced)}
    capped = ca.cross_validate(tasks, tasks.rewards, hold_out="tasks", pooled_budgets=cap)
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood", pooled_budgets=cap)
    assert capped.log_likelihood == pytest.approx(fit.log_likelihood / capped.steps, abs=2e-3)
    resampled = ca.uncertainty(fit, tasks, method="bootstrap", replications=40)
    assert resampled.standard_errors == pytest.approx(fit.standard_errors, rel=0.4)


def test_a_what_if_that_the_trips_cannot_answer_draws_a_warning():
    network = load_network(FORK | {"toll": [0] * 4, "kind": ["Lane", "road", "lane", "road"]})
    assert network.replace(kind={"d": "LANE"})._paid("kind=lane").tolist() == [0, 1, 1, 1]
    tasks = ca.route_tasks(network, FORK_TRIPS, ["km", "toll"])
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    with pytest.warns(ca.FitWarning, match="did not identify the weight of 'toll'"):
        fit.solve(tasks.on(network.replace(toll={"b": 5})))
    with pytest.warns(ca.ModelWarning, match="other values of 'fee'"):
        tasks.on(network.replace(fee=1))
    with pytest.raises(ca.InputError, match="Link 'a' joins other nodes"):
        tasks.on(load_network(FORK | {"link": [*"bacd"], "toll": [0] * 4}))


def test_intervals_that_ignore_the_groups_are_in_doubt():
    rows = [(i, i // 2, x) for i in range(60) for x in FORK_TRIPS[i // 6]]
    trips = pd.DataFrame(rows, columns=["trip", "group", "link"])  # Each driver goes twice alike.
    tasks = ca.route_tasks(load_network(FORK), trips, "km")
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    plain, clustered = ca.uncertainty(fit, tasks), ca.uncertainty(fit, tasks, method="clustered")
    assert clustered.standard_errors == pytest.approx(2**0.5 * plain.standard_errors, rel=0.02)
    assert plain.doubtful.all()
    assert "The method 'clustered' allows for the groups" in str(plain)
    assert not clustered.notes
    assert not ca.uncertainty(fit, tasks, groups=np.arange(60)).notes


@cache
def capped_fork():
    """Two destinations, and a pooled budget that hides the weight of its own cost."""
    links = {"link": [*"abcde"], "from": [0, 1, 1, 2, 2], "to": [1, 2, 2, 3, 4]}
    network = load_network(links | {"toll": [0, 1, 0, 0, 0]})
    tasks = ca.route_tasks(network, [*FORK_TRIPS, [*"ace"], [*"ace"]], "toll", "toll")
    options = {"estimator": "likelihood", "pooled_budgets": {"toll": 0.25}}
    return tasks, ca.fit_shared_reward(tasks, tasks.rewards, **options)


def test_lifting_a_budget_that_hid_a_weight_draws_a_warning():
    tasks, fit = capped_fork()
    assert fit.solve(tasks, pooled_budgets={"toll": 0.1}).expected_costs == pytest.approx([0.1])
    for budgets in ({}, {"toll": 0.9}):
        with pytest.warns(ca.FitWarning, match="'toll' hid that feature's weight"):
            fit.solve(tasks, pooled_budgets=budgets)


def test_a_verdict_names_a_task_by_its_destination():
    tasks, fit = capped_fork()
    verdict = ca.identifiability(tasks, tasks.rewards, expert=fit)
    assert "lifted in task 'trips to link d'" in str(verdict)


def test_a_network_in_the_place_of_its_tasks_is_refused_with_the_remedy():
    tasks, fit = capped_fork()
    for ask in (fit.solve, lambda network: ca.what_if(fit, tasks, network)):
        with pytest.raises(ca.InputError, match=r"Give tasks\.on\(network\)"):
            ask(tasks.network.close("b"))
