"""Among the weights that fit equally well, the ones with the least norm."""

import numpy as np

from cirl_agents.planning.advantages import advantage_factor
from cirl_agents.solvers.curvature import DenseCurvature
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Bools, Floats

FLAT = 1e-9  # an advantage, relative to the size of the columns, that counts as none


def stacked_factor(problem: Problem) -> Floats:
    """R, with a column for each entry of θ, such that Rθ = 0 when θ changes no part's behaviour."""
    stack = np.zeros((0, problem.size))
    for part, entries in zip(problem.parts, problem.entries, strict=True):
        dynamics = part.dynamics
        factor = advantage_factor(part.columns, dynamics.allowed & dynamics.reachable[:, None])
        rows = np.zeros((len(factor), problem.size))
        rows[:, entries] = factor * np.sqrt(part.share)
        stack = np.vstack([stack, rows])
        if len(stack) > 4 * problem.size:
            stack = np.linalg.qr(stack, mode="r")
    return stack


def flat_directions(problem: Problem, factor: Floats, movable: Bools) -> Floats:
    """An orthonormal basis, as columns, of the changes of the `movable` entries that R ignores."""
    scales = problem.scales[movable]
    _, sizes, directions = np.linalg.svd(factor[:, movable] / scales)
    pairs = max(part.dynamics.allowed.size for part in problem.parts)
    rank = int((sizes > FLAT * max(1.0, np.sqrt(pairs) / 100)).sum())
    basis = np.zeros((problem.size, len(scales) - rank))
    basis[movable] = np.linalg.qr(directions[rank:].T / scales[:, None])[0]
    return basis


def least_norm_step(problem: Problem, parameters: Floats, gradient: Floats, tol: float) -> Floats:
    """The step from a minimum of g to the one with the least ‖w‖₂, under a steep regularizer.

    By Corollary 4.10 the other minima differ by shaping and by the costs of active budgets. The
    step keeps to those directions, to the level set of g, and to the region.
    """
    noticeable = 100 * tol * problem.units
    movable = problem.is_weight | (gradient <= noticeable)  # a slack budget keeps its price of zero
    flat = flat_directions(problem, stacked_factor(problem), movable)
    tilt = flat.T @ gradient
    if (
        np.linalg.norm(tilt)
        > np.linalg.norm(noticeable * np.abs(flat).max(axis=1, initial=0)) / 100
    ):
        flat = flat @ np.linalg.svd(tilt[None])[2][1:].T
    step = np.zeros(problem.size)
    if not flat.size:
        return step
    # The method of multipliers holds the step to the flat directions.
    penalty = 1e7 * (np.eye(problem.size) - flat @ flat.T)
    curvature = DenseCurvature(penalty + np.diag(np.where(problem.is_weight, 1, 1e-6)))
    held = np.zeros(problem.size)
    for _ in range(6):
        slope = problem.is_weight * (parameters + step) + held + penalty @ step
        step += problem.region.minimize(curvature, slope, problem.region.project(parameters + step))
        held += penalty @ step
    return np.where(movable, step, -parameters)
