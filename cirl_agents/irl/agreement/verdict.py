"""Which tests a fit can be held to, and what they find together.

A likelihood fit is as near to its log as chance allows, so all its sums and choices are tested.
Another estimator may turn the noise of starts and moves into a policy that is much farther off. It
answers only for the feature sums and the budgets. For the choices, the most likely fit of the same
class stands in, and where that cannot be had the expert's regret is tested.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.data.spreading import is_spread
from cirl_agents.irl.agreement.choices import (
    MOST_PRICES,
    PRICES,
    PRIOR_STEPS,
    RANDOM,
    SHARED_RIVALS,
    SHARES,
    Choices,
    evidence_of,
    share_ratios,
)
from cirl_agents.irl.agreement.episodes import Schedule
from cirl_agents.irl.agreement.regret import regret_p_value
from cirl_agents.irl.agreement.result import LEVEL, Agreement, in_errors, pooled, pooled_p_value
from cirl_agents.irl.agreement.sums import Sums, compare_sums
from cirl_agents.irl.agreement.trips import compare_trips
from cirl_agents.irl.estimators.spread_fits import POORLY, RICHER_FEATURES, TRUE_BUDGETS
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import features_of
from cirl_agents.irl.tasks import Task, own_budgets, pairs_in
from cirl_agents.planning.regularizers import KL, Entropy
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import at_each_step, unrolled
from cirl_agents.solvers.descent.dual import FEW_COLUMNS
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.errors import Message, Remedy

SEED = 0
TESTS = 4  # the sums, the shares, random actions and the prices, which share the level equally
STAND_IN_ENTRIES = 200_000  # pairs × features, up to which a second fit takes about a second
WIDE_GAP, WIDE_SHARE = 5.0, 0.25  # in standard errors, and of the larger sum
FEW_EPISODES = 20  # below which a standard error is too rough to judge such a gap by
NAMED = 3  # the most costs or features that a message gives figures for

_CHOICES = {
    SHARES: "the actions' shares in each state differ from the fit's",
    RANDOM: "actions that are rare in the fit are too common in the log",
}
_LIMITS = Remedy("loosen the {} or the {}", bound=..., ridge=...)
_POOLED = Remedy("give the {} that the experts faced", pooled_budgets=...)
_DELIBERATE = Remedy("leave out episodes with random actions")
_GUESSES = Remedy("estimate the model with another {}", unseen=...)
_MODEL = Remedy("check the model's transitions and the {}", discount=...)
_LIKELIHOOD = Remedy("use {}, which allows for any starts and lengths", estimator="likelihood")


class Finding(NamedTuple):
    """A task's log in its model's numbering, its agreement, and how the test of fit fails there."""

    demos: Demonstrations
    agreement: Agreement
    doubt: Message | None


def hold_against_logs(
    fit: SharedFit, tasks: Sequence[Task], most_likely: Callable[[], SharedFit | None]
) -> tuple[Agreement | None, Message | None, dict[int, Finding]]:
    """The agreement over all logs, a doubt that only all of them raise, and each one's finding.

    `most_likely` makes the likelihood's fit of the same class, or None if that cannot be had.
    """
    logs = {i: x.expert for i, x in enumerate(tasks) if isinstance(x.expert, Demonstrations)}
    logs = {i: log for i, log in logs.items() if not is_spread(log, tasks[i].cmdp)}
    if not logs:
        return None, None, {}
    soft, findings = isinstance(fit.regularizer, Entropy | KL), {}
    by_likelihood, stand_in = soft and fit.log_likelihood is not None, cache(most_likely)
    affordable = soft and pairs_in(tasks) * len(fit.weights) <= STAND_IN_ENTRIES
    models = {index: unrolled(own_budgets(tasks[index])) for index in logs}
    logs = {index: align(models[index], log) for index, log in logs.items()}
    choosing = {index: count_choices(models[index], log) for index, log in logs.items()}
    # Where all the choices together look wrong, even a slow second fit is worth its time.
    screened = len(logs) > 1 if affordable else soft and len(fit.weights) <= FEW_COLUMNS
    screened &= not by_likelihood and not isinstance(tasks[0].cmdp, RoadModel)
    suspect = screened and _in_doubt_together(fit, models, logs, choosing)
    affordable |= suspect
    level, rng = LEVEL / TESTS / len(logs), np.random.default_rng(SEED)
    ratios = np.zeros(SHARED_RIVALS)  # Independent logs multiply their likelihood ratios.
    for index, demos in logs.items():
        own = _unrolled(cmdp := models[index], fit.tasks[index])
        features = features_of(own.rewards, cmdp, tasks[index].features)
        kinds, counts = np.ones(PRICES + cmdp.n_constraints), choosing[index]
        if isinstance(cmdp, RoadModel):
            sums, choices = compare_trips(cmdp, features, own)
        else:
            schedule = replace(Schedule.of(cmdp, demos, rng), n_logs=len(logs))
            leeway = _leeway(cmdp, own, schedule)
            sums = compare_sums(cmdp, demos, features, own.policy, schedule, leeway, level, rng)
            choices = Choices(cmdp, counts, own, _farthest(cmdp, sums), sums.errors, len(logs))
        if isinstance(cmdp, RoadModel):  # On routes both estimators follow the logged choices.
            kinds = choices.p_values(level, rng)
        elif by_likelihood or not affordable or suspect or _in_doubt(choices, demos):
            if best := fit if by_likelihood else affordable and stand_in():
                choices = replace(choices, fit=_unrolled(cmdp, best.tasks[index]))
                kinds = choices.p_values(level, rng)
                # Logs that were picked for their evidence would add up to too much.
                counted = cmdp.counts is None and (by_likelihood or suspect or len(logs) == 1)
                ratios += choices.ratios[:SHARED_RIVALS] * counted
            else:
                kinds[SHARES] = regret_p_value(cmdp, demos, counts, own, rng)
        agreement = Agreement(
            cost_names=cmdp.constraint_names,
            feature_names=own.rewards.names,
            episodes=len(demos),
            logged=sums.logged,
            fitted=sums.fitted,
            errors=sums.errors,
            p_value=min(1.0, LEVEL / level * float(min(sums.p_values.min(), kinds.min()))),
        )
        shown = tasks[index] if len(tasks) == 1 else replace(tasks[index], cmdp=cmdp)
        failed = sums.p_values <= level, kinds <= level
        doubt = _doubt(shown, own, agreement, *failed)
        if doubt is None and by_likelihood and cmdp.counts is not None:
            doubt = _untested(agreement)
        findings[index] = Finding(demos, agreement, doubt)
    parts = [finding.agreement for finding in findings.values()]
    in_choices = TESTS * float(np.exp(-max(evidence_of(ratios).max(), 0)))
    names = [*fit.pooled_budgets] if 1 < len(parts) == len(tasks) and by_likelihood else []
    in_costs = {name: TESTS * len(names) * pooled_p_value(parts, name) for name in names}
    whole = pooled(parts, min(in_choices, *in_costs.values(), *(x.p_value for x in parts)))
    if not whole.rejected or any(x.doubt for x in findings.values()):
        return whole, None, findings
    for name in (name for name, p_value in in_costs.items() if p_value <= LEVEL):
        figures = _figures(whole, whole.cost_names.index(name))
        problem = f"{POORLY}: over all the tasks, the cost {name!r} is {figures}."
        return whole, Message(problem, _POOLED, RICHER_FEATURES), findings
    problem = f"{POORLY}: over all the tasks, {_CHOICES[SHARES]}."
    return whole, Message(problem, RICHER_FEATURES, _MODEL), findings


def _unrolled(cmdp: CMDP, fit: Fit) -> Fit:
    """The fit over the states of the unrolled model, with its occupancy in the solvers' units."""
    if not (units := Units.of(cmdp)).episodic:
        return fit
    tables: dict[str, Any] = {
        "policy": fit._table,
        "occupancy": fit._mass,
        "reward": at_each_step(cmdp, fit.reward),
    }
    return replace(fit, **tables, _visits_sum=units.total(1.0))


