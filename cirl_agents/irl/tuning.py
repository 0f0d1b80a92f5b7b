"""A bound or a ridge for a user who names none.

A reward on a hazard and the price of its budget have the same effect, so sampling noise pushes such
a weight to the edge of any ball, and the policy without budgets goes wrong. The remedy is a ball no
larger than the data call for. The likelihood is flat along such a weight, and needs no ball.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cirl_agents.data.estimates import log_likelihood
from cirl_agents.errors import EndlessError, FitWarning, UnboundedError
from cirl_agents.irl.fit import (
    QUICK_PAIRS,
    EstimatorChoice,
    fit_reward,
    fit_shared_reward,
    shared_fit,
    stopping_alone,
)
from cirl_agents.irl.folds import HoldOut
from cirl_agents.irl.limits import feature_sizes, weak_ridge
from cirl_agents.irl.posing import prepared
from cirl_agents.irl.pricing import Asked, OwnBudgets, PooledBudgets
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, is_limited, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.shrinkage import with_lost_weights
from cirl_agents.irl.tasks import Task, clusters_of, is_lone, pairs_in
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.solvers.balls import Ball, L1Ball
from cirl_agents.solvers.descent.dual import DENSE_PARAMETERS
from cirl_agents.solvers.loop import Callback
from cirl_envs.arrays import Floats
from cirl_envs.errors import CirlWarning, InputError, Remedy

LARGE_PAIRS = 400_000  # A fit takes seconds here, and over a minute at ten times as many.
TIED_NATS = 2.0  # about what a 95% likelihood-ratio test allows one parameter
MAX_DOUBLINGS = 16
FEW_WEIGHTS = 20  # A ball around more is meant to shrink them.
WIDE = 1.5  # times the least radius: a ball that has room for the weights which that one holds back
NO_WEIGHT = 1e-7  # of the radius: a weight that a ball holds at zero, but for rounding

Outcome = TypeVar("Outcome")


def count_pairs(tasks: Sequence[Task]) -> int:
    """The state-action pairs of all the tasks, once for each step of a horizon."""
    if isinstance(tasks, RouteTasks):
        return len(tasks.network._turns) * len(tasks)
    return pairs_in(tasks)


def is_large(tasks: Sequence[Task]) -> bool:
    """Whether there is time for only the solves that a result needs."""
    return count_pairs(tasks) > LARGE_PAIRS


def size_in_words(tasks: Sequence[Task]) -> str:
    """Such as "900 states at each of 50 steps", for a message about what is too large."""
    if isinstance(tasks, RouteTasks):
        return f"{len(tasks.network.link_names):,} links for each of {len(tasks):,} destinations"
    states = f"{sum(task.cmdp.n_states for task in tasks):,} states"
    if steps := max(task.cmdp.horizon or 0 for task in tasks):
        states += f" at each of {steps:,} steps"
    return states + f" in {len(tasks):,} tasks" * (len(tasks) > 1)


def likelihood_under(fit: Fit | SharedFit, tasks: Sequence[Task], least: float = 0.0) -> float:
    """The nats of the fitted tasks' logs, in which each action has at `least` this probability."""
    if isinstance(tasks, RouteTasks):
        return fit.score(tasks) if fit.log_likelihood is None else fit.log_likelihood
    logs: list[Any] = [task.expert for task in tasks]
    each = zip(tasks, logs, [fit] if isinstance(fit, Fit) else fit.tasks, strict=True)
    return sum(
        log_likelihood(np.maximum(own.policy, least), demos, cmdp=task.cmdp)
        for task, demos, own in each
    )


def _unshrunk(weights: Mapping[float, Floats], least: float) -> float:
    """The 1-norm, in a wide ball, of the weights that the `least` one does not hold at zero.

    If they fill the wide ball too, they may be chasing noise, and `least` stands.
    """
    wide = min((radius for radius in weights if radius >= WIDE * least), default=max(weights))
    size = float(np.abs(weights[wide][np.abs(weights[least]) > NO_WEIGHT * least]).sum())
    return size if size < min(WIDE * least, 0.95 * wide) else least


def _peak(scores: Mapping[float, float]) -> float:
    """Where the parabola through the scores of three radii is highest, between those radii."""
    curve = np.polynomial.Polynomial.fit([*scores], [*scores.values()], 2)
    tops = np.clip(curve.deriv().roots(), min(scores), max(scores))
    return float(max([*scores, *tops], key=curve))


