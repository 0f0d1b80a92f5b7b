"""A fit whose last weights are prices as one under the budgets that they stand for, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cirl_agents.errors import FitWarning
from cirl_agents.irl.posing import is_merged, prepared
from cirl_agents.irl.pricing import Pricing
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import rewarded
from cirl_agents.irl.solutions import over_tasks
from cirl_agents.irl.tasks import Task, episodes_of, under_budgets
from cirl_agents.planning.unrolling import at_each_step
from cirl_agents.solvers.loop import Callback, Progress
from cirl_envs.arrays import Floats
from cirl_envs.labels import listing

AnyFit = TypeVar("AnyFit", bound=Fit | SharedFit)

NO_PRICE = 1e-7  # of the regularizer's weight, for the largest cost of a step: a solver's noise


def pricing_of(fit: Fit | SharedFit, tasks: Sequence[Task]) -> Pricing:
    """The tasks as they were posed to the fit."""
    asked = fit._budgets_asked
    found = prepared(tasks, fit.rewards, fit.regularizer, asked.pooled_limits)
    return Pricing.of(found, fit.rewards, asked)


def with_estimates(task: Task, fit: Fit) -> Task:
    """The task under those of its own budgets that its fit has estimated."""
    names = task.cmdp.constraint_names
    estimated = fit._budgets_asked.estimated_in(task)
    return under_budgets(task, {name: fit.budgets[names.index(name)] for name in estimated})


def each_fit(fit: Fit | SharedFit, tasks: Sequence[Task]) -> Sequence[Any]:
    """What has the multipliers and expected costs of each of the `prepared` tasks."""
    return [fit] if is_merged(tasks) else getattr(fit, "tasks", [fit])


def with_prices(fit: AnyFit, pricing: Pricing) -> AnyFit:
    """The fit with its prices among its weights."""
    if not pricing.prices:
        return fit
    prices = pricing.values(lambda index: each_fit(fit, pricing.stated)[index].multipliers)
    return replace(fit, weights=np.r_[fit.weights, prices], rewards=pricing.rewards)


def spent(fits: Sequence[Any], pricing: Pricing) -> Floats:
    """The mean of each priced cost, over the episodes of the tasks that share its price."""
    sizes = episodes_of(pricing.stated)
    places = [size * pricing.places(index) for index, size in enumerate(sizes)]
    total = sum(fit.expected_costs @ own for fit, own in zip(fits, places, strict=True))
    return np.asarray(total / sum(own.sum(axis=0) for own in places))


def with_budgets(fit: SharedFit, pricing: Pricing) -> tuple[SharedFit, Sequence[Task]]:
    """A fit to `pricing.tasks` in the terms of the class as given, and the tasks that it solves."""
    count, tasks, fits = len(pricing.given_rewards.names), pricing.stated, []
    shared: dict[str, Any] = {"_asked": pricing.asked}
    if pricing.prices:
        prices = _clear(fit, pricing)
        tasks = pricing.at_budgets(np.where(prices > 0, spent(fit.tasks, pricing), np.inf))
        shared |= {"weights": fit.weights[:count], "rewards": pricing.given_rewards}
        if fit.standard_errors is not None:
            shared["standard_errors"] = fit.standard_errors[:count]
    if pricing.unpaid:
        names = listing([*map(pricing.in_words, pricing.unpaid)])
        note = (
            f"The expert never risks {names}, so the estimate is a budget of zero. That may be "
            "chance or a preference; assess_budgets says whether it is evidence of a budget."
        )
        FitWarning._issue(note)
        shared["doubts"] = (*fit.doubts, note)
    for index, (task, own) in enumerate(zip(tasks, fit.tasks, strict=True)):
        changes: dict[str, Any] = shared | {"budgets": task.cmdp.budgets}
        if pricing.prices:
            model = rewarded(task.cmdp, pricing.given_rewards, shared["weights"], task.features)
            reward, whole = np.array(model.reward), own._rewarded_model
            changes |= _unpriced(own, pricing.places(index) @ prices) | {"reward": reward}
            changes["_rewarded_model"] = whole and (whole[0], at_each_step(whole[0], reward))
        fits.append(replace(own, **changes))
    return replace(fit, **shared, **over_tasks(tasks, fits), tasks=tuple(fits)), tasks


def watching(callback: Callback | None, pricing: Pricing) -> Callback | None:
    """A callback that is told of the prices as multipliers."""
    if callback is None or not pricing.prices:
        return callback

    def told(progress: Progress) -> object:
        weights, prices = np.split(progress.weights, [len(pricing.given_rewards.names)])
        each = [
            replace(own, **_unpriced(own, pricing.places(index) @ prices), weights=weights)
            for index, own in enumerate(progress.tasks)
        ]
        return callback(replace(each[0], tasks=tuple(each)))

    return told


def _clear(fit: SharedFit, pricing: Pricing) -> Floats:
    """The fit's prices, with zero for what is only noise."""
    prices = fit.weights[len(pricing.given_rewards.names) :]
    sizes = pricing.values(lambda i: np.abs(pricing.stated[i].cmdp.costs).max(axis=(0, 1)))
    return np.where(prices * sizes > NO_PRICE * getattr(fit.regularizer, "weight", 1), prices, 0)


def _unpriced(result: Fit | Progress, prices: Floats) -> dict[str, Any]:
    """The fields that change when (K,) `prices` leave the reward."""
    paid = float(prices @ result.expected_costs)
    totals = {name: getattr(result, name) + paid for name in ("objective", "expected_return")}
    return totals | {"multipliers": result.multipliers + prices}
