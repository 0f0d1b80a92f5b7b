"""Loading and saving demonstrations."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.minari_datasets import is_minari, is_minari_id, read_minari, write_minari
from cirl_agents.data.spreading import is_spread
from cirl_agents.data.tables.logs import read_log
from cirl_agents.data.tables.writing import write_table
from cirl_agents.data.times import has_own_steps, step_numbers
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays
from cirl_envs.tables.cells import Coded
from cirl_envs.tables.reading import MAX_COLUMNS, NamedColumns, TableSource
from cirl_envs.tables.roles import Headers, cost_header
from cirl_envs.wrapping import Env

if TYPE_CHECKING:
    from minari import MinariDataset

_KIND = "demonstrations"


def load_demonstrations(
    path: "TableSource | MinariDataset",
    *,
    columns: Headers | None = None,
    cmdp: CMDP | None = None,
    first_step: int | None = None,
) -> Demonstrations:
    """Read a table's file, a DataFrame, a dict of columns, an .npz file or a Minari data set.

    A table has a row for each step, with the columns `episode`, `state` (or `row` and `column`)
    and `action`, and optionally `step`, `next_state`, `terminated`, `truncated`, `done`, `reward`,
    `group`, and costs as `cost` or `cost_NAME`. Offline RL's names, such as `observations` and
    `terminals`, work too. Flags or `next_state` can stand in for `episode`, and `cmdp` for `action`
    if only one action can make each move. A file is CSV, which may be compressed, .xlsx, .parquet
    or .dta.

    Columns such as `state_0`, `state_1` and `action_0` hold the observations and actions
    themselves, and so do arrays (T, d) and lists of headers that have fractions.

    Args:
        path: the file or table, or a Minari data set, its id or its folder. An .npz file is one
            that `save_demonstrations` wrote, or holds a table's columns as arrays.
        columns: the table's own headers, as in `{"state": "mileage_bin", "costs": ["wear"]}`.
            None in place of a header ignores that column. A state or an action may be a list
            of headers.
        cmdp: the model whose numbers the labels take, and whose states and allowed actions the
            log must keep to. Without it, labels are numbered in sorted order until a model is met.
        first_step: the `step` that is a horizon's first, such as 0, 1 or a year. By default the
            log and the horizon tell 0 from 1, with a warning if they cannot.
    """
    stored = None
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz":
        stored = read_arrays(path, _KIND, or_plain=True)
    if is_minari(path) or (stored and not stored.plain):
        if columns and columns != {"task": None}:
            raise InputError(f"columns applies to tables, and {path} is none; leave it out.")
        demos = _from_arrays(path, stored) if stored else read_minari(path)
    else:
        table = NamedColumns(str(path), stored.arrays) if stored else cast(TableSource, path)
        demos = read_log(table, columns, cmdp)
    if first_step is not None:
        demos = replace(demos, first_step=first_step)
    return demos if cmdp is None or is_spread(demos, cmdp) else align(cmdp, demos)


def save_demonstrations(
    demos: Demonstrations,
    path: str | os.PathLike[str],
    *,
    cmdp: CMDP | None = None,
    env: Env | None = None,
) -> None:
    """Write .npz, which keeps everything exactly, a .csv or .tsv table, or a Minari data set.

    Whatever was at `path` stays until the new file is whole, and a data set is never replaced.

    Args:
        demos: the episodes.
        path: the file, or a Minari id such as "ward/rounds-v0".
        cmdp: the model whose numbering is written, and whose sizes Minari's spaces take.
        env: the environment whose spaces a Minari data set takes, such as a `Tuple` or `Dict`.
            Without it, observations and actions with more axes are written as a `Box`.
    """
    if not isinstance(demos, Demonstrations):
        raise InputError("save_demonstrations takes the demonstrations first, and then the path.")
    cmdp = None if cmdp is None or is_spread(demos, cmdp) else cmdp
    demos, suffix = demos if cmdp is None else align(cmdp, demos), Path(path).suffix.lower()
    if is_minari_id(path):
        write_minari(demos, str(path), cmdp, env)
    elif suffix == ".npz":
        stored, version = (
            log_as_stored(demos),
            1 if demos._tabular and not has_own_steps(demos) else 2,
        )
        write_arrays(path, _KIND, stored.arrays, stored.metadata, version)
    elif suffix in (".csv", ".tsv"):
        _write_table(demos, Path(path))
    else:
        raise InputError(
            f"Cannot write {path}: end its name with .npz, .csv or .tsv, or give a Minari id "
            "such as 'ward/rounds-v0'."
        )


def log_as_stored(demos: Demonstrations) -> Stored:
    """The content of a file of demonstrations."""
    arrays, metadata = {}, {}
    for field in fields(demos):
        value = getattr(demos, field.name)
        if not isinstance(value, np.ndarray):
            metadata[field.name] = value
        elif value.dtype == object:
            metadata[field.name] = value.tolist()
        else:
            arrays[field.name] = value
    if not has_own_steps(demos):  # A reader of version 1 refuses these entries, even as null.
        del metadata["steps"], metadata["first_step"]
    return Stored(arrays, metadata)


def stored_log(stored: Stored) -> Demonstrations:
    """The demonstrations with this content."""
    given: dict[str, Any] = stored.metadata | stored.arrays
    if "rows" in stored.arrays:
        stored.array("rows", np.shape(given["states"])[:1], int)
    return Demonstrations(**given)


def _from_arrays(path: object, stored: Stored) -> Demonstrations:
    with interpreting(path):
        return stored_log(stored)


def _write_table(demos: Demonstrations, path: Path) -> None:
    import pandas as pd

    def shown(codes: Any, names: Any) -> Any:
        if names is None:
            return pd.arrays.IntegerArray(codes, codes == UNKNOWN)
        if isinstance(names, np.ndarray) and names.dtype != object:
            return names[codes]
        return Coded(codes, list(names))

    def columns(part: str, values: Any, names: Any) -> dict[str, Any]:
        if values.ndim == 1:
            return {part: shown(values, names)}
        rows = values.reshape(len(values), -1).astype(np.result_type(values, np.uint8), copy=False)
        return {f"{part}_{index}": column for index, column in enumerate(rows.T)}

    episodes = np.repeat(np.arange(len(demos)), demos.lengths)
    ids = demos.episode_names
    distinct = ids is not None and len(set(ids.tolist())) == len(ids)  # resampling repeats them
    table = {
        "episode": shown(episodes, ids if distinct else None),
        "step": step_numbers(demos) - (demos.first_step or 0),
        **columns("state", demos.states, demos.state_names),
        **columns("action", demos.actions, demos.action_names),
    }
    if demos.next_states is not None:
        table |= columns("next_state", demos.next_states, demos.state_names)
    if demos.endings_logged:
        table["terminated"] = np.zeros(len(episodes), np.int8)
        table["terminated"][demos.offsets[1:] - 1] = demos.terminated
    if demos.rewards is not None:
        table["reward"] = demos.rewards
    if demos.costs is not None:
        table |= zip(map(cost_header, demos.cost_names or ()), demos.costs.T, strict=True)
    if demos.groups is not None:
        table["group"] = shown(episodes, demos.groups)
    if len(table) >= MAX_COLUMNS:
        raise InputError(
            f"Cannot write {path}: {len(table):,} columns exceed the limit of {MAX_COLUMNS:,}. "
            "End its name with .npz."
        )
    write_table(table, path)
