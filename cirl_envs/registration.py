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


class _SingleOnly(tuple[WrapperSpec, ...]):
    """Wrappers for each single environment, whose job the vector environment does itself.

    Only an additional wrapper can see whether the caller of `gym.make` set a time limit. But
    `gym.make_vec` refuses a vector entry point if it counts any, for fear of dropping them, and a
    spec has no way to say that none is dropped. So these are there to iterate, and count as none.
    """

    def __len__(self) -> int:
        return 0


def register_environments() -> None:
    """Make the ids known to `gym.make` and `gym.make_vec`."""
    time_limit = WrapperSpec("TimeLimit", "cirl_envs.time_limit:with_time_limit", {})
    for name, (entry_point, kwargs) in _ENVIRONMENTS.items():
        if (env_id := f"cirl/{name}-v0") not in gym.registry:
            vector = entry_point.replace(".environment:", ".vector:").removesuffix("Env")
            gym.register(
                env_id,
                entry_point,
                kwargs=kwargs,
                additional_wrappers=_SingleOnly([time_limit]),
                vector_entry_point=f"{vector}VectorEnv",
            )
