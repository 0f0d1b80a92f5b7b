"""The likelihood estimator against general optimizers, differences and logistic regression."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import bundled, random_cmdp
from scipy.optimize import minimize

import cirl_agents as ca
from cirl_envs import CMDP

pytestmark = pytest.mark.filterwarnings("ignore:.*never to reach")

GRID = bundled("PaperGrid")
WEIGHTS = np.array([1.0, -0.5, 0.3])


def rollouts(cmdp, episodes, seed=0, regularizer=ca.Entropy(), max_steps=10):
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    return ca.collect(env, ca.solve(cmdp, regularizer), episodes, seed=seed, max_steps=max_steps)


def setting(seed, episodes=300, regularizer=ca.Entropy(), **shape):
    cmdp = random_cmdp(seed, awkward=seed % 2 == 1, **shape)
    features = np.random.default_rng(seed).normal(size=(*cmdp.allowed.shape, 3))
    features[..., 0], features[cmdp.terminal] = cmdp.reward, 0
    demos = rollouts(cmdp.replace(reward=features @ WEIGHTS), episodes, seed, regularizer)
    return cmdp, features, demos


def policy_at(cmdp, features, weights, regularizer=ca.Entropy()):
    return ca.solve(cmdp.replace(reward=features @ weights), regularizer).policy


def fit_of(cmdp, demos, features, regularizer=ca.Entropy(), **options):
    rewards = ca.LinearRewards(features, **options)
    return ca.fit_reward(cmdp, demos, rewards, regularizer, estimator="likelihood")


def one_state(counts):
    actions = np.repeat(np.arange(len(counts)), counts)
    return ca.Demonstrations.from_episodes([([0], [action]) for action in actions])


@pytest.mark.parametrize(
    ("seed", "regularizer", "options"),
    [
        (0, ca.Entropy(0.5), {}),
        (1, ca.Entropy(1.0), {"ridge": 0.05}),
        (2, ca.Entropy(1.0), {"bound": ca.L2Ball(0.5)}),
        (3, ca.KL(np.tile([0.2, 0.3, 0.5], (8, 1))), {"bound": ca.LinfBall(0.4)}),
    ],
)
@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")  # A tight bound spoils the fit.
def test_a_general_optimizer_finds_the_same_weights(seed, regularizer, options):
    cmdp, features, demos = setting(seed, regularizer=regularizer)
    fit = fit_of(cmdp, demos, features, regularizer, **options)

    def loss(weights):
        total = ca.log_likelihood(policy_at(cmdp, features, weights, regularizer), demos, cmdp=cmdp)
        return (
            options.get("ridge", 0) * weights @ weights / 2
            - total / (~cmdp.terminal[demos.states]).sum()
        )

    limits = {
        ca.L2Ball: {"constraints": {"type": "ineq", "fun": lambda w: 0.25 - w @ w}},
        ca.LinfBall: {"bounds": [(-0.4, 0.4)] * 3},
    }.get(type(options.get("bound")), {})
    best = minimize(loss, np.zeros(3), method="SLSQP", tol=1e-12, **limits)
    assert fit.multipliers.max() > 0.01
    assert fit.weights == pytest.approx(best.x, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(ca.log_likelihood(fit.policy, demos, cmdp=cmdp))
    assert fit.steps <= 15


def test_every_kind_of_error_against_differences_through_the_constraints():
    cmdp, features, demos = setting(1)
    fit = fit_of(cmdp, demos, features)
    logs = [
        [np.log(policy_at(cmdp, features, fit.weights + h * unit) + 1e-300) for h in (1e-5, -1e-5)]
        for unit in np.eye(3)
    ]
    scores = np.stack([(up - down) / 2e-5 for up, down in logs], axis=2)
    information = np.einsum(
        "ta,tad,tae->de", *(x[demos.states] for x in (fit.policy, scores, scores))
    )
    steps, inverse = scores[demos.states, demos.actions], np.linalg.inv(information)
    groups = np.arange(300) // 6
    sums = np.add.reduceat(steps, demos.offsets[:-1:6])
    expected = {
        "information": inverse,
        "outer-product": np.linalg.inv(steps.T @ steps),
        "clustered": inverse @ sums.T @ sums @ inverse * 50 / 49,
    }
    assert fit.multipliers.max() > 0.01
    assert fit.standard_errors == pytest.approx(np.sqrt(inverse.diagonal()), rel=1e-5)
    for method, covariance in expected.items():
        found = ca.uncertainty(fit, cmdp, demos, method=method, groups=groups)
        assert found.covariance == pytest.approx(covariance, rel=1e-4, abs=1e-8)
    resampled = ca.uncertainty(fit, cmdp, demos, method="bootstrap", replications=60)
    assert resampled.standard_errors == pytest.approx(fit.standard_errors, rel=0.35)
    assert (resampled.intervals[:, 0] < fit.weights).all()
    assert (fit.weights < resampled.intervals[:, 1]).all()


def test_one_state_is_logistic_regression():
    cmdp, demos = CMDP(np.ones((1, 2, 1)), [1], 0.9), one_state([30, 70])
    fit = fit_of(cmdp, demos, [[[0], [1]]])
    error = np.sqrt(1 / 30 + 1 / 70)
    found = ca.uncertainty(fit, cmdp, demos)
    assert found.intervals[0] == pytest.approx(np.log(7 / 3) + np.array([-1, 1]) * 1.959964 * error)
    assert not found.doubtful.any()
    for options, note in [({"bound": ca.L1Ball(1.0)}, "bound"), ({"ridge": 0.1}, "ridge")]:
        limited = ca.uncertainty(fit_of(cmdp, demos, [[[0], [1]]], **options), cmdp, demos)
        assert limited.doubtful.all()
        assert note in str(limited)
    with pytest.raises(ca.UnboundedError, match="ridge"):
        fit_of(cmdp, one_state([0, 100]), [[[0], [1]]])


def test_a_maximum_on_the_kink_of_a_budget():
    # Past the kink the budget holds action 2 at a half while action 1 gains on action 0, which the
    # log dislikes. Before it, the log wants more of action 2.
    costs = np.array([[[0], [0], [1.0]]])
    cmdp = CMDP(np.ones((1, 3, 1)), [1], 0.0, costs=costs, budgets=[0.5])
    features, demos = np.array([[[0], [1.0], [2.0]]]), one_state([15, 5, 80])
    with pytest.warns(ca.FitWarning, match="poorly"):
        fit = fit_of(cmdp, demos, features)
    assert fit.weights == pytest.approx([np.log((1 + np.sqrt(5)) / 2)], abs=1e-7)
    found = ca.uncertainty(fit, cmdp, demos)
    assert found.doubtful.all()
    assert "cost_0" in found.notes[0]


def test_an_expert_who_fears_a_hazard_more_than_its_budget_asks():
    reward = np.where(GRID.costs[:, 0, 1] > 0, -3.0, GRID.reward[:, 0])
    cmdp = GRID.replace(reward=reward, budgets=[np.inf, 0.1])
    assert ca.solve(cmdp, ca.Entropy()).multipliers[1] == 0
    features = np.stack([GRID.reward[:, 0], GRID.costs[:, 0, 1]], axis=1)
    fit = fit_of(cmdp, rollouts(cmdp, 2000, max_steps=20), features)
    assert fit.weights == pytest.approx([1, -3], abs=0.4)


def test_weights_that_are_not_identified_get_the_least_norm_and_no_interval():
    demos, features = rollouts(GRID, 300, max_steps=20), ca.ready_features(GRID, "cells")
    fit = fit_of(GRID, demos, features)
    weights = dict(zip(features.names, fit.weights, strict=True))
    assert (weights["a"], weights["b"], weights["G"] + weights["."]) == pytest.approx(
        (0, 0, 0), abs=1e-6
    )
    assert weights["G"] - weights["."] == pytest.approx(0.5, abs=0.06)
    assert np.isinf(fit.standard_errors).all()
    goal_and_hazard = np.stack([GRID.reward[:, 0], GRID.costs[:, 0, 0]], axis=1)
    found = ca.uncertainty(fit_of(GRID, demos, goal_and_hazard), GRID, demos)
    assert np.isfinite(found.intervals).tolist() == [[True, True], [False, False]]


def test_short_episodes_from_odd_starts_do_not_bias_it():
    expert, elsewhere = (
        ca.solve(GRID, ca.Entropy()),
        GRID.replace(initial=np.eye(36)[[4, 27]].mean(0)),
    )
    demos = ca.collect(
        gym.make("cirl/Tabular-v0", cmdp=elsewhere), expert, 10_000, seed=0, max_steps=2
    )
    fit = fit_of(GRID, demos, GRID.reward[:, :1])
    assert abs(fit.weights[0] - 1) < 3 * fit.standard_errors[0] < 0.1


def test_tasks_add_their_steps():
    made = [setting(seed, n_states=5 + seed, episodes=100) for seed in range(3)]
    tasks = [ca.Task(cmdp, demos, features) for cmdp, features, demos in made]
    fit = ca.fit_shared_reward(tasks, ca.LinearRewards(made[0][1]), estimator="likelihood")

    def total(weights):
        return sum(ca.log_likelihood(policy_at(c, f, weights), d, cmdp=c) for c, f, d in made)

    assert fit.log_likelihood == pytest.approx(total(fit.weights))
    assert fit.log_likelihood == pytest.approx(sum(task.log_likelihood for task in fit.tasks))
    slopes = [
        (total(fit.weights + step) - total(fit.weights - step)) / 2e-5 for step in 1e-5 * np.eye(3)
    ]
    assert slopes == pytest.approx([0, 0, 0], abs=1e-3)
    assert ca.uncertainty(fit, tasks).standard_errors == pytest.approx(fit.standard_errors)


def test_thousands_of_features_take_the_path_without_a_table(monkeypatch):
    demos, features = rollouts(GRID, 50, max_steps=20), ca.ready_features(GRID, "states")
    tabled = fit_of(GRID, demos, features, ridge=1e-2)
    monkeypatch.setattr("cirl_agents.solvers.descent.dual.DENSE_PARAMETERS", 10)
    monkeypatch.setattr("cirl_agents.solvers.descent.dual.FEW_COLUMNS", 10)
    implicit = fit_of(GRID, demos, features, ridge=1e-2)
    assert implicit.weights == pytest.approx(tabled.weights, abs=1e-5)
    assert implicit.standard_errors is None


def test_held_out_likelihood_in_closed_form():
    cmdp, demos = CMDP(np.ones((1, 2, 1)), [1], 0.9), one_state([3, 7])
    found = ca.cross_validate(cmdp, demos, ca.LinearRewards([[[0], [1]]]), folds=10)
    assert found.log_likelihood == pytest.approx(0.3 * np.log(2 / 9) + 0.7 * np.log(6 / 9))


def test_the_chosen_ridge_predicts_new_episodes_better_than_the_extremes():
    rewards = ca.LinearRewards(ca.ready_features(GRID, "state-actions"))
    demos, fresh = rollouts(GRID, 40), rollouts(GRID, 2000, seed=1)
    choice = ca.choose_ridge(GRID, demos, rewards, folds=3)
    chosen, weak, strong = (
        ca.log_likelihood(fit_of(GRID, demos, rewards.features, ridge=ridge).policy, fresh)
        for ridge in (choice.ridge, 1e-5, 10.0)
    )
    assert chosen > max(weak, strong)
    assert choice.rewards.ridge == choice.ridge


def test_mistakes_are_named():
    cmdp, features, demos = setting(0, episodes=30)
    fit = fit_of(cmdp, demos, features)
    with pytest.raises(ValueError, match="needs Entropy or KL"):
        fit_of(cmdp, demos, features, ca.Tsallis())
    with pytest.raises(ValueError, match="needs Demonstrations"):
        fit_of(cmdp, fit.occupancy, features)
    with pytest.raises(ValueError, match="other data"):
        ca.uncertainty(fit, cmdp, demos[:10])
    with pytest.raises(ca.InfeasibleError):
        fit_of(cmdp.replace(budgets=[-100, -100]), demos, features)
    banned = CMDP(np.ones((1, 2, 1)), [1], 0.5, costs=[[[0], [1]]], budgets=[0])
    with pytest.raises(ValueError, match="budget of zero"):
        fit_of(banned, one_state([3, 1]), [[[0], [1]]])
