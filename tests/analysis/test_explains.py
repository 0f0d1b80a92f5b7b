import cvxpy as cp
import numpy as np
import pytest
from analysis import literal
from oracles import bundled, cvxpy_solve, random_cmdp

import cirl_agents as ca

GRID = bundled("PaperGrid")


@pytest.mark.parametrize("regularizer", [*literal.REGULARIZERS, ca.OccupancyEntropy(0.5)], ids=repr)
@pytest.mark.parametrize(("kind", "seed"), literal.CASES)
def test_split_and_distance(kind, seed, regularizer):
    cmdp, random = literal.model(kind, seed), np.random.default_rng(seed)
    solution = ca.solve(cmdp, regularizer)
    occupancy, prices = solution.occupancy, 0.7 * (solution.multipliers > 1e-6)
    moved = cmdp.reward + literal.shaping(cmdp) @ random.normal(size=cmdp.n_states)
    moved += cmdp.costs @ prices
    noise = 1e-9 * random.normal(size=occupancy.shape)
    for given in (occupancy, occupancy + noise, cvxpy_solve(cmdp, regularizer)[1]):
        assert ca.explains(cmdp, given, moved, regularizer).distance < 1e-5
        assert ca.explains(cmdp, given, moved, regularizer)

    other = cmdp.reward + random.normal(size=occupancy.shape) * ~cmdp.terminal[:, None]
    result, nearest = ca.explains(cmdp, occupancy, other, regularizer), cp.Variable(other.size)
    rules = literal.normal_cone(cmdp, occupancy, nearest, regularizer)
    distance = cp.Problem(cp.Minimize(cp.norm(nearest - other.ravel())), rules).solve(cp.CLARABEL)
    assert not result
    if isinstance(regularizer, ca.Tsallis) and kind == "deterministic":  # documented as a bound
        assert distance - 1e-6 <= result.distance <= 1.2 * distance
    else:
        assert result.distance == pytest.approx(distance, rel=1e-4)
    split, pairs = result.split, literal.counted(cmdp)
    terms = split.subgradient + split.shaping + split.active_costs + split.unused_actions
    assert np.allclose(terms + split.remainder, other)
    assert np.allclose(split.shaping[pairs], (literal.shaping(cmdp) @ split.potential)[pairs])
    assert min(split.multipliers.min(), -split.unused_actions[pairs].max()) >= 0
    assert abs((split.unused_actions * occupancy).sum()) < 1e-8
    assert ca.explains(cmdp, occupancy, terms, regularizer)


def test_example_4_4():
    cmdp, expert = literal.one_state([0.0, 2.0], [[[0.0], [1.0]]], [0.75]), [[0.25, 0.75]]
    assert ca.explains(cmdp, expert, [[0, 2]]).split.multipliers == pytest.approx([2 - np.log(3)])
    assert ca.explains(cmdp, expert, [[0, 9]])
    assert ca.explains(cmdp, expert, [[0, 1]]).distance == pytest.approx((np.log(3) - 1) / 2**0.5)
    assert not ca.explains(cmdp.unconstrained(), expert, [[0, 2]])


@pytest.mark.parametrize("weight", [1.0, 0.01, 0.001])
def test_sharp_experts_with_another_solvers_noise(weight):
    regularizer = ca.Entropy(weight)
    occupancy = ca.solve(GRID, regularizer).occupancy
    noisy = occupancy + 1e-9 * np.random.default_rng(0).normal(size=occupancy.shape)
    assert ca.explains(GRID, noisy, GRID.reward + 3, regularizer)
    assert ca.explains(GRID, occupancy, GRID.reward + 3, regularizer, tol=0)
    assert not ca.explains(GRID, noisy, GRID.reward + 0.01 * np.eye(36)[:, 5:6], regularizer)


def test_a_tolerance_of_zero_reads_the_smallest_entries():
    cmdp = literal.one_state([0.0, 40.0])
    expert = ca.solve(cmdp, ca.Entropy(1.0)).occupancy
    assert ca.explains(cmdp, expert, [[0, 50]])
    assert ca.explains(cmdp, expert, [[0, 50]], tol=0).distance == pytest.approx(10 / 2**0.5)


def test_with_no_regularizer_any_of_the_optima_is_explained():
    cmdp = literal.one_state([1.0, 1.0, 0.0])
    for expert in ([[1, 0, 0]], [[0, 1, 0]], [[0.3, 0.7 - 3e-8, 3e-8]]):
        assert ca.explains(cmdp, expert, cmdp.reward, None)
    assert not ca.explains(cmdp, [[0.3, 0.6999, 1e-4]], cmdp.reward, None)


def test_occupancies_that_no_reward_explains():
    free = ca.solve(GRID.unconstrained(), ca.Entropy(1.0)).occupancy
    zero = literal.one_state([0.0, 0.0], [[[0.0], [1.0]]], [0.0])
    for cmdp, occupancy, reason in [
        (GRID, free, "breaks the budget 'upper'"),
        (GRID, np.full((36, 4), 1 / 144), "flow is off"),
        (GRID, ca.solve(GRID, None).occupancy, "never takes"),
        (GRID.replace(budgets=[1e-4, 1e-4]), free, "No policy meets"),
        (zero, [[0.5, 0.5]], "budget of zero"),
    ]:
        result = ca.explains(cmdp, occupancy, cmdp.reward)
        assert (bool(result), result.distance) == (False, np.inf)
        assert reason in str(result)


def test_a_constant_matters_with_terminal_states():
    cmdp = random_cmdp(1, awkward=True)
    assert not ca.explains(cmdp, ca.solve(cmdp, ca.Entropy(1.0)).occupancy, cmdp.reward + 1)
    assert ca.reward_distance(cmdp, cmdp.reward, cmdp.reward + 1) > 1
    assert ca.reward_distance(GRID, GRID.reward, GRID.reward + 1) < 1e-12


def test_rewards_per_transition():
    potential = np.random.default_rng(0).normal(size=36)
    reward = GRID.reward[..., None] + 0.9 * potential - potential[:, None, None]
    assert ca.explains(GRID, ca.solve(GRID, ca.Entropy(1.0)).occupancy, reward)
    assert ca.reward_distance(GRID, reward, GRID.reward, up_to="shaping") < 1e-10
    assert ca.reward_distance(GRID, reward, GRID.reward) > 1


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
@pytest.mark.parametrize("awkward", [False, True])
def test_distances_are_dense_least_squares(discount, awkward):
    cmdp = random_cmdp(3, discount=discount, awkward=awkward)
    other = np.random.default_rng(0).normal(size=(8, 3))
    difference = (cmdp.reward - other)[literal.counted(cmdp)]
    xi = literal.stacked([cmdp], np.eye(8))[1]
    for up_to, basis in [("shaping", xi[:, :8]), ("costs", xi)]:
        expected = np.linalg.norm(difference - basis @ np.linalg.lstsq(basis, difference)[0])
        assert ca.reward_distance(cmdp, cmdp.reward, other, up_to=up_to) == pytest.approx(expected)


def test_only_active_costs_are_taken_out():
    cmdp = GRID.replace(budgets=[0.02, 9.0])
    options = {"up_to": "costs", "occupancy": ca.solve(cmdp, ca.Entropy(1.0)).occupancy}
    upper, lower = (
        ca.reward_distance(cmdp, cmdp.costs[..., k], np.zeros(36), **options) for k in range(2)
    )
    assert upper < 1e-10 < 0.1 < lower
    with pytest.raises(ValueError, match="up_to"):
        ca.reward_distance(cmdp, cmdp.reward, cmdp.reward, up_to="scale")
