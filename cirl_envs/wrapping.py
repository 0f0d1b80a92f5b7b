"""What an environment's wrappers do to its states and actions.

The wrappers are asked through copies, and the environment inside is never stepped or reset.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Any, NoReturn, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence

from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError, ModelWarning
from cirl_envs.rehearsal import REPEATS, UNSTEADY, UNTOLD, rehearse

Env: TypeAlias = gym.Env[Any, Any]
Wrapper: TypeAlias = gym.Wrapper[Any, Any, Any, Any]

# Of these packages' wrappers, only an `ActionWrapper` or one that skips steps changes an action.
_KNOWN_PACKAGES = ("gymnasium.", "stable_baselines3.", "minari.", "cirl_envs.")
_SKIPPING = ("RepeatAction", "MaxAndSkipObservation", "MaxAndSkipEnv")
_TRIALS = 256  # questions to a wrapper, which find one that is random in 3% of its answers


def wrappers_of(env: Env | None) -> list[Wrapper]:
    """The wrappers around an environment, outermost first."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


@contextmanager
def overriding(env: Env, **methods: Any) -> Iterator[None]:
    """Give one environment these `methods` in place of its own, for the time of the block."""
    attributes = vars(env)
    before = {name: attributes[name] for name in methods if name in attributes}
    attributes.update(methods)
    try:
        yield
    finally:
        for name in methods:
            del attributes[name]
        attributes.update(before)


def only_bookkeeping(wrapper: Wrapper) -> bool:
    """Whether the wrapper's class shows that it passes each action and observation on as it is."""
    kind = type(wrapper)
    if issubclass(kind, gym.ActionWrapper | gym.ObservationWrapper) or kind.__name__ in _SKIPPING:
        return False
    return kind.step.__module__.startswith(_KNOWN_PACKAGES)


def around_table(env: Env) -> tuple[list[Wrapper], Env]:
    """The innermost layer that has `Discrete` spaces, or else `env`, after its wrappers.

    A wrapper that changes the observation space and is no `ObservationWrapper` hides the inside.
    """
    wrappers, depth = wrappers_of(env), 0
    for index, wrapper in enumerate(wrappers):
        states, actions = wrapper.env.observation_space, wrapper.env.action_space
        if not isinstance(wrapper, gym.ObservationWrapper) and wrapper.observation_space != states:
            break
        if isinstance(states, Discrete) and isinstance(actions, Discrete):
            depth = index + 1
    return wrappers[:depth], wrappers[depth - 1].env if depth else env


def numbers(space: Any) -> Ints:
    """The members of a `Discrete` space."""
    return np.arange(space.start, space.start + space.n)


