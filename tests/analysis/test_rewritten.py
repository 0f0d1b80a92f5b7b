"""The verdicts do not depend on how a problem is written."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from analysis import literal
from oracles import dense_transitions, random_cmdp

import cirl_agents as ca
from cirl_envs import CMDP


@dataclass
class Written:
    """A problem as arrays. Its weights, over `units`, are the first problem's in `order`."""

    moves: np.ndarray
    initial: np.ndarray
    terminal: np.ndarray
    allowed: np.ndarray
    costs: np.ndarray
    budgets: np.ndarray
    features: np.ndarray
    reward: np.ndarray
    other: np.ndarray  # a reward that does not explain the expert
    expert: np.ndarray
    scale: float = 1.0
    units: np.ndarray | float = 1.0
    order: np.ndarray | slice | None = None

    @property
    def cmdp(self):
        names = ("reward", "costs", "budgets", "terminal", "allowed")
        return CMDP(self.moves, self.initial, 0.9, **{name: getattr(self, name) for name in names})

    def verdicts(self, kind):
        cmdp, rewards, regularizer = self.cmdp, ca.LinearRewards(self.features), kind(self.scale)
        fit = ca.fit_reward(cmdp, self.expert, rewards, regularizer) if regularizer else self.expert
        report = ca.identifiability(cmdp, rewards, regularizer, expert=fit)
        moved = ca.transferability(cmdp, cmdp.unconstrained(), rewards, regularizer, expert=fit)
        good, bad = (
            ca.explains(cmdp, self.expert, x, regularizer) for x in (self.reward, self.other)
        )
        words = [
            report.identified,
            report.ambiguous_dimension,
            moved.transfers,
            bool(good),
            bool(bad),
        ]
        distances = [bad.distance] + [
            ca.reward_distance(cmdp, self.reward, self.other, up_to=up_to)
            for up_to in ("constant", "shaping", "costs")
        ]
        ranges = (report.weight_ranges.T / self.units).T
        ranges = ranges if self.order is None else ranges[np.argsort(self.order)]
        return words, np.r_[np.array(distances) / self.scale, ranges.ravel()]


def problem(seed, kind):
    """Masks and an unreachable state; for an odd seed episodes end. One feature is a cost."""
    random, cmdp = np.random.default_rng(seed), random_cmdp(seed, n_states=5, awkward=True)
    moves = dense_transitions(cmdp)
    moves[0] = moves[1]
    cmdp = cmdp.replace(transitions=moves, terminal=cmdp.terminal & bool(seed % 2))
    live = ~cmdp.terminal[:, None]
    features = np.dstack([cmdp.reward, cmdp.costs[..., 0], random.normal(size=(5, 3)) * live])
    spent = ca.solve(cmdp.unconstrained(), kind(1.0)).expected_costs
    cmdp = cmdp.replace(budgets=spent + np.array([-0.05, 1]))
    arrays = cmdp.initial, cmdp.terminal, cmdp.allowed, cmdp.costs, cmdp.budgets, features
    other = cmdp.reward + 2 * features[..., 2]
    return Written(moves, *arrays, cmdp.reward, other, ca.solve(cmdp, kind(1.0)).occupancy)


def in_other_units(old, random):
    scale = 10.0 ** random.choice([-9, 9])
    features, costs = 10.0 ** random.permutation([-9, 0, 9]), 10.0 ** random.permutation([-9, 9])
    new = replace(old, features=old.features * features, scale=scale, units=scale / features)
    new = replace(new, costs=old.costs * costs, budgets=old.budgets * costs)
    return replace(new, reward=old.reward * scale, other=old.other * scale)


def with_offsets(old, random):
    """The feature that is a cost gets the cost's offset, and so the same rounding."""
    if old.terminal.any():
        return old
    offsets = random.permutation([1e9, -1e6, 30])
    new = replace(old, costs=old.costs + offsets[1:], budgets=old.budgets + 10 * offsets[1:])
    return replace(
        new, features=old.features + offsets, reward=old.reward + 1e9, other=old.other - 1e9
    )


def with_fillers(old, random):
    def filled(table):
        table, idle = table.copy(), ~literal.counted(old.cmdp) & ~old.terminal[:, None]
        table[idle] = random.choice([-1e20, 999_999, 1e12], table[idle].shape)
        return table

    names = ("features", "costs", "reward", "other")
    return replace(old, **{name: filled(getattr(old, name)) for name in names})


def relabelled(old, random):
    states, actions, order = random.permutation(5), random.permutation(3), random.permutation(3)
    names = ("moves", "allowed", "costs", "features", "reward", "other", "expert")
    new = replace(old, **{name: getattr(old, name)[states][:, actions] for name in names})
    new = replace(new, initial=old.initial[states], terminal=old.terminal[states], order=order)
    new = replace(new, costs=new.costs[..., ::-1], budgets=old.budgets[::-1])
    return replace(new, moves=new.moves[..., states], features=new.features[..., order])


KINDS = [ca.Entropy, ca.Tsallis, ca.OccupancyL2, lambda _: None]


@pytest.mark.parametrize(("seed", "kind"), [(0, 0), (1, 0), (2, 1), (3, 2), (4, 3)])
def test_a_rewritten_problem_has_the_same_verdicts(seed, kind):
    plain, random = problem(seed, KINDS[kind]), np.random.default_rng(seed)
    words, numbers = plain.verdicts(KINDS[kind])
    assert (words[0], *words[3:]) == (False, True, False)
    for rewrite in (in_other_units, with_offsets, with_fillers, relabelled):
        if (written := rewrite(plain, random)) is not plain:
            found = written.verdicts(KINDS[kind])
            assert found[0] == words, rewrite.__name__
            assert found[1] == pytest.approx(numbers, abs=1e-3), rewrite.__name__


