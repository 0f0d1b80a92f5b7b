"""The tasks and pooled budgets under which a run fits or plans, and its figures over them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cirl_agents.data.spreading import is_spread
from cirl_agents.errors import InfeasibleError
from cirl_agents.irl.priced_fits import with_estimates
from cirl_agents.irl.pricing import Asked
from cirl_agents.irl.replanning import Reward
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import rewarded
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.solutions import SharedSolution
from cirl_agents.irl.tasks import (
    Task,
    about_task,
    episodes_of,
    is_lone,
    own_budgets,
    shares_of,
    with_pooled,
)
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.metrics import Metrics, named
from cirl_agents.solvers.forward import Solution, solve, solve_together
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import about
from cirl_envs.labels import listing

Outcome = Evaluation | Progress | SharedFit | SharedSolution | Sequence[Evaluation]


@dataclass(frozen=True, eq=False)
class Scenario:
    """One model, several named tasks, or the routes of a network. All have the same costs.

    Its figures are means over the episodes of all the tasks.
    """

    tasks: Sequence[Task]
    pooled: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def of(cmdp: CMDP) -> "Scenario":
        return Scenario([Task(cmdp, ())])

    @property
    def lone(self) -> bool:
        return is_lone(self.tasks)

    @property
    def on_roads(self) -> bool:
        return isinstance(self.tasks, RouteTasks)

    @property
    def is_spread(self) -> bool:
        """Whether a log lies between the points of a grid, and so has no likelihood."""
        return not self.on_roads and any(is_spread(x.expert, x.cmdp) for x in self.tasks)

    @cached_property
    def posed(self) -> Sequence[Task]:
        """The tasks with the pooled budgets in place of their own. Routes count as one."""
        tasks = self.tasks
        return with_pooled(
            [tasks._merged()] if isinstance(tasks, RouteTasks) else tasks, self.pooled
        )

    @property
    def models(self) -> list[CMDP]:
        return [task.cmdp for task in self.posed]

    @property
    def cost_names(self) -> tuple[str, ...]:
        return self.posed[0].cmdp.constraint_names

    @cached_property
    def shares(self) -> Floats:
        """Of the episodes, for each of the `models`."""
        sizes = episodes_of(self.posed)
        return np.asarray(sizes / sizes.sum())

    @property
    def has_truth(self) -> bool:
        """Whether every model states a reward."""
        return all(cmdp.reward is not None for cmdp in self.models)

    @property
    def has_budgets(self) -> bool:
        return any(np.isfinite(cmdp.budgets).any() for cmdp in self.models)

    @property
    def duration(self) -> str:
        """The discounts and horizons, in words."""
        words = []
        for name in ("discount", "horizon"):
            every = {getattr(cmdp, name) for cmdp in self.models}
            if values := every - {None}:
                span = dict.fromkeys(f"{x:.10g}" for x in (min(values), max(values)))
                words.append(f"{name} {' to '.join(span)}{' or none' * (None in every)}")
        return ", ".join(words)

    @contextmanager
    def explaining(self, *, jointly: bool = True) -> Iterator[None]:
        """Name these tasks in an error, since a solve of them `jointly` only numbers them."""
        try:
            yield
        except InfeasibleError:
            own = any(np.isfinite(own_budgets(task).budgets).any() for task in self.posed)
            if not (jointly and own and len(self.posed) > 1):
                raise
            with about(f"The tasks count from 0: {listing([x.name for x in self.tasks])}. "):
                raise

    def unconstrained(self) -> "Scenario":
        if self.on_roads:
            return Scenario(self.tasks)
        return Scenario([replace(task, cmdp=task.cmdp.unconstrained()) for task in self.tasks])

    def before_fitting(self, asked: Asked) -> "Scenario":
        """Without the budgets of which a fit is told nothing, or that it is to estimate."""
        tasks = self.tasks
        if asked.own is not None:
            lifted = [
                x.cmdp.replace(budgets=dict.fromkeys(Asked(asked.own).of(x), np.inf)) for x in tasks
            ]
            tasks = [replace(task, cmdp=cmdp) for task, cmdp in zip(tasks, lifted, strict=True)]
        return Scenario(tasks, asked.pooled_limits or {})

    def with_estimates(self, fit: Solution | SharedFit | None) -> "Scenario":
        """Under the budgets that `fit` has estimated, if any."""
        if not isinstance(fit, Fit | SharedFit) or fit._asked is None:
            return self
        tasks = self.tasks
        if fit._asked.own is not None:
            tasks = [with_estimates(*pair) for pair in zip(tasks, self.each(fit), strict=True)]
        return Scenario(tasks, {**self.pooled, **getattr(fit, "pooled_budgets", {})})

    def rewarded(self, fit: Fit | SharedFit) -> list[CMDP]:
        """The models with the learned reward."""
        return [rewarded(x.cmdp, fit.rewards, fit.weights, x.features) for x in self.posed]

    def plan(
        self, fit: Fit | SharedFit, regularizer: Regularizer | None, **options: Any
    ) -> SharedSolution:
        """The optimum for the learned reward."""
        reward = Reward(fit.rewards, fit.weights, regularizer)
        if isinstance(self.tasks, RouteTasks):
            self.tasks._warn_of_unknown(fit.rewards, fit.standard_errors)
        with self.explaining(jointly=bool(self.pooled)):
            return reward.plan(self.tasks, self.pooled, **options)

    def optima(self, regularizer: Regularizer | None, **options: Any) -> list[Solution]:
        """The optimum for the models' own rewards."""
        if self.pooled:
            with self.explaining():
                shares = shares_of(self.posed)
                return solve_together(self.models, shares, self.pooled, regularizer, **options)
        found = []
        for index, cmdp in enumerate(self.models):
            with about_task(index, self.tasks):
                found.append(solve(cmdp, regularizer, **options))
        return found

    def each(self, reached: Outcome) -> Sequence[Any]:
        """The part of an outcome that belongs to each of the `models`."""
        if isinstance(reached, Sequence):
            return reached
        whole = self.on_roads or (isinstance(reached, Progress) and self.lone)
        return [reached] if whole or isinstance(reached, Evaluation) else reached.tasks

    def mean(self, each: Iterable[Metrics]) -> Metrics:
        """Of the figures that all the `models` have."""
        pairs = list(zip(self.shares.tolist(), each, strict=True))
        names = [name for name in pairs[0][1] if all(name in own for _, own in pairs)]
        return {name: sum(share * own[name] for share, own in pairs) for name in names}

    def figures(self, reached: Outcome, *, learned: bool) -> Metrics:
        """As `metrics.of_policy`."""
        pairs = zip(self.models, self.each(reached), strict=True)
        return self.mean(metrics.of_policy(*pair, learned=learned) for pair in pairs)

    def errors(self, fit: Fit | SharedFit, reached: Outcome, optima: Sequence[Solution]) -> Metrics:
        """As `metrics.of_errors`, for what is optimal under the reward of `fit`."""
        rewards = (np.asarray(cmdp.reward) for cmdp in self.rewarded(fit))
        each = zip(self.models, rewards, self.each(reached), optima, strict=True)
        return self.mean(metrics.of_errors(*own) for own in each)

    def limits(self, reached: Outcome | None = None) -> Metrics:
        """The budgets of one model, or else the pooled ones; and their prices in `reached`."""
        names = self.cost_names
        found = named(metrics.BUDGET, names, self.models[0].budgets)
        if reached is not None:
            prices = np.max([own.multipliers for own in self.each(reached)], axis=0)
            found |= named(metrics.MULTIPLIER, names, prices)
        return {k: x for k, x in found.items() if self.lone or k.partition("/")[2] in self.pooled}

    def excess(self, reached: Outcome) -> Metrics:
        """By how much each broken budget is exceeded; for the tasks' own, the most in any task."""
        costs = np.array([own.expected_costs for own in self.each(reached)])
        found: Metrics = {}
        for task, own in zip(self.posed, costs, strict=True):
            for name, x in metrics.of_excess(own_budgets(task), own).items():
                found[name] = max(x, found.get(name, 0.0))
        if self.pooled:
            over = metrics.of_excess(self.models[0], self.shares @ costs)
            found |= {k: x for k, x in over.items() if k.partition("/")[2] in self.pooled}
        return found

    def rows(self, reached: Outcome, priced: Outcome | None) -> list[dict[str, Any]]:
        """A row for each named task under a learned reward, with the budgets that are its own.

        Their multipliers are those in `priced`.
        """
        counts, true, rows = episodes_of(self.posed), self.has_truth, []
        for index, (task, own) in enumerate(zip(self.posed, self.each(reached), strict=True)):
            cmdp = task.cmdp
            figures = metrics.of_policy(cmdp, own, learned=True)
            limits = Scenario.of(cmdp).limits(priced and self.each(priced)[index])
            row: dict[str, Any] = {"task": task.name, "episodes": int(counts[index])}
            row |= {k: x for k, x in figures.items() if true or k != metrics.RETURN}
            row |= {k: x for k, x in limits.items() if k.partition("/")[2] not in self.pooled}
            broken = broken_budgets(own_budgets(task), own.expected_costs)
            rows.append(row | {"broken_budgets": ", ".join(broken)})
        return rows
