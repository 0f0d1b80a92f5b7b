"""Regularized policy iteration: the inner maximum over occupancies in equation 124.

The iteration works on the *shaped* reward r + γPV − V and corrects it, so that it handles small
numbers only. Rounding in a large V then acts as one fixed, tiny change of the reward, and not as
fresh noise in every step, which matters at discount 0.9999 under a weak regularizer.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from cirl_agents.planning.advantages import advantage_gram
from cirl_agents.planning.barrier import Barrier, BarrierPlan, Smoothing
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.policies import averages, policy_of, row_sums, uniform_policy
from cirl_agents.planning.regularizers import KL, Entropy, PolicyRegularizer
from cirl_envs.arrays import Floats
from cirl_envs.threads import cached_property

MAX_ROUNDS = 500
# Changes of the values, relative to the regularizer's weight: one that is all rounding, and one
# below which a round that fails to halve it has met rounding too.
ROUNDING_CHANGE, STALLED_CHANGE = 4e-15, 1e-11
PLANNING_NOISE = 1e-14  # of the largest value: what policy iteration may leave in an advantage
ROUGH_SHARE = 0.04  # the share of a residual that an iterative solve may leave to the next round


class SoftPlan:
    """A policy with its values under a reward. It starts as the uniform policy under no reward.

    Attributes:
        policy, occupancy: (S, A).
        advantages: (S, A), the reward shaped by the values.
        value: the policy's normalized objective, reward·μ − f(μ).
        residual: a bound on the error of the values, in units of the regularizer's weight.
    """

    def __init__(self, dynamics: Dynamics, regularizer: PolicyRegularizer) -> None:
        self.dynamics = dynamics
        self.regularizer = regularizer
        self.policy = dynamics.uniform()
        self.advantages = np.zeros(dynamics.shape)
        self.residual = np.inf
        self._rough = ROUGH_SHARE * min(1.0, 100 / dynamics.lookahead)
        self._sketches: dict[Columns, Floats] = {}  # rough values, shared with this plan's copies
        self._flow_tolerance = 0.0
        self._mass: Floats | None = None  # of the last policy whose occupancy was found
        self._values = np.zeros(dynamics.shape[0])
        self._level = 0.0  # a reward paid in every step, kept apart from the values
        self._surplus = np.zeros(dynamics.shape[0])  # what the policy gains on the values in a step

    @cached_property
    def system(self) -> System:
        return self.dynamics.system(self.policy)

    @cached_property
    def occupancy(self) -> Floats:
        self._mass = self.system.visits(self.dynamics.start, self._flow_tolerance, self._mass)
        return self.dynamics.occupancy_from(self._mass, self.policy)

    @cached_property
    def lookahead(self) -> float:
        """The most by which an error in each step can grow in this policy's values."""
        return self.dynamics.lookahead

    @property
    def value(self) -> float:
        gained = row_sums(self.occupancy) @ self._surplus
        return float(self._level + self.dynamics.start @ self._values + gained)

    @property
    def ceiling(self) -> float:
        """A value that no policy exceeds, once the plan is optimized."""
        gained = self.dynamics.units.normalized(self.lookahead) * max(0, self._surplus.max())
        return float(self._level + self.dynamics.start @ self._values + gained)

    def release(self) -> None:
        """Free the factors of the linear system and the sketches; they are rebuilt when needed."""
        vars(self).pop("system", None)
        self._sketches.clear()

    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self:
        """The same policy with its values under another (S, A) reward and regularizer.

        They may be `rough` if the plan is optimized next.
        """
        assert not isinstance(regularizer, Barrier)
        plan = copy.copy(self)
        plan.system = self.system
        plan.regularizer = regularizer or self.regularizer
        plan.advantages = reward - self._level + self.dynamics.shaping(self._values)
        penalty = self.dynamics.live(plan.regularizer._penalty(self.policy))
        plan._absorb(averages(self.policy, plan.advantages) - penalty, self._rough * rough)
        return plan

    def nudged(self, change: Floats, *, rough: bool = False) -> Self:
        """As `evaluated`, for a small change of the reward that must not drown in rounding."""
        plan = copy.copy(self)
        plan.system = self.system
        plan.advantages = self.advantages + change
        plan._absorb(self._surplus + averages(self.policy, change), self._rough / 10 * rough)
        return plan

    def following(self, policy: Floats) -> Self:
        """Another policy, with these values as the first guess of its own."""
        plan = copy.copy(self)
        plan._adopt(policy, self._surplus)
        plan._flow_tolerance = 0.0
        return plan

    def blended(self, plans: Sequence["SoftPlan"], mix: Floats) -> Self:
        """A guess between optimized `plans`: their values so mixed, with the greedy policy."""
        plan = copy.copy(self)
        for name in ("advantages", "_values", "_level", "_mass"):
            if all(getattr(x, name) is not None for x in plans):
                setattr(
                    plan, name, sum(x * getattr(y, name) for x, y in zip(mix, plans, strict=True))
                )
        return plan.following(plan._greedy()[0])

    def optimized(self, accuracy: float) -> Self:
        """Run policy iteration from evaluated values until `residual` ≤ `accuracy` or rounding."""
        plan, dynamics = copy.copy(self), self.dynamics
        unit, error, rounds = self.regularizer.weight, np.inf, 0
        while rounds < MAX_ROUNDS:
            policy, surplus = plan._greedy()
            plan._adopt(policy, surplus)
            lookahead = plan.lookahead
            last, error, rounds = error, float(np.abs(surplus).max()) / unit, rounds + 1
            if is_settled(error, last, lookahead, accuracy):
                break
            # The next error is about the square of this one, if the solve does not add to it.
            share = max(min(self._rough, error), 0.3 * accuracy / lookahead / error)
            plan._absorb(surplus, share * 0.5 ** max(0, rounds - 10))  # so that it cannot cycle
        plan.residual = error * lookahead
        if not dynamics.method.direct:
            plan.residual = max(plan.residual, accuracy / 2)  # the occupancy is no better
            plan._flow_tolerance = self._rough * min(1e-2, accuracy / 5) / lookahead
        return plan

    def hessian(self, columns: Columns, mass: Floats | None = None, rough: bool = False) -> Floats:
        """The (N, N) second derivative of `value` along the columns; `rough` if that is faster.

        It is a sum over states, weighted by their occupancy or by another `mass` (S,).
        """
        weights, centre = self._sensitivity(mass)
        if rough and columns.count and not self.dynamics.method.direct:
            return self.sketched(columns, weights, centre)
        return advantage_gram(columns, self.policy, self.system, weights, centre)

    def sketched(
        self, columns: Columns, weights: Floats, centre: Floats, extra: Columns | None = None
    ) -> Floats:
        """`rough_gram` of the columns, going on from the last. Only a first call takes `extra`."""
        from cirl_agents.planning.sketch import rough_gram

        both, guess = columns.joined(extra) if extra else columns, self._sketches.get(columns)
        gram, values = rough_gram(both, self.policy, self.system, weights, centre, guess)
        self._sketches[columns] = np.ascontiguousarray(values[:, : columns.count])
        return gram

    def column_values(self, columns: Columns, mass: Floats, share: float) -> Floats:
        """(S, N) their values up to constants, of which an iterative solve may leave a `share`.

        It goes on from the last sketch, which was made with this (S,) `mass`.
        """
        if not share or columns not in self._sketches:
            return self.system.values(columns.under(self.policy))
        from cirl_agents.planning.sketch import refined

        return refined(columns, self.policy, self.system, mass, self._sketches[columns], share)

    def response(self, change: Floats, mass: Floats | None = None) -> Floats:
        """The derivative (S, A) of the optimal occupancy along a change of the reward."""
        means = averages(self.policy, change)
        values = self.system.values(means, self._rough * 1e-8 * float(np.abs(means).max()))
        return self.response_to(change + self.dynamics.shaping(values), mass)

    def responses(self, columns: Columns) -> Iterator[Floats]:
        """`response` along each of a few columns. An iterative method solves for all at once."""
        changes = columns.tables()
        if not (self.dynamics.iterated and columns.count):
            yield from map(self.response, changes)
            return
        means = columns.under(self.policy)
        values = self.system.values(means, self._digits * np.abs(means).max(axis=0))
        shaped = (x + self.dynamics.shaping(y) for x, y in zip(changes, values.T, strict=True))
        moved = [self._moved(scores, None) for scores in shaped]
        inflows = np.column_stack([-self.dynamics.outflow(each) for each in moved])
        masses = self.system.visits(inflows, self._digits * np.abs(inflows).sum(axis=0))
        yield from (x + y[:, None] * self.policy for x, y in zip(moved, masses.T, strict=True))

    def response_to(self, scores: Floats, mass: Floats | None = None) -> Floats:
        """`response` for the change's advantages: the derivative of Σ mass · π · scores."""
        return self.carried(self._moved(scores, mass))

    def log_likelihood(self, counts: Floats) -> float:
        """Σ counts · log π for an optimized plan under `Entropy` or `KL`, however small π is."""
        states, actions = np.nonzero(counts)
        logs = (self.advantages[states, actions] - self._surplus[states]) / self.regularizer.weight
        if isinstance(self.regularizer, KL):
            logs += np.log(self.regularizer._rows(len(counts))[states, actions])
        return float(counts[states, actions] @ logs)

    def logged_mass(self, counts: Floats) -> Floats:
        """(S,) the steps in each state by which a log with these `counts` (S, A) is informative."""
        return row_sums(counts)

    def surprise(self, counts: Floats) -> Floats:
        """(S, A) β times the derivative of `log_likelihood` in the reward."""
        return self.carried(counts - row_sums(counts)[:, None] * self.policy, self._digits)

    def log_growth(self, change: Floats) -> Floats:
        """(S, A) how a change of the reward moves log π to first order, however small π is."""
        return (self.nudged(change).advantages - self.advantages) / self.regularizer.weight

    def carried(self, moved: Floats, share: float = 0.0) -> Floats:
        """The change (S, A) of the live occupancy when mass is `moved` among a state's actions.

        An iterative solve may leave a `share` of it.
        """
        inflow = -self.dynamics.outflow(moved)
        mass = self.system.visits(inflow, (share or self._rough * 1e-8) * np.abs(inflow).sum())
        return moved + mass[:, None] * self.policy

    def measured(self) -> Self:
        """An evaluated plan, whose `residual` is its policy's distance from the greedy one."""
        plan, distances = copy.copy(self), row_sums(np.abs(self._greedy()[0] - self.policy))
        plan.residual = float(distances.max()) * self.lookahead
        return plan

    def _greedy(self) -> tuple[Floats, Floats]:
        policy, surplus = self.regularizer._greedy(self.dynamics.masked(self.advantages))
        if len(idle := self.dynamics.idle):
            policy[idle], surplus[idle] = uniform_policy(self.dynamics.allowed[idle]), 0
        return policy, surplus

    @property
    def _digits(self) -> float:
        """The share of a derivative that a solve may leave, which is no better than the plan."""
        return self._rough * float(np.clip(self.residual, 1e-8, 1e-2))

    def _moved(self, scores: Floats, mass: Floats | None) -> Floats:
        weights, centre = self._sensitivity(mass)
        return np.asarray(weights * (scores - averages(centre, scores)[:, None]))

    def _sensitivity(self, mass: Floats | None) -> tuple[Floats, Floats]:
        curvature = self.regularizer._curvature(self.policy)
        mass = row_sums(self.occupancy) if mass is None else mass
        centre = self.policy if isinstance(self.regularizer, Entropy | KL) else policy_of(curvature)
        return np.einsum("s,sa->sa", mass, curvature), centre

    def _adopt(self, policy: Floats, surplus: Floats) -> None:
        self.policy, self._surplus = policy, surplus
        for stale in ("occupancy", "system", "lookahead"):
            vars(self).pop(stale, None)

    def _absorb(self, surplus: Floats, share: float) -> None:
        """Evaluate the policy: move the values by what it gains on them, all but a `share`."""
        level = float(surplus.mean()) if self.dynamics.fixed_mass else 0.0
        tolerance = share * float(np.abs(surplus).max()) if share else 0.0
        correction = self.system.values(surplus - level, tolerance)
        shaped = self.dynamics.shaping(correction)
        shaped += self.advantages
        shaped -= level
        self.advantages = shaped
        self._values = self._values + correction
        self._level += level
        self._surplus = np.zeros_like(surplus)


Plan = SoftPlan | BarrierPlan  # the best response to a reward, under either kind of `Smoothing`


def is_settled(error: float, last: float, lookahead: float, accuracy: float) -> bool:
    """Whether policy iteration may stop at this change of the values, after the `last`."""
    stalled = error < ROUNDING_CHANGE or last / 2 < error < STALLED_CHANGE
    return stalled or error * lookahead <= accuracy


def soft(plan: Plan) -> SoftPlan:
    """A plan that is known to be under a policy regularizer, as what it is."""
    assert isinstance(plan, SoftPlan)
    return plan


def planning_noise(dynamics: Dynamics) -> float:
    """What policy iteration may leave in an advantage, as a share of the largest reward."""
    return PLANNING_NOISE * max(100, dynamics.lookahead)


def spread(dynamics: Dynamics, reward: Floats) -> float:
    """The range of an (S, A) reward where a policy goes, which holds zero if an episode can end."""
    values = reward[dynamics.possible]
    if not values.size:
        return 1.0
    low, high = values.min(), values.max()
    width = high - low if dynamics.fixed_length else max(high, 0) - min(low, 0)
    return float(width or np.abs(reward[dynamics.allowed]).max() or 1.0)
