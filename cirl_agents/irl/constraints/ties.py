"""Candidates that explain a log equally well, so that the search met one of them by accident.

A cell beside a cliff and the cliff itself differ only in the step over the edge, which is too rare
to move the likelihood by more than its rounding. The likelihood does favour the one that makes such
untaken actions rarer, so that is measured directly. Candidates that are equal in this too share the
price evenly.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cirl_agents.irl.constraints.experts import PricedFit
from cirl_agents.irl.constraints.search import Case, Selection
from cirl_agents.irl.constraints.stepwise import TIED_NATS
from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats

EQUAL = 1e-6  # of the effect on untaken actions: a smaller difference is rounding


def without_accidents(best: Selection, cases: Mapping[int, Case]) -> tuple[Selection, Floats]:
    """The selection with its ties settled, and (N,) the evidence for what is in it."""
    evidence, chosen, afresh = np.zeros(len(best.fits[0].prices)), set[int](), set[int]()
    for candidate, case in cases.items():
        tied = np.array(
            [candidate, *(x for x, loss in case.rivals.items() if abs(loss) < TIED_NATS)]
        )
        if len(tied) > 1:
            effects = np.array([sum(_deterrence(fit, x) for fit in best.fits) for x in tied])
            tied = tied[effects >= effects.max() - EQUAL * (1 + np.abs(effects).max())]
            afresh.update(tied)
        chosen.update(tied)
        evidence[tied] = np.maximum(evidence[tied], case.evidence)
    if afresh:
        best = best.on(np.array(sorted(chosen)), np.array(sorted(afresh)))
    return best, evidence


def _deterrence(fit: PricedFit, candidate: int) -> float:
    """How far the untaken actions' log-probabilities fall for one standard error of a price."""
    counts, plan, one = fit.expert.counts, fit.plan, np.array([candidate])
    growth = plan.log_growth(fit.expert.columns(one).combine(fit.expert.units[one]))
    growth = np.where(plan.dynamics.possible, growth, 0)
    steps = row_sums(counts)[:, None]
    information = float((steps * plan.policy * growth**2).sum())
    return float(-(steps * growth)[counts == 0].sum() / np.sqrt(information or np.inf))


def groups_of(cases: Mapping[int, Case], count: int) -> tuple[tuple[int, ...], ...]:
    """The chosen candidates with their rivals, joined where they have one in common."""
    pairs = np.array([(x, y) for x, case in cases.items() for y in case.rivals], np.intp)
    ends = tuple(pairs.reshape(-1, 2).T)
    links = sparse.coo_array((np.ones(len(pairs)), ends), (count, count))
    labels = connected_components(links, directed=False)[1]
    return tuple(sorted(tuple(np.flatnonzero(labels == x).tolist()) for x in set(labels[ends[0]])))
