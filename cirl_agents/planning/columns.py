"""Features and costs as the columns of one matrix F with a row for each state and action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_agents.planning.dynamics import Dynamics, cheapest_form
from cirl_agents.planning.policies import mixing, row_sums
from cirl_envs.arrays import Floats, Sparse


def dense(matrix: Floats | Sparse) -> Floats:
    """A matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


@dataclass(frozen=True)
class _Block:
    """A summand of F in the columns `span`, with one row a state or one row a pair."""

    matrix: Floats | Sparse
    span: slice
    per_state: bool


class Columns:
    """F, of shape (S*A, N), immutable and in the form given. Terminal rows count as zero.

    Each source is (S, n), (S, A, n) or (S, A, S, n), or sparse with S or S*A rows. Values given
    per state are charged on entry to a terminal state, as in `CMDP.tabulate`.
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
            if source.ndim > 2:
                source = cmdp.tabulate(source) if source.ndim == 4 else source
                source = source.reshape(-1, source.shape[-1])
            self._blocks.append(_Block(cheapest_form(source), span, per_state))
            if per_state and len(terminal):
                entering = cmdp.given_transitions[:, terminal]
                on_entry = entering @ sparse.csr_array(source[terminal])
                if on_entry.nnz:
                    self._blocks.append(_Block(cheapest_form(on_entry), span, False))

    def joined(self, other: "Columns") -> "Columns":
        """These columns followed by the other's, sharing their arrays."""
        both = Columns(self.dynamics, [])
        both.count = self.count + other.count
        both.scales = np.concatenate([self.scales, other.scales])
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
        means[self.dynamics.terminal] = 0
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
    def scales(self) -> Floats:
        """The largest magnitude in each column, or 1 where it is all zero, shape (N,)."""
        largest = np.zeros(self.count)
        for block in self._blocks:
            matrix, own = block.matrix, largest[block.span]
            if isinstance(matrix, np.ndarray):
                np.maximum(own, np.maximum(matrix.max(axis=0), -matrix.min(axis=0)), out=own)
            else:
                np.maximum.at(own, matrix.indices, np.abs(matrix.data))
        return np.where(largest > 0, largest, 1.0)
