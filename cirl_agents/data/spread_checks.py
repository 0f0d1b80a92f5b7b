"""Warnings for a spread log that no policy of its model can have made.

Real sums differ from a grid's by chance and by the grid's error, so a gap counts only past both.
"""

from collections.abc import Iterator

import numpy as np

from cirl_agents.data.excess import warn_of_excess
from cirl_agents.data.spreading import SpreadLog
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.grids.checking import CHANCE, FINER
from cirl_envs.sampling import mean_and_error

OFF_GRID = 0.01  # the share of a log that may lie outside the grid with no warning
LONGEST_TAIL = 0.02  # the share of a log that may be guessed from its last steps with no warning
OTHER_SHARE = 0.1  # of the starts: a difference in their distribution that is worth a warning
OTHER_MOVES = 0.2  # of a typical move: likewise for the dynamics
_NO_MOVE = 0.01  # of a cell: a move that may be only the error of interpolation
_TESTED_STEPS = 20_000


def warn_about_spread(log: SpreadLog, budgets: Floats) -> None:
    """Warn of what biases a fit to the log's sums. `budgets` (K,) are those it alone must keep."""
    for name, budget in zip(log.cmdp.constraint_names, budgets, strict=True):
        warn_of_excess([log], name, budget)
    for mismatch in mismatches(log):
        # The remedies tell one kind of warning from another, whatever its figures.
        DataWarning._issue(mismatch, subject=repr(mismatch.remedies))


def mismatches(log: SpreadLog) -> Iterator[Message]:
    """The ways in which the log does not suit its grid, whatever the reward."""
    cmdp = log.cmdp
    if log.outside > OFF_GRID:
        yield Message(
            f"{log.outside:.1%} of the log lies outside the grid and counts as on its edge, which "
            "biases the fit.",
            Remedy("lengthen the {}", axes=...),
        )
    if log.off_actions > OFF_GRID:
        yield Message(
            f"{log.off_actions:.1%} of the logged actions count as the nearest of the grid's, "
            "which biases the fit.",
            Remedy("give the grid {} in all combinations, over the logged range", actions=...),
            Remedy("clip the log's as the system does"),
        )
    if log.tail > LONGEST_TAIL:
        guess = "count as over" if cmdp.discount == 1 else "are taken to go on as they ended"
        yield Message(
            f"{log.tail:.1%} of the log is cut off. Those episodes {guess}, which may bias "
            "the fit.",
            Remedy("log longer episodes, and whether they terminated"),
            Remedy("lower the {}", discount=...),
        )
    if log.demos.terminated.any() and not cmdp.terminal.any():
        yield Message(
            f"{log.demos.terminated.sum():,} episodes are logged as terminated, but no step on the "
            "grid ends one. They count as cut off. Do not log a time limit as termination."
        )
    yield from _of_starts(log)
    yield from _of_moves(log)


def _of_starts(log: SpreadLog) -> Iterator[Message]:
    """By the Kolmogorov distance along each axis, past the Dvoretzky-Kiefer-Wolfowitz bound."""
    lattice, count = log.frame.lattice, len(log.demos)
    excess = lattice.distribution(log.states[log.demos.offsets[:-1]])
    excess -= log.cmdp.initial[: lattice.size]
    for axis in range(len(lattice.axes)):
        distance = np.abs(np.bincount(lattice.places(axis), excess).cumsum()).max()
        if distance > max(OTHER_SHARE, CHANCE * np.sqrt(0.5 / count)):
            yield Message(
                f"The logged starts are at odds with the model's: along axis {axis}, at least "
                f"{distance:.0%} of them lie elsewhere. A fit by feature sums assumes that they "
                "agree.",
                Remedy("give discretize the log's first states as {}", starts=...),
            )
            return


def _of_moves(log: SpreadLog) -> Iterator[Message]:
    """Regress the logged less the expected move along each axis on the expected one."""
    cmdp, lattice = log.cmdp, log.frame.lattice
    steps = np.setdiff1d(np.arange(len(log.states)), log.demos.offsets[1:] - 1, assume_unique=True)
    if len(steps) < 2:
        return
    steps = np.random.default_rng(0).permutation(steps)[:_TESTED_STEPS]
    onward = (log.on_pairs(steps) @ cmdp._given_transitions)[:, : lattice.size].tocoo()
    origins, going = log.states[steps], np.bincount(onward.row, onward.data, len(steps))
    moves = lattice.moves(origins[onward.row], lattice.points[onward.col])
    expected = np.column_stack(
        [np.bincount(onward.row, onward.data * x, len(steps)) for x in moves.T]
    )
    # Steps that may end an episode, or that meet the grid's edge, say nothing of the dynamics.
    kept = (going > 1 - 1e-9) & ~lattice.outside(origins) & ~lattice.outside(log.states[steps + 1])
    if kept.sum() < 2:
        return
    expected, logged = expected[kept], lattice.moves(origins, log.states[steps + 1])[kept]
    gaps, errors = mean_and_error((logged - expected) * expected)
    squares = (expected**2).mean(axis=0)
    least = np.array([(_NO_MOVE * np.ptp(axis) / len(axis)) ** 2 for axis in lattice.axes])
    if (off := np.abs(gaps) - CHANCE * errors > OTHER_MOVES * squares + least).any():
        axis = int(off.argmax())
        yield Message(
            f"The log does not follow the model's dynamics: along axis {axis} it moves "
            f"{1 + gaps[axis] / squares[axis]:.2g} times as far as the model expects.",
            Remedy("check that it comes from this system, in the same units"),
            FINER,
        )
