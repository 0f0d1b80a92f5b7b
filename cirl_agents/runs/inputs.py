"""From settings to the objects that they name."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import gymnasium as gym
import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.data.minari_datasets import is_minari_id
from cirl_agents.data.models import estimate_model
from cirl_agents.irl.feature_tables import load_features
from cirl_agents.irl.features import FeatureKind, Features, ready_features
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.runs.scale import is_large
from cirl_agents.runs.settings import (
    DEFAULT_ENV,
    LEARNERS,
    READY_FEATURES,
    TrainConfig,
    named_budgets,
    parse_columns,
    parse_env_options,
)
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


@dataclass(frozen=True, eq=False)
class Inputs:
    """The model of a run, the log if one was given, and its `coverage` if the model is from it."""

    cmdp: CMDP
    demos: Demonstrations | None = None
    coverage: str | None = None


def load_inputs(config: TrainConfig) -> Inputs:
    """Read --env and --demos. With a log alone, estimate the model from it."""
    if config.env is None and config.demos is not None:
        if config.discount is None:
            raise ValueError(
                "With no --env the model is estimated from --demos, which cannot tell the "
                f"discount. Add --discount 0.95, say, or a model such as --env {DEFAULT_ENV}."
            )
        demos = _read_log(config, config.demos, None)
        budgets = named_budgets(config.budgets or ()) or config.budgets
        model = estimate_model(demos, config.discount, budgets=budgets, unseen=config.unseen)
        return Inputs(model.cmdp, model.demonstrations, str(model.coverage))
    cmdp = with_budgets(load_model(config.env or DEFAULT_ENV, config.env_options), config.budgets)
    if config.discount is not None:
        cmdp = cmdp.replace(discount=config.discount)
    if config.demos is not None:
        return Inputs(cmdp, _read_log(config, config.demos, cmdp))
    if cmdp.reward is None and config.expert is None:
        remedy = "add one" if config.task == "rl" else "add one, or give --demos or --expert"
        raise ValueError(f"{config.env} states no reward to act on; {remedy}.")
    return Inputs(cmdp)


def _read_log(config: TrainConfig, path: Path, cmdp: CMDP | None) -> Demonstrations:
    source = path.as_posix() if is_minari_id(path.as_posix()) else path
    with _naming("--columns"):
        return load_demonstrations(source, columns=config.headers, cmdp=cmdp)


def read_features(path: str | Path, cmdp: CMDP, columns: Iterable[str]) -> Features:
    """A table of features, with the headers of --feature-columns."""
    headers = parse_columns(columns, "--feature-columns")
    with _naming("train's --feature-columns"):
        return load_features(path, cmdp, columns=headers)


@contextmanager
def _naming(flag: str) -> Iterator[None]:
    """Add `flag` to an error that speaks of a reader's argument `columns`."""
    try:
        yield
    except ValueError as error:
        if "columns=" not in str(error) and "`columns`" not in str(error):
            raise
        raise ValueError(f"{error} Here that is {flag} PART=HEADER.") from None


def load_model(env: str, options: Iterable[str] = ()) -> CMDP:
    """The model of a Gymnasium id with its --env-options, a .toml map or an .npz file."""
    arguments = parse_env_options(options)
    if Path(env).suffix.lower() in (".toml", ".npz") or Path(env).is_file():
        if arguments:
            raise ValueError(f"--env-options is for a Gymnasium id, but {env} is a file; drop it.")
        return load_cmdp(env)
    try:
        made = gym.make(env, **arguments)
    except (gym.error.Error, ImportError, TypeError) as error:
        if arguments and isinstance(error, TypeError):
            reason = str(error).partition(" was raised from")[0]
            raise ValueError(f"{env} does not take these --env-options: {reason}.") from None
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


