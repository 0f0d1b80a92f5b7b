"""The time limit that a discount calls for."""

import math
from typing import Any

import gymnasium as gym

from cirl_envs.arrays import require_discount

_TAIL = 1e-6  # the share of a discounted sum that lies past the default time limit


def horizon(discount: float) -> int:
    """The default time limit: the fewest steps T with γ^T ≤ 1e-6, and at least one."""
    return steps_until(discount, _TAIL)


def steps_until(discount: float, tail: float) -> int:
    """The fewest steps T with γ^T ≤ `tail`, and at least one."""
    require_discount(discount)
    return 1 if discount <= tail else math.ceil(math.log(tail) / math.log(discount))


def with_time_limit(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """`env` limited to its model's horizon, unless it has a limit already. Stored specs use it."""
    if isinstance(env, gym.wrappers.TimeLimit):
        return env
    return gym.wrappers.TimeLimit(env, horizon(env.get_wrapper_attr("cmdp").discount))
