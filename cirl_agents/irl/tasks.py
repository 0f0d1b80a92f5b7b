"""Experts with their models, as the terms of one problem."""

from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.rewards import (
    FeatureInput,
    RewardClass,
    features_of,
    is_limited,
    offset_table,
    preferences_in,
    require_reward_class,
    signs_of,
)
from cirl_agents.planning.evaluation import Evaluation, check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, as_floats, by_label
from cirl_envs.display import Brief
from cirl_envs.errors import InputError, Message, wholly_about
from cirl_envs.labels import listing
from cirl_envs.networks.network import Network

Expert = Demonstrations | Evaluation | ArrayLike


@dataclass(frozen=True, eq=False)
class Task(Brief):
    """One expert, the model that it faced, and the class's features there if they differ.

    Messages call a task by its `name`, or else by its place in the list.

    Args:
        cmdp: the model that this expert faced.
        expert: `Demonstrations`, or an (S, A) occupancy measure.
        features: the reward class's D features in this model. By default they are the class's own.
    """

    cmdp: CMDP
    expert: Expert
    features: FeatureInput | None = None
    name: str | None = field(default=None, kw_only=True)
    _pooled: frozenset[str] = field(default=frozenset(), repr=False, kw_only=True)


def posed(tasks: Sequence[Task]) -> list[Task]:
    """The tasks with their models unrolled."""
    return [x if x.cmdp.horizon is None else replace(x, cmdp=unrolled(x.cmdp)) for x in tasks]


def with_pooled(tasks: Sequence[Task], budgets: Mapping[str, float] | None) -> Sequence[Task]:
    """The tasks with these budgets in place of their own, each marked as one for all."""
    if budgets is None or (isinstance(budgets, Mapping) and not budgets):
        return tasks
    found = []
    for index, task in enumerate(tasks):
        with about_task(index, tasks):
            limits = _pooled_limits(budgets, task.cmdp.constraint_names)
        cmdp = task.cmdp.replace(budgets=limits)
        found.append(replace(task, cmdp=cmdp, _pooled=frozenset(limits)))
    return found


def pooled_of(tasks: Sequence[Task]) -> dict[str, float]:
    """The budgets that `with_pooled` gave the tasks."""
    pairs = zip(tasks[0].cmdp.constraint_names, tasks[0].cmdp.budgets.tolist(), strict=True)
    return {name: limit for name, limit in pairs if name in tasks[0]._pooled}


def _pooled_limits(given: Any, cost_names: Sequence[str]) -> dict[str, float]:
    """`pooled_budgets`, checked against a model's costs."""
    if (named := by_label(given)) is None:
        raise InputError('pooled_budgets must map names of costs to limits, as in {"toll": 0.4}.')
    for name, limit in named.items():
        if name not in cost_names:
            known = f"the costs are {listing(cost_names)}" if cost_names else "there are no costs"
            raise InputError(f"pooled_budgets has {name!r}, but {known}.")
        if isinstance(limit, str):
            raise InputError(
                f"pooled_budgets[{name!r}] is {limit!r}, but must be a number here. A fit that "
                "has estimated it has that number in its own pooled_budgets."
            )
        if (
            np.ndim(limit)
            or as_floats(f"pooled_budgets[{name!r}]", limit, infinite=True) == -np.inf
        ):
            raise InputError(f"pooled_budgets[{name!r}] must be one number, or inf for no limit.")
    return {name: float(limit) for name, limit in named.items()}


def own_budgets(task: Task) -> CMDP:
    """The task's model without the pooled budgets, which it alone need not keep."""
    return under_budgets(task, dict.fromkeys(task._pooled, np.inf)).cmdp


def under_budgets(task: Task, budgets: Mapping[str, Any]) -> Task:
    """The task with some of its model's budgets replaced, by name."""
    return replace(task, cmdp=task.cmdp.replace(budgets=budgets)) if budgets else task


def pairs_in(tasks: Sequence[Task]) -> int:
    """The state-action pairs of all the models, at every step of a horizon."""
    return sum(task.cmdp.allowed.size * (task.cmdp.horizon or 1) for task in tasks)


def episodes_of(tasks: Sequence[Task]) -> Floats:
    """How many episodes each task stands for. One with no log counts like the largest."""
    sizes = np.array([len(t.expert) if isinstance(t.expert, Demonstrations) else 0 for t in tasks])
    return np.where(sizes > 0, sizes, max(1.0, sizes.max()))


