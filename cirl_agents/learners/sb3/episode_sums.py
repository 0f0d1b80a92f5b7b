"""Estimating expected discounted sums from the episodes of a vector environment."""

import numpy as np

from cirl_agents.planning.units import Units
from cirl_envs.arrays import Bools, Floats

LEAST_EPISODES = 30  # before a drift is told from noise
STANDARD_ERRORS = 4  # of a drift, which may be noise


class EpisodeSums:
    """Sums C signals over the episodes of N copies.

    A time limit hides the rest of a discounted sum. The rest is taken to go on at the episode's
    recent rate, which is exact for a constant signal. `doubt` checks that.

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
        self._steps = np.zeros((n_envs, 1))  # weighted, as the sums are
        self._drifts = np.zeros((2, n_signals))  # their sum and sum of squares, over all episodes
        self._all_sums, self._all_episodes = np.zeros(n_signals), 0

    def add(self, signals: Floats, ended: Bools, truncated: Bools) -> None:
        """Add one step's `signals` (N, C)."""
        self._sums += self._weights * signals
        self._recent = self._discount * self._recent + signals
        self._recent_steps = self._discount * self._recent_steps + 1
        self._steps += self._weights
        if truncated.any():
            rest = Units(self._discount).total(self._weights * self._decay)
            rate = self._recent / self._recent_steps
            drift = (rest * (rate - self._sums / self._steps))[truncated]
            self._drifts += drift.sum(axis=0), (drift**2).sum(axis=0)
            self._sums += truncated[:, None] * rest * rate
        self._weights *= self._decay
        self._total += self._sums[ended].sum(axis=0)
        self._episodes += int(ended.sum())
        self._weights[ended] = 1
        self._sums[ended] = self._recent[ended] = self._recent_steps[ended] = self._steps[ended] = 0

    def take_mean(self) -> Floats | None:
        """The (C,) mean over the episodes that ended since the last call; None if none has."""
        if not self._episodes:
            return None
        mean = self._total / self._episodes
        self._all_sums += self._total
        self._all_episodes += self._episodes
        self._total, self._episodes = np.zeros_like(mean), 0
        return mean

    def doubt(self) -> Floats:
        """(C,) how far the sums so far move, relative to them, at a cut episode's mean rate.

        It is zero where that could be noise. Otherwise the signal drifts in time, so the recent
        rate does not tell what lies past the limit.
        """
        drift = np.abs(self._drifts[0])
        noise = np.sqrt(np.maximum(self._drifts[1] - drift**2 / max(self._all_episodes, 1), 0))
        real = (drift > STANDARD_ERRORS * noise) & (self._all_episodes >= LEAST_EPISODES)
        size = np.abs(self._all_sums)
        return np.asarray(np.divide(drift, size, out=np.zeros(len(size)), where=real & (size > 0)))
