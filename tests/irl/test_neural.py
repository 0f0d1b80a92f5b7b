"""Neural rewards in a known model: their gradients, their fits, and what refuses them."""

import warnings
from contextlib import nullcontext
from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from oracles import random_cmdp
from worlds import KINDS, log_of, world

import cirl_agents as ca
import cirl_envs
from cirl_agents.irl.neural.descent import LBFGS, Sample
from cirl_agents.irl.neural.holdout import folds_of
from cirl_agents.irl.neural.inputs import Rows
from cirl_agents.irl.neural.objectives import Objective
from cirl_agents.irl.neural.training import ModuleTraining
from cirl_agents.irl.tasks import with_pooled

torch = pytest.importorskip("torch")
nn = torch.nn

ESTIMATORS = ("occupancy", "likelihood")
pytestmark = pytest.mark.filterwarnings("ignore:The demonstrations break")
revealing = pytest.mark.filterwarnings("ignore:The features reveal")


def seeded(*layers):
    module, rng = nn.Sequential(*layers), np.random.default_rng(0)
    for parameter in module.parameters():
        parameter.data = torch.tensor(rng.normal(0, 0.3, parameter.shape)).float()
    return module


def bumpy(seed):
    """The reward peaks where the first feature is zero, and the second does not matter."""
    features = np.random.default_rng(seed).uniform(-1, 1, (20, 3, 2))
    cmdp = random_cmdp(seed, 20, n_costs=1, discount=0.6).unconstrained()
    return cmdp.replace(reward=-3 * features[..., 0] ** 2), features


@cache
def fitted():
    cmdp, features = bumpy(0)
    demos = log_of(cmdp, 40)
    fit = ca.fit_reward(cmdp, demos, ca.NeuralRewards(features=features), estimator="likelihood")
    return cmdp, features, demos, fit


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("kind", [*KINDS, "pooled"])
def test_gradients_match_finite_differences(kind, estimator):
    tasks = []
    for seed in range(1 + (kind == "pooled")):
        cmdp, linear = world(kind if kind in KINDS else "discounted", seed, share=0.1)
        features = linear.features if seed or kind == "horizon" else linear.features[:, 0]
        tasks.append(ca.Task(cmdp, log_of(cmdp, 10 + 5 * seed), features))
    if kind == "pooled":
        tasks = with_pooled(tasks, {"wear": np.mean([x.cmdp.budgets for x in tasks])})
    rewards = ca.NeuralRewards(seeded(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)), features)
    rows = Rows.of(tasks, rewards._inputs)
    objective = Objective.of(rows, ca.Entropy(0.7), likelihood=estimator == "likelihood")
    training = ModuleTraining(rewards, rows.values, objective)
    here = training.descent.here
    assert here.found.point.parameters[-1] > 0.1  # The budget binds.
    for step in np.random.default_rng(0).normal(0, 1e-5, (3, len(here.weights))):
        up, down = (training.sample(objective, here.weights + x, None).nats for x in (step, -step))
        assert here.gradient @ step == pytest.approx((up - down) / 2, rel=1e-5)


@revealing
@pytest.mark.parametrize(
    ("kind", "estimator"), [*zip(KINDS, (*ESTIMATORS, "occupancy"), strict=True)]
)
def test_a_linear_module_gives_the_linear_fit(kind, estimator):
    cmdp, linear = world(kind)
    demos, names = log_of(cmdp, 100), linear.names
    known = np.linspace(-0.3, 0, 9)
    constant = np.dstack([linear.features, np.ones((9, 3))])
    exact = ca.fit_reward(
        cmdp, demos, ca.LinearRewards(constant, offset=known), estimator=estimator
    )
    features = ca.Features(linear.features, names, offset=known)
    rewards = ca.NeuralRewards(seeded(nn.Linear(3, 1)), features, ridge=1e-9)
    fit = ca.fit_reward(cmdp, demos, rewards, estimator=estimator, tol=1e-6)
    assert fit.policy == pytest.approx(exact.policy, abs=1e-4)
    assert fit.multipliers == pytest.approx(exact.multipliers, abs=1e-3)
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood)
    assert fit.agreement.logged[1:4] == pytest.approx(exact.agreement.logged[1:4])
    slopes = fit.module(np.eye(3)) - fit.module(np.zeros(3))
    assert slopes.tolist() == pytest.approx(exact.weights[:3], abs=1e-3)
    assert fit.solve(cmdp).policy == pytest.approx(fit.policy, abs=1e-7)
    assert exact.module is None


