"""Experiments that lift a budget, and the best of them in a verdict's words."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.analysis.experiments.precision import ENOUGH, Precision
from cirl_agents.analysis.experiments.prospects import ALWAYS, Prospect, Prospects
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.verdict import budgets
from cirl_agents.errors import CirlWarning, ConvergenceError, EndlessError, InfeasibleError
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tasks import Task, episodes_of, own_budgets, task_label
from cirl_agents.planning.regularizers import weight_of
from cirl_agents.planning.units import Units
from cirl_envs.time_limit import default_limit

MOST_TASKS = 4  # whose budgets are lifted; those with the most episodes go first
ROOM = 0.1  # of the way from the old budget to what the expert then spends: what is left over
LEAST_ROOM = 1e-3  # of the range of that cost's sums

# Past these a verdict gives no numbers, so that it is not held up.
CHEAP_PAIRS, CHEAP_FEATURES, CHEAP_BUDGETS = 5_000, 100, 4


@dataclass(frozen=True)
class Lift:
    """A `task` in which the budgets `names` of one that was fitted are `budget`."""

    task: Task
    names: tuple[str, ...]
    budget: float
    place: str

    @property
    def words(self) -> str:
        if not self.names:
            return f"no change{self.place}"
        change = "lifted" if np.isinf(self.budget) else f"raised to {self.budget:.4g}"
        return f"{budgets(self.names)} {change}{self.place}"


def lifts(fit: Fit | SharedFit, tasks: Sequence[Task]) -> Iterator[Lift]:
    """Each budget lifted wholly and until the fit leaves it slack, and then all together.

    One task alone has no pooled budget, so those are lifted in all.
    """
    for index in np.argsort(-episodes_of(tasks), kind="stable")[:MOST_TASKS].tolist():
        given, place = tasks[index], f" in task {task_label(index, tasks)}" * (len(tasks) > 1)
        names = given.cmdp.constraint_names
        limited = [x for x, limit in zip(names, given.cmdp.budgets, strict=True) if limit < np.inf]
        cmdp = own_budgets(given) if len(tasks) > 1 else given.cmdp
        own = [x for x in limited if cmdp.budgets[names.index(x)] < np.inf]

        def lift(chosen: Sequence[str], budget: float) -> Lift:
            changed = cmdp.replace(budgets=dict.fromkeys(chosen, budget))  # noqa: B023
            return Lift(Task(changed, (), given.features), tuple(chosen), budget, place)  # noqa: B023

        for name in own:
            yield (whole := lift([name], np.inf))
            if (budget := _slack_budget(fit, whole, cmdp.budgets[names.index(name)])) is not None:
                yield lift([name], budget)
        if len(own) != 1 or own != limited:
            yield lift(limited, np.inf)


def _slack_budget(fit: Fit | SharedFit, whole: Lift, old: float) -> float | None:
    """A little more than the fit spends with no limit, if the `old` budget is less."""
    cmdp = whole.task.cmdp
    place = cmdp.constraint_names.index(whole.names[0])
    try:
        spent = float(fit._reward.plan([whole.task], {}).tasks[0].expected_costs[place])
    except (InfeasibleError, EndlessError, ConvergenceError):
        return None
    size = np.ptp(cmdp.costs[..., place][cmdp.allowed]) * min(Units.of(cmdp).lookahead, 100)
    budget = spent + max(ROOM * (spent - old), LEAST_ROOM * float(size))
    return budget if budget > old else None


def advice(fitting: FittingSet, general: list[str]) -> list[str]:
    """Which budgets to lift, how far, and for how many episodes, if that is quick to tell.

    It follows the `general` remedies, or takes their place if one lift is sure to settle all.
    """
    problem = fitting.problem
    if (
        sum(term.dynamics.allowed.size for term in problem.terms) > CHEAP_PAIRS
        or problem.n_weights > CHEAP_FEATURES
        or len(problem.budgets) > CHEAP_BUDGETS
    ):
        more = "rank_experiments says which budget to lift, how far, and for how many episodes."
        return [*general, more]
    assert fitting.evidence.fit is not None
    with warnings.catch_warnings(action="ignore", category=CirlWarning):
        return _best_lift(Prospects(fitting.evidence.fit, fitting), general)


def _best_lift(prospects: Prospects, general: list[str]) -> list[str]:
    """A fit may come without its logs, so the count of episodes does not rely on theirs."""
    fit, evidence = prospects.fit, prospects.fitting.evidence
    tried: list[tuple[Lift, Prospect]] = []
    for lift in lifts(fit, evidence.tasks):
        try:
            tried.append((lift, prospects.of(lift.task)))
        except (InfeasibleError, EndlessError, ConvergenceError):
            continue
    whole = [pair for pair in tried if np.isinf(pair[0].budget)]
    if not whole:
        return general
    lift, best = min(whole, key=lambda x: (x[1].left.shape[1], x[1].at_most, len(x[0].names)))
    if not (gained := prospects.open.shape[1] - best.left.shape[1]):
        return general
    effect = f"settles {gained:,} of the {prospects.open.shape[1]:,} directions if the fit is right"
    effect = effect if best.settles == "no" else f"settles it {best.settles}"
    sentences = [*general, f"An expert with {lift.words} {effect}."]
    if best.settles == ALWAYS:
        sentences = [f"To settle it, observe an expert with {lift.words}."]
    precision, cmdp = Precision(prospects, None, None), lift.task.cmdp
    if np.isfinite(needed := precision.after(best, 1).needed):
        steps, half_width = default_limit(cmdp), ENOUGH * weight_of(fit.regularizer)
        length = f" of up to {steps:,} step{'s' * (steps > 1)}" * (not Units.of(cmdp).episodic)
        sentences.append(
            f"If the fit is right, about {float(f'{needed:.2g}'):,.0f} episodes{length} there "
            f"give that part of a step's reward to ±{half_width:.2g} (95%)."
        )
    for other, found in tried:
        alike = (other.names, other.place, found.left.shape) == (
            lift.names,
            lift.place,
            best.left.shape,
        )
        if alike and other.budget < np.inf:
            caveat = ", but only if the fit is right" * (found.settles != ALWAYS)
            sentences.append(f"A budget of {other.budget:.4g} does as well{caveat}.")
    return sentences
