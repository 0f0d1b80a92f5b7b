"""What can be told about training cells before any of them runs."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from cirl_agents.errors import RunWarning
from cirl_agents.learners import sampled_npg
from cirl_agents.planning.units import Units
from cirl_agents.runs.budgets import with_budgets
from cirl_agents.runs.environments import load_model
from cirl_agents.runs.methods import (
    import_estimator,
    make_regularizer,
    regularizer_name,
    solver_refusal,
    unsuitable,
)
from cirl_agents.runs.parsing import is_code, named_budgets, parse_env_options
from cirl_agents.runs.real.ways import env_of, with_way
from cirl_agents.runs.settings import DEFAULT_ENV, TrainConfig, as_flag
from cirl_agents.sweeps.tables import describe
from cirl_agents.sweeps.training import as_config
from cirl_envs.arrays import require_discount
from cirl_envs.errors import InputError, Remedy, needing_extra, reworded


def check_cells(
    cells: list[dict[str, Any]], varied: list[str], *, local: bool
) -> tuple[ModuleType, ...]:
    """Refuse a cell that `train` would refuse at once, and import the modules that cells name."""
    modules: dict[str, ModuleType] = {}
    units: dict[tuple[object, ...], Units] = {}
    configs = []
    for cell in cells:
        try:
            config = as_config(cell)
            if ":" not in config.regularizer:
                make_regularizer(regularizer_name(config))  # It refuses an unknown name.
            for setting in ("regularizer", "env", "method"):
                if isinstance(text := cell.get(setting), str) and ":" in text:
                    name = text.partition(":")[0]
                    modules[name] = _import(name)
            named = config.features, config.reward, config.expert, *config.costs, *config.grid
            for name in {str(x).partition(":")[0] for x in named if is_code(x)}:
                modules[name] = _import(name)
            configs.append(config := with_way(config))
            if ":" in config.method:
                import_estimator(config.method)
            _check_solver(config, _checked_units(config, units), local=local)
        except ValueError as error:
            where = describe(cell, dict.fromkeys(varied))
            prefix = f"In the cell {where}: " if where else ""
            raise InputError(prefix + reworded(error, as_flag)) from None
    _warn_of_unlike_problems(configs)
    return tuple(modules[name] for name in sorted(modules))


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} cannot be imported: {error}. Put it beside this file.") from None


def _checked_units(config: TrainConfig, known: dict[tuple[object, ...], Units]) -> Units | None:
    """Those of the cell's model, which is loaded and checked unless `known` has that model's."""
    if config.discount is not None:
        require_discount(config.discount)
    if config.on_roads or (config.env is None and config.demos is not None):
        return None
    model = config.env or DEFAULT_ENV, config.env_options, config.discount, config.horizon
    budgets = config.budgets or ()  # Only their count and names can be at odds with the model.
    key = *model, config.way, config.budgets is None, len(budgets), *named_budgets(budgets)
    if key not in known:
        for x in parse_env_options(config.env_options).values():
            if isinstance(x, str) and os.path.isfile(x):
                raise InputError(f"A file in env_options is not sent to workers; give env = {x!r}.")
        if config.way != "table":
            return env_of(config).units
        known[key] = Units.of(with_budgets(load_model(*model), config.budgets))
    return known[key]


def _check_solver(config: TrainConfig, units: Units | None, *, local: bool) -> None:
    """Refuse a solver that would fail at once. `local` says that it is to run on this machine."""
    name = regularizer_name(config)
    if problem := unsuitable(config):
        raise InputError(problem)
    if refusal := solver_refusal(config, name):
        suited = _shared_regularizer([config])
        raise InputError(
            f"{config.solver} {refusal}, but the regularizer is {name}"
            f"{' by default' * (config.regularizer == 'auto')}.",
            *[Remedy(f'set regularizer = "{suited}" for it')] * bool(suited),
            Remedy("use another solver"),
        )
    if config.solver == "ppo" and local and find_spec("stable_baselines3") is None:
        with needing_extra("sb3", "ppo"):
            import stable_baselines3  # noqa: F401
    if config.solver == "sampled-npg" and units and config.steps is not None:
        sampled_npg.require_steps(config.steps, units.discount, horizon=units.horizon)


def _warn_of_unlike_problems(configs: Sequence[TrainConfig]) -> None:
    """Warn if a default gives the solvers different problems to solve."""
    used: dict[str, set[str]] = {}
    for config in configs:
        used.setdefault(config.solver, set()).add(regularizer_name(config))
    groups: dict[str, list[str]] = {}
    for solver, names in used.items():
        groups.setdefault(" or ".join(sorted(names)), []).append(solver)
    if len(groups) < 2 or all(config.regularizer != "auto" for config in configs):
        return
    found = "; ".join(f"{name} for {' and '.join(solvers)}" for name, solvers in groups.items())
    remedy = "No regularizer suits them all: drop a solver, or name one in each [[grid]]."
    if shared := _shared_regularizer(configs):
        remedy = f'Set regularizer = "{shared}" under [settings], and nowhere else.'
    RunWarning._issue(
        "These solvers solve different problems, so their returns cannot be compared. With the "
        f"defaults, the regularizer is {found}. {remedy}"
    )


def _shared_regularizer(configs: Sequence[TrainConfig]) -> str | None:
    """A regularizer that the solvers of all the `configs` take."""
    names = ("entropy", "none")
    return next((x for x in names if not any(solver_refusal(one, x) for one in configs)), None)