def shares_of(tasks: Sequence[Task], *, evenly: bool = False) -> Floats:
    """Each task's weight in the sum over them. A pooled budget needs every visit to count alike."""
    sizes = episodes_of(tasks)
    if tasks[0]._pooled:
        sizes = sizes * [Units.of(task.cmdp).total(1.0) for task in tasks]
    elif evenly:
        sizes = np.ones(len(tasks))
    return np.asarray(sizes / sizes.sum())


def as_tasks(cmdp: CMDP | Task | Sequence[Task], expert: Expert | None) -> Sequence[Task]:
    """A model with its expert, or a list of tasks and no expert, as a list of tasks."""
    if isinstance(cmdp, Task) and expert is None:
        return [cmdp]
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
    numbers = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]
    return list(np.split(numbers, ends[:-1]))


def refuse_network(given: object) -> None:
    """Refuse a network in the place of the trips on it."""
    if isinstance(given, Network):
        raise InputError(
            "A Network has no trips. Give tasks.on(network), with the tasks from route_tasks."
        )


def require_tasks(
    tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> None:
    """Refuse what is no list of tasks, no reward class or no regularizer for their models."""
    require_reward_class(rewards)
    refuse_network(tasks)
    if not (isinstance(tasks, Sized) and len(tasks) and all(isinstance(t, Task) for t in tasks)):
        raise InputError("tasks must be a list of at least one Task(cmdp, expert).")
    for index, task in enumerate(tasks):
        with about_task(index, tasks):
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

    `also_from` has, for each, more states that count as reachable.
    """
    terms, shares = [], shares_of(tasks, evenly=evenly)
    for index, (task, share) in enumerate(zip(posed(tasks), shares, strict=True)):
        with about_task(index, tasks):
            features = features_of(rewards, task.cmdp, task.features)
            offset = offset_table(rewards, task.cmdp, task.features)
        starts = also_from[index] if also_from else None
        term = TaskTerm.of(task.cmdp, offset, features, regularizer, share=share, also_from=starts)
        terms.append(term)
    limits: dict[str, Any] = {
        "bound": rewards.bound,
        "ridge": rewards.ridge,
        "attained": is_limited(rewards),
    }
    if (signs := signs_of(rewards)).any():
        limits["limits"] = np.where(signs[:, None] == [1, -1], 0, [-np.inf, np.inf])
    limits["n_prices"] = len(rewards.names) - preferences_in(rewards)
    return Problem.of(terms, regularizer, tasks[0]._pooled, **limits)


def about_task(index: int, tasks: Sequence[Task]) -> AbstractContextManager[None]:
    """Say which of several tasks an error or a warning is about."""
    return wholly_about(task_prefix(index, tasks))


def of_first_task(doubts: Sequence[Sequence[str]], tasks: Sequence[Task]) -> list[str]:
    """Of each task's `doubts`, those of the first that has any, which say how many others do."""
    if len(tasks) == 1:
        return [*map(Message, doubts[0])]
    return first_in_doubt(doubts, lambda index: f"Task {task_label(index, tasks)}")


def first_in_doubt(
    doubts: Sequence[Sequence[str]], place: Callable[[int], str], kind: str = ""
) -> list[str]:
    """The same for things of another `kind`, each of which has its `place` in words."""
    if not (found := [index for index, own in enumerate(doubts) if own]):
        return []
    others = f", the first of {len(found):,}{kind} in doubt" * (len(found) > 1)
    return [Message(doubt)._at(f"{place(found[0])}{others}: ") for doubt in doubts[found[0]]]


def task_prefix(index: int, tasks: Sequence[Task]) -> str:
    """The start of a message about one of several tasks."""
    return f"Task {task_label(index, tasks)}: " if len(tasks) > 1 else ""


def task_label(index: int, tasks: Sequence[Task]) -> str:
    """What follows the word "task" in a message."""
    name = getattr(tasks[index], "name", None)
    return str(index) if name is None else repr(name)


def is_lone(tasks: Sequence[Task]) -> bool:
    """Whether this is one model with its expert, and not a named task that happens to be alone."""
    return isinstance(tasks, list | tuple) and len(tasks) == 1 and tasks[0].name is None
