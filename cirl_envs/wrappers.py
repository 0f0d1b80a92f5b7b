"""Wrappers for single environments. What Gymnasium has a wrapper for is not repeated here."""

import sys
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike, NDArray

from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.steps import Step, find_costs, five_values, reported_costs, with_float_costs
from cirl_envs.wrapping import Env

__all__ = [
    "CoordinateObservation",
    "LearnedReward",
    "RecordEpisodeCosts",
    "SafetyGymnasiumStep",
    "StandardStep",
]

_LISTED_ENTRIES = 100_000  # A reward up to this size is a list in the spec, which JSON can hold.


class LearnedReward(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Pays `reward` in place of the environment's own, which goes to `info["true_reward"]`.

    Args:
        env: has `Discrete` spaces; put observation wrappers outside this one.
        reward: (S,), (S, A) or (S, A, S), such as `features @ fit.weights` with this
            environment's features. Given per state, a terminal state's is paid on entry.
    """

    def __init__(self, env: Env, reward: ArrayLike) -> None:
        remedy = "Put LearnedReward inside any wrapper of the observations."
        spaces = table_spaces(env.observation_space, env.action_space, remedy)
        if hasattr(reward, "weights"):
            raise InputError(
                "reward is a fit; give features @ fit.weights with this environment's features, "
                "or fit.reward if this is the model that was fitted."
            )
        self.reward = as_floats("reward", reward)
        full = (*spaces.shape, spaces.shape[0])
        if self.reward.shape not in (shapes := [full[:1], full[:2], full]):
            raise InputError(f"reward has shape {self.reward.shape}; give one of {shapes}.")
        listed = self.reward.tolist() if self.reward.size <= _LISTED_ENTRIES else reward
        RecordConstructorArgs.__init__(self, reward=listed)
        gym.Wrapper.__init__(self, env)
        self._first_state, self._first_action = spaces.first_state, spaces.first_action
        self._state = 0
        self._terminal = getattr(getattr(env.unwrapped, "cmdp", None), "terminal", None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = int(observation) - self._first_state
        return observation, info | {"true_reward": 0.0}

    def step(self, action: Any) -> Step:
        observation, own, terminated, truncated, info = five_values(self.env.step(action))
        left, self._state = self._state, int(observation) - self._first_state
        move = left, int(action) - self._first_action, self._state
        reward = self.reward.item(move[: self.reward.ndim])
        if terminated and self._terminal is not None and self._terminal[left]:
            reward = 0.0  # the episode began where nothing accrues
        elif terminated and self.reward.ndim == 1:
            reward += self.reward.item(self._state)
        return observation, reward, terminated, truncated, info | {"true_reward": float(own)}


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
