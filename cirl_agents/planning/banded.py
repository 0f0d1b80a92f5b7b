"""`SoftPlan`'s policy iteration as one compiled loop, for each of many small models.

Threads that go through NumPy a few thousand numbers at a time mostly wait for each other. This loop
leaves the interpreter to the other threads from its start to its end. Importing this module imports
Numba.
"""

import copy
import math
from typing import Self

import numpy as np

from cirl_agents.planning.advantages import CHUNK_ENTRIES
from cirl_agents.planning.barrier import Smoothing
from cirl_agents.planning.bellman import MAX_ROUNDS, SoftPlan, is_settled
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear import bands
from cirl_agents.planning.linear.kernels import Array, Arrays, centred_expectations, compiled
from cirl_agents.planning.regularizers import KL, LEAST_LOG_PROBABILITY, Entropy, PolicyRegularizer
from cirl_envs.arrays import Floats

_is_settled = compiled(is_settled)

# What the advantages lack before the first greedy step: nothing, the policy's own values, or also
# the shaping by the last ones.
EVALUATED, NUDGED, UNSHAPED = 0, 1, 2


class BandedPlan(SoftPlan):
    """A `SoftPlan` under `Entropy` or `KL`, in a model whose systems are compiled bands.

    A rough evaluation is left to the loop that optimizes the plan next.
    """

    def __init__(self, dynamics: Dynamics, regularizer: Entropy | KL) -> None:
        super().__init__(dynamics, regularizer)
        pattern = dynamics.method.bands
        assert pattern is not None
        self._pattern, self._under, self._state = pattern, regularizer, EVALUATED
        live, prior = dynamics.live(np.ones(dynamics.shape[0])), _log_prior(dynamics, regularizer)
        self._model = pattern.layout, pattern.moves, live, self.policy, prior

    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self:
        wanted = regularizer or self.regularizer
        if not (rough and isinstance(wanted, PolicyRegularizer) and _alike(wanted, self._under)):
            return super().evaluated(reward, regularizer, rough=rough)
        plan = copy.copy(self)
        plan.regularizer, plan.advantages, plan._state = wanted, reward, UNSHAPED
        return plan

    def nudged(self, change: Floats, *, rough: bool = False) -> Self:
        if not (rough and _alike(self.regularizer, self._under)):
            return super().nudged(change, rough=rough)
        plan = copy.copy(self)
        plan.advantages, plan._state = self.advantages + change, max(self._state, NUDGED)
        return plan

    def optimized(self, accuracy: float) -> Self:
        if not _alike(self.regularizer, self._under):
            return super().optimized(accuracy)
        plan, band = copy.copy(self), np.empty(self._pattern.shape)
        given = self.policy, self.advantages, self._values, self._surplus, self.dynamics.start
        arrays = tuple(np.array(x, float, order="C") for x in given)
        goal = float(self.regularizer.weight), float(accuracy), float(self.lookahead)
        start = float(self._level), self._state
        plan._level, plan.residual = _iterate(self._model, arrays, start, goal, band)
        policy, plan.advantages, plan._values, surplus, plan._mass = arrays
        plan._adopt(policy, surplus)
        plan._state, plan.system = EVALUATED, bands.CompiledBands(self._pattern, band)
        plan.occupancy = self.dynamics.occupancy_from(plan._mass, policy)
        return plan

    def hessian(self, columns: Columns, mass: Floats | None = None, rough: bool = False) -> Floats:
        if columns.count * self.policy.size > CHUNK_ENTRIES or not columns.count:
            return super().hessian(columns, mass, rough)
        dynamics, (weights, centre) = self.dynamics, self._sensitivity(mass)
        values = self.system.values(columns.under(self.policy))
        values *= dynamics.discount
        table = np.zeros((*dynamics.shape, columns.count))
        columns.add_action_terms(table, slice(0, len(table)))
        roots = np.sqrt(dynamics.live(weights))
        centred_expectations(self._pattern.moves[:3], values, centre, roots, table)
        rows = table.reshape(-1, columns.count)
        return np.asarray(rows.T @ rows)


