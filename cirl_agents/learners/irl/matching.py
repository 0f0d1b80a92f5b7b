"""What `train_irl` asks of a reward's objective, beyond what a learner does."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import Objective
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message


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
