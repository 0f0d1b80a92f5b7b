"""The TOML map format."""

import difflib
import math
import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cirl_envs.arrays import Ints
from cirl_envs.cmdp import CMDP, MAX_CONSTRAINTS
from cirl_envs.gridworld.dynamics import DIRECTIONS, MAX_CELLS, grid_transitions
from cirl_envs.layout import Layout

MAX_MAP_BYTES = 32 * 2**20
MAX_COST_ENTRIES = 100_000_000

_KEYS = ("discount", "slip", "map", "cells", "budgets")
_FLAGS = ("start", "wall", "absorbing", "terminal")
_CELL_KEYS = (*_FLAGS, "reward", "costs", "wind")


@dataclass(frozen=True)
class _Cell:
    """One entry of [cells]. Costs are in the order of the budgets, wind in that of the actions."""

    start: bool
    wall: bool
    absorbing: bool
    terminal: bool
    reward: float | None
    costs: list[float]
    wind: list[float]


def read_map(path: str | os.PathLike[str]) -> CMDP:
    """The model that a TOML map describes. A mistake raises ValueError with its place."""
    if Path(path).stat().st_size > MAX_MAP_BYTES:
        raise ValueError(f"{path} is larger than a map's limit of {MAX_MAP_BYTES:,} bytes.")
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    try:
        return _model(document)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _model(document: dict[str, Any]) -> CMDP:
    _table("the top level", document, _KEYS)
    budgets = _table("[budgets]", document.get("budgets", {}))
    entries = _table("[cells]", document.get("cells", {}))
    for key, example in (("discount", "0.99"), ("map", '"""..."""')):
        if key not in document:
            raise ValueError(f"{key} is missing; put `{key} = {example}` above the first [table].")
    if len(budgets) > MAX_CONSTRAINTS:
        raise ValueError(f"[budgets] has more than the limit of {MAX_CONSTRAINTS:,} constraints.")
    rows = _rows(document["map"])
    if max(len(rows) * len(rows[0]), len(entries)) * len(budgets) > MAX_COST_ENTRIES:
        raise ValueError(f"cells × budgets is above the limit of {MAX_COST_ENTRIES:,}.")
    slip = _probability("slip", document.get("slip", 0))
    cells = {symbol: _cell(symbol, entry, budgets) for symbol, entry in entries.items()}
    charged = {name for entry in entries.values() for name in entry.get("costs", ())}
    if unused := budgets.keys() - charged:
        raise ValueError(
            f"[budgets] has {min(unused)!r}, but no cell has that cost; add it to a cell's "
            "`costs`, or remove the budget."
        )

    walls = tuple(symbol for symbol, cell in cells.items() if cell.wall)
    layout = Layout(_kinds(rows, tuple(cells)), tuple(cells), walls)
    kinds = layout.kinds.ravel()

    def by_kind(field: str) -> Any:
        return np.array([getattr(cell, field) for cell in cells.values()])

    start = by_kind("start")[kinds]
    if not start.any():
        raise ValueError("the map has no start cell; give one of its symbols `start = true`.")
    rewards = [cell.reward for cell in cells.values()]
    stated = any(reward is not None for reward in rewards)
    return CMDP(
        grid_transitions(layout, slip, wind=by_kind("wind"), absorbing=by_kind("absorbing")),
        start / start.sum(),
        _number("discount", document["discount"]),
        reward=np.array([reward or 0.0 for reward in rewards])[kinds] if stated else None,
        costs=by_kind("costs")[kinds],
        budgets=[_number(f"[budgets] {name}", budgets[name], infinite=True) for name in budgets],
        terminal=by_kind("terminal")[kinds],
        constraint_names=list(budgets),
        action_names=DIRECTIONS,
        layout=layout,
    )


def _rows(text: Any) -> list[str]:
    """The map's rows, without blank lines and the space around each row."""
    if not isinstance(text, str) or not text.strip():
        raise ValueError('map must be rows of symbols between """ and """, one row to a line.')
    rows = [row for line in text.split("\n") if (row := line.strip())]
    if (size := sum(map(len, rows))) > MAX_CELLS:
        raise ValueError(f"the map has {size:,} cells; the limit is {MAX_CELLS:,}.")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"map row {index} has {len(row)} cells, but row 0 has {len(rows[0])} (rows count "
                "from 0); make the rows equally long."
            )
    return rows