def _log_prior(dynamics: Dynamics, regularizer: Entropy | KL) -> Array:
    """(S, A) what the greedy policy adds to the scores over β: −inf for a forbidden action."""
    prior = np.zeros(dynamics.shape)
    if isinstance(regularizer, KL):
        with np.errstate(divide="ignore"):
            prior = np.log(regularizer._rows(len(prior)))
    return np.ascontiguousarray(dynamics.masked(prior))


def _alike(one: PolicyRegularizer, other: Entropy | KL) -> bool:
    """Whether they differ in their weights alone."""
    if isinstance(one, KL) and isinstance(other, KL):
        return one is other or np.array_equal(one.reference, other.reference)
    return type(one) is type(other)


@compiled
def _iterate(
    model: Arrays, plan: Arrays, start: tuple[float, int], goal: tuple[float, ...], band: Array
) -> tuple[float, float]:
    """Optimize a plan in place, with its factors in the `band`. Returns its level and residual.

    Numba would turn a Ctrl-C into a SystemError while it hands an array back.
    """
    (layout, moves, live, even, prior), (weight, accuracy, lookahead) = model, goal
    (policy, advantages, values, surplus, arrivals), (level, state), error = plan, start, np.inf
    policy *= live.reshape(-1, 1)
    if state == UNSHAPED:
        _add_shaping(moves, values, level, live, advantages)
    for turn in range(0 if state else 1, MAX_ROUNDS + 1):
        last = error
        if turn:
            _greedy(advantages, prior, weight, live, policy, surplus)
            error = np.abs(surplus).max() / weight
        else:
            _gains(advantages, prior, weight, policy, surplus)
        bands.factor(layout, moves, policy, band)
        if turn == MAX_ROUNDS or (turn and _is_settled(error, last, lookahead, accuracy)):
            break
        rise = surplus.mean() if live.all() else 0.0
        correction = surplus - rise
        bands.solve_in_place(layout, band, correction.reshape(-1, 1), True)
        _add_shaping(moves, correction, rise, live, advantages)
        values += correction
        level += rise
    for idle in np.flatnonzero(live == 0):
        policy[idle] = even[idle]
    bands.solve_in_place(layout, band, arrivals.reshape(-1, 1), False)
    return level, error * lookahead


@compiled
def _gains(scores: Array, prior: Array, weight: float, policy: Array, gains: Array) -> None:
    """Σₐ π(a | s) `scores`, less the regularizer's penalty."""
    for state in range(len(scores)):
        gains[state] = 0.0
        for action in range(scores.shape[1]):
            share = policy[state, action]
            if share > 0:
                penalty = weight * (math.log(share) - prior[state, action])
                gains[state] += share * (scores[state, action] - penalty)


@compiled
def _greedy(
    scores: Array, prior: Array, weight: float, live: Array, policy: Array, best: Array
) -> None:
    """`softmax` of `scores` / `weight` + `prior`. Both results are zero where nothing is `live`."""
    for state in range(len(scores)):
        if not live[state]:
            policy[state], best[state] = 0.0, 0.0
            continue
        top, total = -np.inf, 0.0
        for action in range(scores.shape[1]):
            policy[state, action] = scores[state, action] / weight + prior[state, action]
            top = max(top, policy[state, action])
        for action in range(scores.shape[1]):
            below = max(policy[state, action] - top, LEAST_LOG_PROBABILITY)
            policy[state, action] = math.exp(below) if prior[state, action] > -np.inf else 0.0
            total += policy[state, action]
        for action in range(scores.shape[1]):
            policy[state, action] /= total
        best[state] = weight * (top + math.log(total))


@compiled
def _add_shaping(moves: Arrays, values: Array, level: float, live: Array, table: Array) -> None:
    """Add `Dynamics.shaping` by the (S,) `values` to the (S, A) `table`, and take off a `level`."""
    firsts, following, chances, discount = moves
    for state in np.flatnonzero(live):
        for action in range(table.shape[1]):
            pair, ahead = np.uint64(state * table.shape[1] + action), 0.0
            for entry in range(firsts[pair], firsts[pair + np.uint64(1)]):
                ahead += chances[entry] * values[following[entry]]
            table[state, action] += discount * ahead - values[state] - level
