"""Running a wrapper's copy through made-up episodes, to find what no table can describe."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence

REPEATS = "several steps for one action"
UNSTEADY = "an action that depends on the state, on chance or on the past"
UNTOLD = "an observation that does not follow from the state's number alone"

_LEAST_STEPS, _MOST_STEPS = 256, 2048
_RESETS = 16  # at the first steps, after which one long episode follows
_AMOUNTS = (0.0, 1.0, 1e6, 0.0, -1e6)  # of a reward, to pass any threshold; costs take their sizes
_STATE_ATTRIBUTES = ("state", "s")  # as cirl's and the toy-text environments keep it


def rehearse(
    copied: Callable[[Any], Any],
    env: gym.Env[Any, Any],
    given: Sequence[Any],
    passed: Sequence[Any],
) -> str | None:
    """A fault of the wrapper around `env`, which should turn the actions `given` into `passed`.

    `copied` puts a copy of the wrapper around another environment. Each action is tried in each
    state, as far as the steps go. Code that cannot run on made-up steps shows no fault.
    """
    pairs = len(given) * int(getattr(env.observation_space, "n", 1))
    inner = _MadeUp(env)
    with suppress(Exception):
        asked, ended = copied(inner), True
        fresh = copied(inner) if isinstance(asked, gym.ObservationWrapper) else None
        for step in range(min(max(_RESETS + pairs, _LEAST_STEPS), _MOST_STEPS)):
            inner.show(step // len(given))
            if ended or step < _RESETS:
                with suppress(Exception):
                    asked.reset()
            inner.show((step + 1) // len(given))
            inner.taken, inner.amount = [], _AMOUNTS[step % len(_AMOUNTS)]
            expected = deepcopy(inner.shown if fresh is None else fresh.observation(inner.shown))
            seen, *_, terminated, truncated, _ = asked.step(given[step % len(given)])
            if not _same(inner.taken, [passed[step % len(given)]]):
                return UNSTEADY
            if not _same(seen, expected):
                return UNTOLD
            ended = terminated or truncated
    return REPEATS if len(inner.taken) > 1 else None


def _same(first: Any, second: Any) -> bool:
    return bool(np.array_equal(first, second) or data_equivalence(first, second))


class _MadeUp(gym.Wrapper[Any, Any, Any, Any]):
    """Answers with the state `shown`. A second step for one action raises, to end any loop."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(copy(env.unwrapped))  # The wrapper may assign to what is inside.
        self.env.np_random = np.random.default_rng(0)
        self.action_space = env.action_space
        self.observation_space = deepcopy(env.observation_space)
        self.observation_space.seed(0)
        self.taken: list[Any] = []
        self.shown: Any = None
        self.amount = 0.0

    def show(self, count: int) -> None:
        """Go to the state with this place in the space, counted round, or else to any."""
        if isinstance(space := self.observation_space, Discrete):
            self.shown = int(space.start + count % space.n)
        else:
            self.shown = space.sample()

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self._arrive(0.0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.taken.append(action)
        if len(self.taken) > 1:
            raise RuntimeError(REPEATS)
        observation, info = self._arrive(abs(self.amount))
        return observation, self.amount, False, False, info

    def _arrive(self, cost: float) -> tuple[Any, dict[str, Any]]:
        if isinstance(self.shown, int) and self.env.observation_space == self.observation_space:
            vars(self.env).update(dict.fromkeys(_STATE_ATTRIBUTES, self.shown))
        count = getattr(getattr(self.env, "cmdp", None), "n_constraints", 1)
        return self.shown, defaultdict(lambda: cost, cost=cost, costs=np.full(count, cost))
