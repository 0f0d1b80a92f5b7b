"""A verdict's settled weights and limits, against a linear program and solving again."""

import re

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import linprog

import cirl_agents as ca
from cirl_envs import CMDP

ENTROPY = ca.Entropy(1.0)
PAPER = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp


def claims(verdict):
    """The names that are called settled, and (name, sign, end) for each limit."""
    settled = re.search(r"^Settled: .*", verdict, re.MULTILINE)
    limits = [
        (re.search("'(.*?)'", line)[1], {"least": -1, "most": 1}[side], float(end))
        for line in verdict.splitlines()
        for side, end in re.findall(r"at (least|most) (\S+?)\.?(?: |$)", line)
    ]
    return re.findall("'(.*?)'", settled[0]) if settled else [], limits


def farthest(cmdp, features, expert, index, sign):
    """The weights with the extreme entry among all that meet the conditions of optimality."""
    states, count = cmdp.n_states, features.shape[-1]
    moves = cmdp.transitions.toarray().reshape(states, -1, states)
    shaping = cmdp.discount * moves - np.eye(states)[:, None]
    binding = cmdp.costs[..., expert.multipliers > 1e-9]
    rows = np.concatenate([features, -binding, shaping], axis=2).reshape(cmdp.allowed.size, -1)
    bounds = [(None, None)] * count + [(0, None)] * binding.shape[-1] + [(None, None)] * states
    aim = -sign * np.eye(len(bounds))[index]
    found = linprog(aim, A_eq=rows, b_eq=np.log(expert.policy).ravel(), bounds=bounds)
    assert found.status in (0, 3)
    return found.x[:count] if found.status == 0 else None


def world(seed):
    """Features in odd units: two free ones, two multiples of costs, and at times a mix of both."""
    random = np.random.default_rng(seed)
    costs, free = random.random((2, 6, 3, 2))
    third = free[..., 0] + costs[..., 0] if seed % 2 else random.random((6, 3))
    units = 10 ** random.uniform(-3, 3, 5) * random.choice([-1, 1], 5)
    features = np.dstack([free, costs, third]) * units
    moves, reward = random.dirichlet(np.ones(6), (6, 3)), features @ (random.normal(size=5) / units)
    cmdp = CMDP(moves, np.ones(6) / 6, 0.8, reward=reward, costs=costs, budgets=[np.inf] * 2)
    careful = ca.solve(cmdp.replace(reward=reward - costs @ random.uniform(0.5, 2, 2)), ENTROPY)
    return cmdp.replace(
        budgets=careful.expected_costs + np.array([0, 9 * (seed % 3 == 0)])
    ), features


@pytest.mark.parametrize("seed", range(4))
def test_settled_weights_cannot_move_and_limits_are_where_behaviour_changes(seed):
    cmdp, features = world(seed)
    expert, names = ca.solve(cmdp, ENTROPY), [*"pqrst"]
    rewards = ca.LinearRewards(features, names=names)
    settled, limits = claims(ca.identifiability(cmdp, rewards, expert=expert.occupancy).verdict)
    assert "q" in settled
    assert limits or seed % 2
    for index, name in enumerate(names):
        low, high = (farthest(cmdp, features, expert, index, sign) for sign in (-1, 1))
        fixed = low is not None and high is not None and np.isclose(low[index], high[index], atol=0)
        assert fixed or name not in settled
    for name, sign, end in limits:
        weights = farthest(cmdp, features, expert, index := names.index(name), sign)
        assert 0 <= sign * (end - weights[index]) + 1e-6 * abs(end) <= 0.011 * abs(end)
        step = sign * np.eye(5)[index] / np.abs(features[..., index]).max()
        at, past = (cmdp.replace(reward=features @ (weights + x * step)) for x in (0, 0.1))
        assert np.abs(ca.solve(at, ENTROPY).occupancy - expert.occupancy).sum() < 1e-5
        assert np.abs(ca.solve(past, ENTROPY).occupancy - expert.occupancy).sum() > 1e-4


def test_a_maps_weights_go_by_its_symbols():
    expert = ca.solve(PAPER, ENTROPY)
    rewards = ca.LinearRewards(ca.ready_features(PAPER, "contrasts"))
    verdict = ca.identifiability(PAPER, rewards, expert=expert.occupancy).verdict
    assert "over" not in verdict
    # The true rewards are zero, so they can fall by the prices, 31.114 and 5.033, and no more.
    assert claims(verdict) == (["G"], [("a", -1, -31.2), ("b", -1, -5.04)])


def test_a_weight_that_adds_to_the_grounds_is_not_called_its_cells_reward():
    cmdp = gym.make("cirl/CliffGrid-v0").unwrapped.cmdp
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "contrasts"))
    verdict = ca.identifiability(cmdp, rewards, expert=ca.solve(cmdp, ENTROPY).occupancy).verdict
    assert verdict.startswith("Settled: the reward on 'S' cells relative to '.' cells.\n")
    assert not claims(verdict)[1]


def test_a_constant_leaves_only_differences_settled():
    expert = ca.solve(PAPER, ENTROPY).occupancy
    cells = ca.LinearRewards(ca.ready_features(PAPER, "cells"))
    verdict = ca.identifiability(PAPER, cells, expert=expert).verdict
    assert verdict.startswith("Settled up to a constant: the reward on '.' and 'G' cells.\n")
    assert not claims(verdict)[1]
    values = np.c_[np.ones(36), cells.features.toarray()[:, 1:]]
    level = ca.LinearRewards(values, names=["one", *cells.names[1:]])
    assert claims(ca.identifiability(PAPER, level, expert=expert).verdict)[0] == ["G"]


@pytest.mark.parametrize(("budget", "settled"), [(0.05, ["G"]), (1.0, ["G", "b"])])
def test_a_budget_that_only_the_fit_leaves_slack_settles_nothing_unless_by_far(budget, settled):
    demos = ca.collect(gym.make("cirl/PaperGrid-v0"), ca.solve(PAPER, ENTROPY), 300, seed=1)
    cmdp = PAPER.replace(budgets={"lower": budget})
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "contrasts"))
    fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
    verdict = ca.identifiability(cmdp, rewards, expert=fit).verdict
    assert ("leaves room in the budget 'lower'" in verdict) == ("b" not in settled)
    assert claims(verdict)[0] == settled


@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_trading_steps_against_ending_is_harmless_under_other_dynamics(discount):
    cmdp = gym.make("cirl/CliffGrid-v0", discount=discount).unwrapped.cmdp.unconstrained()
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "contrasts"))
    moves = np.random.default_rng(0).dirichlet(np.ones(cmdp.n_states), cmdp.allowed.shape)
    other = cmdp.replace(transitions=moves)
    assert ca.transferability(cmdp, other, rewards)
    assert not ca.identifiability([cmdp, other], rewards).identified
    verdict = ca.identifiability(cmdp, rewards).verdict
    assert "harmless under any dynamics" in verdict
    assert "other dynamics" not in verdict
    assert ca.identifiability([cmdp, cmdp.replace(discount=0.8)], rewards).identified
    pairs = ca.LinearRewards(ca.ready_features(cmdp, "state-actions"))
    assert "not under other dynamics" in ca.identifiability(cmdp, pairs).verdict
