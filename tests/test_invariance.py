"""An answer does not depend on how its problem is written down.

Each case solves or fits a well-scaled problem, and again in other units, with offsets, fillers,
penalties and other labels. Set CIRL_CASES to run more than the quick share.
"""

import os
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from oracles import dense_transitions, random_cmdp

import cirl_agents as ca
from cirl_envs import CMDP

CASES = int(os.environ.get("CIRL_CASES", "12"))

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*never to reach",
    "ignore::cirl_agents.BudgetWarning",
    "ignore::cirl_agents.DataWarning",
)


def plain_model(seed):
    """With forbidden pairs and an unreachable last state. Episodes end in a third of them."""
    random = np.random.default_rng([2, seed])
    shape = random.integers(4, 9), random.integers(2, 5), random.integers(0, 3)
    base = random_cmdp(seed, *shape, random.choice([0.5, 0.9, 0.99]))
    moves, start = dense_transitions(base) + 0.01, base.initial + 0.01
    moves[:-1, :, -1] = start[-1] = 0
    allowed = random.random(shape[:2]) > 0.25
    allowed[:, :2] = True
    terminal = (np.arange(shape[0]) == 1) & (seed % 3 == 0)
    live = ~terminal[:, None]
    model = CMDP(
        moves / moves.sum(axis=2, keepdims=True),
        start / start.sum(),
        base.discount,
        reward=base.reward * live,
        costs=base.costs * live[..., None],
        budgets=base.budgets,
        terminal=terminal,
        allowed=allowed,
    )
    even = ca.evaluate_policy(model, model.allowed / model.allowed.sum(axis=1, keepdims=True))
    return model.replace(budgets=even.expected_costs), random


class Rewriting:
    """The same model in other words. `penalty` stands in for `allowed`, if it is given."""

    def __init__(self, cmdp, random, penalty=None):
        self.plain, self.random = cmdp, random
        self.states, self.actions = (random.permutation(n) for n in cmdp.allowed.shape)
        reward, (self.unit,), (self.offset,) = self.table(cmdp.reward[..., None])
        costs, self.cost_units, offsets = self.table(cmdp.costs)
        allowed = self.moved(cmdp.allowed)
        if penalty:
            reward[~allowed], costs[~allowed] = -penalty * self.unit, offsets
        self.cmdp = CMDP(
            self.moved(dense_transitions(cmdp))[..., self.states],
            cmdp.initial[self.states],
            cmdp.discount,
            reward=reward[..., 0],
            costs=costs,
            budgets=cmdp.budgets * self.cost_units + offsets / (1 - cmdp.discount),
            terminal=cmdp.terminal[self.states],
            allowed=None if penalty else allowed,
        )

    def moved(self, table):
        return table[self.states][:, self.actions]

    def table(self, values):
        """(S, A, N) values in new units from a new origin, with fillers; the units; the origins."""
        cmdp, random, count = self.plain, self.random, values.shape[-1]
        units = 10.0 ** random.integers(-9, 10, count)
        offsets = random.choice([0, 1e3, -5e6, 1e8], count) * units * (not cmdp.terminal.any())
        values = values * units + offsets
        idle = ~cmdp.allowed | (np.arange(cmdp.n_states) == cmdp.n_states - 1)[:, None]
        values[idle] = random.choice([0, 999_999, -1e20, 1e20], (idle.sum(), count))
        return self.moved(values), units, offsets


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        (ca.Entropy, None),
        (ca.Entropy, ca.NPG()),
        (ca.Tsallis, None),
        (ca.OccupancyL2, None),
        (ca.OccupancyEntropy, ca.OccupancyGDA()),
        (None, None),
    ],
)
def test_a_plan(seed, kind, solver):
    cmdp, random = plain_model(seed)
    other = Rewriting(cmdp, random, 10.0 ** random.integers(9, 21) if seed % 2 else None)
    plain = ca.solve(cmdp, kind and kind(0.5))
    found = ca.solve(other.cmdp, kind and kind(0.5 * other.unit), solver=solver)
    assert found.occupancy == pytest.approx(other.moved(plain.occupancy), abs=1e-4)
    paid = (found.expected_return - other.offset / (1 - cmdp.discount)) / other.unit
    assert paid == pytest.approx(plain.expected_return, rel=1e-4, abs=1e-3)
    prices = found.multipliers * other.cost_units / other.unit
    assert prices == pytest.approx(plain.multipliers, rel=1e-2, abs=1e-3)


