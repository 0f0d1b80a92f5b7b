"""Budgets on the mean over several tasks, and scoring many tasks."""

import numpy as np
import pytest
from episodic import convex, ending_model, simulate

import cirl_agents as ca
from cirl_agents.solvers.descent import dual

TRUTH = np.array([-2.0, 1.0, -0.7])
EPISODES = (300, 900, 600)
KINDS = [{}, {"horizon": 4}, {"discount": 0.8}]


@pytest.fixture(scope="module")
def world():
    """Tasks of three kinds, whose experts share one budget; that budget; and their plan."""
    features = np.random.default_rng(0).normal(size=(9, 3, 3)) * 0.4 + [1, 0, 0]
    features[-2:] = 0
    models = [ending_model(seed, **kind).unconstrained() for seed, kind in enumerate(KINDS)]
    models = [cmdp.replace(reward=features @ TRUTH) for cmdp in models]
    free = [ca.solve(cmdp, ca.Entropy(1.0)).expected_costs[0] for cmdp in models]
    budget = 0.8 * np.average(free, weights=EPISODES)
    best, _, price = convex([cmdp.replace(budgets=[budget]) for cmdp in models], episodes=EPISODES)
    tasks = []
    for cmdp, count in zip(models, EPISODES, strict=True):
        priced = cmdp.replace(reward=cmdp.reward - price * cmdp.costs[..., 0])
        policy = ca.solve(priced, ca.Entropy(1.0)).policy
        tasks.append(ca.Task(cmdp, simulate(cmdp, policy, count, seed=count)))
    return tasks, ca.LinearRewards(features), {"cost_0": budget}, (best, price)


@pytest.fixture(scope="module")
def fit(world):
    tasks, rewards, pooled, _ = world
    return ca.fit_shared_reward(tasks, rewards, estimator="likelihood", pooled_budgets=pooled)


class Fixed:
    def estimate(self, tasks, rewards, regularizer, **options):
        return ca.Estimate(TRUTH)


@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
def test_a_plan_is_that_of_cvxpy(world):
    tasks, rewards, pooled, (best, price) = world
    true = ca.fit_shared_reward(tasks, rewards, estimator=Fixed())
    plan = true.solve(tasks, pooled_budgets=pooled)
    assert (plan.objective, plan.multipliers[0]) == pytest.approx((best, price), rel=1e-3)
    spent = [own.expected_costs[0] for own in plan.tasks]
    assert plan.expected_costs[0] == pytest.approx(pooled["cost_0"])
    assert np.average(spent, weights=EPISODES) == pytest.approx(pooled["cost_0"])
    assert max(spent) > pooled["cost_0"]
    with pytest.raises(ca.InfeasibleError, match="pooled budgets") as caught:
        true.solve(tasks, pooled_budgets={"cost_0": 0.01})
    least = {"cost_0": caught.value.nearest_budgets[0] * 1.001}
    assert true.solve(tasks, pooled_budgets=least).converged
    with pytest.raises(ca.InputError, match="given no pooled budgets"):
        ca.fit_shared_reward(tasks, rewards, estimator=Fixed(), pooled_budgets=pooled)


def test_a_fit_has_one_price(world, fit):
    tasks, rewards, pooled, (_, price) = world
    assert (np.abs(fit.weights - TRUTH) < 3 * fit.standard_errors).all()
    assert {own.multipliers[0] for own in fit.tasks} == {fit.multipliers[0]}
    assert fit.multipliers[0] == pytest.approx(price, rel=0.15)
    assert fit.expected_costs[0] == pytest.approx(pooled["cost_0"])
    assert fit.score(tasks) == pytest.approx(fit.log_likelihood)
    assert fit.score(tasks[1:2]) == pytest.approx(fit.tasks[1].log_likelihood)
    assert fit.solve(tasks).multipliers == pytest.approx(fit.multipliers)
    assert fit.solve(tasks, pooled_budgets={}).expected_costs > 1.1 * fit.expected_costs
    bars = ca.uncertainty(fit, tasks, method="clustered")
    assert bars.standard_errors == pytest.approx(fit.standard_errors, rel=0.2)
    with pytest.warns(ca.BudgetWarning, match="break the pooled budget"):
        ca.fit_shared_reward(
            tasks,
            rewards,
            pooled_budgets={"cost_0": 0.9 * pooled["cost_0"]},
            max_steps=0,
            strict=False,
        )


