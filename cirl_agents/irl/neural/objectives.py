"""What each estimator minimizes, in nats, as a function of the reward of each distinct row.

Both solve the constrained problem from the last solution. The gradient of the paper's objective is
the gap between the occupancies (equation 127). That of the likelihood lets the multipliers follow
the reward, so that a budget which binds stays met.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.errors import CirlWarning
from cirl_agents.irl.estimators.likelihood.model import (
    Likelihood,
    LikelihoodPoint,
    likelihood_problem,
)
from cirl_agents.irl.estimators.occupancy import aimed_at
from cirl_agents.irl.neural.inputs import Rows
from cirl_agents.irl.tasks import Task, posed, problem_of
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.optimum import optimum_at
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Bools, Floats

EXACT_EPISODES = 10_000  # what an exact occupancy counts as


class Measured(NamedTuple):
    """An objective's `nats` at an optimum, their (U,) `slopes`, and each log's likelihood."""

    point: DualPoint
    nats: float
    slopes: Floats
    log_likelihoods: Sequence[float] | None = None


@dataclass(frozen=True)
class Objective:
    """The `likelihood` of the tasks' logs, or if that is None, the problem's own g.

    The tasks are unrolled, and their logs are in that numbering.
    """

    problem: Problem
    tasks: Sequence[Task]
    likelihood: Likelihood | None

    @staticmethod
    def of(rows: Rows, regularizer: Regularizer | None, *, likelihood: bool) -> "Objective":
        tasks = posed(rows.tasks)
        if likelihood:
            problem, _ = likelihood_problem(tasks, rows.indicators, regularizer)
        else:
            problem, _ = aimed_at(problem_of(tasks, rows.indicators, regularizer), tasks)
        tasks = [
            replace(x, expert=align(x.cmdp, x.expert))
            if isinstance(x.expert, Demonstrations)
            else x
            for x in tasks
        ]
        found = Objective(problem, tasks, None)
        return (
            replace(found, likelihood=Likelihood(problem, found.counts())) if likelihood else found
        )

    @property
    def logs(self) -> dict[int, Demonstrations]:
        """By the index of their task."""
        each = enumerate(task.expert for task in self.tasks)
        return {index: x for index, x in each if isinstance(x, Demonstrations)}

    @property
    def size(self) -> float:
        """The amount of data, by which the mean objective turns into nats."""
        if self.likelihood is not None:
            return self.likelihood.steps
        episodes = {index: len(log) for index, log in self.logs.items()}
        each = enumerate(Units.of(task.cmdp) for task in self.tasks)
        return sum(units.total(float(episodes.get(i, EXACT_EPISODES))) for i, units in each)

    def counts(self, chosen: dict[int, Bools] | None = None) -> list[Floats]:
        """Each task's (S, A) choices, in all its episodes or in the `chosen` ones."""
        found = [np.zeros(task.cmdp.allowed.shape) for task in self.tasks]
        for index, log in self.logs.items():
            repeats = None if chosen is None else chosen[index].astype(float)
            found[index] = count_choices(self.tasks[index].cmdp, log, repeats)
        return found

    def without(self, held: dict[int, Bools]) -> "Objective":
        """The same with some episodes of each log left out. To match occupancies, not all."""
        if self.likelihood is not None:
            counts = self.counts({index: ~out for index, out in held.items()})
            return replace(self, likelihood=Likelihood(self.problem, counts))
        tasks = [*self.tasks]
        for index, log in self.logs.items():
            tasks[index] = replace(tasks[index], expert=log[np.flatnonzero(~held[index])])
        with warnings.catch_warnings(action="ignore", category=CirlWarning):  # The whole gave them.
            return Objective(aimed_at(self.problem, tasks)[0], tasks, None)

    def at(self, values: Floats, near: DualPoint | None) -> Measured:
        """For the (U,) rewards of the rows, from the optimum `near` them. Raises `PayingLoop`."""
        prices = np.zeros(len(self.problem.budgets))
        prices = prices if near is None else near.parameters[len(values) :]
        point = optimum_at(self.problem, np.r_[values, prices], near)
        if self.likelihood is None:
            scale = self.size / point.regularizer.weight
            return Measured(point, scale * point.value, scale * point.gradient[: len(values)])
        here = LikelihoodPoint(self.likelihood, point, 0)
        slopes = self.size * here.binding().lower(here.gradient)
        return Measured(point, -here.nats, slopes, here.log_likelihoods)
