"""Experts with their models, as the parts of one problem."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.rewards import FeatureInput, LinearRewards
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.regularizers import Regularizer, allowed_under
from cirl_agents.solvers.problem import Part
from cirl_envs import CMDP

Expert = Demonstrations | Evaluation | ArrayLike


@dataclass(frozen=True, eq=False)
class Task:
    """One expert, the model that it faced, and the class's features there if they differ."""

    cmdp: CMDP
    expert: Expert
    features: FeatureInput | None = None


def parts_of(
    tasks: Sequence[Task], rewards: LinearRewards, regularizer: Regularizer | None
) -> list[Part]:
    """A part for each task, with no target yet.

    Tasks count by their episodes. An exact occupancy counts like the largest sample.
    """
    if not isinstance(rewards, LinearRewards):
        raise ValueError("rewards must be a reward class; wrap the features in LinearRewards(...).")
    if isinstance(tasks, Task) or not len(tasks) or not all(isinstance(t, Task) for t in tasks):
        raise ValueError("tasks must be a list of at least one Task(cmdp, expert).")
    sizes = np.array([len(t.expert) if isinstance(t.expert, Demonstrations) else 0 for t in tasks])
    sizes[sizes == 0] = max(1, sizes.max())
    parts = []
    for index, (task, share) in enumerate(zip(tasks, sizes / sizes.sum(), strict=True)):
        with naming(index, len(tasks)):
            check_model(task.cmdp, regularizer)
            features = rewards._features_in(task.cmdp, task.features)
            allowed = allowed_under(task.cmdp, regularizer)
            parts.append(Part(task.cmdp, features=features, share=share, allowed=allowed))
    return parts


@contextmanager
def naming(index: int, count: int) -> Iterator[None]:
    """Say which of several tasks an error is about."""
    try:
        yield
    except ValueError as error:
        if count > 1:
            error.args = (f"Task {index}: {error}",)
        raise
