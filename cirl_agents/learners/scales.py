"""The origins and sizes of a learner's reward and costs, by which it scales its steps.

Two things must not set those. A constant changes no choice while no episode can end early. And a
penalty that dwarfs all other rewards matters no more once the policy shuns it.
"""

import numpy as np

from cirl_envs.arrays import Floats

USUAL_SHARE = 0.99  # of the policy's steps: the rewards of so many are ordinary
DWARFING = 10.0  # times as far below the best reward as those, from which one is a penalty
FADING = 0.7  # the share of a penalty's size that is left after one more round without it


class Scales:
    """From the (N, C) signals of each round, of which the first is the reward.

    Attributes:
        origins: (C,) the constant in each signal, which is its value nearest to zero.
        bases: (C,) the discounted sums of those constants, which every policy has.
        sizes: (C,) the largest distance of each signal from its origin, penalties aside.
        penalties: whether some were set aside.
    """

    def __init__(self, count: int) -> None:
        self._low, self._high = np.full(count, np.inf), np.full(count, -np.inf)
        self.origins, self.bases, self.sizes = np.zeros((3, count))
        self._floor, self.penalties = -np.inf, False  # the least reward that counts

    def observe(self, signals: Floats, weights: Floats, length: float, *, early: bool) -> None:
        """Take in a round. Penalties are told from ordinary rewards only while it is `early`.

        Args:
            weights: (N,) how often the policy takes each step.
            length: the discounted steps of every episode, or 0 if some have ended early.
        """
        rows = signals if length else np.vstack([signals, 0 * signals[:1]])
        self._low = np.minimum(self._low, rows.min(axis=0))
        self._high = np.maximum(self._high, rows.max(axis=0))
        if early:
            self._floor = self._least_ordinary(rows[:, 0], weights)
        low = np.r_[max(self._low[0], self._floor), self._low[1:]]
        self.origins, self.penalties = np.clip(0, low, self._high), bool(low[0] > self._low[0])
        self.bases = length * self.origins
        self.sizes = np.maximum(self._high - self.origins, self.origins - low)

    def _least_ordinary(self, rewards: Floats, weights: Floats) -> float:
        top, whole = self._high[0], self._high[0] - self._low[0]
        depths, shares = top - rewards, weights / weights.sum()
        own = depths[: len(weights)]
        usual = np.quantile(own, USUAL_SHARE, weights=shares, method="inverted_cdf")
        if whole <= (most := DWARFING * (usual or depths[depths > 0].min(initial=whole))):
            return -np.inf
        lost = DWARFING * shares @ (own * (own > most))  # A risk that the policy takes does count.
        before = min(top - self._floor, whole)
        return float(top - max(depths[depths <= most].max(), lost, FADING * before))
