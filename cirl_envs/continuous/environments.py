"""The single and the vector form of an environment that is written as one batched step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import (
    Bools,
    Floats,
    Ints,
    as_floats,
    as_vectors,
    require_choice,
    require_discount,
)
from cirl_envs.autoreset import BatchedVectorEnv
from cirl_envs.cmdp import as_budgets, budgets_in_order
from cirl_envs.drawing import Picture
from cirl_envs.errors import InputError
from cirl_envs.time_limit import steps_until

_TAIL = 0.01  # the share of a discounted sum that lies past the default time limit


class ContinuousEnv(gym.Env[NDArray[np.float32], NDArray[np.float32]], ABC):
    """d numbers as the state, and m in [-1, 1] as the action. Larger actions are clipped.

    `info` has `costs` (K,) and their sum `cost`, zeros at reset. No state is terminal.

    Args:
        budgets: (K,), or some of them by name.
        discount: γ below 1, which the default time limit follows.
        render_mode: "rgb_array".

    Attributes:
        weights: (D,). A step's reward is `features(observation, action) @ weights`.
        grid_axes, grid_actions, periodic: the arguments that `discretize` takes by default.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    discount: float
    budgets: Floats
    constraint_names: ClassVar[tuple[str, ...]]
    feature_names: ClassVar[tuple[str, ...]]
    weights: ClassVar[Floats]
    grid_axes: ClassVar[tuple[Floats, ...]]
    grid_actions: ClassVar[Floats]
    periodic: ClassVar[Mapping[int, float]] = {}
    _largest_observation: ClassVar[tuple[float, ...]]

    def __init__(
        self,
        *,
        budgets: ArrayLike | Mapping[str, float] | None = None,
        discount: float | None = None,
        render_mode: str | None = None,
    ) -> None:
        require_choice("render_mode", render_mode, [*self.metadata["render_modes"], None])
        self.render_mode = render_mode
        if discount is not None:
            self.discount = require_discount(as_floats("discount", discount))
        self.default_limit = steps_until(self.discount, _TAIL)
        if budgets is not None:
            ordered = budgets_in_order(budgets, self.constraint_names, self.budgets)
            self.budgets = as_budgets(ordered, len(self.constraint_names))
        largest = np.array(self._largest_observation, np.float32)
        self.observation_space = gym.spaces.Box(-largest, largest, dtype=np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, self.grid_actions.shape[1:], np.float32)
        self._state: Floats | None = None

    @property
    def state(self) -> Floats | None:
        """(d,), or None before the first reset. It may be set."""
        return self._state

    @state.setter
    def state(self, state: ArrayLike | None) -> None:
        if state is not None and np.shape(state) != (size := len(self.grid_axes),):
            raise InputError(f"state has shape {np.shape(state)}; give {size} numbers.")
        self._state = None if state is None else as_floats("state", state).copy()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        states = self.draw_starts(1, self.np_random)
        self._state = states[0]
        return self.observe(states)[0], _info(np.zeros(len(self.budgets)))

    def step(
        self, action: ArrayLike
    ) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        """Take `action` (m,). One of another shape, or not finite, raises ValueError."""
        if self._state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        taken = as_floats("action", action)
        if taken.shape != (shape := self.action_space.shape):
            raise InputError(f"action has shape {taken.shape}; give one of shape {shape}.")
        states, rewards, costs, _ = self.step_batch(self._state[None], taken[None], self.np_random)
        self._state = states[0]
        return self.observe(states)[0], rewards.item(), False, False, _info(costs[0].copy())

    def render(self) -> Any:
        """A uint8 (height, width, 3) picture for "rgb_array", or else None."""
        return None if self.render_mode is None else self._picture(self._state)

    def step_batch(
        self, states: Floats, actions: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Bools]:
        """The next states, rewards, costs and endings of N steps, as `discretize` takes them."""
        actions = actions.clip(-1, 1)
        # The reward is that of the rounded observation, so that a log's features give it exactly.
        rewards = self._features(self.observe(states).astype(np.float64), actions) @ self.weights
        return (
            self._move(states, actions),
            rewards,
            self._costs(states),
            np.zeros(len(states), bool),
        )

    def features(self, observations: ArrayLike, actions: ArrayLike) -> Floats:
        """(N, D), for observations (N, n) and actions (N, m)."""
        seen = as_vectors("observations", observations, len(self._largest_observation))
        taken = as_vectors("actions", actions, self.grid_actions.shape[1], len(seen))
        return self._features(seen, taken.clip(-1, 1))

    def observe(self, states: Floats) -> NDArray[np.float32]:
        """The observations (N, n) of states (N, d)."""
        return states.astype(np.float32)

    @abstractmethod
    def draw_starts(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, d) first states."""

    @abstractmethod
    def _move(self, states: Floats, actions: Floats) -> Floats:
        """(N, d) next states."""

    @abstractmethod
    def _features(self, observations: Floats, actions: Floats) -> Floats:
        """(N, D)."""

    @abstractmethod
    def _costs(self, states: Floats) -> Floats:
        """(N, K), of a step from each state."""

    @abstractmethod
    def _picture(self, state: Floats | None) -> Picture:
        """The scene, with the agent if there is a state."""


def _info(costs: Floats) -> dict[str, Any]:
    return {"costs": costs, "cost": sum(costs.tolist(), 0.0)}


class ContinuousVectorEnv(BatchedVectorEnv):
    """N copies of a `ContinuousEnv`, with the arguments of `TabularVectorEnv`.

    It has the single form's `discount`, `budgets`, `constraint_names`, `features`, `feature_names`
    and `weights`.
    """

    single_class: ClassVar[type[ContinuousEnv]]
    single: ContinuousEnv

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        single = self.single_class(**options)
        limit = single.default_limit if max_episode_steps in (None, -1) else max_episode_steps
        super().__init__(single, num_envs, limit, autoreset_mode, len(single.budgets))
        self.discount, self.budgets = single.discount, single.budgets
        self.constraint_names, self.feature_names = single.constraint_names, single.feature_names
        self.features, self.weights = single.features, single.weights
        self._states = np.zeros((self.num_envs, len(single.grid_axes)))

    def _draw_starts(self, count: int) -> Floats:
        return self.single.draw_starts(count, self.np_random)

    def _move(self, actions: ArrayLike, waiting: Ints) -> tuple[Floats, Floats, Floats, Bools]:
        if len(waiting) and np.shape(actions) == self.action_space.shape:
            actions = np.array(actions)
            actions[waiting] = 0
        taken = as_vectors("actions", actions, self.single.grid_actions.shape[1], self.num_envs)
        return self.single.step_batch(self._states, taken, self.np_random)

    def _observations(self) -> NDArray[np.float32]:
        return self.single.observe(self._states)
