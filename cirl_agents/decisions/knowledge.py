"""What some data tell about the weights of a fit, whichever way it was made."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cirl_agents.analysis.evidence import gather
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.decisions.regions import Fitting, Likely, Region
from cirl_agents.errors import CirlError, CirlWarning, UnboundedError
from cirl_agents.irl.fit import fit_shared_reward, refusal_of
from cirl_agents.irl.intervals import Examined, examined
from cirl_agents.irl.limits import weak_ridge
from cirl_agents.irl.priced_fits import each_fit, pricing_of, spent
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, is_limited, require_linear, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, clusters_of
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy

RESAMPLES = 60
_HELD = "Only a bound or a ridge keeps the fit finite, and it biases the ranges."

Data = Task | Sequence[Task]


@dataclass(frozen=True)
class Knowledge:
    """The `reference` fit from which ranges are measured, and the weights around it.

    Attributes:
        equal: those that fit just as well.
        likely, examined: with a likelihood, those that sampling error leaves open, and its peak.
        resampled: with logs but no likelihood, (n, D) the weights of fits to resampled episodes.
        notes: reasons to doubt any range.
    """

    reference: Fit | SharedFit
    equal: Region
    likely: Region | None = None
    examined: Examined | None = None
    resampled: Floats | None = None
    notes: Sequence[str] = field(default=())

    @staticmethod
    def of(
        fit: Fit | SharedFit, tasks: Sequence[Task], level: float, seed: int | None
    ) -> "Knowledge":
        """A bound or a ridge is no evidence, so the reference is a fit without, if there is one."""
        posed = pricing_of(fit, tasks).stated
        sampled = [x.expert for x in posed if isinstance(x.expert, Demonstrations)]
        likelihood = has_likelihood(fit, posed)
        reference = fit
        if fit.at_bound or fit.rewards.ridge or (likelihood and fit.log_likelihood is None):
            reference = _unlimited(fit, tasks, likelihood=likelihood)
        if likelihood:
            grouped = all(x.groups is not None for x in sampled)
            with warnings.catch_warnings(action="ignore", category=CirlWarning):  # They are notes.
                peak = examined(
                    reference, tasks, "clustered" if grouped else "information", level, seed=seed
                )
            joint, change = peak.bars._joint, peak.bars._change
            assert joint is not None
            change = np.eye(len(fit.weights)) if change is None else change
            equal, likely = (
                Likely(peak.here, change, x, joint.beyond) for x in (0, joint.quantile)
            )
            unexplored = bool(reference.rewards.ridge) and not np.isinf(joint.beyond).any()
            return Knowledge(
                reference, equal, likely, peak, notes=[*peak.biases, *[_HELD] * unexplored]
            )
        evidence = gather(tasks, reference.rewards, reference.regularizer, reference)
        notes = [*reference.doubts]
        if reference.at_bound or reference.rewards.ridge:
            notes.append(_HELD)
        resampled = _resampled(reference, tasks, seed) if sampled else None
        return Knowledge(reference, Fitting(FittingSet(evidence)), resampled=resampled, notes=notes)


def as_data(fit: object, data: Data) -> Sequence[Task]:
    """The tasks, after a check that ranges can rest on this fit."""
    if not isinstance(fit, Fit | SharedFit) or not fit.converged:
        raise InputError("fit must be a converged result of fit_reward or fit_shared_reward.")
    require_linear(
        fit.rewards,
        "what-ifs, a fit's frontier, experiments and tests of budgets",
        Remedy(
            "plan with no ranges, by fit.solve(model) or frontier(cmdp.replace(reward=fit.reward))"
        ),
    )
    if fit.regularizer is None:
        raise InputError(
            "With no regularizer a fit settles nothing: many policies tie, and every one is "
            "optimal for a reward of zero.",
            Remedy("fit with a {}, such as Entropy(1.0)", regularizer=...),
        )
    tasks = [data] if isinstance(data, Task) else data
    given = isinstance(tasks, RouteTasks) or (
        isinstance(tasks, list | tuple) and all(isinstance(x, Task) for x in tasks)
    )
    if not given or len(tasks) != len(getattr(fit, "tasks", [fit])):
        raise InputError("data must be what was fitted: Task(cmdp, demos), or the list of tasks.")
    return tasks


def has_likelihood(fit: Fit | SharedFit, posed: Sequence[Task]) -> bool:
    """Whether every task has a log, and the fit's regularizer gives each step a probability."""
    logged = all(isinstance(task.expert, Demonstrations) for task in posed)
    return logged and not refusal_of("likelihood", fit.regularizer, None)


