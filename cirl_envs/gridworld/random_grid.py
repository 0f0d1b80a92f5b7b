"""The benchmark family: square grids of random terrain, at any size."""

import math
import string
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Floats, Sparse, frozen
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.gridworld.dynamics import DIRECTIONS, MAX_CELLS, grid_transitions
from cirl_envs.layout import Layout

_FEATURES = 20
_COSTS = 4


@dataclass(frozen=True, eq=False)
class RandomGrid:
    """A model whose reward per state is `features @ weights`: sparse (S, 20) and (20,)."""

    cmdp: CMDP
    features: Sparse
    weights: Floats


def random_grid(size: int, map_seed: int) -> RandomGrid:
    """A size × size grid of 21 terrains: `A` to `T` have a feature each, and `.` pays nothing."""
    largest = math.isqrt(MAX_CELLS)
    if not isinstance(size, int | np.integer) or not 1 <= size <= largest:
        raise InputError(f"size is {size!r}; give a whole number from 1 to {largest:,}.")
    if not isinstance(map_seed, int | np.integer) or map_seed < 0:
        raise InputError(f"map_seed is {map_seed!r}; give a whole number, 0 or more.")
    rng = np.random.default_rng(map_seed)
    n_states = int(size) ** 2
    weights = rng.normal(0, 0.1, _FEATURES)
    terrain = rng.integers(_FEATURES + 1, size=n_states, dtype=np.int32)
    costs = np.zeros((n_states, _COSTS))
    for column in costs.T:
        column[rng.choice(n_states, round(0.05 * n_states), replace=False)] = 1
    features = sparse.eye_array(_FEATURES + 1, _FEATURES, format="csr")[terrain]
    layout = Layout(terrain.reshape(size, size), (*string.ascii_uppercase[:_FEATURES], "."))
    cmdp = CMDP(
        grid_transitions(layout, slip=0.1),
        np.full(n_states, 1 / n_states),
        0.99,
        reward=features @ weights,
        costs=costs,
        budgets=np.full(_COSTS, 2.0),
        action_names=DIRECTIONS,
        layout=layout,
    )
    return RandomGrid(cmdp, features, frozen(weights))
