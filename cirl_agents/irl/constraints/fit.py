"""Learning which costs an expert has budgets for."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.errors import DataWarning, FitWarning
from cirl_agents.irl.agreement.result import LEVEL
from cirl_agents.irl.constraints.budgets import constrained, with_forbidden
from cirl_agents.irl.constraints.doubts import LEARN, against_groups, doubts_about, of_one_log
from cirl_agents.irl.constraints.experts import Expert, PricedFit
from cirl_agents.irl.constraints.mimics import mimics_of
from cirl_agents.irl.constraints.result import Constraints
from cirl_agents.irl.constraints.search import RIVAL_NATS, Selection, searched
from cirl_agents.irl.constraints.ties import groups_of, without_accidents
from cirl_agents.irl.estimators.protocol import Estimate
from cirl_agents.irl.estimators.spread_fits import snapping_doubts
from cirl_agents.irl.features import Features, ready_features
from cirl_agents.irl.fit import fit_shared_reward, refusal_of
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import (
    FeatureInput,
    LinearRewards,
    RewardClass,
    features_of,
    require_linear,
    rewarded,
)
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, about_task, as_tasks, require_tasks, task_prefix
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.descent.dual import has_few_weights
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, require_count
from cirl_envs.cmdp import MAX_CONSTRAINTS
from cirl_envs.errors import InputError, Message, Remedy, about

MOST_PLANS, PLANNED_PAIRS = 100, 200_000  # that check whether a price is ruled out
SURE_ERRORS = 2.0  # standard errors above its estimate, at which a price is ruled out

_POOR = Message(
    "The test of fit fails, so the selected candidates may only make up for a wrong reward or "
    "model, or others may be missing.",
    LEARN,
    Remedy("try other {}", candidates=...),
)
_HELD_BACK = Message(
    "The bound holds the reward's weights back, and prices may make up for that.",
    Remedy("loosen the {}", bound=...),
)
_OTHER_POLICY = Message(
    "The budgets do not give the fitted policy back, as when the model's start hardly leads to a "
    "hazard that the log meets.",
    Remedy("give the model the log's start in {}", initial=...),
)


def fit_constraints(
    cmdp: CMDP | Sequence[Task],
    demos: Demonstrations | None = None,
    candidates: FeatureInput | None = None,
    rewards: RewardClass | None = None,
    regularizer: Regularizer = Entropy(1.0),
    *,
    max_selected: int = 250,
) -> Constraints:
    """The few candidate costs that the expert pays to avoid, and a model with budgets for them.

    The model's own costs and budgets are never read.

    Args:
        cmdp, demos: a model and a log, or a list of tasks alone. Those share the selected
            candidates, and each has its own reward, prices and budgets.
        candidates: N possible costs, in any form of features. By default one for each state.
        rewards: the class from which the reward is learned too. By default it is `cmdp.reward`.
        regularizer: the expert's, `Entropy` or `KL`.
        max_selected: at which the search stops, with a doubt. At most 1,000.
    """
    require_linear(rewards, "fit_constraints")
    require_count("max_selected", max_selected, 1, MAX_CONSTRAINTS)
    tasks, costs, classes = _checked(as_tasks(cmdp, demos), candidates, rewards, regularizer)
    experts = []
    for index, (task, own) in enumerate(zip(tasks, classes, strict=True)):
        with about_task(index, tasks):
            experts.append(Expert.of(task, own, costs, regularizer))
        if not has_few_weights(experts[-1].problem):
            raise InputError(f"rewards has {len(own.names):,} features, too many here; use fewer.")
    rescalable = [x.knowing_reward(up_to_scale=True) for x in experts if rewards is None]
    experts = [x.knowing_reward() if rewards is None else x for x in experts]
    best, cases = searched(Selection.empty(experts, max_selected))
    doubts = [*snapping_doubts(tasks), *doubts_about(best, costs.names, rescalable)]
    shared, evidence = without_accidents(best, cases)
    doubts += against_groups(shared, evidence, costs.names)
    doubts += of_one_log(shared, tasks, costs.names)
    prices, models, members, fits = [], [], [], []
    for index, (task, own) in enumerate(zip(tasks, classes, strict=True)):
        priced, forbidden = with_forbidden(shared.fits[index])
        weights = np.ones(1) if rewards is None else priced.weights
        model = task.cmdp if rewards is None else rewarded(task.cmdp, own, weights, task.features)
        model, parts = constrained(model, costs, priced, forbidden, _errors(shared, index))
        fit, found = _tested(replace(task, cmdp=model), own, weights, priced, len(tasks))
        doubts += [x._at(task_prefix(index, tasks)) for x in found]
        prices.append(np.where(np.isin(np.arange(len(evidence)), forbidden), np.inf, priced.prices))
        models.append(model)
        members.append(tuple(tuple(part.tolist()) for part in parts))
        fits.append(fit)
    for doubt in doubts:
        FitWarning._issue(doubt)
    selected, groups = np.flatnonzero(np.any(prices, axis=0)), groups_of(cases, len(evidence))
    mimics: dict[str, tuple[int, ...]] = {}
    for feature, group in mimics_of(best):
        if len(group):
            name = classes[0].names[feature]
            mimics[name] = tuple(sorted({*mimics.get(name, ()), *group.tolist()}))
    explained = [*selected, *(x for group in (*groups, *mimics.values()) for x in group)]
    alone = isinstance(cmdp, CMDP | Task)
    return Constraints(
        names=tuple(costs.names),
        selected=selected,
        prices=np.array(prices)[0 if alone else slice(None), selected],
        evidence=evidence[selected],
        threshold=best.threshold,
        groups=groups,
        mimics=mimics,
        unknown=np.setdiff1d(_unknown(best), np.array(explained, np.intp)),
        cmdp=models[0] if alone else tuple(models),
        members=members[0] if alone else tuple(members),
        fit=fits[0] if alone else tuple(fits),
        doubts=tuple(doubts),
    )


def _checked(
    tasks: Sequence[Task],
    candidates: FeatureInput | None,
    rewards: RewardClass | None,
    regularizer: Regularizer,
) -> tuple[list[Task], LinearRewards, list[RewardClass]]:
    """The tasks without their costs, the candidates, and each task's reward class."""
    if isinstance(tasks, RouteTasks):
        remedy = Remedy("name the costs, and give fit_shared_reward {}", budgets="estimate")
        raise InputError("fit_constraints takes no routes on a network.", remedy)
    if refusal := refusal_of("likelihood", regularizer, None):
        remedy = Remedy("use {}", regularizer=Entropy(1.0))
        raise InputError(f"fit_constraints {refusal}.", remedy)
    require_tasks(tasks, LinearRewards([[0.0]]) if rewards is None else rewards, regularizer)
    with about("In candidates: ", features="candidates"):
        given = ready_features(tasks[0].cmdp, "states") if candidates is None else candidates
        names = None if isinstance(given, Features) else _numbered(given)
        costs = LinearRewards(given, names=names)
    bare, classes = [], list[RewardClass]()
    for index, task in enumerate(tasks):
        with about_task(index, tasks):
            _require_shape(costs, task.cmdp)
            if not isinstance(task.expert, Demonstrations):
                remedy = Remedy("for a policy, call collect(env, policy, episodes)")
                raise InputError(
                    "demos must be Demonstrations, since evidence needs a log.", remedy
                )
            if rewards is not None:
                classes.append(rewards)
            elif task.cmdp.given_reward is not None:
                classes.append(LinearRewards(task.cmdp.given_reward[..., None], names=["reward"]))
            else:
                remedies = Remedy("give it one with replace(reward=...)"), LEARN
                raise InputError("The model has no reward.", *remedies)
        features = None if rewards is None else task.features
        bare.append(Task(task.cmdp.replace(costs=None), task.expert, features, name=task.name))
    return bare, costs, classes


