"""What a module is given: the distinct rows of the features, and the region that they cover.

To the solvers a neural reward is a linear one, with an indicator for each distinct row. Its weights
are the module's outputs. So endings, horizons, offsets and budgets need no code of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cirl_agents.irl.features import Features
from cirl_agents.irl.rewards import LinearRewards, feature_parts, numbered_names, offset_of
from cirl_agents.irl.tasks import Task, about_task
from cirl_agents.planning.centring import CONSTANT_WIDTH
from cirl_agents.planning.columns import dense
from cirl_agents.planning.unrolling import source_of
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.errors import InputError, Remedy

MAX_FEATURES, MAX_ENTRIES = 2_000, 50_000_000
FAR_SHARE, FAR_DEVIATIONS = 0.25, 0.5  # of a range, and at least, by which a row is well outside


@dataclass(frozen=True)
class Rows:
    """The U distinct rows of some tasks' features, as (U, D) `values`.

    Attributes:
        places: for each task, the row of each state, (S,), or of each pair, (S*A,).
        indicators, tasks: the class with a weight for each row, and the tasks with its features.
    """

    values: Floats
    places: Sequence[Ints]
    indicators: LinearRewards
    tasks: Sequence[Task]

    @staticmethod
    def of(tasks: Sequence[Task], inputs: LinearRewards) -> "Rows":
        tables, offsets = [], []
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                tables.append(_table(inputs, task))
                offsets.append(offset_of(inputs, source_of(task.cmdp), task.features))
        values, inverse = np.unique(np.concatenate(tables), axis=0, return_inverse=True)
        places = np.split(inverse.ravel(), np.cumsum([*map(len, tables)])[:-1])
        names, ones = numbered_names(len(values)), sparse.eye_array(len(values), format="csr")
        each = zip(tasks, places, offsets, strict=True)
        posed = [replace(x, features=Features(ones[at], names, offset=y)) for x, at, y in each]
        return Rows(values, places, LinearRewards(ones[places[0]]), posed)


def rows_in_use(problem: Problem) -> Bools:
    """(U,) the rows whose reward some policy collects, in a problem over their indicators."""
    return np.asarray(np.any([term.features.ranges.sizes > 0 for term in problem.terms], axis=0))


def _table(inputs: LinearRewards, task: Task) -> Floats:
    """A task's features, (S, D) or (S*A, D)."""
    values, entered = feature_parts(inputs, task.cmdp, task.features)
    if entered is not None or values.ndim == 4:
        raise InputError(
            "A neural reward takes features of a state, (S, D), or of a state and an action, "
            "(S, A, D), but these depend on the next state. Give them for the state that is left."
        )
    count = values.shape[-1]
    if count > MAX_FEATURES or np.prod(values.shape, dtype=float) > MAX_ENTRIES:
        raise InputError(
            f"features has shape {values.shape}, and a neural reward takes at most "
            f"{MAX_FEATURES:,} features and {MAX_ENTRIES:,} entries.",
            Remedy("use fewer {}", features=...),
        )
    return dense(values).reshape(-1, count)


@dataclass(frozen=True)
class Extent:
    """Where the rows of a fit lie, along each feature and along their principal axes.

    Attributes:
        means, gains: (D,) what standardizes them. A constant feature has a gain of zero.
        axes, lows, highs: (D, 2D) directions, and (2D,) the ends beyond which a row is far out.
    """

    means: Floats
    gains: Floats
    axes: Floats
    lows: Floats
    highs: Floats

    @staticmethod
    def of(rows: Floats) -> "Extent":
        sizes = np.abs(rows).max(axis=0)
        varies, sizes = np.ptp(rows, axis=0) > CONSTANT_WIDTH * sizes, np.where(sizes, sizes, 1)
        means = np.where(varies, rows.mean(axis=0), rows[0])
        gains = varies / np.where(varies, ((rows - means) / sizes).std(axis=0) * sizes, 1)
        scores = (rows - means) * gains
        axes = np.hstack([np.eye(len(means)), np.linalg.eigh(scores.T @ scores)[1]])
        along = scores @ axes
        margins = np.maximum(FAR_SHARE * np.ptp(along, axis=0), FAR_DEVIATIONS)
        return Extent(means, gains, axes, along.min(axis=0) - margins, along.max(axis=0) + margins)

    def beyond(self, rows: Floats) -> Bools:
        """(N, 2D) whether each row is well outside along each axis. The first are the features."""
        along = (rows - self.means) * self.gains @ self.axes
        outside = (along < self.lows) | (along > self.highs)
        moved = np.abs(rows - self.means) > 2 * CONSTANT_WIDTH * np.abs(self.means)
        outside[:, : len(self.means)] |= moved & (self.gains == 0)
        return np.asarray(outside)
