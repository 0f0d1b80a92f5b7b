import runpy
from pathlib import Path

import cvxpy as cp
import gymnasium as gym
import numpy as np
import pytest
from analysis import literal
from oracles import bundled, random_cmdp
from scipy.linalg import subspace_angles

import cirl_agents as ca
from cirl_envs import CMDP

GRID = bundled("PaperGrid")
ENTROPY = ca.Entropy(1.0)


def grid_class(kind, **options):
    return ca.LinearRewards(ca.ready_features(GRID, kind), **options)


def sources(report):
    return [(one.source, len(one.directions), *one.constraints) for one in report.ambiguities]


def test_the_papers_grid():
    boundary, states = (ca.identifiability(GRID, grid_class(k)) for k in ("boundary", "states"))
    assert (boundary.ambiguous_dimension, states.ambiguous_dimension) == (0, 3)
    assert (boundary.identified, boundary.up_to_constant, boundary.rank_condition) == (True,) * 3
    assert (states.identified, states.up_to_constant, states.rank_condition) == (False,) * 3
    assert sources(states) == [
        ("constant", 1),
        ("constraint", 1, "upper"),
        ("constraint", 1, "lower"),
    ]
    assert states.ambiguities[2].features == ("row 3 column 2", "row 3 column 3")
    assert "price of the budget 'lower'" in str(states)
    assert states.weight_ranges is None
    free = ca.identifiability(GRID.unconstrained(), grid_class("states"))
    assert (free.identified, free.up_to_constant) == (False, True)
    assert free.verdict.startswith("Identified up to a constant")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
