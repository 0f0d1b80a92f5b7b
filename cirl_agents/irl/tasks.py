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
from cirl_envs.arrays import Ints

Expert = Demonstrations | Evaluation | ArrayLike


@dataclass(frozen=True, eq=False)
class Task:
    """One expert, the model that it faced, and the class's features there if they differ."""

    cmdp: CMDP
    expert: Expert
    features: FeatureInput | None = None


def as_tasks(cmdp: CMDP | Sequence[Task], expert: Expert | None) -> Sequence[Task]:
    """A model with its expert, or a list of tasks and no expert, as a list of tasks."""
    if isinstance(cmdp, CMDP) == (expert is None):
        raise ValueError("Give a model with its demonstrations, or a list of tasks alone.")
    return [Task(cmdp, expert)] if isinstance(cmdp, CMDP) and expert is not None else cmdp  # type: ignore[return-value]


def clusters_of(logs: Sequence[Demonstrations], groups: ArrayLike | None = None) -> list[Ints]:
    """A number from 0 for each episode of each log: that of its group, or else its own.

    `groups` has a label for each episode of all the logs, and takes the place of theirs.
    """
    ends = np.cumsum([len(demos) for demos in logs])
    if groups is None:
        own = [demos.groups for demos in logs if demos.groups is not None]
        groups = np.concatenate(own) if len(own) == len(logs) else np.arange(ends[-1])
    if np.shape(groups) != (ends[-1],):
        raise ValueError(f"groups must hold one label for each of the {ends[-1]:,} episodes.")
    return list(
        np.split(np.unique(np.asarray(groups).astype(str), return_inverse=True)[1], ends[:-1])
    )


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
