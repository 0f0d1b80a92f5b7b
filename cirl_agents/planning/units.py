"""The scale between the paper's normalized quantities and the sums that users see.

Inside the solvers an occupancy sums to one (equation 4). At the boundary, returns, costs and
budgets are expected discounted sums. No other module knows the factor between the two.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from cirl_envs.arrays import Floats

Amount = TypeVar("Amount", float, Floats)


@dataclass(frozen=True)
class Units:
    """The units of a model with this discount. `mass` is the sum of any occupancy in it."""

    discount: float
    mass: ClassVar[float] = 1.0

    @property
    def per_visit(self) -> float:
        """The occupancy that one discounted visit amounts to."""
        return 1 - self.discount

    @property
    def lookahead(self) -> float:
        """The most by which an error in each step can grow in the values, ‖(I − γP)⁻¹‖."""
        return self.mass / self.per_visit

    def total(self, normalized: Amount) -> Amount:
        """A normalized amount as a discounted sum."""
        return normalized / self.per_visit

    def normalized(self, total: Amount) -> Amount:
        """A discounted sum as a normalized amount."""
        return total * self.per_visit

    def missing(self, occupancy: Floats) -> float:
        """The share of its mass that an estimate from truncated episodes lacks."""
        return 1 - float(occupancy.sum()) / self.mass