def solved_tasks(fit: Fit | SharedFit, tasks: Sequence[Task]) -> Sequence[Task]:
    """The tasks under the fit's budgets. An estimated one is what the fit spends."""
    pricing = pricing_of(fit, tasks)
    if not pricing.prices:
        return pricing.stated
    return pricing.at_budgets(spent(each_fit(fit, pricing.stated), pricing))


def refit(
    fit: Fit | SharedFit, tasks: Sequence[Task], rewards: RewardClass, **changes: Any
) -> SharedFit:
    """The same fit with some changes, and with no warnings."""
    asked = fit._budgets_asked
    options: dict[str, Any] = {"budgets": asked.own, "pooled_budgets": asked.pooled} | changes
    with warnings.catch_warnings(action="ignore", category=CirlWarning):
        return fit_shared_reward(tasks, rewards, fit.regularizer, **options)


def most_likely(fit: Fit | SharedFit, tasks: Sequence[Task], **changes: Any) -> SharedFit:
    """The likelihood's fit with no bound, and with a weak ridge only if it has no peak."""
    rewards = with_limits(fit.rewards, None, 0.0)
    try:
        return refit(fit, tasks, rewards, estimator="likelihood", **changes)
    except UnboundedError:
        posed = pricing_of(fit, tasks).stated
        ridge = weak_ridge(posed, rewards, fit.regularizer, likelihood=True)
        return refit(
            fit, tasks, with_limits(rewards, None, ridge), estimator="likelihood", **changes
        )


def _unlimited(fit: Fit | SharedFit, tasks: Sequence[Task], *, likelihood: bool) -> Fit | SharedFit:
    if likelihood:
        return most_likely(fit, tasks)
    try:
        return refit(fit, tasks, with_limits(fit.rewards, None, 0.0))
    except CirlError:
        return fit


def _resampled(fit: Fit | SharedFit, tasks: Sequence[Task], seed: int | None) -> Floats:
    """The weights of fits to clusters of episodes that are drawn again, task by task."""
    random, draws, tasks, rewards = np.random.default_rng(seed), [], list(tasks), fit.rewards
    if not is_limited(rewards):  # Some resamples would have no finite fit.
        ridge = weak_ridge(tasks, rewards, fit.regularizer, likelihood=False)
        rewards = with_limits(rewards, None, ridge / 100)
    for _ in range(RESAMPLES):
        drawn = [replace(x, expert=_drawn(x.expert, random)) for x in tasks]
        try:
            draws.append(refit(fit, drawn, rewards).weights)
        except CirlError:
            continue
    if len(draws) < 0.9 * RESAMPLES:
        raise UnboundedError(
            f"{RESAMPLES - len(draws)} of {RESAMPLES} resamples of the log have no finite fit, so "
            "its sampling error is unknown.",
            Remedy("give the reward class a {} or a {}", ridge=..., bound=...),
        )
    return np.array(draws)


def _drawn(expert: Any, random: np.random.Generator) -> Any:
    if not isinstance(expert, Demonstrations):
        return expert
    labels = clusters_of([expert])[0]
    repeats = np.bincount(
        random.integers(labels.max() + 1, size=labels.max() + 1), None, len(labels)
    )
    return expert[np.arange(len(expert)).repeat(repeats[labels])]
