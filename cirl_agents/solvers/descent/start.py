"""A θ under which every value is finite. At discount 1 that is seldom true of θ = 0.

What a loop pays in each step is linear in θ. So each loop that planning finds gives an inequality,
and θ moves as little as it must to make all the known loops lose.
"""

import numpy as np

from cirl_agents.planning.barrier import Smoothing
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.descent.dual import DENSE_PARAMETERS, DualPoint
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy

MAX_LOOPS = 200
LEAST_LOSS = 1e-6  # of the regularizer's weight: what a loop must lose in each step to be finite
STAYING = 1e-7  # the weight of a move in θ, beside that of what a loop still pays after it


def with_finite_value(
    point: DualPoint, accuracy: float, regularizer: Smoothing | None = None
) -> DualPoint:
    """The point planned anew, or one near it if a loop pays there. Raises if there is none."""
    problem, weight = point.problem, (regularizer or point.regularizer).weight
    rows, gains, step, loss = np.zeros((0, problem.size)), np.zeros(0), np.zeros(problem.size), 0.0
    while True:
        try:
            return point.moved(step, accuracy, regularizer)
        except PayingLoop as loop:
            if not problem.size or len(gains) == MAX_LOOPS:
                raise
            term, row = next(t for t in problem.terms if t.dynamics is loop.dynamics), 0 * step
            row[term.entries] = term.columns.expectations(loop.flow)
            rows, gains = np.vstack([rows, row]), np.append(gains, max(loop.gain, 0) - row @ step)
            loss = loss or max(weight, loop.gain)
            while (
                rows @ (step := _making_lose(point, rows, gains + loss)) + gains
            ).max() > -loss / 4:
                if (loss := loss / 4) < LEAST_LOSS * weight:
                    raise (_for_all_weights(loop) if problem.n_weights else loop) from None


def _for_all_weights(loop: PayingLoop) -> PayingLoop:
    loop.args = (
        Message(
            f"{Message(loop.args[0]).problem} No weights of this reward class make all loops lose.",
            Remedy("add a constant to the {}, so that a step can have a cost", features=...),
            Remedy("loosen any {}", bound=...),
            *loop.dynamics.finite_sums,
        ),
    )
    return loop


def _making_lose(point: DualPoint, rows: Floats, gains: Floats) -> Floats:
    """The short step within the region that makes Σ max(0, gains + rows·step)² least."""
    problem, step = point.problem, np.zeros(point.problem.size)
    metric = STAYING * problem.scales**2
    still: Curvature = ImplicitCurvature(np.zeros_like, 0 * step, metric)
    if problem.size <= DENSE_PARAMETERS:
        still = DenseCurvature(np.diag(metric))

    def cost(step: Floats) -> float:
        return float((np.maximum(gains + rows @ step, 0) ** 2).sum() + metric @ step**2)

    for _ in range(50):
        left = np.maximum(gains + rows @ step, 0)
        here = problem.region.project(point.parameters + step)
        move = problem.region.minimize(
            still.plus(rows[left > 0]), left @ rows + metric * step, here
        )
        best = min((step + move / 2**halvings for halvings in range(20)), key=cost)
        if cost(best) >= cost(step) * (1 - 1e-6):
            break
        step = best
    return step
