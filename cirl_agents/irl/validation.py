"""Comparing fits with no ground truth, by the likelihood of episodes that they did not see."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.errors import FitWarning
from cirl_agents.irl.fit import EstimatorChoice, unchecked_fit
from cirl_agents.irl.rewards import RewardClass, features_of, with_limits
from cirl_agents.irl.tasks import Task, clusters_of, require_tasks
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Entropy, Regularizer, weight_of
from cirl_envs import CMDP
from cirl_envs.errors import CirlWarning, InputError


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
    cmdp: CMDP,
    demos: Demonstrations,
    rewards: RewardClass,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    estimator: EstimatorChoice = "likelihood",
    folds: int = 5,
    seed: int | None = 0,
) -> HeldOut:
    """Score each of `folds` shares of the episodes under a fit to the others.

    Episodes of one of `demos.groups` stay together. The same seed gives the same split.
    """
    check_model(cmdp, regularizer)
    demos = check_demonstrations(cmdp, demos)
    (clusters,) = clusters_of([demos])
    if not 2 <= folds <= (count := int(clusters.max()) + 1):
        raise InputError(
            f"folds is {folds}, but must lie from 2 to the {count} episodes or groups."
        )
    fold_of = (np.random.default_rng(seed).permutation(count) % folds)[clusters]
    sums, steps = np.zeros(folds), np.zeros(folds)
    for fold in range(folds):
        seen, unseen = (demos[np.flatnonzero(x)] for x in (fold_of != fold, fold_of == fold))
        # A fit to all the episodes gives the same warnings.
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            fit = unchecked_fit([Task(cmdp, seen)], rewards, regularizer, estimator).tasks[0]
        sums[fold] = log_likelihood(fit.policy, unseen, cmdp=cmdp)
        steps[fold] = np.count_nonzero(~cmdp.terminal[unseen.states])
    if np.isneginf(sums).any():
        FitWarning._issue(
            "A held-out action has probability zero under the fit; use Entropy or KL."
        )
        return HeldOut(-np.inf, np.inf, int(steps.sum()))
    mean = sums.sum() / steps.sum()
    error = np.std(sums - mean * steps, ddof=1) * np.sqrt(folds) / steps.sum()
    return HeldOut(float(mean), float(error), int(steps.sum()))


def choose_ridge(
    cmdp: CMDP,
    demos: Demonstrations,
    rewards: RewardClass,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    ridges: Sequence[float] | None = None,
    estimator: EstimatorChoice = "likelihood",
    folds: int = 5,
    seed: int | None = 0,
) -> RidgeChoice:
    """The ridge with the best `cross_validate` score.

    By default it tries powers of ten, downwards from one that suits the features' size, until the
    score stops rising.
    """
    require_tasks([Task(cmdp, demos)], rewards, regularizer)
    size = (abs(features_of(rewards, cmdp)).max() / weight_of(regularizer)) ** 2
    ladder = 10.0 ** (np.round(np.log10(size or 1.0)) - np.arange(10))
    tried: dict[float, tuple[HeldOut, RewardClass]] = {}
    best = None
    for ridge in map(float, ladder if ridges is None else ridges):
        other = with_limits(rewards, rewards.bound, ridge)
        score = cross_validate(
            cmdp, demos, other, regularizer, estimator=estimator, folds=folds, seed=seed
        )
        tried[ridge] = score, other
        if best is None or score.log_likelihood > tried[best][0].log_likelihood:
            best = ridge
        elif ridges is None and ridge < best / 50:
            break
    if best is None:
        raise InputError("ridges is empty; give some to try, or None.")
    return RidgeChoice(best, tried[best][1], tuple(tried), tuple(s for s, _ in tried.values()))
