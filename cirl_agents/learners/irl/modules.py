"""A reward that is a PyTorch module.

Each round adds to it a small multiple of the log of the ratio between the expert's occupancy and
the policy's. A few steps of logistic regression find that ratio. Their first gradient is that of
Algorithm 1, the gap in the sums of the reward's gradient, and the rest take the place of a Hessian.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch.nn.functional import softplus

from cirl_agents.irl.neural.modules import flat_parameters, own_copy, set_parameters, trainable
from cirl_agents.learners.irl.checks import pays
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.matching import ExpertPrices
from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import Round, Stage
from cirl_agents.learners.rounds import as_signals
from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError, Message, Remedy

STEPS, BATCH = 8, 256  # of Adam in a round; and the steps of each side in one of those
CHUNK = 65_536  # steps that the module is given at a time
FIRST_RATE, LAST_RATE = 0.1, 0.05  # entropy weights of reward, for each nat of the ratio
STRIDE = 0.2  # the size of a change in the logits that Adam's rate is set to give in one step
FIRST_ADAM_RATE, MAX_ADAM_RATE = 1e-4, 1.0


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

    size, drifting, penalized = 1, True, False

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
        self._optimizer = torch.optim.Adam(free, FIRST_ADAM_RATE, betas=(0.8, 0.99))
        self._random, self._mean = np.random.default_rng(seed), self._reward.weights
        self._gaps: list[tuple[float, float]] = []  # the two sums in each round of the mean
        self._logged = expert.weights.cumsum()

    @property
    def coefficients(self) -> Floats:
        return np.asarray(np.r_[1, -self._prices.multipliers])

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        return as_signals(self._reward(observations, actions), costs)

    def follow(self, played: Round, stage: Stage) -> None:
        self._prices.follow(played)
        self._mean = self._mean + (self._reward.weights - self._mean) / max(stage.averaged, 1)
        demos, reached = self._expert.demos, played.weights.cumsum()
        logged, own = self._drawn(self._logged), self._drawn(reached)
        seen = np.hstack([demos.states[logged], played.observations[own]])
        taken = np.hstack([demos.actions[logged], played.actions[own]])
        before = np.array([*map(self._reward, seen, taken)])
        gap = before[:, :BATCH].mean() * self._logged[-1], played.sums[0]
        self._gaps = [*self._gaps * (stage.averaged > 1), gap]
        rate = self.reward_size * FIRST_RATE * (LAST_RATE / FIRST_RATE) ** stage.share
        longer = reached[-1] / self._logged[-1]
        sizes = [self._regress(*x, rate, longer) for x in zip(seen, taken, before, strict=True)]
        # Adam's rate is set by what a step does to the reward, so that its units do not matter.
        settings, change = self._optimizer.param_groups[0], np.clip(sizes[1] / STRIDE, 0.25, 10)
        settings["lr"] = min(settings["lr"] / change**0.3, MAX_ADAM_RATE)

    def _regress(self, seen: Any, taken: Any, before: Floats, rate: float, longer: float) -> float:
        """One step on the expert's rows and then the policy's. It gives the logits' size before."""
        with torch.enable_grad():
            logits = (self._reward.tensor(seen, taken) - torch.from_numpy(before)) / rate
            loss = softplus(-logits[:BATCH]).mean() + longer * softplus(logits[BATCH:]).mean()
            self._optimizer.zero_grad()
            torch.autograd.backward(rate * loss)
        self._optimizer.step()
        return float(logits.detach().square().mean().sqrt())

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
        """(STEPS, BATCH) steps, drawn by their cumulative weights."""
        return np.asarray(ends.searchsorted(self._random.random((STEPS, BATCH)) * ends[-1]))
