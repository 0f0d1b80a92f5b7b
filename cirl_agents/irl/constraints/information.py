"""The likelihood with Fisher's matrix as an exact table, however many prices there are.

The information about a high price is tiny, and is lost in a sketch or in conjugate gradients.
"""

from functools import cached_property

import numpy as np

from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.planning.bellman import SoftPlan, soft
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.policies import row_sums
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_envs.arrays import Floats

STALE = 0.3  # in regularizer's weights: the change of a price after which the matrix is found anew
FEW_PRICES = 30  # up to which it is found anew in every step


def information_about(columns: Columns, plan: SoftPlan, counts: Floats) -> Floats:
    """Fisher's matrix (n, n) of a whole log, for the weights of n columns."""
    if not plan.dynamics.method.direct:
        from cirl_agents.irl.constraints.wide import wide_hessian

        return wide_hessian(plan, columns, row_sums(counts)) / plan.regularizer.weight
    return plan.hessian(columns, row_sums(counts)) / plan.regularizer.weight


class TabledLikelihood(Likelihood):
    """For one term with no budgets."""

    last: tuple[Floats, Curvature] | None = None  # θ, and the matrix there

    def at(self, parameters: Floats, near: LikelihoodPoint | None = None) -> LikelihoodPoint:
        return _TabledPoint(self, super().at(parameters, near).point, 0)


class _TabledPoint(LikelihoodPoint):
    likelihood: TabledLikelihood

    @cached_property
    def information(self) -> Curvature:
        likelihood, problem, plan = self.likelihood, self.point.problem, soft(self.point.plans[0])
        if likelihood.last and problem.size > FEW_PRICES:
            moved = np.abs((self.weights - likelihood.last[0]) * problem.scales).max()
            if moved < STALE * plan.regularizer.weight:
                return likelihood.last[1]
        matrix = information_about(problem.terms[0].columns, plan, likelihood.counts[0])
        likelihood.last = self.weights, DenseCurvature(matrix / likelihood.steps)
        return likelihood.last[1]
