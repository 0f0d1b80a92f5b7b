"""From settings to the objects that they name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from cirl_agents.irl.features import Features, ready_features
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.runs.config import TrainConfig
from cirl_agents.runs.defaults import cell_contrasts
from cirl_agents.solvers.balls import Ball, L1Ball, L2Ball, LinfBall
from cirl_agents.solvers.gda import OccupancyGDA
from cirl_agents.solvers.loop import Solver
from cirl_agents.solvers.lp import LP
from cirl_agents.solvers.newton import Newton
from cirl_agents.solvers.npg import NPG
from cirl_envs import CMDP, horizon, load_cmdp

BOUNDS: dict[str, Callable[[float], Ball]] = {"l1": L1Ball, "l2": L2Ball, "linf": LinfBall}
SOLVERS: dict[str, Callable[..., Solver]] = {
    "newton": Newton,
    "npg": NPG,
    "gda": OccupancyGDA,
    "lp": LP,
}

_NEED_A_FILE = ("cirl/Gridworld-v0", "cirl/Tabular-v0")


def load_model(env: str) -> CMDP:
    """The model of a Gymnasium id, a .toml map or an .npz file."""
    if Path(env).suffix.lower() in (".toml", ".npz") or Path(env).is_file():
        return load_cmdp(env)
    try:
        made = gym.make(env)
    except (gym.error.Error, ImportError, TypeError) as error:
        known = ", ".join(
            name for name in gym.registry if name.startswith("cirl/") and name not in _NEED_A_FILE
        )
        raise ValueError(
            f"--env {env} cannot be made: {error} "
            f"Give a .toml map, an .npz model, or one of {known}."
        ) from None
    made.close()
    cmdp = getattr(made.unwrapped, "cmdp", None)
    if not isinstance(cmdp, CMDP):
        raise ValueError(f"--env {env} has no CMDP. Build one and write it with save_cmdp.")
    return cmdp


def with_budgets(cmdp: CMDP, budgets: tuple[float, ...] | None) -> CMDP:
    """`cmdp` under the values of --budgets, if any."""
    if budgets is None:
        return cmdp
    if len(budgets) != cmdp.n_constraints:
        names = ", ".join(cmdp.constraint_names) or "it has none"
        raise ValueError(
            f"--budgets needs one value for each of the model's costs ({names}), "
            f"but got {len(budgets)}."
        )
    return cmdp.replace(budgets=budgets)


def resolve(config: TrainConfig, cmdp: CMDP) -> TrainConfig:
    """`config` with the automatic choices made, so that a run records what it used."""
    if config.features == "auto":
        config = replace(config, features="state-actions" if cmdp.layout is None else "contrasts")
    if config.regularizer == "none" and config.bound != "none" and config.radius is None:
        config = replace(config, radius=1.0)  # With no regularizer, a reward's scale is free.
    return replace(config, discount=cmdp.discount, budgets=tuple(cmdp.budgets.tolist()))


def make_solver(config: TrainConfig) -> Solver | None:
    """The solver that `config` names, or None for the library's choice."""
    if config.solver == "auto":
        return None
    options = {"step_size": config.step_size, "updates": config.updates}
    return SOLVERS[config.solver](**{name: x for name, x in options.items() if x is not None})


def make_features(config: TrainConfig, cmdp: CMDP) -> Features:
    """The features of a resolved `config`."""
    kind = config.features
    assert kind != "auto"
    return cell_contrasts(cmdp) if kind == "contrasts" else ready_features(cmdp, kind)


def make_rewards(config: TrainConfig, features: Features, radius: float | None) -> LinearRewards:
    """The reward class that `config` names, with a ball of this radius or with none."""
    bound = None if radius is None else BOUNDS[config.bound](radius)
    return LinearRewards(features, bound=bound, ridge=config.ridge)


def episode_count(asked: int | None, cmdp: CMDP, behaviour: Evaluation) -> int:
    """`asked`, or by default 1,000 episodes, cut to about two million steps, but at least 10."""
    if asked is not None:
        return asked
    length = horizon(cmdp.discount) * behaviour.occupancy[~cmdp.terminal].sum()
    return int(np.clip(2e6 / max(length, 1), 10, 1000))


def make_env(cmdp: CMDP) -> gym.Env[int, int]:
    """An environment that follows `cmdp`, with a time limit that suits its discount."""
    return gym.make("cirl/Tabular-v0", cmdp=cmdp)