def test_a_network_beats_the_linear_class_on_other_episodes_and_in_a_new_model():
    cmdp, features, demos, fit = fitted()
    with pytest.warns(ca.FitWarning, match="poorly"):
        linear = ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator="likelihood")
    held, (other, there) = log_of(cmdp, 300, seed=1), bumpy(1)
    truth, best = (
        ca.log_likelihood(ca.solve(cmdp, ca.Entropy()), held),
        ca.solve(other, ca.Entropy()),
    )
    assert truth - fit.score(cmdp, held) < (truth - linear.score(cmdp, held)) / 5
    plans = (ca.evaluate_policy(other, x.solve(other, there), ca.Entropy()) for x in (fit, linear))
    neural_regret, linear_regret = (best.objective - plan.objective for plan in plans)
    assert neural_regret < linear_regret / 5
    assert (fit.converged, fit.doubts, fit.agreement.rejected) == (True, (), False)
    assert fit.module(features).detach().numpy() == pytest.approx(fit.reward)
    assert fit.log_likelihood == pytest.approx(fit.score(cmdp, demos))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_test_of_fit_finds_a_module_that_is_too_simple(estimator):
    cmdp, features, _, _ = fitted()
    rewards = ca.NeuralRewards(seeded(nn.Linear(2, 1)), features, ridge=1e-4)
    with pytest.warns(ca.FitWarning, match="poorly"):
        fit = ca.fit_reward(cmdp, log_of(cmdp, 200), rewards, estimator=estimator)
    assert fit.agreement.rejected
    assert fit.rewards.names == ("0.weight[0]", "0.weight[1]", "0.bias[0]")


def test_held_out_episodes_keep_a_network_from_fitting_noise():
    cmdp, features = bumpy(2)
    cmdp = cmdp.replace(reward=np.zeros(20))
    demos, losses = log_of(cmdp, 6), []
    for ridge in (None, 1e-4):
        rewards = ca.NeuralRewards(features=features, ridge=ridge)
        with warnings.catch_warnings(action="ignore", category=ca.FitWarning):
            fit = ca.fit_reward(cmdp, demos, rewards, strict=False, max_steps=60)
        losses.append(ca.compare_rewards(cmdp, fit).objective_gap)
    assert losses[0] < losses[1] / 5
    with pytest.warns(ca.FitWarning, match="No episodes could be held out"):
        ca.fit_reward(cmdp, demos[:2], ca.NeuralRewards(seeded(nn.Linear(2, 1)), features))


def test_a_reward_that_is_mostly_noise_is_a_doubt():
    cmdp, features, demos, _ = fitted()
    with pytest.warns(ca.FitWarning, match="too short for this network") as caught:
        fit = ca.fit_reward(cmdp, demos[:6], ca.NeuralRewards(features=features))
    assert fit.doubts[0] in [str(x.message) for x in caught]
    assert np.corrcoef(fit.reward.ravel(), cmdp.reward.ravel())[0, 1] < 0.8


def test_units_origins_and_the_order_of_episodes_do_not_matter():
    cmdp, features, demos, fit = fitted()
    moved = ca.NeuralRewards(features=features * [1e6, 1e-6] + [-1e8, 1e-3])
    other = ca.fit_reward(cmdp, demos[::-1], moved, ca.Entropy(100.0), estimator="likelihood")
    assert other.rewards.ridge == pytest.approx(fit.rewards.ridge)
    assert other.policy == pytest.approx(fit.policy, abs=5e-3)
    assert np.ptp(other.reward / 100 - fit.reward) < 0.03


