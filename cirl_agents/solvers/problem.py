"""The one problem behind planning, IRL and IRL from several experts (equation 124).

Minimize over θ = (w, ξ), with w in a ball and ξ ≥ 0,

    g(θ) = Σ share · [ max over μ of (r₀ + Fθ)·μ − f(μ)  −  target·θ ]  +  ridge ‖w‖² / 2,

where each part of the sum has F = [Φ, Ψ], its own ξ, and the target [Φᵀμ_E, (1 − γ) b] with the
signs of Ψ and b turned. The gradient is Fᵀμ − target. Planning has no Φ, and IRL has no r₀.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cirl_agents.planning.advantages import triangular
from cirl_agents.planning.barrier import Barrier
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.evaluation import measure
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer
from cirl_agents.solvers.balls import Ball
from cirl_agents.solvers.exclusion import excluded_by_zero_budgets
from cirl_agents.solvers.region import Region
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Sparse

EPSILON = float(np.finfo(np.float64).eps)

Smoothing = PolicyRegularizer | Barrier


class Part:
    """One model's term of the problem.

    Args:
        reward: r₀, (S, A), or None for zero.
        features: Φ in a form that `Columns` takes, or None.
        allowed: (S, A), if fewer pairs than the model's are.
        exclude: whether to meet budgets of zero by forbidding actions, not by multipliers.

    Attributes:
        constraints: the indices of the budgets that have a multiplier in θ.
        excluding: the indices of the budgets that forbid actions; their multipliers are infinite.
        expert: the (S, A) occupancy behind the target, if some feasible policy has it exactly.
    """

    def __init__(
        self,
        cmdp: CMDP,
        reward: Floats | None = None,
        features: Floats | Sparse | None = None,
        *,
        share: float = 1.0,
        allowed: Bools | None = None,
        exclude: bool = True,
    ) -> None:
        if allowed is not None and allowed is not cmdp.allowed:
            cmdp = cmdp.replace(allowed=allowed)
        self.cmdp, self.reward, self.share = cmdp, reward, share
        exclusion = excluded_by_zero_budgets(cmdp) if exclude else None
        self.dynamics = Dynamics(cmdp, exclusion.allowed if exclusion else None)
        self.excluding = exclusion.binding if exclusion else []
        priced = np.isfinite(cmdp.budgets)
        priced[exclusion.met if exclusion else []] = False
        self.constraints = np.flatnonzero(priced)
        costs = -np.ascontiguousarray(cmdp.given_costs[..., self.constraints])
        self.columns = self._costs = Columns(self.dynamics, [costs])
        if features is not None:
            self.columns = Columns(self.dynamics, [features]).joined(self._costs)
        self.n_weights = self.columns.count - len(self.constraints)
        budgets = -(1 - cmdp.discount) * cmdp.budgets[self.constraints]
        self.target = np.concatenate([np.zeros(self.n_weights), budgets])
        self.expert: Floats | None = None

    def paying(self, reward: Floats) -> "Part":
        """The forward problem for an (S, A) reward, on the same dynamics and budgets."""
        part = copy.copy(self)
        part.reward, part.share, part.n_weights, part.expert = reward, 1.0, 0, None
        part.columns, part.target = self._costs, self.target[self.n_weights :]
        return part

    def total_reward(self, parameters: Floats) -> Floats:
        """r₀ + Fθ, (S, A), for this part's own entries of θ."""
        table = self.columns.combine(parameters)
        return table if self.reward is None else table + self.reward

    def own_reward(self, parameters: Floats) -> Floats:
        """r₀ + Φw, (S, A): the reward without the prices of the costs."""
        if not self.n_weights and self.reward is not None:
            return self.reward
        return self.total_reward(parameters * (np.arange(len(parameters)) < self.n_weights))

    def multipliers(self, parameters: Floats) -> Floats:
        """One multiplier for each of the model's K budgets."""
        multipliers = np.zeros(self.cmdp.n_constraints)
        multipliers[self.constraints] = parameters[self.n_weights :]
        multipliers[self.excluding] = np.inf
        return multipliers


@dataclass(frozen=True)
class Iterate:
    """What a solver has reached: θ, and a policy with its occupancy for each part.

    A `provisional` iterate does not end the solve, however small its residuals are.
    """

    parameters: Floats
    policies: Sequence[Floats]
    occupancies: Sequence[Floats]
    residuals: dict[str, float]
    provisional: bool = False
    source: Any = None  # the solver's own state

    @property
    def residual(self) -> float:
        """The largest residual; NaN if any is."""
        return float(np.max(list(self.residuals.values())))


