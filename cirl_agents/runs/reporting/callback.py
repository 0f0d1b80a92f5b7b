"""A callback that logs a solve, a fit or a learner to Weights & Biases as it goes."""

from typing import Any

from cirl_agents.irl.rewards import RewardClass
from cirl_agents.learners.results import Report
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.tracking import finite
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.errors import InputError


class WandbCallback:
    """The `callback` of `solve`, `fit_reward` or a learner. It logs every step at once.

    The metrics are those of train.py, so the runs share charts. Make a new one for each call,
    since `seconds` counts from its creation.

    Args:
        cmdp: the model. With it a learner's policy is scored exactly; without, only the
            learner's own estimates are logged.
        run: a W&B run; by default the one that `wandb.init` opened.
        rewards: a fit's reward class, for the weights' names and the error against `cmdp.reward`.
        expert: the optimum for the true reward, for the occupancy error.
        regularizer: the one in a learner's objective. Solvers report their own.
    """

    def __init__(
        self,
        cmdp: CMDP | None = None,
        *,
        run: Any = None,
        rewards: RewardClass | None = None,
        expert: Solution | None = None,
        regularizer: Regularizer | None = None,
    ) -> None:
        import wandb

        if cmdp is not None:
            check_model(cmdp, regularizer)
        self._run: Any = run or wandb.run
        if self._run is None:
            raise InputError("No W&B run is open; call wandb.init() first, or pass run=.")
        self._run.define_metric("*", step_metric=metrics.STEP)
        self._curves = Curves(cmdp, rewards, expert, regularizer)

    def __call__(self, reached: Progress | Report) -> None:
        self._run.log(finite(self._curves.point(reached)))
