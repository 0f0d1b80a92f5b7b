"""Whether a fit with no bound and no ridge has a best reward at all.

It has one when the expert's features lie in the relative interior of what policies within the
budgets can produce. Outside, g falls without limit. On the edge, g levels off as the weights grow.
"""

import numpy as np

from cirl_agents.errors import UnboundedError
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats


def unbounded() -> UnboundedError:
    """The error, with its remedy."""
    return UnboundedError(
        "No finite weights fit best: the fit keeps improving as they grow. This happens when the "
        "expert is deterministic, or when the features are rich enough to chase the noise of a "
        "sample. Give LinearRewards a bound, such as bound=L1Ball(1.0), or a ridge, such as "
        "ridge=1e-3, or use fewer features."
    )


def refuse_endless_descent(problem: Problem, direction: Floats) -> None:
    """Raise if the expert beats every policy on the reward F·direction, so that g has no floor."""
    direction = problem.region.project(direction)
    certifier = Certifier(problem)
    certifier.probe(direction)
    rounding = 1e-14 / min(1 - part.cmdp.discount for part in problem.parts)
    if certifier.bound < -rounding * (np.abs(direction) @ problem.scales):
        require_feasible(problem)
        raise unbounded()


def refuse_levelling_off(descent: Descent) -> None:
    """Raise if g is flat at a converged point only because it levels off.

    Near a true minimum the Newton step vanishes with the gradient. On the edge each step takes
    another factor e off the probability of some action, however small the gradient is.
    """
    # A multiplier may do that alone, under a budget that can only just be met.
    step = descent.direction()
    if descent.point.length(step * descent.problem.is_weight) < 0.05:
        return
    for part, entries, plan in descent.point.each():
        change = part.columns.combine(step[entries])
        if isinstance(plan, SoftPlan):  # by its logarithms, which do not underflow
            growth = (plan.nudged(change).advantages - plan.advantages) / plan.regularizer.weight
        else:
            growth = plan.response(change) / np.maximum(plan.occupancy, 1e-300)
        if growth.ravel()[part.dynamics.free_pairs].min(initial=0) < -0.4:
            raise unbounded()
