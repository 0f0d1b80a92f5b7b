"""Every regularizer, forward and inverse, under the default solver and under descent-ascent."""

import numpy as np
import pytest
from oracles import (
    Crowding,
    Cubic,
    bundled,
    cvxpy_fit,
    cvxpy_solve,
    occupancy_of,
    random_cmdp,
    random_policy,
)
from scipy import sparse

import cirl_agents as ca
from cirl_envs import CMDP

pytestmark = pytest.mark.filterwarnings("ignore:.*(never to reach|expert breaks|can be trivial)")

REFERENCE = np.random.default_rng(0).dirichlet(np.ones(3), 8)
REGULARIZERS = [
    ca.KL(REFERENCE, 0.5),
    ca.Tsallis(1.0),
    ca.OccupancyL2(5.0),
    ca.OccupancyEntropy(0.3),
    Cubic(),
    Crowding(),
]
every = pytest.mark.parametrize("regularizer", REGULARIZERS, ids=lambda r: type(r).__name__)
both = pytest.mark.parametrize("solver", [None, ca.OccupancyGDA()], ids=["default", "gda"])


@every
@both
@pytest.mark.parametrize("seed", range(4))
def test_solve_agrees_with_cvxpy(regularizer, solver, seed):
    cmdp = random_cmdp(seed, awkward=seed % 2 == 1)
    objective, occupancy, multipliers = cvxpy_solve(cmdp, regularizer)
    found = ca.solve(cmdp, regularizer, solver=solver)
    assert multipliers.max() > 1e-3
    assert found.objective == pytest.approx(objective, abs=1e-5 if solver else 1e-6)
    assert found.occupancy == pytest.approx(occupancy, abs=1e-4)


@every
@both
@pytest.mark.parametrize("seed", range(2))
def test_fit_agrees_with_cvxpy(regularizer, solver, seed):
    cmdp, random = random_cmdp(seed, awkward=seed == 1), np.random.default_rng(seed)
    features, bound = random.normal(size=(8, 3, 4)), ca.L1Ball(0.5)
    expert = occupancy_of(cmdp, random_policy(cmdp, random, 0.5))
    rewards = ca.LinearRewards(features, bound=bound)
    fit = ca.fit_reward(cmdp, expert, rewards, regularizer, solver=solver)
    assert fit.occupancy == pytest.approx(
        cvxpy_fit(cmdp, expert, features, regularizer, bound), abs=1e-4
    )


@every
def test_the_fitted_reward_gives_the_expert_back(regularizer):
    cmdp = random_cmdp(3, awkward=True)
    expert = ca.solve(cmdp, regularizer).occupancy
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "state-actions"))
    fit = ca.fit_reward(cmdp, expert, rewards, regularizer)
    assert fit.solve(cmdp).occupancy == pytest.approx(expert, abs=1e-6)


@every
def test_gradients_match_differences(regularizer):
    random = np.random.default_rng(0)
    occupancy, change = random.random((8, 3)) / 12, 1e-7 * random.normal(size=(8, 3))
    difference = regularizer.value(occupancy + change) - regularizer.value(occupancy - change)
    assert difference == pytest.approx(
        2 * np.vdot(regularizer.gradient(occupancy), change), rel=1e-6
    )


@pytest.mark.parametrize("regularizer", [ca.Tsallis(1.0), ca.OccupancyL2(1.0)])
def test_the_least_norm_reward_for_an_unused_action(regularizer):
    # Every reward with r(a₂) − r(a₁) ≥ 1 explains an expert who only takes a₂.
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.0)
    fit = ca.fit_reward(cmdp, [[0, 1]], ca.LinearRewards(np.eye(2)[None]), regularizer)
    assert fit.weights == pytest.approx([-0.5, 0.5], abs=1e-3)


def test_a_deterministic_expert_is_unbounded_under_occupancy_entropy():
    cmdp = CMDP(np.ones((1, 2, 1)), [1], 0.5)
    with pytest.raises(ca.UnboundedError):
        ca.fit_reward(cmdp, [[0, 1]], ca.LinearRewards(np.eye(2)[None]), ca.OccupancyEntropy())


