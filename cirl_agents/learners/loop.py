"""The loop of every model-free learner: play a round, move the prices, improve the policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from cirl_agents.errors import Interrupted
from cirl_agents.learners.objectives import Objective, Round, RoundSums, Stage
from cirl_agents.learners.results import Learned, Report
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

Result = TypeVar("Result")


class Learner(Protocol):
    """A policy and its critics. One round's policy may break a budget that their mean meets.

    Attributes:
        early_share: the share of the steps that the mean leaves out.
    """

    objective: Objective
    early_share: float

    @property
    def taken(self) -> int:
        """The environment steps so far."""

    @property
    def round_steps(self) -> int:
        """The most steps that the next round takes."""

    def play(self) -> Round | None:
        """Sample a round, and correct the critics. None if it shows no sums yet."""

    def improve(self, stage: Stage) -> None:
        """Add the last round to the mean, which starts anew if it is the first, and step."""

    def mean(self, multipliers: Floats, costs: Floats) -> Any:
        """The mean policy, as an agent that has these figures."""

    def finish(self) -> None:
        """Warn or raise if episodes did not end, or were cut where their rest is a guess."""


@dataclass
class Run:
    """A learner's latest round, and the means over the rounds that its result stands for."""

    learner: Learner
    latest: Round
    sums: RoundSums
    coefficients: Floats
    whole: bool

    @property
    def agent(self) -> Any:
        costs = self.of_costs(self.sums.mean) * (1 if self.whole else np.nan)
        return self.learner.mean(0.0 - self.of_costs(self.coefficients), costs)

    def of_costs(self, figures: Floats) -> Floats:
        """The (K,) entries of the costs, among those of all the signals."""
        return figures[len(figures) - len(self.learner.objective.budgets) :]

    def report(self) -> Report:
        """What a callback is told."""
        agent, now = self.agent, self.learner.objective.coefficients
        sums = self.latest.sums * (1 if self.latest.whole else np.nan)
        paid = len(sums) - len(self.learner.objective.budgets)
        tabular = isinstance(agent, Learned)
        return Report(
            step=self.learner.taken,
            policy=agent.policy if tabular else None,
            multipliers=0.0 - self.of_costs(now),
            estimated_return=float(sums[:paid] @ now[:paid]),
            estimated_costs=self.of_costs(sums),
            _numbering=agent._numbering if tabular else None,
        )


def train(
    learner: Learner,
    steps: int,
    watch: Callable[[Run], object] | None,
    result: Callable[[Run], Result],
) -> Result:
    """Take at most `steps`. Ctrl-C raises `Interrupted` with the `result` so far."""
    objective, run, averaged = learner.objective, None, 0
    try:
        while learner.taken + learner.round_steps <= steps:
            before, coefficients = learner.taken, objective.coefficients
            if (played := learner.play()) is None:
                continue
            averaged += before >= learner.early_share * steps
            left = (steps - max(learner.taken, learner.early_share * steps)) / learner.round_steps
            stage = Stage(averaged, left, learner.taken / steps)
            objective.follow(played, stage)
            learner.improve(stage)
            if run is None or averaged <= 1:
                run = Run(learner, played, RoundSums(objective.n_signals), coefficients, True)
            run.sums.add(played)
            run.coefficients = run.coefficients + (coefficients - run.coefficients) / run.sums.count
            run.latest, run.whole = played, run.whole and played.whole
            if watch is not None:
                watch(run)
    except KeyboardInterrupt:
        if run is None:
            raise
        raise Interrupted(result(run)) from None
    if run is None:
        raise InputError(f"No episode ended in {steps:,} steps; give more, or a lower discount.")
    learner.finish()
    return result(run)


def train_agent(learner: Learner, steps: int, callback: Callable[[Report], object] | None) -> Any:
    """`train` for the policy alone."""
    watch = None if callback is None else lambda run: callback(run.report())
    return train(learner, steps, watch, lambda run: run.agent)
