"""One task's term of the problem."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import DETOURS, Dynamics
from cirl_agents.planning.regularizers import Regularizer, allowed_under
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.solvers.exclusion import within_zero_budgets, without_unaffordable
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.threads import cached_property


@dataclass(frozen=True, eq=False)
class TaskTerm:
    """A model with its columns of F = [Φ, −Ψ], and their `entries` in θ.

    This is the problem's door: the reward and the columns are `centred`, so that no solver meets an
    offset or a filler.

    Attributes:
        reward: r₀, (S, A), or None for zero.
        given_reward, given_features: r₀ and Φ as they came, in whose terms results are reported.
        features, costs: Φ, and −Ψ for the model's costs that have the indices `priced`.
        excluding: the indices of the budgets that forbid actions; their multipliers are infinite.
        share: its weight in the sum over the tasks.
        feature_sums: (D,), Φᵀμ_E.
        expert: that (S, A) occupancy, if some policy within the budgets has it exactly.
    """

    dynamics: Dynamics
    reward: Floats | None
    given_reward: Floats | None
    given_features: Columns
    features: Columns
    costs: Columns
    priced: Ints
    excluding: Ints
    entries: Ints
    share: float
    feature_sums: Floats
    expert: Floats | None = None

    @staticmethod
    def of(
        cmdp: CMDP,
        reward: Floats | None = None,
        features: Floats | Sparse | None = None,
        regularizer: Regularizer | None = None,
        *,
        share: float = 1.0,
        exclude: bool = True,
        also_from: Ints | None = None,
    ) -> "TaskTerm":
        """With `exclude`, budgets of zero or next to it forbid actions, and need no multipliers.

        The reward, the features and `also_from` are over the states of the `unrolled` model.
        """
        cmdp = unrolled(cmdp)
        if (allowed := allowed_under(cmdp, regularizer)) is not cmdp.allowed:
            cmdp = cmdp.replace(allowed=allowed)
        met = excluding = np.zeros(0, int)
        if exclude:
            cmdp, spent = without_unaffordable(cmdp, reward)
            allowed, met, excluding = within_zero_budgets(cmdp)
            met, excluding = np.union1d(met, spent), np.union1d(excluding, spent)
        dynamics = Dynamics(cmdp, allowed, also_from)
        limited = np.isfinite(cmdp.budgets)
        limited[met] = False
        priced = np.flatnonzero(limited)
        costs = Columns(dynamics, [-np.ascontiguousarray(cmdp.given_costs[..., priced])])
        columns = Columns(dynamics, [] if features is None else [features])
        table = None
        if reward is not None:
            table = Columns(dynamics, [reward[..., None]]).centred().combine(np.ones(1))
        return TaskTerm(
            dynamics=dynamics,
            reward=table,
            given_reward=reward,
            given_features=columns,
            features=columns.centred(),
            costs=costs.centred(),
            priced=priced,
            excluding=excluding,
            entries=np.arange(columns.count + costs.count),
            share=share,
            feature_sums=np.zeros(columns.count),
        )

    @property
    def cmdp(self) -> CMDP:
        return self.dynamics.cmdp

    @property
    def prices(self) -> Ints:
        """The entries of θ that hold the multipliers of the `priced` costs."""
        return self.entries[self.features.count :]

    @cached_property
    def columns(self) -> Columns:
        return self.features.joined(self.costs) if self.features.count else self.costs

    def steps(self, occupancy: Floats) -> float:
        """Over how many steps rounding adds up in the sums of an (S, A) occupancy."""
        dynamics, units = self.dynamics, self.dynamics.units
        taken = units.total(dynamics.live(occupancy).sum()) if dynamics.ends_first else np.inf
        return float(min(units.lookahead, max(100, DETOURS * taken)))

    def change(self, step: Floats) -> Floats:
        """Fθ, (S, A), for a whole θ or a step in it."""
        return self.columns.combine(step[self.entries])

    def total_reward(self, parameters: Floats) -> Floats:
        """r₀ + Fθ, (S, A)."""
        table = self.change(parameters)
        return table if self.reward is None else table + self.reward

    def own_reward(self, parameters: Floats) -> Floats:
        """r₀ + Φw, (S, A): the reward without the prices of the costs."""
        if not self.features.count and self.reward is not None:
            return self.reward
        table = self.features.combine(parameters[: self.features.count])
        return table if self.reward is None else table + self.reward

    def stated_reward(self, parameters: Floats) -> Floats:
        """`own_reward` in the user's terms, with its offset and fillers."""
        if not self.features.count and self.given_reward is not None:
            return self.given_reward
        table = self.given_features.combine(parameters[: self.features.count])
        return table if self.given_reward is None else table + self.given_reward

    def multipliers(self, parameters: Floats) -> Floats:
        """One multiplier for each of the model's K budgets."""
        multipliers = np.zeros(self.cmdp.n_constraints)
        multipliers[self.priced] = parameters[self.prices]
        multipliers[self.excluding] = np.inf
        return multipliers
