"""Proximal policy optimization with a critic for each signal.

One critic of the priced reward would have to learn again whenever a price moves. Separate ones
give the advantage at any prices at once. They also take most of the noise out of a round's sums.
"""

from typing import Any

import numpy as np

from cirl_agents.learners.endings import require_endings
from cirl_agents.learners.objectives import Objective, Round, Stage
from cirl_agents.learners.sb3.actor import Actor
from cirl_agents.learners.sb3.episode_sums import warn_if_guessed
from cirl_agents.learners.sb3.restarts import RestartingCopies, Rollout
from cirl_agents.learners.sb3.update import ClippedUpdate
from cirl_envs.arrays import Floats

KEPT_STARTS = 2048  # the latest, over which the critics' values are averaged
MEMORY = 0.9  # the weight of a running mean after one more round


class SeparateCritics:
    """The `Learner`.

    Args:
        length: the steps of each copy in a round.
        entropy: the weight of an `Entropy` regularizer, or 0. Without one, a bonus of `ent_coef`
            times the advantages' spread keeps other routes open until the prices are known.
    """

    def __init__(
        self,
        copies: RestartingCopies,
        actor: Actor,
        update: ClippedUpdate,
        objective: Objective,
        length: int,
        entropy: float,
    ) -> None:
        self.objective, self.round_steps = objective, length * copies.envs.num_envs
        self._copies, self._actor, self._update, self._length = copies, actor, update, length
        self.early_share: float = actor.early_share
        self._entropy, self._bonus = entropy, update.ent_coef
        self._ending, self._spread, self._share = np.zeros(2), 0.0, 0.0
        self._fixed_length = not copies.units.open_ended
        self._starts: tuple[Any, ...] = ()
        self._early_counts = copies.sums.counts

    @property
    def taken(self) -> int:
        return self._copies.taken

    @property
    def regret(self) -> float:
        return self._actor.regret()

    def play(self) -> Round | None:
        actor, copies = self._actor, self._copies
        rollout = copies.roll_out(actor, self._length)
        actor.prepare(rollout, self._share)
        self._fixed_length &= not rollout.terminated.any()
        actions = actor.actions_of(rollout.choices)
        own = self.objective.signals(rollout.observations, actions, rollout.rewards, rollout.costs)
        inputs = actor.inputs(rollout.observations, rollout.times)
        reached = actor.inputs(rollout.reached, rollout.times + 1)
        signals = np.column_stack([actor.entropies(inputs), own])
        onward = (copies.units.discount * ~rollout.final)[:, None]

        def errors() -> tuple[Floats, Floats]:
            values = actor.values(inputs)
            return values, signals + onward * actor.values(reached) - values

        # Critics that had seen these steps would bias the sums.
        (values, before), starts = errors(), self._start_values(rollout)
        actor.correct(rollout, signals, values + self._traced(before, rollout))
        after = errors()[1]
        self._steps = inputs, rollout.choices, self._traced(after, rollout)
        copies.sums.take_mean()  # This settles `whole` for the round.
        if (length := self._episode_length(rollout)) == np.inf:
            return None
        known = actor.advantages(inputs, rollout.choices)
        weight, surprises = length / len(own), before[:, 1:]
        return Round(
            observations=rollout.observations,
            actions=actions,
            signals=own,
            advantages=(after if known is None else known)[:, 1:],
            precise=known is not None,
            weights=np.full(len(own), weight),
            sums=starts.mean(axis=0) + weight * surprises.sum(axis=0),
            absolute_sums=weight * np.abs(own).sum(axis=0),
            variances=weight * (starts.var(axis=0) + length * surprises.var(axis=0)),
            whole=copies.sums.whole,
            length=copies.units.lookahead if self._fixed_length else 0.0,
        )

    def improve(self, stage: Stage) -> None:
        prices = np.r_[self._entropy, self.objective.coefficients]
        self._actor.add_to_mean(prices, anew=stage.averaged <= 1)
        if not stage.averaged:
            self._early_counts = self._copies.sums.counts
        cases = self._actor.cases(*self._steps, prices)
        self._spread += (1 - MEMORY if self._spread else 1) * (cases.spread - self._spread)
        scale = max(self._spread, self._entropy) or 1.0
        bonus = self._entropy / scale or self._bonus * self._actor.final_entropy_share**stage.share
        self._update.step(cases._replace(advantages=cases.advantages / scale), bonus, stage.share)
        self._actor.restrain()
        self._share = stage.share

    def mean(self, multipliers: Floats, costs: Floats) -> Any:
        return self._actor.mean(multipliers, costs, self.taken)

    def finish(self) -> None:
        require_endings(self._copies.sums.unfinished_since(self._early_counts))
        priced = np.isfinite(self.objective.budgets)
        warn_if_guessed(self._copies.sums.doubt()[priced], self._copies.units.discount)

    def _traced(self, errors: Floats, rollout: Rollout) -> Floats:
        """Generalized advantage estimates. Random restarts supply the discount."""
        if not (decay := self._update.gae_lambda):
            return errors
        sums = errors.reshape(self._length, -1, errors.shape[1]).copy()
        going = decay * ~rollout.ended.reshape(self._length, -1, 1)
        for step in reversed(range(self._length - 1)):
            sums[step] += going[step] * sums[step + 1]
        return sums.reshape(errors.shape)

    def _start_values(self, rollout: Rollout) -> Floats:
        """The (n, C) values of the latest first states."""
        fresh = rollout.observations[rollout.times == 0]
        self._starts = (np.concatenate([*self._starts, fresh])[-KEPT_STARTS:],)
        times = np.zeros(len(self._starts[0]), int)
        return self._actor.values(self._actor.inputs(self._starts[0], times))[:, 1:]

    def _episode_length(self, rollout: Rollout) -> float:
        """The mean steps between resets, from each step's chance of one."""
        units = self._copies.units
        going = units.discount * (1 - rollout.stopped.mean())
        self._ending = MEMORY * self._ending + [1 - going, 1]
        mean = max(self._ending[0] / self._ending[1], 0 if units.open_ended else units.per_visit)
        return float(1 / mean) if mean else np.inf
