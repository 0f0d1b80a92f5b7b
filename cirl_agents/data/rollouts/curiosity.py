"""Choosing actions so as to reach the pairs that have been tried least.

A pair tried n times pays 1 / (n + 1)², about what one more try takes off Σ 1 / n over all pairs. A
plan for that reward in the moves seen so far leads there. It stops at a pair with the chance
1 / (n + 1), since the reward would not last for many more tries than that. To begin a new episode
is one more action, open everywhere, which is also the way out of a trap.
"""

from array import array
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cirl_agents.planning.policies import row_maxima

ENDED = -1  # in place of the state reached

_DISCOUNT = 0.995
_SETTLED = 0.03  # relative; a plan is done when no value grows by more in a sweep
_MOST_SWEEPS = 2000
# Planning is kept to about the time that stepping takes, counted in entries of a sweep.
_SWEEP_OVERHEAD, _STEP_WORTH = 3000, 5000
_PLANS_PER_DOUBLING = 200  # Late plans differ little, so there are no more than this.


class Curiosity:
    """The moves seen so far among states numbered in order of discovery, and what to try next.

    Attributes:
        counts: for each state, how often each of its actions has been tried.
        steps: their sum.
    """

    def __init__(self, n_actions: int, rng: np.random.Generator) -> None:
        self.counts: list[list[int]] = []
        self.steps = 0
        self._n_actions, self._rng = n_actions, rng
        self._open: list[list[int]] = []  # each state's actions, in an order that breaks ties
        # An action's value in the last plan, times n + 1. So it fades as the action is tried.
        self._weights: list[list[float]] = []
        self._restart_weight = 0.0
        self._starts: dict[int, int] = {}
        self._episodes = self._next_plan = 0
        self._entries: dict[tuple[int, int], int] = {}
        self._pairs, self._targets, self._times = array("q"), array("q"), array("d")

    @property
    def untried(self) -> int:
        """How many open actions have never been tried, in the states where an episode went on."""
        reached = {*self._starts, *self._targets} - {ENDED}
        return sum(not self.counts[s][a] for s in reached for a in self._open[s])

    def add_state(self, actions: Sequence[int]) -> None:
        """One more state, in which these actions are open."""
        self.counts.append([0] * self._n_actions)
        self._weights.append([1.0] * self._n_actions)
        self._open.append(self._rng.permutation(actions).tolist())

    def add_start(self, state: int) -> None:
        """An episode has begun."""
        self._starts[state] = self._starts.get(state, 0) + 1
        self._episodes += 1

    def add_step(self, state: int, action: int, reached: int) -> None:
        """A step has led to the state `reached`, or has `ENDED` the episode."""
        move = state * self._n_actions + action, reached
        if (entry := self._entries.setdefault(move, len(self._times))) == len(self._times):
            self._pairs.append(move[0])
            self._targets.append(reached)
            self._times.append(0)
        self._times[entry] += 1
        self.counts[state][action] += 1
        self.steps += 1
        if self.steps >= self._next_plan:
            self._plan()

    def best(self, state: int) -> tuple[int, bool]:
        """The action to take, and whether a new episode would be better still."""
        counts, weights, best, most = self.counts[state], self._weights[state], 0, -1.0
        for action in self._open[state]:
            if (value := weights[action] / (counts[action] + 1)) > most:
                best, most = action, value
        return best, most < self._restart_weight / (self._restarts + 1)

    @property
    def _restarts(self) -> float:
        """How often a new episode has been tried, for each start that it has led to."""
        return self._episodes / len(self._starts)

    def _plan(self) -> None:
        """Value iteration from zero, so that no value outlives the reward that it came from."""
        size, tries, restarts = len(self.counts), np.array(self.counts) + 1.0, self._restarts + 1
        pairs, targets = np.array(self._pairs), np.array(self._targets) % (size + 1)
        chances = _DISCOUNT * np.array(self._times) / tries.ravel()[pairs]
        moves = sparse.csr_array((chances, (pairs, targets)), (tries.size, size + 1))
        begun = np.bincount([*self._starts], [*self._starts.values()], size + 1)
        starts = begun * (_DISCOUNT / len(self._starts) / restarts)
        rewards = tries**-2
        for state, actions in enumerate(self._open):
            if len(actions) < self._n_actions:
                rewards[state, np.setdiff1d(np.arange(self._n_actions), actions)] = 0
        values, sweeps = np.zeros(size + 1), 0  # The last is that of beginning a new episode.
        while True:
            table = rewards + (moves @ values).reshape(tries.shape)
            restart = restarts**-2 + starts @ values
            old, values = values, np.append(np.maximum(row_maxima(table), values[-1]), restart)
            if (sweeps := sweeps + 1) == _MOST_SWEEPS or (values <= (1 + _SETTLED) * old).all():
                break
        self._weights = (table * tries).tolist()
        self._restart_weight = float(old[-1] * restarts)
        work = (sweeps + 20) * (len(pairs) + tries.size + _SWEEP_OVERHEAD) // _STEP_WORTH
        self._next_plan = self.steps + max(work, self.steps // _PLANS_PER_DOUBLING)
