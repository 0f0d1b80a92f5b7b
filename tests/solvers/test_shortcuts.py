"""What makes large and many-task problems quick, against the plain way to the same answer."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from models import no_locality
from scipy import sparse
from scipy.sparse.linalg import splu

import cirl_agents as ca
from cirl_agents.analysis import angles
from cirl_agents.irl.estimators.likelihood import scoring
from cirl_agents.planning import dynamics
from cirl_agents.planning.banded import BandedPlan
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.bands import CompiledBands
from cirl_agents.planning.linear.method import forced, method_for
from cirl_agents.planning.plans import first_plan
from cirl_agents.planning.policies import mixing
from cirl_agents.planning.regularizers import Unregularized
from cirl_agents.planning.units import Units
from cirl_agents.solvers import newton, problem
from cirl_agents.solvers.curvature import DenseCurvature, SparseCurvature
from cirl_agents.solvers.descent import dual
from cirl_agents.solvers.descent.stragglers import with_stragglers_moved
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.threads import in_threads, share_out

pytestmark = pytest.mark.filterwarnings("ignore::cirl_agents.CirlWarning")

ENTROPY = ca.Entropy(0.1)


def grid(size, seed=0):
    return gym.make("cirl/RandomGrid-v0", size=size, map_seed=seed).unwrapped


def logged(cmdp, episodes, seed=0):
    env = gym.make("cirl/Tabular-v0", cmdp=cmdp)
    return ca.collect(env, ca.solve(cmdp, ENTROPY), episodes, seed=seed)


def spied(monkeypatch, module, name):
    """The results of a function, which goes on working."""
    results, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *x: results.append(function(*x)) or results[-1])
    return results


@pytest.mark.parametrize(
    ("cmdp", "kind"),
    [
        (grid(130).cmdp, "iterative"),  # in two blocks
        (no_locality(300), "iterative"),
        (no_locality(300, 0.9999), "iterative"),
        (grid(13).cmdp, "direct"),
    ],
)
def test_several_right_sides_in_any_units(cmdp, kind):
    random, dynamics = np.random.default_rng(0), Dynamics(cmdp)
    policy = random.dirichlet(np.full(cmdp.n_actions, 0.3), cmdp.n_states)
    with forced(kind):
        system = method_for(cmdp.transitions, dynamics.units, compiled=True).system(policy)
    chain = cmdp.discount * mixing(policy) @ cmdp.transitions
    factors = splu(sparse.csc_array(sparse.eye_array(cmdp.n_states) - chain))
    sides = random.normal(size=(cmdp.n_states, 6)) * [1, 1e-150, 1e150, 0, 0, 1]
    sides[3, 4] = 1
    for found, turned in ((system.values(sides), "N"), (system.visits(sides), "T")):
        exact = factors.solve(sides, turned)
        assert (np.abs(found - exact).max(axis=0) <= 1e-9 * np.abs(exact).max(axis=0)).all()
    assert system.visits(sides[:, 0]) == pytest.approx(exact[:, 0], rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("width", [0, 1, 2, 3, 4, 5, 9])
def test_compiled_bands_of_any_width_length_and_order(width):
    random = np.random.default_rng(width)
    for size in range(120, 124):
        near = np.abs(np.subtract.outer(*[random.permutation(size)] * 2)) <= width
        moves = random.random((size, 2, size)) * near[:, None]
        moves /= moves.sum(axis=2, keepdims=True)
        stored = sparse.csr_array(np.ones((2 * size, size)))  # with every zero
        stored.data[:] = moves.ravel()
        cmdp = CMDP(stored, initial=np.eye(size)[0], discount=0.95)
        policy = random.dirichlet([1, 1], size)
        system = method_for(cmdp.transitions, Units.of(cmdp), compiled=True).system(policy)
        assert isinstance(system, CompiledBands)
        matrix = np.eye(size) - 0.95 * np.einsum("sa,sat->st", policy, moves)
        for sides in (np.arange(size), random.normal(size=(size, 5))):
            assert matrix @ system.values(sides) == pytest.approx(sides, abs=1e-10)
            assert matrix.T @ system.visits(sides) == pytest.approx(sides, abs=1e-10)


@pytest.mark.parametrize("singular", [False, True])
def test_a_sparse_hessian_solves_as_a_dense_one(singular):
    random, matrix = np.random.default_rng(0), np.zeros((43, 43))
    for first in range(3, 43, 4):
        entries, rows = np.r_[:3, first : first + 4], random.normal(size=(9, 7))
        rows[:, 4] = rows[:, 3] if singular else rows[:, 4]
        matrix[np.ix_(entries, entries)] += rows.T @ rows
    free = random.random(43) < 0.9
    target = matrix @ (free * random.normal(size=43))
    found = SparseCurvature(sparse.csr_array(matrix)).solve(free, target)
    assert found == pytest.approx(DenseCurvature(matrix).solve(free, target), abs=1e-9)
    assert (matrix @ found)[free] == pytest.approx(target[free])


@pytest.mark.parametrize("case", ["binding", "slack", "a cost as a feature", "wrong budgets"])
def test_a_likelihood_from_free_prices_is_the_one_from_zero(case, monkeypatch):
    env = grid(20, 1)
    cmdp = env.cmdp.replace(budgets=[2, 2, 9, 9]) if case == "slack" else env.cmdp
    demos, features = logged(cmdp, 60), env.features.toarray()
    if case == "a cost as a feature":
        features = np.c_[features, cmdp.costs[:, 0, 0]]
    if case == "wrong budgets":
        cmdp = cmdp.replace(budgets=[1.2, 2, 2, 3])
    starts, fits = spied(monkeypatch, scoring, "near_the_peak"), []
    for kind in ("direct", "iterative"):
        with forced(kind):
            rewards = ca.LinearRewards(features)
            fits.append(ca.fit_reward(cmdp, demos, rewards, ENTROPY, estimator="likelihood"))
    assert [x is not None for x in starts] == [False, case in ("binding", "slack")]
    assert fits[1].weights == pytest.approx(fits[0].weights, abs=1e-6)
    assert fits[1].standard_errors == pytest.approx(fits[0].standard_errors, rel=1e-3)
    assert len(fits[1].doubts) == len(fits[0].doubts)


@pytest.mark.parametrize("kind", ["plain", "ends and masks", "reference", "huge"])
def test_a_compiled_plan_is_the_plain_one(kind):
    random, cmdp, regularizer = np.random.default_rng(0), grid(12, 1).cmdp, ENTROPY
    if kind != "plain":
        allowed = (random.random(cmdp.allowed.shape) < 0.7) | (np.arange(4) == 1)
        cmdp = cmdp.replace(terminal=np.arange(144) % 31 == 7, allowed=allowed, reward=None)
    if kind == "reference":
        regularizer = ca.KL(random.dirichlet(np.ones(4), 144), 0.2)
    model, unit = Dynamics(cmdp).among(60), 1e4 if kind == "huge" else 1.0
    columns = Columns(model, [random.normal(size=(144, 2)), random.normal(size=(144, 4, 1))])
    reward, change = unit * columns.combine(np.ones(3)), columns.combine(np.full(3, 1e-3))
    plans = first_plan(model, regularizer), SoftPlan(model, regularizer)
    assert isinstance(plans[0], BandedPlan)
    for step in (
        lambda x: x.evaluated(reward, replace(regularizer, weight=1.0), rough=True),
        lambda x: x.evaluated(-reward, regularizer, rough=True),
        lambda x: x.nudged(change, rough=True),
        lambda x: x.following(model.uniform()).evaluated(reward),
        lambda x: x.evaluated(change, Unregularized(1.0), rough=True),
    ):
        compiled, plain = plans = [step(x).optimized(1e-11) for x in plans]
        assert compiled.value == pytest.approx(plain.value, abs=1e-11 * unit)
        assert compiled.policy == pytest.approx(plain.policy, abs=1e-8)
        assert compiled.occupancy == pytest.approx(plain.occupancy, abs=1e-9)
        assert not compiled.policy[~cmdp.allowed].any()
        if plain.regularizer.steep:
            assert compiled.hessian(columns) == pytest.approx(plain.hessian(columns), rel=1e-6)


def test_a_sparse_hessian_is_called_positive_as_a_dense_one_is():
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(30, 30)))[0]
    free, scales = np.ones(30, bool), 10 ** random.uniform(-3, 3, 30)
    for least, above in ((1e-3, True), (2e-8, True), (5e-9, False), (-1e-3, False)):
        matrix = turn * np.r_[least, np.ones(29)] @ turn.T * np.outer(scales, scales)
        assert SparseCurvature(sparse.csr_array(matrix)).is_above(free, scales, 1e-8, 0) == above


def test_jobs_in_threads_give_a_loops_results_and_its_first_error():
    assert in_threads(abs, range(0, -50, -1)) == [*range(50)]
    with pytest.raises(KeyError, match="7"):
        in_threads(dict.fromkeys(range(7)).__getitem__, range(50))


def test_many_tasks_from_a_pilot_fit_as_they_do_from_zero(monkeypatch):
    maps, tasks = [grid(12, seed) for seed in range(70)], []
    for seed, env in enumerate(maps):
        features = env.features[:, :3]
        cmdp = env.cmdp.replace(reward=features @ [0.1, -0.1, 0.05], discount=0.9)
        cmdp = cmdp.replace(budgets=[0.4, np.inf, np.inf, np.inf])
        tasks.append(ca.Task(cmdp, logged(cmdp, 20, seed), features))
    rewards = ca.LinearRewards(tasks[0].features)
    for module, name, estimator in (
        (newton, "pilot_guess", "occupancy"),
        (scoring, "near_the_peak", "likelihood"),
    ):
        starts = spied(monkeypatch, module, name)
        monkeypatch.setattr(dual, "SPARSE_BUDGETS", 60)
        monkeypatch.setattr(problem, "THREADED_STATES", 100)
        monkeypatch.setattr(dynamics, "MANY_TASKS", 60)
        quick = ca.fit_shared_reward(tasks, rewards, ENTROPY, estimator=estimator)
        assert starts[0] is not None
        monkeypatch.setattr(module, name, lambda *_: None)
        monkeypatch.setattr(dual, "SPARSE_BUDGETS", 300)
        monkeypatch.setattr(dynamics, "MANY_TASKS", 99)
        plain = ca.fit_shared_reward(tasks, rewards, ENTROPY, estimator=estimator)
        assert quick.weights == pytest.approx(plain.weights, abs=1e-6)


@pytest.mark.parametrize("kind", ["terrains", "smooth", "nearly shaping", "dependent"])
def test_iterated_angles_are_the_factored_ones(kind, monkeypatch):
    env = grid(40)
    cmdp, terrains = env.cmdp, env.features.toarray()[:, :4]
    rows, columns = np.divmod(np.arange(cmdp.n_states), 40) / np.float64(40)
    potential = np.sin(5 * rows) + terrains[:, 0]
    shaping = Dynamics(cmdp).shaping(potential)[..., None]
    by_pair = terrains[:, None].repeat(4, axis=1)
    features = {
        "terrains": terrains,
        "smooth": np.c_[rows, columns, rows * columns, np.cos(9 * rows)],
        "nearly shaping": np.dstack([1e3 * by_pair[..., :2], shaping + 1e-4 * by_pair[..., 2:3]]),
        "dependent": np.c_[terrains, terrains @ [1, 2, 0, 0], np.ones(len(rows))],
    }[kind]
    factored = ca.identifiability(cmdp, ca.LinearRewards(features), ENTROPY)
    monkeypatch.setattr(angles, "FACTORED_STATES", 0)
    with forced("iterative"):
        iterated = ca.identifiability(cmdp, ca.LinearRewards(features), ENTROPY)
    assert iterated.principal_angle == pytest.approx(factored.principal_angle, rel=1e-3)
    assert iterated.principal_angle > 0
    assert str(iterated) == str(factored)


def test_shared_work_covers_every_block_once_and_raises_what_a_thread_does():
    done = []

    def some(first, end):
        share_out(lambda low, high: done.extend(range(first + low, first + high)), end - first)
        if end == 9:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        share_out(some, 9)
    assert sorted(done) == [*range(9)]


def test_a_straggler_takes_steps_of_its_own():
    cmdp = grid(12, 1).cmdp.replace(discount=0.9, budgets=[0.4, np.inf, np.inf, np.inf])
    best, terms = ca.solve(cmdp, ENTROPY), [TaskTerm.of(cmdp, cmdp.reward, share=1 / 60)] * 60
    many, prices = problem.Problem.of(terms, ENTROPY), np.full(60, best.multipliers[0])
    point = dual.DualPoint.origin(many, ENTROPY).moved(prices * (np.arange(60) != 7), 1e-9)
    after = with_stragglers_moved(point)
    assert after.value < point.value
    assert after.error < 0.02 < point.error
    assert np.flatnonzero(after.parameters != point.parameters).tolist() == [7]


def test_an_iterated_task_with_no_budget_joins_a_likelihood_fit():
    env = grid(12, 1)
    rewards, models = ca.LinearRewards(env.features[:, :3]), [env.cmdp, env.cmdp.unconstrained()]
    models = [x.replace(reward=rewards.features @ [0.1, -0.1, 0.05]) for x in models]
    tasks, weights = [ca.Task(x, logged(x, 20)) for x in models], []
    for kind in ("direct", "iterative"):
        with forced(kind):
            fit = ca.fit_shared_reward(tasks, rewards, ENTROPY, estimator="likelihood")
        weights.append(fit.weights)
    assert weights[1] == pytest.approx(weights[0], abs=1e-6)


def test_a_pilot_guesses_each_multiplier_in_its_own_units():
    cmdp, units = grid(12, 1).cmdp, 10.0 ** np.tile([-9, 0, 9], 20)
    models = [cmdp.replace(costs=x * cmdp.given_costs, budgets=x * cmdp.budgets) for x in units]
    terms = [TaskTerm.of(x, None, cmdp.given_costs[:, :1], share=1 / 60) for x in models]

    def fit(pilot, _):
        return replace(dual.DualPoint.origin(pilot, ENTROPY), parameters=1 / pilot.scales)

    many = problem.Problem.of(terms, ENTROPY)
    assert newton.pilot_guess(many, fit) * many.scales == pytest.approx(1)
