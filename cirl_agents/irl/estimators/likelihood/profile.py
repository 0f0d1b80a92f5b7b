"""Intervals from the likelihood's profile, where its curvature at the peak makes them too short.

The profile of a weight is the highest likelihood with that weight held fixed. Its root is
√(2 × the nats lost), which under the quadratic model is the distance from the peak in standard
errors. Past a budget's kink, and towards weights that rule an action out, it grows more slowly.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from cirl_agents.errors import CirlError
from cirl_agents.irl.estimators.likelihood.ascent import Ascent
from cirl_agents.irl.estimators.likelihood.information import (
    Information,
    logged_scores,
    trip_scores,
)
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.peaks import MANY_BUDGETS
from cirl_agents.planning.ending import PayingLoop
from cirl_envs.arrays import Bools, Floats

NEAR_ENOUGH = 0.9  # of the root that an interval's end should have: with this much, it stays
SMALL_SHIFT = 0.3  # of a logged action's log-probability, up to which the quadratic model holds
TRIP_SHIFT = 0.5  # the same for a logged trip, which is the largest of many choices
LINK_SHIFT = 1.0  # and for any link, which may be one that no logged trip takes
SETTLED_NATS, MAX_STEPS = 0.01, 25  # of the search over the other weights
VAST = 1e4  # in the regularizer's weight: an interval on the reward this wide claims nothing
MAX_TRIALS = 12
MAX_STRETCH = 300.0  # An end that lies this many times farther out is taken to be infinite.
MAX_WORK = 2e10  # pairs × features³, of which each profile takes its share
FEW_WEIGHTS = 10  # which get their profiles on a model of any size
MAX_WEIGHTS = 100
MISLEADING = 2.0  # times as far as its standard error implies
USUAL_QUANTILE = 1.96
AT_EDGE = 1 - 1e-6  # of a bound's radius


def misleads(here: LikelihoodPoint, intervals: Floats, half_widths: Floats) -> Bools:
    """(D,) whether an end of the stretched `intervals` lies far past the curvature's."""
    return np.asarray(_farthest(here, intervals) > MISLEADING * half_widths)


def checked_errors(here: LikelihoodPoint, information: Information) -> Floats:
    """Fisher's errors (D,), but those that a nearby kink makes misleading are the profile's."""
    errors = information.errors()
    moves = _moves(information, np.isfinite(errors))
    if not _nears_kink(here, errors, moves * USUAL_QUANTILE).any():
        return errors
    usual = USUAL_QUANTILE * errors
    ends = stretched(here, information, here.weights[:, None] + np.outer(usual, [-1, 1]))
    return np.where(misleads(here, ends, usual), _farthest(here, ends) / USUAL_QUANTILE, errors)


def stretched(here: LikelihoodPoint, information: Information, intervals: Floats) -> Floats:
    """`intervals` (D, 2), with each end moved out until the profile falls as far as it promised.

    An end promises a root of its distance from the peak, in the errors of Fisher's `information`.
    """
    errors, ends = information.errors(), intervals.copy()
    count, pairs = len(errors), sum(term.cmdp.allowed.size for term in here.point.problem.terms)
    if count > MAX_WEIGHTS or (count > FEW_WEIGHTS and pairs * count**3 > MAX_WORK):
        return ends
    bound = here.point.problem.bound
    if bound and bound.norm(here.preferences) > AT_EDGE * bound.radius:
        return ends  # This is no peak, and its intervals are flagged.
    known = np.isfinite(intervals).all(axis=1) & (errors > 0) & np.isfinite(errors)
    roots = np.zeros_like(ends)
    roots[known] = (intervals - here.weights[:, None])[known] / errors[known, None]
    moves = _moves(information, known)
    whole = moves * np.abs(roots).max(axis=1)
    changes = np.abs(whole.diagonal()) * here.point.problem.scales[:count]
    known &= changes < VAST * here.point.regularizer.weight
    known &= _nears_kink(here, errors, whole) | _shifts_choices(here, whole)
    for index in np.flatnonzero(known):
        for side, sign in enumerate((-1.0, 1.0)):
            if (root := sign * roots[index, side]) <= 0 or np.isinf(ends[index, side]):
                continue
            reach, inside = _reach(here, int(index), sign * moves[:, index], root)
            # The other weights' intervals hold those weights too, and open if they go on for ever.
            held = inside.copy()
            if np.isinf(reach):
                held[inside < intervals[:, 0]], held[inside > intervals[:, 1]] = -np.inf, np.inf
            if reach > root:
                held[index] = here.weights[index] + sign * reach * errors[index]
                ends = np.c_[np.minimum(ends[:, 0], held), np.maximum(ends[:, 1], held)]
    return ends


