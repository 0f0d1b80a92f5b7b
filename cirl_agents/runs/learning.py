"""The model-free learners as a run's solver: the model simulates for them, and grades them."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import gymnasium as gym

from cirl_agents.errors import Interrupted
from cirl_agents.learners.results import Grade, Learned, Report, grade
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.stages import Work
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.warning import warn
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


class LearningWork(Work):
    """The stages of a run with a model-free learner."""

    def compute(self) -> Solution:
        """Train a model-free learner, and grade what it reaches in any case."""
        cmdp, regularizer = self.cmdp, self.regularizer
        self.enter("Solving for the optimum")  # First, since the budgets may be impossible.
        optimum = solve(cmdp, regularizer, callback=self.show)
        self.enter("Learning")
        curves = Curves(cmdp, expert=optimum, regularizer=regularizer)
        last: Report | None = None

        def log(report: Report) -> None:
            nonlocal last
            last = report
            self.log(curves, report)

        def keep(reached: Learned | Report) -> Solution:
            graded = grade(cmdp, reached, regularizer, optimum=optimum)
            steps = reached.step if isinstance(reached, Report) else reached.steps
            result = as_result(graded, reached.multipliers, steps, regularizer)
            self.keep(result, point := curves.point(result))
            self.folder.log(point)
            self.summary |= metrics.of_grade(graded)
            return result

        try:
            result = keep(learn(self.config, cmdp, regularizer, log))
        except KeyboardInterrupt as stop:
            reached = stop.result if isinstance(stop, Interrupted) else last
            if self.result is None and reached is not None:
                keep(reached)
            raise
        if broken := metrics.broken_budgets(cmdp, result.expected_costs):
            costs = dict(zip(cmdp.constraint_names, result.expected_costs, strict=True))
            figures = (
                f"{name} costs {costs[name]:.5g} of {self.summary[metrics.BUDGET + name]:.5g}"
                for name in broken
            )
            warn(
                f"The policy breaks a budget: {', '.join(figures)}. A learner meets budgets only "
                "up to its sampling error; give it more --steps, or tighter --budgets."
            )
        return result