@pytest.mark.parametrize("penalty", [1e6, 1e20])
@pytest.mark.parametrize("kind", KINDS)
def test_a_penalty_acts_as_a_mask(kind, penalty):
    plain, regularizer = problem(2, kind), kind(1.0)
    masked = plain.cmdp
    cmdp = masked.replace(allowed=np.ones((5, 3), bool))
    assert not plain.allowed[:4].all()
    for reward, answer in [(plain.reward, True), (plain.other, False)]:
        found = ca.explains(
            cmdp, plain.expert, np.where(plain.allowed, reward, -penalty), regularizer
        )
        assert bool(found) is answer
        expected = ca.explains(masked, plain.expert, reward, regularizer).distance
        assert found.distance == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("penalty", [1e3, 1e9, 1e12, 1e20])
@pytest.mark.parametrize("kind", [ca.Entropy, ca.Tsallis])
def test_a_penalty_that_features_share_does_not_make_them_alike(kind, penalty):
    """The first three actions tell both weights, and the new model those of a repeated feature."""
    cmdp, expert = (
        literal.one_state([0.0] * 4),
        [[0.2, 0.5, 0.3, 0]] if kind is ca.Tsallis else None,
    )
    features = np.array([[[0, 0], [1, 0], [0, 1], [-penalty, -penalty]]])
    report = ca.identifiability(cmdp, ca.LinearRewards(features), kind(1.0), expert=expert)
    assert report.identified or (report.identified is None and penalty > 1e3)
    assert report.identified or "float64" in report.verdict
    repeated = ca.LinearRewards(np.eye(4)[None, :, [1, 1]])
    assert not ca.transferability(cmdp, cmdp, repeated, features=features)


@pytest.mark.parametrize("penalty", [1e2, 1e6, 1e12])
def test_a_fit_that_a_penalty_blurs_proves_nothing(penalty):
    """The budget hides how much the second action is worth."""
    cmdp = literal.one_state([0.0] * 3, [[[0.0], [1.0], [0.0]]], [0.8])
    rewards = ca.LinearRewards([[[0, 0.4], [1, 0.4], [-penalty, penalty]]])
    given = {"regularizer": ca.OccupancyL2(1.0), "expert": [[0.2, 0.8, 0]]}
    allowed = [False] if penalty < 1e3 else [False, None]
    assert ca.identifiability(cmdp, rewards, **given).identified in allowed
    assert ca.transferability(cmdp, cmdp.unconstrained(), rewards, **given).transfers in allowed


def test_a_penalty_leaves_the_verdict_on_other_features_standing():
    features = np.array([[[0, 1, 1], [1, 0, 0], [2, 0, 0], [-1e20, 0, 0]]])
    report = ca.identifiability(literal.one_state([0.0] * 4), ca.LinearRewards(features))
    assert (report.identified, report.ambiguous_dimension) == (False, 1)


@pytest.mark.parametrize("penalty", [1e9, 1e20])
def test_a_penalty_excuses_no_budget_left_unspent(penalty):
    cmdp = CMDP(np.ones((1, 3, 1)), [1], 0.9, costs=[[[0], [1], [0]]], budgets=[1])
    assert ca.explains(cmdp, [[0.9, 0.1, 0]], [[0, 1, -penalty]], None)
    assert ca.explains(cmdp, [[1.0, 0, 0]], [[0, 1, -penalty]], None).explained is False


@pytest.mark.parametrize("discount", [0.9999, 1 - 1e-8])
def test_short_episodes_at_a_high_discount_excuse_nothing(discount):
    moves = np.eye(2)[[[1, 1], [1, 1]]]
    cmdp = CMDP(moves, [1, 0], discount, reward=[[0, 0], [0, 0]], terminal=[False, True])
    for share, answer in [(0.5, True), (0.5003, False)]:
        expert = ca.evaluate_policy(cmdp, [[share, 1 - share], [0.5, 0.5]]).occupancy
        assert ca.explains(cmdp, expert, cmdp.reward).explained is answer


def test_a_fit_to_another_problem_is_refused_in_any_units():
    cmdp, small = random_cmdp(0, discount=0.9999), ca.Entropy(1e-9)
    cmdp = cmdp.replace(reward=1e-9 * cmdp.reward)
    rewards = ca.LinearRewards(cmdp.reward[..., None])
    fit = ca.fit_reward(cmdp, ca.solve(cmdp, small).occupancy, rewards, small)
    assert ca.identifiability(cmdp, rewards, expert=fit).identified
    for model, features in [
        (cmdp, 2 * rewards.features),
        (cmdp.unconstrained(), rewards.features),
        (cmdp.replace(initial=np.eye(8)[0]), rewards.features),
    ]:
        with pytest.raises(ValueError, match="fit to other models"):
            ca.identifiability(model, ca.LinearRewards(features), expert=fit)


def test_what_float64_cannot_hold_is_unknown():
    cmdp = random_cmdp(0).unconstrained()
    shaping = literal.shaping(cmdp) @ np.random.default_rng(0).normal(size=(8, 1))
    assert ca.identifiability(cmdp, ca.LinearRewards(shaping)).identified is False
    report = ca.identifiability(cmdp, ca.LinearRewards(shaping + 1e12))
    assert (report.identified, "float64" in report.verdict) == (None, True)
    result = ca.explains(literal.one_state([0.0, 0.0]), [[0.4, 0.6]], [[1e17, 1e17]])
    assert (bool(result), result.explained, "float64" in result.reason) == (False, None, True)
    assert not ca.explains(literal.one_state([0.0, 0.0]), [[1, 0]], [[1e15, 1e15 + 1]], None)
