"""Rounds of experience from a vector environment with discrete spaces."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from scipy import sparse

from cirl_agents.learners.rounds import as_signals, step_costs
from cirl_agents.planning.policies import draw_actions
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.steps import five_values
from cirl_envs.time_limit import steps_until

ROUND_TAIL = 1e-3  # the weight of the steps that a round leaves out
EXPLORATION = 0.3  # the chance of a random action in every eighth environment
LEAST_CHANCE = 1e-300  # leaves an action to draw where the mask forbids all the likely ones


@dataclass(frozen=True)
class Batch:
    """N transitions, and estimates from the episodes that followed the policy.

    Attributes:
        pairs: (N,) s*A + a.
        signals: (N, 1 + K) the reward and the costs.
        sums, absolute_sums: (1 + K,) the mean discounted sum of the signals, and of their sizes.
        visits: (S,) the mean discounted visits.
        guessed: the share of the discounted time that no sample shows; see `_beyond_limit`.
    """

    pairs: Ints
    signals: Floats
    next_states: Ints
    terminated: Bools
    sums: Floats
    absolute_sums: Floats
    visits: Floats
    guessed: float


class Sampler:
    """Plays one episode in each environment a round. `allowed` (S, A) follows `action_mask`."""

    def __init__(
        self,
        envs: gym.vector.VectorEnv[Any, Any, Any],
        discount: float,
        n_costs: int,
        seed: int | None,
    ) -> None:
        self.shape, self._first_state, self._first_action = table_spaces(
            getattr(envs, "single_observation_space", None),
            getattr(envs, "single_action_space", None),
            "Sampled NPG learns a table; LagrangianPPO takes any.",
        )
        self.envs, self.discount, self._n_costs = envs, discount, n_costs
        self.allowed = np.ones(self.shape, bool)
        self._length = steps_until(discount, ROUND_TAIL)
        self.round_steps, self.taken, self.rounds = self._length * envs.num_envs, 0, 0
        self._seed = seed
        self._random = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        if envs.metadata.get("autoreset_mode") not in (None, AutoresetMode.NEXT_STEP):
            raise InputError("Make the vector environment with the default, next-step autoreset.")

    def roll_out(self, policy: Floats) -> Batch:
        """One round under an (S, A) policy. Exploring episodes do not count in its estimates."""
        observed, info = self.envs.reset(seed=None if self.taken else self._seed)
        explorers = np.arange(self.envs.num_envs) % 8 == 7
        weights, live = ~explorers / np.sum(~explorers), np.ones(len(explorers), bool)
        steps: list[tuple[Any, ...]] = []
        behaviours = np.stack([policy, policy + EXPLORATION * (1 / self.shape[1] - policy)])
        kinds = explorers.astype(np.intp)
        for _ in range(self._length):
            states = observed - self._first_state
            chances = behaviours[kinds, states]
            if "action_mask" in info:
                self.allowed[states[live]] = info["action_mask"][live]
                chances = (chances + LEAST_CHANCE) * self.allowed[states]
            actions = draw_actions(chances, self._random)
            observed, rewards, terminated, truncated, info = five_values(
                self.envs.step(actions + self._first_action)
            )
            costs = step_costs([info], len(live), self._n_costs)
            outcome = rewards, costs, observed - self._first_state, terminated, truncated
            steps.append((live, weights, states, actions, *map(np.array, outcome)))
            weights, live = weights * self.discount, live & ~(terminated | truncated)
            self.taken += len(live)
            if not live.any():
                break
        self.rounds += 1
        real, *columns = map(np.concatenate, zip(*steps, strict=True))
        weights, states, actions, rewards, costs, reached, ended, cut = (x[real] for x in columns)
        signals, guessed = as_signals(rewards, costs), 0.0
        if (cut & ~ended).any():
            own = weights > 0  # the steps that followed the policy
            later, guessed = self._beyond_limit(
                states[own], reached[own], ended[own], (weights * cut)[own]
            )
            weights[own] += later
        visits = np.bincount(states, weights, self.shape[0]).astype(np.float64)
        sums = weights @ signals, weights @ np.abs(signals)
        pairs = states * self.shape[1] + actions
        return Batch(pairs, signals, reached, ended, *sums, visits, guessed)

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
