"""How far the weights can go within the set of rewards that fit."""

from typing import Any

import numpy as np
from scipy import sparse

from cirl_agents.analysis.fitting_set import FittingSet, Inequalities
from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE, distinct_rows
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.rewards import signs_of
from cirl_agents.solvers.balls import Ball, L1Ball, L2Ball
from cirl_agents.solvers.mixture import linear_program
from cirl_envs.arrays import Floats

MAX_CUTS = 200
DENSE_ENTRIES = 2_000_000  # of the inequalities; beyond this an L2Ball is replaced by its box
LEAST_RAY_GAIN = 1e-10  # a ray in the unit box that gains less is rounding, not an unbounded set


class Extremes:
    """Maximizes linear functions of z over the set, within the signs, and any ball and box.

    `reach` limits the change of each weight, in units of the scales.
    """

    def __init__(self, fitting: FittingSet, bound: Ball | None, reach: float | None = None) -> None:
        self.fitting, self.bound = fitting, bound
        count, scales = fitting.problem.n_weights, fitting.weight_scales
        self.start = fitting.evidence.scaled[:count] / scales
        self.moves = fitting.basis[:count] / scales[:, None]
        moving = self.moves.any(axis=1)
        moves, start = self.moves[moving], self.start[moving]
        extra = len(moves) if isinstance(bound, L1Ball) else 0
        self._width = fitting.size + extra
        limits = self._widened(fitting.limits.rows, fitting.limits.room)
        if (signs := signs_of(fitting.evidence.rewards)[moving]).any():
            limits += self._widened(-signs[:, None] * moves, np.maximum(signs * start, 0))
        if reach is not None:
            scaled = moves * scales[moving, None]
            limits += self._widened(np.vstack([scaled, -scaled]), np.full(2 * len(moves), reach))
        self._radius = max(bound.radius, bound.norm(self.start)) if bound else np.inf
        if extra:  # one more variable for the size of each weight that moves
            sizes = sparse.eye_array(extra, self._width, k=fitting.size, format="csr")
            sizes = sparse.diags_array(1 / scales[moving]) @ sizes
            for sign in (1, -1):
                rows = self._widened(sign * moves, start).rows
                limits += Inequalities(rows - sizes, -sign * start)
            left = self._radius - np.abs(self.start[~moving]).sum()
            limits += Inequalities(sparse.csr_array(sizes.sum(axis=0)[None]), np.array([left]))
        elif bound:
            limits += self._widened(np.vstack([moves, -moves]), self._radius - np.r_[start, -start])
        binding = np.flatnonzero(abs(limits.rows).sum(axis=1))
        self._limits = Inequalities(limits.rows[binding], limits.room[binding])
        self._unit = fitting.evidence.reward_size

    def farthest(self, direction: Floats) -> Floats | None:
        """The z with the largest direction·z, or None if there is no largest."""
        cost = np.r_[-direction, np.zeros(self._width - len(direction))]
        for _ in range(MAX_CUTS):
            if (point := self._minimize(cost)) is None:
                return None
            if not (cuts := list(self.fitting.cuts(point[: self.fitting.size]))):
                return point[: len(direction)]
            for cut in cuts:
                self._limits += self._widened(cut.rows, cut.room)
        raise ConvergenceError("The edge of the set of rewards that fit was not found.")

    def _widened(self, rows: Any, room: Floats) -> Inequalities:
        rows = sparse.csr_array(rows, copy=True)
        rows.resize(rows.shape[0], self._width)
        return Inequalities(rows, room)

    def _minimize(self, cost: Floats) -> Floats | None:
        # HiGHS's tolerances are absolute, so it gets rows and a solution of the order of one.
        lengths = abs(self._limits.rows).sum(axis=1) + 1e-300
        rows = sparse.diags_array(1 / lengths) @ self._limits.rows
        room = self._limits.room / lengths / self._unit
        if (result := linear_program(cost, A_ub=rows, b_ub=room, bounds=(None, None))) is None:
            ray = linear_program(cost, A_ub=rows, b_ub=0 * room, bounds=(-1, 1))
            if ray is None or ray.fun > -LEAST_RAY_GAIN:
                raise ConvergenceError("HiGHS failed on the set of rewards that fit.")
            return None
        point: Floats = result.x * self._unit
        if isinstance(self.bound, L2Ball) and len(room) * self._width <= DENSE_ENTRIES:
            return point if self._inside(point) >= 0 else self._in_round_ball(cost, point)
        return point

    def _inside(self, point: Floats) -> float:
        weights = self.start + self.moves @ point[: self.moves.shape[1]]
        return float(1 + 1e-14 - weights @ weights / self._radius**2)

    def _in_round_ball(self, cost: Floats, outer: Floats) -> Floats:
        from scipy.optimize import minimize

        rows, room, count = self._limits.rows.toarray(), self._limits.room, self.moves.shape[1]
        unit = float(np.abs(outer[:count]).max())

        def slopes(point: Floats) -> Floats:
            normal = np.zeros(self._width)
            normal[:count] = (self.start + self.moves @ point[:count] * unit) @ self.moves
            return np.vstack([-rows, -2 * unit * normal / self._radius**2])

        def margins(point: Floats) -> Floats:
            return np.append(room / unit - rows @ point, self._inside(unit * point))

        rules: Any = {"type": "ineq", "fun": margins, "jac": slopes}
        result = minimize(
            lambda point: cost @ point,
            np.zeros(self._width),
            jac=lambda _: cost,
            method="SLSQP",
            constraints=rules,
            options={"ftol": 1e-12, "maxiter": 500},
        )
        # Status 8 is a line search that rounding has stopped. If SLSQP fails, the answer for the
        # box around the ball stands, which can only make a range too wide.
        found = result.status in (0, 8) and margins(result.x).min() > -SUBSPACE_TOLERANCE
        return np.asarray(unit * result.x) if found else outer


def weight_ranges(fitting: FittingSet) -> Floats:
    """The least and the greatest value of each weight, (D, 2), within the class's bound."""
    extremes = Extremes(fitting, fitting.evidence.rewards.bound)
    ranges = np.column_stack([extremes.start, extremes.start])
    moving = np.linalg.norm(fitting.hull[: len(ranges)], axis=1) > SUBSPACE_TOLERANCE
    for direction, lengths in distinct_rows(extremes.moves * moving[:, None]):
        for side, sign in enumerate((-1, 1)):
            point = extremes.farthest(sign * direction)
            distance = np.inf if point is None else max(0.0, sign * float(direction @ point))
            ranges[lengths > 0, side] += sign * distance * lengths[lengths > 0]
    return ranges
