"""What PPO asks of a policy and its critics, whether they are tables or networks."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from numpy.typing import NDArray

from cirl_agents.learners.sb3.restarts import Rollout
from cirl_envs.arrays import Floats, Ints

FORBIDDEN_LOGIT = -1e9  # a probability of zero, while log-probabilities stay finite


class Cases(NamedTuple):
    """The terms of PPO's objective, and the usual size of an action's advantage."""

    inputs: NDArray[Any]
    choices: NDArray[Any]
    advantages: Floats
    spread: float


class Actor(torch.nn.Module, ABC):
    """A `Player` that draws one option from each of its heads, with a critic for each signal.

    The critics' first column is for the policy's entropy, and the objective's C signals follow.

    Attributes:
        settings: its defaults among the options of `train_ppo`.
        rollout_steps: those of a round, over all copies.
        final_entropy_share: the share of `ent_coef` that is left at the end.
        early_share: the share of the steps that its mean leaves out.
    """

    settings: ClassVar[dict[str, Any]]
    rollout_steps: ClassVar[int]
    final_entropy_share: ClassVar[float]
    early_share: ClassVar[float]
    optimizer: torch.optim.Optimizer

    @abstractmethod
    def notice(self, observations: NDArray[Any], info: dict[str, Any]) -> None: ...

    @abstractmethod
    def choose(self, observations: NDArray[Any], times: Ints, random: Any) -> NDArray[Any]: ...

    @abstractmethod
    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]: ...

    @abstractmethod
    def inputs(self, observations: NDArray[Any], times: Ints) -> NDArray[Any]:
        """What the policy and the critics are functions of."""

    @abstractmethod
    def log_chances(self, inputs: torch.Tensor) -> torch.Tensor:
        """(N, heads, options)."""

    @abstractmethod
    def entropies(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """(N,), the policy's."""

    @abstractmethod
    def values(self, inputs: NDArray[Any]) -> Floats:
        """(N, 1 + C)."""

    @abstractmethod
    def correct(self, rollout: Rollout, signals: Floats, targets: Floats) -> None:
        """Correct the critics by the steps' `signals` and λ-returns, both (N, 1 + C)."""

    @abstractmethod
    def add_to_mean(self, prices: Floats, anew: bool) -> None:
        """Count the policy of the last rollout, at these (1 + C,) prices of the columns."""

    @abstractmethod
    def mean(self, multipliers: Floats, costs: Floats, steps: int) -> Any:
        """The mean policy, as an agent that has these figures."""

    def advantages(self, inputs: NDArray[Any], choices: NDArray[Any]) -> Floats | None:
        """(N, 1 + C) if the critics know the value of each action, and else None."""
        return None

    def cases(
        self, inputs: NDArray[Any], choices: NDArray[Any], advantages: Floats, prices: Floats
    ) -> Cases:
        """What to improve on, given the last rollout's steps and their (N, 1 + C) advantages."""
        priced = advantages @ prices
        return Cases(inputs, choices, priced - priced.mean(), float(priced.std()))

    def regret(self) -> float:
        """As `MeanOccupancy.regret`, if the critics can tell."""
        return 0.0

    def prepare(self, rollout: Rollout, share: float) -> None:
        """Adapt to the observations, when this `share` of the steps is taken."""

    def restrain(self) -> None:
        """Keep the parameters within their limits, after a step."""

    def evaluate_actions(
        self, inputs: torch.Tensor, choices: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """As Stable-Baselines3 asks: values, log-probabilities and entropies, each (N,).

        The values are zero, since the critics learn apart.
        """
        logs = self.log_chances(inputs)
        chosen = logs.gather(2, choices.reshape(len(logs), -1, 1)).sum((1, 2))
        return torch.zeros(len(logs)), chosen, -(logs.exp() * logs).sum((1, 2))

    def set_training_mode(self, mode: bool) -> None:
        """Stable-Baselines3 calls this. No layer here depends on it."""