@pytest.mark.parametrize("solver", [None, ca.NPG(), ca.NPG(0.1), ca.OccupancyGDA()])
def test_kl_is_entropy_with_a_shifted_reward(solver):
    cmdp, reference = random_cmdp(0).unconstrained(), REFERENCE.copy()
    reference[2] = [0.5, 0.5, 0]
    shifted = cmdp.replace(
        reward=cmdp.reward + np.log(np.where(reference > 0, reference, 1)), allowed=reference > 0
    )
    found, expected = (
        ca.solve(cmdp, ca.KL(reference), solver=solver),
        ca.solve(shifted, ca.Entropy()),
    )
    assert found.policy == pytest.approx(expected.policy, abs=1e-5)
    assert found.objective == pytest.approx(expected.objective)


def test_a_users_hessian_on_a_model_too_large_for_dense_algebra():
    class WithHessian(Crowding):
        def hessian(self, occupancy):
            states, actions = occupancy.shape
            block = 2 * np.ones((actions, actions)) + np.eye(actions) / 5
            return sparse.kron(sparse.eye_array(states), block)

    cmdp = bundled("RandomGrid", size=10).replace(discount=0.9, budgets=[0.3] * 4)
    objective, _, _ = cvxpy_solve(cmdp, Crowding())
    assert ca.solve(cmdp, WithHessian()).objective == pytest.approx(objective, abs=1e-6)


@pytest.mark.parametrize("updates", ["extragradient", "alternating", "simultaneous"])
def test_each_update_rule_solves_the_papers_grid(updates):
    grid, solver = bundled("PaperGrid"), ca.OccupancyGDA(updates)
    expert = ca.solve(grid, ca.Entropy(), solver=solver)
    assert expert.objective == pytest.approx(15.3216756561, abs=1e-4)
    rewards = ca.LinearRewards(ca.ready_features(grid, "boundary"))
    fit = ca.fit_reward(grid, expert.occupancy, rewards, solver=solver)
    assert np.abs(fit.occupancy - expert.occupancy).sum() < 1e-5


def test_descent_ascent_solves_the_linear_program():
    found = ca.solve(bundled("PaperGrid"), None, solver=ca.OccupancyGDA())
    assert found.expected_return == pytest.approx(3.6403057882, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"bound": ca.L1Ball(1)}, {"bound": ca.LinfBall(1)}, {"bound": ca.L2Ball(1)}, {"ridge": 1}],
)
def test_a_fit_with_no_regularizer(options):
    cmdp, random = random_cmdp(0), np.random.default_rng(0)
    features = np.stack([cmdp.reward, random.normal(size=(8, 3))], axis=2)
    expert = ca.solve(cmdp.unconstrained(), None).occupancy  # better than the budgets allow
    with pytest.warns(UserWarning, match="can be trivial"):
        fit = ca.fit_reward(cmdp, expert, ca.LinearRewards(features, **options), None)
    order = {ca.L1Ball: np.inf, ca.LinfBall: 1}.get(type(options.get("bound")), 2)
    found, expected = (
        np.linalg.norm(np.einsum("sa,sad->d", occupancy - expert, features), order)
        for occupancy in (fit.occupancy, cvxpy_fit(cmdp, expert, features, None, **options))
    )
    assert found == pytest.approx(expected, abs=1e-6)
    assert found > 0.01
    assert fit.expected_return == pytest.approx(fit.solve(cmdp).expected_return, abs=1e-6)
    with pytest.raises(ca.UnboundedError):
        ca.fit_reward(cmdp, expert, ca.LinearRewards(features), None)


def test_a_solver_names_those_that_can():
    with pytest.raises(ValueError, match=r"solver=Newton.*solver=OccupancyGDA"):
        ca.solve(random_cmdp(0), ca.Tsallis(), solver=ca.NPG())


def test_a_concave_function_is_refused():
    class Concave(Cubic):
        def gradient(self, occupancy):
            return -occupancy

    with pytest.raises(ValueError, match="not convex"):
        ca.solve(random_cmdp(0), Concave())
