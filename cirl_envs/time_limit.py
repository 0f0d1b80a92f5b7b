"""The time limit that a discount calls for."""

import math
from typing import Any

import gymnasium as gym

_TAIL = 1e-6


def horizon(discount: float) -> int:
    """The default time limit: the fewest steps T with γ^T ≤ 1e-6, and at least one."""
    if not 0 <= discount < 1:
        raise ValueError(f"discount is {discount}, but must lie in [0, 1); try 0.99.")
    if discount <= _TAIL:
        return 1
    return math.ceil(math.log(_TAIL) / math.log(discount))


def with_time_limit(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """`env` limited to its model's horizon, unless it has a limit already.

    `gym.make` calls this last. A registered `max_episode_steps` could not follow the discount,
    and a limit inside the environment could not be lengthened by the caller.
    """
    if isinstance(env, gym.wrappers.TimeLimit):
        return env
    return gym.wrappers.TimeLimit(env, horizon(env.get_wrapper_attr("cmdp").discount))
