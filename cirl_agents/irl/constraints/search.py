"""The set of candidates whose log-likelihood, less a threshold for each, no single move raises.

A quadratic proposes many moves at once, and a new fit decides. That is enough for moderate prices.
But the likelihood flattens as a price grows, and its curvature then shows no evidence at all. So in
the end such a candidate, and in a small problem each one, is judged by fits without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, chdtrc

from cirl_agents.irl.constraints.experts import Expert, PricedFit
from cirl_agents.irl.constraints.stepwise import TIED_NATS, stepwise
from cirl_agents.irl.constraints.survey import Survey, pool_limit
from cirl_envs.arrays import Bools, Floats, Ints

LEVEL = 0.01  # the chance of selecting any candidate when none has a price
RIVAL_NATS = 3.0  # A candidate that does within this of another is not told apart from it.
HIGH_PRICE = 2.0  # in regularizer's weights for a step, past which the curvature may mislead
FEW_CHOSEN, FEW_ENTRIES = 30, 200_000  # up to these, and pairs × those, each is judged by fits
TRIED = 8  # the most rivals for one place, ties aside, and the most near misses, that are fitted
UNDERSTATED = 0.5  # the share of its evidence that a score shows for an action that is never taken
CHOSEN_SHARE = 0.8  # of the pool, so that there is room for others


def threshold_for(candidates: int, experts: int) -> float:
    """The nats that chance gives any of the candidates only at the `LEVEL`.

    Each expert's price is positive half of the time, and then adds half a χ² of one degree.
    """
    degrees = np.arange(experts + 1)
    shares = np.diff(bdtr(degrees, experts, 0.5))

    def excess(nats: float) -> float:
        return float(shares @ chdtrc(degrees[1:], 2 * nats)) * candidates - LEVEL

    return float(brentq(excess, 0, 100 + 2 * experts))


@dataclass(frozen=True)
class Case:
    """The `evidence` for a chosen candidate, and the nats that each of its `rivals` does worse."""

    evidence: float
    rivals: dict[int, float]


@dataclass(frozen=True, eq=False)
class Selection:
    """Every expert's fit with prices on the same candidates."""

    fits: Sequence[PricedFit]
    threshold: float

    @staticmethod
    def empty(experts: Sequence[Expert]) -> "Selection":
        fits = [expert.fit(np.zeros(0, np.intp)) for expert in experts]
        return Selection(fits, threshold_for(len(experts[0].units), len(experts)))

    @property
    def chosen(self) -> Ints:
        return self.fits[0].chosen

    @property
    def nats(self) -> float:
        return sum(fit.here.nats for fit in self.fits)

    @property
    def merit(self) -> float:
        return self.nats - self.threshold * len(self.chosen)

    @property
    def most(self) -> int:
        """How many candidates can be chosen."""
        return int(CHOSEN_SHARE * pool_limit(self.fits))

    @property
    def is_small(self) -> bool:
        pairs = sum(fit.expert.counts.size for fit in self.fits)
        return len(self.chosen) <= min(FEW_CHOSEN, FEW_ENTRIES / pairs)

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.fits, self.threshold)

    @property
    def flat(self) -> Bools:
        """(pool,) the candidates with a high price for which the curvature shows little."""
        highest = np.max([fit.prices / fit.expert.units for fit in self.fits], axis=0)
        return (highest[self.survey.pool] > HIGH_PRICE) & (self.survey.losses < self.threshold)

    def on(self, chosen: Ints, afresh: Ints | None = None) -> "Selection":
        return Selection([fit.on(chosen, afresh) for fit in self.fits], self.threshold)

    def plus(self, candidate: int) -> "Selection":
        return self.on(np.union1d(self.chosen, [candidate]))


def proposed(best: Selection) -> Selection:
    """Follow the quadratics' proposals for as long as they do better."""
    while True:
        chosen = stepwise(best.survey, best.threshold, best.flat, best.most)
        if np.array_equal(chosen, best.chosen):
            return best
        if (other := best.on(chosen)).merit < best.merit + TIED_NATS:
            return best
        best = other


def searched(best: Selection) -> tuple[Selection, dict[int, Case]]:
    """The best selection from this one, and the case for each of its candidates."""
    while True:
        best = before = proposed(best)
        survey, cases = best.survey, {}
        chosen, others = survey.pool[survey.chosen], survey.pool[~survey.chosen]
        losses, refitted = survey.losses[survey.chosen], (best.flat | best.is_small)[survey.chosen]
        for place in np.argsort(losses, kind="stable"):
            candidate, swaps = int(chosen[place]), survey.swaps[place]
            if refitted[place] or losses[place] < best.threshold:
                best, cases[candidate] = _judged(best, candidate)
            else:
                near = zip(others[swaps < RIVAL_NATS], swaps[swaps < RIVAL_NATS], strict=True)
                cases[candidate] = Case(losses[place], {int(k): float(x) for k, x in near})
        if best is before and best.is_small:
            for candidate in _leading(survey.gains, UNDERSTATED * best.threshold):
                if (other := best.plus(candidate)).merit > best.merit + TIED_NATS:
                    best = other
        if best is before:
            return best, cases


def _judged(best: Selection, candidate: int) -> tuple[Selection, Case]:
    """By fits without the candidate and with others in its place: any better set, and its case."""
    rest = best.on(best.chosen[best.chosen != candidate])
    if (evidence := best.nats - rest.nats) < best.threshold:
        return rest, Case(evidence, {})
    gains, rivals = rest.survey.gains, {}
    own, gains[candidate] = gains[candidate], 0
    least = UNDERSTATED * (min(own, evidence) - RIVAL_NATS)
    twins = np.flatnonzero((np.abs(gains - own) < TIED_NATS) & (gains > 0)).tolist()
    for rival in dict.fromkeys([*_leading(gains, least), *twins]):
        if (loss := best.nats - (other := rest.plus(rival)).nats) < -TIED_NATS:
            return other, Case(evidence, {})
        if loss < RIVAL_NATS:
            rivals[rival] = loss
    return best, Case(evidence, rivals)


def _leading(gains: Floats, least: float) -> list[int]:
    order = np.argsort(-gains, kind="stable")[:TRIED]
    return [int(index) for index in order if gains[index] > max(least, 0)]
