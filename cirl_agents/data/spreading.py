"""A log of real observations and actions, spread over the grid of a model from `discretize`.

Each step is shared among the pairs around it by the weights that the model's transitions use. Sums
over such a log are nearly those of the real one. Its choices are not the choices at those points,
so it has no likelihood.
"""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from scipy import sparse

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rests import weights_with_rests
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import source_of
from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy
from cirl_envs.grids.frame import Frame
from cirl_envs.sampling import mean_and_error

_ENTRIES = 2**22  # of weights at a time


def frame_of(cmdp: CMDP) -> Frame | None:
    """The grid of a model, also if it is unrolled."""
    return source_of(cmdp)._grid


def is_spread(expert: object, cmdp: CMDP) -> TypeGuard[Demonstrations]:
    """Whether this is a log of real observations, with a model that has a grid to spread it on."""
    return (
        isinstance(expert, Demonstrations) and expert.states.ndim > 1 and frame_of(cmdp) is not None
    )


def refuse_spread(cmdp: CMDP, expert: object) -> None:
    """For all that rests on the likelihood, or on the state and action of each logged step."""
    if is_spread(expert, cmdp):
        raise InputError(
            "This log's steps lie between the points of the model's grid, so only its sums can be "
            "used. It has no likelihood, error bars, held-out scores or ranges, and moving each "
            "step to the nearest point would bias them badly.",
            Remedy("fit by feature sums, with {}", estimator="occupancy"),
            Remedy("compare the fits to parts of the log, to see their noise"),
        )


@dataclass(frozen=True, eq=False)
class SpreadLog:
    """N episodes with T steps, on the grid of `cmdp`.

    Attributes:
        states, actions: (T, d) and (T, m).
        visits: CSR (N, S*A), each episode's discounted visits. If it was cut off, its last steps
            also carry the discounted weight of the rest.
        outside, off_actions: the shares of those visits whose state or action the grid lacks.
        tail: the share of all discounted steps that were cut off; at discount 1, of the episodes.
    """

    cmdp: CMDP
    frame: Frame
    demos: Demonstrations
    states: Floats
    actions: Floats
    visits: Sparse
    outside: float
    off_actions: float
    tail: float

    @staticmethod
    def of(cmdp: CMDP, demos: Demonstrations) -> "SpreadLog":
        frame, count = frame_of(cmdp), len(demos.states)
        assert frame is not None
        if cmdp.horizon is not None:
            raise InputError(
                "A log of real observations is not spread over a model with a horizon.",
                Remedy("give the model a {} in its place", discount=...),
            )
        seen, actions = (np.reshape(x, (count, -1)) for x in (demos.states, demos.actions))
        widths = frame.reading.width, frame.actions.shape[1]
        if (seen.shape[1], actions.shape[1]) != widths:
            raise InputError(
                f"The log's observations and actions have {seen.shape[1]} and {actions.shape[1]} "
                f"numbers, and those of the model's grid {widths[0]} and {widths[1]}.",
                Remedy("log what the grid's agent sees"),
                Remedy("give discretize the function {}", observe=...),
            )
        states, actions = frame.locate(seen), actions.astype(np.float64)
        weights, tail = _step_weights(cmdp, demos)
        episodes = np.repeat(np.arange(len(demos)), demos.lengths)
        visits, off = sparse.csr_array((len(demos), cmdp.allowed.size)), 0.0
        size = max(1, _ENTRIES >> (states.shape[1] + min(actions.shape[1], 8)))
        for part in (slice(first, first + size) for first in range(0, count, size)):
            steps, missed = _on_pairs(frame, states[part], actions[part], cmdp.allowed.size)
            entries = weights[part], (episodes[part], np.arange(len(missed)))
            visits += sparse.csr_array(entries, (len(demos), len(missed))) @ steps
            off += float(weights[part] @ missed)
        shares = np.array([weights @ frame.lattice.outside(states), off]) / weights.sum()
        visits = _on_allowed(cmdp, visits)
        return SpreadLog(cmdp, frame, demos, states, actions, visits, shares[0], shares[1], tail)

    def occupancy(self) -> Floats:
        """Equation 22 in the solvers' units, (S, A), with no mass missing under a discount."""
        cmdp, units = self.cmdp, Units.of(self.cmdp)
        mass = units.normalized(self.visits.sum(axis=0) / len(self.demos))
        table: Floats = mass.reshape(cmdp.allowed.shape)
        table[cmdp.terminal] = 0
        if cmdp.terminal.any() and not units.episodic:
            entries = (mass @ cmdp._given_transitions)[cmdp.terminal]
            entries = entries if entries.any() else np.ones(len(entries))
            ended = max(1 - table.sum(), 0) * entries / entries.sum()
            table[cmdp.terminal] = ended[:, None] / cmdp.n_actions
        return table

    def sums(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean (n,) of the episodes' discounted sums of `values` (S, A, n), and its error."""
        return mean_and_error(self.visits @ values.reshape(self.visits.shape[1], values.shape[2]))

    def on_pairs(self, steps: Ints) -> Sparse:
        """CSR (n, S*A), the weights of some of the steps."""
        size = self.visits.shape[1]
        return _on_pairs(self.frame, self.states[steps], self.actions[steps], size)[0]


def _on_pairs(frame: Frame, states: Floats, actions: Floats, size: int) -> tuple[Sparse, Floats]:
    """CSR (n, `size`) for n steps, and which of their actions the grid's do not add up to."""
    corners, weights = frame.lattice.spread(states)
    choices, shares, missed = frame.spread_actions(actions)
    pairs = corners[:, :, None].astype(np.int64) * len(frame.actions) + choices[:, None]
    starts = np.arange(len(states) + 1) * pairs[0].size
    entries = (weights[:, :, None] * shares[:, None]).ravel(), pairs.ravel(), starts
    return sparse.csr_array(entries, (len(states), size)), missed.astype(np.float64)


def _step_weights(cmdp: CMDP, demos: Demonstrations) -> tuple[Floats, float]:
    """γᵗ (T,), with the rest of each episode that is cut off on its last steps; and their share."""
    cut = ~demos.terminated | ~cmdp.terminal.any()
    if cmdp.discount == 1:
        return np.ones(len(demos.states)), float(cut.mean())
    return weights_with_rests(demos, cut, Units.of(cmdp))


def _on_allowed(cmdp: CMDP, visits: Sparse) -> Sparse:
    """Refuse visits to pairs that the model has since forbidden, or made terminal."""
    if (share := (visits @ (~cmdp.allowed | cmdp.terminal[:, None]).ravel()).sum()) > 0:
        raise InputError(
            f"{share / visits.sum():.2%} of the log falls on grid points and actions that the "
            "model forbids or calls terminal. Allow them, and end episodes in the step function."
        )
    return visits
