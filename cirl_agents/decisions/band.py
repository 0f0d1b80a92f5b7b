"""The what-if at some budgets of a fit's frontier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cirl_agents.decisions.gains import Gains, worth
from cirl_agents.decisions.knowledge import Knowledge
from cirl_agents.decisions.outcomes import Outcomes
from cirl_agents.decisions.priced_plans import with_budget
from cirl_agents.decisions.ranges import ranges_of
from cirl_agents.decisions.what_ifs import GUESSED, doubts_of
from cirl_agents.errors import ConvergenceError, EndlessError, InfeasibleError
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tasks import Task, first_in_doubt
from cirl_envs.arrays import Floats
from cirl_envs.errors import ModelWarning

_OPEN = (
    "The rewards that fit leave the gain open, so its curve is only that of one of them. The "
    "outcomes may be settled all the same."
)
_SEARCHED = "Other rewards fit equally well. Their range was searched for, and may be wider."


def band_of(
    frontier: Any,
    fit: Fit | SharedFit,
    tasks: Sequence[Task],
    data: Sequence[Task],
    knowledge: Knowledge | None,
    count: int,
    level: float,
    seed: int | None,
) -> dict[str, Any]:
    """The fields of a `Frontier` in `tasks` that come with intervals at `count` of its budgets."""
    import pandas as pd

    table, cost, notes = frontier.table, frontier.cost, [*frontier.notes]
    fields, budgets = dict[str, Any](baseline=frontier.baseline), table["budget"].to_numpy()
    baseline = Outcomes(tasks, fit.rewards, fit.regularizer)
    try:
        before = baseline.at(fit.weights)
    except (InfeasibleError, EndlessError):
        baseline = baseline.moved_to(with_budget(tasks, cost, budgets[-1]))
        before, fields["baseline"] = baseline.at(fit.weights), float(budgets[-1])
        notes.append("The stated budget has no solution, so gains are over the last row.")
    earned, fields["_baseline_objective"] = worth(before).tolist()
    table = table.assign(gain=table["return"] - earned, low=np.nan, high=np.nan)
    parts, doubts = {}, {}
    for row in _rows(budgets, fields["baseline"], count):
        assert knowledge is not None
        gains = Gains(with_budget(tasks, cost, budgets[row]), baseline)
        try:
            plan = start = gains.at(fit.weights)
            if knowledge.reference is not fit:
                start = gains.at(knowledge.reference.weights, plan)
        except (ConvergenceError, EndlessError):
            notes.append(
                f"At a budget of {budgets[row]:.4g} there is no interval: no plan was found."
            )
            continue
        found = ranges_of(start, knowledge, data, level=level, seed=seed)
        low, high = np.fmin(found.ends[:, 0], plan.values), np.fmax(found.ends[:, 1], plan.values)
        part = pd.DataFrame({"changed": plan.values, "low": low, "high": high}, gains.names)
        table.loc[row, ["low", "high"]] = part.loc["gain/return", ["low", "high"]].to_numpy()
        parts[budgets[row]] = part
        doubts[f"a budget of {budgets[row]:.4g}"] = doubts_of(plan)
        notes += [*found.notes, *[_SEARCHED] * (not found.proved)]
    notes += [_OPEN] * bool(np.isinf(table[["low", "high"]].to_numpy()).any())
    doubts["the baseline"] = doubts_of(before)
    leaning = first_in_doubt([*doubts.values()], lambda index: f"At {[*doubts][index]}", " plans")
    for doubt in leaning:
        ModelWarning._issue(doubt)
    notes += [*leaning, GUESSED] if leaning and parts else leaning
    notes += fit.doubts if knowledge is None else ()
    outcomes = pd.concat(parts, names=["budget", "outcome"]) if parts else None
    return fields | {"table": table, "outcomes": outcomes, "notes": tuple(dict.fromkeys(notes))}


def _rows(budgets: Floats, baseline: float, count: int) -> list[int]:
    """Rows that are evenly spread on each side of the baseline. At the first, prices soar."""
    first, last = budgets[0], budgets[-1]
    aims = np.linspace(first, last, count + 1)[1:]
    if count > 1 and first < baseline < last:
        below = int(np.clip(round(count * (baseline - first) / (last - first)), 1, count - 1))
        tighter, looser = (
            np.linspace(first, baseline, below + 2),
            np.linspace(baseline, last, count - below + 1),
        )
        aims = np.r_[tighter[1:-1], looser[1:]]
    rows = np.abs(budgets[:, None] - aims).argmin(axis=0)
    return [*map(int, np.unique(np.maximum(rows, min(1, len(budgets) - 1))))]
