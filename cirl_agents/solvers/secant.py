"""A model of g's curvature from its gradients alone."""

import numpy as np

from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.dual import DENSE_PARAMETERS, Point
from cirl_envs.arrays import Floats


class SecantModel:
    """The BFGS estimate from the points shown so far; for very many parameters, one number."""

    def __init__(self) -> None:
        self._last: Point | None = None
        self._estimate: Floats = np.zeros(0)

    def __call__(self, point: Point) -> Curvature:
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
            expected = self._estimate @ step if dense else metric * step
            if (bend := step @ expected) > 0:
                # Powell's damping keeps the estimate positive where g is flat.
                if dense and step @ change < 0.1 * bend:
                    share = 0.9 * bend / (bend - step @ change)
                    change = share * change + (1 - share) * expected
                if dense:
                    self._estimate += np.outer(change, change / (step @ change))
                    self._estimate -= np.outer(expected, expected / bend)
                elif step @ change > 0:
                    self._estimate = metric * (step @ change) / bend
        if dense:
            return DenseCurvature(self._estimate)
        return ImplicitCurvature(np.zeros_like, np.zeros(problem.size), self._estimate)
