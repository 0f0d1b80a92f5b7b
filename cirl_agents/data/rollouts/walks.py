"""Drawing many episodes of a table of probabilities straight from a model.

Each episode has its own counter-based stream of random numbers. So NumPy and the compiled loop
give the same episodes, on any number of threads, and the loop can walk twice: once for the lengths,
and again to fill arrays of just that size.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from cirl_agents.data.demonstrations import MAX_STEPS, require_size
from cirl_envs.arrays import Floats, Ints, frozen
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.sampling import STRIDE, RowSampler, pick, scramble
from cirl_envs.threads import share_out

_ADVANCE_COST = 400  # NumPy's fixed cost for advancing all episodes once, in steps


@dataclass(frozen=True, eq=False)
class Walk:
    """N episodes that are yet to be run, from `starts` (N,) with the counters `streams` (N,).

    `period` is S if `choices` has the rows of an (H, S, A) policy, and 0 for an (S, A) one.
    """

    # The steps that this process may still take in NumPy, before loading Numba is worth its time.
    allowance: ClassVar[float] = 1_000_000

    cmdp: CMDP
    choices: RowSampler
    moves: RowSampler
    starts: Ints
    streams: NDArray[np.uint64]
    limit: int
    period: int = 0

    def in_numpy(self) -> dict[str, Any] | None:
        """All episodes advance together, and those that end drop out. None past the allowance."""
        cmdp, states, counters = self.cmdp, self.starts, self.streams.copy()
        running, lengths = np.arange(len(states)), np.full(len(states), self.limit)
        history = []

        def uniforms() -> Floats:
            np.add(counters, STRIDE, out=counters)
            return np.asarray((scramble(counters) >> np.uint64(11)).view(np.int64) * 2.0**-53)

        for time in range(self.limit):
            Walk.allowance -= len(running) + _ADVANCE_COST
            if Walk.allowance < 0:
                return None
            actions = self.choices.draw(states + time * self.period, uniforms())
            pairs = states * cmdp.n_actions + actions
            if not (permitted := cmdp.allowed.take(pairs)).all():
                self._refuse(pairs[permitted.argmin()])
            reached = self.moves.draw(pairs, uniforms())
            history.append((running, np.array([states, actions, reached], np.int32)))
            states = reached
            if (ended := cmdp.terminal.take(reached)).any():
                lengths[running[ended]] = time + 1
                running, states, counters = running[~ended], reached[~ended], counters[~ended]
                if not len(running):
                    break

        offsets = np.concatenate([[0], lengths.cumsum()])
        steps = np.empty((3, offsets[-1]), np.int32)
        for time, (running, columns) in enumerate(history):
            steps[:, offsets.take(running) + time] = columns
        return self._arguments(offsets, steps, *cmdp.paid(*steps))

    def compiled(self) -> dict[str, Any]:
        """The same episodes from the compiled loop."""
        from cirl_agents.data.rollouts.kernels import LANES, walk

        cmdp, episodes = self.cmdp, len(self.starts)
        plan = (self.choices, self.moves, cmdp.allowed.ravel(), cmdp.terminal, self.starts)
        reward = np.zeros(cmdp.n_states) if cmdp.given_reward is None else cmdp.given_reward
        payments = tuple(
            (frozen(x.reshape(math.prod(x.shape[:-1]), x.shape[-1])), x.ndim - 1, cmdp.n_actions)
            for x in (reward[..., None], cmdp.given_costs)
        )
        lengths, refused = np.zeros(episodes, np.int64), np.full(-(-episodes // LANES), -1)

        def run(offsets: Ints, total: int) -> tuple[Any, ...]:
            steps = np.empty((3, total), np.int32)
            paid = np.empty((total, 1)), np.empty((total, cmdp.n_constraints))
            outputs = (lengths, refused, offsets, steps, *paid)
            settings = (*plan, self.streams, self.limit, self.period, MAX_STEPS)
            share_out(walk, len(refused), settings, payments, outputs)
            if (refused >= 0).any():
                self._refuse(refused[refused >= 0][0])
            return steps, paid[0][:, 0], paid[1]

        if cmdp.terminal.any():
            run(np.empty(0, np.int64), 0)
        else:
            lengths[:] = self.limit
        offsets = np.concatenate([[0], lengths.cumsum()])
        require_size(offsets[-1])
        return self._arguments(offsets, *run(offsets, offsets[-1]))

    def _arguments(
        self, offsets: Ints, steps: Ints, rewards: Floats, costs: Floats
    ) -> dict[str, Any]:
        return dict(zip(("states", "actions", "next_states"), frozen(steps), strict=True)) | {
            "offsets": offsets,
            "terminated": self.cmdp.terminal.take(steps[2].take(offsets[1:] - 1)),
            "rewards": rewards,
            "costs": costs if self.cmdp.n_constraints else None,
        }

    def _refuse(self, pair: int) -> NoReturn:
        state, action = divmod(pair, self.cmdp.n_actions)
        raise InputError(
            f"action {action} is not allowed in state {state}; give it no probability there."
        )


def draw_episodes(
    cmdp: CMDP, policy: Floats, episodes: int, limit: int, rng: np.random.Generator
) -> dict[str, Any]:
    """The arguments of `Demonstrations` for `episodes` of at most `limit` steps.

    `policy` is (S, A), or (H, S, A) with H no less than `limit`.
    """
    least = episodes
    if not cmdp.terminal.any():
        require_size(least := episodes * limit)
    walk = Walk(
        cmdp,
        RowSampler.of(policy.reshape(-1, cmdp.n_actions)),
        RowSampler.of(cmdp.transitions),
        pick(cmdp.initial.cumsum(), rng.random(episodes)),
        rng.integers(2**64, size=episodes, dtype=np.uint64),
        min(limit, MAX_STEPS + 1),
        cmdp.n_states if policy.ndim == 3 else 0,
    )
    if least > Walk.allowance:
        Walk.allowance = 0
    return walk.in_numpy() or walk.compiled()
