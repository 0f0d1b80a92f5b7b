"""The `cirl/` environment ids."""

import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec

_GRIDS = "cirl_envs.gridworld.environments"
_ENVIRONMENTS: dict[str, tuple[str, dict[str, str]]] = {
    "PaperGrid": (f"{_GRIDS}:BundledGridEnv", {"name": "paper"}),
    "WindyGrid": (f"{_GRIDS}:BundledGridEnv", {"name": "windy"}),
    "CliffGrid": (f"{_GRIDS}:BundledGridEnv", {"name": "cliff"}),
    "RoomsGrid": (f"{_GRIDS}:BundledGridEnv", {"name": "rooms"}),
    "Gridworld": (f"{_GRIDS}:GridworldEnv", {}),
    "RandomGrid": (f"{_GRIDS}:RandomGridEnv", {}),
    "Tabular": ("cirl_envs.environment:TabularEnv", {}),
}


def register_environments() -> None:
    """Make the ids known to `gym.make`."""
    time_limit = WrapperSpec("TimeLimit", "cirl_envs.time_limit:with_time_limit", {})
    for name, (entry_point, kwargs) in _ENVIRONMENTS.items():
        if (env_id := f"cirl/{name}-v0") not in gym.registry:
            gym.register(env_id, entry_point, kwargs=kwargs, additional_wrappers=(time_limit,))
