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
RESPONSE = 0.5  # the share of a budget by which the gains expect a cost to fall, for one more level
MAX_HASTE = 10.0


class ExpertPrices:
    """Multipliers that follow the budgets while the reward is still moving.

    Their unit is therefore the entropy's weight. The first policies are far over a budget for lack
    of any reward, so an excess counts only up to the budget's own size.
    """

    def __init__(self, budgets: Floats, entropy: float) -> None:
        self._controller = PriceController(budgets, *GAINS, entropy)

    @property
    def multipliers(self) -> Floats:
        return self._controller.multipliers

    def follow(self, played: Round, slopes: Floats | None = None) -> None:
        """`slopes` (K,) say how much each cost falls with its price, once the reward has adapted.

        A price to which its cost hardly responds then moves faster.
        """
        budgets, controller, haste = self._controller.budgets, self._controller, np.ones(1)
        costs = slice(len(played.sums) - len(budgets), None)
        self._controller.observe(np.pad(played.signals[:, costs], ((0, 0), (1, 0))))
        most = np.where(budgets > 0, 2 * budgets + 2 * np.sqrt(played.variances[costs]), np.inf)
        sums = np.minimum(played.sums[costs], most)
        if slopes is not None:
            unit = controller.reward_size / np.where(
                controller.sizes[1:] > 0, controller.sizes[1:], 1
            )
            falls = slopes * (controller.multipliers + unit)  # for one more of log(1 + price)
            sizes = np.where(np.isfinite(budgets), np.abs(budgets), 0)
            haste = np.clip(RESPONSE * sizes / np.where(falls > 0, falls, np.inf), 1, MAX_HASTE)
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