@dataclass
class Problem:
    """The parts, with what they share. `attained` says that a minimum is known to exist."""

    parts: Sequence[Part]
    regularizer: Regularizer | None
    bound: Ball | None = None
    ridge: float = 0.0
    attained: bool = True
    feasible: bool = field(default=False, init=False)  # known to be

    def __post_init__(self) -> None:
        self.n_weights = self.size = self.parts[0].n_weights
        self.region = Region(self.n_weights, self.bound)
        self.entries = []  # of θ, for each part
        for part in self.parts:
            own = self.size + np.arange(len(part.constraints))
            self.entries.append(np.concatenate([np.arange(self.n_weights), own]))
            self.size += len(own)
        self.is_weight = np.arange(self.size) < self.n_weights
        self.shares = self.total([np.ones(part.columns.count) for part in self.parts])
        self.scales = self.total([part.columns.scales for part in self.parts]) / self.shares
        self.target = self.total([part.target for part in self.parts])
        # A gradient of `units` is an error of 1 in a discounted sum, or less for tiny columns.
        steps = [np.full(part.columns.count, 1 - part.cmdp.discount) for part in self.parts]
        self.units = self.total(steps) * np.minimum(1, self.scales)
        self._rounding = 8 * EPSILON * self.shares / self.total(steps)

    @cached_property
    def direct(self) -> bool:
        """Whether every part's systems are factored, so that accuracy comes cheap."""
        return all(part.dynamics.method.direct for part in self.parts)

    @cached_property
    def smoothing(self) -> Smoothing:
        """The regularizer in a form that can be planned with."""
        if isinstance(self.regularizer, PolicyRegularizer):
            return self.regularizer
        return Barrier.around(self.regularizer, self.parts[0].dynamics)

    def total(self, vectors: Sequence[Floats]) -> Floats:
        """Sum one vector for each part into the places of θ, weighted by the shares."""
        total = np.zeros(self.size)
        for part, entries, vector in zip(self.parts, self.entries, vectors, strict=True):
            total[entries] += part.share * vector
        return total

    def stacked(self, factors: Sequence[Floats]) -> Floats:
        """One factor R over θ with RᵀR = Σ share RᵢᵀRᵢ. Columns past a part's own are shared."""
        extra = factors[0].shape[1] - len(self.entries[0])
        stack = np.zeros((0, self.size + extra))
        for part, entries, factor in zip(self.parts, self.entries, factors, strict=True):
            rows = np.zeros((len(factor), self.size + extra))
            rows[:, np.r_[entries, self.size : self.size + extra]] = factor * np.sqrt(part.share)
            stack = np.vstack([stack, rows])
            if len(stack) > 4 * self.size:
                stack = triangular(stack)
        return stack

    def gradient(self, occupancies: Sequence[Floats]) -> Floats:
        """The gradient of the Lagrangian in θ (equation 127), without the ridge."""
        pairs = zip(self.parts, occupancies, strict=True)
        expected = self.total([part.columns.expectations(occupancy) for part, occupancy in pairs])
        return expected - self.target

    def residuals(self, parameters: Floats, gradient: Floats) -> dict[str, float]:
        """How far θ is from optimal, in discounted sums, beyond what rounding can explain.

        `violation` is the most by which a cost exceeds its budget, `slackness` the most by which
        a priced cost falls short of it, and `features` the summed mismatch with the expert.
        """
        errors = self.region.unexplained(parameters, gradient)
        size = np.abs(self.target) + np.abs(gradient) + 1e-3 * self.scales * self.shares
        sizes = np.maximum(np.abs(errors) - self._rounding * size, 0) / self.units
        gaps = np.copysign(sizes, errors)[self.n_weights :]
        found = {"violation": abs(gaps.min(initial=0)), "slackness": abs(gaps.max(initial=0))}
        if self.n_weights:
            found["features"] = sizes[: self.n_weights].sum()
        return {name: float(value) for name, value in found.items()}

    def describe(self, iterate: Iterate, index: int = 0) -> dict[str, Any]:
        """The fields of an `Evaluation` for one part, with its multipliers and the residuals."""
        part, own = self.parts[index], iterate.parameters[self.entries[index]]
        behaviour = iterate.policies[index], iterate.occupancies[index]
        fields = measure(part.dynamics, part.own_reward(own), self.regularizer, *behaviour)
        return fields | {"multipliers": part.multipliers(own), "residuals": dict(iterate.residuals)}
