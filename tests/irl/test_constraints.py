"""Learning which candidate costs an expert pays to avoid."""

import itertools
from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from oracles import bundled, dense_transitions
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import norm
from worlds import KINDS, TRUTH, log_of, world

import cirl_agents as ca
import cirl_envs
from cirl_agents.irl.constraints.experts import Expert
from cirl_agents.irl.constraints.information import information_about
from cirl_agents.irl.constraints.search import threshold_for
from cirl_agents.planning.linear.method import forced

ENTROPY = ca.Entropy()


@cache
def logged(name):
    cmdp = bundled(name)
    return cmdp, log_of(cmdp, 1000)


def hazards(cmdp):
    return np.flatnonzero(cmdp.given_costs.any(axis=1)).tolist()


def most_likely(cmdp, demos, costs):
    """The best log-likelihood and its prices for costs (S, A, K), by dense policy iteration."""
    moves, counts = dense_transitions(cmdp).reshape(*cmdp.allowed.shape, -1), 0.0 * cmdp.allowed
    np.add.at(counts, (demos.states, demos.actions), 1)

    def loss(prices):
        reward, values = cmdp.reward - costs @ prices, np.zeros(cmdp.n_states)
        for _ in range(12):
            logs = reward + cmdp.discount * moves @ values
            logs -= logsumexp(logs, axis=1, keepdims=True)
            chain = np.eye(len(values)) - cmdp.discount * np.einsum(
                "sa,sat->st", np.exp(logs), moves
            )
            values = np.linalg.solve(chain, (np.exp(logs) * (reward - logs)).sum(axis=1))
        return -(counts * logs).sum()

    if not (count := costs.shape[2]):
        return -loss(np.zeros(0)), np.zeros(0)
    best = minimize(loss, np.ones(count), bounds=[(0, None)] * count, tol=1e-12)
    return -best.fun, best.x


def grid(tmp_path, rows, budget):
    (path := tmp_path / "map.toml").write_text(
        f'discount = 0.9\nslip = 0\nmap = """\n{rows}\n"""\n[cells]\n"." = {{ start = true }}\n'
        '"#" = { wall = true }\no = {}\nG = { reward = 0.5, absorbing = true }\n'
        f"f = {{ costs = {{ fire = 1.0 }} }}\n[budgets]\nfire = {budget}\n"
    )
    return cirl_envs.load_cmdp(path)


@pytest.mark.parametrize("name", ["PaperGrid", "CliffGrid", "RoomsGrid", "WindyGrid"])
def test_the_hazards_of_a_map_are_found_and_none_without_budgets(name):
    cmdp, demos = logged(name)
    found = ca.fit_constraints(cmdp.replace(budgets=0 * cmdp.budgets), demos)
    assert found.selected.tolist() == hazards(cmdp)
    assert not found.doubts
    true = (cmdp.given_costs @ ca.solve(cmdp, ENTROPY).multipliers)[found.selected]
    assert found.prices == pytest.approx(true, rel=0.35)
    assert found.members == tuple(tuple(np.flatnonzero(x)) for x in cmdp.given_costs.T)
    assert found.cmdp.budgets == pytest.approx(cmdp.budgets, rel=0.15)
    priced = cmdp.given_reward - np.eye(cmdp.n_states)[:, found.selected] @ found.prices
    fitted = ca.solve(cmdp.unconstrained().replace(reward=priced), ENTROPY)
    assert ca.solve(found.cmdp, ENTROPY).policy == pytest.approx(fitted.policy, abs=1e-5)

    nothing = ca.fit_constraints(cmdp, log_of(cmdp.unconstrained(), 300))
    assert (len(nothing.selected), nothing.cmdp.n_constraints, nothing.doubts) == (0, 0, ())
    assert "Selected 0 of" in str(nothing)


def test_the_selection_and_its_evidence_are_those_of_a_search_over_all_sets():
    cmdp, _ = world()
    costs = np.random.default_rng(1).random((9, 3, 4)) ** 2
    demos = log_of(cmdp.replace(reward=cmdp.reward - costs @ [0.6, 0, 1.2, 0], costs=None), 60)
    found = ca.fit_constraints(cmdp, demos, costs)
    sets = [x for size in range(5) for x in itertools.combinations(range(4), size)]
    fits = {x: most_likely(cmdp, demos, costs[..., x]) for x in sets}
    best = max(sets, key=lambda x: fits[x][0] - found.threshold * len(x))
    assert tuple(found.selected) == best == (0, 2)
    assert found.prices == pytest.approx(fits[best][1], abs=5e-3)
    assert found.evidence == pytest.approx([fits[best][0] - fits[x,][0] for x in (2, 0)], abs=0.01)


