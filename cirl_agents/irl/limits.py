"""Limits that keep weights finite and otherwise leave them to the data."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import live_steps
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task, problem_of
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.planning.units import Units

PRIOR_SPREAD = 2.5  # in log-odds: one standard deviation turns even odds into twelve to one
EXACT_EPISODES = 1_000_000  # what an exact occupancy counts as


def weak_ridge(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    *,
    likelihood: bool,
) -> float:
    """The ridge of a wide normal prior, on the likelihood or else on the paper's objective."""
    problem, weight, nats = problem_of(tasks, rewards, regularizer), weight_of(regularizer), 0.0
    for task in tasks:  # The sum of the log-likelihood is the objective times `nats`.
        log = task.expert if isinstance(task.expert, Demonstrations) else None
        if likelihood and log is not None:
            nats += live_steps(task.cmdp, log)
        else:
            episodes = EXACT_EPISODES if log is None else len(log)
            nats += Units(task.cmdp.discount).total(episodes) / weight
    # The smallest feature sets the prior's scale, so that it is at least as weak for the rest.
    sizes = np.max([term.features.ranges.sizes for term in problem.terms], axis=0)
    size = sizes[sizes > 0].min() if sizes.any() else 1.0
    return float(size / (PRIOR_SPREAD * weight)) ** 2 / nats
