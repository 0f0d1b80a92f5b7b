"""A plan in an estimated model, as an agent in the environment that the log came from."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from cirl_agents.data.observations import labels_of, rows_of
from cirl_agents.errors import DataWarning
from cirl_agents.planning.policies import Acting, as_policy
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing
from cirl_envs.packing import (
    Rows,
    is_batch,
    packed,
    packed_member,
    packed_shape,
    unpacked,
    unpacked_members,
)


class ModelAgent:
    """Takes a policy's actions for an environment's own observations.

    Attributes:
        unseen: how many observations it has been asked about in which the log shows no action.
    """

    def __init__(self, cmdp: CMDP, policy: Any, spaces: tuple[Any, Any] | None) -> None:
        states = rows_of(cmdp.state_names, cmdp.n_states)
        actions = rows_of(cmdp.action_names, cmdp.n_actions)
        if states is None or actions is None:
            names = (cmdp.state_names if states is None else cmdp.action_names) or ()
            raise InputError(
                f"The model's labels, {listing(names)}, are no numbers that an environment shows "
                "or takes. Look them up in state_names and action_names, and read solution.policy."
            )
        self._guesses_spaces = spaces is None
        self._shown, self._moves = spaces or (_space_of(states), _space_of(actions))
        for space, rows in ((self._shown, states), (self._moves, actions)):
            if math.prod(packed_shape(space)) != rows[0].size:
                raise InputError(
                    f"The environment has the space {space}, but the model has {rows[0].size} "
                    "numbers in its place. Give the environment that the log came from."
                )
            bounded = spaces is not None and isinstance(space, Discrete)
            if bounded and (bad := (rows < 0) | (rows >= space.n)).any():
                raise InputError(
                    f"The model has the number {rows[bad][0]}, but a log counts the members of "
                    f"{space} from 0 to {space.n - 1}.",
                    Remedy("leave out {} if the log has the environment's own numbers", env=...),
                )
        assert cmdp.counts is not None
        seen = np.flatnonzero(cmdp.counts.any(axis=1))
        self._places = {label: place for place, label in enumerate(labels_of(states[seen]))}
        self._actions = actions.reshape(-1, *packed_shape(self._moves))
        table, logged = as_policy(cmdp, policy), cmdp.counts.any(axis=0)
        elsewhere = np.broadcast_to(logged / logged.sum(), table[..., :1, :].shape)
        self._table = Acting()
        self._table.policy = np.concatenate([table[..., seen, :], elsewhere], axis=-2)
        self.unseen = 0

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Actions for one observation or a batch, as a Stable-Baselines3 model gives them.

        Where the log shows no action, it draws evenly from all that the log has, or takes the
        first if `deterministic`. It warns the first time, and counts each in `unseen`. With a
        horizon, `state` is the step, as in `Solution.predict`.
        """
        rows, batched = self._rows(observation)
        if not np.isfinite(rows).all():
            raise InputError(f"observation is {observation!r:.200}; give finite numbers.")
        labels, elsewhere = labels_of(rows), len(self._places)
        places = np.array([self._places.get(label, elsewhere) for label in labels])
        if (new := places == elsewhere).any():
            before, self.unseen = self.unseen, self.unseen + int(new.sum())
            if not before:
                DataWarning._issue(
                    f"The model has no step from the observation {labels[new.argmax()]}, so the "
                    "agent acts blindly there, and the plan's return and budgets need not hold. "
                    "Its `unseen` counts such steps. Explore for longer, or log more episodes."
                )
        chosen, state = self._table.predict(places, state, episode_start, deterministic)
        if batched:
            return unpacked(self._moves, self._actions[chosen]), state
        return unpacked_members(self._moves, self._actions[chosen])[0], state

    def set_random_seed(self, seed: int | None = None) -> None:
        """Start the draws anew. Until then they start from a fixed seed."""
        self._table._reseed(seed)

    def _rows(self, observation: Any) -> tuple[Rows, bool]:
        """The packed observations, and whether they were a batch."""
        if self._guesses_spaces:
            observation = _side_by_side(observation, math.prod(packed_shape(self._shown)))
        if batched := is_batch(self._shown, observation):
            return packed(self._shown, observation), batched
        return packed_member(self._shown, observation), batched


def _space_of(rows: Rows) -> Any:
    """A space that holds these indices or values, for lack of the environment's own."""
    if rows.ndim == 1:
        return Discrete(int(rows.max()) + 1)
    return Box(-np.inf, np.inf, rows.shape[1:], rows.dtype.type)


def _side_by_side(observation: Any, width: int) -> Any:
    """An observation of any shape as (width,), or a batch as (N, width). An index stays."""
    if isinstance(observation, Mapping):
        raise InputError(
            "A log does not tell the order of a Dict's entries.",
            Remedy("make the agent with {}", env=...),
        )
    if isinstance(observation, tuple):
        parts = [np.asarray(part) for part in observation]
        count = max(sum(part.size for part in parts) // width, 1)
        table = np.concatenate([part.reshape(count, -1) for part in parts], axis=1)
        return table if count > 1 or all(part.shape[:1] == (1,) for part in parts) else table[0]
    array = np.asarray(observation)
    if array.ndim < 2:
        return array
    return array.reshape(len(array), -1) if array[0].size == width else array.ravel()
