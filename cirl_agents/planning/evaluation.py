"""Exact evaluation of a policy."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.policies import Acting, as_policy, averages
from cirl_agents.planning.regularizers import Regularizer, allowed_under
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation(Acting):
    """What a policy does in a model. Returns and costs are expected discounted sums.

    Attributes:
        policy: (S, A) action probabilities.
        occupancy: (S, A) measure of equation 4, which sums to one.
        objective: the return less the regularizer, (reward·μ − f(μ)) / (1 − γ).
        expected_return: like `objective`, None if the model has no reward.
        expected_costs: (K,).
    """

    policy: Floats = field(repr=False)
    occupancy: Floats = field(repr=False)
    discount: float
    objective: float | None
    expected_return: float | None
    expected_costs: Floats
    # The model and its (S, A) reward, so that only those who ask for `values` pay for them.
    _rewarded_model: tuple[CMDP, Floats] | None = field(default=None, repr=False)

    @cached_property
    def values(self) -> Floats | None:
        """The policy's return from each state, (S,), or None if the model has no reward.

        `initial @ values` is `expected_return`: neither the regularizer nor a cost counts.
        """
        if self._rewarded_model is None:
            return None
        cmdp, reward = self._rewarded_model
        dynamics = Dynamics(cmdp)
        paid = dynamics.live(averages(self.policy, reward))
        return dynamics.live(dynamics.system(self.policy).values(paid))

    @property
    def visits(self) -> Floats:
        """The expected discounted number of visits to each pair, (S, A)."""
        return Units(self.discount).total(self.occupancy)


def measure(
    dynamics: Dynamics,
    reward: Floats | None,
    regularizer: Regularizer | None,
    policy: Floats,
    occupancy: Floats,
) -> dict[str, Any]:
    """The fields of an `Evaluation`. This is where normalized values become discounted sums."""
    # Dividing by the mass keeps its last digits from multiplying an offset.
    total, mass = dynamics.units.total, 1 - dynamics.units.missing(occupancy)
    objective = expected_return = None
    if reward is not None:
        objective = expected_return = total(float(np.einsum("sa,sa->", reward, occupancy)) / mass)
        if regularizer is not None:
            objective -= total(regularizer.value(dynamics.live(occupancy)))
    costs = Columns(dynamics, [dynamics.cmdp.given_costs]).expectations(occupancy)
    return {
        "policy": policy,
        "occupancy": occupancy,
        "discount": dynamics.discount,
        "objective": objective,
        "expected_return": expected_return,
        "expected_costs": total(costs / mass),
        "_rewarded_model": None if reward is None else (dynamics.cmdp, reward),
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
    allowed_under(cmdp, regularizer)


def evaluate_policy(
    cmdp: CMDP, policy: ArrayLike | Evaluation, regularizer: Regularizer | None = None
) -> Evaluation:
    """Exactly what a policy does: (S, A) probabilities, (S,) actions, or a result's."""
    check_model(cmdp, regularizer)
    dynamics, table = Dynamics(cmdp), as_policy(cmdp, policy)
    occupancy = dynamics.occupancy(table)
    return Evaluation(**measure(dynamics, cmdp.reward, regularizer, table, occupancy))
