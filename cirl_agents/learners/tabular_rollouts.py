"""Rounds of experience from a vector environment with discrete spaces."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from cirl_agents.planning.policies import draw_actions
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.errors import InputError
from cirl_envs.time_limit import steps_until
from cirl_envs.wrappers import reported_costs

ROUND_TAIL = 1e-3  # the weight of the steps that a round leaves out
EXPLORATION = 0.3  # the chance of a random action in every eighth environment


@dataclass(frozen=True)
class Batch:
    """N transitions, and estimates from the episodes that followed the policy.

    Attributes:
        pairs: (N,) s*A + a.
        signals: (N, 1 + K) the reward and the costs.
        sums, gross: (1 + K,) the mean discounted sum of the signals, and of their sizes.
        visits: (S,) the mean discounted visits.
    """

    pairs: Ints
    signals: Floats
    next_states: Ints
    terminated: Bools
    sums: Floats
    gross: Floats
    visits: Floats


class Sampler:
    """Plays one episode in each environment a round. `allowed` (S, A) follows `action_mask`."""

    def __init__(
        self,
        envs: gym.vector.VectorEnv[Any, Any, Any],
        discount: float,
        n_costs: int,
        seed: int | None,
    ) -> None:
        spaces = [getattr(envs, f"single_{kind}_space", None) for kind in ("observation", "action")]
        if not all(isinstance(space, gym.spaces.Discrete) for space in spaces):
            raise InputError(
                "env must be a vector environment with Discrete spaces; see gym.make_vec."
            )
        self.envs, self.discount, self._n_costs = envs, discount, n_costs
        self.shape = tuple(int(space.n) for space in spaces)  # type: ignore[union-attr]
        self._first = [int(space.start) for space in spaces]  # type: ignore[union-attr]
        self.allowed = np.ones(self.shape, bool)
        self._length = steps_until(discount, ROUND_TAIL)
        self.steps, self.taken = self._length * envs.num_envs, 0
        self._seed, self._random = (
            seed,
            np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0]),
        )
        if envs.metadata.get("autoreset_mode") not in (None, AutoresetMode.NEXT_STEP):
            raise InputError("Make the vector environment with the default, next-step autoreset.")

    def roll_out(self, policy: Floats) -> Batch:
        """One round under an (S, A) policy. The explorers' episodes feed the transitions only."""
        observed, info = self.envs.reset(seed=None if self.taken else self._seed)
        explorers = np.arange(self.envs.num_envs) % 8 == 7
        weights, live = ~explorers / np.sum(~explorers), np.ones(len(explorers), bool)
        steps: list[tuple[Any, ...]] = []
        behaviours = np.stack([policy, policy + EXPLORATION * (1 / self.shape[1] - policy)])
        kinds = explorers.astype(np.intp)
        for _ in range(self._length):
            states = observed - self._first[0]
            chances = behaviours[kinds, states]
            if "action_mask" in info:
                self.allowed[states[live]] = info["action_mask"][live]
                chances = (chances + 1e-300) * self.allowed[states]
            actions = draw_actions(chances, self._random)
            observed, rewards, terminated, truncated, info = self.envs.step(
                actions + self._first[1]
            )
            outcome = rewards, self._costs(info), observed - self._first[0], terminated
            steps.append((live, weights, states, actions, *map(np.array, outcome)))
            weights, live = weights * self.discount, live & ~(terminated | truncated)
            self.taken += len(live)
            if not live.any():
                break
        real, *columns = map(np.concatenate, zip(*steps, strict=True))
        weights, states, actions, rewards, costs, following, ended = (x[real] for x in columns)
        signals = np.column_stack([rewards, costs])
        if not np.isfinite(signals).all():
            raise InputError("The environment gave a reward or cost that is not finite.")
        visits = np.bincount(states, weights, self.shape[0]).astype(np.float64)
        sums = weights @ signals, weights @ np.abs(signals)
        return Batch(states * self.shape[1] + actions, signals, following, ended, *sums, visits)

    def _costs(self, info: dict[str, Any]) -> Floats:
        if not self._n_costs:
            return np.zeros((self.envs.num_envs, 0))
        costs = np.asarray(reported_costs(info), np.float64).reshape(self.envs.num_envs, -1)
        if costs.shape[1] != self._n_costs:
            raise InputError(f"The environment has {costs.shape[1]} costs; give a budget for each.")
        return costs
