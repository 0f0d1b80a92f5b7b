"""The model-free learners as a run's solver: the model simulates for them, and grades them."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import gymnasium as gym

from cirl_agents.learners.results import Grade, Learned, Report
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs.config import TrainConfig
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats


def learn(
    config: TrainConfig,
    cmdp: CMDP,
    regularizer: Regularizer | None,
    callback: Callable[[Report], object],
) -> Learned:
    """Train the learner that `config` names on samples from `cmdp`."""
    options: dict[str, Any] = {"budgets": cmdp.budgets, "discount": cmdp.discount}
    options |= {"seed": config.seed, "callback": callback}
    if config.steps is not None:
        options["steps"] = config.steps
    if config.solver == "ppo":
        from cirl_agents.learners.sb3.training import train_ppo

        return train_ppo(cmdp, **options)
    from cirl_agents.learners.sampled_npg import ENVIRONMENTS, train_sampled_npg

    options["regularizer"] = regularizer
    return train_sampled_npg(gym.make_vec("cirl/Tabular-v0", ENVIRONMENTS, cmdp=cmdp), **options)


def as_result(
    graded: Grade, multipliers: Floats, steps: int, regularizer: Regularizer | None
) -> Solution:
    """A learner's policy as a run stores it. It has no residuals, so it is never `converged`."""
    return Solution(
        **{field.name: getattr(graded, field.name) for field in fields(Evaluation)},
        multipliers=multipliers,
        converged=False,
        residuals={},
        steps=steps,
        regularizer=regularizer,
    )
