"""The action values of a tabular policy, from rounds of samples.

Values are (rows, A, C), for each of C signals, such as the reward and the costs. `bonus` (rows,) is
what the regularizer adds to the first of them in each state.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cirl_agents.learners.objectives import Objective
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Bools, Floats, Ints

SAMPLE_DECAY = 0.7  # the weight of a round's samples after one more round
CRITIC_SWEEPS = 5  # over each round's samples
REPLAY_SWEEPS = 20  # over all samples, in each round
REPLAY_WORK = 1_000_000  # pairs over all those sweeps, past which a discount allows fewer
POOLED_SAMPLES = 100  # how many of a step's own samples weigh as much as those of all steps


@dataclass(frozen=True)
class Transitions:
    """N steps. With a horizon, state s at step t is t·S + s, up to t = H after the last step.

    Attributes:
        pairs: (N,) s*A + a.
        signals: (N, C).
    """

    pairs: Ints
    signals: Floats
    next_states: Ints
    terminated: Bools


class Critic:
    """Expected SARSA. A pair's step size is its new samples' share of its recent ones.

    Attributes:
        drifting: the column, if any, whose old samples must not be replayed.
        hope, hope_samples: (C,) values, of which a replay adds so many samples to each pair.
    """

    drifting: int | None = None

    def __init__(self, shape: tuple[int, ...], discount: float) -> None:
        self.values, self._discount = np.zeros(shape), discount
        self._counts = np.zeros(shape[0] * shape[1])
        self.hope, self.hope_samples = np.zeros(shape[2]), 0.0

    def update(self, batch: Transitions, policy: Floats, bonus: Floats) -> None:
        """Correct `values` by a round's samples."""
        values = self.values.reshape(len(self._counts), -1)
        counts = np.bincount(batch.pairs, minlength=len(values))
        self._counts = SAMPLE_DECAY * self._counts + counts
        seen = counts > 0
        before, share = values[seen], (counts[seen] / self._counts[seen])[:, None]
        for _ in range(CRITIC_SWEEPS):
            targets = self._targets(batch, state_values(policy, self.values, bonus))
            sums = sums_by(batch.pairs, targets, len(values))[seen]
            values[seen] = before + share * (sums / counts[seen, None] - before)

    def _targets(self, batch: Transitions, states: Floats) -> Floats:
        onward = self._discount * ~batch.terminated[:, None]
        return np.asarray(batch.signals + onward * states[batch.next_states])


class ReplayCritic(Critic):
    """Replays all samples so far. At discount 1 the error in a stale value would never fade."""

    def __init__(self, shape: tuple[int, ...], discount: float, n_states: int) -> None:
        super().__init__(shape, discount)
        self._moves = sparse.csr_array((pairs := n_states * shape[1], n_states))
        self._signals, self._samples = np.zeros((pairs, shape[2])), np.zeros((pairs, 1))

    def update(self, batch: Transitions, policy: Floats, bonus: Floats) -> None:
        self._remember(batch)
        sweeps = REPLAY_SWEEPS if self._discount == 1 else REPLAY_WORK // len(self._samples)
        for _ in range(np.clip(sweeps, 1, REPLAY_SWEEPS)):
            backed_up = self._backup(state_values(policy, self.values, bonus))
            self.values = backed_up.reshape(self.values.shape)

    def _remember(self, batch: Transitions) -> None:
        n_pairs, n_states = self._moves.shape
        pairs, going = batch.pairs % n_pairs, ~batch.terminated * self._discount
        self._moves += sparse.csr_array(
            (going, (pairs, batch.next_states % n_states)), (n_pairs, n_states)
        )
        sums, counts = sums_by(pairs, batch.signals, n_pairs), np.bincount(pairs, minlength=n_pairs)
        self._signals += sums
        self._samples[:, 0] += counts
        if self.drifting is not None:
            latest = sums[seen := counts > 0, self.drifting] / counts[seen]
            self._signals[seen, self.drifting] = latest * self._samples[seen, 0]

    def _backup(self, states: Floats) -> Floats:
        """Each pair's mean target, given the values of the states that it reached."""
        totals = self._signals + self._moves @ states + self.hope_samples * self.hope
        samples = self._samples + self.hope_samples
        return np.asarray(totals / np.where(samples > 0, samples, 1))


class HorizonCritic(ReplayCritic):
    """Replays every sample at every step of a horizon, from the last step to the first.

    Each step alone has too few samples. What its own still differ by is added as they grow in
    number, so that an environment which changes with the step is learned too.
    """

    def __init__(self, shape: tuple[int, ...], discount: float, n_states: int) -> None:
        super().__init__(shape, discount, n_states)
        self._differences = np.zeros((len(self._counts), shape[2]))

    def update(self, batch: Transitions, policy: Floats, bonus: Floats) -> None:
        self._remember(batch)
        n_pairs, size = self._moves.shape
        shrunk = self._differences / (self._counts + POOLED_SAMPLES)[:, None]
        values = self.values.reshape(shrunk.shape)
        states = np.zeros((len(policy) + size, len(shrunk[0])))  # Nothing follows the last step.
        for step in reversed(range(len(policy) // size)):
            own, rows = (slice(step * x, (step + 1) * x) for x in (n_pairs, size))
            values[own] = self._backup(states[rows.stop : rows.stop + size]) + shrunk[own]
            states[rows] = state_values(policy[rows], self.values[rows], bonus[rows])
        errors = self._targets(batch, states) - (values - shrunk)[batch.pairs]
        self._differences += sums_by(batch.pairs, errors, len(values))
        self._counts += np.bincount(batch.pairs, minlength=len(values))


def critic_for(
    units: Units, shape: tuple[int, int], objective: Objective, *, replay: bool
) -> Critic:
    """For a policy of this shape. Its first column is for the entropy, and the signals' follow."""
    full = (*shape, 1 + objective.n_signals)
    if units.horizon is not None:
        critic: Critic = HorizonCritic(full, units.discount, shape[0] // units.horizon)
    elif replay or units.open_ended:
        critic = ReplayCritic(full, units.discount, shape[0])
    else:
        critic = Critic(full, units.discount)
    critic.drifting = 1 if objective.drifting else None
    return critic


def state_values(policy: Floats, values: Floats, bonus: Floats) -> Floats:
    """(rows, C), from the action values."""
    states: Floats = np.einsum("sa,sak->sk", policy, values)
    states[:, 0] += bonus
    return states


def sums_by(places: Ints, amounts: Floats, size: int) -> Floats:
    """The (N, C) `amounts` summed by their places, (size, C)."""
    return np.stack([np.bincount(places, x, size) for x in amounts.T], axis=1).astype(np.float64)
