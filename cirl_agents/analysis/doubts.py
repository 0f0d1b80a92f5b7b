"""What is too near a threshold to call, and the set of rewards that fit if it goes the other way.

The true set lies between the widest reading and the narrowest. A finding that holds for both is
proved, and any other is unknown.
"""

from dataclasses import replace

import numpy as np

from cirl_agents.analysis.fitting_set import RANK_MARGIN, FittingSet, Reading
from cirl_agents.analysis.optimality import column_sizes, shares, used_pairs
from cirl_agents.analysis.verdict import budgets, listing
from cirl_agents.irl.tasks import task_label
from cirl_agents.planning.unrolling import state_in_words
from cirl_agents.solvers.descent.selection import ZERO_ADVANTAGE
from cirl_agents.solvers.problem import EPSILON
from cirl_envs.arrays import Bools, Floats, Sparse

NO_SHARE = 1e-10  # a barrier leaves less than this on an action that is clearly worse
UNUSED_SLACK = 100.0  # an action whose relative slack is so many times its share is unused
NO_ROOM = 0.1  # in `budget_margins`: ten times what the default solvers leave of a spent budget
WIDE_TIE = 100.0  # in `negligible`s: the room that an ill-conditioned fit can leave at a tie
VALUE_ROUNDING = 100 * EPSILON  # the error in an advantage, for each step of the lookahead
DWARFED = 1e-8  # of a column's largest entry: the rank test cannot rely on a smaller one
PENALTY_GAP = 1e6  # a ratio between neighbouring sizes that a feature which fades does not have


class Doubts:
    """The narrowest `reading` of a set that was read widest, and the `reasons` why they differ.

    Each reason says in words what is in doubt, and what would settle it.
    """

    def __init__(self, wide: FittingSet) -> None:
        self._wide, self._evidence = wide, wide.evidence
        self.reasons: list[str] = []
        self.reading = wide.reading
        if not wide.basis.size:
            return
        noise, resolved = self._noise(), self._resolved()
        self.reading = replace(wide.reading, movable=wide.movable & resolved, noise=noise)
        # What is shaping on every pair, with no price, stays free however the rest is read.
        if wide.flat(wide.problem.is_weight & resolved, noise=noise).shape != wide.basis.shape:
            self.reading = Reading(self._used(), self._movable() & resolved, noise, self._tie())

    def narrowest(self) -> FittingSet:
        """The set under that reading; the wide one itself if nothing is in doubt."""
        return FittingSet(self._evidence, self.reading) if self.reasons else self._wide

    def _used(self) -> list[Bools]:
        """By complementarity, a pair with a trace of mass is in use only with as little slack."""
        wide, evidence = self._wide, self._evidence
        if not evidence.sparse_optimum:
            return list(wide.used)
        found = []
        for index, (dynamics, policy, mass) in enumerate(evidence.shown()):
            traces = shares(dynamics, wide.problem.regularizer, policy, mass)
            most = UNUSED_SLACK * traces * evidence.reward_size + wide.negligible
            traces = traces * (wide.slacks[index] <= most)
            found.append(wide.used[index] | used_pairs(dynamics, policy, traces, NO_SHARE))
            if (faint := found[-1] & ~wide.used[index]).any():
                state, action = np.unravel_index(np.where(faint, mass, -1).argmax(), mass.shape)
                task = f" of task {task_label(index, evidence.tasks)}" * (len(evidence.tasks) > 1)
                self.reasons.append(
                    f"action {action} in {state_in_words(dynamics.cmdp, int(state))}{task} has "
                    f"an occupancy of {mass[state, action]:.2g}, which may be a solver's noise "
                    "(pass the expert's occupancy, with exact zeros on the actions that it never "
                    "takes)"
                )
        return found

    def _movable(self) -> Bools:
        """A budget with no price is active only if next to nothing is left of it."""
        evidence = self._evidence
        movable = evidence.movable if evidence.parameters is None else evidence.active(NO_ROOM)
        names = evidence.constraint_names().items()
        if near := [name for entry, name in names if evidence.movable[entry] > movable[entry]]:
            self.reasons.append(
                f"a trace is left of {budgets(near)} (set a budget that binds to the expert's "
                "exact cost, and one that does not to inf)"
            )
        return movable

    def _noise(self) -> Floats:
        """Each column is measured by its entries on the used pairs, which a penalty can dwarf."""
        wide, problem = self._wide, self._wide.problem
        sparse = self._evidence.sparse_optimum
        sizes = column_sizes(problem, wide.used) if sparse else np.ones(problem.size)
        least = np.clip(VALUE_ROUNDING * problem.lookahead / ZERO_ADVANTAGE, 1 / RANK_MARGIN, 1)
        noise: Floats = least * sizes
        if wide.flat(wide.movable, wide.used_factor, noise).shape != wide.basis.shape:
            self.reasons.append(
                "a mix of the features is so near to changing nothing that float64 cannot tell "
                "(drop a feature that nearly repeats others, and take large offsets and penalties "
                "out of them)"
            )
        return noise

    def _resolved(self) -> Bools:
        """The entries of θ, less those that seem free while a penalty hides their other values."""
        problem, hidden = self._wide.problem, np.zeros(self._wide.problem.size, bool)
        for term in problem.terms:
            hidden[term.entries] |= _has_penalty(term.columns.matrix()[term.dynamics.free_pairs])
        hidden &= self._wide.basis.any(axis=1)
        if hidden.any():
            names = np.array([*self._evidence.rewards.names, *(x.name for x in problem.budgets)])
            self.reasons.append(
                f"some values of {listing(names[hidden].tolist())} are so small beside the others "
                "that float64 cannot tell what they change (forbid actions with `allowed` instead "
                "of a penalty, and set values that are only rounding to zero)"
            )
        return ~hidden

    def _tie(self) -> float:
        """An inequality with a little more room than the fit's error may still have none."""
        wide = self._wide
        if self._evidence.parameters is not None and (wide.ties(WIDE_TIE) & ~wide.ties(1)).any():
            self.reasons.append(
                "the fit cannot tell a narrow range of weights from a single value (see "
                "`weight_ranges` for whether it matters)"
            )
        return WIDE_TIE


def _has_penalty(columns: Sparse) -> Bools:
    """Which of N columns have entries that are dwarfed by others, with a wide gap between them."""
    sizes, owners, count = np.abs(columns.data), columns.indices, columns.shape[1]
    largest, below, above = np.zeros(count), np.zeros(count), np.full(count, np.inf)
    np.maximum.at(largest, owners, sizes)
    small = sizes < DWARFED * largest[owners]
    np.maximum.at(below, owners[small], sizes[small])
    np.minimum.at(above, owners[~small], sizes[~small])
    return (below > 0) & (above > PENALTY_GAP * below)
