"""The TOML file of `cirl sweep`, checked in full before anything runs."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import GenericAlias, ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, create_model

from cirl_agents.runs.parsing import is_code, is_pattern
from cirl_agents.runs.settings import READY_FEATURES, TrainConfig
from cirl_agents.sweeps.checks import check_cells
from cirl_agents.sweeps.grid import SEED, expand
from cirl_agents.sweeps.training import NAME_OR_FILE
from cirl_envs.errors import InputError, about
from cirl_envs.schemas import Section, otherwise, read_toml, validated

MAX_BYTES = 2**20

_COMMAND_LINE = ("out", "workers", "scheduler", "wandb", "wandb_project", "wandb_group")
_SETTINGS = {
    name: x for name, x in get_type_hints(TrainConfig).items() if name not in _COMMAND_LINE
}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number"}
_TYPE_NAMES |= {str: "text in quotes", Path: "a path in quotes"}


def _in_words(kind: Any) -> str:
    """A type as an error message names it."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(_in_words(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return "one of " * (len(parts) > 1) + ", ".join(f'"{part}"' for part in parts)
    return f"a list, each item {_in_words(parts[0])}" if origin is tuple else _TYPE_NAMES[kind]


def _one_value(kind: Any) -> Any:
    """The annotation of a setting under [settings], where a tuple is a list and a path is text."""

    def from_toml(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(from_toml, value))
        if isinstance(value, str) and Path in get_args(kind):
            return Path(value)
        is_nan = isinstance(value, float) and math.isnan(value)
        return ... if is_nan else value  # No setting's type accepts an ellipsis.

    remedy = otherwise(f", but must be {_in_words(kind)}")
    return Annotated[kind, BeforeValidator(from_toml), remedy]


def _list_of_values(kind: Any) -> Any:
    """The annotation of a setting under [grid]."""

    def require_list(values: Any) -> Any:
        if not isinstance(values, list):
            raise ValueError("is not a list; make it one, or move it to [settings].")
        return values

    return Annotated[GenericAlias(list, _one_value(kind)), BeforeValidator(require_list)]


class _Table(Section):
    misplaced = {"seeds": "it belongs above the first table."} | {
        name: f"give it on the command line, as --{name.replace('_', '-')}."
        for name in _COMMAND_LINE
    }


def _table_of(annotation: Callable[[Any], Any]) -> Any:
    """The schema of a table that may have any of a training run's settings."""
    fields: Any = {name: (annotation(kind), None) for name, kind in _SETTINGS.items()}
    return create_model("Table", __base__=_Table, **fields)


_Settings: Any = _table_of(_one_value)
_Grid: Any = _table_of(_list_of_values)
_Seeds = Annotated[int | list[int], otherwise(", but must be a whole number or a list of them")]


class _Plot(Section):
    x: str | None = None
    metrics: Annotated[list[str], otherwise(", but must be a list of names")] | None = None


class _File(Section):
    misplaced = _Table.misplaced | dict.fromkeys(
        _SETTINGS.keys() - {SEED}, "it belongs under [settings] or [grid]."
    )

    seeds: _Seeds | None = None
    settings: _Settings
    grid: list[_Grid]
    plot: _Plot = _Plot()


@dataclass(frozen=True)
class SweepFile:
    """The arguments of `sweep` that a file gives, and the user's `modules` that it names."""

    grids: list[dict[str, list[Any]]]
    fixed: dict[str, Any]
    seeds: int | list[int] | None
    x: str | None
    metrics: list[str] | None
    cells: list[dict[str, Any]]
    modules: tuple[ModuleType, ...]


def read_sweep(path: Path, *, local: bool = True) -> SweepFile:
    """Read and check a file. Its paths start from its own folder.

    `local` says that the cells are to run on this machine, which must then have their extras.
    """
    document = read_toml(path, MAX_BYTES)
    with about(f"{path}: "):
        grids = document.get("grid", {})
        grids = list(map(_underscored, grids if isinstance(grids, list) else [grids]))
        settings = _underscored(document.get("settings", {}))
        file = validated(_File, document | {"settings": settings, "grid": grids})
        fixed = _values(file.settings, settings, path.parent)
        grids = [_values(*pair, path.parent) for pair in zip(file.grid, grids, strict=True)]
        if file.seeds is None and not any(grids):
            raise InputError("There is nothing to vary; add a [grid], or seeds = 5, say.")
        cells = expand(grids, fixed, file.seeds)
        modules = check_cells(cells, [name for grid in grids for name in grid], local=local)
    x = file.plot.x and file.plot.x.replace("-", "_")
    return SweepFile(grids, fixed, file.seeds, x, file.plot.metrics, cells, modules)


def _underscored(table: Any) -> Any:
    """A table with the hyphens in its keys as underscores."""
    if not isinstance(table, dict):
        return table
    names = [key.replace("-", "_") for key in table]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"A table has {twice[0]} twice; keep one.")
    return dict(zip(names, table.values(), strict=True))


def _values(checked: _Table, written: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A table's checked values in the order in which they were written, which orders the cells."""
    return {name: _located(name, getattr(checked, name), folder) for name in written}


def _located(name: str, value: Any, folder: Path) -> Any:
    """A setting's value or a grid's list of them, as a path from `folder` if it names a file."""
    if isinstance(value, list):
        return [_located(name, item, folder) for item in value]
    if name in NAME_OR_FILE and is_pattern(folder / value):
        raise InputError(
            f"{name} is {value!r}, but a sweep sends its workers only files that it can name. Run "
            "train.py for a file for each task."
        )
    if name in ("features", "expert") and is_code(value):
        return str(value)
    if name == "env":
        is_file = value.lower().endswith((".toml", ".npz")) or (folder / value).is_file()
    elif name in NAME_OR_FILE:
        is_file = value not in READY_FEATURES and Path(value).suffix
    else:
        is_file = isinstance(value, Path)
    if not is_file:
        return value
    path = folder / os.path.expanduser(value)
    if not path.exists():
        raise InputError(
            f"{name} is {str(value)!r}, but there is no {path}. Paths start at this file."
        )
    return path
