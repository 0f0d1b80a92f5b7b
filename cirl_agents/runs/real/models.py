"""A model of an environment that has none: a grid, or what exploring shows."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from cirl_agents.data.acting import ModelAgent
from cirl_agents.data.exploring import explore
from cirl_agents.data.observations import rows_of
from cirl_agents.runs.methods import import_object
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.environment import RealEnv
from cirl_agents.runs.real.features import StepFeatures
from cirl_agents.runs.settings import TrainConfig
from cirl_envs import CMDP, Grid, discretize
from cirl_envs.arrays import Floats
from cirl_envs.continuous.environments import ContinuousEnv
from cirl_envs.errors import InputError, about
from cirl_envs.grids.agents import GridAgent
from cirl_envs.grids.building import MAX_POINTS

_GRID_ARGUMENTS = ("axes", "actions", "periodic", "starts", "samples", "observe")


@dataclass(frozen=True, eq=False)
class BuiltModel:
    """A model of `env`, with the `grid` that it is on, or its `coverage` in words."""

    env: RealEnv
    cmdp: CMDP
    grid: Grid | None = None
    coverage: str | None = None

    def agent(self, plan: Any) -> Any:
        """For the real environment. A grid's warns if the plan leaves it."""
        return self.grid.agent(plan) if self.grid else agent_in(self.env, self.cmdp, plan)

    def tabulate(self, features: StepFeatures) -> Floats:
        """(S, A, D), with zeros in terminal states."""
        if self.grid is not None:
            return self.grid.tabulate(features)
        cmdp, live = self.cmdp, ~self.cmdp.terminal
        seen: Any = rows_of(cmdp.state_names, cmdp.n_states)
        actions: Any = rows_of(cmdp.action_names, cmdp.n_actions)
        table = np.zeros((*cmdp.allowed.shape, len(features.names)))
        for index, action in enumerate(actions):
            table[live, index] = features(seen[live], np.repeat(action[None], live.sum(), axis=0))
        return table


def agent_in(env: RealEnv, cmdp: CMDP, plan: Any) -> Any:
    """A plan in a stored model, as an agent for the real environment."""
    if cmdp._grid is None:
        return ModelAgent(cmdp, plan.policy, env.spaces)
    return GridAgent(cmdp._grid, plan.policy, env.spaces[1], 0)


def has_grid(config: TrainConfig, env: RealEnv) -> bool:
    """Whether the flags or the environment say what its grid is."""
    return bool(config.grid) or isinstance(env.sample.unwrapped, ContinuousEnv)


def on_a_grid(config: TrainConfig, env: RealEnv) -> BuiltModel:
    """That of --grid."""
    arguments = _grid_arguments([*map(str, config.grid)], env)
    arguments |= {"discount": env.units.discount, "budgets": env.budgets, "seed": config.seed}
    with closing(env.one()) as one, about("The grid: "):
        grid = discretize(one, constraint_names=env.cost_names, **arguments)
    return BuiltModel(env, grid.cmdp, grid)


def explored(config: TrainConfig, env: RealEnv) -> BuiltModel:
    """That of --steps and --unseen."""
    options: dict[str, Any] = {} if config.steps is None else {"steps": config.steps}
    options |= {"horizon": env.units.horizon, "unseen": config.unseen, "seed": config.seed}
    with closing(env.one()) as one, about("Exploring: "):
        model = explore(one, env.units.discount, budgets=env.budgets, **options)
    cmdp = model.cmdp.replace(constraint_names=env.cost_names)
    return BuiltModel(env, cmdp, coverage=str(model.coverage))


def _grid_arguments(words: list[str], env: RealEnv) -> dict[str, Any]:
    if words and is_code(words[0]):
        needs = f"a dict with some of {', '.join(_GRID_ARGUMENTS)}"
        given = import_object("--grid", words[0], needs)
        if not isinstance(given, Mapping) or given.keys() - {*_GRID_ARGUMENTS}:
            raise InputError(f"--grid {words[0]} must be {needs}, as discretize takes them.")
        return dict(given)
    if not isinstance(own := env.sample.unwrapped, ContinuousEnv):
        raise InputError(
            f"{env.name} has no grid of its own. Give --grid module:Name, a dict with the axes and "
            "actions that discretize takes, or use --way samples."
        )
    if not words:
        return {}
    counts, axes = [*map(int, words)] * (len(own.grid_axes) if len(words) == 1 else 1), []
    if len(counts) != len(own.grid_axes) or max(counts) > MAX_POINTS:
        raise InputError(
            f"{env.name} has {len(own.grid_axes)} axes. Give --grid the points on each, or one "
            f"number for all, up to {MAX_POINTS:,} points in all."
        )
    for index, (axis, count) in enumerate(zip(own.grid_axes, counts, strict=True)):
        period = own.periodic.get(index)
        end = axis[0] + period if period else axis[-1]
        axes.append(np.linspace(axis[0], end, count, endpoint=not period))
    return {"axes": axes}