@pytest.mark.parametrize("seed", range(CASES // 3))
@pytest.mark.parametrize("solver", [ca.NPG(), ca.OccupancyGDA()])
def test_a_first_order_plan_with_no_regularizer(seed, solver):
    cmdp, random = plain_model(seed)
    other, best = Rewriting(cmdp, random, 1e12 if seed % 2 else None), ca.solve(cmdp, None)
    found = ca.solve(other.cmdp, None, solver=solver, tol=1e-3)
    paid = (found.expected_return - other.offset / (1 - cmdp.discount)) / other.unit
    assert paid == pytest.approx(best.expected_return, abs=5e-3 / (1 - cmdp.discount))


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("source", ["exact", "occupancy", "likelihood"])
def test_a_fit(seed, source):
    cmdp, random = plain_model(seed)
    features = random.normal(size=(*cmdp.allowed.shape, 2)) * ~cmdp.terminal[:, None, None]
    expert = ca.solve(cmdp.replace(reward=features @ [0.7, -0.4]), ca.Entropy())
    other = Rewriting(cmdp, random)
    table, units, _ = other.table(features)
    given, moved = expert.occupancy, other.moved(expert.occupancy)
    if source != "exact":
        env = gym.make("cirl/Tabular-v0", cmdp=cmdp, max_episode_steps=20)
        given = ca.collect(env, expert, 300, seed=seed)
        states, actions = np.argsort(other.states), np.argsort(other.actions)
        numbers = {"states": states[given.states], "actions": actions[given.actions]}
        moved = replace(given, **numbers, next_states=states[given.next_states])
    options = {"estimator": "likelihood" if source == "likelihood" else "occupancy"}
    rewritten = other.cmdp, moved, ca.LinearRewards(table), ca.Entropy(other.unit)
    try:
        plain = ca.fit_reward(cmdp, given, ca.LinearRewards(features), **options)
    except ca.UnboundedError:
        with pytest.raises(ca.UnboundedError):
            ca.fit_reward(*rewritten, **options)
        return
    found = ca.fit_reward(*rewritten, **options)
    assert found.occupancy == pytest.approx(other.moved(plain.occupancy), abs=1e-4)
    if ca.identifiability(cmdp, plain.rewards).identified:
        assert found.weights * units / other.unit == pytest.approx(plain.weights, abs=1e-3)
        if source == "likelihood":
            errors = found.standard_errors * units / other.unit
            assert errors == pytest.approx(plain.standard_errors, rel=1e-2)


def test_a_constant_counts_where_episodes_end():
    """Staying pays 1e6 + 1 a step, and leaving 1e6 + 2 once."""
    moves = np.eye(2)[[[0, 1], [1, 1]]]
    reward = np.array([[1e6 + 1, 1e6 + 2], [0, 0]])
    cmdp = CMDP(moves, [1, 0], 0.9, reward=reward, terminal=[False, True])
    assert ca.solve(cmdp, None).expected_return == pytest.approx((1e6 + 1) * 10)


@pytest.mark.parametrize("chance", [1e-6, 1e-9])
@pytest.mark.parametrize("regularizer", [None, ca.Entropy(0.1), ca.OccupancyL2(0.1)])
def test_a_small_budget_on_a_rare_accident_is_kept(chance, regularizer):
    """Each risky step pays 1, so a budget for five of them gives a return of five."""
    moves = np.zeros((3, 2, 3))
    moves[0, 0, 0], moves[0, 1], moves[1:, :, 2] = 1, [1 - chance, chance, 0], 1
    rewards, costs = [[0, 1], [0, 0], [0, 0]], [[0], [1], [0]]
    cmdp = CMDP(moves, [1, 0, 0], 0.9, reward=rewards, costs=costs, budgets=[5 * 0.9 * chance])
    assert ca.solve(cmdp, regularizer).expected_return == pytest.approx(5, rel=1e-4)
    assert ca.grade(cmdp, ca.solve(cmdp.unconstrained(), None)).broken_budgets == ("cost_0",)


def test_a_penalty_that_a_budget_forces_is_paid_and_named():
    cmdp = CMDP(
        np.ones((1, 3, 1)), [1], 0.9, reward=[[0, 1, -1e15]], costs=[[[1], [1], [0]]], budgets=[5]
    )
    with pytest.warns(ca.ModelWarning, match="float64"):
        assert ca.solve(cmdp, None).policy[0, 2] == pytest.approx(0.5)


def test_an_unavoidable_penalty_leaves_the_other_choices_right():
    """The first state costs 1e9 whatever is done, and the second has a better action by 1e-2."""
    cmdp = CMDP(np.eye(2)[[[1, 1], [1, 1]]], [1, 0], 0.5, reward=[[-1e9, -1e9], [0, 1e-2]])
    with pytest.warns(ca.ModelWarning, match="float64"):
        assert ca.solve(cmdp, None).policy[1] == pytest.approx([0, 1])


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("ball", [ca.L1Ball(0.5), ca.L2Ball(5.0)])
def test_a_ball_holds_features_of_any_sizes(seed, ball):
    """A feature a million times smaller takes the whole radius, and the others still fit."""
    cmdp, random = plain_model(seed)
    features = random.normal(size=(*cmdp.allowed.shape, 3)) * ~cmdp.terminal[:, None, None]
    regularizer = [ca.Entropy(), ca.OccupancyL2(0.1)][seed % 2]
    expert = ca.solve(cmdp.replace(reward=features @ [0.7, -0.4, 1]), regularizer)
    rewards = ca.LinearRewards(features * [1e3, 1e6, 1e-6], bound=ball)
    fit = ca.fit_reward(cmdp, expert.occupancy, rewards, regularizer)
    gaps = np.einsum("sa,sad->d", fit.occupancy - expert.occupancy, features)
    assert gaps[:2] == pytest.approx([0, 0], abs=1e-7)
    planned = ca.solve(cmdp.replace(reward=fit.reward), regularizer)
    assert fit.occupancy == pytest.approx(planned.occupancy, abs=1e-5)


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("regularizer", [None, ca.Entropy(), ca.OccupancyL2()])
def test_a_huge_cost_acts_as_a_mask(seed, regularizer):
    """Forbidden actions are allowed, and either cost it or lead to a trap that does."""
    cmdp, random = plain_model(seed)
    if not cmdp.n_constraints:
        cmdp = cmdp.replace(costs=np.zeros((*cmdp.allowed.shape, 1)), budgets=[1.0])
    moves, costs, huge = dense_transitions(cmdp), cmdp.costs.copy(), random.choice([1e13, 1e20])
    if seed % 2:
        costs[~cmdp.allowed, 0] = huge
    else:
        moves[~cmdp.allowed], costs[-1, :, 0] = np.eye(cmdp.n_states)[-1], huge
    free = cmdp.replace(transitions=moves, costs=costs, allowed=np.ones_like(cmdp.allowed))
    expected = ca.solve(cmdp, regularizer).objective
    assert ca.solve(free, regularizer).objective == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_a_huge_cost_that_buys_a_huge_reward_is_worth_its_share():
    arrays = {"reward": [[0, 1e10]], "costs": [[[1], [1e11]]], "budgets": [20]}
    best = ca.solve(CMDP(np.ones((1, 2, 1)), [1], 0.9, **arrays), None)
    assert best.expected_return == pytest.approx(1, rel=1e-4)
