"""What a log tells about the budgets that the expert faced."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc, ndtri

from cirl_agents.decisions.knowledge import Data, Knowledge, as_data, has_likelihood, most_likely
from cirl_agents.decisions.outcomes import Outcomes
from cirl_agents.decisions.ranges import ranges_of
from cirl_agents.errors import CirlWarning
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.intervals import Examined, highest_likelihood
from cirl_agents.irl.priced_fits import pricing_of
from cirl_agents.irl.pricing import ESTIMATE, Asked, Price, Pricing
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, episodes_of
from cirl_envs.arrays import Floats
from cirl_envs.display import Brief
from cirl_envs.errors import InputError
from cirl_envs.labels import listing

if TYPE_CHECKING:
    import pandas as pd

MAX_BUDGETS = 100
SHARED_PART = 0.01  # of a direction that the log does not see: a weight with less is not named


@dataclass(frozen=True, kw_only=True, eq=False)
class BudgetReport(Brief):
    """Estimates of the budgets, beside any that were stated. `str()` gives them in words.

    Attributes:
        table: a row for each budget, with the columns
            `stated`: the fit's, or NaN if it estimated this one;
            `spent`, `spent_low`, `spent_high`: the expert's expected cost, with its interval;
            `price`, `price_low`, `price_high`: its multiplier, with its interval;
            `binds`: whether the log shows that it has a price, so that it equals what is spent;
            `mimicked_by`: the features whose weights the log cannot tell from that price.
        p_value: of the likelihood ratio of the stated to estimated budgets. None if none is stated.
        notes: why the intervals may not have their `level`.
        level: the confidence level of the intervals.
    """

    table: "pd.DataFrame" = field(repr=False)
    p_value: float | None
    level: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"{name}: {_in_words(row)}" for name, row in self.table.iterrows()]
        if self.p_value is not None:
            agree = "agree" if self.p_value > 1 - self.level else "disagree"
            lines.append(f"The data {agree} with the stated budgets (p = {self.p_value:.2g}).")
        return "\n".join([*lines, f"The intervals are at {self.level:.0%}.", *self.notes])


def assess_budgets(
    fit: Fit | SharedFit, data: Data, *, level: float = 0.95, seed: int | None = 0
) -> BudgetReport:
    """Estimate the budgets that the expert faced, and test any that were stated.

    Each budget gets an interval, or the finding that the log does not show it to bind.
    It fits by likelihood, with no bound or ridge, whichever way `fit` was made.

    Args:
        data: what was fitted, as `Task(cmdp, demos)` or the list of tasks.
        seed: of the simulated models, if the model is estimated.
    """
    import pandas as pd

    tasks = as_data(fit, data)
    given = pricing_of(fit, tasks)
    if not 0 < level < 1 or not has_likelihood(fit, given.stated):
        raise InputError(
            "Budgets are assessed by the likelihood, which needs Demonstrations, Entropy or KL, "
            "and a level between 0 and 1."
        )
    pooled = {*given.stated[0]._pooled}
    if isinstance(tasks, RouteTasks):
        pooled = {*tasks.cost_names}
    free = Asked(ESTIMATE, dict.fromkeys(sorted(pooled), ESTIMATE))
    every = pricing_of(replace(fit, _asked=free), tasks)
    if not 0 < (count := len(every.prices) + len(every.unpaid)) <= MAX_BUDGETS:
        raise InputError(
            f"The tasks have {count:,} budgets, and 1 to {MAX_BUDGETS} can be assessed. Give the "
            "models costs, or pool their budgets."
        )

    rows, notes, p_value, estimated = {}, list[str](), None, [*given.prices, *given.unpaid]
    if stated := [x for x in (*every.prices, *every.unpaid) if x not in estimated]:
        best, inflation = _peak(fit, every), 1.0
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            gain = (best.log_likelihood or 0) - highest_likelihood(most_likely(fit, tasks), tasks)
        for price, row, own in _rows(best, every, level, seed, notes):
            inflation = max(inflation, own) if price in stated else inflation
            cmdp = given.stated[price.tasks[0]].cmdp
            rows[price] = {"stated": cmdp.budgets[cmdp.constraint_names.index(price.name)], **row}
        p_value = float(chdtrc(len(stated), 2 * max(gain, 0) / inflation))
    if estimated:
        found = _rows(_peak(fit, given), given, level, seed, notes)
        rows |= {price: {"stated": np.nan, **row} for price, row, _ in found}
    table = pd.DataFrame([*rows.values()], [*map(every.in_words, rows)])
    return BudgetReport(table=table, p_value=p_value, level=level, notes=(*dict.fromkeys(notes),))


def _peak(fit: Fit | SharedFit, pricing: Pricing) -> SharedFit:
    """The likelihood's fit in which the prices are weights."""
    return most_likely(replace(fit, rewards=pricing.rewards, _asked=Asked()), pricing.tasks)


