"""The TOML file of `cirl sweep`, checked in full before anything runs."""

import difflib
import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from cirl_agents.runs.inputs import load_model, with_budgets
from cirl_agents.runs.regularizers import REGULARIZERS
from cirl_agents.runs.settings import DEFAULT_ENV, READY_FEATURES, TrainConfig, parse_env_options
from cirl_agents.sweeps.grid import expand
from cirl_agents.sweeps.solvers import check_solver, unlike_regularizers
from cirl_agents.sweeps.tables import describe
from cirl_agents.sweeps.training import as_config
from cirl_agents.warning import warn
from cirl_envs import CMDP

MAX_BYTES = 2**20

_FLAGS = ("out", "workers", "scheduler", "wandb", "wandb_project", "wandb_group")
_KINDS = {name: kind for name, kind in get_type_hints(TrainConfig).items() if name not in _FLAGS}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_WORDS[Path] = "a path in quotes"


@dataclass(frozen=True, kw_only=True)
class SweepFile:
    """The arguments of `sweep` that a file gives, and the user's `modules` that it names."""

    grids: list[dict[str, list[Any]]]
    fixed: dict[str, Any]
    seeds: int | list[int] | None
    x: str | None
    metrics: tuple[str, ...] | None
    cells: list[dict[str, Any]]
    modules: tuple[ModuleType, ...]


def read_sweep(path: Path, *, local: bool = True) -> SweepFile:
    """Read and check a file. Its paths start from its own folder.

    `local` says that the cells are to run on this machine, which must then have their extras.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than a sweep file's limit of {MAX_BYTES:,} bytes.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    try:
        return _interpret(document, path.parent, local)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _interpret(document: dict[str, Any], folder: Path, local: bool) -> SweepFile:
    top = _table(document, "The top level", ("seeds", "settings", "grid", "plot"))
    settings = _table(top.get("settings", {}), "[settings]", _KINDS)
    fixed = {name: _setting(name, value, folder, "[settings]") for name, value in settings.items()}
    given, grids = top.get("grid", {}), []
    for part in given if isinstance(given, list) else [given]:
        grid = _table(part, "[grid]", _KINDS)
        for name, values in grid.items():
            if not isinstance(values, list):
                raise ValueError(
                    f"[grid] {name} is not a list; make it one, or move it to [settings]."
                )
            grid[name] = [_setting(name, value, folder, "A value of [grid]") for value in values]
        grids.append(grid)
    seeds = top.get("seeds")
    if seeds is not None:
        _convert(seeds, int | tuple[int, ...], "seeds")
    elif not any(grids):
        raise ValueError("There is nothing to vary; add a [grid], or seeds = 5, say.")
    plot = _table(top.get("plot", {}), "[plot]", ("x", "metrics"))
    x = _convert(plot["x"], str, "[plot] x").replace("-", "_") if "x" in plot else None
    metrics = _convert(plot.get("metrics", []), tuple[str, ...], "[plot] metrics")
    cells = expand(grids, fixed, seeds)
    modules = _check(cells, [name for grid in grids for name in grid], local)
    return SweepFile(
        grids=grids, fixed=fixed, seeds=seeds, x=x, metrics=metrics, cells=cells, modules=modules
    )


def _table(given: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    """`given`, with hyphens in its keys as underscores."""
    if not isinstance(given, dict):
        raise ValueError(f"{where} must be a table, with its name in brackets on a line above it.")
    table: dict[str, Any] = {}
    for key, value in given.items():
        if (name := key.replace("-", "_")) in table:
            raise ValueError(f"{where} has {name} twice; keep one.")
        if name not in known:
            raise ValueError(f"{where} has the unknown key {key!r}. {_remedy(name, known)}")
        table[name] = value
    return table


def _remedy(name: str, known: Collection[str]) -> str:
    if name in _FLAGS:
        return f"Give it on the command line, as --{name.replace('_', '-')}."
    if name == "seeds":
        return "It belongs above the first table."
    if name in _KINDS and name != "seed":
        return "It belongs under [settings] or [grid]."
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."


def _setting(name: str, given: Any, folder: Path, where: str) -> Any:
    value = _convert(given, _KINDS[name], f"{where} {name}")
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
        raise ValueError(f"{name} is {given!r}, but there is no {path}. Paths start at this file.")
    return path


def _convert(value: Any, kind: Any, subject: str) -> Any:
    if (converted := _as(value, kind)) is None:
        raise ValueError(f"{subject} is {value!r}, but must be {_in_words(kind)}.")
    return converted


def _as(value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind` has it, or None, which TOML cannot express."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return next((x for part in parts if (x := _as(value, part)) is not None), None)
    if origin is Literal:
        return value if value in parts else None
    if origin is tuple:
        items = [_as(item, parts[0]) for item in value] if isinstance(value, list) else [None]
        return None if None in items else tuple(items)
    fits = type(value) is kind or (type(value), kind) in ((int, float), (str, Path))
    return kind(value) if fits and value == value else None  # NaN differs from itself.


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(_in_words(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return "one of " * (len(parts) > 1) + ", ".join(f'"{part}"' for part in parts)
    return f"a list, each item {_in_words(parts[0])}" if origin is tuple else _WORDS[kind]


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
                _convert(config.regularizer, Literal["auto", "none", *REGULARIZERS], "regularizer")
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
                    raise ValueError(f"discount is {discount}, but must be at least 0 and below 1.")
            check_solver(config, discount, local=local)
        except ValueError as error:
            where = describe(cell, dict.fromkeys(varied))
            raise ValueError(f"In the cell {where}: {error}" if where else str(error)) from None
    if message := unlike_regularizers(configs):
        warn(message)
    return tuple(modules[name] for name in sorted(modules))


def _checked_model(env: str, config: TrainConfig) -> CMDP:
    for value in parse_env_options(config.env_options).values():
        if isinstance(value, str) and os.path.isfile(value):
            raise ValueError(f"A file in env_options is not sent to workers; give env = {value!r}.")
    return with_budgets(load_model(env, config.env_options), config.budgets)


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, SyntaxError, TypeError) as error:
        raise ValueError(f"{name} cannot be imported: {error}. Put it beside this file.") from None
