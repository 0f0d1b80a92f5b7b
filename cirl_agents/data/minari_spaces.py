"""The spaces of a Minari data set: those to write a log in, and those to read one by."""

import json
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rollouts.stepping import Copies
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed_limits, packed_shape
from cirl_envs.wrapping import Env


def spaces_for(demos: Demonstrations, cmdp: CMDP | None, env: Env | None) -> tuple[Any, Any]:
    """The observation and action spaces: those of `env` or `cmdp`, or else the least that fit."""
    if env is not None:
        copies = Copies(env)
        _require_members(demos, "observation", demos.states, copies.observation_space)
        _require_members(demos, "action", demos.actions, copies.action_space)
        return copies.observation_space, copies.action_space
    if cmdp is not None:
        return Discrete(cmdp.n_states), Discrete(cmdp.n_actions)
    visited = [x for x in (demos.states, demos.next_states) if x is not None]
    return _least(visited, demos.state_names), _least([demos.actions], demos.action_names)


def stored_spaces(dataset: Any) -> tuple[Any, Any]:
    """A data set's observation and action spaces, with each `Dict` in the order that was stored."""
    raw = dataset.storage.read_raw_metadata(dataset.storage.data_path)
    shown, moves = (
        _ordered(getattr(dataset, name), json.loads(raw[name]))
        if name in raw
        else getattr(dataset, name)
        for name in ("observation_space", "action_space")
    )
    return shown, moves


def _ordered(space: Any, stored: Any) -> Any:
    """Minari before 0.6 sorts the keys on reading, which would reorder the packed rows."""
    if isinstance(space, Dict):
        return Dict([(key, _ordered(space[key], x)) for key, x in stored["subspaces"].items()])
    if isinstance(space, Tuple):
        return Tuple(map(_ordered, space.spaces, stored["subspaces"]))
    return space


def _least(columns: list[Rows], names: tuple[str, ...] | None) -> Any:
    if columns[0].ndim == 1:
        return Discrete(len(names or ()) or max(int(x.max()) for x in columns) + 1)
    dtype: Any = np.result_type(*columns)
    if dtype.kind == "f":
        return Box(-np.inf, np.inf, columns[0].shape[1:], dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Box(low, high, columns[0].shape[1:], dtype)


def _require_members(demos: Demonstrations, kind: str, rows: Rows, space: Any) -> None:
    """Fractions may pass their bounds, as they do in many environments."""
    if rows.shape[1:] != packed_shape(space):
        raise InputError(
            f"The log's {kind}s have shape {rows.shape[1:]}, which is not that of {space}. Give "
            "as env the environment that it came from, or leave env out."
        )
    low, high, whole = limits = packed_limits(space)
    limits = limits._replace(low=np.where(whole, low, -np.inf), high=np.where(whole, high, np.inf))
    if not (valid := limits.admit(rows)).all():
        raise InputError(
            f"{demos.place(valid.argmin())}: the {kind} {rows[valid.argmin()]} is not in {space}. "
            "Give as env the environment that the log came from."
        )
