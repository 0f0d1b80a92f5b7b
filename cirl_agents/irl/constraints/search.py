"""The set of candidates whose log-likelihood, less a threshold for each, no single move raises.

A quadratic proposes many moves at once, and a new fit decides. That is enough for moderate prices.
But the likelihood flattens as a price grows, and its curvature then shows no evidence at all. So in
the end each candidate of a small problem is judged by fits without it. In a large one, a high price
is judged by the likelihood once it is taken away, with no new fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, chdtrc

from cirl_agents.irl.constraints.experts import Expert, PricedFit
from cirl_agents.irl.constraints.information import FEW_PRICES
from cirl_agents.irl.constraints.stepwise import TIED_NATS, is_nearly, pruned, stepwise
from cirl_agents.irl.constraints.survey import Face, Survey
from cirl_agents.planning.policies import row_sums
from cirl_agents.planning.regularizers import softmax
from cirl_envs.arrays import Bools, Floats, Ints

LEVEL = 0.01  # the chance of selecting any candidate when none has a price
RIVAL_NATS = 3.0  # A candidate that does within this of another is not told apart from it.
HIGH_PRICE = 1.0  # in regularizer's weights for a step, past which the curvature may mislead
FEW_ENTRIES = 150_000  # pairs × chosen candidates, up to which each is judged by fits
TRIED = 8  # the most rivals for one place, ties aside, and the most near misses, that are fitted
PROMISING = 0.7  # of the evidence that it needs: what a score must promise for such a fit
LEAST_POOL, POOL_SHARE = 1_000, 0.4  # candidates, and the share of the pool that may be chosen
MAX_ENTRIES = 50_000_000  # states × pool
TWIN = 1e-4  # of a candidate's information: with less left, it repeats the chosen ones
ROUNDS = 6  # of proposals, after which a large search only prunes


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
    """Every expert's fit with prices on the same candidates, which are at `most` so many."""

    fits: Sequence[PricedFit]
    threshold: float
    most: int
    # What it was pruned from, whose fits hardly differ, and that one's survey with this choice.
    origin: "tuple[Selection, Survey] | None" = field(default=None, repr=False)

    @staticmethod
    def empty(experts: Sequence[Expert], most: int) -> "Selection":
        fits = [expert.fit(np.zeros(0, np.intp)) for expert in experts]
        most = min(most, max(1, int(POOL_SHARE * _room(fits))))
        return Selection(fits, threshold_for(len(experts[0].units), len(experts)), most)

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
    def cut_short(self) -> bool:
        """Whether the limit has kept out a candidate that is worth the threshold."""
        full = len((self.origin[0] if self.origin else self).chosen) >= self.most
        return full and self.survey.gains.max() > self.threshold

    @property
    def is_small(self) -> bool:
        pairs = sum(fit.expert.counts.size for fit in self.fits)
        return len(self.chosen) <= min(FEW_PRICES, FEW_ENTRIES / pairs)

    @cached_property
    def survey(self) -> Survey:
        limit = min(max(LEAST_POOL, int(self.most / POOL_SHARE)), _room(self.fits))
        return self.origin[1] if self.origin else Survey.of(self.fits, self.threshold, limit)

    @cached_property
    def high(self) -> Bools:
        """(pool,) the candidates whose price is high for some expert."""
        highest = np.max([fit.prices / fit.expert.units for fit in self.fits], axis=0)
        return np.asarray(highest[self.survey.pool] > HIGH_PRICE)

    @cached_property
    def evidence(self) -> Floats:
        """(pool,) the survey's losses, corrected where prices are high."""
        survey, found = self.survey, self.survey.losses.copy()
        if self.origin:
            return np.where(self.origin[0].high, np.maximum(self.origin[0].evidence, found), found)
        for place in np.flatnonzero(self.high).tolist():
            each = zip(self.fits, survey.faces, strict=True)
            changes = [(fit, _without(fit, face, survey.pool, place)) for fit, face in each]
            few = len(self.chosen) <= FEW_PRICES
            found[place] = 0 if few else sum(starmap(_lost_to_first_order, changes))
            if found[place] < self.threshold:
                found[place] = sum(starmap(_lost, changes))
        return found

    @property
    def needed(self) -> Floats:
        """(pool,) what the quadratic must show of each candidate for it to reach the threshold."""
        survey = self.survey
        if self.is_small:  # Fits will judge the high prices.
            return np.where(self.high & (survey.losses < self.threshold), 0, self.threshold)
        shown = np.where(survey.chosen, survey.losses, survey.gains[survey.pool])
        worth = np.where(survey.chosen, self.evidence, survey.hopes[survey.pool])
        known = (shown > 0) & (worth > 0)
        return self.threshold * np.divide(shown, worth, out=np.ones(len(shown)), where=known)

    def on(self, chosen: Ints, afresh: Ints | None = None) -> "Selection":
        return Selection([fit.on(chosen, afresh) for fit in self.fits], self.threshold, self.most)

    def following(self, survey: Survey) -> "Selection":
        """The fits of a survey's choice. New prices start at its own, as far as it is trusted."""
        fits = []
        for fit, face in zip(self.fits, survey.faces, strict=True):
            guesses = np.zeros(len(fit.prices))
            guesses[survey.pool[face.inside]] = np.minimum(face.prices, HIGH_PRICE)
            fits.append(fit.on(survey.pool[survey.chosen], guesses=guesses * fit.expert.units))
        return Selection(fits, self.threshold, self.most)

    def plus(self, candidate: int) -> "Selection":
        return self.on(np.union1d(self.chosen, [candidate]))


