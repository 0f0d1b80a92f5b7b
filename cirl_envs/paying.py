"""The rewards and costs that wrappers put on a batch of steps, from a function or a table."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Bools, Floats, as_floats
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed, packed_limits, packed_shape, unpacked
from cirl_envs.spaces import table_spaces

# From the packed observations left and actions taken, of N steps, to their N values.
StepFunction: TypeAlias = Callable[[Rows, Rows], ArrayLike]


class RewardRule:
    """A learned `reward`: a function, or a table of shape (S,), (S, A) or (S, A, S)."""

    def __init__(self, reward: Any, states: Any, actions: Any, env: Any) -> None:
        self.reward = reward
        self.reads_arrivals = not callable(reward)
        if callable(reward):
            packed_shape(states), packed_shape(actions)
            return
        if hasattr(reward, "weights"):
            linear = getattr(reward, "module", None) is None
            table = "features @ fit.weights" if linear else "fit.module's output, as an array,"
            raise InputError(
                "reward is a fit; give fit.reward if this is the model that was fitted or the "
                f"result of train_irl. In another model, give {table} for its own features."
            )
        remedy = (
            "Put LearnedReward inside any wrapper of the observations, or give a function "
            "reward(observations, actions)."
        )
        shape = table_spaces(states, actions, remedy).shape
        self.reward, full = as_floats("reward", reward), (*shape, shape[0])
        if self.reward.shape not in (shapes := [full[:1], full[:2], full]):
            raise InputError(f"reward has shape {self.reward.shape}; give one of {shapes}.")
        self._terminal = getattr(getattr(env.unwrapped, "cmdp", None), "terminal", None)

    def __call__(self, left: Rows, taken: Rows, reached: Rows, terminated: Bools) -> Floats:
        """(N,) the rewards of N steps. Only a table reads where they led."""
        if callable(self.reward):
            rewards = _values("reward", self.reward, left, taken)
            if rewards.shape[1] != 1:
                raise InputError(f"reward() gave shape {rewards.shape}, but must give one a step.")
            return _finite("reward", rewards, left, taken)[:, 0]
        paid = self.reward[(left, taken, reached)[: self.reward.ndim]]
        if terminated.any():
            if self.reward.ndim == 1:
                paid += terminated * self.reward[reached]
            if self._terminal is not None:  # An episode may begin where nothing accrues.
                paid[terminated & self._terminal[left]] = 0
        return np.asarray(paid)


class CostRule:
    """The K costs of a function, after an environment's own."""

    def __init__(self, costs: StepFunction, states: Any, actions: Any) -> None:
        if not callable(costs):
            raise InputError(
                f"costs is a {type(costs).__name__}, but must be a function "
                "costs(observations, actions) of batches."
            )
        packed_shape(states)
        low, high, _ = packed_limits(actions)
        self._any_action = packed(actions, unpacked(actions, np.clip(0, low, high)[None]))
        self._function = costs
        self._added: int | None = None
        self._own: int | None = None

    def at_reset(self, starts: Rows, own: Floats | None) -> Floats:
        """Zeros for each of N copies. The first time, the function is asked how many it has."""
        if self._added is None:
            self._added = _values("costs", self._function, starts[:1], self._any_action).shape[1]
        before = 0 if own is None else own.shape[1]
        return np.zeros((len(starts), (before if self._own is None else self._own) + self._added))

    def at_step(self, left: Rows, taken: Rows, own: Floats | None, moved: Bools) -> Floats:
        """(N, K) all costs. Those that are added are zero in the copies that have not `moved`."""
        if self._own is None:
            self._own = 0 if own is None else own.shape[1]
        costs = self.at_reset(left, own)
        if own is not None and moved.any():
            _require_count("The environment", self._own, own.shape[1])
            costs[:, : self._own] = own
        if moved.any():
            left, taken = left[moved], taken[moved]
            added = _finite("costs", _values("costs", self._function, left, taken), left, taken)
            _require_count("costs()", self._added, added.shape[1])
            costs[moved, self._own :] = added
        return costs


def _values(name: str, function: StepFunction, left: Rows, taken: Rows) -> Floats:
    """(N, K) what the function gives."""
    given: Any = function(left.copy(), taken.copy())
    values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or len(values) != len(left):
        raise InputError(
            f"{name}() gave {values.dtype} of shape {values.shape} for observations of shape "
            f"{left.shape} and actions of shape {taken.shape}. It takes a batch of steps, and must "
            "give a row for each."
        )
    return values.astype(float).reshape(len(left), -1)


def _finite(name: str, values: Floats, left: Rows, taken: Rows) -> Floats:
    if not (finite := np.isfinite(values)).all():
        step = finite.all(axis=1).argmin()
        raise InputError(
            f"{name}() gave {values[step].tolist()} for the observation {left[step]} and the "
            f"action {taken[step]}; have it give finite numbers."
        )
    return values


def _require_count(subject: str, before: int | None, now: int) -> None:
    if before != now:
        raise InputError(
            f"{subject} gave {before} costs at first, and now {now}. Have it give the same ones "
            "each time, zeros included."
        )