def _require_shape(candidates: LinearRewards, cmdp: CMDP) -> None:
    with about("In candidates: ", features="candidates"):
        given = candidates.features_in(cmdp)
        shape = (given.values if isinstance(given, Features) else given).shape
        if shape[0] in (cmdp.n_states, cmdp.allowed.size):
            features_of(candidates, cmdp)
            return
    raise InputError(
        f"candidates has shape {shape}, but the model has {cmdp.n_states} states.",
        Remedy("give {} as (S, N) or (S, A, N), the same for all tasks", candidates=...),
        Remedy('on different maps use ready_features(cmdp, "cells")'),
    )


def _numbered(candidates: Any) -> list[str]:
    return [f"candidate_{index}" for index in range(len(LinearRewards(candidates).names))]


def _errors(best: Selection, index: int) -> Floats:
    """(N,) the standard errors of one expert's prices; infinite where it has none."""
    face, units = best.survey.faces[index], best.fits[index].expert.units
    errors = np.full(len(units), np.inf)
    errors[best.survey.pool[face.inside]] = np.sqrt(np.abs(face.covariance.diagonal()))
    return np.asarray(errors * units)


def _unknown(best: Selection) -> Ints:
    """The candidates for which no expert's log rules out one of its `units`, and near misses.

    A rare step's likelihood is flat from about that price on, so it rules out no higher one either.
    """
    scores, variances = best.survey.slopes
    highest = np.maximum(scores, 0) + SURE_ERRORS * np.sqrt(variances)
    as_counts = scores - variances / np.e  # what that price adds to a Poisson count's likelihood
    open_ = (highest >= variances) | (as_counts > -(SURE_ERRORS**2) / 2)
    unknown = open_.all(axis=0) | (best.survey.hopes > best.threshold / 2)
    # Visits that come in runs flatten it sooner still, so the least certain get a plan each.
    avoided = np.where(unknown, 0, (np.maximum(scores, 0) / (variances + 1)).min(axis=0))
    count = min(MOST_PLANS, PLANNED_PAIRS // sum(fit.expert.counts.size for fit in best.fits))
    for index in np.argsort(-avoided, kind="stable")[: min(count, (avoided > 0).sum())].tolist():
        gains = [fit.gain_at(index, fit.expert.units[index]) for fit in best.fits]
        unknown[index] = min(gains) > -(SURE_ERRORS**2) / 2
    return np.flatnonzero(unknown)


@dataclass(frozen=True)
class _Found:
    """The estimator of weights that the search has found already."""

    found: Estimate

    def estimate(self, *arguments: Any, **options: Any) -> Estimate:
        return self.found


def _tested(
    task: Task, rewards: RewardClass, weights: Floats, priced: PricedFit, tasks: int
) -> tuple[Fit, list[Message]]:
    """The task's model solved under its budgets and held against the log, and what that shows."""
    nats, regularizer = priced.here.log_likelihoods, priced.plan.regularizer
    found = _Found(Estimate(weights, log_likelihoods=nats))
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        warnings.simplefilter("ignore", DataWarning)  # Reading the log has given them.
        fit = fit_shared_reward([task], rewards, regularizer, estimator=found).tasks[0]
        assert fit.agreement is not None and isinstance(task.expert, Demonstrations)  # noqa: PT018
        lost = nats[0] - log_likelihood(fit, task.expert, cmdp=task.cmdp)
    doubts = {
        _POOR: fit.agreement.p_value <= LEVEL / tasks,
        _HELD_BACK: fit.at_bound,
        _OTHER_POLICY: lost > RIVAL_NATS,
    }
    return fit, [doubt for doubt, holds in doubts.items() if holds]
