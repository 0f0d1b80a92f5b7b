"""Extra steps for the few of many tasks whose multipliers lag far behind the others'.

A joint step suits the typical task, and overshoots in a few. Without steps of their own, the worst
of them would decide how often all the tasks are planned.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from cirl_agents.planning.dynamics import MANY_TASKS
from cirl_agents.planning.regularizers import PolicyRegularizer
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.search import STAGE_TOLERANCE, Descent
from cirl_agents.solvers.descent.secant import HessianModel

TYPICAL_SHARE = 0.9  # of the tasks, whose residuals set the standard for the rest
FAR = 2.0  # times that standard
OWN_STEPS = 4


def with_stragglers_moved(point: DualPoint) -> DualPoint:
    """A point with the same weights, and no higher. A pooled price would move every task."""
    problem, bellman = point.problem, isinstance(point.regularizer, PolicyRegularizer)
    if not bellman or len(problem.groups()) < MANY_TASKS or point.error < STAGE_TOLERANCE:
        return point
    rests = problem.region.unexplained(point.parameters, point.gradient) / problem.residual_units
    errors = np.array([np.abs(rests[term.prices]).max(initial=0) for term in problem.terms])
    tol = FAR * max(float(np.quantile(errors, TYPICAL_SHARE)), STAGE_TOLERANCE)
    parameters, plans = point.parameters.copy(), list(point.plans)
    for index in np.flatnonzero(errors > tol).tolist():
        alone, prices = problem.planning([index], parameters)
        own = DualPoint(alone, point.regularizer, parameters[prices], [plans[index]], 0.0)
        path = Descent(alone, HessianModel(), tol).branch(own).converge(tol)
        for own in islice(path, OWN_STEPS):
            if own.error <= tol:
                break
        parameters[prices], plans[index] = own.parameters, own.plans[0]
        plans[index].release()
    return replace(point, parameters=parameters, plans=plans) if errors.max() > tol else point
