"""The many copies of an environment that a tabular learner steps."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import VectorActionWrapper, VectorObservationWrapper, VectorWrapper

from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.rounds import warn_of_normalized_rewards
from cirl_envs import CMDP, horizon
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.steps import with_float_costs
from cirl_envs.wrappers import StandardStep
from cirl_envs.wrapping import Env, wrappers_of

Vector: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]
Source: TypeAlias = str | CMDP | Callable[[], Env] | Vector

ENVIRONMENTS = 256

_VECTOR_WRAPPERS = (
    "The agent learned behind a vector wrapper of its observations or actions, which cannot be "
    "followed. Give as env one environment with wrappers that do the same."
)


@contextmanager
def copies_of(env: Source, count: int, discount: float, *, masked_resets: bool) -> Iterator[Vector]:
    """A vector environment that reports its costs in full. One that is made here is closed.

    Args:
        count: how many copies to make.
        discount: its horizon replaces the registered time limit of an id.
        masked_resets: whether `reset_mask` is needed, which other people's vector classes may lack.
    """
    if not isinstance(env, gym.vector.VectorEnv):
        with closing(_vectorized(env, count, horizon(discount), masked_resets)) as envs:
            yield envs
        return
    # The copies may be in other processes, but their infos are always merged by this method.
    inner: Any = _layers(env)[-1]
    merge = inner._add_info
    inner._add_info = lambda merged, info, copy: merge(merged, with_float_costs(info), copy)
    try:
        yield env
    finally:
        del inner._add_info


def numbering_of(envs: Vector) -> Numbering:
    """That of an agent which acts in `envs`, going by the first copy."""
    *wrappers, inner = _layers(envs)
    spaces = table_spaces(envs.single_observation_space, envs.single_action_space, "")
    found, own = Numbering(*spaces[1:]), []
    if any(isinstance(x, VectorActionWrapper | VectorObservationWrapper) for x in wrappers):
        found = replace(found, refusal=_VECTOR_WRAPPERS)
    elif isinstance(inner, gym.vector.SyncVectorEnv):
        inner.envs[0].reset()  # A wrapper may not answer before that.
        found, own = Numbering.of(inner.envs[0]), wrappers_of(inner.envs[0])
    elif isinstance(inner, gym.vector.AsyncVectorEnv):
        with closing(inner.env_fns[0]()) as env:
            env.reset()
            found, own = Numbering.of(env), wrappers_of(env)
    normalizing = gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward
    if any(isinstance(wrapper, normalizing) for wrapper in (*wrappers, *own)):
        warn_of_normalized_rewards()
    return found


def _layers(envs: Vector) -> list[Vector]:
    return [envs, *_layers(envs.env)] if isinstance(envs, VectorWrapper) else [envs]


def _vectorized(env: Any, count: int, limit: int, masked_resets: bool) -> Vector:
    if isinstance(env, CMDP):
        return gym.make_vec("cirl/Tabular-v0", count, cmdp=env, max_episode_steps=limit)
    if isinstance(env, str):
        if "cirl/" in env:
            return gym.make_vec(env, count, max_episode_steps=limit)
        if not masked_resets:
            with suppress(gym.error.Error):
                return gym.make_vec(env, count, "vector_entry_point")
    elif not callable(env):
        raise InputError(
            f"env is {env!r}, but the learner needs many copies: give an id, a CMDP, a vector "
            "environment, or a function that makes one environment."
        )

    def make() -> Env:
        if callable(env):
            return StandardStep(env())
        bare = gym.make(env, max_episode_steps=-1, disable_env_checker=True)  # both want 5 values
        return gym.wrappers.TimeLimit(StandardStep(bare), limit)

    return gym.vector.SyncVectorEnv([make] * count)