def test_groups_are_held_out_whole():
    cmdp, features, demos, _ = fitted()
    grouped = ca.Demonstrations(**vars(demos[:9]) | {"groups": np.arange(9) // 3})
    rows = Rows.of([ca.Task(cmdp, grouped)], ca.LinearRewards(features))
    whole = Objective.of(rows, ca.Entropy(), likelihood=True)
    groups = [whole.counts({0: np.arange(9) // 3 == x})[0] for x in range(3)]
    folds = [*folds_of(whole, 0)]
    assert sorted(x.tolist() for _, (x,) in folds) == sorted(x.tolist() for x in groups)
    assert all((rest.likelihood.counts[0] + x == sum(groups)).all() for rest, (x,) in folds)


def test_the_residual_is_small_on_a_kink_only_at_the_minimum():
    centre = np.array([3.0, 0.2, -0.5])

    def sample(weights, near=None):  # With the prior, its minimum is the centre cut back to ±1.
        return Sample(weights, np.abs(weights - centre).sum(), np.sign(weights - centre), None)

    descent = LBFGS(sample, sample(np.zeros(3)), 1.0)
    best = np.clip(centre, -1, 1)
    for residual in descent.run(1.0, 1e-6):
        gap = descent._value(descent.here) - descent._value(sample(best))
        assert gap <= residual * (1 + np.linalg.norm(descent.here.weights - best)) + 1e-12
    assert residual <= 1e-6


def test_the_module_and_the_global_state_are_left_alone():
    cmdp, features, demos, _ = fitted()
    module = seeded(nn.Linear(2, 3), nn.ReLU(), nn.Dropout(), nn.Linear(3, 1), nn.Flatten(0))
    module[0].bias.requires_grad_(False)
    before = [x.clone() for x in module.parameters()]
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode():
        ca.NeuralRewards(features=features)
        rewards = ca.NeuralRewards(module, features, ridge=0.01)
        fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    assert (torch.equal(state, torch.get_rng_state()), torch.get_num_threads()) == (True, threads)
    assert all(
        x.grad is None and x.equal(y) for x, y in zip(module.parameters(), before, strict=True)
    )
    trained = fit.module.network
    assert (module.training, trained.training, trained[0].weight.dtype) == (
        True,
        False,
        torch.float64,
    )
    assert trained[0].bias.tolist() == module[0].bias.tolist()
    assert fit.weights[:6].tolist() == trained[0].weight.ravel().tolist()


def test_callbacks_interrupts_and_too_few_steps():
    cmdp, features, demos, _ = fitted()
    rewards, seen = ca.NeuralRewards(features=features), []

    def stop(progress):
        seen.append(progress)
        if progress.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(ca.Interrupted) as interrupted:
        ca.fit_reward(cmdp, demos, rewards, callback=stop)
    with pytest.raises(ca.ConvergenceError, match="stationarity") as short:
        ca.fit_reward(cmdp, demos, rewards, max_steps=3)
    assert [x.step for x in seen] == [0, 1, 2, 3]
    for fit in (interrupted.value.result, short.value.result):
        assert (fit.converged, fit.steps, fit.weights.tolist()) == (
            False,
            3,
            seen[3].weights.tolist(),
        )
        assert fit.solve(cmdp).policy == pytest.approx(seen[3].policy)


@revealing
def test_tasks_share_a_module_and_a_pooled_budget():
    worlds = [world(seed=seed, share=0.3) for seed in range(2)]
    tasks = [
        ca.Task(cmdp, ca.solve(cmdp.unconstrained(), ca.Entropy()).occupancy, x.features)
        for cmdp, x in worlds
    ]
    limit = {"wear": np.mean([cmdp.budgets for cmdp, _ in worlds])}
    truth = ca.Features(worlds[0][1].features, worlds[0][1].names)
    free = [ca.Task(x.cmdp.unconstrained(), x.expert, x.features) for x in tasks]
    experts = ca.fit_shared_reward(free, ca.LinearRewards(truth)).solve(tasks, pooled_budgets=limit)
    tasks = [
        ca.Task(x.cmdp, y.occupancy, x.features) for x, y in zip(tasks, experts.tasks, strict=True)
    ]
    rewards = ca.NeuralRewards(seeded(nn.Linear(3, 1)), truth)
    fit = ca.fit_shared_reward(tasks, rewards, pooled_budgets=limit)
    assert fit.expected_costs == pytest.approx([limit["wear"]])
    assert fit.multipliers == pytest.approx(experts.multipliers, rel=0.01)
    assert fit.solve(tasks).tasks[1].policy == pytest.approx(experts.tasks[1].policy, abs=0.01)


@pytest.mark.parametrize(("marked", "budget"), [(True, 0.6), (False, 0.6), (True, 5.0)])
def test_a_price_that_the_network_could_absorb_is_a_doubt(marked, budget):
    cmdp, features = bumpy(3)
    costs = np.abs(features[..., 1:] if marked else bumpy(4)[1][..., 1:]) > 0.7
    cmdp = cmdp.replace(reward=features[..., 0], costs=costs * 1.0, budgets=[np.inf])
    cmdp = cmdp.replace(budgets=budget * ca.solve(cmdp, ca.Entropy()).expected_costs)
    doubtful = marked and budget < 1
    rewards = ca.NeuralRewards(seeded(nn.Linear(2, 1)), features)
    with pytest.warns(ca.FitWarning, match="features reveal") if doubtful else nullcontext():
        fit = ca.fit_reward(cmdp, ca.solve(cmdp, ca.Entropy()).occupancy, rewards)
    assert len(fit.doubts) == doubtful


def test_a_deadly_cell_reveals_its_cost_unless_a_free_expert_prices_it():
    cmdp = gym.make("cirl/CliffGrid-v0").unwrapped.cmdp
    features, soft = ca.ready_features(cmdp, "cells"), ca.Entropy(0.05)
    rewards = ca.NeuralRewards(seeded(nn.Linear(len(features.names), 1)), features, ridge=1e-4)
    tasks = [ca.Task(x, ca.solve(x, soft).occupancy) for x in (cmdp, cmdp.unconstrained())]
    with pytest.warns(ca.FitWarning, match="features reveal where 'fall'"):
        ca.fit_shared_reward(tasks[:1], rewards, soft, tol=1.0)
    assert ca.fit_shared_reward(tasks, rewards, soft, tol=1.0).doubts == ()


def test_features_far_from_those_of_the_fit_are_a_warning():
    cmdp, features, _, fit = fitted()
    far, unused = features.copy(), np.ones((20, 3), bool)
    far[4, 1, 1], unused[4, 1] = 1e9, False
    with pytest.warns(ca.FitWarning, match="1 of its 60 state-action pairs .* 'feature_1'"):
        fit.solve(cmdp, far)
    fit.solve(cmdp.replace(allowed=unused), far)
    twins = np.dstack([features[..., 0], features[..., 0], np.ones((20, 3))])
    flat = cmdp.replace(reward=features[..., 0])
    fit = ca.fit_reward(
        flat,
        ca.solve(flat, ca.Entropy()).occupancy,
        ca.NeuralRewards(seeded(nn.Linear(3, 1)), twins),
    )
    for change, words in (([1, -1, 1], "combinations"), ([1, 1, 2], "feature_2")):
        with pytest.warns(ca.FitWarning, match=words):
            fit.solve(cmdp, twins * change)


def test_the_linear_theory_claims_nothing():
    cmdp, features, demos, fit = fitted()
    for rewards in (fit.rewards, ca.LinearRewards(features)):
        found = ca.identifiability(cmdp, rewards, expert=fit)
        moved = ca.transferability(cmdp, cmdp, rewards, expert=fit)
        assert all("does not cover a neural reward" in str(x) for x in (found, moved))
        assert found.identified is found.ambiguous_dimension is found.weight_ranges is None
        assert (moved.transfers, bool(moved)) == (None, False)
    task, rewards = ca.Task(cmdp, demos), fit.rewards
    for call in (
        lambda: ca.uncertainty(fit, cmdp, demos),
        lambda: ca.what_if(fit, task, cmdp),
        lambda: ca.frontier(fit, task),
        lambda: ca.rank_experiments(fit, task),
        lambda: ca.assess_budgets(fit, task),
        lambda: ca.fit_reward(cmdp, demos, rewards, budgets="estimate"),
        lambda: ca.choose_ridge([task], rewards),
        lambda: ca.fit_constraints(cmdp, demos, rewards=rewards),
        lambda: ca.sample_guarantee(cmdp, demos, rewards),
        lambda: ca.required_samples(cmdp, rewards, objective_gap=0.1),
    ):
        with pytest.raises(ca.InputError, match="does not cover a neural reward"):
            call()
    assert ca.explains(cmdp, fit.occupancy, fit.reward).explained


@revealing
def test_cross_validation_and_the_trainer_take_a_module():
    cmdp, linear = world()
    demos, rewards = (
        log_of(cmdp, 30),
        ca.NeuralRewards(seeded(nn.Linear(3, 1)), linear.features, ridge=1e-7),
    )
    scores = [ca.cross_validate(cmdp, demos, x, folds=2).log_likelihood for x in (rewards, linear)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    runs = (ca.IRLTrainer(env, x, estimator="likelihood", tune=True) for x in (rewards, linear))
    gaps = [x.train(demos).transfer.occupancy_error for x in runs]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-3)


class Noisy(nn.Linear):
    def forward(self, rows):
        return super().forward(rows + torch.randn_like(rows))


class Logarithmic(nn.Linear):
    def forward(self, rows):
        return super().forward(rows.log())


def test_a_module_may_take_its_features_in_their_own_units():
    cmdp, features = bumpy(0)
    cmdp, features = cmdp.replace(reward=2 * features[..., 0]), np.exp(features)
    expert, module = (
        ca.solve(cmdp, ca.Entropy(2.0)).occupancy,
        seeded(Logarithmic(2, 1, bias=False)),
    )
    with pytest.raises(ca.InputError, match="standardize=False"):
        ca.fit_reward(cmdp, expert, ca.NeuralRewards(module, features))
    fit = ca.fit_reward(
        cmdp, expert, ca.NeuralRewards(module, features, standardize=False), ca.Entropy(2.0)
    )
    assert fit.weights == pytest.approx([2, 0], abs=0.01)


def test_bad_input_is_refused():
    cmdp, features, demos, fit = fitted()
    batch = nn.BatchNorm1d(2, track_running_stats=False)
    for module, words in (
        (nn.Linear(3, 1), "fails on float64 features"),
        (nn.Linear(2, 2), "one reward a row"),
        (nn.Tanh(), "0 parameters"),
        (nn.LazyLinear(1), "lazy"),
        (Noisy(2, 1), "is random"),
        (nn.Sequential(batch, nn.Linear(2, 1)), "other rows"),
        (np.sum, "must be a torch.nn.Module"),
    ):
        with pytest.raises(ca.InputError, match=words):
            ca.fit_reward(cmdp, demos, ca.NeuralRewards(module, features))
    links = pd.DataFrame({"from": [*"abbc"], "to": [*"bcdd"], "km": 1.0, "link": [*"wxyz"]})
    trips = pd.DataFrame({"trip": [0, 0], "link": [*"wy"]})
    routes = ca.route_tasks(cirl_envs.load_network(links), trips, features=["km"])
    for call, words in (
        (lambda: ca.fit_reward(cmdp, demos, nn.Linear(2, 1)), r"NeuralRewards\(module, features"),
        (lambda: ca.cross_validate([ca.Task(cmdp, demos)], nn.Linear(2, 1)), "NeuralRewards"),
        (lambda: ca.NeuralRewards(features), "features=features"),
        (lambda: ca.NeuralRewards(None, features, ridge=0), "positive"),
        (lambda: ca.fit_reward(cmdp, demos, fit.rewards, None), "needs Entropy or KL"),
        (lambda: ca.fit_reward(cmdp, demos, fit.rewards, solver=ca.NPG()), "runs on Newton"),
        (lambda: fit.solve(cmdp, np.ones((20, 3, 20, 2))), "depend on the next state"),
        (lambda: fit.solve(cmdp, np.ones((20, 3))), "features has shape"),
        (lambda: ca.fit_shared_reward(routes, fit.rewards), "routes on a network"),
        (lambda: fit.solve(routes), "routes on a network"),
        (lambda: fit.score(routes), "routes on a network"),
    ):
        with pytest.raises(ca.InputError, match=words):
            call()
