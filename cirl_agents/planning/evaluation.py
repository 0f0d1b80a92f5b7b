"""Exact evaluation of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.paths import leading_to
from cirl_agents.planning.policies import Acting, as_policy, averages
from cirl_agents.planning.regularizers import (
    KL,
    Entropy,
    PolicyRegularizer,
    Regularizer,
    allowed_under,
)
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import at_each_step, by_step, flattened, source_of
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.display import Brief
from cirl_envs.errors import InputError, Remedy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Acting, Brief):
    """What a policy does in a model. Returns and costs are expected discounted sums.

    With a horizon, `policy`, `occupancy`, `visits` and `values` have a first axis for the step.

    Attributes:
        policy: (S, A) action probabilities.
        occupancy: (S, A) measure of equation 4, which sums to one. With a horizon or at discount
            1 it is `visits` over their sum, and zero in terminal states.
        objective: the return less the regularizer's discounted sum.
        expected_return: the discounted sum of rewards. It and `objective` are None if the model has
            no reward.
        expected_costs: (K,) the discounted sum of each cost, which is what its budget limits.
        discount: the model's γ.
    """

    policy: Floats = field(repr=False)
    occupancy: Floats = field(repr=False)
    discount: float
    objective: float | None
    expected_return: float | None
    expected_costs: Floats
    # The model and its (S, A) reward, so that only those who ask for `values` pay for them.
    _rewarded_model: tuple[CMDP, Floats] | None = field(default=None, repr=False)
    _visits_sum: float | None = field(default=None, repr=False)  # in an episodic model

    @cached_property
    def values(self) -> Floats | None:
        """The policy's return from each state, (S,), or None if the model has no reward.

        `initial @ values` is `expected_return`: neither the regularizer nor a cost counts. At
        discount 1 it is zero in a state from which the policy may never end.
        """
        if self._rewarded_model is None:
            return None
        (cmdp, reward), policy = self._rewarded_model, self._table
        dynamics = Dynamics(cmdp)
        if dynamics.units.open_ended:
            stuck = ~leading_to(cmdp, policy > 0, cmdp.terminal)
            ending = ~leading_to(cmdp, policy > 0, stuck)
            dynamics = Dynamics(cmdp, None, np.flatnonzero(ending))
            policy = policy * ending[:, None]
        paid = dynamics.live(averages(policy, at_each_step(cmdp, reward)))
        return by_step(cmdp, dynamics.live(dynamics.system(policy).values(paid)))

    @property
    def visits(self) -> Floats:
        """The expected discounted number of visits to each pair, (S, A)."""
        if self._visits_sum is None:
            return Units(self.discount).total(self.occupancy)
        return self._visits_sum * self.occupancy

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the policy on `ax`, or in a new figure: over the reward on a map, or as a table."""
        return self._draw(ax, self._doubts)

    def _draw(self, ax: "Axes | None", doubts: Sequence[str], *notes: str) -> "Axes":
        from cirl_envs.model_display import draw_model

        if self._rewarded_model is None:
            raise InputError("This policy's model has no reward to draw it over; give it one.")
        cmdp = source_of(self._rewarded_model[0])
        reward = self._rewarded_model[1][: cmdp.n_states]  # With a horizon, the first step's.
        if cmdp.horizon is not None:
            notes += (f"The policy is the mean over the visits in {cmdp.horizon:,} steps.",)
        own = cmdp.reward is not None and np.array_equal(reward, cmdp.reward)
        return draw_model(ax, cmdp, doubts, None if own else reward, self._over_steps, notes)

    @property
    def _over_steps(self) -> tuple[Floats, Floats]:
        """The (S, A) policy and visits. A state that is never met shows a horizon's first step."""
        if self.policy.ndim == 2:
            return self.policy, self.visits
        visits = self.visits.sum(axis=0)
        met = visits.sum(axis=1, keepdims=True)
        return np.divide(visits, met, out=self.policy[0].copy(), where=met > 0), visits

    @property
    def _table(self) -> Floats:
        """The policy over the states of the unrolled model."""
        even = 1 / self.policy.shape[-1]
        return self.policy if self.policy.ndim == 2 else flattened(self.policy, even)

    @property
    def _mass(self) -> Floats:
        """The occupancy over those states, in the solvers' units."""
        if self._visits_sum is None:
            return self.occupancy
        if self.occupancy.ndim == 2:
            return self.visits
        return Units(self.discount, len(self.occupancy)).normalized(flattened(self.visits))


