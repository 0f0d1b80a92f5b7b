"""Moving the multipliers on noisy estimates of the costs."""

import numpy as np

from cirl_envs.arrays import Floats


class PriceController:
    """Proportional-integral control of log(1 + ξ) on each budget's relative violation.

    Plain dual ascent circles, since the policy lags behind the price; the proportional term damps
    that. The logarithm lets one gain serve prices of any size. The integral term makes the *mean*
    cost over the updates meet the budget, so a learner should return the mean of its occupancies.
    """

    def __init__(self, budgets: Floats, integral: float, proportional: float) -> None:
        self.budgets, self._gains = budgets, (integral, proportional)
        self.levels = np.zeros(len(budgets))
        self.multipliers = np.zeros(len(budgets))

    def update(self, costs: Floats, gross: Floats) -> Floats:
        """The multipliers after seeing the discounted `costs`, whose absolute sums are `gross`."""
        priced = np.isfinite(self.budgets)
        budgets = np.where(priced, self.budgets, 0)
        size = np.maximum(np.where(budgets > 0, np.maximum(budgets, gross / 20), gross / 4), 1e-12)
        violation = np.where(priced, (costs - budgets) / size, 0)
        self.levels = np.clip(self.levels + self._gains[0] * violation, 0, 20)
        self.multipliers = np.expm1(
            np.maximum(self.levels + self._gains[1] * np.minimum(violation, 2), 0)
        )
        return self.multipliers
