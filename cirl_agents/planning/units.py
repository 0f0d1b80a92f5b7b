"""The scale between the paper's normalized quantities and the sums that users see.

Inside the solvers a discounted occupancy sums to one (equation 4), with what ends in a terminal
state staying there. At the boundary, returns, costs and budgets are expected discounted sums. No
other module knows the factor between the two.

An *episodic* model has a horizon or a discount of 1, and its terminal states hold no mass. Under a
horizon an occupancy sums to one if no episode ends early. Otherwise it is the visits themselves.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

from cirl_envs import CMDP
from cirl_envs.arrays import Floats

Amount = TypeVar("Amount", float, Floats)

MAX_LENGTH = 1e10  # expected steps, past which float64 cannot tell an episode from an endless one


@dataclass(frozen=True)
class Units:
    """The units of a model with this discount and horizon."""

    discount: float
    horizon: int | None = None

    @staticmethod
    def of(cmdp: CMDP) -> "Units":
        return Units(cmdp.discount, cmdp.horizon)

    @property
    def episodic(self) -> bool:
        return self.discount == 1 or self.horizon is not None

    @property
    def open_ended(self) -> bool:
        """Whether only terminal states keep the sums finite, so that a policy must reach one."""
        return self.discount == 1 and self.horizon is None

    @property
    def per_visit(self) -> float:
        """The occupancy that one discounted visit amounts to."""
        if self.discount == 1:
            return 1 / (self.horizon or 1)
        if self.horizon is None or self.discount == 0:
            return 1 - self.discount
        return (self.discount - 1) / math.expm1(self.horizon * math.log(self.discount))

    @property
    def lookahead(self) -> float:
        """The most by which an error in each step can grow in the values, ‖(I − γP)⁻¹‖."""
        return MAX_LENGTH if self.open_ended else 1 / self.per_visit

    def total(self, normalized: Amount) -> Amount:
        """A normalized amount as a discounted sum."""
        return normalized / self.per_visit

    def normalized(self, total: Amount) -> Amount:
        """A discounted sum as a normalized amount."""
        return total * self.per_visit
