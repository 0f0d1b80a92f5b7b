"""Learned weights in other tasks: their plans, and the likelihood of their episodes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices, log_likelihood
from cirl_agents.errors import ConvergenceError, Interrupted, LingeringWarning
from cirl_agents.irl.estimators.spread_fits import warn_of_snapping
from cirl_agents.irl.posing import is_merged, prepared
from cirl_agents.irl.rewards import RewardClass, rewarded
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.solutions import OnDemand, RouteSolution, SharedSolution, over_tasks
from cirl_agents.irl.tasks import Task, about_task, episodes_of, shares_of
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.solvers.forward import Solution, solve, solve_together
from cirl_agents.solvers.newton import Newton
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError


@dataclass(frozen=True)
class Reward:
    """The reward with these `weights`, for an agent with this `regularizer`."""

    rewards: RewardClass
    weights: Floats
    regularizer: Regularizer | None

    def plan(
        self, given: Sequence[Task], pooled_budgets: Mapping[str, float], **options: Any
    ) -> SharedSolution:
        """The optimum of every task. `options` are those of `solve`."""
        merge = options.get("solver") in (None, Newton())
        tasks = prepared(
            given, self.rewards, self.regularizer, pooled_budgets, logs=False, merge=merge
        )
        models, solutions = [], []
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                models.append(self._model(task))
                if not task._pooled:
                    solutions.append(solve(models[-1], self.regularizer, **options))
        try:
            if pooled := tasks[0]._pooled:
                solutions = solve_together(
                    models, shares_of(tasks), pooled, self.regularizer, **options
                )
        except (ConvergenceError, Interrupted) as stop:
            stop.result = stop.result and self._together(given, tasks, stop.result)
            raise
        return self._together(given, tasks, solutions)

    def plan_at_prices(self, given: Sequence[Task], prices: Mapping[str, float]) -> SharedSolution:
        """The optimum of every task, with these `prices` in place of its pooled budgets."""
        unlimited = dict.fromkeys(prices, np.inf)
        tasks = prepared(given, self.rewards, self.regularizer, unlimited, logs=False)
        solutions = []
        for task in tasks:
            best = self._quietly(self._priced(task, prices))
            each = np.array([prices.get(name, 0.0) for name in task.cmdp.constraint_names])
            paid = float(best.expected_costs @ np.where(each < np.inf, each, 0))
            sums: Any = {x: getattr(best, x) + paid for x in ("objective", "expected_return")}
            solutions.append(replace(best, **sums, multipliers=each))
        return self._together(given, tasks, solutions)

    def score(self, given: Sequence[Task], prices: Mapping[str, float]) -> Floats:
        """Each task's log-likelihood, with these `prices` on its pooled costs."""
        unlimited = dict.fromkeys(prices, np.inf)
        tasks, scores = prepared(given, self.rewards, self.regularizer, unlimited), []
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                if not isinstance(task.expert, Demonstrations):
                    raise InputError("A score needs Demonstrations, from collect or from a log.")
                demos = check_demonstrations(task.cmdp, task.expert)
                best = self._quietly(model := self._priced(task, prices))
            if not is_merged(tasks):
                scores.append(log_likelihood(best, demos, cmdp=task.cmdp))
                continue
            # A route's probability is the exponential of what it pays beyond its trip's value.
            counts = count_choices(model, demos)
            paid = np.vdot(counts, np.asarray(model.reward)) - len(demos) * best.objective
            excluded = (counts[..., None] * model.costs)[..., best.multipliers == np.inf].any()
            scores.append(-np.inf if excluded else paid / weight_of(self.regularizer))
        warn_of_snapping(tasks)
        return np.array(scores)

    def spending(self, given: Sequence[Task], prices: Mapping[str, float]) -> Floats:
        """The mean of each priced cost over the tasks' episodes."""
        tasks = prepared(given, self.rewards, self.regularizer, dict.fromkeys(prices, np.inf))
        costs = []
        for task in tasks:
            places = [*map(task.cmdp.constraint_names.index, prices)]
            costs.append(self._quietly(self._priced(task, prices)).expected_costs[places])
        return np.asarray(np.average(costs, axis=0, weights=episodes_of(tasks)))

    def at_prices(self, tasks: Sequence[Task], prices: Mapping[str, float], index: int) -> Solution:
        """The optimum of one of the tasks, whose pooled costs have these prices."""
        task = tasks[index]
        best = self._quietly(self._priced(task, prices))
        own = evaluate_policy(self._model(task), best, self.regularizer)
        shown = {field.name: getattr(own, field.name) for field in fields(Evaluation)}
        multipliers = [*map(prices.get, task.cmdp.constraint_names, best.multipliers)]
        return replace(best, **shown, multipliers=np.array(multipliers, float))

    def _model(self, task: Task) -> CMDP:
        return rewarded(task.cmdp, self.rewards, self.weights, task.features)

    def _priced(self, task: Task, prices: Mapping[str, float]) -> CMDP:
        """An infinite price is a budget of zero."""
        model = self._model(task)
        if not prices:
            return model
        each = np.array([prices.get(name, 0.0) for name in model.constraint_names])
        budgets = {name: 0.0 if price == np.inf else np.inf for name, price in prices.items()}
        paid = model.costs @ np.where(each < np.inf, each, 0)
        return model.replace(reward=np.asarray(model.reward) - paid, budgets=budgets)

    def _quietly(self, model: CMDP) -> Solution:
        with warnings.catch_warnings(action="ignore", category=LingeringWarning):
            return solve(model, self.regularizer)

    def _together(
        self, given: Sequence[Task], tasks: Sequence[Task], solutions: Sequence[Solution]
    ) -> SharedSolution:
        sizes, found = episodes_of(tasks), over_tasks(tasks, solutions)
        for name in ("objective", "expected_return"):
            found[name] = float(np.average([getattr(x, name) for x in solutions], weights=sizes))
        names = dict.fromkeys(name for solution in solutions for name in solution.residuals)
        found["residuals"] = {x: max(y.residuals.get(x, 0.0) for y in solutions) for x in names}
        found["converged"] = all(solution.converged for solution in solutions)
        found["steps"], found["tasks"] = max(x.steps for x in solutions), tuple(solutions)
        if not isinstance(given, RouteTasks):
            return SharedSolution(**found)
        if is_merged(tasks):
            found["tasks"] = OnDemand(partial(self.at_prices, given, prices_of(found)), len(given))
        model = given._model
        turns = sum(size * x.visits.ravel() for size, x in zip(sizes, solutions, strict=True))
        flows, logged = (x @ model._given_transitions for x in (turns, model.taken.sum(axis=0)))
        return RouteSolution(**found, network=given.network, flows=flows, logged_flows=logged)


def prices_of(result: Mapping[str, Any]) -> dict[str, float]:
    """The price of each pooled budget, from the fields of `OverTasks`."""
    prices = dict(zip(result["cost_names"], result["multipliers"].tolist(), strict=True))
    return {name: prices[name] for name in result["pooled_budgets"]}
