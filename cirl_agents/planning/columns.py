"""Features and costs as the columns of one matrix F with a row for each state and action."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_agents.planning.centring import Ranges, centred
from cirl_agents.planning.dynamics import Dynamics, cheapest_form
from cirl_agents.planning.policies import mixing, row_sums
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Sparse
from cirl_envs.threads import cached_property


def dense(matrix: Floats | Sparse) -> Floats:
    """A matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def as_rows(cmdp: CMDP, values: Floats | Sparse) -> Floats | Sparse:
    """N features or costs in any form as a matrix, (S, N) or (S*A, N)."""
    if values.ndim == 2:
        return values
    values = cmdp.tabulate(values) if values.ndim == 4 else values
    return values.reshape(cmdp.allowed.size, values.shape[-1])


@dataclass(frozen=True)
class _Block:
    """A summand of F in the columns `span`, with one row a state or one row a pair."""

    matrix: Floats | Sparse
    span: slice
    per_state: bool


class Columns:
    """F, of shape (S*A, N), immutable and in the form given. Terminal rows count as zero.

    Each source is (S, n), (S, A, n) or (S, A, S, n), or sparse with S or S*A rows. Values given
    per state are charged on entry to a terminal state, as in `CMDP.tabulate`. `origins`, (N,), are
    the constants that `centred` took out.
    """

    def __init__(self, dynamics: Dynamics, sources: Sequence[Floats | Sparse]) -> None:
        self.dynamics, self.count = dynamics, 0
        self._blocks: list[_Block] = []
        cmdp, terminal = dynamics.cmdp, dynamics.terminal
        for source in sources:
            span = slice(self.count, self.count + source.shape[-1])
            self.count = span.stop
            if span.start == span.stop:
                continue
            per_state = source.ndim == 2 and source.shape[0] == cmdp.n_states
            self._blocks.append(_Block(cheapest_form(as_rows(cmdp, source)), span, per_state))
            if per_state and len(terminal) and abs(source[terminal]).sum():
                entering = cmdp._given_transitions[:, terminal]
                on_entry = entering @ sparse.csr_array(source[terminal])
                if on_entry.nnz:
                    self._blocks.append(_Block(cheapest_form(on_entry), span, False))
        self.origins = np.zeros(self.count)

    def centred(self) -> "Columns":
        """The same choices in better numbers: without fillers, or offsets that change nothing."""
        if not self.count:
            return self
        other, fixed = copy.copy(self), self.dynamics.fixed_length
        vars(other).pop("ranges", None)
        shifts = [ranges.offsets * fixed for ranges in self._block_ranges]
        other._block_ranges = [x.less(y) for x, y in zip(self._block_ranges, shifts, strict=True)]
        other.origins, other._blocks = self._summed(shifts), []
        sizes = self._summed([ranges.sizes for ranges in other._block_ranges])
        for block, shift in zip(self._blocks, shifts, strict=True):
            matrix = centred(block.matrix, self._rows(block), shift, sizes[block.span])
            other._blocks.append(replace(block, matrix=matrix))
        return other

    def joined(self, other: "Columns") -> "Columns":
        """These columns followed by the other's, sharing their arrays."""
        both = Columns(self.dynamics, [])
        both.count = self.count + other.count
        both.origins = np.concatenate([self.origins, other.origins])
        both._blocks = self._blocks + [
            replace(block, span=slice(self.count + block.span.start, self.count + block.span.stop))
            for block in other._blocks
        ]
        return both

    def combine(self, parameters: Floats) -> Floats:
        """Fθ as an (S, A) table."""
        table = np.zeros(self.dynamics.shape)
        for block in self._blocks:
            table += (block.matrix @ parameters[block.span]).reshape(len(table), -1)
        table[self.dynamics.terminal] = 0
        return table

    def tables(self) -> Iterator[Floats]:
        """Each column as an (S, A) table."""
        return map(self.combine, np.eye(self.count))

    def expectations(self, occupancy: Floats) -> Floats:
        """Fᵀμ, shape (N,)."""
        occupancy = self.dynamics.live(occupancy)
        mass, totals = row_sums(occupancy), np.zeros(self.count)
        for block in self._blocks:
            totals[block.span] += (mass if block.per_state else occupancy.ravel()) @ block.matrix
        return totals

    def under(self, policy: Floats, dtype: type = np.float64) -> Floats:
        """Σₐ π(a | s) F(s, a), shape (S, N)."""
        means: Floats = np.zeros((len(policy), self.count), dtype)
        for block in self._blocks:
            if block.per_state:
                means[:, block.span] += dense(block.matrix.astype(dtype, copy=False))
            elif isinstance(block.matrix, np.ndarray):
                cube = block.matrix.reshape(*policy.shape, -1)
                means[:, block.span] += (policy[:, None] @ cube)[:, 0]
            else:
                means[:, block.span] += dense(mixing(policy) @ block.matrix)
        means[self.dynamics.idle] = 0
        return means

    def add_action_terms(self, table: NDArray[Any], states: slice) -> None:
        """Add to `table` (n, A, N) the terms of F in `states` that depend on the action."""
        pairs = slice(states.start * table.shape[1], states.stop * table.shape[1])
        for block in self._blocks:
            if not block.per_state:
                table[..., block.span] += dense(block.matrix[pairs]).reshape(*table.shape[:2], -1)

    def matrix(self) -> Sparse:
        """F itself, sparse."""
        n_states, n_actions = self.dynamics.shape
        total = sparse.csr_array((n_states * n_actions, self.count))
        for block in self._blocks:
            rows = sparse.csr_array(block.matrix)
            rows = rows[np.repeat(np.arange(n_states), n_actions)] if block.per_state else rows
            total += rows @ sparse.eye_array(rows.shape[1], self.count, k=block.span.start)
        return sparse.diags_array(self.dynamics.live(np.ones(self.dynamics.shape)).ravel()) @ total

    @cached_property
    def ranges(self) -> Ranges:
        """Bounds on each column, over the pairs that some policy takes."""
        each = self._block_ranges
        return Ranges(self._summed([x.lows for x in each]), self._summed([x.highs for x in each]))

    @property
    def largest(self) -> Floats:
        """A bound on the magnitudes in each column, also where no policy goes, shape (N,)."""
        whole = (Ranges.of(x.matrix, np.ones(x.matrix.shape[0], bool)) for x in self._blocks)
        return self._summed([ranges.sizes for ranges in whole])

    @cached_property
    def _block_ranges(self) -> list[Ranges]:
        return [Ranges.of(block.matrix, self._rows(block)) for block in self._blocks]

    def _rows(self, block: _Block) -> Bools:
        return self.dynamics.acted_in if block.per_state else self.dynamics.possible.ravel()

    def _summed(self, vectors: Sequence[Floats]) -> Floats:
        """One vector for each block, added up in the places of their columns."""
        total = np.zeros(self.count)
        for block, vector in zip(self._blocks, vectors, strict=True):
            total[block.span] += vector
        return total
