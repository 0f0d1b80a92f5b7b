"""Comparing fits with no ground truth, by the likelihood of episodes that they did not see."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import FitWarning
from cirl_agents.irl.fit import EstimatorChoice, _asked, for_estimator, unchecked_fit
from cirl_agents.irl.folds import Folds, HoldOut, choices_in
from cirl_agents.irl.priced_fits import with_budgets
from cirl_agents.irl.pricing import ESTIMATE, Asked, OwnBudgets, PooledBudgets, Pricing
from cirl_agents.irl.replanning import prices_of
from cirl_agents.irl.results import SharedFit
from cirl_agents.irl.rewards import RewardClass, features_of, require_linear, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, as_tasks, task_label
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Entropy, Regularizer, weight_of
from cirl_envs import CMDP
from cirl_envs.arrays import by_label
from cirl_envs.display import Brief
from cirl_envs.errors import CirlWarning, InputError, Remedy

_NOT_GIVEN: Any = ...


@dataclass(frozen=True)
class HeldOut:
    """The mean `log_likelihood` of a held-out step, in nats, and its error across the folds.

    Attributes:
        standard_error: of that mean.
        steps: how many steps were scored.
    """

    log_likelihood: float
    standard_error: float
    steps: int


@dataclass(frozen=True, eq=False)
class RidgeChoice(Brief):
    """The best `ridge`, the class `rewards` with it, and the `scores` of all the `ridges` tried."""

    ridge: float
    rewards: RewardClass
    ridges: tuple[float, ...]
    scores: tuple[HeldOut, ...]


def cross_validate(
    cmdp: CMDP | Sequence[Task],
    demos: Demonstrations | RewardClass | None = None,
    rewards: RewardClass | Regularizer | None = _NOT_GIVEN,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    estimator: EstimatorChoice = "likelihood",
    folds: int = 5,
    seed: int | None = 0,
    hold_out: HoldOut = "episodes",
    budgets: OwnBudgets | None = None,
    pooled_budgets: PooledBudgets | None = None,
) -> HeldOut:
    """Score each of `folds` shares of the episodes under a fit to the others.

    Episodes of one of `demos.groups` stay together. The same seed gives the same split. A list of
    tasks takes the place of both `cmdp` and `demos`, as in `cross_validate(tasks, rewards)`.

    Args:
        hold_out: "tasks" keeps each task's episodes together, to ask how well the weights carry
            over to a model or a destination that the fit did not see.
        budgets: as in `fit_reward`. Each fit estimates its own, and held-out episodes get its
            prices. So a task that is held out whole cannot have estimated budgets of its own.
        pooled_budgets: as in `fit_shared_reward`. Each fit gets its episodes' share of them, by a
            fit to all, and held-out episodes get its prices.
    """
    tasks, rewards, regularizer = _arguments(cmdp, demos, rewards, regularizer)
    split = Folds.of(tasks, rewards, regularizer, hold_out, folds, seed)
    return _scored(split, rewards, regularizer, estimator, _asked(tasks, budgets, pooled_budgets))


def choose_ridge(
    cmdp: CMDP | Sequence[Task],
    demos: Demonstrations | RewardClass | None = None,
    rewards: RewardClass | Regularizer | None = _NOT_GIVEN,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    ridges: Sequence[float] | None = None,
    estimator: EstimatorChoice = "likelihood",
    folds: int = 5,
    seed: int | None = 0,
    hold_out: HoldOut = "episodes",
    budgets: OwnBudgets | None = None,
    pooled_budgets: PooledBudgets | None = None,
) -> RidgeChoice:
    """The ridge with the best held-out score. The arguments are those of `cross_validate`.

    By default it tries powers of ten, downwards from one that suits the features' size, until the
    score stops rising.

    Args:
        ridges: the values to try instead.
    """
    tasks, rewards, regularizer = _arguments(cmdp, demos, rewards, regularizer)
    require_linear(rewards, "choose_ridge", Remedy("let its fit choose, with {}", ridge=None))
    split = Folds.of(tasks, rewards, regularizer, hold_out, folds, seed)
    each = [tasks._merged()] if isinstance(tasks, RouteTasks) else tasks
    largest = max(abs(features_of(rewards, x.cmdp, x.features)).max() for x in each)
    size = (largest / weight_of(regularizer)) ** 2
    ladder = 10.0 ** (np.round(np.log10(size or 1.0)) - np.arange(10))
    tried: dict[float, tuple[HeldOut, RewardClass]] = {}
    asked, best = _asked(tasks, budgets, pooled_budgets), None
    for ridge in map(float, ladder if ridges is None else ridges):
        other = with_limits(rewards, rewards.bound, ridge)
        score = _scored(split, other, regularizer, estimator, asked)
        tried[ridge] = score, other
        if best is None or score.log_likelihood > tried[best][0].log_likelihood:
            best = ridge
        elif ridges is None and ridge < best / 50:
            break
    if best is None:
        raise InputError("ridges is empty; give some to try, or None.")
    return RidgeChoice(best, tried[best][1], tuple(tried), tuple(s for s, _ in tried.values()))


def _scored(
    split: Folds,
    rewards: RewardClass,
    regularizer: Regularizer | None,
    estimator: EstimatorChoice,
    asked: Asked,
) -> HeldOut:
    def fitted(tasks: Sequence[Task], pooled: PooledBudgets | None) -> SharedFit:
        own = Asked(asked.own, pooled)
        posed = for_estimator(tasks, rewards, regularizer, estimator, own.pooled_limits)
        pricing = Pricing.of(posed, rewards, own)
        found = unchecked_fit(pricing.tasks, pricing.rewards, regularizer, estimator)
        return with_budgets(found, pricing)[0]

    pooled = dict(by_label(asked.pooled) or {})
    stated = [name for name, x in pooled.items() if x != ESTIMATE]
    if stated and asked.own is not None:
        raise InputError(
            "The folds cannot share out a stated pooled budget beside other budgets of the fit's.",
            Remedy('give "estimate" in {} too', pooled_budgets=...),
            Remedy("leave out {}", budgets=...),
        )
    sums, steps, whole = np.zeros(split.count), np.zeros(split.count), None
    for fold in range(split.count):
        seen, unseen = split.apart(fold)
        # A fit to all the episodes gives the same warnings.
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            if stated:
                whole = fitted(split.tasks, asked.pooled) if whole is None else whole
                shares = _share_of_budgets(whole, seen)
                pooled |= {name: shares[name] for name in stated}
            order = _places_of_unseen(split, fold, asked)
            fit = fitted(seen, pooled or asked.pooled)
            fit = replace(fit, tasks=[fit.tasks[place] for place in order]) if order else fit
            sums[fold] = fit.score(unseen)
        steps[fold] = choices_in(unseen)
    if np.isneginf(sums).any():
        FitWarning._issue(
            "A held-out action has probability zero under the fit; use Entropy or KL."
        )
        return HeldOut(-np.inf, np.inf, int(steps.sum()))
    mean = sums.sum() / steps.sum()
    error = np.std(sums - mean * steps, ddof=1) * np.sqrt(split.count) / steps.sum()
    return HeldOut(float(mean), float(error), int(steps.sum()))


def _places_of_unseen(split: Folds, fold: int, asked: Asked) -> list[int]:
    """Where each held-out task is among those that are fitted, if it needs prices of its own."""
    pooled = {*(by_label(asked.pooled) or ())}
    if asked.own is None or not any({*asked.estimated_in(x)} - pooled for x in split.tasks):
        return []
    seen = [index for index, labels in enumerate(split.labels) if (labels != fold).any()]
    unseen = [index for index, labels in enumerate(split.labels) if (labels == fold).any()]
    if lost := [index for index in unseen if index not in seen]:
        raise InputError(
            f"All of task {task_label(lost[0], split.tasks)} is held out at once, so there is no "
            "estimate of its own budgets to score it under.",
            Remedy("estimate one budget for all tasks, with {}", pooled_budgets=...),
            Remedy("state the {}", budgets=...),
        )
    return [*map(seen.index, unseen)]


def _share_of_budgets(whole: SharedFit, seen: Sequence[Task]) -> dict[str, float]:
    """The budgets for all episodes, moved by how much more those `seen` are fitted to pay."""
    prices = prices_of(vars(whole))
    means = dict(zip(whole.cost_names, whole.expected_costs, strict=True))
    spent = zip(prices, whole._reward.spending(seen, prices).tolist(), strict=True)
    return {name: whole.pooled_budgets[name] + own - means[name] for name, own in spent}


def _arguments(
    cmdp: Any, demos: Any, rewards: Any, regularizer: Any
) -> tuple[Sequence[Task], RewardClass, Regularizer | None]:
    """With a list of tasks, the arguments after it come one place earlier."""
    if isinstance(cmdp, Sequence) and (isinstance(demos, RewardClass) or callable(demos)):
        return cmdp, demos, regularizer if rewards is _NOT_GIVEN else rewards
    if not isinstance(cmdp, Sequence):
        check_model(cmdp, regularizer)
    return as_tasks(cmdp, demos), rewards, regularizer
