"""From one expert's prices to a model with costs and budgets.

A log shows the sum Σ ξ·ψ of what the expert pays, but not how it is divided among budgets. Under
any division, with each budget at what the fit spends, the fitted policy is the optimum. For another
goal the division matters: a budget for each single cell holds a plan to the expert's own route. So
single cells whose prices may be equal are taken for one hazard.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from cirl_agents.irl.constraints.experts import PricedFit
from cirl_agents.irl.constraints.search import RIVAL_NATS
from cirl_agents.irl.rewards import RewardClass, features_of
from cirl_agents.planning.columns import Columns, dense
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.policies import row_sums
from cirl_agents.solvers.exclusion import avoiding
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.cmdp import MAX_CONSTRAINTS

SPLIT_LEVEL = 1e-3  # the chance that cells with one price are given several budgets
TINY = 1e-300


def with_forbidden(fit: PricedFit) -> tuple[PricedFit, Ints]:
    """The fit under budgets of zero wherever the log allows one, and the candidates with those."""
    expert = fit.expert
    priced = fit.chosen[fit.prices[fit.chosen] > 0]
    columns = expert.columns(priced)
    unpaid = priced[(columns.ranges.highs <= 0) & (columns.expectations(expert.counts) == 0)]
    unrisked = np.array([x for x in unpaid if _safe(fit, np.array([x])) is not None], np.intp)
    if (found := _forbidding(fit, unrisked)) is None:
        alone = [_forbidding(fit, np.array([x])) is not None for x in unrisked]
        found = _forbidding(fit, unrisked := unrisked[alone])
    return (fit, unrisked[:0]) if found is None else (found, unrisked)


def _safe(fit: PricedFit, candidates: Ints) -> Bools | None:
    """The pairs that risk none of the candidates, if the expert keeps to them."""
    columns, dynamics = fit.expert.columns(candidates), fit.plan.dynamics
    safe = avoiding(dynamics.cmdp, columns.combine(np.ones(len(candidates))) < 0)
    return None if safe is None or columns.origins.any() or fit.expert.counts[~safe].any() else safe


def _forbidding(fit: PricedFit, candidates: Ints) -> PricedFit | None:
    """The fit with infinite prices on them, unless finite ones explain the log clearly better."""
    if not len(candidates):
        return fit
    if (safe := _safe(fit, candidates)) is None:
        return None
    expert, term = fit.expert, fit.expert.problem.terms[0]
    dynamics = Dynamics(term.cmdp, safe, np.flatnonzero(row_sums(expert.counts)))
    features = copy.copy(term.features)
    features.dynamics = dynamics
    term = replace(term, dynamics=dynamics, features=features, costs=Columns(dynamics, []))
    expert = replace(expert, problem=replace(expert.problem, terms=[term]))
    chosen = np.setdiff1d(fit.chosen, candidates)
    found = expert.fit(chosen, np.r_[fit.weights, fit.prices[chosen]])
    return found if found.here.nats > fit.here.nats - RIVAL_NATS else None


def constrained(
    cmdp: CMDP, candidates: RewardClass, fit: PricedFit, forbidden: Ints, errors: Floats
) -> tuple[CMDP, list[Ints]]:
    """`cmdp` with the fit's costs and budgets, and the candidates in each of those costs.

    `errors` (N,) are those of the prices.
    """
    table, prices = features_of(candidates, cmdp), fit.prices
    used = np.union1d(np.flatnonzero(prices > 0), forbidden)
    entries = sparse.coo_array(
        abs(table[..., used]).reshape((np.prod(table.shape[:-1]), len(used)))
    )
    states = entries.row // (entries.shape[0] // cmdp.n_states)
    sizes, spans = np.full(len(prices), TINY), np.zeros(len(prices), int)
    np.maximum.at(sizes, used[entries.col], entries.data)
    np.add.at(spans, used[np.unique([entries.col, states], axis=1)[0]], 1)
    wide = used[(spans[used] > 1) & (len(used) <= MAX_CONSTRAINTS)]
    cells = np.setdiff1d(used, np.r_[wide, forbidden])
    cells = cells[np.argsort(prices[cells] * sizes[cells], kind="stable")]
    parts = [*wide[:, None], *_alike(cells, prices * sizes, errors * sizes)]
    parts = sorted(map(np.sort, filter(len, [*parts, np.setdiff1d(forbidden, wide)])), key=min)
    mix, budgets = np.zeros((len(prices), len(parts))), np.zeros(len(parts))
    columns = fit.expert.candidates
    mass = fit.plan.occupancy
    spent = -(columns.expectations(mass) + columns.origins * fit.plan.dynamics.live(mass).sum())
    for index, part in enumerate(parts):
        if part[0] in forbidden:
            mix[part, index] = 1 / sizes[part] if len(part) > 1 else 1
        else:  # In a shared cost the mean cell counts 1, and a lone one keeps its own units.
            unit = (prices * sizes)[part].mean() if len(part) > 1 else prices[part[0]]
            mix[part, index] = prices[part] / unit
            budgets[index] = fit.plan.dynamics.units.total(float(spent @ mix[:, index]))
    costs = dense(table @ mix)
    if costs.ndim == 2 and len(costs) != cmdp.n_states:
        costs = costs.reshape(*cmdp.allowed.shape, len(parts))
    if costs.ndim > 2:
        costs[cmdp.terminal] = 0
    names = [_name(candidates.names, part) for part in parts]
    return cmdp.replace(costs=costs, budgets=budgets, constraint_names=names), parts


def _alike(cells: Ints, prices: Floats, errors: Floats) -> list[Ints]:
    """Cells in the order of their prices, cut where that helps most until each part may be even."""
    if len(cells) < 2:
        return [cells]
    weights = errors[cells] ** -2 + TINY
    gaps = prices[cells] - np.average(prices[cells], weights=weights)
    if chdtrc(len(cells) - 1, weights @ gaps**2) > SPLIT_LEVEL:
        return [cells]
    below, above = np.cumsum(weights)[:-1], np.cumsum(weights[::-1])[-2::-1]
    cut = 1 + int((np.cumsum(weights * gaps)[:-1] ** 2 / below / above).argmax())
    return [*_alike(cells[:cut], prices, errors), *_alike(cells[cut:], prices, errors)]


def _name(names: Sequence[str], part: Ints) -> str:
    return names[int(part[0])] + f" and {len(part) - 1} more" * (len(part) > 1)
