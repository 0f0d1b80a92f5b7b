"""All the rewards of a class that lead to the same behaviour as one that fits (Corollary 4.7).

A change of θ = (w, ξ) keeps an occupancy optimal if it is shaping on the pairs that are used,
leaves the multipliers non-negative, and makes no unused action better than those in use. The first
condition gives a subspace, with coordinates z. The others are inequalities in x = (z, η), where η
is the change of the potential in the states that are never visited.

Rounding blurs which pairs are used, which budgets are active and what is shaping. Each doubt is
settled here in the way that makes the set wider. `doubts.py` settles them the other way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.analysis.evidence import Evidence
from cirl_agents.analysis.optimality import subgradient, used_pairs
from cirl_agents.analysis.subspaces import outside, simplest, span
from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.advantages import advantage_chunks, advantage_factor
from cirl_agents.planning.plans import FIT_ERROR, best_response
from cirl_agents.planning.policies import averages, mixing
from cirl_agents.planning.regularizers import PolicyRegularizer
from cirl_agents.solvers.descent.selection import ZERO_ADVANTAGE, flat_directions, stacked_factor
from cirl_agents.solvers.mixture import linear_program
from cirl_agents.solvers.problem import EPSILON
from cirl_envs.arrays import Bools, Floats, Sparse

RANK_MARGIN = 100.0  # a singular value within this factor of the solvers' threshold is in doubt
OFFSET_NOISE = 100 * EPSILON  # of a column's offset: what its rounding adds to a singular value
TIE = 1e-6  # of `reward_size`: an unused action or a price with less room may have none
WEIGHT_ROUNDING = 1e-10  # of the largest scaled weight: the error that it leaves in an advantage


@dataclass(frozen=True)
class Reading:
    """One way to settle what is near a threshold.

    Attributes:
        used: for each term, the (S, A) pairs on which a change must be shaping.
        movable: the entries of θ that are weights or multipliers of active budgets.
        noise: for each entry of θ, the advantage that counts as none, in `ZERO_ADVANTAGE`s.
        tie: the room that counts as none, in `FittingSet.negligible`s.
    """

    used: Sequence[Bools]
    movable: Bools
    noise: Floats
    tie: float = 1.0

    @staticmethod
    def widest(evidence: Evidence) -> "Reading":
        """The reading under which the most rewards fit."""
        problem = evidence.problem
        used = [term.dynamics.possible for term in problem.terms]
        used = evidence.clearly_used() if evidence.sparse_optimum else used
        offsets = problem.total([np.abs(term.columns.origins) for term in problem.terms])
        rounding = OFFSET_NOISE * offsets / problem.shares / problem.scales
        return Reading(used, evidence.movable, np.maximum(RANK_MARGIN, rounding / ZERO_ADVANTAGE))


@dataclass(frozen=True)
class Inequalities:
    """The inequalities rows @ x ≤ room."""

    rows: Sparse
    room: Floats

    def __add__(self, other: "Inequalities") -> "Inequalities":
        rows = sparse.vstack([self.rows, other.rows], format="csr")
        return Inequalities(rows, np.r_[self.room, other.room])


@dataclass(frozen=True)
class _UnusedPairs:
    """One term's unused pairs: `rows` (S*A, len(x)) is how much x raises their advantages.

    The `curved` states are never visited and have a policy regularizer. There the subgradient is
    not unique, and the condition is that no policy gains: Ω*(slope − slack + rows @ x) ≤ 0.
    """

    pairs: Bools
    rows: Sparse
    slope: Floats
    slack: Floats
    curved: Bools


class FittingSet:
    """The changes of θ that keep the behaviour in `evidence`, in units of `problem.scales`.

    Attributes:
        used_factor: R with Rθ = 0 if θ is shaping on the pairs that the `reading` counts as used.
        basis: the (len(θ), len(z)) directions of θ.
        weight_basis: an orthonormal basis of their share in the D weights.
        weight_scales: (D,), the units of the weights.
    """

    def __init__(self, evidence: Evidence, reading: Reading | None = None) -> None:
        self.evidence, self.problem = evidence, evidence.problem
        self.reading = reading or Reading.widest(evidence)
        self.used, self.movable = self.reading.used, self.reading.movable
        self.used_factor = self._factor_on(self.used) if evidence.sparse_optimum else self.factor
        self.basis = self.flat(self.movable, self.used_factor)
        self.weight_basis = self.weights_of(self.basis)
        self.weight_scales = self.problem.scales[: self.problem.n_weights]

    @cached_property
    def factor(self) -> Floats:
        """R with Rθ = 0 if θ is shaping on every pair that some policy takes."""
        return stacked_factor(self.problem)

    @cached_property
    def rank_basis(self) -> Floats:
        """The directions of θ that are shaping on every such pair, as in equation 21."""
        return self.flat(self.movable) if self.evidence.sparse_optimum else self.basis

    def flat(
        self, movable: Bools, factor: Floats | None = None, noise: Floats | None = None
    ) -> Floats:
        """The changes of the `movable` entries that are shaping, by default on every pair."""
        scaled = (self.factor if factor is None else factor) / self.problem.scales
        noise = self.reading.noise if noise is None else noise
        return _cleaned(flat_directions(self.problem, scaled, movable, noise))

    def weights_of(self, directions: Floats) -> Floats:
        """An orthonormal basis of the weights' share of some directions of θ."""
        return span(directions[: self.problem.n_weights])

    @cached_property
    def hull(self) -> Floats:
        """The directions of θ in which the set has room. Opposed inequalities can close some."""
        if self.evidence.parameters is None or not self.basis.size:
            return self.basis
        limits = self.limits
        tight = np.flatnonzero(self.ties(self.reading.tie))
        rows = limits.rows[tight]
        if not rows[:, : self.basis.shape[1]].nnz:
            return self.basis
        result = linear_program(
            np.r_[np.zeros(self.size), -np.ones(len(tight))],
            A_ub=sparse.hstack([rows, sparse.eye_array(len(tight))]),
            b_ub=np.zeros(len(tight)),
            bounds=[(None, None)] * self.size + [(0, 1)] * len(tight),
        )
        if result is None:
            raise ConvergenceError("HiGHS failed on the set of rewards that fit; rescale features.")
        closed = np.zeros(len(limits.room))
        closed[tight] = result.x[self.size :] < 0.5  # At the optimum each slack is 0 or 1.
        if not closed.any():
            return self.basis
        still_open = self.problem.is_weight | (closed[: len(self.basis)] == 0)
        movable = self.movable & still_open
        if not self.evidence.sparse_optimum:
            return self.flat(movable)
        used, first = [], len(self.basis)
        for mask, (mixes, _) in zip(self.used, self._mixes, strict=True):
            held = closed[first : (first := first + mixes.shape[0])] @ mixes
            used.append(mask | (held.reshape(mask.shape) > 0))
        return self.flat(movable, self._factor_on(used))

    def ties(self, tie: float) -> Bools:
        """Which of the `limits` stop x within `tie` times `negligible`."""
        lengths = np.minimum(abs(self.limits.rows).sum(axis=1), 1)
        return np.asarray(self.limits.room < tie * self.negligible * lengths)

    def barely_identified(self) -> Floats:
        """The directions of the weights that only actions which are almost never taken identify."""
        known = self.weight_basis
        if self.evidence.parameters is None or self.evidence.sparse_optimum:
            return known[:, :0]
        taken = [used_pairs(own, policy, policy) for own, policy, _ in self.evidence.shown()]
        if all(map(np.array_equal, taken, self.used)):
            return known[:, :0]
        flat = self.flat(self.movable, self._factor_on(taken))
        return simplest(span(outside(self.weights_of(flat), known)), known)

    @property
    def size(self) -> int:
        """The length of x."""
        return int(self.basis.shape[1] + sum(states.sum() for states in self._unvisited))

    @cached_property
    def limits(self) -> Inequalities:
        """Inequalities that hold on the set. With those from `cuts` they describe it."""
        limits = self._signs
        for unused, (mixes, room) in zip(self._unused, self._mixes, strict=True):
            limits += Inequalities(mixes @ unused.rows, np.maximum(room, 0))
        return limits

    @property
    def inner_limits(self) -> Inequalities:
        """Inequalities that imply membership."""
        limits = self._signs
        for unused in self._unused:
            rows = unused.rows[np.flatnonzero(unused.pairs)]
            limits += Inequalities(rows, unused.slack[unused.pairs])
        return limits

    @property
    def slacks(self) -> list[Floats]:
        """For each term, by how much each unused pair falls short under the θ that fits, (S, A)."""
        return [unused.slack for unused in self._unused]

    def cuts(self, point: Floats) -> Iterator[Inequalities]:
        """Inequalities that hold on the set and not at x, if x meets `limits` but is outside."""
        regularizer = self.problem.regularizer
        for unused in self._unused:
            if isinstance(regularizer, PolicyRegularizer) and unused.curved.any():
                base = unused.slope - unused.slack
                scores = base + (unused.rows @ point).reshape(base.shape)
                shut = ~unused.pairs & unused.curved[:, None]
                policy, gain = regularizer._greedy(np.where(shut, -np.inf, scores))
                states = np.flatnonzero(unused.curved & (gain > self.negligible / 100))
                if len(states):
                    room = np.maximum(regularizer._penalty(policy) - averages(policy, base), 0)
                    yield Inequalities(mixing(policy)[states] @ unused.rows, room[states])

    @cached_property
    def negligible(self) -> float:
        """A reward too small to tell from the error of the fit."""
        evidence = self.evidence
        return TIE * evidence.reward_size + WEIGHT_ROUNDING * float(np.abs(evidence.scaled).max())

    @cached_property
    def _signs(self) -> Inequalities:
        """ξ ≥ 0, with an empty row for each weight."""
        rows = sparse.csr_array(-self.basis * ~self.problem.is_weight[:, None])
        rows.resize(len(self.basis), self.size)
        return Inequalities(rows, np.maximum(self.evidence.scaled, 0))

    @cached_property
    def _unvisited(self) -> list[Bools]:
        pairs = zip(self.problem.terms, self.used, strict=True)
        return [np.asarray(p.dynamics.possible.any(1) & ~used.any(1)) for p, used in pairs]

    @cached_property
    def _unused(self) -> list[_UnusedPairs]:
        evidence, problem = self.evidence, self.problem
        found, first = [], self.basis.shape[1]
        for index, term in enumerate(problem.terms if evidence.sparse_optimum else []):
            dynamics, entries, used = term.dynamics, term.entries, self.used[index]
            pairs, free = dynamics.possible & ~used, self._unvisited[index]
            behaviour = evidence.policies[index], evidence.occupancies[index]
            slope = subgradient(dynamics, problem.regularizer, *behaviour)
            reward = term.total_reward(evidence.scaled / problem.scales)
            best = best_response(dynamics, reward - slope, error=FIT_ERROR)
            slack, policy = (
                np.maximum(-best.advantages, 0) * pairs,
                dynamics.policy_on(used, behaviour[0]),
            )
            values = dynamics.system(policy).values(term.columns.under(policy))
            directions = (self.basis / problem.scales[:, None])[entries]
            blocks = [
                sparse.csr_array(_cleaned(table.reshape(-1, len(entries)) @ directions))
                for _, table in advantage_chunks(term.columns, values, policy)
            ]
            count = int(free.sum())
            rows = sparse.vstack(blocks, format="csr")
            rows.resize(pairs.size, self.size)
            place = sparse.eye_array(count, self.size, k=first)
            rows = rows - dynamics.flow_matrix()[:, np.flatnonzero(free)] @ place
            first += count
            curved = free & isinstance(problem.regularizer, PolicyRegularizer)
            found.append(_UnusedPairs(pairs, sparse.csr_array(rows), slope, slack, curved))
        return found

    @cached_property
    def _mixes(self) -> list[tuple[Sparse, Floats]]:
        """For each term, the mixes of unused pairs that must not gain, and what they lose now."""
        regularizer, found = self.problem.regularizer, []
        for unused, policy in zip(self._unused, self.evidence.policies, strict=False):
            room = unused.slack.copy()
            if isinstance(regularizer, PolicyRegularizer):
                for action, sure in enumerate(np.eye(room.shape[1])):
                    penalty = regularizer._penalty(np.broadcast_to(sure, room.shape))
                    room[:, action] += unused.curved * (penalty - unused.slope[:, action])
            states = np.flatnonzero(unused.curved)
            single = sparse.eye_array(room.size, format="csr")[np.flatnonzero(unused.pairs)]
            mixes = sparse.vstack([single, mixing(policy)[states]], format="csr")
            found.append((mixes, np.r_[room[unused.pairs], averages(policy, unused.slack)[states]]))
        return found

    def _factor_on(self, used: Sequence[Bools]) -> Floats:
        pairs = zip(self.problem.terms, used, strict=True)
        return self.problem.stacked([advantage_factor(term.columns, mask) for term, mask in pairs])


def _cleaned(matrix: Floats) -> Floats:
    return matrix * (np.abs(matrix) > ZERO_ADVANTAGE)
