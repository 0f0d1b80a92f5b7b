"""The inputs of a run on a grid or by exploring, and the settings that a grid allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.tasks import Task
from cirl_agents.runs.methods import BOUNDS
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.experts import load_agent, read_log, trial_of
from cirl_agents.runs.real.features import StepFeatures, features_of
from cirl_agents.runs.real.models import BuiltModel, explored, on_a_grid
from cirl_agents.runs.real.ways import env_of
from cirl_agents.runs.settings import TrainConfig, refuse_flags
from cirl_envs.errors import InputError, Remedy

CHECKED_ACTIONS = 10_000  # of a log, which are held against those of a grid


@dataclass(frozen=True, eq=False)
class Real:
    """What an environment with no table adds to a run's inputs.

    Attributes:
        features: the function behind the reward class, if there is one.
        demos, expert: the log of --demos as it is, and the agent of --expert.
    """

    model: BuiltModel
    features: StepFeatures | None
    demos: Demonstrations | None
    expert: Any

    def task(self, demos: Demonstrations | None) -> Task:
        """The model with a log of real steps, which on a grid stay as they are."""
        cmdp = self.model.cmdp
        if demos is None or self.model.grid is not None:
            return Task(cmdp, () if demos is None else demos)
        try:
            return Task(cmdp, align(cmdp, demos))
        except InputError as error:
            longer = Remedy("if exploring missed it, raise {}", steps=...)
            raise InputError(error.args[0], longer) from None

    def acts_between_points(self) -> bool:
        """Whether the expert takes other actions than those of a grid."""
        grid, demos = self.model.grid, self.demos
        if grid is None or (demos is None and self.expert is None):
            return False
        demos = trial_of(self.expert, self.model.env) if demos is None else demos
        taken = demos.actions.reshape(len(demos.actions), 1, -1)[:CHECKED_ACTIONS]
        fitting = taken.shape[2] == grid.actions.shape[1]
        return fitting and not np.isclose(taken, grid.actions).all(axis=2).any(axis=1).all()


def load_real(config: TrainConfig, enter: Callable[[str], object]) -> Real:
    """Read the flags' code and log, and then build the model, which `enter` hears of."""
    env, features, neural = env_of(config), None, config.reward != "linear"
    if config.way == "grid":
        config = for_a_grid(config)
    has_own = neural or config.way == "grid" or callable(env.own("features"))
    if config.task == "irl" and (
        is_code(config.features) or (config.features == "auto" and has_own)
    ):
        features = features_of(config.features, env, neural=neural)
    demos = None if config.demos is None else read_log(config, config.demos, None)
    expert = None if config.expert is None else load_agent(config.expert, env)
    enter("Building the grid" if config.way == "grid" else "Exploring")
    model = (on_a_grid if config.way == "grid" else explored)(config, env)
    return Real(model, features, demos, expert)


def for_a_grid(config: TrainConfig) -> TrainConfig:
    """A log between a grid's points has no likelihood, by which to score a fit or a radius."""
    unfit = ["contrasts", "held_out", "candidates", *["intervals"] * (config.intervals != "none")]
    unfit += ["estimator"] * (config.estimator == "likelihood") + ["ridge"] * (config.ridge == "cv")
    unfit += ["method"] * (config.method == "cloning")
    refuse_flags(config, unfit, "a log with a likelihood, which one on a grid lacks")
    if config.bound in BOUNDS and config.radius is None:
        raise InputError(f"On a grid, --bound {config.bound} needs its --radius; add that.")
    changes: dict[str, Any] = {} if ":" in config.method else {"estimator": "occupancy"}
    return replace(config, **changes, bound="none" if config.radius is None else config.bound)
