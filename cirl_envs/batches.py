"""Reading the steps of a vector environment, in each of Gymnasium's modes of autoreset.

NEXT_STEP   the step after a copy's ending only resets it, and is no transition
SAME_STEP   an ending shows the next start, with the rest in `final_obs` and `final_info`
DISABLED    the caller resets the copies that ended, with `reset_mask`
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed_members
from cirl_envs.steps import find_costs, with_float_costs

Vector: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]


def vector_layers(envs: Vector) -> list[Any]:
    """A vector environment's wrappers, outermost first, and then the one inside."""
    return [envs, *vector_layers(envs.env)] if isinstance(envs, VectorWrapper) else [envs]


def first_copy(envs: Vector) -> gym.Env[Any, Any] | None:
    """One of the environments inside, to read attributes from. A native vector form has none."""
    inner = vector_layers(envs)[-1]
    if isinstance(inner, gym.vector.AsyncVectorEnv):
        with closing(inner.env_fns[0]()) as sample:
            return sample
    return inner.envs[0] if isinstance(inner, gym.vector.SyncVectorEnv) else None


def autoreset_mode(envs: Vector) -> AutoresetMode:
    """How the copies restart. An environment that does not say is refused."""
    inner = vector_layers(envs)[-1]
    try:
        # Two vector environments may share their metadata, so the attribute comes first.
        mode = AutoresetMode(getattr(inner, "autoreset_mode", envs.metadata.get("autoreset_mode")))
    except ValueError:
        raise InputError(
            f"{envs} does not say how its copies restart, so its steps cannot be told from its "
            'resets. Give it metadata["autoreset_mode"], or use a single environment.'
        ) from None
    if mode is AutoresetMode.NEXT_STEP and not getattr(inner, "shared_memory", True):
        raise InputError(
            "Without shared memory, a copy in AsyncVectorEnv that has just ended restarts once "
            "more after reset(). Use shared_memory=True, or another autoreset_mode."
        )
    return mode


@contextmanager
def merging_float_costs(envs: Vector) -> Iterator[None]:
    """Make each copy's costs floats, before Gymnasium casts them all to the type of the first."""
    inner = vector_layers(envs)[-1]
    if "_add_info" in vars(inner):
        yield
        return
    merge = inner._add_info
    inner._add_info = lambda merged, info, copy: merge(merged, with_float_costs(info), copy)
    try:
        yield
    finally:
        del inner._add_info


def batch_costs(info: dict[str, Any], count: int, moved: Bools | bool = True) -> Floats | None:
    """(N, K) the costs in an `info` of `count` copies, zero where one reports none.

    It is None if no copy that `moved` reports any, since the others show only a reset's.
    """
    if (costs := find_costs(info)) is None:
        return None
    if costs.shape[:1] != (count,):
        raise InputError(
            f"A step's costs have shape {costs.shape}. Have the vector environment report "
            f"({count},) or ({count}, K) of them."
        )
    reported = info.get("_costs" if "costs" in info else "_cost", True)
    return costs.reshape(count, costs.size // count) if np.any(reported & moved) else None


def same_step_costs(info: dict[str, Any], ended: Bools) -> Floats | None:
    """`batch_costs` under SAME_STEP, where those of the copies that `ended` are in `final_info`."""
    costs = batch_costs(info, len(ended), ~ended)
    if not ended.any():
        return costs
    if (final := batch_costs(final_entry(info, "final_info"), len(ended))) is None:
        return None if costs is None else np.where(ended[:, None], 0.0, costs)
    return np.where(ended[:, None], final, 0.0 if costs is None else costs)


def same_step_reached(space: Any, shown: Rows, info: dict[str, Any], ended: Bools) -> Rows:
    """Where each step led under SAME_STEP: what is `shown`, except in the copies that `ended`."""
    if not ended.any():
        return shown
    reached, finals = shown.copy(), final_entry(info, "final_obs")
    reached[ended] = packed_members(space, [finals[copy] for copy in np.flatnonzero(ended)])
    return reached


def final_entry(info: dict[str, Any], key: str) -> Any:
    """What `info` says under SAME_STEP of the episodes that have just ended."""
    if key not in info:
        raise InputError(
            f"The vector environment resets in the same step, but its info has no {key!r}, so the "
            "last step of an episode is lost. Have it report that, or use another autoreset mode."
        )
    return info[key]
