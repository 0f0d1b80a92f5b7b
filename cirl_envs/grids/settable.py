"""A Gymnasium environment whose `state` can be set, as a batched step function.

Every step begins with a reset through all the wrappers, in which the innermost environment takes
the state that is asked for and shows its observation. So a wrapper that remembers the last
observation, to work out a cost, remembers the right one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from cirl_envs.arrays import Bools, Floats, as_vectors
from cirl_envs.errors import InputError, Remedy
from cirl_envs.grids.lattice import Lattice
from cirl_envs.grids.readings import Conversion, Reading
from cirl_envs.grids.systems import in_space
from cirl_envs.steps import find_costs, five_values
from cirl_envs.wrapping import Env, overriding

_PROBES = 64  # steps that show how a state is observed, and that setting it takes effect
_ROUNDING = 1e-5  # of a result's largest value, since a state may be kept in float32
_BY_FUNCTION = Remedy("give discretize a batched step function in its place")


class SettableEnv:
    """Steps `env` from any states. `observe` gives what its innermost environment shows in them."""

    def __init__(
        self, env: Env, lattice: Lattice, actions: Floats, observe: Conversion | None, seed: int
    ) -> None:
        self._env, self._inner, self._lattice = env, env.unwrapped, lattice
        self._random = np.random.default_rng(seed)
        env.reset(seed=seed)
        if getattr(self._inner, "state", None) is None:
            raise InputError(
                "The environment has no attribute `state` to set, after a reset.",
                Remedy("give it one"),
                _BY_FUNCTION,
            )
        if len(self._state()) != len(lattice.axes):
            raise InputError(
                f"The environment's state has {len(self._state())} numbers, but there are "
                f"{len(lattice.axes)} axes; give one for each."
            )
        self._shape = np.shape(self._inner.state)  # type: ignore[attr-defined]
        probes = actions[self._random.integers(len(actions), size=_PROBES)]
        self._observe = observe or self._found_observer()
        self._require_effect(probes)

    def __call__(
        self, states: Floats, actions: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats, Bools]:
        taken = in_space(actions, self._env.action_space)  # type: ignore[arg-type]
        rows = [self._step(x, rng) for _, x in zip(self._visiting(states), taken, strict=True)]
        table, size = _as_table(rows), states.shape[1]
        return table[:, :size], table[:, size], table[:, size + 2 :], table[:, size + 1] > 0

    def observations(self, states: Floats) -> Floats:
        """(N, n), as the outermost wrapper shows them."""
        return np.array([np.ravel(seen) for seen in self._visiting(states)], np.float64)

    def draw_starts(self, count: int) -> Floats:
        """(count, d), the states after so many resets."""
        self._inner.np_random = self._random
        return np.array([(self._env.reset(), self._state())[1] for _ in range(count)])

    def _state(self) -> Floats:
        return np.array(self._inner.state, np.float64).ravel()  # type: ignore[attr-defined]

    def _set(self, state: Floats) -> None:
        try:
            self._inner.state = state.reshape(self._shape).copy()  # type: ignore[attr-defined]
        except AttributeError:
            raise InputError("The environment's `state` cannot be set.", _BY_FUNCTION) from None

    def _step(self, action: Any, rng: np.random.Generator) -> list[float]:
        """The next state, the reward, the ending and the costs, in one row."""
        self._inner.np_random = rng
        _, reward, terminated, _, info = five_values(self._env.step(action))
        costs = find_costs(info)
        return [*self._state(), float(reward), terminated, *(() if costs is None else costs.flat)]

    def _visiting(self, states: Floats) -> Iterator[Any]:
        """Begin an episode in each state in turn, and give its first observation."""
        space, own_reset = self._inner.observation_space, self._inner.reset
        assert isinstance(space, Box)
        seen = as_vectors("observe's result", self._observe(states), space.low.size, len(states))
        places = zip(states, seen.astype(space.dtype), strict=True)

        def reset(*, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
            self._inner.np_random = self._random
            _, info = own_reset()
            self._set(place[0])
            return place[1], info

        for place in places:  # noqa: B007
            with overriding(self._inner, reset=reset):
                observation, _ = self._env.reset()
            yield observation

    def _found_observer(self) -> Conversion:
        """From what the innermost environment shows after steps from all over the grid."""
        states, seen, space = [], [], self._inner.action_space
        space.seed(0)
        for _ in range(_PROBES):
            self._inner.reset()
            self._set(np.array([self._random.choice(axis) for axis in self._lattice.axes]))
            seen.append(np.ravel(self._inner.step(space.sample())[0]))
            states.append(self._state())
        reading = Reading.find(self._lattice, np.array(states), np.array(seen, np.float64))
        if reading is None or not reading.complete:
            raise InputError(
                "The environment's observation is not just its `state`, with angles as cosines "
                "and sines, so it is unknown what it shows in a state that is set.",
                Remedy("give {}, a function from states (N, d) to observations", observe=...),
                _BY_FUNCTION,
            )
        return reading.observations

    def _require_effect(self, actions: Floats) -> None:
        """Refuse unless the steps of ordinary episodes come out the same from their set states."""
        taken = in_space(actions, self._env.action_space)  # type: ignore[arg-type]
        states, rows = [], []
        self._env.reset()
        for index, action in enumerate(taken):
            states.append(self._state())
            rows.append(self._step(action, np.random.default_rng(index)))
            if rows[-1][len(states[0]) + 1] or index == len(taken) // 2:
                self._env.reset()
        visits = enumerate(self._visiting(np.array(states)))
        again = [self._step(taken[index], np.random.default_rng(index)) for index, _ in visits]
        first, second = np.split(_as_table(rows + again), 2)
        if (off := np.abs(first - second).max(axis=0) > _ROUNDING * abs(first).max(axis=0)).any():
            parts = [*["next state"] * len(states[0]), "reward", "ending", *["cost"] * len(off)]
            raise InputError(
                f"Setting `state` does not take full effect: from the same state, with the same "
                f"action and `np_random`, a step has another {parts[off.argmax()]} than in an "
                "ordinary episode. The environment or a wrapper has some other memory or source "
                "of chance.",
                Remedy("take off wrappers that count, stack or normalize"),
                _BY_FUNCTION,
            )


def require_spaces(env: Env) -> Box | Discrete:
    """The action space of an environment that a grid can stand for."""
    actions, shown = env.action_space, (env.observation_space, env.unwrapped.observation_space)
    vectors = all(isinstance(x, Box) and len(x.shape) == 1 for x in shown)
    if not isinstance(actions, Box | Discrete) or not vectors:
        raise InputError(
            f"The environment observes {shown[0]} and acts in {actions}, but a grid needs Box "
            "observations of one axis, and Box or Discrete actions.",
            _BY_FUNCTION,
        )
    return actions


def _as_table(rows: list[list[float]]) -> Floats:
    if len({*map(len, rows)}) > 1:
        raise InputError("The environment must report the same number of costs at every step.")
    return np.array(rows, np.float64)
