"""Fits to logs of real observations, in models from `discretize`."""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import discretize, load_cmdp, save_cmdp
from cirl_envs.grids.thinning import thinned

pytestmark = pytest.mark.filterwarnings("error")

SOFT, TRUTH = ca.Entropy(1.0), [6.0, -1.0]
PUSHES = np.linspace(-1, 1, 5)[:, None]


def features(positions, pushes):
    return np.column_stack([np.sin(positions[:, 0]), pushes[:, 0] ** 2])


def step(positions, pushes, rng):
    """A point on a line, whose cost is to be far to the right."""
    reached = (positions + 0.37 * pushes).clip(-2, 2)
    return reached, features(positions, pushes) @ TRUTH, positions.clip(0) ** 2, False


STARTS = np.random.default_rng(0).uniform(-1, 0, (5000, 1))
GRID = discretize(step, [np.linspace(-2, 2, 61)], PUSHES, STARTS, 0.8, [1.0])
CMDP, REWARDS = GRID.cmdp, ca.LinearRewards(GRID.tabulate(features))


def logged(episodes=2000, length=25, cmdp=CMDP, grid=GRID):
    agent, positions, rows = grid.agent(ca.solve(cmdp, SOFT)), STARTS[:episodes], []
    for _ in range(length):
        rows.append((positions, pushes := agent.predict(positions)[0]))
        positions = step(positions, pushes, None)[0]
    return ca.Demonstrations.from_episodes(np.transpose(rows, (2, 1, 0, 3)))


@pytest.fixture(scope="module")
def demos():
    return logged()


@pytest.fixture(scope="module")
def fit(demos):
    return ca.fit_reward(CMDP, demos, REWARDS)


def test_the_weights_are_recovered(fit):
    assert fit.weights == pytest.approx(TRUTH, rel=0.06)
    assert fit.doubts == ()


def test_an_expert_with_continuous_actions_needs_the_uniform_reference():
    fine = discretize(step, GRID.axes, np.arange(-0.975, 1, 0.05), STARTS, 0.8, [1.0])
    demos = logged(cmdp=fine.cmdp, grid=fine)
    grid = discretize(step, GRID.axes, np.linspace(1, -1, 13), STARTS, 0.8, [1.0])
    rewards = ca.LinearRewards(grid.tabulate(features))
    with pytest.warns(ca.FitWarning, match="lie between the grid's"):
        assert ca.fit_reward(grid.cmdp, demos, rewards).weights[1] < 1.25 * TRUTH[1]
    fit = ca.fit_reward(grid.cmdp, demos, rewards, ca.KL(grid.uniform))
    assert fit.weights == pytest.approx(TRUTH, rel=0.1)


def test_weights_that_make_up_for_a_coarse_grid_are_doubted(demos):
    grid = discretize(step, [np.linspace(-2, 2, 9)], PUSHES, STARTS, 0.8, [1.0])
    with warnings.catch_warnings(action="ignore"):
        fit = ca.fit_reward(grid.cmdp, demos, ca.LinearRewards(grid.tabulate(features)))
    assert fit.weights != pytest.approx(TRUTH, rel=0.2)
    assert "too coarse" in fit.doubts[-1]


def test_a_thinned_model_is_the_one_on_every_other_point():
    def turning(states, pushes, rng):
        reached = states + np.c_[0.3 * pushes, 0.7 * states[:, 0], 0 * pushes]
        return reached, pushes[:, 0], None, reached[:, 0] > 9

    axes, starts = [np.linspace(-2, 2, 5), np.arange(7.0), [0, 1, 2]], np.array([[0.3, 6.5, 1]])
    fine, coarse = (
        discretize(turning, x, PUSHES, starts, 0.8, periodic={1: 7})
        for x in (axes, [axes[0][::2], axes[1][::2], axes[2]])
    )
    model, kept = thinned(fine.cmdp, starts), (fine.states[:, :2] % 2 == 0).all(axis=1)
    moves = model.transitions[kept.repeat(len(PUSHES))][:, kept]
    assert moves.toarray() == pytest.approx(coarse.cmdp.transitions.toarray())
    assert model.initial[kept] == pytest.approx(coarse.cmdp.initial)


