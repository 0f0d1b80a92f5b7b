"""Models of g's curvature that learn from its gradients."""

from itertools import count

import numpy as np

from cirl_agents.planning.dynamics import MANY_TASKS
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.descent.dual import DENSE_PARAMETERS, ROUGH_HESSIANS, DualPoint
from cirl_envs.arrays import Floats

SHORT_STEP = 1e-3  # the length of a step over which the Hessian hardly changes


def bfgs_update(matrix: Floats, step: Floats, change: Floats) -> Floats:
    """`matrix`, corrected to turn `step` into `change`. Powell's damping keeps it positive."""
    expected = matrix @ step
    if not (bend := step @ expected) > 0:
        return matrix
    if step @ change < 0.1 * bend:
        share = 0.9 * bend / (bend - step @ change)
        change = share * change + (1 - share) * expected
    return matrix + np.outer(change, change / (step @ change)) - np.outer(expected, expected / bend)


class SecantModel:
    """The BFGS estimate from the points shown so far; for very many parameters, one number."""

    def __init__(self) -> None:
        self._last: DualPoint | None = None
        self._estimate: Floats = np.zeros(0)

    def __call__(self, point: DualPoint) -> Curvature:
        last, problem = self._last, point.problem
        self._last = point
        metric = problem.shares * problem.scales**2
        dense = problem.size <= DENSE_PARAMETERS
        if last is None:
            first = 1e-2 * metric / point.regularizer.weight
            self._estimate = np.diag(first) if dense else first
        elif last.regularizer.weight != point.regularizer.weight:
            self._estimate *= last.regularizer.weight / point.regularizer.weight
        else:
            step, change = point.parameters - last.parameters, point.gradient - last.gradient
            if dense:
                self._estimate = bfgs_update(self._estimate, step, change)
            elif step @ change > 0:
                self._estimate = metric * (step @ change) / (metric @ step**2)
        if dense:
            return DenseCurvature(self._estimate)
        return ImplicitCurvature(np.zeros_like, np.zeros(problem.size), self._estimate)


class HessianModel:
    """The Hessian. Near the end a large model's gets BFGS updates, and many tasks keep theirs."""

    def __init__(self) -> None:
        self._last: tuple[DualPoint, Curvature] | None = None
        self._made = count()

    def __call__(self, point: DualPoint) -> Curvature:
        curvature = self._from_last(point)
        if curvature is None:
            curvature = point.hessian(rough=next(self._made) < ROUGH_HESSIANS)
        self._last = point, curvature
        return curvature

    def _from_last(self, point: DualPoint) -> Curvature | None:
        """The last model, if it is near enough and a new one is costly."""
        last, curvature = self._last or (point, None)
        alike = last.regularizer is point.regularizer and last.ridge == point.ridge
        if not (alike and isinstance(curvature, DenseCurvature) and point.error < last.error / 3):
            return None
        length = point.length(step := point.parameters - last.parameters)
        if not point.problem.direct and length < SHORT_STEP:
            change = point.gradient - last.gradient
            return DenseCurvature(bfgs_update(curvature.matrix, step, change))
        return curvature if len(point.plans) >= MANY_TASKS and length < SHORT_STEP / 10 else None