def test_directions_and_rank_condition_are_the_literal_ones(seed, discount):
    random = np.random.default_rng(seed)
    cmdps = [
        random_cmdp(seed + 10 * task, discount=discount, awkward=seed % 2)
        for task in range(1 + seed // 4)
    ]
    first = cmdps[0]
    shaped = literal.shaping(first) @ random.normal(size=8)
    features = np.dstack([literal.mixed_features(first, seed), shaped + first.reward])
    if seed % 4 > 1:
        features = np.eye(8)
    expected = literal.ambiguous(cmdps, features)
    report = ca.identifiability(cmdps, ca.LinearRewards(features))
    assert report.ambiguous_dimension == expected.shape[1]
    assert np.allclose(report.directions.T @ report.directions, expected @ expected.T, atol=1e-6)
    assert sum(len(one.directions) for one in report.ambiguities) == expected.shape[1]
    phi, xi = literal.stacked(cmdps, features)
    ranks = [literal.rank(matrix) for matrix in (np.hstack([phi, xi]), phi, xi)]
    assert report.rank_condition == (ranks[0] == ranks[1] + ranks[2])
    units = 10.0 ** random.integers(-6, 7, features.shape[-1])
    rescaled = ca.identifiability(cmdps, ca.LinearRewards(features * units))
    assert sources(rescaled) == sources(report)
    assert rescaled.principal_angle == pytest.approx(report.principal_angle, abs=1e-6)


@pytest.mark.parametrize("tasks", [1, 2])
def test_principal_angle_is_scipys(tasks):
    cmdps = [random_cmdp(seed) for seed in range(tasks)]
    features = np.dstack([np.random.default_rng(5).normal(size=(8, 3, 4)), np.ones((8, 3))])
    angles = np.sort(subspace_angles(*literal.stacked(cmdps, features)))
    report = ca.identifiability(cmdps, ca.LinearRewards(features))
    assert report.principal_angle == pytest.approx(angles[1], rel=1e-7)  # after the constant's


def test_a_feature_that_is_nearly_a_cost_is_weak():
    cmdp = random_cmdp(0)
    features = np.dstack([cmdp.reward, cmdp.costs[..., 0] + 1e-4 * cmdp.reward**2])
    report = ca.identifiability(cmdp, ca.LinearRewards(features, names=["pay", "risk"]))
    assert report.identified
    assert np.allclose(np.abs(report.weak_directions), [[0, 1]], atol=1e-3)
    assert "'risk' is identified only weakly" in report.verdict


@pytest.mark.parametrize("regularizer", [*literal.REGULARIZERS, ca.Entropy(0.05)], ids=repr)
@pytest.mark.parametrize(("kind", "seed"), literal.CASES)
def test_ranges_are_those_of_theorem_4_5(kind, seed, regularizer):
    cmdp = literal.model(kind, seed)
    features, expert = literal.mixed_features(cmdp, seed), ca.solve(cmdp, regularizer).occupancy
    weights, direction = cp.Variable(5), cp.Parameter(5)
    rules = literal.normal_cone(cmdp, expert, features.reshape(-1, 5) @ weights, regularizer)
    ball = {0: ca.L1Ball(3), 8: ca.LinfBall(3)}.get(seed, ca.L2Ball(3))
    program = cp.Problem(
        cp.Minimize(direction @ weights), [*rules, cp.norm(weights, ball.order) <= 3]
    )
    expected = np.zeros((5, 2))
    for index, side in np.ndindex(5, 2):
        direction.value = np.eye(5)[index] * (1 - 2 * side)
        expected[index, side] = literal.solved(program) * (1 - 2 * side)
    rewards = ca.LinearRewards(features, bound=ball)
    report = ca.identifiability(cmdp, rewards, regularizer, expert=expert)
    assert np.allclose(report.weight_ranges, expected, atol=1e-5)


def test_an_active_budget_gives_a_one_sided_range_and_a_slack_one_none():
    cmdp = literal.one_state([0.0, 2.0], [[[0.0], [1.0]]], [0.75])  # Example 4.4
    rewards = ca.LinearRewards([[[0.0], [1.0]]])
    report = ca.identifiability(cmdp, rewards, expert=[[0.25, 0.75]])
    assert np.allclose(report.weight_ranges, [[np.log(3), np.inf]])
    report = ca.identifiability(cmdp, rewards, expert=[[0.5, 0.5]])
    assert (report.identified, report.active_constraints) == (True, ())
    assert np.allclose(report.weight_ranges, 0)


def test_opposed_budgets_with_no_price_leave_no_room():
    costs = np.array([[[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]])
    cmdp, expert = literal.one_state([0.0] * 3, costs, [1 / 3] * 2), np.full((1, 3), 1 / 3)
    rewards = ca.LinearRewards(costs @ [[1.0], [-1.0]])
    assert sources(ca.identifiability(cmdp, rewards)) == [("constraint", 1, "cost_0", "cost_1")]
    assert ca.identifiability(cmdp, rewards, expert=expert).identified


def test_a_regularizer_that_is_not_steep_needs_the_expert():
    cmdp, rewards = literal.one_state([0.0, 2.0]), ca.LinearRewards([[[0.0], [1.0]]])  # Example 4.8
    report = ca.identifiability(cmdp, rewards, ca.OccupancyL2(1.0))
    assert (report.identified, report.up_to_constant, report.rank_condition) == (None, None, True)
    assert report.verdict.startswith("Unknown")
    bounded = ca.LinearRewards(rewards.features, bound=ca.LinfBall(5))
    report = ca.identifiability(cmdp, bounded, ca.OccupancyL2(1.0), expert=[[0.0, 1.0]])
    assert sources(report) == [("unused actions", 1)]
    assert np.allclose(report.weight_ranges, [[1, 5]], atol=1e-4)
    assert ca.identifiability(cmdp, bounded, ca.OccupancyL2(1.0), expert=[[0.4, 0.6]]).identified


def test_with_terminal_states_a_constant_is_identified():
    cmdp, constant = random_cmdp(1, awkward=True).unconstrained(), np.ones((8, 3, 1))
    assert ca.identifiability(cmdp, ca.LinearRewards(constant)).identified
    timed = cmdp.replace(costs=np.ones((8, 1)) * ~cmdp.terminal[:, None], budgets=[3.0])
    report = ca.identifiability(timed, ca.LinearRewards(constant))
    assert (sources(report), report.up_to_constant) == ([("constraint", 1, "cost_0")], False)


def test_repeated_and_unreachable_features_are_named():
    cmdp = random_cmdp(1, awkward=True).unconstrained()
    features = np.eye(8)[:, [2, 2, 3, 7]] * [1, 5, 1, 1]
    report = ca.identifiability(cmdp, ca.LinearRewards(features, names=list("abcd")))
    found = [(one.source, one.features) for one in report.ambiguities]
    assert found == [("repeated features", ("a", "b")), ("unreachable states", ("d",))]
    assert (report.rank_condition, report.up_to_constant) == (True, False)


def test_a_budget_of_zero_or_a_reference_hides_the_reward_behind_it():
    cmdp = literal.one_state([0.0] * 3, [[[0.0], [0.0], [1.0]]], [0.0])
    rewards = ca.LinearRewards(np.eye(3)[None, :, 1:])
    report = ca.identifiability(cmdp, rewards, expert=[[0.5, 0.5, 0.0]])
    assert sources(report) == [("excluded actions", 1, "cost_0")]
    assert np.allclose(report.weight_ranges, [[0, 0], [-np.inf, np.inf]])
    report = ca.identifiability(cmdp.unconstrained(), rewards, ca.KL([[0.5, 0.5, 0.0]]))
    assert sources(report) == [("excluded actions", 1)]


def test_what_only_vanishing_probabilities_identify_is_flagged():
    rewards = ca.LinearRewards(np.eye(3)[None, :, 1:], names=["seen", "rare"])
    cmdp, expert = literal.one_state([0.0] * 3), [[0.5, 0.5, 1e-30]]
    assert "on 'rare' is not pinned" in str(ca.identifiability(cmdp, rewards, expert=expert))
    assert "no sample shows" in str(ca.transferability(cmdp, cmdp, rewards, expert=expert))
    assert "pinned" not in str(ca.identifiability(cmdp, rewards, expert=[[0.5, 0.499, 0.001]]))


def test_one_action_tells_nothing():
    report = ca.identifiability(CMDP(np.ones((1, 1, 1)), [1.0], 0.5), ca.LinearRewards([[1.0]]))
    assert (sources(report), report.up_to_constant) == ([("constant", 1)], True)


def test_two_experts_bound_by_the_same_hazard_are_not_certified():
    rewards, other = grid_class("states"), GRID.replace(discount=0.85)
    tasks = [ca.Task(cmdp, ca.solve(cmdp, ENTROPY).occupancy) for cmdp in (GRID, other)]
    report = ca.identifiability(tasks, rewards)
    assert report.ambiguous_dimension == 3
    assert report.ambiguities[1].constraints == ("upper (task 0)", "upper (task 1)")
    free = GRID.unconstrained()
    tasks[1] = ca.Task(free, ca.solve(free, ENTROPY).occupancy)
    fit = ca.fit_shared_reward(tasks, rewards)
    assert ca.identifiability(tasks, rewards, expert=fit).up_to_constant


def test_the_example_recovers_what_neither_expert_does_alone(capsys):
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "two_experts.py"))
    *alone, together = found["errors"]
    assert min(alone) > 0.1
    assert together < 1e-6
    assert "Identified up to a constant" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:The demonstrations break")
