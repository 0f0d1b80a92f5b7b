"""The ranking's predictions, against running the experiments."""

import gymnasium as gym
import numpy as np
import pytest
from episodic import chain
from oracles import bundled
from worlds import KINDS, TRUTH, log_of, world

import cirl_agents as ca
from cirl_envs import CMDP, load_network

ENTROPY = ca.Entropy()
ALWAYS, IF_RIGHT = "for every reward that fits", "if the fit is right"

pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")


def likeliest(tasks, rewards, **options):
    return ca.fit_shared_reward(tasks, rewards, estimator="likelihood", **options)


def exact(cmdp, regularizer=ENTROPY):
    return ca.Task(cmdp, ca.solve(cmdp, regularizer).occupancy)


def by_candidate(found):
    return found.table.set_index("candidate").sort_index()


@pytest.mark.parametrize("kind", KINDS)
def test_running_an_experiment_gives_the_predicted_ambiguity_and_errors(kind):
    cmdp, rewards = world(kind, mimic=True)
    size = 200 if kind == "discounted" else 3000
    data = [ca.Task(cmdp, log_of(cmdp, size))]
    fit = likeliest(data, rewards)
    candidates = [cmdp.replace(budgets=0.9 * cmdp.budgets), cmdp.unconstrained()]
    found = ca.rank_experiments(fit, data, candidates, episodes=2 * size)
    assert found.table[["candidate", "settles"]].to_numpy().tolist() == [[1, ALWAYS], [0, "no"]]
    for index, model in enumerate(candidates):
        learned = model.replace(reward=rewards.features @ fit.weights)
        both = [*data, ca.Task(model, log_of(learned, 2 * size, 1))]
        after = likeliest(both, rewards)
        left = ca.identifiability(both, rewards, expert=after).ambiguous_dimension
        assert by_candidate(found)["ambiguity"][index] == left
        predicted = found.standard_errors.loc[index].to_numpy()
        assert predicted == pytest.approx(after.standard_errors, rel=0.06)


def test_a_slack_budget_settles_it_only_if_the_fit_is_right():
    cmdp, rewards = world(mimic=True)
    fit = ca.fit_shared_reward([exact(cmdp)], rewards)
    found = ca.rank_experiments(fit, exact(cmdp))
    assert found.table[["settles", "ambiguity", "at_most"]].to_numpy().tolist() == [
        [ALWAYS, 0, 0],
        [IF_RIGHT, 0, 1],
    ]
    lifted, raised = found.candidates
    free = fit.solve(lifted).expected_costs[0]
    assert free < raised.budgets[0] <= free + 0.11 * (free - cmdp.budgets[0])
    fond = rewards.features @ np.r_[TRUTH, 3]
    assert ca.explains(cmdp, exact(cmdp).expert, fond, ENTROPY)
    for model, left in ((lifted, 0), (raised, 1)):
        both = [exact(cmdp), exact(model.replace(reward=fond))]
        assert ca.identifiability(both, rewards).ambiguous_dimension == left
    most = ca.solve(lifted.replace(reward=cmdp.costs[..., 0]), None).expected_return
    edges = [cmdp.replace(budgets=[share * most]) for share in (0.99, 1.01)]
    edge = by_candidate(ca.rank_experiments(fit, exact(cmdp), edges))
    assert edge["settles"].tolist() == [IF_RIGHT, ALWAYS]


def test_a_log_does_not_prove_that_its_budget_was_slack():
    cmdp, rewards = world(mimic=True, share=1.3)
    candidate, logged = [cmdp.replace(budgets=0.6 * cmdp.budgets)], ca.Task(cmdp, log_of(cmdp, 100))
    for data, settles in ((exact(cmdp), ALWAYS), (logged, IF_RIGHT)):
        fit = ca.fit_shared_reward([data], rewards)
        assert ca.rank_experiments(fit, data, candidate).table["settles"].item() == settles


def test_two_hazards_need_both_budgets_lifted_and_a_constant_stays():
    cmdp = bundled("PaperGrid")
    rewards, data = ca.LinearRewards(ca.ready_features(cmdp, "states")), exact(cmdp)
    fit = ca.fit_shared_reward([data], rewards)
    found = ca.rank_experiments(fit, data)
    best = found.table.iloc[0]
    assert [found.ambiguity, best["ambiguity"], best["settles"]] == [3, 1, ALWAYS]
    assert np.isinf(found.candidates[best["candidate"]].budgets).all()
    for index, model in enumerate(found.candidates):
        both = [data, exact(model.replace(reward=fit.tasks[0].reward))]
        left = ca.identifiability(both, rewards).ambiguous_dimension
        assert by_candidate(found)["ambiguity"][index] == left


