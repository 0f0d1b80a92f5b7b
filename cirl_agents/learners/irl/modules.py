"""A reward that is a PyTorch module, whose parameters follow the gap in its gradient's sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch

from cirl_agents.irl.neural.modules import flat_parameters, own_copy, set_parameters, trainable
from cirl_agents.learners.irl.checks import pays
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.matching import ExpertPrices
from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import Round, Stage
from cirl_agents.learners.rounds import as_signals
from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError, Message, Remedy

BATCH, CHUNK = 2048, 65_536  # steps
FIRST_MOVE, LAST_MOVE = 0.1, 0.01  # entropy weights: the spread of a step's change in the reward
PROBE, MAX_STRETCH = 1e-3, 100.0  # Adam's rate, and how far its step may be lengthened


@dataclass(frozen=True, eq=False)
class ModuleReward:
    """The (N,) rewards that `module` gives for observations and actions.

    A `forward` of two arguments gets both. One of one argument gets them flat and side by side, or
    the observations alone if its first layer takes only so many numbers.
    """

    module: torch.nn.Module

    @property
    def weights(self) -> Floats:
        return flat_parameters(self.module)

    def __call__(self, observations: Any, actions: Any) -> Floats:
        seen, taken = np.asarray(observations), np.asarray(actions)
        parts = (slice(first, first + CHUNK) for first in range(0, len(seen), CHUNK))
        with torch.no_grad():
            rewards = torch.cat([self.tensor(seen[part], taken[part]) for part in parts]).numpy()
        if not np.isfinite(rewards).all():
            raise InputError("The module gave a reward that is not finite.")
        return rewards

    def tensor(self, observations: Any, actions: Any) -> torch.Tensor:
        given = [torch.tensor(x) for x in (observations, actions)]
        given = [x.long() if x.ndim == 1 else x.double() for x in given]
        if len(signature(self.module.forward).parameters) == 1:
            given = [x.reshape(len(x), -1).double() for x in given]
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
    """The `Matching` whose signals are the reward of a copy of the module, and the costs."""

    size = 1

    def __init__(
        self,
        module: torch.nn.Module,
        expert: ExpertSteps,
        budgets: Floats,
        entropy: float,
        seed: int | None,
    ) -> None:
        self._reward, self._expert = ModuleReward(own_copy(module)), expert
        if not (free := [*trainable(self._reward.module).values()]):
            raise InputError("The module has no parameters to learn.")
        self._reward(expert.demos.states[:2], expert.demos.actions[:2])
        self.budgets, self.n_signals, self.reward_size = budgets, 1 + len(budgets), entropy
        self._prices = ExpertPrices(budgets, entropy)
        self._optimizer = torch.optim.Adam(free, PROBE, betas=(0.5, 0.99))
        self._random, self._mean = np.random.default_rng(seed), self._reward.weights
        self._logged = expert.weights.cumsum()

    @property
    def coefficients(self) -> Floats:
        return np.asarray(np.r_[1, -self._prices.multipliers])

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        return as_signals(self._reward(observations, actions), costs)

    def follow(self, played: Round, stage: Stage) -> None:
        self._prices.follow(played)
        demos, before, reached = self._expert.demos, self._reward.weights, played.weights.cumsum()
        self._mean = self._mean + (before - self._mean) / max(stage.averaged, 1)
        logged, own = self._drawn(self._logged), self._drawn(reached)
        seen = np.concatenate([demos.states[logged], played.observations[own]])
        taken = np.concatenate([demos.actions[logged], played.actions[own]])
        with torch.enable_grad():
            rewards = self._reward.tensor(seen, taken)
            expert, policy = rewards.view(2, -1).mean(1)
            longer = reached[-1] / self._logged[-1] if demos.terminated.any() else 1.0
            self._optimizer.zero_grad()
            (policy * longer - expert).backward()
        self._optimizer.step()
        # The step is scaled by what it does to the reward, so that no units matter.
        moves = self._reward(seen, taken) - rewards.detach().numpy()
        moved = np.sqrt(np.mean(moves**2)) if demos.terminated.any() else moves.std()
        wanted = self.reward_size * FIRST_MOVE * (LAST_MOVE / FIRST_MOVE) ** stage.share
        stretch = wanted / max(moved, wanted / MAX_STRETCH)
        set_parameters(self._reward.module, before + stretch * (self._reward.weights - before))
        if stage.averaged <= 1:
            self._gaps: list[tuple[float, float]] = []
        self._gaps.append((expert.item() * self._logged[-1], played.sums[0]))

    def reward(self, run: Run) -> ModuleReward:
        module = own_copy(self._reward.module)
        set_parameters(module, self._mean)
        return ModuleReward(module)

    def gap(self, run: Run) -> tuple[Floats, Floats]:
        """That of each round's own reward, which is the gradient along the reward itself."""
        logged, played = np.mean(self._gaps, axis=0)[:, None]
        return logged, played - logged

    def gap_errors(self, run: Run) -> Floats:
        rewards = self.reward(run)(self._expert.demos.states, self._expert.demos.actions)
        return np.hypot(self._expert.sums(rewards[:, None])[1], run.sums.errors[:1])

    def doubts(self, run: Run, names: Sequence[str]) -> Iterator[Message]:
        if pays(run).any():
            yield Message(
                "A budget binds, and a network can take part of its price for reward, or the "
                "reverse. Under other budgets this reward may then act unlike the expert's.",
                Remedy("give a function of {} that cannot mimic the cost", features=...),
            )

    def _drawn(self, ends: Floats) -> Ints:
        """`BATCH` steps, evenly spread over their cumulative weights."""
        return ends.searchsorted((np.arange(BATCH) + self._random.random(BATCH)) * ends[-1] / BATCH)
