"""A regularizer, an estimator and a reward class, each written against the public names alone."""

from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize

import cirl_agents as ca

ENV = gym.make("cirl_envs:cirl/PaperGrid-v0")
GRID = ENV.unwrapped.cmdp
TRUTH = np.array([1.0, -0.5])


class Quartic:
    """f(μ) = Σ μ⁴."""

    def value(self, occupancy):
        return float((occupancy**4).sum())

    def gradient(self, occupancy):
        return 4 * occupancy**3


@dataclass
class Compass:
    """Rewards for being to the south and to the east, on a map of any size."""

    names = ("south", "east")
    bound: ca.L1Ball | None = None
    ridge: float = 0.0

    def features_in(self, cmdp):
        shape = cmdp.layout.kinds.shape
        return np.indices(shape).reshape(2, -1).T / np.subtract(shape, 1)


class NearestPolicy:
    """The weights whose optimal policy is nearest to the logged choices in squared error."""

    def refusal(self, regularizer, solver):
        return "needs a regularizer" if regularizer is None else None

    def estimate(self, tasks, rewards, regularizer, **options):
        def loss(weights):
            total = 0.0
            for task in tasks:
                model = task.cmdp.replace(reward=rewards.features_in(task.cmdp) @ weights)
                policy = ca.solve(model, regularizer).policy[task.expert.states]
                total += ((policy - np.eye(model.n_actions)[task.expert.actions]) ** 2).mean()
            return total

        found = minimize(loss, np.ones(len(rewards.names)), method="Nelder-Mead", tol=1e-3)
        return ca.Estimate(found.x, converged=found.success, steps=found.nit)


@pytest.fixture(scope="module")
def model():
    return GRID.replace(reward=Compass().features_in(GRID) @ TRUTH)


@pytest.fixture(scope="module")
def demos(model):
    return ca.collect(ENV, ca.solve(model, ca.Entropy()), 300, seed=0)


def test_a_regularizer_plans_and_fits(model):
    import cvxpy as cp

    expert = ca.solve(model, Quartic())
    mass = cp.Variable(model.allowed.size, nonneg=True)
    flow = np.repeat(np.eye(36), 4, axis=1) - 0.9 * model.transitions.toarray().T
    rules = [flow @ mass == 0.1 * model.initial, mass @ model.costs.reshape(-1, 2) <= 0.002]
    best = cp.Problem(cp.Maximize(model.reward.ravel() @ mass - cp.sum(mass**4)), rules).solve()
    assert expert.objective == pytest.approx(10 * best, abs=1e-5)
    fit = ca.fit_reward(model, expert.occupancy, Compass(), Quartic())
    assert np.abs(fit.occupancy - expert.occupancy).sum() < 1e-3


def test_a_reward_class_is_fitted_judged_tuned_and_moved(model, demos):
    fit = ca.fit_reward(model, demos, Compass(), estimator="likelihood")
    low, high = ca.uncertainty(fit, model, demos, level=0.999).intervals.T
    assert ((low < TRUTH) & (high > TRUTH)).all()
    assert ca.identifiability(model, Compass(), expert=fit).identified
    assert ca.choose_ridge(model, demos, Compass(), ridges=[1e-6, 1.0], folds=2).ridge == 1e-6
    larger = gym.make("cirl/RandomGrid-v0", size=9).unwrapped.cmdp.unconstrained()
    there = larger.replace(reward=Compass().features_in(larger) @ fit.weights)
    assert fit.solve(larger).policy == pytest.approx(ca.solve(there, ca.Entropy()).policy)


def test_an_estimator_gives_a_whole_fit(model, demos):
    fit = ca.fit_reward(model, demos, Compass(), estimator=NearestPolicy())
    assert fit.weights == pytest.approx(TRUTH, abs=0.1)
    assert fit.policy == pytest.approx(fit.solve(model).policy)
    assert fit.expected_costs.max() <= 0.02 + 1e-8
    with pytest.raises(ca.InputError, match="NearestPolicy needs a regularizer"):
        ca.fit_reward(model, demos, Compass(), None, estimator=NearestPolicy())


@dataclass
class Says:
    answer: object

    def estimate(self, tasks, rewards, regularizer, **options):
        return self.answer


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (TRUTH, ca.InputError, "must return an Estimate"),
        (ca.Estimate([1.0]), ca.InputError, "weights has shape"),
        (ca.Estimate([np.nan, 0]), ca.InputError, "NaN"),
        (ca.Estimate([3, 0]), ca.InputError, "outside L1Ball"),
        (ca.Estimate(TRUTH, log_likelihoods=[-1, -2]), ca.InputError, "one for each task"),
        (ca.Estimate(TRUTH, converged=False), ca.ConvergenceError, "did not converge"),
    ],
)
def test_an_estimator_cannot_pass_off_a_bad_answer(model, demos, answer, error, message):
    with pytest.raises(error, match=message):
        ca.fit_reward(model, demos, Compass(ca.L1Ball(2.0)), estimator=Says(answer))


def test_an_estimator_s_wrong_answer_is_held_against_the_data(model, demos):
    with pytest.warns(ca.FitWarning, match="poorly"):
        fit = ca.fit_reward(model, demos, Compass(), estimator=Says(ca.Estimate(-TRUTH)))
    assert "poorly" in fit.doubts[0]


@pytest.mark.parametrize("names", [None, "ab", ("east", "east")])
def test_a_class_needs_distinct_names(names):
    rewards = SimpleNamespace(names=names, bound=None, ridge=0.0, features_in=Compass().features_in)
    with pytest.raises(ca.InputError, match="names"):
        ca.fit_reward(GRID, ca.solve(GRID, ca.Entropy()), rewards)


def test_default_names_are_matched_like_any_others():
    features = np.asarray(Compass().features_in(GRID))
    expert = ca.solve(GRID.replace(reward=features @ TRUTH), ca.Entropy())
    fit = ca.fit_reward(GRID, expert.occupancy, ca.LinearRewards(features))
    swapped = ca.Features(features[..., ::-1], ("feature_1", "feature_0"))
    assert fit.solve(GRID, swapped).policy == pytest.approx(expert.policy, abs=1e-6)
