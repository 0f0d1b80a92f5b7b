"""What an agent or a function answers, as packed actions that are in the action space."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple

from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed, packed_empty, packed_limits, packed_member


class Actions:
    """Reads answers for one action space. Any answer may be in the packed form already."""

    def __init__(self, space: Any) -> None:
        self._space, self._limits = space, packed_limits(space)
        self._start = int(space.start) if isinstance(space, Discrete) else 0
        self._dtype = packed_empty(space).dtype

    def is_bare(self, answer: Any) -> bool:
        """Whether an answer of `predict` is only actions, and not those with the agent's memory."""
        if not isinstance(answer, tuple):
            return True
        space = self._space
        return (
            isinstance(space, Tuple)
            and len(answer) == len(space)
            and answer[-1] is not None
            and isinstance(answer[0], tuple) == isinstance(space[0], Tuple)
        )

    def of_member(self, action: Any) -> Rows:
        """(1, ...) from `predict`'s action for one observation."""
        if self._has_parts(action):
            action = packed_member(self._space, action)
        return self._checked(action, 1, "predict()", self._start)

    def of_batch(self, actions: Any, count: int) -> Rows:
        """(N, ...) from `predict`'s actions for `count` observations."""
        return self._checked(actions, count, "predict()", self._start)

    def of_function(self, actions: Any, count: int) -> Rows:
        """The same from a function, which counts `Discrete` actions from 0."""
        return self._checked(actions, count, "The policy", 0)

    def _has_parts(self, answer: Any) -> bool:
        return isinstance(self._space, Tuple | Dict) and isinstance(answer, tuple | Mapping)

    def _checked(self, answer: Any, count: int, subject: str, start: int) -> Rows:
        low, _, whole = self._limits
        given = packed(self._space, answer) if self._has_parts(answer) else np.asarray(answer)
        sized = given.size == count * low.size and (count == 1 or len(given) == count)
        if not sized or given.dtype.kind not in "biuf":
            raise InputError(
                f"{subject} gave {given.dtype} of shape {given.shape} for {count} observations, "
                f"but actions of {self._space} must be numbers of shape {(count, *low.shape)}."
            )
        given = given.reshape(count, *low.shape)
        rows = given.astype(float) - start
        if self._dtype.kind == "f":  # A bound such as 0.1 is rounded to the space's dtype as well.
            rows = rows.astype(self._dtype)
        if not (valid := self._limits.admit(rows)).all():
            action = given[valid.argmin()].tolist()
            counted = ", counted from 0" * (start != self._start)
            advice = " Clip the actions to its bounds." * (not whole.all())
            raise InputError(
                f"{subject} chose {action!r}, which is not in {self._space}{counted}.{advice}"
            )
        return np.asarray(rows, self._dtype)
