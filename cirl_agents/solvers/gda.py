"""Gradient descent-ascent in occupancy space (the last paragraph of Appendix E).

The occupancy climbs the Lagrangian of equation 124 by mirror steps that keep it on the flow
constraint, and θ = (w, ξ) descends by projected steps. Only the regularizer's gradient is used.
Distances between occupancies are Σ ν(s) KL(π ‖ π′), which keeps them positive, as a steep
regularizer needs. Distances in θ are measured by how far a change moves the occupancy in one step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, get_args

import numpy as np

from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.occupancy_regularizers import Restricted
from cirl_agents.planning.plans import best_response
from cirl_agents.planning.regularizers import Entropy, require_positive
from cirl_agents.solvers.descent.dual import ROUGH_HESSIANS, DualPoint
from cirl_agents.solvers.descent.search import damped_step
from cirl_agents.solvers.loop import Demands, Solver
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

Updates = Literal["extragradient", "alternating", "simultaneous"]

LEAST_PROBABILITY = 1e-30  # from which an action can still come back in a few dozen steps
MAX_LOG_MOVE = 8.0  # the most by which a step in θ moves the logarithm of the policy
# The length of θ's step, as a share of the one that would settle θ against the occupancy's step.
COUPLING = {"extragradient": 0.4, "alternating": 0.5, "simultaneous": 0.1}


@dataclass(frozen=True)
class OccupancyGDA(Solver):
    """Descent-ascent on the occupancy and on (w, ξ), for any regularizer. Its `tol` is 1e-6.

    Args:
        updates: "extragradient" uses the gradients at a trial step ahead, and converges even
            without strong convexity. "alternating" updates (w, ξ) from the new occupancy.
            "simultaneous" uses the old one, and may circle without converging.
        step_size: η of the occupancy's step. By default it follows the regularizer's curvature.
    """

    updates: Updates = "extragradient"
    step_size: float | None = None

    def __post_init__(self) -> None:
        if self.updates not in get_args(Updates):
            raise InputError(f"updates is {self.updates!r}, but must be in {get_args(Updates)}.")
        if self.step_size is not None:
            require_positive("step_size", self.step_size)

    def _refusal(self, demands: Demands) -> str | None:
        return "takes discount 1 only with a horizon" if demands.open_ended else None

    def _default_tol(self, problem: Problem) -> float:
        return 1e-6

    def _default_steps(self) -> int:
        return 20_000

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        game = _Game(problem)
        rate = self.step_size or 0.5 / game.size
        here = game.at(DualPoint.origin(problem, Entropy(1 / rate)))
        yield game.iterate(here)
        while True:
            ahead = there = game.step(here, here, rate, self.updates)
            if self.updates == "extragradient":
                there = game.step(here, ahead, rate, self.updates)
            if self.step_size is None:
                distance, bend = game.bend(here, ahead)
                too_far = rate * bend > 0.95 or distance > 2
                rate = min(
                    rate * (1.1 if distance < 0.1 else 0.9), 0.6 / max(bend, 1e-3 * game.size)
                )
                if too_far:
                    rate /= 1.5
                    continue
            yield game.iterate(here := there)


@dataclass(frozen=True)
class _Iterate:
    """θ and the occupancies, with the regularizer's gradient (S, A) at each."""

    point: DualPoint
    slopes: Sequence[Floats]


class _Game:
    """The steps of the two players."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.size = problem.smoothing.weight
        self._responses: list[SoftPlan | None] = [None] * len(problem.terms)
        self._steps = count()

    def at(self, point: DualPoint) -> _Iterate:
        slopes = []
        for term, plan in point.each():
            pairs = term.dynamics.free_pairs
            penalty = Restricted(self.problem.regularizer, term.dynamics.shape, pairs)
            mass = np.maximum(plan.occupancy.ravel()[pairs], 1e-280)
            slopes.append(penalty.table(penalty.gradient(mass)))
        return _Iterate(point, slopes)

    def step(self, start: _Iterate, seen: _Iterate, rate: float, updates: Updates) -> _Iterate:
        """One step of each player from `start`, along the gradients at `seen`."""
        problem, mirror, plans = self.problem, Entropy(1 / rate), []
        for (term, plan), slope in zip(start.point.each(), seen.slopes, strict=True):
            ascent = term.total_reward(seen.point.parameters) - slope
            anchor = term.dynamics.live(np.log(np.maximum(plan.policy, LEAST_PROBABILITY)))
            plans.append(plan.evaluated(ascent + anchor / rate, mirror).optimized(1e-10))
        moved = DualPoint(problem, mirror, start.point.parameters, plans, problem.ridge)
        gradient = (moved if updates == "alternating" else seen.point).gradient
        metric = start.point.hessian(rough=next(self._steps) < ROUGH_HESSIANS)
        step = damped_step(start.point, metric, COUPLING[updates] * gradient, MAX_LOG_MOVE)
        parameters = problem.region.project(start.point.parameters + step)
        return self.at(DualPoint(problem, mirror, parameters, plans, problem.ridge))

    def bend(self, first: _Iterate, second: _Iterate) -> tuple[float, float]:
        """The distance between two positions' occupancies, and f's curvature relative to it."""
        distance = turn = 0.0
        for index, term in enumerate(self.problem.terms):
            one, other = first.point.plans[index], second.point.plans[index]
            logs = np.log(np.maximum(other.policy, 1e-300) / np.maximum(one.policy, 1e-300))
            change = other.occupancy - one.occupancy
            distance += term.share * np.vdot(change, logs)
            turn += term.share * np.vdot(change, second.slopes[index] - first.slopes[index])
        return float(distance), float(turn / distance) if distance > 1e-26 else 0.0

    def iterate(self, position: _Iterate) -> Iterate:
        """With the Frank-Wolfe gap, which bounds what the objective could still gain."""
        point, gap = position.point, 0.0
        for index, (term, plan) in enumerate(point.each()):
            ascent = term.total_reward(point.parameters) - position.slopes[index]
            best = best_response(term.dynamics, ascent, self._responses[index])
            self._responses[index] = best
            gain = best.ceiling - np.vdot(ascent, plan.occupancy)
            gap = max(gap, term.dynamics.units.total(float(gain)) / self.size)
        return replace(point.iterate(), residuals={"gap": gap} | point.residuals)