def default_ball(
    tasks: Sequence[Task], estimator: object, n_features: int, *, regularized: bool
) -> type[Ball] | None:
    """The kind of bound for a class that has none, or None where a weak ridge takes its place."""
    slow = is_large(tasks) or n_features > DENSE_PARAMETERS
    return None if estimator == "likelihood" or (regularized and slow) else L1Ball


@dataclass(frozen=True)
class Tuner:
    """Fits the tasks' logs, and chooses what their reward class leaves open.

    A task that `is_lone` gives a `Fit`, and any others a `SharedFit`.
    `watch(stage, rewards, final)` hears of each fit to the whole log, and returns its callback.
    """

    tasks: Sequence[Task]
    regularizer: Regularizer | None
    estimator: EstimatorChoice
    watch: Callable[[str, RewardClass, bool], Callback | None]
    seed: int | None = 0
    pooled_budgets: PooledBudgets | None = None
    hold_out: HoldOut = "episodes"
    budgets: OwnBudgets | None = None

    def fit(self, rewards: RewardClass, *, rescue: bool, **options: Any) -> Fit | SharedFit:
        """The fit. With `rescue`, a class in which no finite weights fit is `limited`."""
        try:
            fit = self._fit(rewards, self.watch("Fitting the reward", rewards, True), **options)
        except UnboundedError:
            if not rescue:
                raise
        else:
            return self._checked(fit)
        rewards = self.limited(rewards)
        limit = rewards.bound or f"A weak ridge of {rewards.ridge:.3g}"
        FitWarning._issue(
            "No finite weights fit best, since the features can rule out actions that the log "
            f"never takes, or chase its noise. {limit} keeps them finite, and decides their size.",
            Remedy("use fewer {}", features=...),
            Remedy("set a {}", ridge=...),
        )
        return self.fit(rewards, rescue=False, **options)

    def prepared(self, rewards: RewardClass) -> RewardClass:
        """The class with the limit that the estimator needs from the start, if it lacks one."""
        if is_limited(rewards) or self.estimator == "likelihood":
            return rewards
        rewards = self.limited(rewards)
        if rewards.bound is None:
            FitWarning._issue(
                f"With {size_in_words(self.tasks)} and {len(rewards.names):,} features the "
                "search for a radius is skipped, and a weak ridge keeps the weights finite. The "
                "weight of a feature that acts like a cost can then be far off.",
                Remedy("if there is one, give a {} and its {}", bound=..., radius=...),
                Remedy("use {}", estimator="likelihood"),
            )
        return rewards

    def limited(self, rewards: RewardClass) -> RewardClass:
        """The class in the `default_ball`, or else with the ridge of a wide normal prior."""
        count, regularized = len(rewards.names), bool(self.regularizer)
        if ball := default_ball(self.tasks, self.estimator, count, regularized=regularized):
            return self.in_least_ball(rewards, ball)
        tasks, likelihood = self._posed(rewards), self.estimator == "likelihood"
        return with_limits(
            rewards, None, weak_ridge(tasks, rewards, self.regularizer, likelihood=likelihood)
        )

    def in_least_ball(self, rewards: RewardClass, ball: type[Ball]) -> RewardClass:
        """The class in the least ball whose fit makes the log about as likely as any tried.

        The radius doubles until that fails twice to help, even the smallest feature, and is then
        bisected to within 5%. That ball shrinks even the weights that the log plainly needs, so an
        L1 ball is then widened to the size that those have in a wide one. If that makes the log
        clearly less likely, the most likely radius on the way is taken.
        """
        if self.regularizer is None:  # A reward's scale is then free.
            return with_limits(rewards, ball(1.0), rewards.ridge)
        scores: dict[float, float] = {}
        weights: dict[float, Floats] = {}
        endless: list[EndlessError] = []

        def attempt(radius: float) -> bool:
            """Score the radius, and say whether it holds the weights back."""
            trial = with_limits(rewards, ball(radius), rewards.ridge)
            callback = self.watch(f"Trying the radius {radius:.3g}", trial, False)
            with warnings.catch_warnings(action="ignore", category=CirlWarning):
                try:
                    fit = self._trial(trial, callback)
                except EndlessError as error:  # At discount 1, small weights let loops pay.
                    endless.append(error)
                    return True
                scores[radius], weights[radius] = self._score(fit), fit.weights
            return fit.at_bound

        def least() -> float:
            return min(
                r for r, score in scores.items() if score >= max(scores.values()) - TIED_NATS
            )

        # The radii at which each size of feature begins to matter.
        sizes = feature_sizes(self._posed(rewards), rewards)[::-1]
        radius = (starts := weight_of(self.regularizer) / 3 / sizes)[0]
        for _ in range(MAX_DOUBLINGS + int(np.log2(starts[-1] / starts[0]))):
            if not attempt(float(radius)):
                break
            if scores and radius >= 4 * least():
                if radius >= 2 * starts[-1]:
                    break
                radius = max(radius, starts[starts > radius / 2][0] / 2)
            radius *= 2
        if not scores:
            raise endless[-1]
        for exponent in (1 / 2, 1 / 4, 1 / 8, 1 / 16):
            radius = least()
            attempt(radius / 2**exponent)
            peaked = scores[max(scores)] < scores[radius] - TIED_NATS
            if peaked and least() == radius:
                attempt(radius * 2**exponent)
        radius = least()
        if ball is L1Ball and (wider := _unshrunk(weights, radius)) > radius:
            floor = scores[radius] - TIED_NATS
            attempt(wider)
            if scores.get(wider, floor) < floor:  # The feature sums overshoot the log.
                attempt(middle := (radius + wider) / 2)
                if middle in scores:
                    attempt(wider := _peak({x: scores[x] for x in (radius, middle, wider)}))
            radius = wider if scores.get(wider, -np.inf) >= floor else radius
        return with_limits(rewards, ball(radius), rewards.ridge)

    def across_folds(self, method: Callable[..., Outcome], rewards: RewardClass) -> Outcome:
        """`cross_validate` or `choose_ridge`, on five folds or as many as the log allows."""
        logs: list[Any] = [task.expert for task in self._posed(rewards)]
        count, units = max(int(x.max()) for x in clusters_of(logs)) + 1, "episodes or groups"
        if self.hold_out == "tasks":
            count, units = len(self.tasks), "tasks"
        if count < 2:
            raise InputError(f"Scoring held-out episodes needs two or more {units}.")
        options: dict[str, Any] = {
            "estimator": self.estimator,
            "folds": min(5, count),
            "seed": self.seed,
            "budgets": self.budgets,
        }
        options |= {"hold_out": self.hold_out, "pooled_budgets": self.pooled_budgets}
        return method(self.tasks, rewards, self.regularizer, **options)

    def _checked(self, fit: Fit | SharedFit) -> Fit | SharedFit:
        """An occupancy fit on the edge of its bound, held against the likelihood's if quick."""
        shaped = self.estimator == "occupancy" and fit.converged and fit.at_bound
        small = count_pairs(self.tasks) <= QUICK_PAIRS and len(fit.weights) <= FEW_WEIGHTS
        if not (shaped and small and fit.agreement) or fit.agreement.rejected:
            return fit
        free = with_limits(fit.rewards, None, fit.rewards.ridge)
        likeliest = partial(replace(self, estimator="likelihood")._fit, free, None)
        return with_lost_weights(fit, likeliest, self._score(fit))

    def _posed(self, rewards: RewardClass) -> Sequence[Task]:
        pooled = Asked(pooled=self.pooled_budgets).pooled_limits
        return prepared(self.tasks, rewards, self.regularizer, pooled)

    def _score(self, fit: Fit | SharedFit) -> float:
        # An action that a zero budget excludes must not make every radius equally bad.
        return likelihood_under(fit, self.tasks, least=1e-300)

    def _trial(self, rewards: RewardClass, callback: Callback | None) -> SharedFit:
        fit = partial(shared_fit, doubted=False, budgets=self.budgets, callback=callback)
        settings = rewards, self.regularizer, self.estimator
        if not is_lone(self.tasks):
            return fit(self.tasks, *settings, pooled_budgets=self.pooled_budgets, strict=False)
        with stopping_alone():
            task = Task(self.tasks[0].cmdp, self.tasks[0].expert)
            return fit([task], *settings, pooled_budgets=None, strict=False)

    def _fit(
        self, rewards: RewardClass, callback: Callback | None, **options: Any
    ) -> Fit | SharedFit:
        options |= {"estimator": self.estimator, "budgets": self.budgets, "callback": callback}
        if is_lone(self.tasks):
            task = self.tasks[0]
            return fit_reward(task.cmdp, task.expert, rewards, self.regularizer, **options)
        options["pooled_budgets"] = self.pooled_budgets
        return fit_shared_reward(self.tasks, rewards, self.regularizer, **options)
