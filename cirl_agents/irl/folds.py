"""Splitting the episodes of some tasks into folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.estimators.spread_fits import warn_of_snapping
from cirl_agents.irl.posing import prepared
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, about_task, clusters_of
from cirl_agents.planning.regularizers import Regularizer
from cirl_envs.arrays import Bools, Ints, require_choice
from cirl_envs.errors import InputError

HoldOut = Literal["episodes", "tasks"]


@dataclass(frozen=True)
class Folds:
    """`count` folds. `labels` has that of each episode in each of the `logs`."""

    tasks: Sequence[Task]
    logs: Sequence[Demonstrations]
    labels: Sequence[Ints]
    count: int

    @staticmethod
    def of(
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        hold_out: HoldOut,
        folds: int,
        seed: int | None,
    ) -> "Folds":
        require_choice("hold_out", hold_out, get_args(HoldOut))
        if isinstance(tasks, RouteTasks):
            logs, owners = [tasks._whole_log], [tasks._task_of]
        else:
            logs = []
            for index, task in enumerate(prepared(tasks, rewards, regularizer, None)):
                with about_task(index, tasks):
                    logs.append(check_demonstrations(task.cmdp, task.expert))  # type: ignore[arg-type]
            warn_of_snapping(tasks)
            owners = [np.full(len(demos), index) for index, demos in enumerate(logs)]
        clusters = owners if hold_out == "tasks" else clusters_of(logs)
        if not 2 <= folds <= (count := max(int(labels.max()) for labels in clusters) + 1):
            units = "tasks" if hold_out == "tasks" else "episodes or groups"
            raise InputError(f"folds is {folds}, but must lie from 2 to the {count} {units}.")
        fold_of = np.random.default_rng(seed).permutation(count) % folds
        return Folds(tasks, logs, [fold_of[labels] for labels in clusters], folds)

    def apart(self, fold: int) -> tuple[Sequence[Task], Sequence[Task]]:
        """The tasks with the episodes outside a fold, and with those in it."""
        inside = [labels == fold for labels in self.labels]
        return self._with([~own for own in inside]), self._with(inside)

    def _with(self, kept: Sequence[Bools]) -> Sequence[Task]:
        if isinstance(self.tasks, RouteTasks):
            return self.tasks._picked(kept[0])
        each = zip(self.tasks, self.logs, kept, strict=True)
        return [replace(task, expert=log[np.flatnonzero(x)]) for task, log, x in each if x.any()]


def choices_in(tasks: Sequence[Task]) -> int:
    """The steps outside terminal states in tasks that `Folds.apart` gave."""
    if isinstance(tasks, RouteTasks):
        return len(tasks._whole_log.states)
    logs = ((x.cmdp, x.expert) for x in tasks if isinstance(x.expert, Demonstrations))
    return sum(int(np.count_nonzero(~cmdp.terminal[demos.states])) for cmdp, demos in logs)
