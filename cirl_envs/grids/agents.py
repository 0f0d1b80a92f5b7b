"""A policy over a grid's points, acting anywhere between them."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from cirl_envs.arrays import Floats, Ints, as_floats
from cirl_envs.errors import InputError
from cirl_envs.grids.frame import Frame
from cirl_envs.grids.systems import in_space
from cirl_envs.sampling import agent_random, draw_actions


class GridAgent:
    """Acts by the mean of an (S, A) policy over the corners of its cell, under their weights."""

    def __init__(
        self, frame: Frame, policy: Floats, space: Box | Discrete | None, seed: int | None
    ) -> None:
        self._frame, self._policy, self._space = frame, policy, space
        self.set_random_seed(seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Start the draws of `predict` again."""
        self._random = agent_random(seed)

    def predict(
        self,
        observation: ArrayLike,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Actions for one observation (n,) or a batch (N, n), as a Stable-Baselines3 model gives.

        They are among the grid's own, and for an environment they lie in its action space. Meeting
        a budget can take randomization, so the `deterministic` policy may break one.
        """
        seen, width = as_floats("observation", observation), self._frame.reading.width
        if seen.ndim not in (1, 2) or seen.shape[-1] != width:
            raise InputError(
                f"observation has shape {seen.shape}, but must have shape ({width},) or "
                f"(N, {width})."
            )
        chosen = self._choose(self._frame.locate(np.atleast_2d(seen)), deterministic)
        actions = in_space(self._frame.actions[chosen], self._space)
        return actions[0] if seen.ndim == 1 else actions, state

    def _choose(self, states: Floats, deterministic: bool) -> Ints:
        """The number of an action for each of `states` (N, d)."""
        corners, weights = self._frame.lattice.spread(states)
        if deterministic:
            return np.asarray(np.einsum("nc,nca->na", weights, self._policy[corners]).argmax(1))
        corner = corners[np.arange(len(states)), draw_actions(weights, self._random)]
        return draw_actions(self._policy[corner], self._random)