def with_budgets(cmdp: CMDP, budgets: tuple[float | str, ...] | None) -> CMDP:
    """`cmdp` under the values of --budgets, if any."""
    if budgets is None:
        return cmdp
    names = ", ".join(cmdp.constraint_names) or "it has none"
    if named := named_budgets(budgets):
        if unknown := [name for name in named if name not in cmdp.constraint_names]:
            raise ValueError(f"--budgets names {unknown[0]!r}, which is no cost here ({names}).")
        budgets = tuple(map(named.get, cmdp.constraint_names, cmdp.budgets))
    if len(budgets) != cmdp.n_constraints:
        raise ValueError(
            f"--budgets needs one value for each of the model's costs ({names}), "
            f"but got {len(budgets)}. Or name those to change, as NAME=VALUE."
        )
    return cmdp.replace(budgets=np.array(budgets, float))


def resolve(config: TrainConfig, inputs: Inputs) -> TrainConfig:
    """`config` with the automatic choices made, so that a run records what it used.

    The bound stays "auto" only where the fit decides whether it needs a ridge.
    """
    cmdp, likelihood = inputs.cmdp, config.by_likelihood
    config = replace(config, estimator="likelihood" if likelihood else "occupancy")
    if config.regularizer == "auto":
        config = replace(config, regularizer="none" if config.solver in LEARNERS else "entropy")
    if config.env is None and inputs.coverage is None:
        config = replace(config, env=DEFAULT_ENV)
    if config.intervals == "auto":
        grouped = inputs.demos is not None and inputs.demos.groups is not None
        config = replace(
            config, intervals=("clustered" if grouped else "information") if likelihood else "none"
        )
    if config.bound == "auto":
        too_slow = is_large(cmdp) and config.regularizer != "none"  # which needs no search
        if config.radius is not None or not (likelihood or config.ridge == "cv" or too_slow):
            config = replace(config, bound="l1")
        elif config.ridge:
            config = replace(config, bound="none")
    if config.features == "auto":
        config = replace(config, features="state-actions" if cmdp.layout is None else "contrasts")
    if config.regularizer == "none" and config.bound != "none" and config.radius is None:
        config = replace(config, radius=1.0)  # With no regularizer, a reward's scale is free.
    if config.task == "irl" and config.bound in BOUNDS and config.radius is None and is_large(cmdp):
        raise ValueError(
            f"With {cmdp.n_states:,} states, searching for the radius of --bound {config.bound} "
            "would take ten slow fits; give --radius."
        )
    return replace(config, discount=cmdp.discount, budgets=tuple(cmdp.budgets.tolist()))


def make_solver(config: TrainConfig) -> Solver | None:
    """The solver that `config` names, or None for the library's choice."""
    if config.solver not in SOLVERS:
        return None
    options = {"step_size": config.step_size, "updates": config.updates}
    return SOLVERS[config.solver](**{name: x for name, x in options.items() if x is not None})


def make_features(config: TrainConfig, cmdp: CMDP) -> Features:
    """The features of a resolved `config`."""
    kind = config.features
    if kind not in READY_FEATURES:
        return read_features(kind, cmdp, config.feature_columns)
    return ready_features(cmdp, cast(FeatureKind, kind))


def make_rewards(config: TrainConfig, features: Features, radius: float | None) -> LinearRewards:
    """The reward class that `config` names, with a ball of this radius or with none.

    A ridge that is yet to be chosen is zero.
    """
    bound = None if radius is None else BOUNDS[config.bound](radius)
    return LinearRewards(features, bound=bound, ridge=0.0 if config.ridge == "cv" else config.ridge)


def episode_count(asked: int | None, cmdp: CMDP, behaviour: Evaluation) -> int:
    """`asked`, or by default 1,000 episodes, cut to about two million steps, but at least 10."""
    if asked is not None:
        return asked
    length = horizon(cmdp.discount) * behaviour.occupancy[~cmdp.terminal].sum()
    return int(np.clip(2e6 / max(length, 1), 10, 1000))


def make_env(cmdp: CMDP) -> gym.Env[int, int]:
    """An environment that follows `cmdp`, with a time limit that suits its discount."""
    return gym.make("cirl/Tabular-v0", cmdp=cmdp)
