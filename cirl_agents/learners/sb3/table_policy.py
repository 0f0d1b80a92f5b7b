"""An actor and a critic that are tables."""

from typing import Any

import torch
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Categorical

from cirl_envs.arrays import Bools

ADAM: dict[str, Any] = {"betas": (0.5, 0.99), "eps": 1e-8}
FORBIDDEN_LOGIT = -1e9  # a probability of zero, while log-probabilities stay finite


class TablePolicy(ActorCriticPolicy):
    """A linear network on one-hot states, computed by look-up.

    Args:
        allowed: (S, A). The other actions are never taken; later changes to the array count.
    """

    def __init__(self, *arguments: Any, allowed: Bools, **options: Any) -> None:
        self.allowed = torch.from_numpy(allowed)
        super().__init__(*arguments, **options)

    def _build(self, lr_schedule: Any) -> None:
        self.logits = torch.nn.Parameter(torch.zeros(self.allowed.shape))
        self.values = torch.nn.Parameter(torch.zeros(len(self.allowed), 1))
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), **ADAM)

    def get_distribution(self, obs: Any) -> Distribution:
        states = obs.long().flatten()
        logits = self.logits.index_select(0, states)
        logits = logits.where(self.allowed.index_select(0, states), FORBIDDEN_LOGIT)
        # Checking the arguments would take longer than the rest.
        self.action_dist.distribution = Categorical(logits=logits, validate_args=False)
        return self.action_dist

    def predict_values(self, obs: Any) -> torch.Tensor:
        return self.values.index_select(0, obs.long().flatten())

    def forward(
        self, obs: torch.Tensor, deterministic: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        chances = self.get_distribution(obs)
        actions = chances.get_actions(deterministic)
        return actions, self.predict_values(obs), chances.log_prob(actions)

    def evaluate_actions(
        self, obs: Any, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        chances = self.get_distribution(obs)
        return self.predict_values(obs), chances.log_prob(actions), chances.entropy()
