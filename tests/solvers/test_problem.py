"""What the problem can state beyond one model's budgets: pooled ones, and limits on weights."""

import re
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize

import cirl_agents as ca
from cirl_agents.irl.estimators.likelihood.scoring import fisher_scoring
from cirl_agents.irl.estimators.occupancy import aimed_at
from cirl_agents.irl.tasks import problem_of
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.region import Region
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP

S, A, SHARES = 6, 3, (0.25, 0.75)


def models(seed, budget=None):
    """Two tasks on one set of transitions, which end in different states."""
    rng = np.random.default_rng(seed)
    first = CMDP(
        rng.dirichlet(np.ones(S), (S, A)),
        np.full(S, 1 / S),
        0.8,
        reward=rng.normal(size=S),
        costs=rng.random((S, 1)),
        budgets=[np.inf],
        terminal=np.arange(S) == 0,
        constraint_names=["toll"],
    )
    both = [first, first.replace(terminal=np.arange(S) == 1)]
    if budget is None:
        spent = [
            [ca.solve(x, ca.Entropy(0.1)).expected_costs[0] for x in both],
            [-ca.solve(x.replace(reward=-x.given_costs[:, 0]), None).objective for x in both],
        ]
        budget = np.mean(np.dot(spent, SHARES))
    return [model.replace(budgets=[budget]) for model in both]


def pooled(both, regularizer):
    terms = [TaskTerm.of(x, x.reward, share=share) for x, share in zip(both, SHARES, strict=True)]
    return Problem.of(terms, regularizer, ["toll"])


def last(iterate, steps, converged):
    return iterate


@pytest.mark.filterwarnings("ignore::cirl_agents.ModelWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("solver", "weight", "error"),
    [(ca.LP(), 0, 1e-6), (ca.Newton(), 0.1, 1e-6), (ca.NPG(), 0.1, 1e-6), (ca.NPG(), 0, 0.05)],
)
def test_a_pooled_budget_limits_the_mean_cost_at_one_price(seed, solver, weight, error):
    both = models(seed)
    problem = pooled(both, ca.Entropy(weight) if weight else None)
    found = solver._run(problem, last)
    objective, cost, rules = 0, 0, []
    for model, share in zip(both, SHARES, strict=True):
        visits = cp.Variable((S, A), nonneg=True)
        inflow = cp.vec(visits, order="C") @ model.transitions.toarray()
        rules.append(cp.sum(visits, axis=1) == model.initial + 0.8 * inflow)
        live = visits[np.flatnonzero(~model.terminal)]
        entropy = -cp.sum(cp.rel_entr(live, live @ np.ones((A, A))))
        objective += share * (cp.sum(cp.multiply(model.reward, visits)) + weight * entropy)
        cost += share * cp.sum(cp.multiply(model.costs[..., 0], visits))
    rules.append(cost <= both[0].budgets[0])
    best = cp.Problem(cp.Maximize(objective), rules).solve(cp.CLARABEL)
    results = [problem.describe(found, task) for task in range(2)]
    assert np.dot([x["objective"] for x in results], SHARES) == pytest.approx(best, abs=error)
    assert results[0]["multipliers"] == results[1]["multipliers"] > 0
    assert found.parameters == pytest.approx([rules[-1].dual_value], abs=1e3 * error)


def test_a_pooled_budget_that_cannot_be_met_gives_the_least_mean_cost():
    both = models(0, budget=0.01)
    free = [x.unconstrained().replace(reward=-x.given_costs[:, 0]) for x in both]
    least = np.dot([-ca.solve(model, None).objective for model in free], SHARES)
    with pytest.raises(ca.InfeasibleError) as caught:
        ca.Newton()._run(pooled(both, ca.Entropy()), last)
    assert caught.value.nearest_budgets == pytest.approx([least], rel=1e-6)


@pytest.mark.filterwarnings("ignore::cirl_agents.ModelWarning")
def test_the_likelihood_follows_a_pooled_price():
    both, entropy = models(1), ca.Entropy(0.1)
    truth = ca.Newton()._run(pooled(both, entropy), last)
    pairs = zip(both, SHARES, strict=True)
    terms = [TaskTerm.of(x, None, x.given_reward[:, None], share=share) for x, share in pairs]
    counts = [100 * x * ~m.terminal[:, None] for x, m in zip(truth.policies, both, strict=True)]
    found = fisher_scoring(Problem.of(terms, entropy, ["toll"]), counts, last)
    assert found.parameters == pytest.approx([1, *truth.parameters], abs=1e-4)


BALLS = [None, ca.L1Ball(0.8), ca.L2Ball(0.6), ca.LinfBall(0.4)]
LIMITS = np.array([[0, np.inf], [-np.inf, 0], [-0.2, 0.3], [-np.inf, np.inf]])


@pytest.mark.parametrize("ball", BALLS)
def test_the_nearest_point_within_limits_and_a_ball(ball):
    for point in np.random.default_rng(0).normal(size=(8, 4)):
        nearest = cp.Variable(4)
        rules = [nearest >= LIMITS[:, 0].clip(-9), nearest <= LIMITS[:, 1].clip(max=9)]
        rules += [cp.norm(nearest, ball.order) <= ball.radius] if ball else []
        cp.Problem(cp.Minimize(cp.sum_squares(nearest - point)), rules).solve(cp.CLARABEL)
        assert Region(*LIMITS.T, 4, ball, np.ones(4)).project(point) == pytest.approx(
            nearest.value, abs=1e-4
        )


@pytest.mark.filterwarnings("ignore::cirl_agents.ModelWarning")
@pytest.mark.parametrize("ball", BALLS)
@pytest.mark.parametrize("seed", range(3))
def test_a_fit_within_limits_is_the_least_suboptimal(seed, ball):
    rng, entropy = np.random.default_rng(seed), ca.Entropy()
    model = models(seed, np.inf)[0].replace(terminal=None)
    features = rng.normal(size=(S, A, 4))
    expert = ca.solve(model.replace(reward=features @ rng.normal(size=4)), entropy).occupancy
    tasks = [ca.Task(model, expert)]
    problem, _ = aimed_at(problem_of(tasks, ca.LinearRewards(features, bound=ball), entropy), tasks)
    weights = ca.Newton()._run(replace(problem, limits=LIMITS), last).parameters

    def gap(w):
        best = ca.solve(model.replace(reward=features @ w), entropy)
        slope = np.einsum("sa,sad->d", best.occupancy - expert, features)
        return 0.2 * best.objective - np.vdot(expert, features @ w), slope

    rules = {"type": "ineq", "fun": lambda w: ball.radius - ball.norm(w)} if ball else ()
    other = minimize(gap, np.zeros(4), jac=True, bounds=LIMITS, constraints=rules, method="SLSQP")
    assert (weights == weights.clip(*LIMITS.T)).all()
    assert not ball or ball.norm(weights) <= ball.radius * (1 + 1e-9)
    assert gap(weights)[0] <= gap(problem.region.project(other.x))[0] + 1e-8


def test_the_problem_cannot_be_changed():
    problem = pooled(models(0, budget=1.0), None)
    for owner, name in (
        (problem, "ridge"),
        (problem.terms[0], "share"),
        (problem.budgets[0], "limit"),
    ):
        with pytest.raises(FrozenInstanceError):
            setattr(owner, name, 1.0)


def test_one_module_knows_the_scale_of_an_occupancy():
    root = Path(ca.__file__).parent
    scaled = re.compile(r"\b1 - [\w.]*discount\b(?!\*\*)")
    assert [x.name for x in root.rglob("*.py") if scaled.search(x.read_text("utf-8"))] == [
        "units.py"
    ]
