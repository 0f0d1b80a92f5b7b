"""What a solver's or a learner's callback is told, as a point on the curves."""

import time
from dataclasses import dataclass, field

import numpy as np

from cirl_agents.analysis.distances import reward_distance
from cirl_agents.irl.comparison import occupancy_error
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import RewardClass, numbered_names, rewarded
from cirl_agents.irl.tuning import is_large
from cirl_agents.learners.results import Report
from cirl_agents.planning.evaluation import evaluate_policy
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.metrics import Metrics, named
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.errors import InputError

MAX_WEIGHTS = 50  # With more, the weights are in the result alone.


@dataclass(frozen=True, eq=False)
class Curves:
    """Measures the steps of one solve, fit or learner, timed from its own creation.

    Attributes:
        cmdp: the model. Only a learner can do without, and then has just its own estimates.
        rewards: a fit's reward class.
        expert: the optimum for the true reward, if it is known.
        regularizer: the one in a learner's objective.
        quick: whether to leave out the reward's error, as on a large model.
    """

    cmdp: CMDP | None
    rewards: RewardClass | None = None
    expert: Solution | None = None
    regularizer: Regularizer | None = None
    quick: bool = False
    started: float = field(default_factory=time.perf_counter)

    def point(self, reached: Progress | Solution | Report) -> Metrics:
        """The metrics of one step, or of the result."""
        point: Metrics = {
            metrics.STEP: reached.steps if isinstance(reached, Solution) else reached.step,
            metrics.SECONDS: time.perf_counter() - self.started,
        }
        names = tuple(f"cost_{index}" for index in range(len(reached.multipliers)))
        if self.cmdp is not None:
            if len(names) != self.cmdp.n_constraints:
                raise InputError(
                    f"The model has {self.cmdp.n_constraints} costs, but this step reports "
                    f"{len(names)}; give the callback the model that is being solved."
                )
            names = self.cmdp.constraint_names
            point |= named(metrics.BUDGET, names, self.cmdp.budgets)
        point |= named(metrics.MULTIPLIER, names, reached.multipliers)
        if isinstance(reached, Report):
            return point | self._sampled(reached, names)
        return point | self._exact(reached)

    def _exact(self, reached: Progress | Solution) -> Metrics:
        cmdp, rewards = self.cmdp, self.rewards
        if cmdp is None:
            raise InputError("To follow solve or fit_reward, give the callback their cmdp.")
        weights = reached.weights if isinstance(reached, Fit | Progress) else np.zeros(0)
        point = metrics.of_policy(cmdp, reached, learned=len(weights) > 0)
        point |= named(metrics.RESIDUAL, reached.residuals, reached.residuals.values())
        if 0 < len(weights) <= MAX_WEIGHTS:
            names = rewards.names if rewards else numbered_names(len(weights))
            point |= named(metrics.WEIGHT, names, weights)
        if self.expert is not None:
            point[metrics.OCCUPANCY_ERROR] = occupancy_error(reached, self.expert)
        if (
            rewards
            and len(weights)
            and cmdp.reward is not None
            and not (self.quick or is_large(cmdp))
        ):
            learned = rewarded(cmdp, rewards, weights).reward
            assert learned is not None
            point[metrics.REWARD_ERROR] = reward_distance(cmdp, learned, cmdp.reward)
        return point

    def _sampled(self, report: Report, names: tuple[str, ...]) -> Metrics:
        point = named(metrics.ESTIMATED + metrics.COST, names, report.estimated_costs)
        point[metrics.ESTIMATED + metrics.RETURN] = float(report.estimated_return)
        if self.cmdp is None or report.policy is None or is_large(self.cmdp):
            return point
        exact = evaluate_policy(self.cmdp, report.policy, self.regularizer)
        if self.expert is not None:
            point[metrics.OCCUPANCY_ERROR] = occupancy_error(exact, self.expert)
        return point | metrics.of_policy(self.cmdp, exact, learned=False)
