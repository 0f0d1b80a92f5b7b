"""A reward that is a PyTorch module, whose parameters follow the gap in its gradient's sums."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.objectives import Round, Stage, WithinBudgets
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.rounds import as_signals
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message

EXPERT_BATCH, CHUNK = 4096, 65_536  # steps
FIRST_MOVE, LAST_MOVE = 0.1, 0.01  # entropy weights: the spread of a step's change in the reward
PROBE, MAX_STRETCH = 1e-3, 100.0  # Adam's rate, and how far its step may be lengthened
GAINS = (0.05, 0.3)  # of the controller: integral and proportional


@dataclass(frozen=True, eq=False)
class ModuleReward:
    """The (N,) rewards that `module` gives for observations and actions.

    A `forward` of two arguments gets both. One of one argument gets them flat and side by side, or
    the observations alone if its first layer takes only so many numbers.
    """

    module: torch.nn.Module

    def __call__(self, observations: Any, actions: Any) -> Floats:
        seen, taken = np.asarray(observations), np.asarray(actions)
        parts = (slice(first, first + CHUNK) for first in range(0, len(seen), CHUNK))
        with torch.no_grad():
            found = torch.cat([self.tensor(seen[part], taken[part]) for part in parts])
        rewards = found.double().cpu().numpy()
        if not np.isfinite(rewards).all():
            raise InputError("The module gave a reward that is not finite.")
        return rewards

    def tensor(self, observations: Any, actions: Any) -> torch.Tensor:
        like = next(self.module.parameters())
        given = [torch.tensor(x, device=like.device) for x in (observations, actions)]
        given = [x.long() if x.ndim == 1 else x.to(like.dtype) for x in given]
        if len(signature(self.module.forward).parameters) == 1:
            given = [x.reshape(len(x), -1).to(like.dtype) for x in given]
            sizes = (x.in_features for x in self.module.modules() if hasattr(x, "in_features"))
            width, (own, other) = next(sizes, None), (x.shape[1] for x in given)
            if width not in (None, own, own + other):
                raise InputError(
                    f"The module takes {width} numbers, but an observation has {own}, and with an "
                    f"action {own + other}. Change its first layer, or give its forward two "
                    "arguments, for the observations and the actions."
                )
            given = [given[0] if width == own else torch.cat(given, 1)]
        rewards: torch.Tensor = self.module(*given)
        if rewards.shape not in ((count := len(observations),), (count, 1)):
            raise InputError(
                f"For {count:,} steps the module gave shape {tuple(rewards.shape)}, but must give "
                "one reward for each. To learn weights for its outputs, wrap it in a function."
            )
        return rewards.flatten()


class ModuleMatching:
    """The `Objective` whose signals are a copy of the module's reward, and the costs."""

    size = 1

    def __init__(
        self, module: torch.nn.Module, expert: ExpertSteps, budgets: Floats, entropy: float, seed: Any
    ) -> None:
        self._reward, self._expert = ModuleReward(deepcopy(module).eval()), expert
        self._free = [x for x in self._reward.module.parameters() if x.requires_grad]
        if not self._free:
            raise InputError("The module has no parameters to learn.")
        self._reward(expert.demos.states[:2], expert.demos.actions[:2])
        self.budgets, self.n_signals, self.reward_size = budgets, 1 + len(budgets), entropy
        self._prices = WithinBudgets(PriceController(budgets, *GAINS, entropy), None)
        self._optimizer = torch.optim.Adam(self._free, PROBE, betas=(0.5, 0.99))
        self._random, self._ends = np.random.default_rng(seed), expert.weights.cumsum()
        self._mean, self._gaps = self._flat(), np.zeros(2)

    @property
    def coefficients(self) -> Floats:
        return self._prices.coefficients

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        return as_signals(self._reward(observations, actions), costs)

    def follow(self, played: Round, stage: Stage) -> None:
        # The prices' unit is the entropy's weight, since the reward's own size is still moving.
        unpaid = played.signals * (np.arange(self.n_signals) > 0)
        self._prices.follow(replace(played, signals=unpaid), stage)
        demos, before, total = self._expert.demos, self._flat(), self._ends[-1]
        self._mean = self._mean + (before - self._mean) / max(stage.averaged, 1)
        drawn = self._ends.searchsorted((np.arange(EXPERT_BATCH) + self._random.random()) * total / EXPERT_BATCH)
        own = self._random.choice(len(played.weights), EXPERT_BATCH, p=played.weights / played.weights.sum())
        seen = np.concatenate([demos.states[drawn], played.observations[own]])
        taken = np.concatenate([demos.actions[drawn], played.actions[own]])
        with torch.enable_grad():
            rewards = self._reward.tensor(seen, taken)
            expert, policy = rewards.view(2, -1).mean(1)
            self._optimizer.zero_grad()
            (policy * played.weights.sum() / total - expert).backward()
        self._optimizer.step()
        # The step is scaled by what it does to the reward, so that no units matter.
        moved = (self._reward(seen, taken) - rewards.detach().cpu().numpy()).std()
        wanted = self.reward_size * FIRST_MOVE * (LAST_MOVE / FIRST_MOVE) ** stage.share
        stretch = wanted / max(moved, wanted / MAX_STRETCH)
        vector_to_parameters(before + stretch * (self._flat() - before), self._free)

    def reward(self, coefficients: Floats) -> ModuleReward:
        """With the mean parameters."""
        module = deepcopy(self._reward.module)
        vector_to_parameters(self._mean.clone(), [x for x in module.parameters() if x.requires_grad])
        return ModuleReward(module)

    def doubts(self, names: Sequence[str], coefficients: Floats, ends: bool) -> Iterator[Message]:
        yield from ()

    def _flat(self) -> torch.Tensor:
        return parameters_to_vector(self._free).detach()