def _leeway(cmdp: CMDP, fit: Fit, schedule: Schedule) -> Floats:
    """(2, K + D + 1) how far each logged sum may lie below and above the fit's, chance aside."""
    count = cmdp.n_constraints
    leeway = np.full((2, count + len(fit.weights) + 1), np.inf)
    likeliest = fit.log_likelihood is not None
    if likeliest and not schedule.regular:  # The cuts may have been what chose the sums.
        return leeway
    if likeliest and cmdp.counts is None:
        return np.zeros_like(leeway)
    # The noise of an estimator or of an estimated model moves any sum but these.
    leeway[1, :count] = np.maximum(cmdp.budgets - fit.expected_costs, 0)
    if not likeliest:
        leeway[:, count:-1] = 0
    return leeway


def _in_doubt(choices: Choices, demos: Demonstrations) -> bool:
    """Whether the choices say more against a fit by discounted sums than its own noise would."""
    noise = _own_noise(len(choices.fit.weights), [(choices.cmdp, demos, choices.counts)])
    return bool(evidence_of(choices.ratios).max() > noise)


def _in_doubt_together(
    fit: SharedFit,
    models: Mapping[int, CMDP],
    logs: Mapping[int, Demonstrations],
    counts: Mapping[int, Floats],
) -> bool:
    """The same for all the logs, by the few rivals that are quick to score."""
    ratios = [
        share_ratios(own[None], _unrolled(models[i], fit.tasks[i]).policy, PRIOR_STEPS[1::2])
        for i, own in counts.items()
    ]
    noise = _own_noise(len(fit.weights), [(models[i], logs[i], counts[i]) for i in logs])
    return bool(np.sum(ratios, axis=0).max() > noise)