def test_one_choice_has_the_information_of_a_binomial_and_the_verdict_its_numbers():
    risky = np.array([[[1.0], [0]]])
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.0, reward=[[0, 0]], costs=risky, budgets=[0.2])
    rewards, data = ca.LinearRewards(risky), exact(cmdp)
    fit = ca.fit_reward(cmdp, data.expert, rewards)
    assert fit.weights == pytest.approx([0], abs=1e-6)
    row = ca.rank_experiments(fit, data, episodes=400).table.iloc[0]
    assert row["width"] == pytest.approx(2 * 1.96 / np.sqrt(400 / 4), rel=1e-4)
    assert row["episodes_needed"] == np.ceil(4 * (1.96 / 0.25) ** 2)
    verdict = str(ca.identifiability(cmdp, rewards, expert=fit))
    assert "To settle it, observe an expert with the budget 'cost_0' lifted." in verdict
    assert "about 250 episodes of up to 1 step " in verdict
    assert "A budget of 0.53 does as well, but only if the fit is right" in verdict


def test_unknown_budgets_and_short_episodes():
    cmdp, rewards = world()
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=7)
    data = [ca.Task(cmdp, ca.collect(env, ca.solve(cmdp, ENTROPY), 1000, seed=0))]
    fit = likeliest(data, rewards, budgets="estimate")
    found = ca.rank_experiments(fit, data, episodes=1000)
    free = found.candidates[0].replace(costs=None, budgets=None)
    both = [*data, ca.Task(free, ca.collect(env, ca.solve(free, ENTROPY), 1000, seed=1))]
    after = likeliest(both, rewards, budgets="estimate")
    assert found.standard_errors.loc[0].to_numpy() == pytest.approx(after.standard_errors, rel=0.04)
    longer = ca.rank_experiments(fit, data, episodes=1000, steps=70)
    assert longer.table["width"][0] < found.table["width"][0] / 2


def test_features_of_its_own_can_settle_it_in_any_units():
    cmdp, rewards = world(mimic=True)
    data, tables = ca.Task(cmdp, log_of(cmdp, 100)), []
    other = np.random.default_rng(0).random(rewards.features.shape)
    for scales in (np.ones(4), np.array([1e3, 1e-4, 1, 50])):
        fit = likeliest([data], ca.LinearRewards(rewards.features * scales))
        own = ca.Task(cmdp.unconstrained(), (), other * scales, name="other")
        tight = ca.Task(cmdp.replace(budgets=0.5 * cmdp.budgets), (), other * scales)
        table = ca.rank_experiments(fit, data, [cmdp, own, tight]).table
        assert table["settles"].tolist() == [ALWAYS, ALWAYS, "no"]
        tables.append(table.set_index("candidate")["width"][[0, 1]].to_numpy())
    assert tables[1] == pytest.approx(tables[0], rel=0.02)


def test_a_candidate_with_no_expert_is_reported_last():
    stay = np.array([[[1.0], [0]], [[0], [0]]])
    cmdp = chain([[0, 1], [1, 1]], [[0.5, 0], [0, 0]], [1], costs=stay, budgets=[2])
    fit = ca.fit_shared_reward([exact(cmdp)], ca.LinearRewards(stay, offset=cmdp.reward))
    candidates = [cmdp.replace(budgets=[budget]) for budget in (np.inf, -1, 3)]
    table = ca.rank_experiments(fit, exact(cmdp), candidates).table
    assert table["candidate"].tolist() == [2, 0, 1]
    assert table["settles"].tolist() == ["no", "endless", "infeasible"]
    assert ca.rank_experiments(fit, exact(cmdp)).table["settles"].tolist() == ["endless"]
    assert ca.identifiability(cmdp, fit.rewards, expert=fit).identified is False


def test_unused_actions_leave_no_proof():
    cmdp, rewards = world(mimic=True)
    data = exact(cmdp, ca.Tsallis())
    found = ca.rank_experiments(ca.fit_shared_reward([data], rewards, ca.Tsallis()), data)
    assert found.table["settles"][0] == IF_RIGHT
    assert found.table["width"].isna().all()


def test_routes_under_a_pooled_budget():
    links = {"link": [*"abcd"], "from": [0, 1, 1, 2], "to": [1, 2, 2, 3], "quiet": [0, 1, 0, 0]}
    trips = [[*"abd"]] * 20 + [[*"acd"]] * 80
    tasks = ca.route_tasks(load_network(links), trips, "quiet", "quiet")
    fit = ca.fit_shared_reward(tasks, tasks.rewards, pooled_budgets={"quiet": 0.2})
    row = ca.rank_experiments(fit, tasks).table.iloc[0]
    share = fit.solve(tasks, pooled_budgets={}).expected_costs[0]
    assert row["settles"] == ALWAYS
    assert row["width"] == pytest.approx(3.92 / np.sqrt(100 * share * (1 - share)), rel=1e-3)


def test_what_cannot_be_answered_is_refused():
    cmdp, rewards = world()
    fit, data = ca.fit_shared_reward([exact(cmdp)], rewards), exact(cmdp)
    for options, words in [
        ({"candidates": cmdp}, "candidates must be a list"),
        ({"candidates": []}, "candidates has 0"),
        ({"candidates": [cmdp, bundled("PaperGrid")]}, "Candidate 1"),
        ({"episodes": 0}, "episodes is 0"),
        ({"steps": 1.5}, "steps is 1.5"),
    ]:
        with pytest.raises(ca.InputError, match=words):
            ca.rank_experiments(fit, data, **options)
    with pytest.raises(ca.InputError, match="other models"):
        ca.rank_experiments(fit, exact(cmdp.unconstrained()))
