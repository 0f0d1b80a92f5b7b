"""Which tests a fit can be held to, and what they find together.

A likelihood fit is as near to its log as chance allows, so all its sums and choices are tested.
Another estimator may turn the noise of starts and moves into a policy that is much farther off. It
answers only for the feature sums and the budgets. For the choices, the most likely fit of the same
class stands in.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.irl.agreement.choices import MOST_PRICES, PRICES, RANDOM, SHARES, Choices
from cirl_agents.irl.agreement.episodes import Schedule
from cirl_agents.irl.agreement.result import LEVEL, Agreement, pooled
from cirl_agents.irl.agreement.sums import Sums, compare_sums
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import features_of
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.regularizers import KL, Entropy
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy

SEED = 0
TESTS = 4  # the sums, the shares, random actions and the prices, which share the level equally
NAMED = 3  # the most costs or features that a message gives figures for

_FEATURES = Remedy("try richer {}", features=...)
_LIMITS = Remedy("loosen the {} or the {}", bound=..., ridge=...)
_BUDGETS = Remedy("give the {} that the expert faced", budgets=...)
_MODEL = Remedy("check the model's transitions and the {}", discount=...)
_LIKELIHOOD = Remedy("use {}, which allows for any starts and lengths", estimator="likelihood")


class Finding(NamedTuple):
    """A task's log in its model's numbering, its agreement, and how the test of fit fails there."""

    demos: Demonstrations
    agreement: Agreement
    doubt: Message | None


def hold_against_logs(
    fit: SharedFit, tasks: Sequence[Task], most_likely: Callable[[], SharedFit | None]
) -> tuple[Agreement | None, dict[int, Finding]]:
    """The agreement over all logs, and the finding for each task that has one.

    `most_likely` makes the likelihood's fit of the same class, or None if that cannot be had.
    """
    logs = {i: x.expert for i, x in enumerate(tasks) if isinstance(x.expert, Demonstrations)}
    stand_in, findings = cache(most_likely), {}
    level, rng = LEVEL / max(len(logs), 1), np.random.default_rng(SEED)
    for index, log in logs.items():
        task, own = tasks[index], fit.tasks[index]
        cmdp, demos = task.cmdp, align(task.cmdp, log)
        schedule, features = (
            Schedule.of(cmdp, demos, rng),
            features_of(own.rewards, cmdp, task.features),
        )
        leeway = _leeway(cmdp, own, schedule)
        sums = compare_sums(cmdp, demos, features, own.policy, schedule, leeway, level / TESTS, rng)
        held: Fit | None = own
        if not isinstance(own.regularizer, Entropy | KL):
            held = None
        elif own.log_likelihood is None:
            best = stand_in() if _in_doubt(cmdp, demos, own) else None
            held = best and best.tasks[index]
        choices = np.ones(PRICES + cmdp.n_constraints)
        if held is not None:
            choices = _choice_p_values(cmdp, demos, held, sums, level / TESTS, rng)
        agreement = Agreement(
            cost_names=cmdp.constraint_names,
            feature_names=own.rewards.names,
            episodes=len(demos),
            logged=sums.logged,
            fitted=sums.fitted,
            errors=sums.errors,
            p_value=min(1.0, TESTS * len(logs) * float(min(sums.p_values.min(), choices.min()))),
        )
        failed = (x <= level / TESTS for x in (sums.p_values, choices))
        doubt = _doubt(cmdp, own, agreement, *failed) if agreement.rejected else None
        findings[index] = Finding(demos, agreement, doubt)
    parts = [finding.agreement for finding in findings.values()]
    return pooled(parts, min(x.p_value for x in parts)) if parts else None, findings


def _leeway(cmdp: CMDP, fit: Fit, schedule: Schedule) -> Floats:
    """(2, K + D + 1) how far each logged sum may lie below and above the fit's, chance aside."""
    count = cmdp.n_constraints
    leeway = np.zeros((2, count + len(fit.weights) + 1))
    if fit.log_likelihood is None:
        leeway[0, :count] = leeway[:, -1] = np.inf
        leeway[1, :count] = np.maximum(cmdp.budgets - fit.expected_costs, 0)
    elif not schedule.regular:
        leeway[:] = np.inf
    return leeway


def _in_doubt(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> bool:
    """Whether the choices say more against a fit by discounted sums than its own noise would.

    Such a fit uses only the discounted steps, so on all steps each weight loses that many times
    the half a nat that it gains by the likelihood.
    """
    counts = count_choices(cmdp, demos)
    evidence = Choices(cmdp, counts, fit, np.zeros(0, int), np.zeros(0)).evidence().max()
    used = ((1 - cmdp.discount**demos.lengths) / (1 - cmdp.discount)).sum()
    return bool(evidence > len(fit.weights) * counts.sum() / used / 2)


def _choice_p_values(
    cmdp: CMDP, demos: Demonstrations, fit: Fit, sums: Sums, level: float, rng: np.random.Generator
) -> Floats:
    """(2 + K,) for the shares, random actions and each cost's price, corrected for the K costs."""
    count = cmdp.n_constraints
    errors = sums.errors[:count]
    gaps = np.abs(sums.logged - sums.fitted)[:count] / np.where(errors > 0, errors, np.inf)
    costs = np.argsort(-gaps, kind="stable")[:MOST_PRICES]
    found = Choices(cmdp, count_choices(cmdp, demos), fit, costs, errors).p_values(
        level / max(count, 1), rng
    )
    p_values = np.r_[found[:PRICES], np.ones(count)]
    p_values[PRICES + costs] = found[PRICES:] * count
    return p_values


def _doubt(cmdp: CMDP, fit: Fit, agreement: Agreement, rows: Floats, choices: Floats) -> Message:
    """What disagrees, from the rows of the table and the kinds of choice that failed their test."""
    count, found = cmdp.n_constraints, []

    def figures(row: int) -> str:
        logged, error, fitted = agreement.logged[row], agreement.errors[row], agreement.fitted[row]
        return f"{logged:.4g} ± {error:.2g} in the log and {fitted:.4g} in the fit"

    costs = np.flatnonzero(rows[:count] | choices[PRICES:])
    for row in costs[:NAMED]:
        budget = f", on a budget of {cmdp.budgets[row]:.4g}" * bool(cmdp.budgets[row] < np.inf)
        found.append(f"the cost {cmdp.constraint_names[row]!r} is {figures(row)}{budget}")
    features = np.flatnonzero(rows[count:-1])
    for row in features[:NAMED]:
        found.append(f"the feature {fit.rewards.names[row]!r} sums to {figures(count + row)}")
    if more := len(costs[NAMED:]) + len(features[NAMED:]):
        found.append(f"{more:,} more sums differ")
    if rows[-1]:
        found.append(f"an episode's steps are {figures(-1)}")
    if choices[RANDOM]:
        found.append("the log takes the fit's rare actions too often, as random actions would")
    elif choices[SHARES]:
        found.append("the actions' shares in each state differ from the fit's")
    remedies = {
        _BUDGETS: np.isfinite(cmdp.budgets[costs]).any(),
        _LIMITS: fit.at_bound or fit.rewards.ridge,
        _LIKELIHOOD: len(features) and fit.log_likelihood is None,
        _FEATURES: True,
        _MODEL: True,
    }
    return Message(
        f"The fit explains the demonstrations poorly, so its weights may be biased: "
        f"{'; '.join(found)}.",
        *(remedy for remedy, helps in remedies.items() if helps),
    )
