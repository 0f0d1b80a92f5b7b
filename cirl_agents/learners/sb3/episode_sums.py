"""Estimating expected discounted sums from the episodes of a vector environment."""

import numpy as np

from cirl_agents.errors import BudgetWarning
from cirl_agents.learners.endings import patience
from cirl_agents.planning.units import Units
from cirl_envs import time_limit
from cirl_envs.arrays import Bools, Floats, Ints

LEAST_EPISODES = 30  # before an error is told from noise
MAX_DOUBT = 0.05  # the share of a cost that may rest on a guess past the time limit
STANDARD_ERRORS = 4  # of an error that may be noise


class EpisodeSums:
    """Sums C signals over the episodes of N copies.

    A time limit hides the rest of a discounted sum. The rest is taken to go on at the episode's
    recent rate, which is exact for a constant signal that never ends. `doubt` checks that.

    At discount 1 no rest can be guessed. Such an episode is unfinished, and so is one that outlasts
    `patience` where no horizon will end it.

    Args:
        survival: the chance that an episode is not restarted at random after a step. Restarts
            discount by that factor already, so the weights supply only the rest.

    Attributes:
        elapsed: (N,) the steps of the episodes under way.
        counts: how many episodes were unfinished so far, and how many terminated.
        whole: whether the last mean lacks no unfinished episode.
    """

    def __init__(self, n_envs: int, n_signals: int, units: Units, survival: float) -> None:
        discount, self._open_ended = units.discount, units.open_ended
        self.elapsed, self._overdue = np.zeros(n_envs, int), np.zeros(n_envs, bool)
        self.whole, self._lacking, self._unfinished = True, False, 0
        self._discount, self._decay = discount, discount / survival if survival else 1.0
        self._weights = np.ones((n_envs, 1))
        self._sums = np.zeros((n_envs, n_signals))
        self._recent = np.zeros((n_envs, n_signals))
        self._recent_steps = np.zeros((n_envs, 1))
        self._total, self._episodes = np.zeros(n_signals), 0
        # These run over all rollouts.
        self._errors, self._squared_errors, self._all_sums = np.zeros((3, n_signals))
        self._all_episodes = self._steps = self._terminations = 0

    def add(self, signals: Floats, ended: Bools, truncated: Bools, restarted: Bools) -> None:
        """Add one step's `signals` (N, C)."""
        self._sums += self._weights * signals
        self._recent = self._discount * self._recent + signals
        self._recent_steps = self._discount * self._recent_steps + 1
        self._steps += len(ended)
        self._terminations += int((ended & ~truncated & ~restarted).sum())
        self.elapsed += 1
        if self._open_ended:
            overdue = ~ended & (self.elapsed >= patience(self._steps // len(ended)))
            self._unfinished += int(((truncated | overdue) & ~self._overdue).sum())
            self._lacking |= bool((truncated | overdue).any())
            self._overdue = (self._overdue | overdue) & ~ended
        elif truncated.any():
            rest = Units(self._discount).total(self._weights * self._decay)
            guess = truncated[:, None] * rest * self._recent / self._recent_steps
            self._sums += guess
            lasting = Units(self._discount * (1 - self._terminations / self._steps))
            errors = (guess - lasting.total(self._weights * self._decay) * signals)[truncated]
            self._errors += errors.sum(axis=0)
            self._squared_errors += (errors**2).sum(axis=0)
        self._weights *= self._decay
        self._total += self._sums[ended].sum(axis=0)
        self._episodes += int(ended.sum())
        self._weights[ended], self.elapsed[ended] = 1, 0
        self._sums[ended] = self._recent[ended] = self._recent_steps[ended] = 0

    @property
    def counts(self) -> Ints:
        return np.array([self._unfinished, self._terminations])

    def take_mean(self) -> Floats | None:
        """The (C,) mean over the episodes that ended since the last call; None if none has."""
        self.whole = not self._lacking
        if not self._episodes:
            return None
        mean = self._total / self._episodes
        self._all_sums += self._total
        self._all_episodes += self._episodes
        self._total, self._episodes, self._lacking = np.zeros_like(mean), 0, False
        return mean

    def unfinished_since(self, counts: Ints) -> float:
        """The share of the episodes that were unfinished, since `counts` had this value."""
        unfinished, terminated = self.counts - counts
        unfinished = max(unfinished, self._overdue.sum())
        return float(unfinished / max(unfinished + terminated, 1))

    def doubt(self) -> Floats:
        """(C,) the share by which all sums so far would move under another guess at their rest.

        In that guess the last step's signal goes on, and episodes end as often as they have so
        far. A difference that could be noise counts as zero.
        """
        error, size = np.abs(self._errors), np.abs(self._all_sums)
        variance = self._squared_errors - error**2 / max(self._all_episodes, 1)
        real = (error**2 > STANDARD_ERRORS**2 * variance) & (self._all_episodes >= LEAST_EPISODES)
        return np.asarray(np.divide(error, size, out=np.zeros(len(size)), where=real & (size > 0)))


def warn_if_guessed(doubts: Floats, discount: float) -> bool:
    """Warn if the `doubt` of a cost with a budget is large, and tell whether it is."""
    if found := bool((doubts > MAX_DOUBT).any()):
        BudgetWarning._issue(
            "The time limit cuts episodes off while a cost is still changing, or they might "
            "yet end, so much of its sum is a guess and its budget may be missed. Raise the "
            f"limit to {time_limit.horizon(discount):,} steps."
        )
    return found
