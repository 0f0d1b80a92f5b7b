"""How an agent moves on a grid.

The wind of the cell takes the agent its way with the wind's probability. Failing that, with
probability `slip` the direction is drawn from all four; otherwise it is the one chosen. A move into
a wall or off the grid stays put.
"""

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Bools, Floats, Sparse
from cirl_envs.layout import Layout

DIRECTIONS = ("up", "down", "left", "right")
MAX_CELLS = 4_000_000

_BY_TARGET = [0, 2, 3, 1]  # up, left, right, down: the order of the states that they lead to


def grid_transitions(
    layout: Layout, slip: float, *, wind: Floats | None = None, absorbing: Bools | None = None
) -> Sparse:
    """CSR transitions (S*4, S), from `wind` (kinds, 4) and `absorbing` (kinds,) by kind of cell.

    A row may name a state twice, which `CMDP` sums. A wall keeps its state, and is never entered.
    """
    kinds, blocked = layout.kinds.ravel(), layout.blocked.ravel()
    states = np.arange(kinds.size, dtype=np.int32)
    around = np.pad(states.reshape(layout.kinds.shape), 1, mode="edge")
    sides = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    targets = np.stack([sides[side].ravel() for side in _BY_TARGET], axis=1)
    kept = blocked if absorbing is None else blocked | absorbing[kinds]
    targets = np.where(blocked[targets] | kept[:, None], states[:, None], targets)

    wind = np.zeros((len(layout.symbols), 4)) if wind is None else wind
    calm = np.maximum(1 - wind.sum(axis=1), 0)
    chances = wind[:, None] + calm[:, None, None] * (slip / 4 + (1 - slip) * np.eye(4))
    data = np.ascontiguousarray(chances[..., _BY_TARGET])[kinds].ravel()
    indices = np.repeat(targets, 4, axis=0).ravel()
    indptr = np.arange(0, len(data) + 1, 4, dtype=np.int32)
    return sparse.csr_array((data, indices, indptr), shape=(4 * kinds.size, kinds.size))
