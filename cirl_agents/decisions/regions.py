"""Sets of weights that the data leave open, each given by its farthest point in a direction.

A `reach` keeps them finite: it is the most that a change of the weights may move the reward along
one direction, in units of the regularizer's weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, Protocol

import numpy as np
from scipy.optimize import brentq, minimize

from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.ranges import Extremes
from cirl_agents.irl.estimators.likelihood.information import UNSEEN_SHARE, Information
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.regularizers import PolicyRegularizer
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.optimum import optimum_at
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import HessianModel
from cirl_envs.arrays import Bools, Floats

ALL_SUBSETS, MOST_SETS = 3, 16  # of the budgets that may bind or not
NEWTON_STEPS, PULLS = 40, 8


class Region(Protocol):
    """`open_directions` (D, n) are those in which it may have no end."""

    @property
    def open_directions(self) -> Floats: ...

    def farthest(self, direction: Floats, reach: float) -> Floats:
        """The (D,) weights with the largest product with `direction`."""


class Fitting:
    """The weights that lead to just the behaviour of a fit."""

    def __init__(self, fitting: FittingSet) -> None:
        self._fitting, self._extremes = fitting, dict[float, Extremes]()
        self.open_directions = fitting.weights_of(fitting.hull) / fitting.weight_scales[:, None]

    def farthest(self, direction: Floats, reach: float) -> Floats:
        if reach not in self._extremes:
            size = reach * self._fitting.evidence.reward_size
            self._extremes[reach] = Extremes(self._fitting, None, size)
        extremes = self._extremes[reach]
        if not (along := direction @ extremes.moves).any():
            return extremes.start
        point = extremes.farthest(along / np.linalg.norm(along))
        return extremes.start if point is None else extremes.start + extremes.moves @ point


@dataclass(frozen=True)
class _Piece:
    """The steps `centre` + `axes` a + `flat` z with ‖a‖ ≤ 1, and `rows` @ step ≤ `room`.

    All are in units in which a step of 1 moves the reward by the regularizer's weight.
    """

    centre: Floats
    axes: Floats
    flat: Floats
    rows: Floats
    room: Floats

    def farthest(self, direction: Floats, reach: float) -> Floats | None:
        """The step, or None if the piece is empty."""
        lengths = np.linalg.norm(self.axes, axis=0)
        axes, direction = self.axes / np.maximum(lengths / reach, 1), _unit(direction)
        round_, straight = direction @ axes, direction @ self.flat
        straight *= np.abs(straight) > UNSEEN_SHARE
        step = self.centre + axes @ _unit(round_) + reach * self.flat @ np.sign(straight)
        if (self.rows @ step <= self.room + 1e-9).all():
            return np.asarray(step)
        moves, count = np.c_[axes, self.flat], len(round_)
        if not moves.size:
            return None
        gains, rows = _unit(np.r_[round_, straight]), self.rows @ moves
        room, is_round = self.room - self.rows @ self.centre, np.arange(len(gains)) < count
        staying = 1e-4 / reach * ~is_round  # It takes no flat step that gains nothing.
        rules: Any = {
            "type": "ineq",
            "fun": lambda x: np.append(room - rows @ x, 1 - x**2 @ is_round),
            "jac": lambda x: np.vstack([-rows, -2 * x * is_round]),
        }
        found = minimize(
            lambda x: (staying @ x**2 / 2 - gains @ x, staying * x - gains),
            np.zeros(len(gains)),
            jac=True,
            method="SLSQP",
            bounds=[(-1, 1)] * count + [(-reach, reach)] * len(straight),
            constraints=rules,
            options={"ftol": 1e-9, "maxiter": 300},
        )
        return self.centre + moves @ found.x if rules["fun"](found.x).min() > -1e-5 else None


class Likely:
    """The weights whose likelihood is within `root`² / 2 nats of a peak's, to second order.

    Each set of budgets that may bind has its own piece. A `root` of zero leaves the weights that
    fit just as well. `change` (D, n) turns the peak's weights into those of the class.
    `beyond` (n, 2) is how much farther down and up the likelihood's profile lets each weight go.
    """

    def __init__(self, here: LikelihoodPoint, change: Floats, root: float, beyond: Floats) -> None:
        self._here, self._root, problem = here, root, here.point.problem
        self._scales = problem.scales[: problem.n_weights] / here.point.regularizer.weight
        self._start, self._change = change @ here.weights, change / self._scales
        self._limits = problem.region.first(len(beyond))
        own = self._piece(here.binding().active)
        assert own is not None
        others = map(self._piece, self._other_sets(own) if root else ())
        self._pieces = [own, *filter(None, others)]
        self._beyond = np.where(np.isinf(beyond) | bool(root), beyond, 0) * self._scales[:, None]
        endless = np.eye(len(beyond))[:, np.isinf(beyond).any(axis=1)]
        self.open_directions = self._change @ np.hstack([endless, *(x.flat for x in self._pieces)])

    def farthest(self, direction: Floats, reach: float) -> Floats:
        along = direction @ self._change
        steps = (piece.farthest(along, reach) for piece in self._pieces)
        best = max([0 * along, *(x for x in steps if x is not None)], key=along.__matmul__)
        sides = np.sign(along) * (np.abs(_unit(along)) > UNSEEN_SHARE)
        more = sides * np.minimum(np.where(sides > 0, *self._beyond.T[::-1]), reach)
        ends = (
            np.array([self._limits.lower, self._limits.upper]) - self._here.weights
        ) * self._scales
        return np.asarray(self._start + self._change @ np.clip(best + more, *ends))

    def _other_sets(self, own: _Piece) -> Sequence[Bools]:
        """The active sets across the kinks that the peak's own piece reaches."""
        active = self._here.binding().active
        rows, room = own.rows[: len(active)], own.room[: len(active)]
        near = room <= rows @ own.centre + np.linalg.norm(rows @ own.axes, axis=1)
        near |= np.linalg.norm(rows @ own.flat, axis=1) > UNSEEN_SHARE
        turned = np.flatnonzero(near)[np.argsort(room[near], kind="stable")].tolist()
        sizes = range(1, len(turned) + 1) if len(turned) <= ALL_SUBSETS else (len(turned), 1)
        sets = islice((x for size in sizes for x in combinations(turned, size)), MOST_SETS)
        return [active ^ np.isin(np.arange(len(active)), x) for x in sets]

    def _piece(self, active: Bools) -> _Piece | None:
        here, scales, count = self._here, self._scales, self._here.likelihood.steps
        binding, information = (
            here.binding(active),
            Information.of(here, active=active, ridge=False),
        )
        inverse = information.inverse * np.outer(scales, scales)
        drift = np.r_[np.zeros(len(scales)), binding.drift]
        bent = here.information @ drift
        score = -count * binding.lower(here.gradient + bent) / scales * bool(self._root)
        lost = count * drift @ (here.gradient + bent / 2) * bool(self._root)
        if (square := self._root**2 - 2 * lost + score @ inverse @ score) < 0:
            return None
        variances, axes = np.linalg.eigh(inverse)
        seen = slice(information.unseen.shape[1] if square else len(scales), None)
        signs = np.diag(np.isfinite(self._limits.lower) * 1.0 - np.isfinite(self._limits.upper))
        rows = -np.r_[binding.slopes / scales, signs[signs.any(axis=1)]]
        room = np.r_[binding.margins, (signs @ (here.weights * scales))[signs.any(axis=1)]]
        sizes = np.maximum(np.linalg.norm(rows, axis=1), 1e-6 * np.abs(room) + 1e-300)
        return _Piece(
            inverse @ score,
            (axes * np.sqrt(square * np.maximum(variances, 0)))[:, seen],
            information.unseen,
            rows / sizes[:, None],
            room / sizes,
        )


