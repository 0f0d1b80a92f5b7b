"""Among the weights that fit equally well, the ones with the least norm."""

from collections.abc import Generator
from dataclasses import replace
from itertools import islice

import numpy as np

from cirl_agents.planning.advantages import advantage_factor
from cirl_agents.planning.barrier import Barrier
from cirl_agents.planning.regularizers import KL, Entropy
from cirl_agents.planning.routes.plan import spread_of
from cirl_agents.planning.routes.roads import Roads
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_agents.solvers.descent.dual import DualPoint, is_small
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.problem import EPSILON, Iterate, Problem
from cirl_envs.arrays import Bools, Floats

NEGLIGIBLE_SHARE = 1e-8  # of the largest curvature or gradient that there can be
ZERO_ADVANTAGE = 1e-9  # an advantage, relative to the size of the columns, that counts as none
NO_PART = 1e-11  # of a flat direction: an entry that is this small is rounding


Selection = Generator[Iterate, None, DualPoint]


def select(descent: Descent, aim: float) -> Selection:
    """From a converged descent, the minimum with the least ‖w‖₂. It yields the steps there."""
    problem, found = descent.problem, descent.point
    if isinstance(found.regularizer, Barrier) or not found.parameters[: problem.n_weights].any():
        return found  # the stages of a barrier lead there by themselves
    if not (isinstance(found.regularizer, Entropy | KL) and is_small(problem)):
        descent = descent.branch((yield from _by_faint_ridge(descent, aim)))
    elif not is_strict(found, descent.curvature, descent.tol):
        step = least_norm_step(problem, found.parameters, found.gradient, descent.tol)
        descent = descent.branch(found.moved(step, aim))
    yield from (x.iterate(provisional=True) for x in islice(descent.converge(descent.tol), 50))
    return found if descent.point.error > descent.tol else descent.point


def _by_faint_ridge(descent: Descent, aim: float) -> Selection:
    """The minimum under a ridge tends to the one with the least norm as the ridge fades."""
    problem, found = descent.problem, descent.point
    ridge = descent.faint_ridge(NEGLIGIBLE_SHARE)
    pull = ridge * float(np.linalg.norm(found.parameters[: problem.n_weights]))
    descent = descent.branch(replace(found, ridge=ridge), reach=10 * found.length(found.parameters))
    for point in islice(descent.converge(1e-4 * pull / problem.residual_units.max()), 100):
        yield replace(point, ridge=0.0).iterate(provisional=True)
    # The drag keeps rounding from moving the weights along the flat directions again.
    descent = descent.branch(replace(descent.point, ridge=0.0), drag=0.03 * ridge)
    yield from (x.iterate(provisional=True) for x in islice(descent.converge(descent.tol, aim), 8))
    return descent.point


def is_strict(point: DualPoint, curvature: Curvature | None, tol: float) -> bool:
    """Whether g clearly curves in every direction that is open, so that its minimum is unique."""
    problem = point.problem
    if not isinstance(curvature, DenseCurvature):
        return False
    movable = problem.is_weight | (point.gradient <= 100 * tol * problem.residual_units)
    least = NEGLIGIBLE_SHARE if problem.direct else 1e-4  # a large model has a rough Hessian
    floor = NEGLIGIBLE_SHARE / point.regularizer.weight
    return curvature.is_above(movable, problem.scales * np.sqrt(problem.shares), least, floor)


def stacked_factor(problem: Problem) -> Floats:
    """R, with a column for each entry of θ, such that Rθ = 0 when θ changes no term's behaviour."""
    if isinstance(roads := problem.terms[0].dynamics, Roads):
        return problem.stacked([spread_of(roads.recent[-1], problem.terms[0].columns).factor])
    counted = [term.dynamics.allowed & term.dynamics.reachable[:, None] for term in problem.terms]
    pairs = zip(problem.terms, counted, strict=True)
    return problem.stacked([advantage_factor(term.columns, used) for term, used in pairs])


def flat_directions(problem: Problem, factor: Floats, movable: Bools, scales: Floats) -> Floats:
    """An orthonormal basis, as columns, of the changes of the `movable` entries that R ignores."""
    basis = _scaled_flat(problem, factor, movable, scales)
    basis[movable] = np.linalg.qr((basis / scales[:, None])[movable])[0]
    return basis


def _scaled_flat(problem: Problem, factor: Floats, movable: Bools, scales: Floats) -> Floats:
    """The same for θ × `scales`, with exact zeros for the entries that take no part."""
    _, sizes, directions = np.linalg.svd((factor / scales)[:, movable])
    pairs = max(term.dynamics.allowed.size for term in problem.terms)
    rank = int((sizes > ZERO_ADVANTAGE * max(1.0, np.sqrt(pairs) / 100)).sum())
    basis = np.zeros((problem.size, len(directions) - rank))
    basis[movable] = directions[rank:].T
    return np.where(np.linalg.norm(basis, axis=1, keepdims=True) > NO_PART, basis, 0.0)


def least_norm_step(problem: Problem, parameters: Floats, gradient: Floats, tol: float) -> Floats:
    """The step from a minimum of g to the one with the least ‖w‖₂, under a steep regularizer.

    By Corollary 4.10 the other minima differ by shaping and by the costs of active budgets. The
    step keeps to those directions, to the level set of g, and to the region.
    """
    noticeable = 100 * tol * problem.residual_units
    movable = problem.is_weight | (gradient <= noticeable)  # a slack budget keeps its price of zero
    factor, scales = stacked_factor(problem), problem.scales
    flat = flat_directions(problem, factor, movable, scales)
    tilt = flat.T @ gradient
    if np.linalg.norm(tilt) > np.linalg.norm(noticeable * abs(flat).max(axis=1, initial=0)) / 100:
        flat = flat @ np.linalg.svd(tilt[None])[2][1:].T
    step = np.zeros(problem.size)
    if not flat.size:
        return step
    # The method of multipliers holds the step to the flat directions.
    across, penalty = np.linalg.svd(flat)[0][:, flat.shape[1] :], 1e7
    curvature = DenseCurvature(penalty * across @ across.T).shifted(
        np.where(problem.is_preference, 1.0, 1e-6)
    )
    held = np.zeros(across.shape[1])
    for _ in range(6):
        slope = across @ (held + penalty * step @ across)
        slope += problem.is_preference * (parameters + step)
        step += problem.region.minimize(curvature, slope, problem.region.project(parameters + step))
        held += penalty * step @ across
    # In very unlike units that is rough, so the step is made flat again and kept to the limits.
    basis = _scaled_flat(problem, factor, movable, scales)
    step = basis @ (basis.T @ (step * scales)) / scales
    rounding = ZERO_ADVANTAGE * np.abs(step * scales).max() / scales
    inside = np.clip(parameters + step, problem.region.lower, problem.region.upper) - parameters
    outside = np.abs(step - inside) > rounding + EPSILON * np.abs(parameters)
    step *= (inside[outside] / step[outside]).min(initial=1.0)
    return np.where(movable, step, -parameters)
