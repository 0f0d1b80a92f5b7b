"""Another basis for features that are nearly combinations of each other.

A map coordinate beside a constant, or a year beside its square, differs from the other only in its
last digits. A solver's tolerances would miss those, and its Hessian would square their loss. So
such a feature gives way to what the others leave of it, which spans the same rewards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cirl_agents.irl.features import Features
from cirl_agents.irl.rewards import RewardClass, feature_parts, features_of
from cirl_agents.irl.tasks import Task, about_task
from cirl_agents.planning.advantages import triangular
from cirl_agents.planning.columns import as_rows, dense
from cirl_agents.planning.unrolling import source_of
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse

NEARLY = 1e-3  # of a feature's size: the most that the others may leave of it
ROUNDING = 1e-13  # of its magnitude: with less left it is a combination, and stays as it is
MINOR_PART = 30.0  # times what is left: a smaller part of another feature is not taken out
MAX_FEATURES, SAMPLED_ROWS = 300, 3_000


@dataclass(frozen=True, eq=False)
class Basis:
    """Features Φ T in place of Φ, so that their weights u stand for w = T u.

    `matrix` is T (D, D), with ones on its diagonal. `least` is the least that the others left of
    a feature, and `closest` is that feature's index.
    """

    matrix: Floats
    least: float
    closest: int

    @staticmethod
    def of(tasks: Sequence[Task], rewards: RewardClass) -> "Basis | None":
        """None if the features are far enough apart as they are, or too many to tell."""
        if not 1 < (count := len(rewards.names)) <= MAX_FEATURES:
            return None
        tables, magnitudes = [], np.zeros(count)
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                values = features_of(rewards, cmdp := source_of(task.cmdp), task.features)
            if len(table := _sample(cmdp, values, max(10, SAMPLED_ROWS // len(tasks)))):
                magnitudes += (table**2).sum(axis=0)
                tables.append(table if cmdp.terminal.any() else table - table.mean(axis=0))
        return _from_table(np.vstack(tables), np.sqrt(magnitudes)) if tables else None

    def posed(self, tasks: Sequence[Task], rewards: RewardClass) -> list[Task]:
        """The tasks, each with its features in this basis."""
        posed = []
        for task in tasks:
            values, entered = feature_parts(rewards, task.cmdp, task.features)
            change = sparse.csr_array(self.matrix) if sparse.issparse(values) else self.matrix
            entered = None if entered is None else entered @ self.matrix
            offset = task.features.offset if isinstance(task.features, Features) else None
            features = Features(values @ change, tuple(rewards.names), None, entered, offset)
            posed.append(replace(task, features=features))
        return posed

    def widest(self, errors: Floats) -> Floats:
        """The most by which each w moves if each u moves by its `errors` (D,)."""
        return np.asarray((np.abs(self.matrix) * np.where(self.matrix != 0, errors, 0)).sum(axis=1))

    def intervals(self, ends: Floats) -> Floats:
        """(D, 2) the range of each w, for u within `ends` (D, 2)."""
        terms = self.matrix[..., None] * np.where(self.matrix[..., None] != 0, ends, 0)
        return np.asarray(np.sort(terms, axis=2).sum(axis=1))


def _sample(cmdp: CMDP, values: Floats | Sparse, count: int) -> Floats:
    """At most `count` rows of features in any form, without those that no policy collects."""
    if isinstance(values, np.ndarray):
        values = as_rows(cmdp, values)
    elif np.diff(values.indptr).max() <= 1 and (values.data == 1).all():
        return np.zeros((0, values.shape[1]))  # Indicators of distinct rows are far apart.
    rows = np.arange(values.shape[0])
    if len(rows) == cmdp.allowed.size != cmdp.n_states:
        rows = np.flatnonzero(cmdp.allowed & ~cmdp.terminal[:, None])
    if len(rows) > count:
        rows = np.random.default_rng(0).choice(rows, count, replace=False)
    return dense(values[rows])


def _from_table(table: Floats, magnitudes: Floats) -> Basis | None:
    sizes = np.linalg.norm(table, axis=0)
    varying = np.flatnonzero(sizes > ROUNDING * magnitudes)
    # Constants come first, so that offsets are moved into their weights.
    order = varying[np.argsort(table.std(axis=0)[varying] / sizes[varying], kind="stable")]
    lefts = np.abs(triangular(table[:, order]).diagonal())
    if len(order) <= len(table) and (lefts > NEARLY * sizes[order]).all():
        return None
    matrix, table, kept, shares = np.eye(len(sizes)), table.copy(), list[int](), {}
    for index in order.tolist():
        others = table[:, kept] / sizes[kept]
        parts = np.linalg.lstsq(others, table[:, index])[0]
        left = float(np.linalg.norm(table[:, index] - others @ parts))
        if left <= ROUNDING * (np.abs(parts) / sizes[kept] @ magnitudes[kept] + magnitudes[index]):
            continue
        if left < NEARLY * sizes[index]:
            parts[np.abs(parts) < MINOR_PART * left] = 0
            matrix[:, index] -= matrix[:, kept] @ (parts / sizes[kept])
            table[:, index] -= others @ parts
            shares[index], sizes[index] = left / sizes[index], np.linalg.norm(table[:, index])
        kept.append(index)
    closest = min(shares, key=shares.__getitem__, default=None)
    return None if closest is None else Basis(matrix, shares[closest], closest)