class NearlyOptimal:
    """The weights under which the behaviour at an optimum loses at most `epsilon`.

    The loss is g(θ) less its least value, for that behaviour's feature sums. It is convex, so the
    farthest weights in a direction are the best fit to sums that are pulled that way.
    """

    def __init__(self, point: DualPoint, epsilon: float, open_directions: Floats) -> None:
        terms = [
            replace(term, feature_sums=term.features.expectations(plan.occupancy))
            for term, plan in point.each()
        ]
        self._problem = replace(point.problem, terms=terms, bound=None, ridge=0.0, attained=True)
        self._point = replace(point, problem=self._problem)
        self._most = epsilon * self._problem.per_visit[0]
        self.open_directions = open_directions

    def farthest(self, direction: Floats, reach: float) -> Floats:
        problem, count = self._problem, self._problem.n_weights
        start, scales = self._point.parameters[:count], problem.scales[:count]
        beta = self._point.regularizer.weight
        pull = _unit(direction / scales) * scales * np.sqrt(self._most / beta) / 10
        box = start[:, None] + np.outer(reach * beta / scales, [-1, 1])
        limits = problem.region.first(count)
        box = np.clip(box, limits.lower[:, None], limits.upper[:, None])
        near, inside, outside, sizes = self._point, start, None, [0.0, np.inf]
        size = 1.0
        for _ in range(PULLS):
            near = self._pulled(size * pull, box, near)
            weights = near.parameters[:count]
            if 0.99 < (share := self._loss(near.parameters, near) / self._most) < 1.01:
                return weights
            inside, outside = (inside, weights) if share > 1 else (weights, outside)
            sizes[int(share > 1)] = size
            size *= min(1 / np.sqrt(max(share, 1e-300)), 10)
            if not sizes[0] < size < sizes[1]:  # The loss jumps at a budget's kink.
                size = np.sqrt(sizes[0] * sizes[1])
        return inside if outside is None else self._edge(inside, outside, near)

    def _edge(self, inside: Floats, outside: Floats, near: DualPoint) -> Floats:
        """The weights between these two at which the loss is the most that is allowed."""

        def excess(share: float) -> float:
            weights = inside + share * (outside - inside)
            try:
                loss = self._loss(np.r_[weights, near.parameters[len(weights) :]], None)
            except PayingLoop:
                return 1.0
            return float(min(np.sqrt(max(loss, 0) / self._most), 2) - 1)

        if excess(0) >= 0 or excess(1) <= 0:
            return inside
        return np.asarray(inside + brentq(excess, 0, 1, rtol=1e-3) * (outside - inside))

    def _pulled(self, pull: Floats, box: Floats, near: DualPoint) -> DualPoint:
        terms = [replace(x, feature_sums=x.feature_sums + pull) for x in self._problem.terms]
        descent = Descent(replace(self._problem, terms=terms, limits=box), HessianModel(), 1e-7)
        warm = isinstance(near.regularizer, PolicyRegularizer)
        path = descent.resume(near.parameters, near.plans) if warm else descent.run(descent.aim)
        for _ in islice(path, NEWTON_STEPS * (1 if warm else 10)):
            pass
        return descent.point

    def _loss(self, parameters: Floats, near: DualPoint | None) -> float:
        warm = near if isinstance(self._point.regularizer, PolicyRegularizer) else None
        return optimum_at(self._problem, parameters, warm).value - self._point.value


class Stretched:
    """A `region` whose steps from `start` are so many `times` (D,) as long in each weight.

    That is the same region if those weights are free, but a reach means more or less of them.
    """

    def __init__(self, region: Region, start: Floats, times: Floats) -> None:
        self._region, self._start, self._times = region, start, times
        self.open_directions = region.open_directions * times[:, None]

    def farthest(self, direction: Floats, reach: float) -> Floats:
        step = self._region.farthest(direction * self._times, reach) - self._start
        return np.asarray(self._start + step * self._times)


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))
