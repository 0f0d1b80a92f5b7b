"""Wrappers for single environments. What Gymnasium has a wrapper for is not repeated here.

`LearnedReward` and `AddCosts` take vector environments too.
"""

import sys
from collections.abc import Callable
from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed_member
from cirl_envs.paying import CostRule, RewardRule, StepFunction
from cirl_envs.steps import (
    Step,
    cost_row,
    find_costs,
    five_values,
    reported_costs,
    with_float_costs,
)
from cirl_envs.vector_wrappers import VectorAddCosts, VectorLearnedReward
from cirl_envs.wrapping import Env

__all__ = [
    "AddCosts",
    "CoordinateObservation",
    "LearnedReward",
    "RecordEpisodeCosts",
    "SafetyGymnasiumStep",
    "StandardStep",
]

_LISTED_ENTRIES = 100_000  # A reward up to this size is a list in the spec, which JSON can hold.


class _AlsoForVectors:
    """Makes a wrapper's class give its `_vector_form` around a vector environment."""

    _vector_form: ClassVar[Callable[..., Any]]

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(env, gym.vector.VectorEnv):
            return cls._vector_form(env, *arguments, **options)
        return super().__new__(cls)


class LearnedReward(_AlsoForVectors, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Pays `reward` in place of the environment's own, which goes to `info["true_reward"]`.

    Args:
        env: one environment, or a vector environment in any autoreset mode, which gives a vector
            wrapper.
        reward: a function `reward(observations, actions) -> (N,)` of the observations left and
            the actions taken, in batches of the form that `collect` records. With `Discrete` spaces
            also a table, (S,), (S, A) or (S, A, S), such as `features @ fit.weights` with this
            environment's features. Given per state, a terminal state's is paid on entry.
    """

    _vector_form = VectorLearnedReward

    def __init__(self, env: Env, reward: ArrayLike | StepFunction) -> None:
        self._rule = RewardRule(reward, env.observation_space, env.action_space, env)
        self.reward = self._rule.reward
        small = not callable(reward) and self.reward.size <= _LISTED_ENTRIES
        listed = self.reward.tolist() if small else reward
        RecordConstructorArgs.__init__(self, reward=listed, _disable_deepcopy=callable(reward))
        gym.Wrapper.__init__(self, env)
        self._shown: Rows = np.zeros(1, int)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._shown = packed_member(self.observation_space, observation)
        return observation, info | {"true_reward": 0.0}

    def step(self, action: Any) -> Step:
        observation, own, terminated, truncated, info = five_values(self.env.step(action))
        left, self._shown = self._shown, packed_member(self.observation_space, observation)
        taken = packed_member(self.action_space, action)
        reward = self._rule(left, taken, self._shown, np.array([terminated], bool)).item()
        return observation, reward, terminated, truncated, info | {"true_reward": float(own)}


class AddCosts(_AlsoForVectors, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Adds costs to `info["costs"]`, after any that are there, and their sum as `info["cost"]`.

    Both are zero at a reset.

    Args:
        env: one environment, or a vector environment in any autoreset mode, which gives a vector
            wrapper.
        costs: a function `costs(observations, actions) -> (N,) or (N, K)` of the observations left
            and the actions taken, in batches of the form that `collect` records. The first reset
            calls it once, to learn K.
    """

    _vector_form = VectorAddCosts

    def __init__(self, env: Env, costs: StepFunction) -> None:
        self._rule = CostRule(costs, env.observation_space, env.action_space)
        RecordConstructorArgs.__init__(self, costs=costs, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._shown: Rows = np.zeros(1, int)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._shown = packed_member(self.observation_space, observation)
        return observation, _with_costs(info, self._rule.at_reset(self._shown, cost_row(info)))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        left, self._shown = self._shown, packed_member(self.observation_space, observation)
        taken = packed_member(self.action_space, action)
        costs = self._rule.at_step(left, taken, cost_row(info), np.ones(1, bool))
        return observation, reward, terminated, truncated, _with_costs(info, costs)


def _with_costs(info: dict[str, Any], costs: Floats) -> dict[str, Any]:
    return info | {"costs": costs[0].copy(), "cost": float(costs.sum())}


class RecordEpisodeCosts(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Adds `episode_costs` and `discounted_costs`, both (K,), to an episode's last `info`.

    Budgets limit the mean of the latter. `discount` is by default that of the environment's
    model. For returns and lengths, add Gymnasium's `RecordEpisodeStatistics`.

    Where Minari's `DataCollector` records infos, every `info` has the sums so far, since it needs
    the same keys throughout.
    """

    def __init__(self, env: Env, discount: float | None = None) -> None:
        RecordConstructorArgs.__init__(self, discount=discount)
        gym.Wrapper.__init__(self, env)
        if discount is None and env.has_wrapper_attr("cmdp"):
            discount = env.get_wrapper_attr("cmdp").discount
        discount = getattr(env.unwrapped, "discount", None) if discount is None else discount
        if discount is None or not 0 <= discount <= 1:
            raise InputError(f"discount is {discount}; give a number from 0 to 1.")
        self.discount, self._weight = discount, 1.0
        self._sums: Floats = np.zeros((2, 1))
        self._always = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._weight, self._sums, self._always = 1.0, np.zeros((2, 1)), _minari_records_infos()
        if self._always:
            self._sums = np.zeros((2, 1 if (costs := find_costs(info)) is None else costs.size))
            info = self._with_sums(info)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        self._sums = self._sums + np.outer([1, self._weight], reported_costs(info))
        self._weight *= self.discount
        if terminated or truncated or self._always:
            info = self._with_sums(info)
        return observation, reward, terminated, truncated, info

    def _with_sums(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | {"episode_costs": self._sums[0], "discounted_costs": self._sums[1]}


def _minari_records_infos() -> bool:
    """Whether a `DataCollector` that records infos is calling. Only the stack shows the outside."""
    frame: Any = sys._getframe(1) if "minari" in sys.modules else None
    while frame and not frame.f_globals.get("__name__", "").startswith("minari."):
        frame = frame.f_back
    return bool(frame and getattr(frame.f_locals.get("self"), "_record_infos", False))


class CoordinateObservation(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Shows a grid's state as float32 (row, column), each scaled to [0, 1]."""

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        layout = getattr(getattr(env.unwrapped, "cmdp", None), "layout", None)
        if layout is None or env.observation_space != gym.spaces.Discrete(layout.kinds.size):
            raise InputError("CoordinateObservation needs a cirl grid that shows state numbers.")
        self._width = layout.kinds.shape[1]
        self._last = np.maximum(np.array(layout.kinds.shape) - 1, 1)
        self.observation_space = gym.spaces.Box(0.0, 1.0, (2,), np.float32)

    def observation(self, observation: int) -> NDArray[np.float32]:
        return np.asarray(divmod(observation, self._width) / self._last, np.float32)


class SafetyGymnasiumStep(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Steps as Safety-Gymnasium does: observation, reward, cost, terminated, truncated, info.

    The cost is the sum of the step's costs. Gymnasium's wrappers expect five values, so this one
    goes outermost.
    """

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(  # type: ignore[override]
        self, action: Any
    ) -> tuple[Any, SupportsFloat, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        return observation, reward, float(reported_costs(info).sum()), terminated, truncated, info


class StandardStep(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Steps as Gymnasium does, with the costs as floats in `info`, whatever the form inside.

    It takes Safety-Gymnasium's six values, and costs as integers or a list. `info["cost"]` is 0.0
    at a reset that reports none. It goes inside Gymnasium's wrappers, which expect five values.
    """

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {"cost": 0.0} | with_float_costs(info)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = five_values(self.env.step(action))
        return observation, reward, terminated, truncated, with_float_costs(info)
