"""A fit beside its log, and the test of fit."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse

import cirl_agents as ca
from cirl_agents.irl.agreement import verdict
from cirl_envs import CMDP

GRID = gym.make("cirl_envs:cirl/PaperGrid-v0").unwrapped.cmdp
WEIGHTS = np.array([3.0, -2.0])
ESTIMATORS = pytest.mark.parametrize("estimator", ["likelihood", "occupancy"])

pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.BudgetWarning")


def small_model(*, ends=False, states=8):
    rng = np.random.default_rng(0)
    features, terminal = rng.normal(size=(states, 3, 2)), (np.arange(states) == states - 1) & ends
    features[terminal] = 0
    moves = rng.dirichlet(np.full(states, 0.5), (states, 3))
    costs = {"costs": rng.random((states, 1)), "budgets": [np.inf]}
    start = ~terminal / np.sum(~terminal)
    return CMDP(moves, start, 0.8, reward=features @ WEIGHTS, terminal=terminal, **costs), features


def log_of(cmdp, episodes, steps=40, seed=0, random=0.0, regularizer=ca.Entropy()):
    with warnings.catch_warnings(action="ignore", category=ca.ModelWarning):
        best = ca.solve(cmdp, regularizer).policy
    policy = (1 - random) * best + random * cmdp.allowed / cmdp.allowed.sum(axis=1, keepdims=True)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=steps)
    return ca.collect(env, policy, episodes, seed=seed)


def cut(demos, limits):
    episodes = [(x.states[:n], x.actions[:n]) for x, n in zip(demos, limits, strict=True)]
    ended = demos.terminated & (demos.lengths <= limits)
    return ca.Demonstrations.from_episodes(episodes, terminated=ended)


def most_likely(cmdp, demos, features, **limits):
    return ca.fit_reward(cmdp, demos, ca.LinearRewards(features, **limits), estimator="likelihood")


def quietly(call, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ca.CirlWarning):
        return call(*arguments, **options)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_table_matches_a_loop_over_the_episodes(ends, form):
    cmdp, features = small_model(ends=ends)
    limits = np.full(60, 4) if ends else np.random.default_rng(0).integers(1, 9, 60)
    demos = cut(log_of(cmdp.replace(initial=np.eye(8)[2] / 2 + np.eye(8)[5] / 2), 60), limits)
    fit = most_likely(
        cmdp, demos, form(features.reshape(-1, 2)) if form != np.asarray else features
    )
    live = np.broadcast_to(~cmdp.terminal[:, None, None], (8, 3, 1))
    table = np.concatenate([cmdp.costs, features, live], axis=2)
    chain = np.einsum("sa,sat->st", fit.policy, cmdp.transitions.toarray().reshape(8, 3, 8))
    each_step, logged, fitted = np.einsum("sa,san->sn", fit.policy, table), [], []
    discounts = np.array([0.8, 0.8, 0.8, 1]) ** np.arange(9)[:, None]
    for (states, actions), limit in zip(demos, limits, strict=True):
        logged.append((discounts[: len(states)] * table[states, actions]).sum(axis=0))
        path = [np.linalg.matrix_power(chain, time)[states[0]] for time in range(limit)]
        fitted.append((discounts[:limit] * (path @ each_step)).sum(axis=0))
    found = fit.agreement
    assert found.names == ("cost/cost_0", "feature/feature_0", "feature/feature_1", "steps")
    assert found.logged == pytest.approx(np.mean(logged, axis=0))
    assert found.errors == pytest.approx(np.std(logged, axis=0, ddof=1) / np.sqrt(60))
    assert found.fitted == pytest.approx(np.mean(fitted, axis=0))
    assert str(pickle.loads(pickle.dumps(fit)).agreement).endswith("The test of fit passes.")


def test_episodes_that_end_before_their_cut_do_not_shorten_the_fitted_ones():
    cmdp, features = small_model(ends=True)
    demos = cut(log_of(cmdp, 3000), np.random.default_rng(0).integers(1, 30, 3000))
    found = most_likely(cmdp, demos, features).agreement
    assert 0.3 < demos.terminated.mean() < 0.9
    assert (np.abs(found.logged - found.fitted) < 3 * found.errors).all()


def test_a_very_long_episode_is_simulated_to_the_same_effect():
    cmdp, features = small_model()
    short, long = log_of(cmdp, 400), log_of(cmdp, 1, steps=70_000, seed=1)
    demos = ca.Demonstrations.from_episodes([*short, *long])
    exact, drawn = (most_likely(cmdp, x, features).agreement for x in (short, demos))
    assert drawn.fitted[-1] == pytest.approx(demos.lengths.mean())
    assert (np.abs(drawn.fitted - exact.fitted)[:-1] < 3 * exact.errors[:-1]).all()


@ESTIMATORS
def test_an_expert_far_over_a_budget_is_told_which(estimator):
    demos = log_of(GRID.replace(budgets={"lower": 0.06}), 300, steps=70)
    rewards = ca.LinearRewards(ca.ready_features(GRID, "contrasts"), bound=ca.L1Ball(1.0))
    with pytest.warns(ca.FitWarning, match="the cost 'lower' is") as caught:
        fit = ca.fit_reward(GRID, demos, rewards, estimator=estimator)
    assert fit.agreement.rejected
    assert "'upper'" not in fit.doubts[0]
    assert caught.pop(ca.FitWarning).message.remedies[0].arguments == {"budgets": ...}


@pytest.mark.parametrize(
    ("estimator", "regularizer", "estimated"),
    [
        ("likelihood", ca.Entropy(), False),
        ("likelihood", ca.Entropy(), True),
        ("occupancy", ca.Entropy(), False),
        ("occupancy", ca.Tsallis(), False),
    ],
)
def test_random_actions_fail_and_the_same_expert_passes_without(estimator, regularizer, estimated):
    cmdp, features = small_model()
    rewards = ca.LinearRewards(features, bound=ca.L2Ball(10.0))

    def rejected(seed, random):
        model, demos = cmdp, log_of(cmdp, 300, seed=seed, random=random, regularizer=regularizer)
        model = ca.estimate_model(demos, 0.8).cmdp if estimated else model
        fit = quietly(ca.fit_reward, model, demos, rewards, regularizer, estimator=estimator)
        assert bool(fit.doubts) == fit.agreement.rejected
        return fit.agreement.rejected

    assert all(rejected(seed, 0.3) for seed in range(3))
    assert sum(rejected(seed, 0.0) for seed in range(8)) <= 1


def test_wrong_dynamics_show_in_the_sums():
    """The moves do not depend on the action, so the choices alone cannot show that they are off."""
    cmdp, features = small_model()
    stated, true = (np.broadcast_to(x, (8, 3, 8)) for x in (cmdp.initial, np.arange(8) / 28))
    demos = log_of(cmdp.replace(transitions=true), 300)
    with pytest.warns(ca.FitWarning, match="in the log and"):
        most_likely(cmdp.replace(transitions=stated), demos, features)


def test_a_log_that_stops_at_some_state_is_not_blamed_for_it():
    cmdp, features = small_model()
    whole = log_of(cmdp, 1000)
    limits = np.array([np.append(x.states == 3, True).argmax() + 1 for x in whole])
    assert not most_likely(cmdp, cut(whole, limits), features).doubts


@ESTIMATORS
@pytest.mark.parametrize("episodes", [1, 2])
def test_one_or_two_episodes_raise_no_alarm(estimator, episodes):
    rewards = ca.LinearRewards(ca.ready_features(GRID, "contrasts"), bound=ca.L1Ball(1.0))
    for seed in range(3):
        demos = log_of(GRID, episodes, steps=70, seed=seed)
        found = quietly(ca.fit_reward, GRID, demos, rewards, estimator=estimator).agreement
        assert not found.rejected
        assert np.isfinite([*found.logged, *found.fitted, found.p_value]).all()
        assert (np.isinf if episodes == 1 else np.isfinite)(found.errors).all()


def test_the_outcome_does_not_depend_on_how_the_problem_is_written():
    cmdp, features = small_model()
    allowed = np.arange(24).reshape(8, 3) != 4
    cmdp = cmdp.replace(allowed=allowed, costs=np.array(cmdp.costs))
    demos = log_of(cmdp, 30, random=0.12)
    plain = quietly(most_likely, cmdp, demos, features).agreement
    assert 1e-12 < plain.p_value < 0.02

    def rewritten(table, unit):
        return np.where(allowed[..., None], (table + 100) * unit, 50 * unit)

    order = np.random.default_rng(0).permutation(8)
    moves = cmdp.transitions.toarray().reshape(8, 3, 8)[order][..., order]
    costs = np.where(allowed[..., None], rewritten(cmdp.costs, 1e-9), 1e12)[order]
    other = CMDP(moves, cmdp.initial, 0.8, costs=costs, budgets=[np.inf], allowed=allowed[order])
    renamed = ca.Demonstrations(np.argsort(order)[demos.states], demos.actions, demos.offsets)
    moved = quietly(most_likely, other, renamed, rewritten(features, 1e6)[order]).agreement
    units = np.array([1e-9, 1e6, 1e6, 1])
    assert moved.p_value == pytest.approx(plain.p_value, rel=0.01)
    assert moved.errors / units == pytest.approx(plain.errors)
    gaps = (moved.logged - moved.fitted) / units
    assert gaps == pytest.approx(plain.logged - plain.fitted, abs=1e-4)


def test_tasks_that_each_pass_can_fail_together():
    cmdp, features = small_model()
    logs = [log_of(cmdp, 2, seed=seed, random=0.2) for seed in range(25)]
    tasks, rewards = [ca.Task(cmdp, demos) for demos in logs], ca.LinearRewards(features)
    with pytest.warns(ca.FitWarning, match="over all the tasks"):
        fit = ca.fit_shared_reward(tasks, rewards, estimator="likelihood")
    assert not any(task.agreement.rejected for task in fit.tasks)
    joined = ca.Demonstrations.from_episodes([episode for demos in logs for episode in demos])
    single = quietly(most_likely, cmdp, joined, features).agreement
    assert fit.agreement.episodes == 50
    assert fit.agreement.logged == pytest.approx(single.logged)
    assert fit.agreement.fitted == pytest.approx(single.fitted, rel=1e-4)


def test_only_a_log_has_an_agreement():
    cmdp, features = small_model()
    exact, rewards = ca.solve(cmdp, ca.Entropy()).occupancy, ca.LinearRewards(features)
    fit = ca.fit_shared_reward([ca.Task(cmdp, exact), ca.Task(cmdp, log_of(cmdp, 50))], rewards)
    assert fit.tasks[0].agreement is None
    assert fit.agreement.logged == pytest.approx(fit.tasks[1].agreement.logged)


@pytest.mark.parametrize("count", [1, 6])
def test_a_missing_feature_shows_where_a_second_fit_is_slow(count, monkeypatch):
    monkeypatch.setattr(verdict, "STAND_IN_ENTRIES", 0)
    monkeypatch.setattr(verdict, "regret_p_value", lambda *_: 1.0)
    cmdp, features = small_model()
    tasks = [ca.Task(cmdp, log_of(cmdp, 120 // count, 80, seed)) for seed in range(count)]
    for kept, rejected in ((features, False), (features[..., 1:], True)):
        fit = quietly(ca.fit_shared_reward, tasks, ca.LinearRewards(kept))
        assert fit.agreement.rejected == rejected
