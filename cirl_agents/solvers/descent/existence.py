"""Whether a fit with no bound and no ridge has a best reward at all.

It has one when the expert's features lie in the relative interior of what policies within the
budgets can produce. Outside, g falls without limit. On the edge, g levels off as the weights grow.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cirl_agents.errors import UnboundedError
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats
from cirl_envs.errors import Remedy

# At a true minimum the next Newton step is nil. Where g only levels off, it is about 1 long, and
# takes about a factor e off the probability of some action.
VANISHING_STEP, FALLING_LOG_PROBABILITY = 0.05, -0.4

FEWER_FEATURES = Remedy("use fewer {}", features=...)
FINITE_FIT = (Remedy("give the reward class a {} or a {}", ridge=..., bound=...), FEWER_FEATURES)


def unbounded() -> UnboundedError:
    """The error, with its remedies."""
    return UnboundedError(
        "No finite weights fit best: the fit keeps improving as they grow. This happens when the "
        "expert is deterministic, or when the features are rich enough to chase the noise of a "
        "sample.",
        *FINITE_FIT,
    )


def refuse_endless_descent(problem: Problem, direction: Floats) -> None:
    """Raise if the expert beats every policy on the reward F·direction, so that g has no floor."""
    direction = problem.region.project(direction)
    certifier = Certifier(replace(problem, terms=[replace(x, reward=None) for x in problem.terms]))
    with suppress(PayingLoop):  # The bound then stays infinite.
        certifier.probe(direction)
    if certifier.bound < -1e-14 * problem.lookahead * (np.abs(direction) @ problem.scales):
        require_feasible(problem)
        raise unbounded()


def refuse_levelling_off(descent: Descent) -> None:
    """Raise if g is flat at a converged point only because it levels off."""
    # Multipliers do not count, since one grows alone under a budget that can only just be met.
    step = descent.direction()
    if descent.point.length(step * descent.problem.is_weight) < VANISHING_STEP:
        return
    for term, plan in descent.point.each():
        growth = plan.log_growth(term.change(step))
        if growth.ravel()[term.dynamics.free_pairs].min(initial=0) < FALLING_LOG_PROBABILITY:
            raise unbounded()
