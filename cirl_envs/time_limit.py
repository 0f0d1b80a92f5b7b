"""The time limit that a model calls for."""

import math
from typing import Any

import gymnasium as gym

from cirl_envs.arrays import require_discount
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy

_TAIL = 1e-6  # the share of a discounted sum that lies past the default time limit
# At discount 1 the limit only stops a policy that never ends. A random walk on CliffWalking takes
# about 6,500 steps, and passes this in fewer than one episode in a million.
_UNDISCOUNTED_LIMIT = 100_000


def horizon(discount: float) -> int:
    """The default time limit: the fewest steps T ≥ 1 with γ^T ≤ 1e-6, or 100,000 at γ = 1."""
    return _UNDISCOUNTED_LIMIT if discount == 1 else steps_until(discount, _TAIL)


def default_limit(cmdp: CMDP) -> int:
    """The model's horizon, or else the time limit of its discount."""
    return cmdp.horizon or horizon(cmdp.discount)


def steps_until(discount: float, tail: float) -> int:
    """The fewest steps T with γ^T ≤ `tail`, and at least one."""
    if require_discount(discount) == 1:
        raise InputError(
            "discount is 1, but this needs one under which late steps count for little.",
            Remedy("use {}, say", discount=0.99),
        )
    return 1 if discount <= tail else math.ceil(math.log(tail) / math.log(discount))


def with_time_limit(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """`env` with its default limit, unless it has one already. Stored specs use it."""
    if isinstance(env, gym.wrappers.TimeLimit):
        return env
    own = getattr(env.unwrapped, "default_limit", None)
    return gym.wrappers.TimeLimit(env, own or default_limit(env.get_wrapper_attr("cmdp")))
