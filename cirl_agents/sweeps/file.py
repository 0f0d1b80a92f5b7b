"""The TOML file of `cirl sweep`, checked in full before anything runs."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, create_model

from cirl_agents.runs.inputs import load_model, with_budgets
from cirl_agents.runs.methods import make_regularizer, regularizer_name
from cirl_agents.runs.settings import (
    DEFAULT_ENV,
    READY_FEATURES,
    TrainConfig,
    as_flag,
    parse_env_options,
)
from cirl_agents.sweeps.grid import expand
from cirl_agents.sweeps.solvers import check_solver, warn_of_unlike_problems
from cirl_agents.sweeps.tables import describe
from cirl_agents.sweeps.training import as_config
from cirl_envs import CMDP
from cirl_envs.errors import InputError, about, reworded
from cirl_envs.schemas import Section, otherwise, read_toml, validated

MAX_BYTES = 2**20

_FLAGS = ("out", "workers", "scheduler", "wandb", "wandb_project", "wandb_group")
_KINDS = {name: kind for name, kind in get_type_hints(TrainConfig).items() if name not in _FLAGS}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_WORDS[Path] = "a path in quotes"
_MISPLACED = {
    name: f"give it on the command line, as --{name.replace('_', '-')}." for name in _FLAGS
}
_MISPLACED["seeds"] = "it belongs above the first table."


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(_in_words(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return "one of " * (len(parts) > 1) + ", ".join(f'"{part}"' for part in parts)
    return f"a list, each item {_in_words(parts[0])}" if origin is tuple else _WORDS[kind]


def _in_toml(kind: Any) -> Any:
    """A flag's type, for a value as TOML has it: a list for a tuple, and text for a path."""

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(converted, value))
        if isinstance(value, str) and Path in get_args(kind):
            return Path(value)
        return value if value == value else ...  # NaN differs from itself, and is of no type.

    return Annotated[
        kind, BeforeValidator(converted), otherwise(f", but must be {_in_words(kind)}")
    ]


def _listed(values: Any) -> Any:
    if not isinstance(values, list):
        raise ValueError("is not a list; make it one, or move it to [settings].")
    return values


class _Flags(Section):
    misplaced = _MISPLACED


_ONE: Any = {name: (_in_toml(kind), None) for name, kind in _KINDS.items()}
_MANY: Any = {k: (Annotated[list[x], BeforeValidator(_listed)], None) for k, (x, _) in _ONE.items()}  # type: ignore[valid-type]
_Settings: Any = create_model("_Settings", __base__=_Flags, **_ONE)
_Grid: Any = create_model("_Grid", __base__=_Flags, **_MANY)


class _Plot(Section):
    x: str | None = None
    metrics: Annotated[list[str], otherwise(", but must be a list of names")] | None = None


class _File(Section):
    misplaced = (
        dict.fromkeys(_KINDS.keys() - {"seed"}, "it belongs under [settings] or [grid].")
        | _MISPLACED
    )

    seeds: (
        Annotated[int | list[int], otherwise(", but must be a whole number or a list of them")]
        | None
    ) = None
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
        # The keys are taken from the document, since their order is that of the cells.
        fixed = {
            name: _located(name, getattr(file.settings, name), path.parent) for name in settings
        }
        grids = [
            {name: [_located(name, x, path.parent) for x in getattr(grid, name)] for name in names}
            for grid, names in zip(file.grid, grids, strict=True)
        ]
        if file.seeds is None and not any(grids):
            raise InputError("There is nothing to vary; add a [grid], or seeds = 5, say.")
        cells = expand(grids, fixed, file.seeds)
        modules = _check(cells, [name for grid in grids for name in grid], local)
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


def _located(name: str, value: Any, folder: Path) -> Any:
    """A setting's value, as a path from `folder` if it names a file."""
    is_file = (
        isinstance(value, Path)
        or (name == "features" and value not in READY_FEATURES and Path(value).suffix)
        or (
            name == "env"
            and (value.lower().endswith((".toml", ".npz")) or (folder / value).is_file())
        )
    )
    if not is_file:
        return value
    path = folder / os.path.expanduser(value)
    if not path.exists():
        raise InputError(
            f"{name} is {str(value)!r}, but there is no {path}. Paths start at this file."
        )
    return path


def _check(cells: list[dict[str, Any]], varied: list[str], local: bool) -> tuple[ModuleType, ...]:
    """Refuse a cell that `train` would refuse at once, and import the modules that cells name."""
    modules: dict[str, ModuleType] = {}
    discounts: dict[tuple[object, ...], float] = {}  # Of the models that have been checked.
    configs = []
    for cell in cells:
        try:
            configs.append(config := as_config(cell))
            discount = config.discount
            if ":" not in config.regularizer:
                make_regularizer(regularizer_name(config))  # It refuses an unknown name.
            for setting in ("regularizer", "env"):
                if isinstance(text := cell.get(setting), str) and ":" in text:
                    name = text.partition(":")[0]
                    modules[name] = _import(name)
            if config.env is not None or config.demos is None:
                env = config.env or DEFAULT_ENV
                key = (env, config.env_options, config.budgets is None, len(config.budgets or ()))
                if key not in discounts:
                    discounts[key] = _checked_model(env, config).discount
                discount = discounts[key] if discount is None else discount
                if not 0 <= discount < 1:
                    raise InputError(f"discount is {discount}, but must be at least 0 and below 1.")
            check_solver(config, discount, local=local)
        except ValueError as error:
            where = describe(cell, dict.fromkeys(varied))
            raise InputError(
                f"In the cell {where}: " * bool(where) + reworded(error, as_flag)
            ) from None
    warn_of_unlike_problems(configs)
    return tuple(modules[name] for name in sorted(modules))


def _checked_model(env: str, config: TrainConfig) -> CMDP:
    for value in parse_env_options(config.env_options).values():
        if isinstance(value, str) and os.path.isfile(value):
            raise InputError(f"A file in env_options is not sent to workers; give env = {value!r}.")
    return with_budgets(load_model(env, config.env_options), config.budgets)


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} cannot be imported: {error}. Put it beside this file.") from None
