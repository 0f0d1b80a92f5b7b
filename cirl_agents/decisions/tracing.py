"""Which points of the frontier to solve.

The objective is concave in the budget, and the price is its slope. So the optimum at the slope of a
chord lies between the chord's ends, as far above it as any. Each new point splits the longest chord
in that way. If it lies on the chord, the frontier is straight there, so kinks are found exactly.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from cirl_agents.decisions.priced_plans import Optimum, PricedPlans
from cirl_agents.errors import ConvergenceError, EndlessError, InfeasibleError
from cirl_agents.planning.ending import PayingLoop
from cirl_envs.errors import InputError, Remedy

NEAR_LEAST = 1e-4  # of the frontier's width: how near the least cost a rising price must come
SAME_COST = 1e-7  # of the frontier's width, or of a step's cost: a difference that is noise
COST_ROUNDING = 1e-12  # of a cost's sum
ON_CHORD = 1e-8  # of the objective's range
GROWTH, MOST_RAISES = (3.0, 30.0), 10  # of the price, on the way to the least cost
HEIGHT = 0.05  # of a chord's rise that counts in its length, with both axes of length 1

_ENDS = Remedy("give the first and last budget as {}", between=...)

Between = tuple[float | None, float | None]


@dataclass(frozen=True)
class Trace:
    """Optima in the order of what they spend. `free` is the cost with no budget, or inf."""

    optima: Sequence[Optimum]
    least: float
    free: float
    notes: Sequence[str]


def trace(plans: PricedPlans, count: int, between: Between, stated: float) -> Trace:
    """At most `count` optima. The `stated` budget sets the scale if the frontier has no end."""
    (low, high), last = between, None
    notes = ["Actions with a huge penalty are taken as forbidden."] * plans.forbade
    with suppress(PayingLoop):
        last = plans.at_price(0.0)
    free, floor = last.spent if last else np.inf, None
    if plans.slow_least and last and last.start and between == (None, None):
        floor = plans.floor(last)
    least = plans.least() if floor is None else floor
    if high is not None and high < free:
        last = plans.at_budget(high)
    elif last is None:
        last = _past(plans, stated, least)
        notes.append("With no budget a loop pays for ever, so the budget never stops binding.")
    if low is None and least == -np.inf:
        raise InputError(
            "A loop lowers this cost for ever, so there is no least cost to start from.",
            _ENDS,
        )
    first = least if low is None else max(low, least)
    noise = SAME_COST * min(plans.cost_size, max(last.spent - first, 0) + abs(first))
    if last.spent - first <= noise + COST_ROUNDING * abs(first):
        notes.append("No budget in this range changes the plan, so the frontier is one point.")
        return Trace([last], min(least, last.spent), free, notes)
    if first > least:
        optima = [plans.at_budget(first), last]
    else:
        optima, least = _towards_least(plans, last, least, floor is not None)
        if optima[0].spent - least > NEAR_LEAST * (last.spent - least) + noise:
            notes.append(f"The plans did not converge below a budget of {optima[0].spent:.6g}.")
    optima = _filled(plans, optima, count)
    if plans.regularizer is None and optima[-1].price == 0:
        free = optima[-1].spent
    return Trace(optima, least, free, notes)


def _past(plans: PricedPlans, stated: float, least: float) -> Optimum:
    """The optimum twice as far from the least cost as the stated budget."""
    if not least < stated < np.inf or least == -np.inf:
        raise EndlessError(
            "With no budget on this cost a loop pays for ever, so the frontier has no end.", _ENDS
        )
    return plans.at_budget(2 * stated - least)


def _towards_least(
    plans: PricedPlans, last: Optimum, least: float, is_floor: bool
) -> tuple[list[Optimum], float]:
    """Optima at ever higher prices, and the `least` cost, which they raise if it `is_floor`."""
    if least == 0 and plans.regularizer is not None:  # A budget of zero may forbid actions.
        with suppress(InfeasibleError, ConvergenceError):
            if (end := plans.at_budget(0.0)).price == np.inf:
                return [end, last], least
    optima, price = [last], last.price + plans.usual_price
    for _ in range(MOST_RAISES):
        try:
            found = plans.at_price(price, optima)
        except ConvergenceError:
            break
        allowed = NEAR_LEAST * (last.spent - least + SAME_COST * plans.cost_size)
        fall, rise = optima[0].spent - found.spent, price - optima[0].price
        if fall > SAME_COST * (last.spent - least):
            optima.insert(0, found)
        left = fall * (price - rise) / rise  # if the excess goes on falling as 1 / price
        if is_floor and found.spent - least > allowed and len(optima) > 2 and left < 10 * allowed:
            is_floor = found.start is not None and left > allowed / GROWTH[1]
            least = max(least, plans.floor(found)) if is_floor else plans.least()
        if found.spent - least <= allowed:
            return optima, min(least, found.spent)
        price *= float(np.clip(2 * (found.spent - least) / allowed, *GROWTH))
    return optima, plans.least() if is_floor else least


def _filled(plans: PricedPlans, optima: list[Optimum], count: int) -> list[Optimum]:
    """With more optima between them, or with fewer."""
    width = optima[-1].spent - optima[0].spent
    height = optima[-1].objective - optima[0].objective
    exact, straight = plans.regularizer is None, set[tuple[float, float]]()

    def length(left: Optimum, right: Optimum) -> float:
        rise = (right.objective - left.objective) / (height or np.inf)
        return float(np.hypot((right.spent - left.spent) / width, HEIGHT * rise))

    while len(optima) > count:
        del optima[1 + int(np.argmin([*map(length, optima, optima[2:])]))]
    while len(optima) < count:
        chords = [x for x in pairwise(optima) if (x[0].spent, x[1].spent) not in straight]
        if not chords:
            break
        left, right = max(chords, key=lambda chord: length(*chord))
        if found := _between(plans, left, right, optima, width, height):
            optima.insert(optima.index(right), found)
        else:
            straight.add((left.spent, right.spent))
    for index, (left, right) in enumerate(pairwise([*optima]) if exact else ()):
        if (left.spent, right.spent) in straight:  # On a kink, that of one more unit.
            optima[index] = replace(left, price=_slope(left, right))
    if exact and len(optima) > 1 and _slope(*optima[-2:]) * width <= ON_CHORD * abs(height):
        return [*optima[:-2], replace(optima[-2], price=0.0)]  # The last tied, and spent more.
    return optima


def _slope(left: Optimum, right: Optimum) -> float:
    slope = (right.objective - left.objective) / (right.spent - left.spent)
    return min(max(slope, right.price), left.price)


def _between(
    plans: PricedPlans,
    left: Optimum,
    right: Optimum,
    known: Sequence[Optimum],
    width: float,
    height: float,
) -> Optimum | None:
    """The optimum at the chord's slope, or None if the frontier is that chord."""
    if not right.price < (price := _slope(left, right)) < left.price:
        return None
    found = plans.at_price(price, known)
    above = found.objective - left.objective - price * (found.spent - left.spent)
    inside = min(found.spent - left.spent, right.spent - found.spent) > SAME_COST * width
    return found if inside and (plans.regularizer or above > ON_CHORD * height) else None
