"""The environments that build their own grid."""

import math
import os
import string
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cirl_envs.arrays import frozen, require_count
from cirl_envs.cmdp import CMDP
from cirl_envs.environment import TabularEnv
from cirl_envs.errors import InputError
from cirl_envs.files import load_cmdp
from cirl_envs.gridworld.dynamics import DIRECTIONS, MAX_CELLS, grid_transitions
from cirl_envs.layout import Layout
from cirl_envs.vector import TabularVectorEnv

_RANDOM_FEATURES = 20
_RANDOM_COSTS = 4


class GridworldEnv(TabularEnv):
    """The map in the file `map`. Other options are those of `TabularEnv`."""

    def __init__(self, map: str | os.PathLike[str] | None = None, **options: Any) -> None:
        if not isinstance(map, str | os.PathLike):
            raise InputError("Give the path of a map, as in map='my_map.toml'.")
        cmdp = load_cmdp(map, options.get("discount"), horizon=options.get("horizon"))
        super().__init__(cmdp, **options)


class BundledGridEnv(GridworldEnv):
    """A map that ships with the package, by `name`, so that the spec holds no local path."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(Path(__file__).with_name(f"{name}.toml"), **options)


class RandomGridEnv(TabularEnv):
    """A size × size grid of random terrain. Other options are those of `TabularEnv`.

    Of the 21 terrains, `A` to `T` have a feature each, and `.` pays nothing.

    Attributes:
        features: sparse (S, 20), one column for each terrain that pays.
        weights: (20,), the true weights. The reward per state is `features @ weights`.
    """

    def __init__(self, size: int = 32, map_seed: int = 0, **options: Any) -> None:
        n_states = require_count("size", size, 1, math.isqrt(MAX_CELLS)) ** 2
        rng = np.random.default_rng(require_count("map_seed", map_seed, 0))
        self.weights = frozen(rng.normal(0, 0.1, _RANDOM_FEATURES))
        symbols = (*string.ascii_uppercase[:_RANDOM_FEATURES], ".")
        terrain = rng.integers(len(symbols), size=n_states, dtype=np.int32)
        self.features = sparse.eye_array(len(symbols), _RANDOM_FEATURES, format="csr")[terrain]
        costs = np.zeros((n_states, _RANDOM_COSTS))
        for column in costs.T:
            column[rng.choice(n_states, round(0.05 * n_states), replace=False)] = 1
        layout = Layout(terrain.reshape(size, size), symbols)
        cmdp = CMDP(
            grid_transitions(layout, slip=0.1),
            np.full(n_states, 1 / n_states),
            0.99,
            reward=self.features @ self.weights,
            costs=costs,
            budgets=np.full(_RANDOM_COSTS, 2.0),
            action_names=DIRECTIONS,
            layout=layout,
        )
        super().__init__(cmdp, **options)


class GridworldVectorEnv(TabularVectorEnv):
    """Many of `GridworldEnv`."""

    single_class = GridworldEnv


class BundledGridVectorEnv(TabularVectorEnv):
    """Many of `BundledGridEnv`."""

    single_class = BundledGridEnv


class RandomGridVectorEnv(TabularVectorEnv):
    """Many of `RandomGridEnv`, all on the same map."""

    single_class = RandomGridEnv
