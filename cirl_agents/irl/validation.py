"""Comparing fits with no ground truth, by the likelihood of episodes that they did not see."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import FitWarning
from cirl_agents.irl.fit import EstimatorChoice, for_estimator, unchecked_fit
from cirl_agents.irl.folds import Folds, HoldOut, choices_in
from cirl_agents.irl.replanning import prices_of
from cirl_agents.irl.results import SharedFit
from cirl_agents.irl.rewards import RewardClass, features_of, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, as_tasks
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Entropy, Regularizer, weight_of
from cirl_envs import CMDP
from cirl_envs.errors import CirlWarning, InputError

_NOT_GIVEN: Any = ...


@dataclass(frozen=True)
class HeldOut:
    """The mean `log_likelihood` of a held-out step, in nats, and its error across the folds."""

    log_likelihood: float
    standard_error: float
    steps: int


@dataclass(frozen=True, eq=False)
class RidgeChoice:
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
    pooled_budgets: Mapping[str, float] | None = None,
) -> HeldOut:
    """Score each of `folds` shares of the episodes under a fit to the others.

    Episodes of one of `demos.groups` stay together. The same seed gives the same split. A list of
    tasks takes the place of both `cmdp` and `demos`, as in `cross_validate(tasks, rewards)`.

    Args:
        hold_out: "tasks" keeps each task's episodes together, to ask how well the weights carry
            over to a model or a destination that the fit did not see.
        pooled_budgets: as in `fit_shared_reward`. Each fit gets its episodes' share of them, by a
            fit to all, and held-out episodes get its prices.
    """
    tasks, rewards, regularizer = _arguments(cmdp, demos, rewards, regularizer)
    split = Folds.of(tasks, rewards, regularizer, hold_out, folds, seed)
    return _scored(split, rewards, regularizer, estimator, pooled_budgets)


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
    pooled_budgets: Mapping[str, float] | None = None,
) -> RidgeChoice:
    """The ridge with the best `cross_validate` score, whose arguments it takes.

    By default it tries powers of ten, downwards from one that suits the features' size, until the
    score stops rising.
    """
    tasks, rewards, regularizer = _arguments(cmdp, demos, rewards, regularizer)
    split = Folds.of(tasks, rewards, regularizer, hold_out, folds, seed)
    each = [tasks._merged()] if isinstance(tasks, RouteTasks) else tasks
    largest = max(abs(features_of(rewards, x.cmdp, x.features)).max() for x in each)
    size = (largest / weight_of(regularizer)) ** 2
    ladder = 10.0 ** (np.round(np.log10(size or 1.0)) - np.arange(10))
    tried: dict[float, tuple[HeldOut, RewardClass]] = {}
    best = None
    for ridge in map(float, ladder if ridges is None else ridges):
        other = with_limits(rewards, rewards.bound, ridge)
        score = _scored(split, other, regularizer, estimator, pooled_budgets)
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
    pooled_budgets: Mapping[str, float] | None,
) -> HeldOut:
    def fitted(tasks: Sequence[Task], budgets: Mapping[str, float] | None) -> SharedFit:
        posed = for_estimator(tasks, rewards, regularizer, estimator, budgets)
        return unchecked_fit(posed, rewards, regularizer, estimator)

    sums, steps, whole = np.zeros(split.count), np.zeros(split.count), None
    for fold in range(split.count):
        seen, unseen = split.apart(fold)
        # A fit to all the episodes gives the same warnings.
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            if pooled_budgets:
                whole = whole or fitted(split.tasks, pooled_budgets)
            shares = None if whole is None else _share_of_budgets(whole, seen)
            sums[fold] = fitted(seen, shares).score(unseen)
        steps[fold] = choices_in(unseen)
    if np.isneginf(sums).any():
        FitWarning._issue(
            "A held-out action has probability zero under the fit; use Entropy or KL."
        )
        return HeldOut(-np.inf, np.inf, int(steps.sum()))
    mean = sums.sum() / steps.sum()
    error = np.std(sums - mean * steps, ddof=1) * np.sqrt(split.count) / steps.sum()
    return HeldOut(float(mean), float(error), int(steps.sum()))


def _share_of_budgets(whole: SharedFit, seen: Sequence[Task]) -> dict[str, float]:
    """The budgets for all episodes, moved by how much more those `seen` are fitted to pay."""
    prices, means = (
        prices_of(vars(whole)),
        dict(zip(whole.cost_names, whole.expected_costs, strict=True)),
    )
    spent = zip(prices, whole._reward.spending(seen, prices).tolist(), strict=True)
    return {name: whole.pooled_budgets[name] + own - means[name] for name, own in spent}


def _arguments(
    cmdp: Any, demos: Any, rewards: Any, regularizer: Any
) -> tuple[Sequence[Task], RewardClass, Regularizer | None]:
    """With a list of tasks, the arguments after it come one place earlier."""
    if isinstance(cmdp, Sequence) and isinstance(demos, RewardClass):
        return cmdp, demos, regularizer if rewards is _NOT_GIVEN else rewards
    if not isinstance(cmdp, Sequence):
        check_model(cmdp, regularizer)
    return as_tasks(cmdp, demos), rewards, regularizer
