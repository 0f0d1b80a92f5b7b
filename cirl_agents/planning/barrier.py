"""Planning under any convex regularizer, by a primal-dual interior-point method.

No Bellman equation holds for such an f, so this maximizes reward·μ − f(μ) + τ Σ log μ over the
flow constraint (equation 5) directly. Like `SoftPlan`, it works on the reward shaped by the values.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from cirl_agents.planning.columns import Columns, dense
from cirl_agents.planning.dynamics import Dynamics, cheapest_form
from cirl_agents.planning.occupancy_regularizers import Restricted
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer, is_steep
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.errors import InputError

FINAL_BARRIER = 1e-13  # summed over the pairs, relative to the regularizer's size
FLOW_ROUNDING = 1e-15  # of an occupancy, for each step of lookahead
STALLED_VISITS = 1e-6  # a summed change of the visits below this that no longer halves is final


@dataclass(frozen=True)
class Barrier:
    """A regularizer whose curvature is of the order `size`, plus a barrier of total `strength`."""

    regularizer: Regularizer | None
    size: float
    strength: float

    @staticmethod
    def around(regularizer: Regularizer | None, dynamics: Dynamics, otherwise: float) -> "Barrier":
        """The barrier too faint to matter beside `regularizer`, or `otherwise` if that is flat."""
        penalty = Restricted(regularizer, dynamics.shape, dynamics.free_pairs)
        mass = np.full(len(penalty.pairs), 1 / max(1, len(penalty.pairs)))
        tilt = mass * np.cos(np.arange(len(mass))) / 2
        slope = penalty.gradient(mass)
        size = 8 * float(tilt @ (penalty.gradient(mass + tilt) - slope))
        noise = 1e-12 * float(np.abs(slope).max(initial=0))
        if size < -noise:
            raise InputError("The regularizer is not convex; check the sign of its gradient.")
        size = size if size > noise else otherwise
        return Barrier(regularizer, size, FINAL_BARRIER * size)

    @property
    def weight(self) -> float:
        return self.size + self.strength

    @property
    def steep(self) -> bool:
        return is_steep(self.regularizer)

    def _stages(self, advantage: float) -> Iterator["Barrier"]:
        """Stronger barriers that lead to this one, for a reward with that typical advantage."""
        strength = max(advantage, self.size) / 10
        while strength > 100 * self.strength:
            yield replace(self, strength=strength)
            strength /= 20


Smoothing = PolicyRegularizer | Barrier  # a regularizer in a form that can be planned with


class _NewtonSystem:
    """[[H, B], [Bᵀ, 0]] for the flow matrix B, scaled so that rare pairs keep their digits."""

    def __init__(self, bend: Floats | Sparse, stiffness: Floats, flow: Floats | Sparse) -> None:
        """H is `bend`, a diagonal or a matrix, plus the diagonal `stiffness`."""
        self._bend, self._stiffness = bend, stiffness
        pairs = (stiffness + (bend if bend.ndim == 1 else bend.diagonal())) ** -0.5
        self._scale = np.concatenate([pairs, (pairs**2 @ flow**2) ** -0.5])
        if isinstance(flow, np.ndarray):
            count, matrix = len(pairs), np.zeros((len(self._scale),) * 2)
            matrix[:count, count:], matrix[count:, :count] = flow, flow.T
            if bend.ndim == 2:
                matrix[:count, :count] = dense(bend)
            matrix *= np.outer(self._scale, self._scale)
            np.fill_diagonal(matrix[:count, :count], 1)
            self._solve = partial(
                lu_solve, lu_factor(matrix, check_finite=False), check_finite=False
            )
        else:
            corner = sparse.diags_array(bend) if bend.ndim == 1 else bend
            blocks = [[corner + sparse.diags_array(stiffness), flow], [flow.T, None]]
            entries = sparse.block_array(blocks, format="coo")
            entries.data *= self._scale[entries.row] * self._scale[entries.col]
            self._solve = splu(entries.tocsc()).solve

    def form(self, moves: Floats) -> Floats:
        """movesᵀ H moves, for (n,) or (n, N) moves."""
        bent = moves.T * self._bend if self._bend.ndim == 1 else (self._bend @ moves).T
        return np.asarray((bent + moves.T * self._stiffness) @ moves)

    def solve(self, push: Floats, deficit: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The changes of occupancy and values for a `push` on the pairs, (n,) or (n, N)."""
        target = np.zeros((len(self._scale), *push.shape[1:]))
        target[: len(push)], target[len(push) :] = push, deficit
        solution = (self._solve((target.T * self._scale).T).T * self._scale).T
        return solution[: len(push)], solution[len(push) :]