def _farthest(here: LikelihoodPoint, intervals: Floats) -> Floats:
    return np.asarray(np.abs(intervals - here.weights[:, None]).max(axis=1))


def _moves(information: Information, known: Bools) -> Floats:
    """(D, D). Column j moves a `known` weight j by one error, and the others as they would fit."""
    errors = information.errors()
    return information.inverse / np.where(known & (errors > 0), errors, np.inf)


def _nears_kink(here: LikelihoodPoint, errors: Floats, moves: Floats) -> Bools:
    """Whether twice each column of `moves`, either way, starts or ends a budget's binding.

    `errors` (D,) are Fisher's, under the budgets that bind now.
    """
    binding = here.binding()
    changes = 2 * np.abs(binding.slopes @ moves)
    near = (changes > 0) & (binding.margins[:, None] <= changes)
    if len(near) > MANY_BUDGETS and near.any():  # Some are always near, but each has little say.
        either = near.any(axis=1)
        for active in (binding.active | either, binding.active & ~either):
            turned = Information.of(here, active=active).errors()
            if not np.allclose(turned, errors, 1 - NEAR_ENOUGH, 0):
                break
        else:
            near[:] = False
    return np.asarray(near.any(axis=0))


def _shifts_choices(here: LikelihoodPoint, moves: Floats) -> Bools:
    """Whether each column of `moves` changes the odds of some choice in a logged state much."""
    if (by_trip := trip_scores(here)) is not None:
        on_a_link = np.abs(moves.diagonal()) * here.point.problem.scales[: len(moves)]
        wide = on_a_link > LINK_SHIFT * here.point.regularizer.weight
        return np.asarray(wide | (np.abs(by_trip @ moves).max(axis=0) > TRIP_SHIFT))
    shifts = np.zeros(len(moves))
    for index, states, scores in logged_scores(here):
        allowed = here.point.problem.terms[index].dynamics.allowed[states]
        shifts = np.maximum(shifts, np.abs(scores[allowed] @ moves).max(axis=0, initial=0))
    return shifts > SMALL_SHIFT


def _reach(here: LikelihoodPoint, index: int, move: Floats, root: float) -> tuple[float, Floats]:
    """How many times `move` (D,) takes the weight `index` to where its profile has this `root`.

    With it come the farthest weights (D,) that were found to lie inside.
    """
    inside, inside_root, last, direction = 0.0, 0.0, here, move
    outside, outside_root, distance = np.inf, np.inf, root
    for _ in range(MAX_TRIALS):
        try:
            there = _profile(last, index, last.weights + (distance - inside) * direction)
        except PayingLoop:  # The likelihood falls without limit on the way there.
            outside, outside_root = distance, 2 * root
            distance = (inside + outside) / 2
            continue
        if there is None:
            break
        reached = float(np.sqrt(2 * max(sum(here.log_likelihoods) - there.nats, 0)))
        if distance == root and reached >= NEAR_ENOUGH * root:
            return root, here.weights
        slope = (reached - inside_root) / (distance - inside)
        if reached >= root:
            outside, outside_root = distance, reached
            if NEAR_ENOUGH * reached <= root or NEAR_ENOUGH * outside <= inside:
                break
        else:
            direction = (there.weights - last.weights) / (distance - inside)
            inside, inside_root, last = distance, reached, there
        if outside < np.inf:
            share = (root - inside_root) / (outside_root - inside_root)
            distance = inside + (outside - inside) * float(np.clip(share, 0.2, 0.8))
        else:
            lacking = (root - reached) / slope if slope > 0 else np.inf
            distance += float(np.clip(1.3 * lacking, distance / 10, 4 * distance))
            if distance > MAX_STRETCH * root:
                break
    return outside, last.weights


def _profile(near: LikelihoodPoint, index: int, weights: Floats) -> LikelihoodPoint | None:
    """The nearest maximum over all the `weights` but one, or None if it cannot be reached.

    It leaves out any bound or ridge, which are no evidence.
    """
    limits = np.tile([-np.inf, np.inf], (len(weights), 1))
    limits[index] = weights[index]
    held = replace(
        near.point.problem, limits=limits, bound=None, ridge=0.0, attained=True, feasible=True
    )
    likelihood = Likelihood(held, near.likelihood.counts)
    try:
        start = likelihood.at(np.append(weights, near.point.parameters[len(weights) :]), near)
        ascent = Ascent(start, 1e-6)
        for _ in islice(ascent.run(), MAX_STEPS):
            if ascent.step.gain * likelihood.steps < SETTLED_NATS:
                return ascent.here
    except PayingLoop:
        raise
    except CirlError:
        return None
    return ascent.here if ascent.ended else None
