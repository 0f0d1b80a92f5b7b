"""The environments that build their own grid."""

import os
from pathlib import Path
from typing import Any

from cirl_envs.environment import TabularEnv
from cirl_envs.errors import InputError
from cirl_envs.files import load_cmdp
from cirl_envs.gridworld.random_grid import random_grid
from cirl_envs.vector import TabularVectorEnv


class GridworldEnv(TabularEnv):
    """The map in the file `map`. Other options are those of `TabularEnv`."""

    def __init__(self, map: str | os.PathLike[str] | None = None, **options: Any) -> None:
        if not isinstance(map, str | os.PathLike):
            raise InputError("Give the path of a map, as in map='my_map.toml'.")
        super().__init__(load_cmdp(map), **options)


class BundledGridEnv(GridworldEnv):
    """A map that ships with the package, by `name`, so that the spec holds no local path."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(Path(__file__).with_name(f"{name}.toml"), **options)


class RandomGridEnv(TabularEnv):
    """A size × size grid of random terrain. Other options are those of `TabularEnv`.

    Attributes:
        features: sparse (S, 20), one column for each terrain that pays.
        weights: (20,), the true weights.
    """

    def __init__(self, size: int = 32, map_seed: int = 0, **options: Any) -> None:
        grid = random_grid(size, map_seed)
        super().__init__(grid.cmdp, **options)
        self.features = grid.features
        self.weights = grid.weights


class GridworldVectorEnv(TabularVectorEnv):
    """Many of `GridworldEnv`."""

    single_class = GridworldEnv


class BundledGridVectorEnv(TabularVectorEnv):
    """Many of `BundledGridEnv`."""

    single_class = BundledGridEnv


class RandomGridVectorEnv(TabularVectorEnv):
    """Many of `RandomGridEnv`, all on the same map."""

    single_class = RandomGridEnv
