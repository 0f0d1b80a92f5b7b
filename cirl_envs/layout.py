"""Where a model's states lie on a grid."""

from dataclasses import dataclass

import numpy as np

from cirl_envs.arrays import Bools, Ints, frozen
from cirl_envs.errors import InputError


@dataclass(frozen=True, eq=False)
class Layout:
    """The cells of a grid, for pictures and ready features. State = row × width + column.

    Attributes:
        kinds: (height, width) indices into `symbols`.
        symbols: the map's character for each kind of cell.
        walls: the symbols that are walls.
    """

    kinds: Ints
    symbols: tuple[str, ...]
    walls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        kinds = np.array(self.kinds)
        if kinds.ndim != 2 or kinds.dtype.kind not in "iu":
            raise InputError("layout.kinds must be a (height, width) array of integers.")
        if not all(isinstance(symbol, str) for symbol in (*self.symbols, *self.walls)):
            raise InputError("layout.symbols and layout.walls must hold text.")
        if ((kinds < 0) | (kinds >= len(self.symbols))).any():
            raise InputError(f"layout.kinds must index the {len(self.symbols)} symbols.")
        if unknown := set(self.walls) - set(self.symbols):
            raise InputError(f"layout.walls has {min(unknown)!r}, which is not among the symbols.")
        object.__setattr__(self, "kinds", frozen(kinds))

    @property
    def blocked(self) -> Bools:
        """(height, width): where the walls are."""
        return np.isin(self.symbols, self.walls)[self.kinds]
