"""Drawing from many rows of a table of probabilities at once."""

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Floats, Ints, Sparse


class RowSampler:
    """Draws a column from each of a batch of rows: next states, actions or starts.

    It holds three flat arrays in CSR's order, so that a compiled loop can read them too.

    Args:
        table: dense or sparse, such as `cmdp.transitions`. Rows that are drawn from sum to one.
    """

    def __init__(self, table: Floats | Sparse) -> None:
        rows = sparse.csr_array(table)
        self.starts: Ints = rows.indptr.astype(np.intp)
        self.columns: Ints = rows.indices
        # The mass before each entry. Rounding moves a probability by 1e-16 × the number of rows.
        self.edges: Floats = np.concatenate([[0.0], rows.data.cumsum()])
        self._halvings = (int(np.diff(self.starts).max()) - 1).bit_length()

    def draw(self, rows: Ints, uniforms: Floats) -> Ints:
        """The column (N,) on which each number in [0, 1) falls in its row, by bisection."""
        entry, last = self.starts.take(rows), self.starts[1:].take(rows) - 1
        target = self.edges.take(entry) + uniforms
        for power in reversed(range(self._halvings)):
            probe = np.minimum(entry + 2**power, last)
            entry += (probe - entry) * (self.edges.take(probe) <= target)
        return self.columns.take(entry)
