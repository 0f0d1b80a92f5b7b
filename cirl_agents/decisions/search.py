"""The least and the greatest outcomes over a region of weights.

An outcome is neither linear nor convex in the weights, and is flat while a budget binds. So the
search first goes far out along the region's open directions. From the best point for each outcome
it then steps to the region's farthest point along that outcome's slope, for as long as that gains.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from operator import methodcaller

import numpy as np

from cirl_agents.decisions.outcomes import Outcomes, Reached
from cirl_agents.decisions.regions import Region
from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.ending import PayingLoop
from cirl_envs.arrays import Floats

REACHES = (1.0, 5.0, 30.0, 300.0)  # times the length of the weights, if that is over 1
MOST_DIRECTIONS = 8  # that are tried on their own
MOST_STEPS = 8
SMALL_GAIN = 0.01  # of the distance that an outcome has come, which ends its search
ROUNDING = 1e-7  # of an outcome
LINEAR_STEP = 0.02  # a change of the reward, in the regularizer's weight, that needs no new plan
IN_THE_LOOP = 1e-6  # of the largest outcome of a loop's step


@dataclass
class Ends:
    """(J + 1, 2) the least and greatest `values` found, and the `weights` (J + 1, 2, D) of each.

    The last row is the regret of the start's policy.

    Attributes:
        endless: some weights of the region have no finite value.
        unsolved: the plans of some did not converge.
    """

    values: Floats
    weights: Floats
    endless: bool = False
    unsolved: bool = False
    _points: dict[tuple[int, int], Reached] = field(default_factory=dict, repr=False)

    @staticmethod
    def at(start: Reached) -> "Ends":
        values = np.append(start.values, 0.0)[:, None].repeat(2, axis=1)
        return Ends(values, np.tile(start.weights, (len(values), 2, 1)))

    def copy(self) -> "Ends":
        return Ends(
            self.values.copy(), self.weights.copy(), self.endless, self.unsolved, {**self._points}
        )


class Search:
    """Widens `ends` by the weights of a region that holds those of `start`."""

    def __init__(self, start: Reached, ends: Ends, region: Region) -> None:
        self.start, self.ends, self._region = start, ends.copy(), region
        self._outcomes: Outcomes = start.outcomes
        point = start.point
        size = max(1.0, point.length(point.parameters * point.problem.is_weight))
        self._reaches = [size * reach for reach in REACHES]
        self._scales = point.problem.scales[: len(start.weights)]
        scaled = region.open_directions * self._scales[:, None]
        basis, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
        self._open = basis[:, sizes > 1e-6 * sizes.max(initial=0)]

    def run(self) -> Ends:
        count, spans = len(self.start.values), []
        directions, nearest = self._directions(), dict[int, Reached]()
        for reach in self._reaches if directions else ():
            for index, direction in enumerate(directions):
                near = nearest.get(index, self.start)
                nearest[index] = self._visit(self._region.farthest(direction, reach), near) or near
            spans.append(np.abs(self.ends.values - np.append(self.start.values, 0.0)[:, None]))
        for row in range(count):
            for side in (0, 1):
                self._climb(row, side, methodcaller("slope", row))
        if spans:  # A value that grows in step with the reach has no limit.
            growing = (spans[-1] > 3 * spans[-2]) & (3 * spans[-2] > ROUNDING * self._reaches[-1])
            growing[: count - self._outcomes.n_valued] = False
            self.ends.values[growing] = np.where(growing, [-np.inf, np.inf], 0)[growing]
        self._climb(count, 1, lambda there: there.regret(self.start)[1])
        return self.ends

    def _directions(self) -> list[Floats]:
        """Those of the open directions that move the outcomes most, each way, and all together."""
        if not (basis := self._open).size:
            return []
        own = np.argsort(-np.linalg.norm(basis, axis=1), kind="stable")[:MOST_DIRECTIONS]
        found = [basis @ basis[index] for index in own if np.linalg.norm(basis[index]) > 1e-3]
        found = found[:1] if basis.shape[1] == 1 else [*found, np.sum(found, axis=0)]
        if basis.shape[1] > MOST_DIRECTIONS:
            found += [*np.random.default_rng(0).normal(size=(4, len(basis))) @ basis @ basis.T]
        return [sign * direction * self._scales for direction in found for sign in (1, -1)]

    def _climb(self, row: int, side: int, slope_of: Callable[[Reached], Floats]) -> None:
        sign, ends = 2 * side - 1, self.ends
        first = np.append(self.start.values, 0.0)[row]
        for _ in range(MOST_STEPS):
            here, best = ends._points.get((row, side), self.start), ends.values[row, side]
            if np.isinf(best):
                return
            slope = sign * slope_of(here)
            step = self._region.farthest(slope, self._reaches[-1]) - here.weights
            gain = slope @ step - sign * (best - self._values(here)[row])
            if gain <= max(SMALL_GAIN * abs(best - first), ROUNDING * abs(best), 1e-12):
                return
            if np.abs(step) @ self._scales < LINEAR_STEP * here.point.regularizer.weight:
                ends.values[row, side] += sign * gain
                ends.weights[row, side] = here.weights + step
                return
            for trial in self._trials(step):
                self._visit(here.weights + trial, here)
                if sign * (ends.values[row, side] - best) > SMALL_GAIN * abs(best - first):
                    break
            if sign * (ends.values[row, side] - best) <= SMALL_GAIN * abs(best - first):
                return

    def _trials(self, step: Floats) -> Iterator[Floats]:
        """The step, and ever shorter ones. Its long part along the open directions goes first."""
        along = self._open @ ((step * self._scales) @ self._open) / self._scales
        length = np.linalg.norm(along * self._scales) / self.start.point.regularizer.weight
        for share in 0.25 ** np.arange(max(0, np.log(4 * length + 1e-9) / np.log(4))):
            yield step - (1 - share) * along
        rest = step - along * (length > 0.25)
        yield from (share * rest for share in (1, 0.3, 0.1))

    def _values(self, there: Reached) -> Floats:
        return np.append(there.values, there.regret(self.start)[0])

    def _visit(self, weights: Floats, near: Reached) -> Reached | None:
        """Take in the outcomes of these weights, or if a loop pays there, of some on the way."""
        ends = self.ends
        if np.array_equal(weights, near.weights):
            return near
        try:
            there = self._outcomes.at(weights, near)
        except ConvergenceError:
            ends.unsolved = True
            return None
        except PayingLoop as loop:
            rates = np.append(self._outcomes.per_step(loop.dynamics, loop.flow), 1.0)
            growing = np.abs(rates) > IN_THE_LOOP * np.abs(rates).max()
            ends.values[growing, (rates[growing] > 0) * 1] = np.inf * np.sign(rates[growing])
            ends.endless = True
            return self._at_edge(weights, near)
        self._take(there)
        return there

    def _at_edge(self, beyond: Floats, near: Reached) -> Reached:
        """By bisection, weights on the way to some with no finite value that still have one."""
        for _ in range(12):
            try:
                with suppress(ConvergenceError):
                    self._take(near := self._outcomes.at((near.weights + beyond) / 2, near))
            except PayingLoop:
                beyond = (near.weights + beyond) / 2
        return near

    def _take(self, there: Reached) -> None:
        ends, values = self.ends, self._values(there)
        for row, side in np.argwhere((values[:, None] - ends.values) * [-1, 1] > 0).tolist():
            ends.values[row, side], ends.weights[row, side] = values[row], there.weights
            ends._points[row, side] = there