@pytest.mark.parametrize(
    ("points", "actions", "words"),
    [(17, 21, "on every other point"), (81, 9, "too far apart"), (81, 21, None)],
)
def test_the_grids_own_bias_is_doubted_against_a_soft_regulator(points, actions, words):
    """The reward −4x² − 2a² has a Gaussian optimum, whose gain solves Riccati's equation."""
    value, rng, rows = 0.0, np.random.default_rng(0), []
    for _ in range(200):
        curvature = 2 + 0.9 * value * 0.3**2
        gain = 0.9 * value * 0.9 * 0.3 / curvature
        value = 4 + 0.9 * value * 0.9**2 - gain**2 * curvature
    positions = starts = np.linspace(-1, 1, 1500)[:, None]
    for _ in range(40):
        rows.append((positions, pushes := rng.normal(-gain * positions, (2 * curvature) ** -0.5)))
        positions = 0.9 * positions + 0.3 * pushes
    demos = ca.Demonstrations.from_episodes(np.transpose(rows, (2, 1, 0, 3)))
    lines = [np.linspace(-2.2, 2.2, points)], np.linspace(-2.5, 2.5, actions)
    grid = discretize(
        lambda x, a, _: (0.9 * x + 0.3 * a, x[:, 0], None, False), *lines, starts, 0.9
    )
    rewards = ca.LinearRewards(grid.tabulate(lambda x, a: -(np.c_[x, a] ** 2)))
    with warnings.catch_warnings(action="ignore"):
        fit = ca.fit_reward(grid.cmdp, demos, rewards, ca.KL(grid.uniform))
    assert (fit.weights == pytest.approx([4, 2], rel=0.1)) == (words is None)
    assert [words in doubt for doubt in fit.doubts] == [True] * (words is not None)


def test_the_bundled_point_is_replanned_from_collected_episodes():
    envs = gym.make_vec("cirl/PointHazards-v0", 200)
    actions = [[x, y] for x in (-1, 0, 1) for y in (1, 0, -1)]
    grid = discretize(envs, [np.linspace(-1, 1, 35)] * 2, actions)
    demos = ca.collect(envs, grid.agent(ca.solve(grid.cmdp, SOFT)), 200, seed=0)
    rewards, free = ca.LinearRewards(grid.tabulate(envs.features)), grid.cmdp.unconstrained()
    with pytest.warns(ca.FitWarning, match="poorly"):
        blind = ca.fit_reward(free, demos, rewards)
    with pytest.warns(ca.FitWarning, match="every other point"):  # Its plans are good all the same.
        fit = ca.fit_reward(grid.cmdp, demos, rewards)
    plans = fit.solve(free), blind, ca.solve(free, SOFT)
    aware, blind, best = (grid.check(plan, 200).real_return for plan in plans)
    assert aware > 0.97 * best > blind / 0.9


def test_spreading_keeps_the_sums_of_what_is_multilinear():
    rng = np.random.default_rng(0)
    actions = rng.permutation([[x, y] for x in (-1, 0, 2) for y in (-1, 1)])
    grid = discretize(lambda s, a, _: (s, s[:, 0], None, False), [[0, 1, 3]], actions, [[0]], 0.5)
    states, taken = rng.uniform(0, 3, (60, 1)), rng.uniform(-1, 1, (60, 2))

    def product(states, actions):
        return (1 + states[:, 0]) * actions.prod(axis=1)

    occupancy = ca.estimate_occupancy(grid.cmdp, ca.Demonstrations(states, taken, [0, 60]))
    expected = 0.5 ** np.arange(1, 61) @ product(states, taken)
    assert np.vdot(occupancy, grid.tabulate(product)) == pytest.approx(expected)


def test_what_a_time_limit_cuts_is_taken_from_the_last_steps():
    demos = ca.Demonstrations([[-2.0], [2.0]], [[0.0], [0.0]], [0, 2])
    assert ca.estimate_occupancy(CMDP, demos)[[0, -1], 2] == pytest.approx([0.2, 0.8])
    with pytest.warns(ca.DataWarning, match="16.8% of the log is cut off"):
        assert ca.fit_reward(CMDP, logged(length=8), REWARDS).weights == pytest.approx(TRUTH, 0.1)


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_episodes_that_end(discount):
    def ending(positions, pushes, rng):
        reached = (positions + 0.23 * pushes).clip(0)
        return reached, -2 - pushes[:, 0] ** 2, None, reached[:, 0] > 1

    grid = discretize(ending, [np.linspace(0, 1.3, 131)], PUSHES, (1 + STARTS) / 2, discount)
    agent, positions, rows = grid.agent(ca.solve(grid.cmdp, SOFT)), (1 + STARTS[:2000]) / 2, []
    going = np.arange(len(positions))
    while len(going):
        rows.append(np.c_[going, positions, pushes := agent.predict(positions)[0]])
        positions, _, _, ended = ending(positions, pushes, None)
        positions, going = positions[~ended], going[~ended]
    table = (table := np.vstack(rows))[table[:, 0].argsort(kind="stable")]
    offsets = table[:, 0].searchsorted(np.arange(2001))
    demos = ca.Demonstrations(table[:, 1:2], table[:, 2:], offsets, np.ones(2000, bool))
    rewards = ca.LinearRewards(grid.tabulate(lambda x, a: np.c_[np.ones(len(a)), a**2]))
    assert ca.fit_reward(grid.cmdp, demos, rewards).weights == pytest.approx([-2, -1], rel=0.08)
    assert ca.estimate_occupancy(grid.cmdp, demos).sum() == pytest.approx(1)


def test_the_grid_goes_with_the_model(demos, fit, tmp_path):
    save_cmdp(CMDP.unconstrained().replace(reward=None), tmp_path / "model.npz")
    model = load_cmdp(tmp_path / "model.npz", budgets=[1.0])
    ca.save_demonstrations(demos, tmp_path / "log.npz", cmdp=model)
    again = ca.load_demonstrations(tmp_path / "log.npz", cmdp=model)
    assert ca.fit_reward(model, again, REWARDS).weights == pytest.approx(fit.weights)