def test_demonstrations_are_judged_by_their_fit():
    demos = ca.collect(gym.make("cirl/PaperGrid-v0"), ca.solve(GRID, ENTROPY), 200, seed=0)
    rewards = grid_class("states", bound=ca.L2Ball(1.0))
    fit = ca.fit_reward(GRID, demos, rewards)
    report, again = (ca.identifiability(GRID, rewards, expert=one) for one in (fit, demos))
    assert report.verdict == again.verdict
    assert "sampling error" in report.verdict
    assert not report.identified
    low, high = report.weight_ranges.T
    assert ((low <= fit.weights + 1e-9) & (fit.weights <= high + 1e-9)).all()
    with pytest.raises(ValueError, match="fit to other models"):
        ca.identifiability(GRID.unconstrained(), rewards, expert=fit)
    with pytest.raises(ValueError, match="the fit was made with"):
        ca.identifiability(GRID, rewards, ca.Entropy(2.0), expert=fit)


@pytest.mark.parametrize(
    ("arguments", "expert", "message"),
    [
        (([], grid_class("states")), None, "empty"),
        ((GRID, np.eye(36)), None, "LinearRewards"),
        (([GRID, GRID], grid_class("states")), np.ones((36, 4)) / 144, "one for each"),
        ((GRID, grid_class("states")), np.ones((36, 4)) / 4, "is a policy"),
        ((GRID, ca.LinearRewards(np.ones((36, 5001)))), None, "too many"),
    ],
)
def test_bad_input(arguments, expert, message):
    with pytest.raises(ValueError, match=message):
        ca.identifiability(*arguments, expert=expert)
