"""A grid's model with every other point left out, to see how much a result owes to the grid.

Interpolating on a grid and then on some of its points is the same as doing so on those alone. So
this is the model that `discretize` would build there, and it takes no step of the system.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Floats, Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import masking_quietly
from cirl_envs.grids.lattice import Lattice

_BETWEEN = 0.1  # the share of the states that lie between an axis's points, if it is continuous


@dataclass(frozen=True, eq=False)
class _Thinned(Lattice):
    """Gives weight only to the points that have the `kept` positions along each axis."""

    kept: tuple[Ints, ...]

    def spread(self, points: Floats) -> tuple[Ints, Floats]:
        axes = tuple(axis[kept] for axis, kept in zip(self.axes, self.kept, strict=True))
        corners, weights = Lattice(axes, self.periods).spread(points)
        numbers = np.ravel_multi_index(np.ix_(*self.kept), [*map(len, self.axes)])
        return numbers.ravel()[corners], weights


def thinned(cmdp: CMDP, states: Floats) -> CMDP:
    """The states keep their numbers, and nothing leads to those that are left out.

    An axis stays whole if the real `states` (N, d) keep to its points, as a gear or a count does.
    """
    assert cmdp._grid is not None
    full, kept = cmdp._grid.lattice, []
    for index, axis in enumerate(full.axes):
        shares = Lattice((axis,), full.periods[[index]]).spread(states[:, [index]])[1]
        stride = 2 if (shares.max(axis=1) < 0.99).mean() > _BETWEEN else 1
        kept.append(np.unique(np.r_[0 : len(axis) : stride, len(axis) - 1]))
    lattice = _Thinned(full.axes, full.periods, tuple(kept))
    corners, weights = lattice.spread(full.points)
    entries = weights.ravel(), corners.ravel(), np.arange(full.size + 1) * corners.shape[1]
    blocks = (
        sparse.csr_array(entries, (full.size,) * 2),
        sparse.eye_array(cmdp.n_states - full.size),
    )
    onto = sparse.block_diag(blocks, "csr")
    with masking_quietly():
        model = cmdp.replace(
            transitions=cmdp._given_transitions @ onto, initial=cmdp.initial @ onto
        )
    return model._on_grid(replace(cmdp._grid, lattice=lattice))