def test_budgets_may_be_estimated_or_pooled(demos):
    assert ca.fit_reward(CMDP, demos, REWARDS, budgets="estimate").budgets == pytest.approx(1, 0.05)
    tasks = [ca.Task(CMDP, demos[:900]), ca.Task(CMDP, demos[900:])]
    fit = ca.fit_shared_reward(tasks, REWARDS, pooled_budgets={"cost_0": 0.98})
    whole = ca.fit_reward(CMDP.replace(budgets=[0.98]), demos, REWARDS)
    assert fit.weights == pytest.approx(whole.weights, rel=1e-4)


def test_what_needs_a_likelihood_is_refused(demos, fit):
    task = ca.Task(CMDP, demos)
    for call in [
        lambda: ca.fit_reward(CMDP, demos, REWARDS, estimator="likelihood"),
        lambda: ca.uncertainty(fit, CMDP, demos),
        lambda: ca.what_if(fit, task, CMDP.unconstrained()),
        lambda: ca.assess_budgets(fit, task),
        lambda: ca.cross_validate(CMDP, demos, REWARDS),
        lambda: ca.fit_constraints(CMDP, demos),
        lambda: fit.score(CMDP, demos),
    ]:
        with pytest.raises(ca.InputError, match="only its sums"):
            call()
    with pytest.raises(ca.InputError, match="horizon"):
        ca.fit_reward(CMDP.replace(horizon=5), demos, REWARDS)
    with pytest.raises(ca.InputError, match="have 2 and 1 numbers"):
        ca.fit_reward(CMDP, replace(demos, states=demos.states.repeat(2, 1)), REWARDS)
    assert "on the grid" in str(ca.identifiability(CMDP, REWARDS, expert=fit))


@pytest.mark.filterwarnings("ignore::cirl_agents.DataWarning", "ignore:The fit explains")
def test_the_likelihood_of_a_snapped_log_is_doubtful(demos):
    states, actions = np.rint(15 * (demos.states[:, 0] + 2)), 2 * (demos.actions[:, 0] + 1)
    snapped = ca.Demonstrations(states, actions, demos.offsets)[:50]
    with pytest.warns(ca.FitWarning, match="badly biased"):
        fit = ca.fit_reward(CMDP, snapped, REWARDS, estimator="likelihood")
    assert "badly biased" in fit.doubts[0]
    assert ca.uncertainty(fit, CMDP, snapped).doubtful.all()
    with pytest.warns(ca.FitWarning, match="badly biased"):
        fit.score(CMDP, snapped)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: (CMDP.replace(budgets=[0.5]), x), r"break the budget.* ± "),
        (lambda x: (CMDP.replace(budgets=[3]), x), "poorly.*the cost 'cost_0'"),
        (lambda x: (CMDP, replace(x, states=x.states + 2)), "outside the grid"),
        (lambda x: (CMDP, replace(x, states=x.states - 0.4)), "starts are at odds"),
        (lambda x: (CMDP, replace(x, actions=x.actions / 2)), "moves 2 times as far"),
        (lambda x: (CMDP, replace(x, actions=x.actions * 2)), "nearest of the grid's"),
        (lambda x: (CMDP, replace(x, terminated=np.ones(len(x)))), "logged as terminated"),
        (lambda x: (CMDP, x[:5]), "only 5 episodes"),
    ],
)
def test_a_log_that_does_not_suit_the_model_is_a_warning(demos, spoil, words):
    rewards = ca.LinearRewards(REWARDS.features, ridge=1e-3)
    with warnings.catch_warnings(action="ignore"), pytest.warns(ca.CirlWarning, match=words):
        ca.fit_reward(*spoil(demos[:300]), rewards)


def test_a_warning_about_the_log_is_given_once_and_kept_as_a_doubt(demos):
    elsewhere = discretize(step, GRID.axes, PUSHES, [[-0.5]], 0.8, [1.0])
    with pytest.warns(ca.DataWarning, match="starts are at odds") as caught:
        fit = ca.fit_reward(elsewhere.cmdp, demos[:300], REWARDS)
    assert fit.doubts == tuple(str(x.message) for x in caught)
    assert "starts are at odds" in str(fit)


def test_a_missing_feature_and_a_budget_that_may_bind_are_doubts():
    free = CMDP.unconstrained()
    demos = logged(cmdp=free)
    with pytest.warns(ca.FitWarning, match="poorly") as caught:
        ca.fit_reward(free, demos, ca.LinearRewards(REWARDS.features[..., 1:]))
    assert any("axis 0 is at most" in str(x.message) for x in caught)
    spent = ca.fit_reward(free, demos, REWARDS).expected_costs
    with pytest.warns(ca.FitWarning, match="cannot tell whether it binds"):
        ca.fit_reward(CMDP.replace(budgets=1.01 * spent), demos, REWARDS)