def _kinds(rows: list[str], symbols: tuple[str, ...]) -> Ints:
    codes = np.frombuffer("".join(rows).encode("utf-32-le"), "<u4").reshape(len(rows), -1)
    lookup = np.full(max([int(codes.max()), *map(ord, symbols)]) + 1, -1, np.int32)
    lookup[[ord(symbol) for symbol in symbols]] = np.arange(len(symbols))
    kinds: Ints = lookup[codes]
    if (kinds < 0).any():
        row, column = divmod(int(kinds.argmin()), kinds.shape[1])
        symbol = rows[row][column]
        remedy = f"add `{symbol!r} = {{}}` there for a plain cell"
        raise ValueError(
            f"map row {row}, column {column} (counting from 0) has the symbol {symbol!r}, which "
            f"[cells] lacks; {'leave no space between cells' if symbol.isspace() else remedy}."
        )
    return kinds


def _cell(symbol: str, entry: Any, budgets: Collection[str]) -> _Cell:
    place = f"[cells] {symbol!r}"
    if symbol in _KEYS:
        raise ValueError(f"{symbol} stands under [cells]; move it above the first [table].")
    if len(symbol) != 1 or symbol.isspace():
        raise ValueError(f"{place} must be named by one character, other than a space.")
    _table(place, entry, _CELL_KEYS)
    flags = {flag: entry.get(flag, False) for flag in _FLAGS}
    for flag, value in flags.items():
        if not isinstance(value, bool):
            raise ValueError(f"{place} {flag} is {value!r}; write true or false, without quotes.")
    stated = {key for key, value in entry.items() if value}
    for flag, excluded in (
        ("wall", stated - {"wall"}),
        ("terminal", {"absorbing", "wind"}),
        ("absorbing", {"wind"}),
    ):
        if flag in stated and (clash := stated & excluded):
            raise ValueError(f"{place} cannot have both {flag} and {min(clash)}; remove one.")

    costs = _table(f"{place} costs", entry.get("costs", {}), example="{ hazard = 1.0 }")
    if unknown := costs.keys() - set(budgets):
        raise ValueError(
            f"{place} has the cost {min(unknown)!r}, which [budgets] lacks; give it a budget "
            "there (inf for no limit)."
        )
    gusts = _table(f"{place} wind", entry.get("wind", {}), DIRECTIONS, example="{ up = 0.3 }")
    wind = [_probability(f"{place} wind.{way}", gusts.get(way, 0)) for way in DIRECTIONS]
    if sum(wind) > 1 + 1e-12:
        raise ValueError(f"{place} wind sums to {sum(wind):g}; keep its total at most 1.")
    return _Cell(
        **flags,
        reward=_number(f"{place} reward", entry["reward"]) if "reward" in entry else None,
        costs=[_number(f"{place} costs.{name}", costs.get(name, 0)) for name in budgets],
        wind=wind,
    )


def _table(
    place: str, value: Any, keys: Collection[str] | None = None, example: str = "{ key = value }"
) -> dict[str, Any]:
    """`value` as a table, with no key outside `keys` if they are given."""
    if not isinstance(value, dict):
        raise ValueError(f"{place} is {value!r}, but must be a table such as {example}.")
    if keys is not None and (unknown := value.keys() - set(keys)):
        close = difflib.get_close_matches(min(unknown).lower(), list(keys), n=1)
        remedy = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(keys)}."
        raise ValueError(f"{place} has the unknown key {min(unknown)!r}; {remedy}")
    return value


def _number(place: str, value: Any, *, infinite: bool = False) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{place} is {value!r}; give a number, without quotes.")
    if not (abs(value) < 1e308 or (infinite and value == math.inf)):
        raise ValueError(f"{place} is {str(value).replace('nan', 'NaN')}; give a finite number.")
    return float(value)


def _probability(place: str, value: Any) -> float:
    number = _number(place, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{place} is {value}; give a probability, from 0 to 1.")
    return number
