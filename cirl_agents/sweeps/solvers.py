"""What can be told about the cells' solvers before any of them runs."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

import gymnasium as gym
import numpy as np

from cirl_agents.learners.sampled_npg import ENVIRONMENTS, LEAST_ROUNDS
from cirl_agents.learners.tabular_rollouts import Sampler
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs.inputs import Inputs, make_solver, resolve
from cirl_agents.runs.regularizers import REGULARIZERS, import_regularizer, uniform_kl
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.solvers.problem import Part, Problem
from cirl_envs import CMDP

# Which regularizers a solver takes can be asked on any model, so this is the smallest.
_ANY_MODEL = CMDP(np.ones((1, 1, 1)), np.ones(1), 0.5, reward=np.zeros(1))


def check_solver(config: TrainConfig, discount: float | None, *, local: bool) -> None:
    """Refuse a solver that would fail at once. `local` says that it is to run on this machine."""
    name = _regularizer(config)
    # Without a regularizer, what a solver can fit also depends on the bound and the ridge.
    if (config.task == "rl" or name != "none") and (refusal := _refusal(config.solver, name)):
        raise ValueError(
            f"{config.solver} {refusal}, but the regularizer is {name}"
            f"{' by default' * (config.regularizer == 'auto')}. Set regularizer = "
            f'"{_shared([config.solver])}" for it, or use another solver.'
        )
    if config.solver == "ppo" and local and find_spec("stable_baselines3") is None:
        raise ValueError('ppo needs an extra: pip install "cirl[sb3]"')
    sampled = config.solver == "sampled-npg" and discount is not None
    if sampled and config.steps is not None and config.steps < (least := _least_steps(discount)):
        raise ValueError(f"steps is {config.steps:,}, too few to learn; give at least {least:,}.")


def unlike_regularizers(configs: Sequence[TrainConfig]) -> str | None:
    """A warning, if a default gives the solvers different problems to solve."""
    used: dict[str, set[str]] = {}
    for config in configs:
        used.setdefault(config.solver, set()).add(_regularizer(config))
    groups: dict[str, list[str]] = {}
    for solver, names in used.items():
        groups.setdefault(" or ".join(sorted(names)), []).append(solver)
    if len(groups) < 2 or all(config.regularizer != "auto" for config in configs):
        return None
    found = "; ".join(f"{name} for {' and '.join(solvers)}" for name, solvers in groups.items())
    shared = _shared(list(used))
    remedy = (
        f'Set regularizer = "{shared}" under [settings], and nowhere else.'
        if shared
        else "No regularizer suits them all: drop a solver, or name one in each [[grid]]."
    )
    return (
        "These solvers solve different problems, so their returns cannot be compared. With the "
        f"defaults, the regularizer is {found}. {remedy}"
    )


def _regularizer(config: TrainConfig) -> str:
    return _default(config.solver) if config.regularizer == "auto" else config.regularizer


@cache
def _default(solver: str) -> str:
    return resolve(_config(solver, "auto"), Inputs(_ANY_MODEL)).regularizer


def _config(solver: str, regularizer: str) -> TrainConfig:
    return TrainConfig(task="rl", solver=solver, regularizer=regularizer)  # type: ignore[arg-type]


@cache
def _refusal(solver: str, name: str) -> str | None:
    try:
        made = make_solver(_config(solver, name))
    except ValueError as error:
        return str(error)
    if made is None:
        return None
    regularizer: Regularizer | None
    if ":" in name:
        regularizer = import_regularizer(name, 1.0)
    elif name == "kl":
        regularizer = uniform_kl(_ANY_MODEL, 1.0)
    else:
        regularizer = None if name == "none" else REGULARIZERS[name](1.0)
    return made._refusal(Problem([Part(_ANY_MODEL, _ANY_MODEL.reward)], regularizer))


def _shared(solvers: Sequence[str]) -> str | None:
    """A regularizer that all the `solvers` take."""
    return next((x for x in ("entropy", "none") if not any(_refusal(s, x) for s in solvers)), None)


@cache
def _least_steps(discount: float) -> int:
    envs = gym.make_vec("cirl/Tabular-v0", ENVIRONMENTS, cmdp=_ANY_MODEL.replace(discount=discount))
    return LEAST_ROUNDS * Sampler(envs, discount, 0, 0).steps
