"""Estimating expected discounted sums from the episodes of a vector environment."""

import numpy as np

from cirl_agents.planning.units import Units
from cirl_envs.arrays import Bools, Floats


class EpisodeSums:
    """Sums C signals over the episodes of N copies.

    A time limit hides the rest of a discounted sum. The rest is taken to go on at the episode's
    recent rate, which is exact for a constant signal.

    Args:
        survival: the chance that an episode is not restarted at random after a step. Restarts
            discount by that factor already, so the weights supply only the rest.
    """

    def __init__(self, n_envs: int, n_signals: int, discount: float, survival: float) -> None:
        self._discount, self._decay = discount, discount / survival if survival else 1.0
        self._weights = np.ones((n_envs, 1))
        self._sums = np.zeros((n_envs, n_signals))
        self._recent = np.zeros((n_envs, n_signals))
        self._recent_steps = np.zeros((n_envs, 1))
        self._total, self._episodes = np.zeros(n_signals), 0

    def add(self, signals: Floats, ended: Bools, truncated: Bools) -> None:
        """Add one step's `signals` (N, C)."""
        self._sums += self._weights * signals
        self._recent = self._discount * self._recent + signals
        self._recent_steps = self._discount * self._recent_steps + 1
        if truncated.any():
            rest = Units(self._discount).total(self._weights * self._decay)
            self._sums += truncated[:, None] * rest * self._recent / self._recent_steps
        self._weights *= self._decay
        self._total += self._sums[ended].sum(axis=0)
        self._episodes += int(ended.sum())
        self._weights[ended] = 1
        self._sums[ended] = self._recent[ended] = self._recent_steps[ended] = 0

    def take_mean(self) -> Floats | None:
        """The (C,) mean over the episodes that ended since the last call; None if none has."""
        if not self._episodes:
            return None
        mean = self._total / self._episodes
        self._total, self._episodes = np.zeros_like(mean), 0
        return mean
