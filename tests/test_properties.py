"""Seeded random CMDPs with masks, terminal and unreachable states, and tight or redundant budgets.

Each case ends in an answer that is verified with dense algebra, or in the right error. Set
CIRL_CASES to run more than the quick share.
"""

import os

import numpy as np
import pytest
from oracles import costs_of, dense_transitions, occupancy_of, random_cmdp
from scipy.optimize import linprog
from scipy.special import logsumexp

import cirl_agents as ca
from cirl_envs import CMDP

pytestmark = pytest.mark.filterwarnings("ignore:.*never to reach")


def make_case(seed):
    random = np.random.default_rng([1, seed])
    shape = random.integers(3, 16), random.integers(2, 5), random.integers(1, 4)
    cmdp = random_cmdp(
        seed, *shape, random.choice([0, 0.5, 0.9, 0.99, 0.999]), random.random() < 0.6
    )
    costs, budgets = cmdp.costs, cmdp.budgets
    match random.integers(6):
        case 0:  # redundant
            costs = np.concatenate([costs, 2 * costs], axis=2)
            budgets = np.r_[budgets, 2 * budgets + random.choice([0, 0.01])]
        case 1:  # tight, and often impossible
            budgets = budgets - random.random() * 0.5 / (1 - cmdp.discount)
        case 2:  # zero, on a cost that some policy may avoid
            costs = np.concatenate([costs, costs[..., :1] > 1.3], axis=2)
            budgets = np.r_[budgets + 0.1 / (1 - cmdp.discount), 0]
        case 3:
            budgets = np.where(random.random(len(budgets)) < 0.5, np.inf, budgets)
    return cmdp.replace(costs=costs, budgets=budgets), 10 ** random.uniform(-2, 1), random


def least_excess(cmdp):
    """The least total by which the costs must exceed the budgets, from the whole linear program."""
    priced, size = np.isfinite(cmdp.budgets), cmdp.allowed.size
    flow = (
        np.repeat(np.eye(cmdp.n_states), cmdp.n_actions, axis=0) - cmdp.discount * cmdp.transitions
    )
    count = priced.sum()
    return linprog(
        np.r_[np.zeros(size), np.ones(count)],
        np.c_[cmdp.costs.reshape(size, -1).T[priced], -np.eye(count)],
        cmdp.budgets[priced],
        np.c_[flow.T, np.zeros((cmdp.n_states, count))],
        cmdp.initial,
        [(0, None if used else 0) for used in np.r_[cmdp.allowed.ravel(), np.ones(count)]],
    ).fun


def assert_feasible(cmdp, found):
    """Flow conservation, the budgets and complementary slackness."""
    assert found.converged
    assert found.occupancy.sum() == pytest.approx(1)
    assert np.abs(occupancy_of(cmdp, found.policy) - found.occupancy).sum() < 1e-9
    assert not found.policy[~cmdp.allowed].any()
    gaps = costs_of(cmdp, found.occupancy) - cmdp.budgets
    assert gaps.max() < 1e-7
    assert (found.multipliers >= 0).all()
    assert np.abs(gaps[found.multipliers > 1e-6]).max(initial=0) < 1e-5


def assert_soft_optimal(cmdp, weight, found):
    moves, policy, live = dense_transitions(cmdp), found.policy, ~cmdp.terminal
    prices = np.where(np.isfinite(found.multipliers), found.multipliers, 0)
    paid = cmdp.reward - cmdp.costs @ prices
    gained = (policy * (paid - weight * np.log(np.where(policy > 0, policy, 1)))).sum(axis=1)
    system = np.eye(cmdp.n_states) - cmdp.discount * np.einsum("sa,sat->st", policy, moves)
    values = np.linalg.solve(system, gained * live)
    used = policy > 0 if (cmdp.budgets == 0).any() else cmdp.allowed
    scores = np.where(used, paid + cmdp.discount * moves @ values, -np.inf)
    backup = weight * logsumexp(scores / weight, axis=1)
    assert backup[live] == pytest.approx(values[live], abs=1e-9, rel=1e-10)


def shaped(cmdp, random):
    potential = random.normal(size=cmdp.n_states) * ~cmdp.terminal
    change = cmdp.discount * dense_transitions(cmdp) @ potential - potential[:, None]
    return cmdp.replace(reward=cmdp.reward + change)


def relabelled(cmdp, states, actions):
    pairs = np.ix_(states, actions)
    return CMDP(
        dense_transitions(cmdp)[np.ix_(states, actions, states)],
        cmdp.initial[states],
        cmdp.discount,
        reward=cmdp.reward[pairs],
        costs=cmdp.costs[pairs],
        budgets=cmdp.budgets,
        terminal=cmdp.terminal[states],
        allowed=cmdp.allowed[pairs],
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("CIRL_CASES", "60"))))
def test_case(seed):
    cmdp, weight, random = make_case(seed)
    entropy = ca.Entropy(weight)
    if (excess := least_excess(cmdp)) > 1e-7:
        for regularizer in (entropy, None):
            with pytest.raises(ca.InfeasibleError) as caught:
                ca.solve(cmdp, regularizer)
            nearest, priced = caught.value.nearest_budgets, np.isfinite(cmdp.budgets)
            assert (nearest[priced] - cmdp.budgets[priced]).sum() == pytest.approx(excess, abs=1e-6)
        assert_feasible(easier := cmdp.replace(budgets=nearest), ca.solve(easier, entropy))
        return

    expert, best = ca.solve(cmdp, entropy), ca.solve(cmdp, None)
    assert_feasible(cmdp, expert)
    assert_feasible(cmdp, best)
    assert_soft_optimal(cmdp, weight, expert)
    bonus = weight * np.log(cmdp.n_actions) / (1 - cmdp.discount)
    assert expert.expected_return - 1e-5 <= best.objective <= expert.objective + 1e-5
    assert expert.objective <= best.objective + bonus + 1e-5

    def assert_is_expert(occupancy, accuracy=1e-6):
        assert np.abs(occupancy - expert.occupancy).sum() < accuracy

    assert_is_expert(ca.solve(cmdp, entropy, solver=ca.NPG()).occupancy)
    assert_is_expert(ca.solve(shaped(cmdp, random), entropy).occupancy)
    states, actions = random.permutation(cmdp.n_states), random.permutation(cmdp.n_actions)
    other = ca.solve(relabelled(cmdp, states, actions), entropy).occupancy
    assert_is_expert(other[np.ix_(states.argsort(), actions.argsort())])

    features = random.normal(size=(*cmdp.allowed.shape, 3))
    features[..., 0] = cmdp.reward
    if seed % 2:
        features = ca.ready_features(cmdp, "state-actions")
    fit = ca.fit_reward(cmdp, expert.occupancy, ca.LinearRewards(features), entropy)
    assert_is_expert(fit.solve(cmdp).occupancy, 1e-5)

    sparse = ca.Tsallis(weight) if seed % 5 else ca.OccupancyL2(weight)
    assert_feasible(cmdp, found := ca.solve(cmdp, sparse))
    for rival in (expert, best):
        assert found.objective >= ca.evaluate_policy(cmdp, rival, sparse).objective - 1e-5
