"""Moving the multipliers on noisy estimates of the costs."""

import numpy as np

from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError

MAX_LEVEL = 20  # of log(1 + price), which would grow for ever under a budget that cannot be met
MAX_VIOLATION = 2  # in the proportional term, so that one bad round cannot swamp the reward
LEAST_SCALE = 1e-12  # avoids 0 / 0 for a budget of zero on a cost that was never paid


class PriceController:
    """Proportional-integral control of log(1 + price) on each budget's relative violation.

    Plain dual ascent circles, since the policy lags behind the price; the proportional term damps
    that. The logarithm lets one gain serve prices of any size. The integral term makes the *mean*
    cost over the updates meet the budget, so a learner should return the mean of its occupancies.

    Attributes:
        levels: (K,) the integral terms.
        prices: (K,) the multipliers, in units of the largest reward over the largest cost.
        sizes: (1 + K,) the largest absolute reward and costs of a step so far.
    """

    def __init__(
        self, budgets: Floats, integral: float, proportional: float, least_reward: float = 0.0
    ) -> None:
        if (as_floats("gains", [integral, proportional]) < 0).any():
            raise InputError("integral_gain and proportional_gain must not be negative.")
        self.budgets, self.least_reward = budgets, least_reward
        self._integral, self._proportional = integral, proportional
        self.levels, self.prices = np.zeros(len(budgets)), np.zeros(len(budgets))
        self.sizes = np.zeros(1 + len(budgets))

    @property
    def reward_size(self) -> float:
        """The largest absolute reward so far, or `least_reward` if more; 1 if both are zero."""
        return float(max(self.sizes[0], self.least_reward) or 1.0)

    @property
    def multipliers(self) -> Floats:
        """(K,), in reward per unit of cost."""
        return self.prices * self._units

    @property
    def level_units(self) -> Floats:
        """(K,) how fast each multiplier grows with its level."""
        return (1 + self.prices) * self._units

    @property
    def _units(self) -> Floats:
        return self.reward_size / np.where(self.sizes[1:] > 0, self.sizes[1:], 1)

    def observe(self, signals: Floats) -> None:
        """Update `sizes` from the reward and costs (N, 1 + K) of some steps."""
        self.sizes = np.maximum(self.sizes, np.abs(signals).max(axis=0))

    def update(
        self,
        costs: Floats,
        absolute: Floats,
        haste: Floats | float = 1.0,
        bases: Floats | float = 0.0,
    ) -> None:
        """Move the prices, given the discounted sums (K,) of the costs and of their sizes.

        `haste` multiplies the integral gain. `bases` are what every policy pays of the sums.
        """
        priced = np.isfinite(self.budgets)
        budgets, costs = np.where(priced, self.budgets - bases, 0), costs - bases
        absolute = np.maximum(absolute - np.abs(bases), 0)
        # A tiny budget, or one of zero or less, is no scale; a share of what is paid stands in.
        scale = np.where(budgets > 0, np.maximum(budgets, absolute / 20), absolute / 4)
        violation = np.where(priced, (costs - budgets) / np.maximum(scale, LEAST_SCALE), 0)
        self.levels = np.clip(self.levels + haste * self._integral * violation, 0, MAX_LEVEL)
        push = self._proportional * np.minimum(violation, MAX_VIOLATION)
        self.prices = np.expm1(np.maximum(self.levels + push, 0))
