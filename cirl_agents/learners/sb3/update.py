"""Stable-Baselines3's clipped policy update, on advantages that come from elsewhere."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from cirl_agents.learners.sb3.actor import Actor, Cases


class ClippedUpdate(PPO):
    """A `PPO` with no environment, of which only `train` is used. It takes the same options."""

    def __init__(self, actor: Actor, seed: int | None, **options: Any) -> None:
        policy: Any = lambda *_, **__: actor  # noqa: E731
        super().__init__(policy, None, device="cpu", _init_setup_model=False, **options)  # type: ignore[arg-type]
        self.observation_space = self.action_space = Discrete(1)
        self.n_envs, self._random = 1, np.random.default_rng(seed).spawn(2)[1]
        self._setup_model()
        self.set_logger(Logger(None, []))

    def step(self, cases: Cases, ent_coef: float, share: float) -> None:
        """Improve the actor, when this `share` of the run's steps is taken."""
        inputs, choices, advantages = map(torch.from_numpy, cases[:3])
        with torch.no_grad():
            logs = self.policy.evaluate_actions(inputs, choices)[1]
        self.ent_coef, self._current_progress_remaining = ent_coef, 1 - share
        columns = inputs, choices, logs, advantages.float()
        self.rollout_buffer = _Steps(columns, self._random)  # type: ignore[assignment]
        self.train()


class _Steps:
    """What `PPO.train` reads of a rollout buffer."""

    values = returns = np.zeros(1)

    def __init__(self, columns: tuple[torch.Tensor, ...], random: np.random.Generator) -> None:
        self._columns, self._random = columns, random

    def get(self, size: int) -> Iterator[RolloutBufferSamples]:
        parts: Any = [self._columns]
        if size < (count := len(self._columns[0])):
            order = torch.from_numpy(self._random.permutation(count))
            parts = zip(*(torch.split(x[order], size) for x in self._columns), strict=True)
        for inputs, choices, logs, advantages in parts:
            zeros = torch.zeros(len(logs))
            yield RolloutBufferSamples(inputs, choices, zeros, logs, advantages, zeros)
