"""The `cirl/` environment ids."""

import sys
from typing import Any

import gymnasium as gym

from cirl_envs.continuous.pendulum import PendulumEnv, PendulumVectorEnv
from cirl_envs.continuous.point import PointHazardsEnv, PointHazardsVectorEnv
from cirl_envs.environment import TabularEnv
from cirl_envs.gridworld import environments as grids
from cirl_envs.time_limit import with_time_limit
from cirl_envs.vector import TabularVectorEnv


class _EntryPoint:
    """Makes an environment with its default time limit, unless it is to get one.

    A registered limit could not follow the discount, and `gym.make_vec` refuses a spec that has
    a wrapper. `gym.make` does not pass its own limit on, so that is read from its arguments.
    """

    def __init__(self, kind: type[gym.Env[Any, Any]]) -> None:
        self._kind, self.metadata = kind, kind.metadata

    def __call__(self, **options: Any) -> gym.Env[Any, Any]:
        asked, env = sys._getframe(1).f_locals, self._kind(**options)
        limit = asked.get("max_episode_steps") or getattr(
            asked.get("id"), "max_episode_steps", None
        )
        return with_time_limit(env) if limit in (None, -1) else env


bundled, gridworld = _EntryPoint(grids.BundledGridEnv), _EntryPoint(grids.GridworldEnv)
random_grid, tabular = _EntryPoint(grids.RandomGridEnv), _EntryPoint(TabularEnv)
point_hazards, pendulum = _EntryPoint(PointHazardsEnv), _EntryPoint(PendulumEnv)


def register_environments() -> None:
    """Make the ids known to `gym.make` and `gym.make_vec`."""
    kinds: dict[str, tuple[str, type, dict[str, str]]] = {
        "Gridworld": ("gridworld", grids.GridworldVectorEnv, {}),
        "RandomGrid": ("random_grid", grids.RandomGridVectorEnv, {}),
        "Tabular": ("tabular", TabularVectorEnv, {}),
        "PointHazards": ("point_hazards", PointHazardsVectorEnv, {}),
        "Pendulum": ("pendulum", PendulumVectorEnv, {}),
    }
    for name in ("paper", "windy", "cliff", "rooms"):
        kinds[f"{name.title()}Grid"] = ("bundled", grids.BundledGridVectorEnv, {"name": name})
    for name, (single, vector, kwargs) in kinds.items():
        if (env_id := f"cirl/{name}-v0") not in gym.registry:
            many = f"{vector.__module__}:{vector.__name__}"
            gym.register(env_id, f"{__name__}:{single}", kwargs=kwargs, vector_entry_point=many)
