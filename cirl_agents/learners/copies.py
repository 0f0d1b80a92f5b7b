"""The many copies of an environment that a tabular learner steps."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorActionWrapper, VectorObservationWrapper

from cirl_agents.learners.endings import ending_model, keep_to_model, model_of, units_of
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.rounds import warn_of_normalized_rewards
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_envs import CMDP, time_limit
from cirl_envs.arrays import Floats
from cirl_envs.batches import Vector, autoreset_mode, first_copy, merging_float_costs, vector_layers
from cirl_envs.errors import InputError
from cirl_envs.spaces import table_spaces
from cirl_envs.wrappers import StandardStep
from cirl_envs.wrapping import Env, wrappers_of

Source: TypeAlias = str | CMDP | Callable[[], Env] | Vector

ENVIRONMENTS = 256
LEAST_COPIES = 16

_VECTOR_WRAPPERS = (
    "The agent learned behind a vector wrapper of its observations or actions, which cannot be "
    "followed. Give as env one environment with wrappers that do the same."
)


def posed(
    env: Source,
    budgets: Floats,
    discount: float,
    horizon: int | None,
    regularizer: Regularizer | None = None,
    *,
    rewarded: bool = True,
) -> tuple[Source, Units]:
    """What to make copies of, and what to sum over.

    At discount 1 a known model is checked, with its own reward if the learner is `rewarded` by it.
    """
    own, wrappers = is_native(env), []
    if isinstance(env, CMDP):
        model: CMDP | None = env
    else:
        env, sample = _with_sample(env)
        model, wrappers = model_of(sample), wrappers_of(sample)
        if isinstance(env, gym.vector.VectorEnv):
            wrappers += vector_layers(env)[:-1]
    units = units_of(model, discount, horizon)
    if model is None or not units.episodic:
        return env, units
    if not units.open_ended:
        model = model.replace(horizon=units.horizon)
    elif keep_to_model(wrappers):
        model = ending_model(
            model if rewarded else model.replace(reward=None), budgets, regularizer
        )
    return model if own else env, units


def is_native(env: Source) -> bool:
    """Whether it is a model or one of cirl's ids, whose copies step in one call."""
    return isinstance(env, CMDP) or (isinstance(env, str) and "cirl/" in env)


def spaces_of(env: Source) -> tuple[Any, Any]:
    """The observation space and the action space of one copy, which may be made for this alone."""
    with copies_of(env, 1, Units(0.0), masked_resets=True) as envs:
        return envs.single_observation_space, envs.single_action_space


def makes_a_table(spaces: tuple[Any, Any]) -> bool:
    """Whether both are `Discrete`."""
    return all(isinstance(space, gym.spaces.Discrete) for space in spaces)


def _with_sample(env: Any) -> tuple[Source, Any]:
    """`env`, and one environment of its kind to read attributes from, or else None."""
    if isinstance(env, gym.vector.VectorEnv):
        return env, first_copy(env) or vector_layers(env)[-1]
    if isinstance(env, str):
        with suppress(gym.error.Error), closing(_bare(env)) as sample:
            return env, sample
    elif callable(env):
        spare = [env()]  # It becomes the first copy.
        return lambda: spare.pop() if spare else env(), spare[0]
    return env, None


def _bare(name: str) -> Env:
    return gym.make(name, max_episode_steps=-1, disable_env_checker=True)  # both want 5 values


@contextmanager
def copies_of(env: Source, count: int, units: Units, *, masked_resets: bool) -> Iterator[Vector]:
    """A vector environment that reports its costs in full. One that is made here is closed.

    Args:
        count: how many copies to make.
        units: their horizon, or else their discount's, replaces the time limit of an id.
        masked_resets: whether `reset_mask` is needed, which other people's vector classes may lack.
    """
    if not isinstance(env, gym.vector.VectorEnv):
        limit = units.horizon or time_limit.horizon(units.discount)
        with closing(_vectorized(env, count, limit, masked_resets or units.episodic)) as envs:
            yield envs
        return
    with merging_float_costs(env):
        yield env


def require_autoreset(envs: Vector, *modes: AutoresetMode) -> None:
    """Refuse copies that do not keep to one of these modes. Those that state none are trusted."""
    if envs.metadata.get("autoreset_mode") is not None and autoreset_mode(envs) not in modes:
        raise InputError("Make the vector environment with the default, next-step autoreset.")


def numbering_of(envs: Vector) -> Numbering:
    """That of an agent which acts in `envs`, going by the first copy."""
    *wrappers, inner = vector_layers(envs)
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


def _vectorized(env: Any, count: int, limit: int, one_by_one: bool) -> Vector:
    if isinstance(env, CMDP):
        return gym.make_vec("cirl/Tabular-v0", count, cmdp=env, max_episode_steps=limit)
    if isinstance(env, str):
        if is_native(env):
            return gym.make_vec(env, count, max_episode_steps=limit)
        if not one_by_one:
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
        return gym.wrappers.TimeLimit(StandardStep(_bare(env)), limit)

    return gym.vector.SyncVectorEnv([make] * count)
