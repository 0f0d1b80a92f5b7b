"""Experts with their models, as the terms of one problem."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.rewards import (
    FeatureInput,
    RewardClass,
    features_of,
    is_limited,
    require_reward_class,
)
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError, about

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
        raise InputError("Give a model with its demonstrations, or a list of tasks alone.")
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
        raise InputError(f"groups must hold one label for each of the {ends[-1]:,} episodes.")
    return list(
        np.split(np.unique(np.asarray(groups).astype(str), return_inverse=True)[1], ends[:-1])
    )


def require_tasks(
    tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> None:
    """Refuse what is no list of tasks, no reward class or no regularizer for their models."""
    require_reward_class(rewards)
    if isinstance(tasks, Task) or not len(tasks) or not all(isinstance(t, Task) for t in tasks):
        raise InputError("tasks must be a list of at least one Task(cmdp, expert).")
    for index, task in enumerate(tasks):
        with about_task(index, len(tasks)):
            check_model(task.cmdp, regularizer)


def problem_of(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    *,
    evenly: bool = False,
    also_from: Sequence[Ints] = (),
) -> Problem:
    """Equation 124 for the tasks' models, with no expert's feature sums in it yet.

    Tasks count `evenly` or by their episodes, an exact occupancy like the largest sample.
    `also_from` has, for each, more states that count as reachable.
    """
    sizes = np.array([len(t.expert) if isinstance(t.expert, Demonstrations) else 0 for t in tasks])
    sizes[(sizes == 0) | evenly] = max(1, sizes.max())
    terms = []
    for index, (task, share) in enumerate(zip(tasks, sizes / sizes.sum(), strict=True)):
        with about_task(index, len(tasks)):
            features = features_of(rewards, task.cmdp, task.features)
        starts = also_from[index] if also_from else None
        term = TaskTerm.of(task.cmdp, None, features, regularizer, share=share, also_from=starts)
        terms.append(term)
    limits = {"bound": rewards.bound, "ridge": rewards.ridge, "attained": is_limited(rewards)}
    return Problem.of(terms, regularizer, (), **limits)


def about_task(index: int, count: int) -> AbstractContextManager[None]:
    """Say which of several tasks an error is about."""
    return about(f"Task {index}: " * (count > 1))
