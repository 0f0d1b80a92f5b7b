"""The one problem behind planning, IRL and IRL from several experts (equation 124).

Minimize over θ = (w, ξ), with w in its region and ξ ≥ 0,

    g(θ) = Σ share · [ max over μ of (r₀ + Fθ)·μ − f(μ)  −  target·θ ]  +  ridge ‖w‖² / 2,

where each task's term has F = [Φ, −Ψ] and the target [Φᵀμ_E, −b], with b normalized. The gradient
is Fᵀμ − target. Planning has no Φ, and in IRL r₀ is the known offset. All terms share w, and
those that share a budget share its ξ, so that it limits their mean cost.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cirl_agents.planning.advantages import triangular
from cirl_agents.planning.barrier import Barrier, Smoothing
from cirl_agents.planning.bellman import Plan, soft, spread
from cirl_agents.planning.budgets import OFFSET_ROUNDING, budget_units, in_margins
from cirl_agents.planning.centring import Ranges
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.evaluation import measure
from cirl_agents.planning.plans import everywhere, has_banded_plans
from cirl_agents.planning.regularizers import KL, Entropy, PolicyRegularizer, Regularizer
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.balls import Ball
from cirl_agents.solvers.region import Region
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Bools, Floats, Ints

EPSILON = float(np.finfo(np.float64).eps)
THREADED_STATES = 400  # in a smaller model, threads mostly wait for the interpreter
THREADED_COLUMNS = 200  # Threads hold the Hessians of all the terms at once.


@dataclass(frozen=True)
class Budget:
    """A `limit` on the discounted sum of a cost, in one `task` or, for None, pooled over all.

    The limit is on the centred cost. `offset` is the rest of the sum, which every policy pays.
    """

    name: str
    limit: float
    task: int | None
    offset: float = 0.0


@dataclass(frozen=True)
class Iterate:
    """What a method has reached: θ, and a policy with its occupancy for each term.

    A `provisional` iterate does not end the solve, however small its residuals are.
    """

    parameters: Floats
    policies: Sequence[Floats]
    occupancies: Sequence[Floats]
    residuals: dict[str, float]
    provisional: bool = False
    plans: Sequence[Plan] = field(default=(), repr=False)  # if the method has them

    @property
    def residual(self) -> float:
        """The largest residual; NaN if any is."""
        return float(np.max(list(self.residuals.values())))


@dataclass(frozen=True, eq=False)
class Problem:
    """The terms, with what they share. `Problem.of` lays out θ.

    Attributes:
        budgets: one for each multiplier in θ.
        limits: (D, 2), the least and the greatest value of each weight, with zero between them.
        n_prices: so many of the last weights are the prices of costs whose budgets are unknown. The
            bound, the ridge and the choice of the least norm leave them alone.
        attained, feasible: whether it is known that a minimum exists, and that the budgets can
            be met.
    """

    terms: Sequence[TaskTerm]
    budgets: Sequence[Budget]
    regularizer: Regularizer | None
    bound: Ball | None = None
    ridge: float = 0.0
    limits: Floats | None = None
    n_prices: int = 0
    attained: bool = True
    feasible: bool = False

    @staticmethod
    def of(
        terms: Sequence[TaskTerm],
        regularizer: Regularizer | None,
        pooled: Collection[str] = (),
        **others: Any,
    ) -> "Problem":
        """Each model's budgets are its own, but those named in `pooled` are one for all."""
        count, placed = terms[0].features.count, []
        places: dict[Budget, int] = {}
        for task, term in enumerate(terms):
            term.dynamics.among(len(terms))
            entries = list(range(count))
            for index in term.priced:
                name, limit = term.cmdp.constraint_names[index], term.cmdp.budgets[index]
                budget = Budget(name, limit, None if name in pooled else task)
                entries.append(places.setdefault(budget, count + len(places)))
            placed.append(replace(term, entries=np.array(entries, np.intp)))
        stated = Problem(placed, list(places), regularizer, **others)
        if not any(term.costs.origins.any() for term in terms):
            return stated
        offsets = -(stated.total([term.columns.origins for term in placed]) / stated.per_visit)
        budgets = [  # The limit gains the digits that it lost to the offset, so that it can be met.
            replace(old, limit=old.limit - offset + OFFSET_ROUNDING * abs(offset), offset=offset)
            for old, offset in zip(places, offsets[count:], strict=True)
        ]
        return replace(stated, budgets=budgets)

    @property
    def n_weights(self) -> int:
        return self.terms[0].features.count

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.n_weights + len(self.budgets)

    @cached_property
    def is_weight(self) -> Bools:
        return np.arange(self.size) < self.n_weights

    @cached_property
    def is_preference(self) -> Bools:
        """The entries of θ that are weights of the reward, and no prices."""
        return np.arange(self.size) < self.n_weights - self.n_prices

    @cached_property
    def region(self) -> Region:
        lower, upper = np.where(self.is_weight, -np.inf, 0.0), np.full(self.size, np.inf)
        if self.limits is not None:
            lower[self.is_weight], upper[self.is_weight] = self.limits.T
        return Region(lower, upper, self.n_weights - self.n_prices, self.bound, self.scales)

    @cached_property
    def shares(self) -> Floats:
        """For each entry of θ, the summed shares of the terms that have it."""
        return self.total([1.0] * len(self.terms))

    @cached_property
    def scales(self) -> Floats:
        """For each entry of θ, the largest magnitude in its column, on average over the terms.

        It is that of the pairs that a policy takes, unless the column is zero on all of them.
        """
        sizes = [np.append(t.features.ranges.sizes, t.costs.ranges.sizes) for t in self.terms]
        scales = self._mean_where_positive(sizes)
        if not scales.all():
            anywhere = self._mean_where_positive([term.columns.largest for term in self.terms])
            scales = np.where(scales > 0, scales, np.where(anywhere > 0, anywhere, 1.0))
        return scales

    @cached_property
    def budget_limits(self) -> Floats:
        return np.array([budget.limit for budget in self.budgets])

    @cached_property
    def budget_units(self) -> Floats:
        """For each budget, the excess that counts as 1, as a discounted sum."""
        lows, highs = np.zeros((2, self.size))
        for term in self.terms:  # The columns are those of −Ψ.
            lows[term.prices] -= term.share * term.costs.ranges.highs
            highs[term.prices] -= term.share * term.costs.ranges.lows
        costs = Ranges(*(ends[self.n_weights :] for ends in (lows, highs) / self.shares))
        return budget_units(self.budget_limits, costs)

    @cached_property
    def per_visit(self) -> Floats:
        """For each entry of θ, the gradient that an error of 1 in its discounted sum makes."""
        return self.total([term.dynamics.units.per_visit for term in self.terms])

    @cached_property
    def residual_units(self) -> Floats:
        """The gradient that counts as a residual of 1: a visit's worth of each column's unit."""
        return self.per_visit * np.append(self.scales[: self.n_weights], self.budget_units)

    @cached_property
    def target(self) -> Floats:
        sums = sum(term.share * term.feature_sums for term in self.terms)
        return np.concatenate([sums, -self.budget_limits * self.per_visit[self.n_weights :]])

    @cached_property
    def meetings(self) -> tuple[Ints, Ints]:
        """The row and the column in θ × θ of each entry of each term's Hessian, in turn."""
        rows = [np.repeat(term.entries, len(term.entries)) for term in self.terms]
        columns = [np.tile(term.entries, len(term.entries)) for term in self.terms]
        return np.concatenate(rows), np.concatenate(columns)

    @cached_property
    def direct(self) -> bool:
        """Whether every term's systems are factored, so that accuracy comes cheap."""
        return all(term.dynamics.method.direct for term in self.terms)

    @cached_property
    def iterated(self) -> bool:
        """Whether some term's systems are solved by iteration, so that rough plans save time."""
        return any(term.dynamics.iterated for term in self.terms)

    @cached_property
    def threaded(self) -> bool:
        """Whether threads share out the terms, whose compiled plans must take long enough."""
        if len(self.terms) == 1 or not isinstance(self.regularizer, Entropy | KL):
            return False
        if max(len(term.entries) for term in self.terms) > THREADED_COLUMNS:
            return False
        sizes = [x.cmdp.n_states * has_banded_plans(x.dynamics) for x in self.terms]
        return bool(np.median(sizes) >= THREADED_STATES)

    @cached_property
    def lookahead(self) -> float:
        return max(term.dynamics.lookahead for term in self.terms)

    def steps(self, occupancies: Sequence[Floats]) -> Floats:
        """For each entry of θ, over how many steps rounding adds up in its sums."""
        pairs = zip(self.terms, occupancies, strict=True)
        return self.total([term.steps(occupancy) for term, occupancy in pairs]) / self.shares

    @cached_property
    def smoothing(self) -> Smoothing:
        if isinstance(self.regularizer, PolicyRegularizer):
            return self.regularizer
        sizes = [spread(t.dynamics, t.reward) for t in self.terms if t.reward is not None]
        return Barrier.around(self.regularizer, self.terms[0].dynamics, max(sizes, default=1.0))

    def groups(self) -> list[Sequence[int]]:
        """The indices of terms whose multipliers, given the weights, depend on no others'."""
        everyone = range(len(self.terms))
        pooled = any(budget.task is None for budget in self.budgets)
        return [everyone] if pooled else [[index] for index in everyone]

    def planning(self, group: Sequence[int], parameters: Floats) -> tuple["Problem", Ints]:
        """A group's forward problem under the weights of θ, and its multipliers' entries in θ."""
        members = [self.terms[index] for index in group]
        prices = np.unique(np.concatenate([term.prices for term in members]))
        together = sum(term.share for term in members)
        terms = [
            replace(
                term,
                reward=term.own_reward(parameters),
                features=Columns(term.dynamics, []),
                feature_sums=np.zeros(0),
                entries=prices.searchsorted(term.prices),
                share=term.share / together,
            )
            for term in members
        ]
        budgets = [self.budgets[entry - self.n_weights] for entry in prices]
        return Problem(terms, budgets, self.regularizer), prices

    def total(self, vectors: Sequence[Floats | float]) -> Floats:
        """Sum one vector for each term into the places of θ, weighted by the shares."""
        total = np.zeros(self.size)
        for term, vector in zip(self.terms, vectors, strict=True):
            total[term.entries] += term.share * vector
        return total

    def stacked(self, factors: Sequence[Floats]) -> Floats:
        """One factor R over θ with RᵀR = Σ share RᵢᵀRᵢ. Columns past a term's own are shared."""
        extra = np.arange(factors[0].shape[1] - len(self.terms[0].entries)) + self.size
        stack = np.zeros((0, self.size + len(extra)))
        for term, factor in zip(self.terms, factors, strict=True):
            rows = np.zeros((len(factor), stack.shape[1]))
            rows[:, np.r_[term.entries, extra]] = factor * np.sqrt(term.share)
            stack = np.vstack([stack, rows])
            if len(stack) > 4 * self.size:
                stack = triangular(stack)
        return stack

    def gradient(self, occupancies: Sequence[Floats]) -> Floats:
        """The gradient of the Lagrangian in θ (equation 127), without the ridge."""
        pairs = zip(self.terms, occupancies, strict=True)
        return self.total([term.columns.expectations(mass) for term, mass in pairs]) - self.target

    def payoff(self, occupancies: Sequence[Floats]) -> float:
        """Σ share · r₀·μ."""
        pairs = zip(self.terms, occupancies, strict=True)
        paid = [
            t.share * np.einsum("sa,sa->", t.reward, x) for t, x in pairs if t.reward is not None
        ]
        return float(sum(paid))

    def unspent(self, occupancies: Sequence[Floats]) -> Floats:
        """What these occupancies leave of each budget, as a discounted sum."""
        return (self.gradient(occupancies) / self.per_visit)[self.n_weights :]

    def margins(self, occupancies: Sequence[Floats]) -> Floats:
        """The same `in_margins`: below −1 a budget is broken, and within ±1 it binds."""
        offsets = np.array([budget.offset for budget in self.budgets])
        return in_margins(self.unspent(occupancies), self.budget_limits, self.budget_units, offsets)

    def residuals(
        self, parameters: Floats, gradient: Floats, steps: Floats, grain: Floats | float = 0.0
    ) -> dict[str, float]:
        """How far θ is from optimal, in `residual_units`, beyond what rounding can explain.

        `violation` is the most by which a cost exceeds its budget, `slackness` the most by which
        a priced cost falls short of it, and `features` the summed mismatch with the expert.
        """
        errors = self.region.unexplained(parameters, gradient)
        size = np.abs(self.target) + np.abs(gradient) + 1e-3 * self.residual_units * steps
        rounding = 8 * EPSILON * steps * size + grain
        sizes = np.maximum(np.abs(errors) - rounding, 0) / self.residual_units
        gaps = np.copysign(sizes, errors)[self.n_weights :]
        found = {"violation": abs(gaps.min(initial=0)), "slackness": abs(gaps.max(initial=0))}
        if self.n_weights:
            found["features"] = sizes[: self.n_weights].sum()
        return {name: float(value) for name, value in found.items()}

    def describe(self, iterate: Iterate, index: int = 0, *, final: bool = True) -> dict[str, Any]:
        """The fields of an `Evaluation` for one term, with its multipliers and the residuals."""
        term, at, policy = self.terms[index], iterate.parameters, iterate.policies[index]
        if final and term.dynamics.units.open_ended:
            policy = everywhere(term.dynamics, self.regularizer, term.total_reward(at), policy)
        behaviour = policy, iterate.occupancies[index]
        fields = measure(term.dynamics, term.stated_reward(at), self.regularizer, *behaviour)
        if isinstance(term.cmdp, RoadModel):  # Its entropy is not that of the summed flows.
            plan = soft(iterate.plans[index])
            bonus = plan.value - np.vdot(plan.advantages, plan.occupancy)
            fields["objective"] = fields["expected_return"] + float(bonus)
        return fields | {"multipliers": term.multipliers(at), "residuals": dict(iterate.residuals)}

    def _mean_where_positive(self, vectors: Sequence[Floats]) -> Floats:
        shares = self.total([np.sign(vector) for vector in vectors])
        return self.total(vectors) / np.where(shares > 0, shares, 1.0)
