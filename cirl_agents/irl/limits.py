"""Limits that keep weights finite and otherwise leave them to the data."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import live_steps
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.shunned import without_shunned
from cirl_agents.irl.tasks import Task, problem_of
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import source_of
from cirl_envs.arrays import Floats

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
    weight, nats = weight_of(regularizer), 0.0
    for task in tasks:  # The sum of the log-likelihood is the objective times `nats`.
        log = task.expert if isinstance(task.expert, Demonstrations) else None
        if likelihood and log is not None:
            nats += live_steps(source_of(task.cmdp), log)
        else:
            episodes = EXACT_EPISODES if log is None else len(log)
            nats += Units.of(task.cmdp).total(episodes) / weight
    # The smallest feature sets the prior's scale, so that it is at least as weak for the rest.
    return float(feature_sizes(tasks, rewards).min() / (PRIOR_SPREAD * weight)) ** 2 / nats


def feature_sizes(tasks: Sequence[Task], rewards: RewardClass) -> Floats:
    """The features' distinct magnitudes, less their harmless offsets, fillers and penalties."""
    terms = problem_of([without_shunned(x, rewards) or x for x in tasks], rewards, None).terms
    sizes = np.max([term.features.ranges.sizes for term in terms], axis=0)
    return np.unique(sizes[sizes > 0]) if sizes.any() else np.ones(1)