def test_verdicts_know_of_the_one_price(world):
    tasks, rewards, pooled, _ = world
    # Each task's own price would absorb a weight on its cost. One price absorbs only their sum.
    own = [
        np.dstack([rewards.features, x.cmdp.costs * (np.arange(3) == i)])
        for i, x in enumerate(tasks)
    ]
    tasks = [ca.Task(task.cmdp, task.expert, x) for task, x in zip(tasks, own, strict=True)]
    mimic = ca.LinearRewards(own[0])
    fit = ca.fit_shared_reward(tasks, mimic, estimator="likelihood", pooled_budgets=pooled)
    verdict = ca.identifiability(tasks, mimic, expert=fit)
    assert verdict.active_constraints == ("cost_0",)
    assert np.abs(verdict.directions) == pytest.approx(
        np.array([[0, 0, 0, 1, 1, 1]]) / 3**0.5, abs=1e-6
    )
    assert np.isinf(fit.standard_errors).tolist() == [False] * 3 + [True] * 3
    moved = ca.transferability(tasks, tasks[0].cmdp, mimic, expert=fit, features=own[0])
    assert moved.transfers is False


def test_a_wrong_budget_shows_over_many_small_tasks(world):
    tasks, rewards, _, _ = world
    demos = tasks[1].expert
    small = [ca.Task(tasks[1].cmdp, demos[first : first + 15]) for first in range(0, 900, 15)]
    spent = np.mean(tasks[1].cmdp.costs[demos.states, demos.actions]) * demos.lengths.mean()
    with pytest.warns(ca.FitWarning, match="over all the tasks, the cost 'cost_0'.*pooled_budgets"):
        ca.fit_shared_reward(
            small, rewards, estimator="likelihood", pooled_budgets={"cost_0": 0.85 * spent}
        )


def test_whole_tasks_are_held_out(world):
    tasks, rewards, pooled, _ = world
    options = {"estimator": "likelihood", "pooled_budgets": pooled}
    tasks = [ca.Task(task.cmdp, task.expert[:150]) for task in tasks]
    found = ca.cross_validate(tasks, rewards, hold_out="tasks", folds=3)
    with pytest.warns(ca.FitWarning):
        fits = [
            ca.fit_shared_reward(tasks[:i] + tasks[i + 1 :], rewards, estimator="likelihood")
            for i in range(3)
        ]
    total = sum(fit.score([task]) for fit, task in zip(fits, tasks, strict=True))
    assert found.log_likelihood * found.steps == pytest.approx(total)
    best = ca.choose_ridge(tasks, rewards, ca.Entropy(1.0), ridges=[1, 1e-4], folds=2, **options)
    assert best.ridge == 1e-4
    assert best.scores[1] == ca.cross_validate(tasks, rewards=best.rewards, folds=2, **options)
    with pytest.raises(ca.InputError, match="from 2 to the 3 tasks"):
        ca.cross_validate(tasks, rewards, hold_out="tasks")


def test_progress_covers_every_task(world):
    tasks, rewards, pooled, _ = world
    seen = []
    fit = ca.fit_shared_reward(
        tasks, rewards, estimator="likelihood", pooled_budgets=pooled, callback=seen.append
    )
    assert [x.objective for x in seen[-1].tasks] == pytest.approx([x.objective for x in fit.tasks])


def test_error_bars_with_more_multipliers_than_a_dense_table_takes(world, monkeypatch):
    _, rewards, _, _ = world
    tasks = []
    for seed in range(12):
        cmdp = ending_model(seed, discount=0.8).replace(reward=rewards.features @ TRUTH)
        tasks.append(
            ca.Task(cmdp, simulate(cmdp, ca.solve(cmdp, ca.Entropy(1.0)).policy, 60, seed))
        )
    dense = ca.fit_shared_reward(tasks, rewards, estimator="likelihood")
    monkeypatch.setattr(dual, "DENSE_PARAMETERS", 10)
    fit = ca.fit_shared_reward(tasks, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx(dense.weights, abs=1e-5)
    assert fit.standard_errors == pytest.approx(dense.standard_errors, rel=1e-4)
    assert ca.uncertainty(fit, tasks).standard_errors == pytest.approx(
        fit.standard_errors, rel=1e-4
    )


@pytest.mark.parametrize(
    ("pooled", "text"),
    [
        ({"toll": 1}, "Task 0: pooled_budgets has 'toll'.*'cost_0'"),
        ([0.4], "must map names"),
        ({"cost_0": np.nan}, "NaN"),
    ],
)
def test_bad_pooled_budgets(world, pooled, text):
    with pytest.raises(ca.InputError, match=text):
        ca.fit_shared_reward(*world[:2], pooled_budgets=pooled)
