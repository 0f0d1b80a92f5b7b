"""Loading and saving demonstrations."""

import csv
import os
import uuid
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from cirl_agents.data.cells import as_text
from cirl_agents.data.checks import align
from cirl_agents.data.columns import Columns, cost_header
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.logs import read_log, warn_about_labels
from cirl_agents.data.tables import TableSource
from cirl_envs.cmdp import CMDP
from cirl_envs.storage import read_arrays, write_arrays

_KIND = "demonstrations"
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def load_demonstrations(
    path: TableSource, *, columns: Columns | None = None, cmdp: CMDP | None = None
) -> Demonstrations:
    """Read a CSV or TSV file, a DataFrame, a dict of columns, or a saved .npz file.

    A table has a row for each step, with the columns `episode`, `state` (or `row` and `column`)
    and `action`, and optionally `step`, `next_state`, `terminated`, `reward`, `group`, and costs
    as `cost` or `cost_NAME`.

    Args:
        path: the file or table.
        columns: the table's own headers, as in `{"state": "mileage_bin", "costs": ["wear"]}`.
            None in place of a header ignores that column.
        cmdp: the model whose numbers the labels take, and whose states and allowed actions the
            log must keep to. Without it, labels are numbered in sorted order until a model is met.
    """
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz":
        if columns:
            raise ValueError(f"columns applies to tables, and {path} is none; leave it out.")
        demos = _read_arrays(path)
    else:
        demos = read_log(path, columns, cmdp)
        if cmdp is None:
            warn_about_labels(demos)
    return demos if cmdp is None else align(cmdp, demos)


def save_demonstrations(demos: Demonstrations, path: str | os.PathLike[str]) -> None:
    """Write .npz, which keeps everything exactly, or a .csv or .tsv table.

    Whatever was at `path` stays until the new file is whole.
    """
    if not isinstance(demos, Demonstrations):
        raise ValueError("save_demonstrations takes the demonstrations first, and then the path.")
    path = Path(path)
    if path.suffix.lower() == ".npz":
        _write_arrays(demos, path)
    elif path.suffix.lower() in _SEPARATORS:
        _write_table(demos, path)
    else:
        raise ValueError(f"Cannot write {path}: end its name with .npz, .csv or .tsv.")


def _write_arrays(demos: Demonstrations, path: Path) -> None:
    arrays, metadata = {}, {}
    for field in fields(demos):
        value = getattr(demos, field.name)
        if not isinstance(value, np.ndarray):
            metadata[field.name] = value
        elif value.dtype == object:
            metadata[field.name] = value.tolist()
        else:
            arrays[field.name] = value
    write_arrays(path, _KIND, arrays, metadata)


def _read_arrays(path: str | os.PathLike[str]) -> Demonstrations:
    stored = read_arrays(path, _KIND)
    given: dict[str, Any] = stored.metadata | stored.arrays
    try:
        return Demonstrations(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot read {path} as demonstrations: {error}") from None


def _write_table(demos: Demonstrations, path: Path) -> None:
    import pandas as pd

    def shown(codes: Any, names: Any) -> Any:
        if names is None:
            return pd.arrays.IntegerArray(codes, codes == UNKNOWN)
        if isinstance(names, np.ndarray) and names.dtype != object:
            return names[codes]
        return np.array([*map(as_text, names), None], object)[codes]

    episodes = np.repeat(np.arange(len(demos)), demos.lengths)
    ids = demos.episode_names
    distinct = ids is not None and len(set(ids.tolist())) == len(ids)  # resampling repeats them
    table = {
        "episode": shown(episodes, ids if distinct else None),
        "step": demos.times,
        "state": shown(demos.states, demos.state_names),
        "action": shown(demos.actions, demos.action_names),
    }
    if demos.next_states is not None:
        table["next_state"] = shown(demos.next_states, demos.state_names)
    if demos.endings_logged:
        table["terminated"] = np.zeros(len(episodes), np.int8)
        table["terminated"][demos.offsets[1:] - 1] = demos.terminated
    if demos.rewards is not None:
        table["reward"] = demos.rewards
    if demos.costs is not None:
        table |= zip(map(cost_header, demos.cost_names or ()), demos.costs.T, strict=True)
    if demos.groups is not None:
        table["group"] = shown(episodes, demos.groups)

    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    # Quoted text stays in one cell also where a spreadsheet splits at semicolons.
    labelled = any(column.dtype == object for column in table.values())
    try:
        pd.DataFrame(table, copy=False).to_csv(
            partial,
            sep=_SEPARATORS[path.suffix.lower()],
            index=False,
            quoting=csv.QUOTE_NONNUMERIC if labelled else csv.QUOTE_MINIMAL,
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