def shown_occupancy(cmdp: CMDP, occupancy: Floats) -> dict[str, Any]:
    """The fields that give users an occupancy which is in the solvers' units."""
    if not (units := Units.of(cmdp)).episodic:
        return {"occupancy": occupancy, "_visits_sum": None}
    mass = float(occupancy.sum())
    return {"occupancy": by_step(cmdp, occupancy / (mass or 1)), "_visits_sum": units.total(mass)}


def measure(
    dynamics: Dynamics,
    reward: Floats | None,
    regularizer: Regularizer | None,
    policy: Floats,
    occupancy: Floats,
) -> dict[str, Any]:
    """The fields of an `Evaluation`. This is where normalized values become discounted sums."""
    # Dividing by the mass keeps its last digits from multiplying an offset.
    total, mass, cmdp = dynamics.units.total, 1 - dynamics.missing(occupancy), dynamics.cmdp
    objective = expected_return = None
    if reward is not None:
        objective = expected_return = total(float(np.einsum("sa,sa->", reward, occupancy)) / mass)
        if regularizer is not None:
            objective -= total(regularizer.value(dynamics.live(occupancy)))
    costs = Columns(dynamics, [cmdp.given_costs]).expectations(occupancy)
    return shown_occupancy(cmdp, occupancy) | {
        "policy": by_step(cmdp, policy),
        "discount": dynamics.discount,
        "objective": objective,
        "expected_return": expected_return,
        "expected_costs": total(costs / mass),
        "_rewarded_model": None if reward is None else (cmdp, reward),
    }


def check_model(cmdp: CMDP, regularizer: object) -> None:
    """Refuse what is no model or no regularizer."""
    if not isinstance(cmdp, CMDP):
        raise InputError(
            f"cmdp must be a CMDP, not {type(cmdp).__name__}. An environment's model is "
            "env.unwrapped.cmdp."
        )
    if regularizer is not None and (
        isinstance(regularizer, type) or not isinstance(regularizer, Regularizer)
    ):
        raise InputError(
            f"regularizer is {regularizer!r}; give one such as Entropy(1.0), an object with "
            "the methods `value` and `gradient`, or None."
        )
    if not isinstance(regularizer, PolicyRegularizer | None) and Units.of(cmdp).episodic:
        raise InputError(
            f"{type(regularizer).__name__} is a function of the discounted occupancy, and takes "
            "neither discount 1 nor a horizon. Entropy, KL, Tsallis and no regularizer take both.",
            Remedy("use {}", regularizer=Entropy(1.0)),
        )
    if isinstance(regularizer, KL):
        allowed_under(cmdp, regularizer)


def evaluate_policy(
    cmdp: CMDP, policy: ArrayLike | Evaluation, regularizer: Regularizer | None = None
) -> Evaluation:
    """Compute a policy's return, costs and occupancy exactly.

    The policy is (S, A) probabilities, (S,) actions, or a result such as a `Solution`. With a
    horizon it may also have a first axis for the step. At discount 1 it must be sure to end.
    """
    check_model(cmdp, regularizer)
    dynamics, table = Dynamics(cmdp), as_policy(cmdp, policy)
    table = table if table.ndim == 2 else flattened(table, 1 / cmdp.n_actions)
    occupancy = dynamics.occupancy(table)
    return Evaluation(**measure(dynamics, dynamics.cmdp.reward, regularizer, table, occupancy))
