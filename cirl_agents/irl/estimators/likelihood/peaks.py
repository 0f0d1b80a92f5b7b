"""The search for the highest peak of the likelihood.

It has a smooth piece for each set of active budgets, and each piece can have a peak. The fit with
free prices on a set bounds that piece from above, and is a start near its top.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from cirl_agents.irl.estimators.likelihood.ascent import Ascent
from cirl_agents.irl.estimators.likelihood.free_prices import (
    joint_evidence,
    price_evidence,
    with_free_prices,
)
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_envs.arrays import Bools, Floats

DECISIVE_NATS = 5.0  # by which one peak must top another for the log to have chosen between them
TIED_NATS = 1e-3  # two peaks this close in height are as one
FAR_NATS = 20.0  # how far below the best peak the quadratic model must put a piece to rule it out
SAME_PEAK_NATS = 0.05  # the divergence between two fits' policies within which they have met
NEAREST_SETS = 6
MANY_BUDGETS = 50  # past which no single one is tried without its price, since it has so little say
TRIAL_STEPS = 40
PATIENT_STEPS = 10_000  # at its present pace, in which an ascent must be able to catch up


def other_peaks(first: Ascent, free: LikelihoodPoint | None = None) -> list[Ascent]:
    """The ascents, each taken far enough to rank it, that end elsewhere than `first`.

    `free` is the fit with free prices, if `first` came from there.
    """
    found = [first]
    for start in _starts(found, free):
        ascent = Ascent(first.here.likelihood.at(start.point.parameters, start), first.tol)
        for _ in islice(ascent.run(), TRIAL_STEPS):
            if _is_hopeless(ascent, found) or any(_has_joined(ascent.here, x.here) for x in found):
                break
        else:
            found.append(ascent)
    return found[1:]


def highest(first: Ascent, others: Sequence[Ascent], binding: Bools) -> Ascent:
    """The highest peak. One past the plateau of a budget in `binding` must win decisively.

    While a budget binds, its multiplier cancels any penalty on its cost, so the likelihood is flat
    up to the point where the budget goes slack. Half of all samples are a little likelier beyond.
    """
    if not others:
        return first
    finite = [ascent.here for ascent in (first, *others) if not ascent.running_away]
    flat = binding & np.any([here.priced & mimicked(here) for here in finite], axis=0)

    def height(ascent: Ascent) -> float:
        past = (flat & ~ascent.here.binding().active).any()
        return ascent.here.nats - (DECISIVE_NATS if past else TIED_NATS * (ascent is not first))

    return max([first, *others], key=height)


def _starts(found: Sequence[Ascent], free: LikelihoodPoint | None) -> Iterator[LikelihoodPoint]:
    """Fits with free prices that leave room for a rival of the peaks `found` so far."""
    here = found[0].here
    if not here.point.problem.budgets:
        return
    if free is None:
        free = with_free_prices(here)
        if free.nats > here.nats + TIED_NATS:
            yield free
    evidence = price_evidence(free)
    priced = free.point.parameters[len(here.weights) :] > 0
    near = priced & (free.nats - evidence > max(x.here.nats for x in found) - FAR_NATS)
    nearest = [index for index in np.argsort(evidence, kind="stable") if near[index]]
    nearest = nearest[: NEAREST_SETS * (len(priced) <= MANY_BUDGETS)]
    sets = [np.arange(len(priced)) == index for index in nearest]
    if near.any() and len(priced) > 1 and (near == priced).all():
        # The quadratic model is far from home there, so a tenth of what it says must rule it out.
        lost = joint_evidence(free) / 10 if len(priced) > MANY_BUDGETS else 0.0
        if free.nats - lost > here.nats - FAR_NATS:
            sets.append(np.ones(len(priced), bool))
    for held in sets:
        start = with_free_prices(free, held)
        if start.nats > max(x.here.nats for x in found) - DECISIVE_NATS:
            yield start


def _is_hopeless(ascent: Ascent, found: Sequence[Ascent]) -> bool:
    """Whether it has all but stopped, too far below another peak to be its rival."""
    room = PATIENT_STEPS * max(ascent.step.gain, 0) * ascent.here.likelihood.steps
    return ascent.here.nats + room < max(x.here.nats for x in found) - DECISIVE_NATS - 1


def _has_joined(here: LikelihoodPoint, peak: LikelihoodPoint) -> bool:
    """Whether an ascent is on the slope just below a known peak."""
    change: Floats = here.point.parameters - peak.point.parameters
    apart = peak.likelihood.steps * change @ (peak.information @ change) / 2
    alike = (here.binding().active == peak.binding().active).all()
    return bool(alike and apart < SAME_PEAK_NATS and here.nats < peak.nats + TIED_NATS)


def mimicked(here: LikelihoodPoint) -> Bools:
    """The budgets whose price acts on the logged choices as some weights do."""
    problem = here.point.problem
    matrix = here.information.shifted(1e-12 * (problem.scales / here.point.regularizer.weight) ** 2)
    alike = np.zeros(len(problem.budgets), bool)
    for budget, entry in enumerate(range(problem.n_weights, problem.size)):
        column = matrix.column(entry)
        alike[budget] = (
            column @ matrix.solve(problem.is_weight, column) > (1 - 1e-3) * column[entry]
        )
    return alike
