"""Error bars in an estimated model, against finite differences and repeated logs."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from intervals import budgeted, clinic, diffuse, masked, rare, scattered
from scipy import sparse

import cirl_agents as ca
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.scoring import fisher_scoring
from cirl_agents.irl.noise.influence import ModelError
from cirl_agents.irl.noise.refits import Refits
from cirl_agents.irl.tasks import problem_of
from cirl_envs import CMDP, load_cmdp, save_cmdp

BUSES = Path(__file__).parents[3] / "shared" / "data" / "bus_engines.csv"
pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")


def log_of(world, episodes, seed=0):
    env = gym.make("cirl/Tabular-v0", cmdp=world.cmdp, max_episode_steps=world.steps)
    return ca.collect(env, ca.solve(world.cmdp, ca.Entropy()), episodes, seed=seed)


def model_of(world, demos, unseen="forbid"):
    budgets = world.cmdp.budgets if world.cmdp.n_constraints else None
    return ca.estimate_model(demos, world.cmdp.discount, budgets=budgets, unseen=unseen).cmdp


def most_likely(cmdp, demos, features):
    return ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator="likelihood")


def bars(cmdp, demos, features, **options):
    return ca.uncertainty(most_likely(cmdp, demos, features), cmdp, demos, **options)


@pytest.mark.parametrize("part", ["transitions", "costs", "initial"])
@pytest.mark.parametrize("shape", [(7,), (7, 3)])
def test_the_influence_is_the_derivative_of_the_fit(part, shape):
    """Two tasks with terminal states. In each, one budget binds and one is slack."""
    rng, sharp, ends = np.random.default_rng(0), ca.Entropy(0.7), np.arange(7) == 6
    features, weights = rng.normal(size=(*shape, 2)), np.array([0.6, -0.4])
    costs = rng.random((7, 3, 2)) * ~ends[:, None, None]
    features[6] *= len(shape) == 1
    rewards, models, counts = ca.LinearRewards(features), [], []
    for discount in (0.9, 0.7):
        given = {"reward": features @ weights, "costs": costs, "counts": np.full((7, 3), 20)}
        moves = rng.dirichlet(np.ones(7), (7, 3))
        free = CMDP(moves, ~ends / 6, discount, budgets=[np.inf] * 2, terminal=ends, **given)
        models.append(free.replace(budgets=[2, 0.9] * ca.solve(free, sharp).expected_costs))
        counts.append(
            (rng.integers(50, 500, 7) * ~ends)[:, None] * ca.solve(models[-1], sharp).policy
        )

    def maximum(first):
        tasks = [ca.Task(cmdp, None) for cmdp in (first, models[1])]
        problem = problem_of(tasks, rewards, sharp)
        here = fisher_scoring(problem, counts, lambda x, *_: x.here, tol=1e-10)
        return Refits(here, tasks, rewards)

    def error(size):
        rng, rows = np.random.default_rng(1), models[0]._given_transitions
        changes = {
            "transitions": sparse.csr_array(rng.dirichlet(np.ones(7), 21)) - rows,
            "costs": rng.normal(size=costs.shape) * (costs > 0),
            "initial": np.r_[rng.dirichlet(np.ones(6)), 0] - models[0].initial,
        }
        return ModelError(**{"transitions": 0 * rows} | {part: size * changes[part]})

    refits = maximum(models[0])
    influence = refits.influences(refits.here, Information.of(refits.here).inverse, models)[0]
    moved = maximum(error(1e-5).added_to(models[0])).here.weights - refits.here.weights
    assert np.abs(moved).min() > 1e-9
    assert influence.of(error(1e-5)) == pytest.approx(moved, rel=0.002)


def test_intervals_hold_the_truth_as_often_as_they_say():
    scores, naive = [], []
    for seed in range(40):
        world = scattered(np.random.default_rng(seed))
        cmdp = model_of(world, demos := log_of(world, 100, seed), "pool")
        for model, into in ((cmdp, scores), (cmdp.replace(counts=None), naive)):
            found = bars(model, demos, world.features)
            into.append((found.intervals.mean(axis=1) - world.weights) / found.standard_errors)
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.15)
    assert np.sqrt(np.mean(np.square(naive))) > 1.5


@pytest.mark.filterwarnings("ignore::cirl_agents.DataWarning")  # Some moves are new to a model.
def test_the_noise_of_another_logs_costs_and_moves_is_the_spread_of_the_fits():
    world = budgeted(np.random.default_rng(0), 0.65)
    demos, found = log_of(world, 3000, 100), []
    for seed in range(25):
        found.append(most_likely(model_of(world, log_of(world, 300, seed)), demos, world.features))
    choices = most_likely(world.cmdp, demos, world.features).standard_errors
    stated = np.mean([fit.standard_errors**2 for fit in found], axis=0) - choices**2
    spread = np.var([fit.weights for fit in found], axis=0, ddof=1)
    assert np.sqrt(spread.sum() / stated.sum()) == pytest.approx(1, abs=0.25)
    assert stated.sum() > 2 * (choices**2).sum()


def test_the_bias_of_a_noisy_model_is_corrected():
    """Noise in the dynamics acts like noise in a regressor, and draws the weights toward zero."""
    rng, sizes = np.random.default_rng(0), []
    features = rng.normal(size=(60, 1, 1)).repeat(2, 1)
    cmdp = CMDP(rng.dirichlet(np.full(60, 0.1), (60, 2)), np.full(60, 1 / 60), 0.9)
    world = replace(scattered(rng), cmdp=cmdp.replace(reward=features[..., 0]))
    for seed in range(15):
        demos = log_of(world, 200, seed)
        found = bars(model_of(world, demos), demos, features)
        sizes.append([found.weights[0], found.intervals.mean()])
    plain, corrected = np.mean(sizes, axis=0)
    assert plain < 0.93
    assert abs(corrected - 1) < (1 - plain) / 2


@pytest.mark.parametrize("method", ["outer-product", "clustered", "bootstrap"])
def test_every_method_counts_the_noise(method):
    world = scattered(np.random.default_rng(0))
    cmdp = model_of(world, demos := log_of(world, 500))
    fit = most_likely(cmdp, demos, world.features)
    found = ca.uncertainty(fit, cmdp, demos, method=method, replications=100)
    exact = ca.uncertainty(fit, cmdp.replace(counts=None), demos)
    assert np.ptp(found.intervals, axis=1) == pytest.approx(3.92 * fit.standard_errors, rel=0.25)
    assert np.mean(fit.standard_errors / exact.standard_errors) > 1.5


def test_tasks_that_share_a_model_share_its_noise():
    world = scattered(np.random.default_rng(0))
    cmdp = model_of(world, demos := log_of(world, 200))
    tasks = [ca.Task(cmdp, demos[np.arange(start, start + 100)]) for start in (0, 100)]
    fit = ca.fit_shared_reward(tasks, ca.LinearRewards(world.features), estimator="likelihood")
    whole = bars(cmdp, demos, world.features, method="clustered")
    found = ca.uncertainty(fit, tasks, method="clustered")
    assert found.intervals == pytest.approx(whole.intervals, abs=1e-4)


def test_units_change_nothing():
    world = budgeted(np.random.default_rng(0), 0.65)
    demos, units = log_of(world, 20), np.array([1e4, 1e-3, 1, 1, 1])
    plain = bars(model_of(world, demos, "pool"), demos, world.features)
    demos = replace(demos, costs=1e5 * (demos.costs + 3))
    cmdp = ca.estimate_model(
        demos, 0.9, budgets=1e5 * (world.cmdp.budgets + 30), unseen="pool"
    ).cmdp
    other = bars(cmdp, demos, (world.features + 50) * units)
    assert other.intervals * units[:, None] == pytest.approx(plain.intervals, abs=1e-4)
    assert np.array_equal(other.doubtful, plain.doubtful)


def test_the_noise_survives_a_file_and_goes_with_what_is_replaced(tmp_path):
    world = budgeted(np.random.default_rng(0), 0.65)
    cmdp = model_of(world, demos := log_of(world, 30), "pool")
    save_cmdp(cmdp.unconstrained(), tmp_path / "model.npz")
    loaded = load_cmdp(tmp_path / "model.npz").replace(budgets=cmdp.budgets)
    before, after = (bars(x, demos, world.features) for x in (cmdp, loaded))
    assert after.intervals == pytest.approx(before.intervals)
    known = {"transitions": cmdp.transitions, "costs": cmdp.costs, "initial": cmdp.initial}
    exact, given, half = (
        most_likely(cmdp.replace(**changes), demos, world.features).standard_errors
        for changes in ({"counts": None}, known, {"transitions": cmdp.transitions})
    )
    assert given == pytest.approx(exact, rel=1e-4)
    assert 1.02 * exact.sum() < half.sum() < before.standard_errors.sum()


@pytest.mark.parametrize("unseen", ["forbid", "stay"])
def test_a_poor_guess_is_flagged_and_pooling_recommended(unseen):
    world = clinic(np.random.default_rng(0))
    cmdp = model_of(world, demos := log_of(world, 25), unseen)
    with pytest.warns(ca.FitWarning, match="unseen='pool'"):
        fit = most_likely(cmdp, demos, world.features)
    found = ca.uncertainty(fit, cmdp, demos)
    missed = (world.weights < found.intervals[:, 0]) | (world.weights > found.intervals[:, 1])
    assert missed.any()
    assert found.doubtful[missed].all()
    assert found.notes[0] in fit.doubts


def test_a_filler_on_an_unseen_pair_hides_no_flag():
    world = masked(np.random.default_rng(0))
    cmdp = model_of(world, demos := log_of(world, 200))
    filled = np.where(cmdp.allowed[..., None], world.features, 999_999)
    assert bars(cmdp, demos, filled).doubtful.all()


@pytest.mark.filterwarnings("ignore::cirl_agents.DataWarning")
def test_a_fit_with_no_error_bars_is_flagged_too():
    world = clinic(np.random.default_rng(0))
    rewards = ca.LinearRewards(world.features, ridge=0.01)
    for episodes, flagged in ((25, True), (1000, False)):
        demos = log_of(world, episodes)
        fit = ca.fit_reward(model_of(world, demos), demos, rewards)
        assert any("never shows" in doubt for doubt in fit.doubts) == flagged


def test_pooling_an_action_that_was_not_open_is_flagged():
    world = masked(np.random.default_rng(0))
    cmdp = model_of(world, demos := log_of(world, 300), "pool")
    assert any("unseen='forbid'" in note for note in bars(cmdp, demos, world.features).notes)
    told = bars(cmdp.replace(allowed=world.cmdp.allowed), demos, world.features)
    assert not told.doubtful.any()
    assert (np.abs(told.weights - world.weights) < 3 * told.standard_errors).all()


@pytest.mark.skipif(not BUSES.exists(), reason="the table does not come with cirl")
@pytest.mark.parametrize("unseen", ["pool", "forbid", "stay"])
def test_the_bus_table_with_no_model(unseen):
    columns = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "replaced"}
    demos = ca.load_demonstrations(BUSES, columns=columns)
    cmdp = ca.estimate_model(demos, 0.9999, unseen=unseen).cmdp
    features = np.zeros((cmdp.n_states, 2, 2))
    features[:, 1, 0], features[:, 0, 1] = -1, -0.001 * np.arange(cmdp.n_states)
    found = bars(cmdp, demos, features)
    low, high = found.intervals.T
    assert ((low < [10.075, 2.293]) & (high > [10.075, 2.293])).all()
    assert (found.standard_errors < [2, 2] if unseen == "pool" else found.doubtful).all()


def test_noise_that_passes_for_information_is_corrected():
    """Much of what tells the actions apart is noise, so the fit finds two thirds of a weight."""
    fitted, centres, scores = [], [], []
    for seed in range(20):
        world = diffuse(np.random.default_rng(seed))
        cmdp = model_of(world, demos := log_of(world, 100, seed))
        found = bars(cmdp, demos, world.features)
        fitted.append(found.weights[:2] / world.weights[:2])
        centres.append(found.intervals.mean(axis=1)[:2] / world.weights[:2])
        scores.append((found.intervals.mean(axis=1) - world.weights) / found.standard_errors)
    assert np.mean(fitted) < 0.75
    assert np.mean(centres) == pytest.approx(1, abs=0.12)
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.25)


def test_a_rare_outcome_with_a_large_weight_is_flagged():
    missed = []
    for seed in range(10):
        world = rare(np.random.default_rng(seed))
        cmdp = model_of(world, demos := log_of(world, 100, seed), "pool")
        found = bars(cmdp, demos, world.features)
        low, high = found.intervals.T
        if ((world.weights < low) | (world.weights > high)).any():
            missed.append(found.doubtful.all() and "rare outcome" in " ".join(found.notes))
    assert len(missed) > 1
    assert all(missed)


@pytest.mark.parametrize("unseen", ["pool", "forbid"])
@pytest.mark.parametrize("seed", range(3))
def test_error_bars_do_not_depend_on_the_labels(seed, unseen):
    rng = np.random.default_rng(seed)
    world, states, actions = budgeted(rng, 0.65), rng.permutation(8), rng.permutation(3)
    demos = log_of(world, 20, seed)
    renamed = {"states": states[demos.states], "next_states": states[demos.next_states]}
    other = replace(demos, actions=actions[demos.actions], **renamed)
    features = world.features[states.argsort()][:, actions.argsort()]
    found = bars(model_of(world, demos, unseen), demos, world.features)
    again = bars(model_of(world, other, unseen), other, features)
    assert again.intervals == pytest.approx(found.intervals, abs=1e-4)
    assert np.array_equal(again.doubtful, found.doubtful)
