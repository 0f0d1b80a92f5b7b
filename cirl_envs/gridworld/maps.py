"""The TOML map format."""

import math
import os
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, FiniteFloat, field_validator, model_validator

from cirl_envs.arrays import Ints, require_discount
from cirl_envs.cmdp import CMDP, MAX_CONSTRAINTS, MAX_HORIZON
from cirl_envs.errors import InputError, ModelWarning, about
from cirl_envs.gridworld.dynamics import DIRECTIONS, MAX_CELLS, grid_transitions
from cirl_envs.layout import Layout
from cirl_envs.schemas import Section, otherwise, read_toml, validated

MAX_MAP_BYTES = 32 * 2**20
MAX_COST_ENTRIES = 100_000_000

_WIND_ROUNDING = 1e-12  # chances that sum to one on paper may exceed it in floating point
_ROWS_ADVICE = 'must be rows of symbols between """ and """, one row to a line'
_Number = Annotated[FiniteFloat, otherwise("; give a finite number", unquoted=True)]
_Budget = Annotated[float, Field(gt=-math.inf), otherwise("; give a number or inf", unquoted=True)]
_Chance = Annotated[
    float, Field(ge=0, le=1), otherwise("; give a probability, from 0 to 1", unquoted=True)
]
_Horizon = Annotated[
    int,
    Field(ge=1, le=MAX_HORIZON),
    otherwise(f"; give a whole number of steps, from 1 to {MAX_HORIZON:,}", unquoted=True),
]
_Flag = Annotated[bool, otherwise("; write true or false", unquoted=True)]


class _Wind(Section):
    example = "{ up = 0.3 }"

    up: _Chance = 0.0
    down: _Chance = 0.0
    left: _Chance = 0.0
    right: _Chance = 0.0


class _Cell(Section):
    start: _Flag = False
    wall: _Flag = False
    absorbing: _Flag = False
    terminal: _Flag = False
    reward: _Number | None = None
    costs: dict[str, _Number] = Field({})
    wind: _Wind = _Wind()

    @property
    def gusts(self) -> list[float]:
        return [getattr(self.wind, way) for way in DIRECTIONS]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        stated = {key for key, value in self.model_dump(exclude_unset=True).items() if value}
        clashes = {"wall": stated, "terminal": {"absorbing", "wind"}, "absorbing": {"wind"}}
        for flag, excluded in clashes.items():
            if flag in stated and (clash := (stated & excluded) - {flag}):
                raise ValueError(f"cannot have both {flag} and {min(clash)}; remove one.")
        if sum(self.gusts) > 1 + _WIND_ROUNDING:
            raise ValueError(f"wind sums to {sum(self.gusts):g}; keep its total at most 1.")
        return self


class _Map(Section):
    cells: dict[str, _Cell] = Field({})
    budgets: dict[str, _Budget] = Field({})
    discount: _Number = Field(examples=["discount = 0.95"])
    horizon: _Horizon | None = None
    slip: _Chance = 0.0
    map: Annotated[str, otherwise(f", but {_ROWS_ADVICE}")]

    @field_validator("cells", mode="before")
    @classmethod
    def _symbols(cls, cells: Any) -> Any:
        for symbol in cells if isinstance(cells, dict) else ():
            if symbol in cls.model_fields:
                raise ValueError(f"holds {symbol}; move it above the first [table].")
            if len(symbol) != 1 or (symbol.isspace() and symbol != " "):
                raise ValueError(f"has {symbol!r}; name it by one character, visible or a space.")
        return cells


def read_map(path: str | os.PathLike[str], **changes: Any) -> CMDP:
    """The model that a TOML map describes. A mistake raises `InputError` with its place.

    `changes` are those of `CMDP.replace`. A map at discount 1 may be valid only with them.
    """
    document = read_toml(path, MAX_MAP_BYTES)
    with about(f"{path}: "):
        grid = validated(_Map, document)
        own = {"discount": require_discount(grid.discount), "horizon": grid.horizon}
        return _model(grid).replace(**own | changes)


def _model(grid: _Map) -> CMDP:
    """The map but for its discount and horizon."""
    cells, budgets = grid.cells, grid.budgets
    if len(budgets) > MAX_CONSTRAINTS:
        raise InputError(f"[budgets] has more than the limit of {MAX_CONSTRAINTS:,} constraints.")
    rows = _rows(grid.map, spaces_count=" " in cells)
    if max(len(rows) * len(rows[0]), len(cells)) * len(budgets) > MAX_COST_ENTRIES:
        raise InputError(f"cells × budgets is above the limit of {MAX_COST_ENTRIES:,}.")
    for symbol, cell in cells.items():
        if unknown := cell.costs.keys() - budgets.keys():
            raise InputError(
                f"[cells] {symbol!r} has the cost {min(unknown)!r}, which [budgets] lacks; give it "
                "a budget there (inf for no limit)."
            )
    if unused := budgets.keys() - {name for cell in cells.values() for name in cell.costs}:
        raise InputError(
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
        raise InputError("the map has no start cell; give one of its symbols `start = true`.")
    rewards = [cell.reward for cell in cells.values()]
    stated = any(reward is not None for reward in rewards)
    costs = [[cell.costs.get(name, 0.0) for name in budgets] for cell in cells.values()]
    return CMDP(
        grid_transitions(layout, grid.slip, wind=by_kind("gusts"), absorbing=by_kind("absorbing")),
        start / start.sum(),
        discount=0.0,
        reward=np.array([reward or 0.0 for reward in rewards])[kinds] if stated else None,
        costs=np.array(costs)[kinds],
        budgets=list(budgets.values()),
        terminal=by_kind("terminal")[kinds],
        constraint_names=list(budgets),
        action_names=DIRECTIONS,
        layout=layout,
    )


def _rows(text: str, *, spaces_count: bool) -> list[str]:
    """The map's rows. Blank lines and the space around a row are dropped, unless `spaces_count`."""
    if not text.strip():
        raise InputError(f"map {_ROWS_ADVICE}.")
    rows = [row for line in text.split("\n") if (row := line.strip())]
    if spaces_count and " " in text:
        rows = text.removesuffix("\n").split("\n")
    if (size := sum(map(len, rows))) > MAX_CELLS:
        raise InputError(f"the map has {size:,} cells; the limit is {MAX_CELLS:,}.")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise InputError(
                f"map row {index} has {len(row)} cells, but row 0 has {len(rows[0])} (rows count "
                "from 0); make the rows equally long."
                + " A space is a cell here, also at either end of a row."
                * spaces_count
            )
    if any(all(row[end] == " " for row in rows) for end in (0, -1)):
        ModelWarning._issue(
            "Every row of the map begins with a space, or every row ends with one, and these "
            "count as cells. Remove them if they are only a margin."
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
        if symbol.isspace():
            remedy = "leave no space between cells" + f", or {remedy}" * (symbol == " ")
        raise InputError(
            f"map row {row}, column {column} (counting from 0) has the symbol {symbol!r}, which "
            f"[cells] lacks; {remedy}."
        )
    return kinds
