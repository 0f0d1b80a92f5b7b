"""Making the Gymnasium environment that --env names."""

from typing import Any

import gymnasium as gym

from cirl_agents.runs.methods import searching_here
from cirl_envs import CMDP
from cirl_envs.errors import InputError
from cirl_envs.wrapping import Env

DEFAULT_DISCOUNT = 0.99  # of an environment that states none
_NEED_A_FILE = ("cirl/Gridworld-v0", "cirl/Tabular-v0")


def make_env(env: str, arguments: dict[str, Any], **settings: Any) -> Env:
    """`gym.make` with the `arguments` of --env-options, and errors in the command's words."""
    try:
        with searching_here():
            return gym.make(env, **arguments | settings)
    except (gym.error.Error, ImportError, TypeError) as error:
        if arguments and isinstance(error, TypeError):
            reason = error.__context__ or error  # Gymnasium raises its own from the first.
            raise InputError(f"{env} does not take these --env-options: {reason}.") from None
        known = ", ".join(
            name for name in gym.registry if name.startswith("cirl/") and name not in _NEED_A_FILE
        )
        raise InputError(
            f"--env {env} cannot be made: {error} "
            f"Give a .toml map, an .npz model, a table of transitions, or an id such as {known}."
        ) from None


def has_table(env: Env) -> bool:
    """Whether it has a model, or the table of a toy-text environment."""
    inner = env.unwrapped
    toy_text = hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")
    return toy_text or isinstance(getattr(inner, "cmdp", None), CMDP)
