"""Fits in which the budgets are estimated."""

import numpy as np
import pytest
from oracles import bundled
from scipy.optimize import minimize
from worlds import KINDS, TRUTH, log_of, world

import cirl_agents as ca


@pytest.mark.parametrize("kind", KINDS)
def test_an_exact_expert_gives_its_weights_and_its_budget(kind):
    cmdp, rewards = world(kind)
    expert, heard = ca.solve(cmdp, ca.Entropy()), []
    wrong = cmdp.replace(budgets=[1e-3])
    fit = ca.fit_reward(wrong, expert.occupancy, rewards, budgets="estimate", callback=heard.append)
    assert fit.weights == pytest.approx(TRUTH, abs=1e-5)
    assert fit.budgets == pytest.approx(cmdp.budgets)
    for result in (fit, heard[-1]):
        assert result.multipliers == pytest.approx(expert.multipliers, abs=1e-5)
        assert result.objective == pytest.approx(expert.objective, abs=1e-4)
    assert fit.values == pytest.approx(expert.values, abs=1e-4)
    assert ca.identifiability(wrong, rewards, expert=fit).active_constraints == ("wear",)

    free = ca.solve(cmdp.unconstrained(), ca.Entropy()).occupancy
    fit = ca.fit_reward(cmdp, free, rewards, budgets={"wear": "estimate"})
    assert fit.weights == pytest.approx(TRUTH, abs=1e-5)
    assert (fit.budgets, fit.multipliers) == ([np.inf], [0])


@pytest.mark.parametrize("ridge", [0.0, 0.01])
@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")
def test_the_likelihood_has_free_prices_that_no_ridge_shrinks(ridge):
    cmdp, rewards = world()
    demos, free = log_of(cmdp, 100), cmdp.unconstrained()
    rewards = ca.LinearRewards(rewards.features, ridge=ridge)
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood", budgets="estimate")

    def plan(x):
        reward = rewards.features @ x[:3] - cmdp.costs @ x[3:]
        return ca.solve(free.replace(reward=reward), ca.Entropy())

    def loss(x):
        return ridge * x[:3] @ x[:3] / 2 - ca.log_likelihood(plan(x), demos) / len(demos.states)

    best = minimize(loss, np.zeros(4), jac="3-point", tol=1e-9).x
    assert [*fit.weights, *fit.multipliers] == pytest.approx(best, abs=1e-4)
    assert fit.budgets == pytest.approx(plan(best).expected_costs, rel=1e-4)
    again = fit.solve(cmdp.replace(budgets=fit.budgets))
    assert again.policy == pytest.approx(fit.policy, abs=1e-7)


@pytest.mark.parametrize("bound", [ca.L1Ball(1.0), ca.L2Ball(1.0), ca.LinfBall(0.2)])
def test_a_bound_holds_the_weights_and_not_the_price(bound):
    cmdp, rewards = world(share=0.1)
    expert, bounded = ca.solve(cmdp, ca.Entropy()), ca.LinearRewards(rewards.features, bound=bound)
    fit = ca.fit_reward(cmdp, expert.occupancy, bounded, budgets="estimate")
    stated = ca.fit_reward(cmdp, expert.occupancy, bounded)
    assert fit.at_bound
    assert fit.multipliers[0] > 1
    assert fit.weights == pytest.approx(stated.weights, abs=1e-6)


def test_a_loose_guess_gives_a_wrong_weight_and_an_estimate_a_one_sided_range():
    cmdp, rewards = world(mimic=True)
    demos, loose = log_of(cmdp, 300), cmdp.replace(budgets=1.5 * cmdp.budgets)
    guessed = ca.fit_reward(loose, demos, rewards, estimator="likelihood")
    weight, error = guessed.weights[3], guessed.standard_errors[3]
    assert weight < -5 * error
    fit = ca.fit_reward(loose, demos, rewards, estimator="likelihood", budgets="estimate")
    assert fit.weights[3] == pytest.approx(0, abs=1e-5)
    assert fit.multipliers == pytest.approx([-weight], abs=1e-5)
    bars = ca.uncertainty(fit, loose, demos)
    assert bars.intervals[3] == pytest.approx([weight - 1.96 * error, np.inf], abs=1e-3)
    assert bars.standard_errors == pytest.approx([*guessed.standard_errors[:3], np.inf], rel=1e-4)
    assert bars.contrast({"wear": -2}).high == pytest.approx(-2 * bars.intervals[3, 0])
    report = ca.identifiability(loose, rewards, expert=fit)
    assert report.weight_ranges[3] == pytest.approx([weight, np.inf], abs=1e-4)


def test_some_budgets_are_stated_and_some_estimated():
    cmdp = bundled("PaperGrid")
    expert = ca.solve(cmdp, ca.Entropy())
    goal = ca.LinearRewards(cmdp.reward[:, :1] > 0)
    for budgets in ({"upper": "estimate", "lower": 0.02}, ["estimate", 0.02]):
        fit = ca.fit_reward(cmdp.unconstrained(), expert.occupancy, goal, budgets=budgets)
        assert fit.budgets == pytest.approx([0.02, 0.02])
        assert fit.multipliers == pytest.approx(expert.multipliers, rel=1e-5)
    for budgets, words in [
        ({"uper": 1}, "budgets has 'uper'"),
        ("guess", "budgets is 'guess'"),
        ([1.0], "in a list or by name"),
        ({"upper": "guess"}, "budgets"),
    ]:
        with pytest.raises(ca.InputError, match=words):
            ca.fit_reward(cmdp, expert.occupancy, goal, budgets=budgets)


def test_each_task_has_its_own_budget_unless_it_is_pooled():
    (first, rewards), (second, others) = world(), world(seed=1, share=0.3)
    models = [(first, rewards.features), (second, others.features)]
    tasks = [ca.Task(m, ca.solve(m, ca.Entropy()).occupancy, f) for m, f in models]
    fit = ca.fit_shared_reward(tasks, rewards, budgets="estimate")
    assert fit.weights == pytest.approx(TRUTH, abs=1e-5)
    assert [x.budgets[0] for x in fit.tasks] == pytest.approx([*first.budgets, *second.budgets])

    mean = float(first.budgets[0] + second.budgets[0]) / 2
    plan = fit.solve(tasks, pooled_budgets={"wear": mean})
    tasks = [ca.Task(m, x.occupancy, f) for (m, f), x in zip(models, plan.tasks, strict=True)]
    fit = ca.fit_shared_reward(tasks, rewards, pooled_budgets={"wear": "estimate"})
    assert fit.pooled_budgets == pytest.approx({"wear": mean})
    assert fit.multipliers == pytest.approx(plan.multipliers, abs=1e-5)
    assert ca.identifiability(tasks, rewards, expert=fit).identified


def test_a_cost_that_is_never_risked_has_a_budget_of_zero():
    cmdp, rewards = world()
    costs = np.zeros((9, 3, 1))
    costs[:4, 0] = 1
    cmdp = cmdp.replace(costs=costs, budgets=[0])
    demos, free = log_of(cmdp, 100), cmdp.unconstrained()
    with pytest.warns(ca.FitWarning, match="never risks 'wear'"):
        fit = ca.fit_reward(free, demos, rewards, estimator="likelihood", budgets="estimate")
    assert (fit.budgets, fit.multipliers) == ([0], [np.inf])
    stated = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert fit.weights == pytest.approx(stated.weights)
    assert ca.uncertainty(fit, free, demos).standard_errors == pytest.approx(stated.standard_errors)
    assert ca.identifiability(free, rewards, expert=fit).identified