def _rows(
    peak: SharedFit, pricing: Pricing, level: float, seed: int | None, notes: list[str]
) -> Iterator[tuple[Price, dict[str, Any], float]]:
    """A row for each estimated budget. Their doubts are added to `notes`.

    With it comes the factor by which groups and an estimated model raise its variances.
    """
    for price in pricing.unpaid:
        yield price, _unpaid_row(peak, pricing, price, level), 1.0
    if not pricing.prices:
        return
    tasks, names = pricing.tasks, pricing.given_rewards.names
    knowledge = Knowledge.of(peak, tasks, level, seed)
    sizes = episodes_of(tasks) / episodes_of(tasks).sum()
    places = [*map(pricing.places, range(len(tasks)))]
    shares = sum(size * own.sum(axis=0) for size, own in zip(sizes, places, strict=True))
    outcomes = Outcomes(tasks, peak.rewards, peak.regularizer, [x / shares for x in places])
    start = outcomes.at(knowledge.reference.weights)
    found = ranges_of(start, knowledge, tasks, level=level, seed=seed)
    notes += found.notes
    assert knowledge.examined is not None
    bars = knowledge.examined.bars
    assert bars._joint is not None
    unseen = bars._joint.information.unseen
    for index, price in enumerate(pricing.prices):
        at, shared = len(names) + index, np.abs(unseen @ unseen[len(names) + index])
        alike = shared > SHARED_PART * max(shared[at], SHARED_PART)
        alike[at] = False
        row = _with_ends("spent", start.values[index], *found.ends[index])
        row |= _with_ends("price", bars.weights[at], *bars.intervals[at])
        row["binds"] = bool(bars.intervals[at, 0] > 0)
        row["mimicked_by"] = tuple(np.array(bars.names, object)[alike])
        yield price, row, _inflation(knowledge.examined, start.slope(index), row, at)


def _inflation(peak: Examined, slope: Floats, row: dict[str, Any], at: int) -> float:
    """The larger one: of what is spent, which has this (D,) `slope`, or of the price `at`."""
    bars, joint = peak.bars, peak.bars._joint
    if bars.method == "information" and all(x.cmdp.counts is None for x in peak.tasks):
        return 1.0
    assert joint is not None
    mixes = np.array([slope, np.eye(1, len(slope), at)[0]])
    mixes = mixes if bars._change is None else mixes @ bars._change
    usual = ndtri((1 + bars.level) / 2) ** 2 * (mixes @ Information.of(peak.here).inverse * mixes)
    spent = max(row["spent_high"] - row["spent"], row["spent"] - row["spent_low"])
    squares = np.array([spent**2, joint.quantile**2 * mixes[1] @ joint.covariance @ mixes[1]])
    return float(np.max(squares / np.maximum(usual.sum(axis=1), 1e-300), initial=1.0))


def _unpaid_row(peak: SharedFit, pricing: Pricing, price: Price, level: float) -> dict[str, Any]:
    """For a cost that no episode risks. It binds if the fit with no budget is clearly worse."""
    lifted: Sequence[Task] = [
        replace(task, cmdp=task.cmdp.replace(budgets={price.name: np.inf}))
        if index in price.tasks
        else task
        for index, task in enumerate(pricing.tasks)
    ]
    gain = (peak.log_likelihood or 0) - (most_likely(peak, lifted).log_likelihood or 0)
    models = [pricing.stated[index].cmdp for index in price.tasks]
    largest = max(x.costs[..., x.constraint_names.index(price.name)].max() for x in models)
    unseen = -np.log((1 - level) / 2)  # events that may be expected where none is seen
    high = unseen * largest / episodes_of(pricing.stated)[[*price.tasks]].sum()
    row = _with_ends("spent", 0.0, 0.0, high) | _with_ends("price", np.inf, 0.0, np.inf)
    return row | {"binds": bool(gain > unseen), "mimicked_by": ()}


def _with_ends(name: str, value: float, low: float, high: float) -> dict[str, Any]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _in_words(row: Any) -> str:
    spent = f"{row.spent:.4g} ({row.spent_low:.4g} to {row.spent_high:.4g})"
    if row.binds:
        words = f"the budget is {spent}"
        if row.price < np.inf:
            words += (
                f", at a price of {row.price:.3g} ({row.price_low:.3g} to {row.price_high:.3g})"
            )
    else:
        words = f"no evidence that it binds. The expert spends {spent}, so it is no less"
    if row.mimicked_by:
        words += f". The data cannot tell its price from the weight of {listing(row.mimicked_by)}"
    return words + "." + f" It was stated as {row.stated:.4g}." * (not np.isnan(row.stated))