def _own_noise(n_weights: int, logs: Sequence[tuple[CMDP, Demonstrations, Floats]]) -> float:
    """Half a nat for each weight over the steps that the discount leaves, and more over all."""
    steps = discounted = 0.0
    for cmdp, demos, counts in logs:
        rate, lengths = cmdp.discount, demos.lengths
        discounted += (lengths if rate == 1 else (1 - rate**lengths) / (1 - rate)).sum()
        steps += counts.sum()
    return n_weights / 2 * steps / discounted


def _farthest(cmdp: CMDP, sums: Sums) -> Ints:
    """The indices of the costs whose prices are tested."""
    gaps = in_errors(sums.logged - sums.fitted, sums.errors)[: cmdp.n_constraints]
    return np.argsort(-gaps, kind="stable")[:MOST_PRICES]


def _figures(agreement: Agreement, row: int) -> str:
    logged, error, fitted = agreement.logged[row], agreement.errors[row], agreement.fitted[row]
    return f"{logged:.4g} ± {error:.2g} in the log and {fitted:.4g} in the fit"


def _untested(agreement: Agreement) -> Message | None:
    """A wide gap in a sum, which the test cannot tell from the noise of an estimated model."""
    logged, fitted = agreement.logged[:-1], agreement.fitted[:-1]
    gaps = in_errors(logged - fitted, agreement.errors[:-1])
    gaps *= np.abs(logged - fitted) > WIDE_SHARE * np.maximum(np.abs(logged), np.abs(fitted))
    if agreement.episodes < FEW_EPISODES or gaps.max(initial=0) <= WIDE_GAP:
        return None
    row = int(gaps.argmax())
    name = [*agreement.cost_names, *agreement.feature_names][row]
    return Message(
        f"The fit does not reproduce the log: the sum of {name!r} is {_figures(agreement, row)}. "
        "The test of fit cannot tell this from the noise of an estimated model. Either way, the "
        "weights may be biased, and a what-if starts from the wrong figure.",
        RICHER_FEATURES,
        Remedy("log more episodes"),
    )


def _doubt(task: Task, fit: Fit, agreement: Agreement, rows: Bools, kinds: Bools) -> Message | None:
    """What disagrees, from the `rows` of the table and the `kinds` of departure that were found."""
    if not (rows.any() or kinds.any()):
        return None
    count, found = (cmdp := task.cmdp).n_constraints, []
    figures = partial(_figures, agreement)
    costs = np.flatnonzero(rows[:count] | kinds[PRICES:])
    for row in costs[:NAMED]:
        budget = f", on a budget of {cmdp.budgets[row]:.4g}" * bool(cmdp.budgets[row] < np.inf)
        found.append(f"the cost {cmdp.constraint_names[row]!r} is {figures(row)}{budget}")
    repeats = np.isin(agreement.logged[count:-1], agreement.logged[costs]) & np.isin(
        agreement.fitted[count:-1], agreement.fitted[costs]
    )
    features = np.flatnonzero(rows[count:-1] & ~repeats)  # A feature may be a cost by another name.
    for row in features[:NAMED]:
        found.append(f"the feature {fit.rewards.names[row]!r} sums to {figures(count + row)}")
    if more := len(costs[NAMED:]) + len(features[NAMED:]):
        found.append(f"{more:,} more sums differ")
    if rows[-1]:
        found.append(f"an episode's steps are {figures(-1)}")
    if kinds[:PRICES].any():
        found.append(_CHOICES[RANDOM if kinds[RANDOM] else SHARES])
    remedies = {
        _POOLED if task._pooled else TRUE_BUDGETS: np.isfinite(cmdp.budgets[costs]).any(),
        _LIMITS: fit.at_bound or fit.rewards.ridge,
        _LIKELIHOOD: len(features) and fit.log_likelihood is None,
        _DELIBERATE: kinds[RANDOM],
        _GUESSES: cmdp.counts is not None,
        RICHER_FEATURES: True,
        _MODEL: not isinstance(cmdp, RoadModel),
    }
    helpful = (remedy for remedy, helps in remedies.items() if helps)
    return Message(f"{POORLY}: {'; '.join(found)}.", *helpful)