def test_the_threshold_holds_its_level():
    assert threshold_for(36, 1) == pytest.approx(norm.isf(0.01 / 36) ** 2 / 2)
    chance = (np.random.default_rng(0).normal(size=(400_000, 3)).clip(0) ** 2).sum(axis=1) / 2
    assert (chance > threshold_for(2, 3)).mean() == pytest.approx(0.005, rel=0.1)


def test_units_order_and_form_of_the_candidates_change_nothing():
    cmdp, demos = logged("CliffGrid")
    found, random = ca.fit_constraints(cmdp, demos), np.random.default_rng(0)
    order, units = random.permutation(24), 10.0 ** random.uniform(-6, 6, 24)
    table = np.eye(24)[:, order] * units
    for candidates in (table, sparse.csr_array(cmdp.tabulate(table).reshape(-1, 24))):
        other = ca.fit_constraints(cmdp, demos, candidates)
        back = np.argsort(order[other.selected])
        assert order[other.selected][back].tolist() == found.selected.tolist()
        assert (other.prices * units[other.selected])[back] == pytest.approx(found.prices, rel=1e-2)
        assert other.evidence[back] == pytest.approx(found.evidence, abs=0.01)
        assert sorted(tuple(sorted(order[list(x)])) for x in other.groups) == [*found.groups]
    # Nobody steps over the edge, so a price on the cell above it explains as much.
    assert found.groups == ((14, 20), (15, 21), (16, 22))
    assert found.table.status.iloc[[19, 20, 14, 0]].tolist() == [
        *("priced", "ambiguous", "ambiguous", "unpriced")
    ]


def test_equal_candidates_share_their_price():
    cmdp, demos = logged("WindyGrid")
    rocks, other = cmdp.given_costs[:, 0], np.eye(35)[3]
    alone = ca.fit_constraints(cmdp, demos, np.c_[rocks, other])
    found = ca.fit_constraints(cmdp, demos, np.c_[rocks, other, 100 * rocks])
    assert (found.selected.tolist(), found.groups) == ([0, 2], ((0, 2),))
    assert found.prices * [2, 200] == pytest.approx([alone.prices[0]] * 2, rel=1e-2)
    assert found.evidence == pytest.approx([alone.evidence[0]] * 2, abs=0.01)
    assert found.fit.policy == pytest.approx(alone.fit.policy, abs=1e-3)
    assert "cannot tell apart" in str(found)


def test_a_forbidden_cell_is_told_from_a_priced_one_and_from_one_out_of_reach(tmp_path):
    rows = "..f.G#o\n.....##\n.....#o"
    cmdp = grid(tmp_path, rows, 0.0)
    found = ca.fit_constraints(cmdp, log_of(cmdp, 100))
    assert (found.selected.tolist(), found.prices.tolist()) == ([2], [np.inf])
    assert found.cmdp.budgets.tolist() == [0]
    assert found.fit.policy == pytest.approx(ca.solve(cmdp, ENTROPY).policy)
    assert found.table.status.iloc[[2, 6, 9]].tolist() == ["forbidden", "unknown", "unpriced"]
    assert 6 in found.unknown

    cmdp = grid(tmp_path, rows, 0.1)
    found = ca.fit_constraints(cmdp, log_of(cmdp, 100))
    assert found.prices == pytest.approx(ca.solve(cmdp, ENTROPY).multipliers, rel=0.3)


def test_a_pair_that_is_never_taken_is_found_among_all_pairs():
    cmdp, _ = world()
    free = ca.solve(cmdp := cmdp.replace(costs=None), ENTROPY)
    pair = int((free.visits * (free.policy < 0.6)).argmax())
    demos = log_of(cmdp.replace(allowed=np.arange(27).reshape(9, 3) != pair), 100)
    found = ca.fit_constraints(cmdp, demos, ca.ready_features(cmdp, "state-actions"))
    assert (found.selected.tolist(), found.prices.tolist()) == ([pair], [np.inf])
    assert ca.solve(found.cmdp, ENTROPY).policy.flat[pair] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("known", [True, False])
def test_every_kind_of_episode_with_the_reward_known_or_learned(kind, known):
    cmdp, rewards = world(kind, share=0.3)
    decoys = np.random.default_rng(5).random((9, 3, 5))
    candidates, demos = np.dstack([decoys, cmdp.costs]), log_of(cmdp, 1000)
    given = (cmdp, demos, candidates) if known else (cmdp.replace(reward=None), demos, candidates)
    found = ca.fit_constraints(*given, None if known else rewards)
    assert (found.selected.tolist(), found.doubts) == ([5], ())
    assert found.cmdp.budgets == pytest.approx(cmdp.budgets, rel=0.1)
    assert found.fit.multipliers == pytest.approx(found.prices, rel=1e-5)
    if not known:
        fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood", budgets="estimate")
        assert found.fit.weights == pytest.approx(fit.weights, abs=5e-3)
        assert found.prices == pytest.approx(fit.multipliers, abs=5e-3)


