"""Where a model's states lie on a grid."""

from dataclasses import dataclass

from cirl_envs.arrays import Ints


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
