"""What-ifs and tests of budgets where a log says little, on one choice with a closed form."""

import numpy as np
import pytest
from scipy.special import entr, expit

import cirl_agents as ca
from cirl_envs import CMDP, load_network


def padded(values):
    values = np.array(values, float).reshape(len(values), -1)
    return np.stack([values, 0 * values])


def choice(actions, cost=None, budget=np.inf):
    moves = np.zeros((2, actions, 2))
    moves[:, :, 1] = 1
    limits = {} if cost is None else {"costs": padded(cost), "budgets": [budget]}
    return CMDP(moves, [1, 0], 1.0, terminal=np.array([False, True]), **limits)


def log(actions, **more):
    count = len(actions)
    return ca.Demonstrations(
        np.zeros(count, int), actions, np.arange(count + 1), np.ones(count, bool), **more
    )


def counted(*counts):
    return log(np.repeat(np.arange(len(counts)), counts))


def likeliest(cmdp, demos, features, **options):
    rewards = ca.LinearRewards(padded(features), **options)
    return ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")


def p_value(cmdp, demos, features):
    return ca.assess_budgets(likeliest(cmdp, demos, features), ca.Task(cmdp, demos)).p_value


@pytest.mark.parametrize("limit", [{"ridge": 1e-4}, {"bound": ca.LinfBall(3.0)}])
def test_a_toll_that_nobody_pays_may_deter_at_any_size(limit):
    cmdp, demos = choice(3), counted(0, 60, 40)
    fit = likeliest(cmdp, demos, [[1, 5], [1.5, 0], [2, 0]], names=["km", "toll"], **limit)
    cut = padded([[1, 0.5], [1.5, 0], [2, 0]])
    found = ca.what_if(fit, ca.Task(cmdp, demos), cmdp, features=cut)
    assert found.table.loc["feature/toll", "low"] < 1e-5 < found.table.loc["feature/toll", "high"]
    assert found.sources.loc["feature/toll", "range"] == "searched"


def test_the_same_on_a_road_that_no_trip_takes():
    links = {"link": [*"iabco"], "from": [0, 1, 1, 1, 2], "to": [1, 2, 2, 2, 3]}
    network = load_network(links | {"km": [1, 1, 1.5, 2, 1], "toll": [0, 5, 0, 0, 0]})
    trips = [["i", road, "o"] for road in "b" * 60 + "c" * 40]
    tasks = ca.route_tasks(network, trips, ["km", "toll"], ridge=1e-4)
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    assert ca.uncertainty(fit, tasks).intervals[1, 0] == -np.inf
    found = ca.what_if(fit, tasks, tasks.on(network.replace(toll={"a": 0.5})))
    assert found.table.loc["feature/toll", "low"] < 1e-5


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_a_feature_that_is_new_is_open_in_any_units(unit):
    cmdp, demos, marks = choice(3), counted(40, 30, 40), np.eye(3)[:, 1:]
    fit = likeliest(cmdp, demos, marks * [1, 0], names=["old", "new"])
    found = ca.what_if(fit, ca.Task(cmdp, demos), cmdp, features=padded(marks * [1, unit]))
    ends = found.table.loc["feature/new", ["low", "high"]].to_numpy(float) / unit
    assert ends == pytest.approx([0, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("share", "budget", "epsilon"), [(0.3, 0.32, 0.1), (0.3, 0.4, 0.1), (0.7, np.inf, 0.5)]
)
def test_an_expert_within_epsilon_past_a_budgets_kink(share, budget, epsilon):
    def objective(weight, taken):
        return weight * taken + entr(taken) + entr(1 - taken)

    weights = np.linspace(-30, 30, 60_001)
    lost = objective(weights, np.minimum(expit(weights), budget)) - objective(weights, share)
    cmdp, expert = choice(2, [0, 1], budget), np.array([[1 - share, share], [0, 0]])
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(padded([0, 1])))
    row = ca.what_if(fit, ca.Task(cmdp, expert), cmdp.unconstrained(), epsilon=epsilon).table.iloc[
        0
    ]
    expected = expit(weights[lost <= epsilon][[0, -1]])
    assert [row["low"], row["high"]] == pytest.approx(expected, abs=0.003)


def test_a_slack_budget_is_not_rejected_for_the_fits_staying_on_its_plateau():
    cmdp, demos = choice(3, [0, 0, 1], 0.25), counted(200, 200, 100)
    assert p_value(cmdp, demos, np.eye(3)[:, 1:]) == pytest.approx(1, abs=0.02)


@pytest.mark.filterwarnings("ignore:The fit explains the demonstrations poorly")
def test_choices_that_repeat_within_groups_are_no_more_evidence_against_a_budget():
    cmdp, once = choice(3, [0, 0, 1], 0.2), np.repeat([0, 1, 2], [22, 22, 16])
    repeated = np.repeat(once, 10)
    grouped = p_value(cmdp, log(repeated, groups=np.arange(600) // 10), [0, 1, 0])
    assert grouped == pytest.approx(p_value(cmdp, log(once), [0, 1, 0]), abs=0.1)
    assert p_value(cmdp, log(repeated), [0, 1, 0]) < 1e-3


def with_accidents(counts, accidents, budget):
    actions = np.repeat([0, 1, 2], counts)
    costs = (np.arange(len(actions)) >= len(actions) - accidents)[:, None] * 1.0
    demos = log(actions, next_states=np.ones_like(actions), costs=costs, cost_names=["accident"])
    found = ca.estimate_model(demos, 1.0, budgets=[budget])
    return found.cmdp, found.demonstrations


def test_the_noise_of_an_estimated_cost_is_no_evidence_against_a_budget():
    """Of 400 risks at a chance of 0.2, 88 accidents are one standard error too many."""
    assert p_value(*with_accidents([800, 800, 400], 88, 0.04), [0, 1, 0]) > 0.2


def test_an_accident_that_was_never_logged_is_named():
    cmdp, demos = with_accidents([120, 120, 60], 0, np.inf)
    with pytest.warns(ca.FitWarning, match="never meets 'cost/accident'"):
        ca.what_if(likeliest(cmdp, demos, np.eye(3)[:, 1:]), ca.Task(cmdp, demos), cmdp)


def test_an_exact_expert_outside_the_class_is_named():
    cmdp, expert = choice(3), np.array([[0.1, 0.3, 0.6], [0, 0, 0]])
    fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(padded([0, 1, 0])))
    with pytest.warns(ca.FitWarning, match="No reward of the class"):
        ca.what_if(fit, ca.Task(cmdp, expert), cmdp)