def _room(fits: Sequence[PricedFit]) -> int:
    return max(2, MAX_ENTRIES // max(len(fit.expert.counts) for fit in fits))


def _without(fit: PricedFit, face: Face, pool: Ints, place: int) -> Floats:
    """The change (N,) that takes a price away, and moves the others as the quadratic would."""
    change, units = np.zeros(len(fit.prices)), fit.expert.units
    for row in np.flatnonzero(face.inside == place):
        change[pool[face.inside]] = face.covariance[row] / face.covariance[row, row]
    change[pool[place]] = 1
    change *= -units * (fit.prices / units)[pool[place]]
    return np.asarray(np.maximum(change, -fit.prices))


def _lost(fit: PricedFit, change: Floats) -> float:
    """The nats that a change (N,) of the prices loses."""
    there = fit.here.weights + np.r_[0 * fit.weights, change[fit.chosen]]
    return fit.here.nats - fit.here.likelihood.towards(there, fit.here).nats


def _lost_to_first_order(fit: PricedFit, change: Floats) -> float:
    """The same with log π linear in the prices. That needs no planning, and tends to be less."""
    counts, plan = fit.expert.counts, fit.plan
    logged = (steps := row_sums(counts)) > 0
    growth = plan.log_growth(fit.expert.candidates.combine(change))[logged]
    with np.errstate(divide="ignore"):
        totals = softmax(np.log(plan.policy[logged]) + growth)[1]
    return float(steps[logged] @ totals - np.vdot(counts[logged], growth))


def proposed(best: Selection) -> Selection:
    """Follow the quadratics' proposals for as long as they do better."""
    for _ in range(ROUNDS):
        if len(best.chosen) >= best.most:
            break
        survey, needed = best.survey, best.needed
        better = stepwise(survey, needed, needed > 0 if best.is_small else ~best.high, best.most)
        if is_nearly(better.chosen, survey.chosen):
            break
        if (other := best.following(better)).merit < best.merit + TIED_NATS:
            break
        best = other
    return best


def searched(best: Selection) -> tuple[Selection, dict[int, Case]]:
    """The best selection from this one, and the case for each of its candidates."""
    while (best := proposed(best)).is_small:
        before, cases = best, {}
        for place in np.argsort(best.survey.losses[best.survey.chosen], kind="stable"):
            candidate = int(before.chosen[place])
            best, cases[candidate] = _judged(best, candidate)
        hopes = _leading(best.survey.hopes, PROMISING * best.threshold) if best is before else []
        for candidate in hopes[: best.most - len(best.chosen)]:
            if (other := best.plus(candidate)).merit > best.merit + TIED_NATS:
                best = other
        if best is before:
            return best, cases
    if (fewer := pruned(best.survey, best.needed)) is not best.survey:
        best = replace(best.on(fewer.pool[fewer.chosen]), origin=(best, fewer))
    return best, _estimated(best)


def _estimated(best: Selection) -> dict[int, Case]:
    """Each candidate's case from the survey. A rival takes its share of the corrected evidence."""
    survey = best.survey
    others, losses = survey.pool[~survey.chosen], survey.losses[survey.chosen]
    evidence, gains = best.evidence[survey.chosen], survey.gains[others]
    factors = evidence / np.where(losses > 0, losses, np.inf)
    swaps = (survey.swaps + gains) * factors[:, None] - gains
    # The estimates are too rough to show a tie, unless the rival has no information of its own.
    own_part = survey.slopes[1][:, others].sum(axis=0)
    distinct = own_part > TWIN * sum(x.own[~survey.chosen] for x in survey.quadratics)
    swaps = np.where(distinct, np.maximum(swaps, TIED_NATS), swaps)
    return {
        int(candidate): Case(
            own, {int(others[x]): row[x] for x in np.flatnonzero(row < RIVAL_NATS)}
        )
        for candidate, own, row in zip(best.chosen, evidence, swaps, strict=True)
    }


def _judged(best: Selection, candidate: int) -> tuple[Selection, Case]:
    """By fits without the candidate and with others in its place: any better set, and its case."""
    rest = best.on(best.chosen[best.chosen != candidate])
    if (evidence := best.nats - rest.nats) < best.threshold:
        return rest, Case(evidence, {})
    gains, rivals = rest.survey.hopes, {}
    own, gains[candidate] = gains[candidate], 0
    least = PROMISING * (min(own, evidence) - RIVAL_NATS)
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
