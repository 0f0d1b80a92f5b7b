"""The Gymnasium environment or the model that --env names."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from cirl_agents.runs.methods import searching_here
from cirl_agents.runs.parsing import is_file, parse_columns, parse_env_options
from cirl_envs import CMDP, from_gymnasium, load_cmdp
from cirl_envs.errors import InputError, about
from cirl_envs.files import is_table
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


def load_model(
    env: str,
    options: Iterable[str] = (),
    discount: float | None = None,
    horizon: int | None = None,
    *,
    like: CMDP | None = None,
) -> CMDP:
    """The model of --env with its --env-options, and any other `discount` and `horizon`.

    One that states no discount takes the discount and the horizon of the model `like`.
    """
    arguments, steps = parse_env_options(options), horizon or (like.horizon if like else None)
    unstated = (
        discount if discount is not None else like.discount if like else 1.0 if steps else None
    )
    if is_file(env) and is_table(env):
        with about("", columns="env_options"):
            columns = parse_columns(options, "--env-options")
            return load_cmdp(env, unstated, horizon=steps, columns=columns)
    if is_file(env):
        if arguments:
            raise InputError(f"--env-options is for a Gymnasium id, but {env} is a file; drop it.")
        return load_cmdp(env, discount, horizon=horizon)
    (made := make_env(env, arguments)).close()
    if not has_table(made):
        raise InputError(
            f"--env {env} has no CMDP, and no table `P` with a start as FrozenLake has. Give a "
            "table of its transitions, or train in it with --way grid, explore or samples."
        )
    if isinstance(cmdp := getattr(made.unwrapped, "cmdp", None), CMDP):
        return with_duration(cmdp, discount, horizon)
    return from_gymnasium(made, DEFAULT_DISCOUNT if unstated is None else unstated, horizon=steps)


def with_duration(cmdp: CMDP, discount: float | None, horizon: int | None) -> CMDP:
    """`cmdp` under any --discount and --horizon. One of them may be valid only with the other."""
    changes = {k: x for k, x in {"discount": discount, "horizon": horizon}.items() if x is not None}
    return cmdp.replace(**changes) if changes else cmdp
