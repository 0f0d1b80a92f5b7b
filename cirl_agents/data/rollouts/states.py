"""Seeing the states and actions inside an environment's wrappers, while `collect` steps it."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from cirl_agents.errors import DataWarning
from cirl_envs.wrapping import Env, only_bookkeeping, overriding, wrappers_of


def numbered_layer(env: Env) -> Env:
    """The outermost layer of `env` that shows state numbers, or else `env`."""
    layers = [env, *(wrapper.env for wrapper in wrappers_of(env))]
    return next((x for x in layers if isinstance(x.observation_space, Discrete)), env)


class Watch:
    """One layer's latest `state`, and the `actions` and `next_states` of all its steps."""

    def __init__(self, layer: Env) -> None:
        self._reset, self._step = layer.reset, layer.step
        self.state, self.next_states = 0, array("q")
        self.actions: list[Any] = []

    def reset(self, *arguments: Any, **options: Any) -> Any:
        result = self._reset(*arguments, **options)
        self.state = int(result[0])
        return result

    def step(self, action: Any) -> Any:
        result = self._step(action)
        self.state = int(result[0])
        self.actions.append(action)
        self.next_states.append(self.state)
        return result


@contextmanager
def watching(layer: Env) -> Iterator[Watch]:
    """Put a `Watch` on a layer that shows state numbers, for the time of the block."""
    watch = Watch(layer)
    with overriding(layer, reset=watch.reset, step=watch.step):
        yield watch


def may_be_renumbered(env: Env) -> bool:
    """Whether `env` has a table as its model, and wrappers that could depart from it."""
    inner = env.unwrapped
    tabular = all(isinstance(x, Discrete) for x in (inner.observation_space, inner.action_space))
    has_model = tabular and (hasattr(inner, "cmdp") or hasattr(inner, "P"))
    return has_model and any(not only_bookkeeping(wrapper) for wrapper in wrappers_of(env))


def warn_if_renumbered(steps: dict[str, Any], inner: Any, watch: Watch) -> None:
    """Compare the steps recorded with those that the `inner` environment took."""
    actions = np.array([np.asarray(x).item() for x in watch.actions]) - inner.action_space.start
    reached = np.asarray(watch.next_states) - inner.observation_space.start
    if not np.array_equal([steps["actions"], steps["next_states"]], [actions, reached]):
        DataWarning._issue(
            "The environment's wrappers change its states or actions. The policy was read, and "
            "the episodes recorded, outside them, so they do not fit the model inside. For that "
            "model, and for a table from tabular_policy, collect without those wrappers."
        )
