"""An actor and a critic that are tables."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Categorical

from cirl_envs.arrays import Bools

ADAM: dict[str, Any] = {"betas": (0.5, 0.99), "eps": 1e-8}

OWN_SHARE = 0.1  # of a step's own row, since Adam moves a rarely seen row as fast as any
FORBIDDEN_LOGIT = -1e9  # a probability of zero, while log-probabilities stay finite


class TablePolicy(ActorCriticPolicy):
    """A linear network on one-hot states, computed by look-up.

    Under a horizon an observation is (s, t), and the tables have the row t·S + s. One more row
    for each state is added at all steps, since each step alone has too few samples.

    Args:
        allowed: (S, A). The other actions are never taken; later changes to the array count.
    """

    def __init__(self, *arguments: Any, allowed: Bools, **options: Any) -> None:
        self.allowed = torch.from_numpy(allowed)
        super().__init__(*arguments, **options)

    def _build(self, lr_schedule: Any) -> None:
        self.n_rows = int(np.prod(getattr(self.observation_space, "nvec", len(self.allowed))))
        self._timed = bool(self.observation_space.shape)
        rows = self.n_rows + self._timed * len(self.allowed)
        self.logits = torch.nn.Parameter(torch.zeros(rows, self.allowed.shape[1]))
        self.values = torch.nn.Parameter(torch.zeros(rows, 1))
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), **ADAM)

    def rows(self, obs: torch.Tensor) -> torch.Tensor:
        """The (N,) rows of some observations."""
        if not self._timed:
            return obs.long().flatten()
        pairs = obs.long().reshape(-1, 2)
        return pairs[:, 1] * len(self.allowed) + pairs[:, 0]

    def masked_logits(self, rows: torch.Tensor) -> torch.Tensor:
        """The (N, A) logits of some rows."""
        allowed = self.allowed.index_select(0, rows % len(self.allowed))
        return self._look_up(self.logits, rows).where(allowed, FORBIDDEN_LOGIT)

    def _look_up(self, table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        own = table.index_select(0, rows)
        if not self._timed:
            return own
        return OWN_SHARE * own + table.index_select(0, self.n_rows + rows % len(self.allowed))

    def get_distribution(self, obs: Any) -> Distribution:
        logits = self.masked_logits(self.rows(obs))
        # Checking the arguments would take longer than the rest.
        self.action_dist.distribution = Categorical(logits=logits, validate_args=False)
        return self.action_dist

    def predict_values(self, obs: Any) -> torch.Tensor:
        return self._look_up(self.values, self.rows(obs))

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
