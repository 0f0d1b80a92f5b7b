"""Planning under a horizon, by backward induction."""

import copy
from typing import Self

import numpy as np

from cirl_agents.planning.barrier import Barrier, Smoothing
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.linear.layers import LayeredMoves
from cirl_envs.arrays import Floats


class HorizonPlan(SoftPlan):
    """A `SoftPlan` in an unrolled model. One pass finds the optimum, whatever the last policy was.

    So a rough evaluation, which only prepares for that pass, leaves the values as they are.
    """

    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self:
        if not rough:
            return super().evaluated(reward, regularizer)
        assert not isinstance(regularizer, Barrier)
        plan = copy.copy(self)
        plan.regularizer = regularizer or self.regularizer
        plan.advantages, plan._values = reward, np.zeros(len(reward))
        return plan

    def nudged(self, change: Floats, *, rough: bool = False) -> Self:
        if not rough:
            return super().nudged(change)
        plan = copy.copy(self)
        plan.advantages = self.advantages + change
        return plan

    def optimized(self, accuracy: float) -> Self:
        dynamics, layers = self.dynamics, self.dynamics.transitions
        assert isinstance(layers, LayeredMoves)
        size, n_actions = layers.moves.shape[1], dynamics.shape[1]
        ends, masked = dynamics.terminal[dynamics.terminal < size], not dynamics.allowed.all()
        policy, advantages = np.empty(dynamics.shape), np.empty(dynamics.shape)
        policy[-1], advantages[-1] = 1 / n_actions, 0
        gains, best = np.zeros(len(policy)), np.zeros(size)
        for step in reversed(range(layers.horizon)):
            here = slice(step * size, (step + 1) * size)
            scores = (layers.moves @ (dynamics.discount * best)).reshape(size, n_actions)
            scores += self.advantages[here]
            open_scores = np.where(dynamics.allowed[here], scores, -np.inf) if masked else scores
            policy[here], best = self.regularizer._at(step)._greedy(open_scores)
            policy[here][ends], scores[ends], best[ends] = 1 / n_actions, 0, 0
            np.subtract(scores, best[:, None], out=advantages[here])
            gains[here] = best
        plan = copy.copy(self)
        plan._adopt(policy, np.zeros(len(policy)))
        plan.advantages, plan._values, plan.residual = advantages, self._values + gains, 0.0
        return plan
