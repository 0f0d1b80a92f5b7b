"""Features of the reward that can stand in for prices, so that the log cannot show those."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from cirl_agents.irl.constraints.search import Selection
from cirl_envs.arrays import Ints

EXACT = 1e-6  # of a penalty: what a sum of candidates may leave of it, and still be the same


def mimics_of(best: Selection) -> Iterator[tuple[int, Ints]]:
    """Features with some candidates. Either those features add up to each, or they to it."""
    for fit, quadratic in zip(best.fits, best.survey.quadratics, strict=True):
        if not len(fit.weights):
            continue
        pairs, expert = fit.plan.dynamics.free_pairs, fit.expert
        features = sparse.csc_array(expert.problem.terms[0].features.matrix()[pairs])
        costs = expert.candidates.matrix()[pairs] @ sparse.diags_array(expert.units)
        sizes = abs(costs)
        for index, weight in enumerate(fit.weights):
            yield index, best.survey.pool[quadratic.absorbed[index]]
            penalty = weight * features[:, [index]].toarray()[:, 0]
            # What every step pays is no hazard.
            if penalty.any() and not penalty.all():
                within = np.flatnonzero((penalty == 0) @ sizes == 0)
                penalty /= np.linalg.norm(penalty)
                prices, *_ = lsqr(costs[:, within], penalty, atol=EXACT**2, btol=EXACT**2)
                least = EXACT * np.abs(prices).max(initial=0)
                left = np.linalg.norm(costs[:, within] @ prices - penalty)
                if left < EXACT and prices.min() > -least:
                    yield index, within[prices > least]
