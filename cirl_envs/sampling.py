"""Drawing from many rows of a table of probabilities at once, and the mean of a sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_envs.arrays import Floats, Ints, Sparse, frozen

STRIDE = np.uint64(0x9E3779B97F4A7C15)  # what a stream's counter gains with each draw

_SHORT_ROW = 8


def scramble(counter: Any) -> Any:
    """SplitMix64's 64 random bits for each uint64 counter. Numba can compile it as it stands."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class DerivedSeed(int):
    """An agent's seed that was drawn apart from its environment's already."""


def agent_random(seed: int | None) -> np.random.Generator:
    """An agent's draws. They share none with an environment that is given the same seed."""
    bits = np.random.PCG64(seed)
    return np.random.Generator(bits if isinstance(seed, DerivedSeed) else bits.jumped())


def pick(cumulative: Floats, uniforms: Any) -> Any:
    """The outcome on which each number in [0, 1) falls, from the running sum of their chances."""
    return cumulative.searchsorted(uniforms * cumulative.item(-1), side="right")


def draw_actions(chances: Floats, random: np.random.Generator) -> NDArray[np.intp]:
    """One action for each row of (..., A) probabilities."""
    ends = chances.cumsum(axis=-1)
    return np.asarray((ends <= random.random((*ends.shape[:-1], 1)) * ends[..., -1:]).sum(axis=-1))


def mean_and_error(values: Floats) -> tuple[Floats, Floats]:
    """Over the first axis. One row alone has an infinite standard error."""
    if len(values) < 2:
        return values.mean(axis=0), np.full(values.shape[1:], np.inf)
    return values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(len(values))


class RowSampler(NamedTuple):
    """Draws a column from each of a batch of rows. A tuple, so that compiled loops can read it.

    Short rows are added up as they are drawn from, so that a large model needs no preparation.
    Long ones are bisected.

    Attributes:
        starts, columns, chances: the table in CSR's order. The first two are empty if it is dense.
        edges: the mass before each entry, or empty if the rows are short. Rounding moves a
            probability by 1e-16 × the number of rows.
        width: the most entries in a row.
    """

    starts: Ints
    columns: Ints
    chances: Floats
    edges: Floats
    width: int

    @classmethod
    def of(cls, table: Floats | Sparse) -> "RowSampler":
        """For a policy or `cmdp.transitions`. Rows that are drawn from must sum to one."""
        if not sparse.issparse(table) and table.shape[1] <= _SHORT_ROW:
            starts = columns = np.empty(0, np.int32)
            chances, width = table.ravel(), table.shape[1]
        else:
            rows = sparse.csr_array(table)
            starts, columns, chances = rows.indptr, rows.indices, rows.data
            width = int(np.diff(starts).max())
        edges = np.concatenate([[0.0], chances.cumsum()]) if width > _SHORT_ROW else np.empty(0)
        starts, columns, chances, edges = (
            frozen(part.view()) for part in (starts, columns, chances, edges)
        )
        return cls(starts, columns, chances, edges, width)

    def draw(self, rows: Ints, uniforms: Floats) -> Ints:
        """The column (N,) on which each number in [0, 1) falls in its row."""
        mass = np.zeros(len(rows))
        if not len(self.starts):
            column = np.zeros(len(rows), np.intp)
            for index, chances in enumerate(self.chances.reshape(-1, self.width).take(rows, 0).T):
                column = np.maximum(column, index * ((mass <= uniforms) & (chances > 0)))
                mass += chances
            return column
        entry, last = self.starts.take(rows).astype(np.intp), self.starts[1:].take(rows) - 1
        if len(self.edges):
            target = self.edges.take(entry) + uniforms
            for power in reversed(range((self.width - 1).bit_length())):
                probe = np.minimum(entry + 2**power, last)
                entry += (probe - entry) * (self.edges.take(probe) <= target)
        else:
            first = entry.copy()
            for index in range(self.width - 1):  # What is read past a row's end changes nothing.
                mass += self.chances[index:].take(first, mode="clip")
                entry += mass <= uniforms
            entry = np.minimum(entry, last)
        return self.columns.take(entry).astype(np.intp)
