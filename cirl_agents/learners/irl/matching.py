"""What `train_irl` asks of a reward's objective, beyond what a learner does."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import Objective, Round
from cirl_agents.learners.prices import PriceController
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message

GAINS = (0.05, 0.3)  # of the controller: integral and proportional
RESPONSE = 0.04  # the share of an excess that a faster price is to take away in a round
MAX_SWING = 0.12  # of log(1 + price), by which one round's noise may move a faster price
CALMING = 3  # how many times more than that it is held back at the end of the run


class ExpertPrices:
    """Multipliers that follow the budgets while the reward is still moving.

    Their unit is therefore the entropy's weight. The first policies are far over a budget for lack
    of any reward, so an excess counts only up to the budget's own size.
    """

    def __init__(self, budgets: Floats, entropy: float) -> None:
        self._controller = PriceController(budgets, *GAINS, entropy)
        self._variances = np.zeros(len(budgets))

    @property
    def multipliers(self) -> Floats:
        return self._controller.multipliers

    def follow(self, played: Round, slopes: Floats | None = None, share: float = 0.0) -> None:
        """Move the multipliers.

        Args:
            slopes: (K,), how much each cost falls with its price, if the reward moves with that.
                A price to which its cost hardly responds then moves faster.
            share: of the run's steps, that are taken.
        """
        controller, budgets = self._controller, self._controller.budgets
        costs = slice(len(played.sums) - len(budgets), None)
        controller.observe(np.pad(played.signals[:, costs], ((0, 0), (1, 0))))
        self._variances += (played.variances[costs] - self._variances) / 5
        noise, usable = np.sqrt(self._variances), np.isfinite(budgets) & (budgets > 0)
        most = np.where(usable, 2 * budgets + 2 * noise, np.inf)
        sums, gains = np.minimum(played.sums[costs], most), np.full(len(budgets), GAINS[0])
        if slopes is not None:
            falls = slopes * controller.level_units / RESPONSE
            swing = (
                np.maximum(noise, np.abs(sums - budgets) / 2) * (1 + CALMING * share) / MAX_SWING
            )
            limit = np.maximum(falls, swing)
            np.divide(budgets, limit, out=gains, where=usable & (limit > 0))
        haste = np.maximum(gains / GAINS[0], 1)
        controller.update(sums, np.minimum(played.absolute_sums[costs], most), haste)


class Reward(Protocol):
    """A function of N observations and actions."""

    @property
    def weights(self) -> Floats: ...

    def __call__(self, observations: Any, actions: Any) -> Floats: ...


class Matching(Objective, Protocol):
    """Its first `size` signals are to have the expert's sums."""

    size: int

    def reward(self, run: Run) -> Reward:
        """The mean over the rounds that the run's result stands for."""

    def gap(self, run: Run) -> tuple[Floats, Floats]:
        """The expert's sums (size,), and the policy's less those."""

    def gap_errors(self, run: Run) -> Floats:
        """The gap's standard errors."""

    def doubts(self, run: Run, names: Sequence[str]) -> Iterator[Message]:
        """What the data cannot tell about a reward of this kind."""