class BarrierPlan:
    """`SoftPlan`'s counterpart under a `Barrier`. `residual` is the summed error of the visits."""

    def __init__(self, dynamics: Dynamics, regularizer: Barrier) -> None:
        self.dynamics, self.regularizer = dynamics, regularizer
        self.residual = np.inf
        self._penalty = Restricted(regularizer.regularizer, dynamics.shape, dynamics.free_pairs)
        self._pairs = pairs = dynamics.free_pairs
        states = np.unique(pairs // dynamics.shape[1])
        self._flow = cheapest_form(dynamics.flow_matrix()[pairs][:, states])
        self._start = dynamics.start[states]
        self._reward = self._shaped = self._slack = np.zeros(len(pairs))
        self._mass = np.full(len(pairs), 1 / max(1, len(pairs)))
        self._values = np.zeros(len(states))

    @cached_property
    def policy(self) -> Floats:
        return policy_of(self._penalty.table(self._mass), self.dynamics.uniform())

    @cached_property
    def occupancy(self) -> Floats:
        return self.dynamics.occupancy(self.policy)

    @property
    def value(self) -> float:
        mass, barrier = self._mass, self._barrier * np.log(self._mass).sum()
        gained = self._start @ self._values + self._shaped @ mass
        return float(gained - self._penalty.value(mass) + barrier)

    def release(self) -> None:
        """Free the factors of the Newton system; they are rebuilt when needed."""
        vars(self).pop("_system", None)

    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self:
        """The same occupancy under another (S, A) reward and barrier."""
        assert regularizer is None or isinstance(regularizer, Barrier)
        plan = copy.copy(self)
        plan.regularizer = regularizer or self.regularizer
        plan._reward = reward.ravel()[self._pairs]
        plan._shaped = plan._reward - self._flow @ self._values
        return plan

    def nudged(self, change: Floats, *, rough: bool = False) -> Self:
        """As `evaluated`, for a small change of the reward that must not drown in rounding."""
        plan, extra = copy.copy(self), change.ravel()[self._pairs]
        plan._reward, plan._shaped = self._reward + extra, self._shaped + extra
        return plan

    def optimized(self, accuracy: float) -> Self:
        """Take Newton steps until `residual` ≤ `accuracy`. If they stall, start afresh."""
        plan = copy.copy(self)
        if not len(self._pairs):
            plan.residual = 0.0
        elif not (self._slack.any() and plan._follow(self._barrier, accuracy, 25)):
            plan._mass = np.full(len(self._pairs), 1 / len(self._pairs))
            level = self._reward.mean() * self.dynamics.fixed_mass
            plan._values = np.full(len(self._start), self.dynamics.units.total(level))
            plan._shaped = self._reward - self._flow @ plan._values
            size = np.abs(plan._shaped).max() + self.regularizer.weight
            plan._slack = np.full(len(self._pairs), size)
            plan._follow(size / len(self._pairs), accuracy, 300)
        return plan

    def hessian(self, columns: Columns, mass: Floats | None = None, rough: bool = False) -> Floats:
        """The (N, N) second derivative of `value` along the columns."""
        if not len(self._pairs):
            return np.zeros((columns.count, columns.count))
        moves, _ = self._system.solve(dense(columns.matrix()[self._pairs]))
        return self._system.form(moves)

    def responses(self, columns: Columns) -> Iterator[Floats]:
        return map(self.response, columns.tables())

    def response(self, change: Floats, mass: Floats | None = None) -> Floats:
        """The derivative (S, A) of the live occupancy along a change of the reward."""
        return self._penalty.table(self._system.solve(change.ravel()[self._pairs])[0])

    def log_growth(self, change: Floats) -> Floats:
        """(S, A) how a change of the reward moves the occupancy's logarithm, to first order."""
        return self.response(change) / np.maximum(self.occupancy, 1e-300)

    @property
    def _barrier(self) -> float:
        return self.regularizer.strength / max(1, len(self._pairs))

    @cached_property
    def _system(self) -> _NewtonSystem:
        bend = self._penalty.hessian(self._mass)
        return _NewtonSystem(bend, self._slack / self._mass, self._flow)

    def _follow(self, barrier: float, accuracy: float, rounds: int) -> bool:
        """Follow the central path from `barrier` down to the plan's own. False if it is not met."""
        for name in ("policy", "occupancy"):
            vars(self).pop(name, None)
        self.residual = np.inf
        for _ in range(rounds):
            self.release()
            mass, slack = self._mass, self._slack
            push = self._shaped - self._penalty.gradient(mass) + barrier / mass
            move, values = self._system.solve(push, self._start - self._flow.T @ mass)
            self._values, self._shaped = self._values + values, self._shaped - self._flow @ values
            growth = move / mass
            length = min(1.0, 0.99 / max(-growth.min(), 1e-9))
            length = self._shortened(move, length, barrier)
            self._mass = mass + length * move
            self._slack = np.maximum(barrier / mass - slack * growth, slack / 100)
            self._slack = np.minimum(self._slack, 1e4 * np.maximum(slack, barrier / self._mass))
            centred = np.abs(self._mass * self._slack / barrier - 1).max()
            units, last = self.dynamics.units, self.residual
            error = units.total(max(np.abs(move).sum() - FLOW_ROUNDING * units.lookahead, 0))
            if barrier > self._barrier:
                if length > 0.9:
                    barrier = max(self._barrier, barrier / (30 if centred < 0.5 else 4))
            elif centred < 0.1 and np.abs(growth).max() < 0.1:
                self.residual = float(error)
                if error <= max(accuracy, 1e-15) or last / 2 < error < STALLED_VISITS:
                    return True
        return False

    def _shortened(self, move: Floats, length: float, barrier: float) -> float:
        """Halve a step while f curves far more along it than its Hessian predicts."""
        slope, bend = self._penalty.gradient(self._mass), self._system.form(move)
        noise = 1e-12 * np.abs(move) @ np.abs(slope)
        for _ in range(30):
            turn = move @ (self._penalty.gradient(self._mass + length * move) - slope)
            if turn <= 5 * bend + noise:
                break
            length /= 2
        return length
