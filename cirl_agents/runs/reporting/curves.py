"""What a solver's or a learner's callback is told, as a point on the curves."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cirl_agents.analysis.distances import reward_distance
from cirl_agents.errors import EndlessError
from cirl_agents.irl.comparison import occupancy_error
from cirl_agents.irl.results import SharedFit
from cirl_agents.irl.rewards import NonlinearRewards, RewardClass, numbered_names, rewarded
from cirl_agents.irl.tuning import is_large
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.results import Report
from cirl_agents.planning.evaluation import evaluate_policy
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.metrics import Metrics, named, prefixed
from cirl_agents.runs.scenario import Scenario
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError
from cirl_envs.steps import default_cost_names

MAX_WEIGHTS = 50  # With more, the weights are in the result alone.


@dataclass(frozen=True, eq=False)
class Curves:
    """Measures the steps of one solve, fit or learner, timed from its own creation.

    Attributes:
        scenario: the models. Only a learner can do without, and then has just its own estimates.
        rewards: a fit's reward class.
        experts: each model's optimum for the true reward, if that is known.
        regularizer: the one in a learner's objective.
        reward_error: whether to measure that, which is never done on a large model or several.
        budgets: by the names of the costs, for a learner with no model.
        names: of the features of `train_irl`.
    """

    scenario: Scenario | None
    rewards: RewardClass | None = None
    experts: Sequence[Solution] | None = None
    regularizer: Regularizer | None = None
    reward_error: bool = True
    budgets: Mapping[str, float] | None = None
    names: Sequence[str] | None = None
    started: float = field(default_factory=time.perf_counter)

    def point(self, reached: Progress | Solution | SharedFit | Report) -> Metrics:
        """The metrics of one step, or of the result."""
        point: Metrics = {
            metrics.STEP: reached.step if isinstance(reached, Progress | Report) else reached.steps,
            metrics.SECONDS: time.perf_counter() - self.started,
        }
        names = default_cost_names(len(reached.multipliers))
        if self.budgets is not None:
            names = tuple(self.budgets)
            point |= prefixed(metrics.BUDGET, self.budgets)
        if (scenario := self.scenario) is not None:
            if len(names) != len(scenario.cost_names):
                raise InputError(
                    f"The model has {len(scenario.cost_names)} costs, but this step reports "
                    f"{len(names)}; give the callback the model that is being solved."
                )
            names = scenario.cost_names
        if isinstance(reached, Report):
            point |= scenario.limits() if scenario else {}
            point |= named(metrics.MULTIPLIER, names, reached.multipliers)
            return point | self._sampled(reached, names)
        if scenario is None:
            raise InputError("To follow solve or fit_reward, give the callback their cmdp.")
        return point | scenario.limits(reached) | self._exact(scenario, reached)

    def of_learned(self, learned: Any) -> Metrics:
        """The metrics of what a learner with no model returns."""
        point: Metrics = {metrics.STEP: learned.steps}
        point[metrics.SECONDS], costs = time.perf_counter() - self.started, self.budgets or ()
        point |= named(metrics.MULTIPLIER, costs, learned.multipliers)
        point |= named(metrics.ESTIMATED + metrics.COST, costs, learned.estimated_costs)
        if isinstance(learned, SampledFit):
            point[metrics.CONVERGED] = int(learned.converged)
            point |= self._matched(learned.weights if self.names else None, learned.gap)
            if len(learned.gap) <= MAX_WEIGHTS:
                point |= named(metrics.GAP_ERROR, learned.names, learned.gap_errors)
        return {name: x for name, x in point.items() if not np.isnan(x)}

    def _matched(self, weights: Floats | None, gap: Floats) -> Metrics:
        """The weights and the gap of `train_irl`. A module has one gap, that of its reward."""
        if weights is None:
            return named(metrics.GAP, ["reward"], gap)
        names = self.names or (self.rewards.names if self.rewards else numbered_names(len(gap)))
        if len(names) != len(gap):
            raise InputError(f"The callback has {len(names)} names for {len(gap)} features.")
        if len(gap) > MAX_WEIGHTS:
            return {}
        return named(metrics.WEIGHT, names, weights) | named(metrics.GAP, names, gap)

    def _exact(self, scenario: Scenario, reached: Progress | Solution | SharedFit) -> Metrics:
        rewards, weights = self.rewards, getattr(reached, "weights", np.zeros(0))
        point = scenario.figures(reached, learned=len(weights) > 0)
        point |= prefixed(metrics.RESIDUAL, reached.residuals)
        if isinstance(rewards, NonlinearRewards):  # Its parameters mean nothing by themselves.
            weights = np.zeros(0)
        if 0 < len(weights) <= MAX_WEIGHTS:
            names = rewards.names if rewards else numbered_names(len(weights))
            point |= named(metrics.WEIGHT, names, weights)
        if self.experts is not None:
            pairs = zip(scenario.each(reached), self.experts, strict=True)
            point |= scenario.mean({metrics.OCCUPANCY_ERROR: occupancy_error(*x)} for x in pairs)
        wanted = self.reward_error and scenario.lone and not is_large(scenario.tasks)
        cmdp = scenario.models[0]
        if rewards and len(weights) and cmdp.reward is not None and wanted:
            learned = rewarded(cmdp, rewards, weights).reward
            assert learned is not None
            point[metrics.REWARD_ERROR] = reward_distance(cmdp, learned, cmdp.reward)
        return point

    def _sampled(self, report: Report, names: tuple[str, ...]) -> Metrics:
        point = named(metrics.ESTIMATED + metrics.COST, names, report.estimated_costs)
        paid = metrics.RETURN if report.gap is None else metrics.LEARNED_RETURN
        point[metrics.ESTIMATED + paid] = float(report.estimated_return)
        if report.gap is not None:
            point |= self._matched(report.weights, report.gap)
        if self.scenario is None or report.policy is None or is_large(self.scenario.tasks):
            return point
        try:
            exact = evaluate_policy(self.scenario.models[0], report.policy, self.regularizer)
        except EndlessError:  # At discount 1, a policy that is yet to end has no exact figures.
            return point
        if self.experts is not None:
            point[metrics.OCCUPANCY_ERROR] = occupancy_error(exact, self.experts[0])
        return point | self.scenario.figures(exact, learned=False)