def observer(wrappers: Sequence[Wrapper], states: Any) -> Callable[[int], Any]:
    """The function that `wrappers`, outermost first, apply to a member of the space `states`."""
    copies = [_copied(x, x.env) for x in wrappers[::-1] if isinstance(x, gym.ObservationWrapper)]
    observe = _observing(copies)
    if copies:
        tried = np.resize(numbers(states)[:: max(states.n // _TRIALS, 1)], _TRIALS).tolist()
        seen, again = ([observe(x) for x in order] for order in (tried, tried[::-1]))
        blind = states.n > 1 and all(data_equivalence(seen[0], x) for x in seen)
        if blind or not all(map(data_equivalence, seen, again[::-1])):
            _refuse(copies, UNTOLD)
    return observe


def maps_of(wrappers: Sequence[Wrapper]) -> tuple[Any, Any]:
    """What `wrappers`, outermost first, do to an observation and to an action, of any spaces.

    Each is a function, or None if nothing is done. A wrapper with a memory is refused.
    """
    copies: dict[Any, list[Any]] = {gym.ObservationWrapper: [], gym.ActionWrapper: []}
    for wrapper in wrappers:
        own = type(wrapper)
        kind = next((kind for kind in copies if isinstance(wrapper, kind)), None)
        if kind and (own.step, own.reset) == (kind.step, kind.reset):
            copies[kind].append(_copied(wrapper, _Detached(wrapper.env)))
        elif kind or own.__name__ in _SKIPPING:
            raise InputError(
                f"The model was trained behind {own.__name__}, which depends on earlier steps and "
                "cannot be applied from outside. Give an environment with that wrapper."
            )
        elif not only_bookkeeping(wrapper):
            ModelWarning._issue(
                f"The model was trained behind {own.__name__}, and here acts without it. If that "
                "changes observations or actions, give the wrapped environment."
            )
    observers, movers = copies.values()

    def pass_on(action: Any) -> Any:
        for wrapper in movers:
            action = wrapper.action(action)
        return deepcopy(action)

    return _observing(observers[::-1]) if observers else None, pass_on if movers else None


def _observing(copies: Sequence[Any]) -> Callable[[Any], Any]:
    """The function that copies of observation wrappers, innermost first, apply together."""
    for wrapper in copies:
        if hasattr(wrapper, "update_running_mean"):  # NormalizeObservation, as it stands now
            wrapper.update_running_mean = False

    def observe(state: Any) -> Any:
        for wrapper in copies:
            state = wrapper.observation(state)
        return deepcopy(state)  # A wrapper may write each observation into the same array.

    return observe


class _Detached(gym.Env[Any, Any]):
    """Only the spaces of an environment, since its state is not that of the one being stepped."""

    def __init__(self, env: Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError(
            f"A wrapper that the model was trained behind reads its environment's {name!r}, so it "
            "cannot be applied from outside. Give an environment with that wrapper."
        )


def inner_actions(wrappers: Sequence[Wrapper], actions: Any) -> Ints:
    """What `wrappers`, outermost first, pass on for each member of the space `actions`."""
    passed: list[Any] = numbers(actions).tolist()
    for wrapper in wrappers:
        if type(wrapper).__name__ in _SKIPPING:
            _refuse([wrapper], REPEATS)
        kind, plain = type(wrapper), gym.ObservationWrapper
        if only_bookkeeping(wrapper) or (kind.step, kind.reset) == (plain.step, plain.reset):
            continue
        given, passed = passed, passed if kind.step is plain.step else _passed_on(wrapper, passed)
        if fault := rehearse(partial(_copied, wrapper), wrapper.env, given, passed):
            _refuse([wrapper], fault)
    return np.array([np.asarray(action).item() for action in passed])


def _passed_on(wrapper: Wrapper, actions: list[Any]) -> list[Any]:
    inner, is_mapping = wrapper.env, isinstance(wrapper, gym.ActionWrapper)
    if is_mapping:  # One that looks at the state finds none, and fails.
        inner = gym.Env()
        inner.observation_space = wrapper.env.observation_space
        inner.action_space = wrapper.env.action_space
    try:
        asked = _copied(wrapper, _Interceptor(inner))
        passed = [_intercept(asked, x) for x in actions * (2 + _TRIALS // len(actions))]
    except Exception as error:  # The user's code runs here out of its usual order.
        if is_mapping or wrapper.action_space != inner.action_space:
            _refuse([wrapper], f"an action that cannot be told without stepping ({error!r})")
        ModelWarning._issue(
            f"{type(wrapper).__name__} is taken to pass actions on as they are, since it cannot be "
            f"asked ({error!r}). Reset the environment first, or if the wrapper changes actions, "
            "make it an ActionWrapper."
        )
        return actions
    if not all(map(np.array_equal, passed, passed[len(actions) :])):
        _refuse([wrapper], UNSTEADY)
    for action in passed[: len(actions)]:
        if isinstance(inner.action_space, Discrete) and action not in numbers(inner.action_space):
            _refuse([wrapper], f"the action {action}, which is not in {inner.action_space}")
    return passed[: len(actions)]


class _Intercepted(Exception):
    """Carries an action out of a wrapper's `step`, before any environment has taken it."""


class _Interceptor(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> NoReturn:
        raise _Intercepted(action)

    def reset(self, **options: Any) -> NoReturn:
        raise RuntimeError("it resets the environment inside")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def _intercept(wrapper: Wrapper, action: Any) -> Any:
    try:
        wrapper.step(action)
    except _Intercepted as caught:
        return caught.args[0]
    raise RuntimeError("it did not step the environment inside")


def _copied(wrapper: Wrapper, inner: Env) -> Any:
    """A copy of one wrapper, around `inner`. Its spec is left out, since that may hold a model."""
    try:
        return deepcopy(wrapper, {id(wrapper.env): inner, id(wrapper._cached_spec): None})
    except TypeError:  # It holds something such as an open file.
        if isinstance(wrapper, gym.ObservationWrapper):
            return copy(wrapper)
        raise


def _refuse(wrappers: Sequence[Wrapper], what: str) -> NoReturn:
    raise InputError(
        f"With {' and '.join(type(x).__name__ for x in wrappers)} the environment has {what}, so "
        "no table describes the agent there. Sample its episodes with collect, or to score it "
        "without such wrappers, give as env an environment that lacks them."
    )
