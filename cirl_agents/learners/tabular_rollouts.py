"""Rounds of experience from a vector environment with discrete spaces."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from scipy import sparse

from cirl_agents.learners.copies import require_autoreset
from cirl_agents.learners.critics import Transitions, sums_by
from cirl_agents.learners.endings import cut_before_horizon, patience
from cirl_agents.learners.objectives import Objective
from cirl_agents.learners.rounds import step_costs
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import require_pairs
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.sampling import draw_actions
from cirl_envs.spaces import table_spaces
from cirl_envs.steps import five_values
from cirl_envs.time_limit import steps_until

ROUND_TAIL = 1e-3  # the weight of the steps that a round leaves out
EXPLORATION = 0.3  # the chance of a random action in every eighth environment
LEAST_CHANCE = 1e-300  # leaves an action to draw where the mask forbids all the likely ones


def round_length(units: Units, steps: int = 0) -> int:
    """The most steps of an episode in a round, after a copy's `steps`."""
    if units.discount == 1:
        return units.horizon or patience(steps)
    length = steps_until(units.discount, ROUND_TAIL)
    return min(length, units.horizon or length)


@dataclass(frozen=True)
class Batch(Transitions):
    """A round's transitions, and estimates from the episodes that followed the policy.

    Attributes:
        weights: (N,) the discounted visits that each step stands for.
        variances: (C,) the sampling variances of the signals' sums under those weights.
        guessed: the share of the discounted time that no sample shows; see `_beyond_limit`.
        unfinished: at discount 1 with no horizon, the share of the episodes that did not end.
    """

    weights: Floats
    variances: Floats
    guessed: float
    unfinished: float


class Sampler:
    """Plays one episode in each environment a round. `shape` is that of its policies."""

    def __init__(
        self,
        envs: gym.vector.VectorEnv[Any, Any, Any],
        units: Units,
        objective: Objective,
        seed: int | None,
    ) -> None:
        shape, self._first_state, self._first_action = table_spaces(
            getattr(envs, "single_observation_space", None),
            getattr(envs, "single_action_space", None),
            "Sampled NPG learns a table; train_ppo takes any.",
        )
        self.envs, self.units, self.discount = envs, units, units.discount
        self._objective = objective
        if units.horizon is not None:
            require_pairs(shape[0] * shape[1], units.horizon)
        self.shape, self.masks = ((units.horizon or 1) * shape[0], shape[1]), np.ones(shape, bool)
        self.taken, self.fixed_length = 0, not units.open_ended
        self._seed = seed
        self._random = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        require_autoreset(envs, AutoresetMode.NEXT_STEP)

    @property
    def allowed(self) -> Bools:
        """The (S, A) `masks`, which follow `action_mask`, for each row of a policy."""
        return np.tile(self.masks, (self.units.horizon or 1, 1))

    @property
    def round_steps(self) -> int:
        """The most steps that the next round takes."""
        return self._length * self.envs.num_envs

    @property
    def _length(self) -> int:
        return round_length(self.units, self.taken // self.envs.num_envs)

    def roll_out(self, policy: Floats) -> Batch:
        """One round under a policy. Exploring episodes do not count in its estimates."""
        observed, info = self.envs.reset(seed=None if self.taken else self._seed)
        explorers = np.arange(self.envs.num_envs) % 8 == 7
        weights, live = ~explorers / np.sum(~explorers), np.ones(len(explorers), bool)
        steps: list[tuple[Any, ...]] = []
        behaviours = np.stack([policy, policy + EXPLORATION * (1 / self.shape[1] - policy)])
        kinds = explorers.astype(np.intp)
        horizon, finished = self.units.horizon, explorers.copy()
        layer = 0 if horizon is None else len(self.masks)
        for time in range(self._length):
            shown = observed - self._first_state
            chances = behaviours[kinds, states := time * layer + shown]
            if "action_mask" in info:
                self.masks[shown[live]] = info["action_mask"][live]
                chances = (chances + LEAST_CHANCE) * self.masks[shown]
                # A copy whose episode is over plays on, perhaps where no other has been.
                idle = ~live & info["action_mask"].any(axis=1)
                chances[idle] = (chances[idle] + LEAST_CHANCE) * info["action_mask"][idle]
            actions = draw_actions(chances, self._random)
            observed, rewards, terminated, truncated, info = five_values(
                self.envs.step(actions + self._first_action)
            )
            costs = step_costs([info], len(live), len(self._objective.budgets))
            if (
                horizon is not None
                and time + 1 < horizon
                and (live & truncated & ~terminated).any()
            ):
                raise cut_before_horizon(time + 1, horizon)
            finished |= live & terminated
            reached = (time + 1) * layer + observed - self._first_state
            outcome = rewards, costs, reached, terminated, truncated
            steps.append((live, weights, states, actions, *map(np.array, outcome)))
            weights, live = weights * self.discount, live & ~(terminated | truncated)
            self.taken += len(live)
            if not live.any():
                break
        if self.discount < 1 and horizon is None:  # The last step stands for all that would follow.
            last = steps[-1][1]
            last[live] = self.units.total(last[live])
        real, *columns = map(np.concatenate, zip(*steps, strict=True))
        weights, states, actions, rewards, costs, reached, ended, cut = (x[real] for x in columns)
        self.fixed_length &= not ended.any()
        signals = self._objective.signals(states % len(self.masks), actions, rewards, costs)
        copies, guessed, unfinished = real.nonzero()[0] % len(live), 0.0, 0.0
        if self.units.open_ended:
            unfinished = float(np.sum(~finished) / np.sum(~explorers))
        elif horizon is None and (cut & ~ended).any():
            own = weights > 0  # the steps that followed the policy
            later, guessed = self._beyond_limit(
                states[own], reached[own], ended[own], (weights * cut)[own]
            )
            weights[own] += later
        by_episode = sums_by(copies, weights[:, None] * signals, len(live))[~explorers]
        variances = len(by_episode) * by_episode.var(axis=0)
        pairs = states * self.shape[1] + actions
        return Batch(pairs, signals, reached, ended, weights, variances, guessed, unfinished)

    def _beyond_limit(
        self, states: Ints, reached: Ints, ended: Bools, cut: Floats
    ) -> tuple[Floats, float]:
        """The weight (N,) that each step has in the parts of episodes that a time limit hid.

        An episode whose last step had the weight `cut` goes on as the round's other steps from its
        state did. If none left that state, it stays in the one before. That is a guess, and the
        second value is its share of the discounted time.
        """
        known, origins, counts = np.unique(states, return_inverse=True, return_counts=True)
        seen = np.isin(reached, known)
        targets = np.where(seen, np.searchsorted(known, reached), origins)
        onward, size = self.discount * ~ended, len(known)

        def visits(going: Any) -> Floats:
            flow = sparse.csr_array((going / counts[origins], (targets, origins)), (size, size))
            total = arriving = np.bincount(targets, going * cut, size)
            for _ in range(self._length):
                arriving = flow @ arriving
                total = total + arriving
            return np.asarray((total / counts)[origins])

        guessed = (cut + visits(onward * seen)) @ (onward * ~seen)
        return visits(onward), float(guessed)
