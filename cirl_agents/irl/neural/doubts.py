"""Whether a network may have taken the price of a budget into its reward.

An expert under a budget acts like one who pays its price (Theorem 4.5). If the features tell the
cost, a network can learn any part of that price as a preference, and the log cannot object.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from cirl_agents.irl.diagnostics import CHANCE_SLACK
from cirl_agents.irl.neural.inputs import Extent, Rows
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import Task
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.transitions import reached

REVEALED = 0.3  # of a cost's variance: the share from which the features count as telling it
NEAR_BUDGET = 0.05  # of a budget: a fit that leaves less may owe that to the ridge alone
NEIGHBOURS, MOST_ROWS = 3, 2_000


def absorbed_prices(
    fit: SharedFit, tasks: Sequence[Task], inputs: LinearRewards
) -> Iterator[Message]:
    """A doubt for each cost that the features reveal only to experts whom its budget may bind."""
    for name in fit.cost_names:
        bound, free = list[Task](), list[Task]()
        for task, own in zip(tasks, fit.tasks, strict=True):
            # Under a budget of zero the fit never sees the hazard, so it learns nothing of it.
            if name in task.cmdp.constraint_names and own._prices([name])[name] < np.inf:
                place = task.cmdp.constraint_names.index(name)
                (bound if _may_bind(fit, own, name, place) else free).append(task)
        revealed = partial(_revealed, inputs=inputs, name=name)
        if any(map(revealed, bound)) and not any(map(revealed, free)):
            yield Message(
                f"The features reveal where {name!r} is paid, and its budget may bind. The "
                "network can then take any part of the budget's price for a preference, so "
                "neither the multiplier nor plans under another budget can be trusted.",
                Remedy("leave out the {} that mark the cost", features=...),
                Remedy("add an expert who is not bound by that budget"),
            )


def _may_bind(fit: SharedFit, own: Fit, name: str, place: int) -> bool:
    """Whether the budget has a price in a task's `own` fit, or is slack by no more than chance."""
    budget, price = own.budgets[place], own.multipliers[place]
    if budget == np.inf:
        return False
    spent, agreement = own.expected_costs[place], own.agreement
    if name in fit.pooled_budgets:
        spent, agreement = fit.expected_costs[fit.cost_names.index(name)], fit.agreement
    error = 0.0 if agreement is None else agreement.errors[agreement.cost_names.index(name)]
    return bool(price > 0 or budget - spent < max(CHANCE_SLACK * error, NEAR_BUDGET * abs(budget)))


def _revealed(task: Task, inputs: LinearRewards, name: str) -> bool:
    """Whether the features predict the cost of a step, or that of the steps into a state."""
    cmdp, rows = task.cmdp, Rows.of([task], inputs)
    live = cmdp.allowed & ~cmdp.terminal[:, None]
    live &= reached(cmdp._given_transitions, live, cmdp.initial > 0)[:, None]
    costs = cmdp.costs[..., cmdp.constraint_names.index(name)]
    paid, entries = (x.ravel() @ cmdp._given_transitions for x in (costs * live, live * 1.0))
    entering, places = paid / np.where(entries, entries, 1), rows.places[0].reshape(len(live), -1)
    if places.shape[1] == 1:  # A terminal state's reward is charged on entry, like its cost.
        ends = (cmdp.terminal & (entries > 0))[:, None]
        live, costs = live | ends, np.where(ends, entering[:, None], costs)
    # A state's pairs with the same row count once, or each would be the others' neighbour.
    keys = np.nonzero(live)[0] * len(rows.values) + np.broadcast_to(places, live.shape)[live]
    keys, inverse, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    states, places = np.divmod(keys, len(rows.values))
    targets = np.bincount(inverse, costs[live]) / repeats, entering[states]
    return any(_explained(rows.values[places], x) >= REVEALED for x in targets)


def _explained(rows: Floats, costs: Floats) -> float:
    """The most of the costs' variance that a plane explains, or each row's nearest others do.

    Those are the nearest in all the features, and in each one alone.
    """
    if len(costs) < 2 or np.ptp(costs) <= 1e-9 * np.abs(costs).max():
        return 0.0
    # A rare hazard must be in the sample, so the costs farthest from the usual fill half of it.
    shuffled = np.random.default_rng(0).permutation(len(costs))
    unusual = np.argsort(-np.abs(costs - np.median(costs))[shuffled], kind="stable")
    kept = shuffled[np.union1d(unusual[: MOST_ROWS // 2], np.arange(len(costs))[:MOST_ROWS])]
    extent = Extent.of(rows[kept])
    scores, costs = (rows[kept] - extent.means) * extent.gains, costs[kept] - costs[kept].mean()
    guesses = [scores @ np.linalg.lstsq(scores, costs, rcond=1e-9)[0]]
    count = min(NEIGHBOURS + 1, len(costs))
    for columns in (scores, *scores.T[extent.gains > 0, :, None]):
        nearest = KDTree(columns).query(columns, count)[1]
        others = nearest != np.arange(len(costs))[:, None]
        guesses.append((costs[nearest] * others).sum(axis=1) / others.sum(axis=1))
    return float(1 - min(np.sum((costs - x) ** 2) for x in guesses) / np.sum(costs**2))