def test_a_feature_that_can_stand_in_for_candidates_is_named():
    cmdp, rewards = world(mimic=True)
    candidates = np.dstack([np.random.default_rng(5).random((9, 3, 1)), 3 * cmdp.costs])
    found = ca.fit_constraints(cmdp, log_of(cmdp, 300), candidates, rewards)
    assert (len(found.selected), found.mimics) == (0, {"wear": (1,)})

    cmdp, demos = logged("WindyGrid")
    kinds = ca.LinearRewards(np.c_[cmdp.given_reward, cmdp.given_costs], names=["goal", "rocks"])
    found = ca.fit_constraints(cmdp, demos, rewards=kinds)
    assert (len(found.selected), found.mimics["rocks"]) == (0, (30, 31, 32))
    assert "'rocks' can stand in" in str(found)


def test_experts_share_the_hazards_and_not_their_weights_or_prices():
    cmdp, rewards = world(share=0.3)
    candidates = np.dstack([np.random.default_rng(5).random((9, 3, 3)), cmdp.costs])
    truths, prices = [TRUTH, -TRUTH, TRUTH], [1.5, 0.5, 0.0]
    models = [
        cmdp.replace(reward=rewards.features @ weights - price * cmdp.costs[..., 0], costs=None)
        for weights, price in zip(truths, prices, strict=True)
    ]
    tasks = [ca.Task(cmdp, log_of(model, 300, seed)) for seed, model in enumerate(models)]
    found = ca.fit_constraints(tasks, candidates=candidates, rewards=rewards)
    assert found.selected.tolist() == [3]
    assert found.prices[:, 0] == pytest.approx(prices, abs=0.1)
    assert np.array([fit.weights for fit in found.fit]) == pytest.approx(np.array(truths), abs=0.15)
    assert [*found.table.columns] == [
        "status",
        "price 0",
        "price 1",
        "price 2",
        "evidence",
        "group",
    ]
    assert len(found.cmdp) == 3


@pytest.mark.parametrize("wrong", ["halved", "doubled", "by action", "other goal"])
def test_a_wrong_reward_gives_a_doubt(wrong):
    cmdp, demos = logged("RoomsGrid")
    noise = np.random.default_rng(0).normal(0, 0.3, cmdp.reward.shape)
    rewards = {
        "halved": cmdp.reward / 2,
        "doubled": cmdp.reward * 2,
        "by action": cmdp.reward + noise,
    }
    rewards["other goal"] = np.eye(49)[40]
    with pytest.warns(ca.FitWarning):
        found = ca.fit_constraints(cmdp.replace(reward=rewards[wrong]), demos)
    assert str(found).startswith("In doubt")
    assert found.fit.agreement.rejected or wrong != "by action"


def test_a_budget_that_can_hardly_be_met_gives_a_doubt():
    cmdp = bundled("PaperGrid").replace(budgets=[0.012, 0.02])
    with pytest.warns(ca.FitWarning, match="dwarf"):
        ca.fit_constraints(cmdp, log_of(cmdp, 1000), cmdp.given_costs)


def test_a_new_goal_keeps_the_true_budget_under_the_learned_one():
    cmdp, demos = logged("WindyGrid")
    found, goal = ca.fit_constraints(cmdp, demos), np.eye(35)[33]
    plan, truth = ca.solve(found.cmdp.replace(reward=goal), ENTROPY), cmdp.replace(reward=goal)
    assert ca.evaluate_policy(truth, plan.policy).expected_costs < 1.15 * cmdp.budgets
    assert plan.objective == pytest.approx(ca.solve(truth, ENTROPY).objective, abs=0.1)


def test_a_large_search_screens_its_candidates_and_says_when_it_stops_short():
    cmdp = gym.make("cirl/RandomGrid-v0", size=28).unwrapped.cmdp.replace(discount=0.9)
    cells = np.sort(np.random.default_rng(0).choice(784, 40, replace=False))
    states = sparse.eye_array(784, format="csr")
    reward = cmdp.given_reward - states[:, cells] @ np.linspace(1, 3, 40)
    demos = log_of(cmdp.replace(reward=reward, costs=None), 1500)
    found = ca.fit_constraints(cmdp, demos, sparse.hstack([states, 5 * states[:, cells[:1]]]))
    assert found.selected.tolist() == [*cells, 784]
    assert (found.groups, found.doubts) == (((cells[0], 784),), ())
    assert found.cmdp.n_constraints < 8
    with pytest.warns(ca.FitWarning):
        found = ca.fit_constraints(cmdp, demos, max_selected=35)
    assert any("max_selected" in x.arguments for doubt in found.doubts for x in doubt.remedies)
    assert {*found.selected} < {*cells}


