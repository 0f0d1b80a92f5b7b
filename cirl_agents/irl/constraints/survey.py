"""The log-likelihood around a fit, as a quadratic in the candidates' prices.

The information takes a solve for each candidate, so in a large model it is found for a *pool* of
the leading ones. Prices here are in the expert's `units`, so the candidates' own do not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import xlogy

from cirl_agents.irl.constraints.experts import PricedFit
from cirl_agents.irl.constraints.information import information_about
from cirl_agents.irl.constraints.screening import NO_INFORMATION, leading, nats_of
from cirl_envs.arrays import Bools, Floats, Ints

SMALL_POOL, SMALL_ENTRIES = 500, 500_000  # candidates, and states × those, that all enter the pool
COLLINEAR = 1e-8  # of a candidate's own information: what is left of it by rounding
JITTER = 1e-2  # of such rounding, which keeps an information matrix invertible


@dataclass(frozen=True)
class Face:
    """The quadratic's peak when the places `inside` the pool have positive prices.

    Attributes:
        prices, covariance: of those.
        scores, information: of the places `outside`, with the prices inside fitted anew.
        slopes: (inside, outside), by how much a price outside lowers each one inside.
    """

    inside: Ints
    outside: Ints
    prices: Floats
    covariance: Floats
    scores: Floats
    information: Floats
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Quadratic:
    """scores·ξ − ξᵀ information ξ / 2 over the pool, with the reward's weights fitted anew.

    Attributes:
        own: each candidate's information if the weights were known.
        absorbed: (D, pool), whether that feature is among those that take all of it.
    """

    scores: Floats
    information: Floats
    own: Floats
    absorbed: Bools

    @staticmethod
    def of(fit: PricedFit, pool: Ints) -> "Quadratic":
        expert, problem, count = fit.expert, fit.here.point.problem, len(fit.weights)
        weight, region = problem.smoothing.weight, problem.region
        columns = expert.problem.terms[0].features.joined(expert.columns(pool))
        units = np.r_[weight / problem.scales[:count], expert.units[pool]]
        scores = columns.expectations(fit.plan.surprise(expert.counts)) * units / weight
        matrix = information_about(columns, fit.plan, expert.counts)
        matrix *= np.outer(units, units)
        own, free = matrix.diagonal()[count:].copy(), matrix.diagonal()[:count] > NO_INFORMATION
        free &= (region.lower[:count] < fit.weights) & (fit.weights < region.upper[:count])
        sizes = np.sqrt(np.where(free, matrix.diagonal()[:count], np.inf))
        across, inner = matrix[:count, count:] / sizes[:, None], matrix[count:, count:]
        among = matrix[:count, :count] / np.outer(sizes, sizes)
        slopes = np.linalg.pinv(among, JITTER * COLLINEAR, hermitian=True) @ across
        inner = inner - across.T @ slopes if count else inner
        scores = scores[count:] - (scores[:count] / sizes) @ slopes
        alone = across**2 > (1 - COLLINEAR) * own
        absorbed = np.where(alone.any(axis=0), alone, slopes**2 > COLLINEAR * own)
        absorbed &= (own > NO_INFORMATION) & (inner.diagonal() < COLLINEAR * own)
        at_zero = scores + inner @ (fit.prices / expert.units)[pool]
        return Quadratic(at_zero, inner, own, absorbed)

    @cached_property
    def floors(self) -> Floats:
        """The information that is only rounding."""
        return NO_INFORMATION + COLLINEAR * self.own

    def face(self, chosen: Bools) -> Face:
        """The peak with prices on the `chosen` places, less those that would be negative."""
        inside = np.flatnonzero(chosen)
        while True:
            covariance = self._inverse(inside)
            if ((prices := covariance @ self.scores[inside]) > 0).all():
                break
            inside = inside[prices > 0]
        outside = np.flatnonzero(~chosen)
        across = self.information[np.ix_(inside, outside)]
        slopes = covariance @ across
        left = self.information[np.ix_(outside, outside)] - across.T @ slopes
        scores = self.scores[outside] - prices @ across
        return Face(inside, outside, prices, covariance, scores, left, slopes)

    def _inverse(self, places: Ints) -> Floats:
        block: Floats = self.information[np.ix_(places, places)]
        if not len(places):
            return block
        factor, failed = lapack.dpotrf(block + np.diag(JITTER * self.floors[places]))
        if failed:
            return np.asarray(np.linalg.pinv(block, COLLINEAR, hermitian=True))
        upper = lapack.dpotri(factor)[0]
        return np.asarray(upper + np.triu(upper, 1).T)


@dataclass(frozen=True, eq=False)
class Survey:
    """Each expert's `Quadratic` over one sorted `pool`, which holds the `chosen` candidates.

    `rough` is (2, T, N): every candidate's score, and an estimate of its information.
    """

    pool: Ints
    chosen: Bools
    quadratics: Sequence[Quadratic]
    rough: Floats

    @staticmethod
    def of(fits: Sequence[PricedFit], threshold: float, limit: int) -> "Survey":
        """The pool holds at most `limit` candidates, unless the problem is small."""
        count, chosen = len(fits[0].expert.units), fits[0].chosen
        pool: Ints = np.arange(count)
        rough = np.zeros((2, len(fits), count))
        states = max(len(fit.expert.counts) for fit in fits)
        if count > SMALL_POOL or count * states > SMALL_ENTRIES:
            pool, rough = leading(fits, threshold, limit)
        return Survey(pool, np.isin(pool, chosen), [Quadratic.of(x, pool) for x in fits], rough)

    @cached_property
    def faces(self) -> list[Face]:
        return [quadratic.face(self.chosen) for quadratic in self.quadratics]

    @cached_property
    def slopes(self) -> Floats:
        """(2, T, N) the score and information of each candidate that is not chosen."""
        found = self.rough.copy()
        found[:, :, self.pool] = 0
        for own, face, model in zip(found.swapaxes(0, 1), self.faces, self.quadratics, strict=True):
            seen = (variances := face.information.diagonal()) > model.floors[face.outside]
            own[:, self.pool[face.outside]] = face.scores * seen, variances * seen
        return found

    @property
    def gains(self) -> Floats:
        """(N,) the nats that a price on each of those would add."""
        return np.asarray(nats_of(self.slopes[0], self.slopes[1], NO_INFORMATION).sum(axis=0))

    @property
    def hopes(self) -> Floats:
        """(N,) the same if the steps that pay are rare, so that their number is a Poisson count.

        That is up to twice as much, for a step that is never taken.
        """
        scores, variances = self.slopes
        avoided = np.clip(scores / np.maximum(variances, NO_INFORMATION), 1e-3, 1)
        factors = 2 * (avoided + xlogy(1 - avoided, 1 - avoided)) / avoided**2
        return np.asarray((factors * nats_of(scores, variances, NO_INFORMATION)).sum(axis=0))

    @cached_property
    def losses(self) -> Floats:
        """(pool,) the nats that are lost without each chosen candidate."""
        found = np.zeros(len(self.pool))
        for face in self.faces:
            found[face.inside] += nats_of(face.prices, face.covariance.diagonal())
        return found

    @cached_property
    def swaps(self) -> Floats:
        """(chosen, others in the pool) the nats that are lost if one gives way to the other."""
        places = np.flatnonzero(self.chosen)
        found = self.losses[places, None] - self.gains[self.pool[~self.chosen]]
        for face, model in zip(self.faces, self.quadratics, strict=True):
            variances, floors = face.information.diagonal(), model.floors[face.outside]
            freed = face.slopes / face.covariance.diagonal()[:, None]
            scores = face.scores + freed * face.prices[:, None]
            then = nats_of(scores, variances + freed * face.slopes, floors)
            now = nats_of(face.scores, variances, floors)
            found[places.searchsorted(face.inside)] -= then - now
        return found