@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_the_information_by_blocks_is_that_from_the_advantages(discount):
    cmdp = bundled("CliffGrid").replace(costs=None, discount=discount)
    task, pairs = ca.Task(cmdp, log_of(cmdp, 50)), np.random.default_rng(0).random((24, 4, 70))
    candidates = ca.LinearRewards(np.dstack([cmdp.tabulate(np.eye(24)), pairs * (pairs > 0.9)]))
    with forced("iterative"):
        expert = Expert.of(
            task, ca.LinearRewards(cmdp.reward[..., None]), candidates, ca.Entropy(0.7)
        )
        fit = expert.knowing_reward().fit(np.zeros(0, int))
        found = information_about(expert.candidates, fit.plan, expert.counts)
    plain = fit.plan.hessian(expert.candidates, expert.counts.sum(axis=1)) / 0.7
    assert found == pytest.approx(plain, abs=1e-8)


def test_what_cannot_be_taken_is_refused():
    links = pd.DataFrame({"link": [1, 2], "from": [0, 1], "to": [1, 2], "km": [1.0, 2.0]})
    trips = pd.DataFrame({"trip": [0, 0], "link": [1, 2]})
    routes = ca.route_tasks(cirl_envs.load_network(links), trips, features=["km"])
    cmdp, demos = logged("CliffGrid")
    for arguments, options, words in [
        ((cmdp.replace(reward=None), demos), {}, "no reward"),
        ((cmdp, ca.solve(cmdp, ENTROPY).occupancy), {}, "demos must be"),
        ((cmdp, demos, np.eye(5)), {}, "candidates has shape"),
        ((cmdp, demos, np.full((24, 1), np.nan)), {}, "In candidates"),
        ((cmdp, demos), {"regularizer": None}, "Entropy or KL"),
        ((cmdp, demos), {"rewards": np.eye(24)}, "reward class"),
        ((cmdp, demos), {"max_selected": 1001}, "max_selected"),
        ((cmdp,), {}, "its demonstrations"),
        (([],), {}, "at least one"),
        ((routes,), {}, "no routes"),
    ]:
        with pytest.raises(ca.InputError, match=words):
            ca.fit_constraints(*arguments, **options)


def open_grid(reward, discount=0.9, **more):
    """Four by four cells with sure moves, from the first."""
    cells, moves = np.arange(16), np.zeros((16, 4, 16))
    for action, step in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
        rows, columns = np.clip(np.divmod(cells, 4) + np.array(step)[:, None], 0, 3)
        moves[cells, action, 4 * rows + columns] = 1
    return cirl_envs.CMDP(moves, np.eye(16)[0], discount, reward=reward, **more)


def test_a_known_cost_of_each_step_ends_the_loops_at_discount_1():
    ends = np.arange(16) == 15
    cmdp = open_grid(-2.0 * np.outer(~ends, np.ones(4)), 1.0, terminal=ends)
    demos = log_of(cmdp.replace(reward=cmdp.reward - 2 * np.eye(16)[:, [5]]), 300)
    assert ca.fit_constraints(cmdp, demos).selected.tolist() == [5]


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
def test_a_hazard_that_a_short_log_misses_is_not_called_unpriced():
    cmdp = open_grid(np.eye(16)[15])
    truth = cmdp.replace(reward=np.eye(16)[15] - np.eye(16)[3])
    env, plan = (
        gym.make("cirl/Tabular-v0", cmdp=truth, max_episode_steps=20),
        ca.solve(truth, ENTROPY),
    )
    found = [ca.fit_constraints(cmdp, ca.collect(env, plan, 40, seed=x)) for x in range(12)]
    assert sum(x.table["status"].iloc[3] == "unpriced" for x in found) <= 1


def test_evidence_that_only_repeats_within_groups_is_in_doubt():
    cmdp, groups = open_grid(np.eye(16)[15]), np.arange(100).repeat(20)
    copies = log_of(cmdp, 100)[groups]
    demos = ca.Demonstrations(copies.states, copies.actions, copies.offsets, groups=groups)
    with pytest.warns(ca.FitWarning):
        found = ca.fit_constraints(cmdp, demos)
    assert any("those of a group are alike" in doubt for doubt in found.doubts)


def test_an_expert_who_never_nears_a_shared_hazard_has_an_arbitrary_price():
    tasks = []
    for reward, episodes in ((np.eye(16)[15], 1000), (6 * np.eye(16)[0], 30)):
        truth = open_grid(reward - 2 * np.eye(16)[14])
        tasks.append(ca.Task(open_grid(reward), log_of(truth, episodes), name=f"of {episodes}"))
    with pytest.warns(ca.FitWarning, match="Task 'of 30': its own log hardly comes near"):
        assert ca.fit_constraints(tasks).selected.tolist() == [14]
