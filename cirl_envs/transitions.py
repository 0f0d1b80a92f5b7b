"""Checking a transition law and bringing it into its one stored form."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cirl_envs.arrays import SUM_TOLERANCE, Bools, Sparse, as_floats, frozen

MAX_PAIRS = 100_000_000


def as_rows(transitions: ArrayLike | Sparse) -> Sparse:
    """A CSR copy (S*A, S) of dense (S, A, S) or sparse (S*A, S) transitions."""
    if sparse.issparse(transitions):
        given: Sparse = transitions
        valid = given.ndim == 2 and min(given.shape) > 0 and given.shape[0] % given.shape[1] == 0
    else:
        given = as_floats("transitions", transitions)
        valid = given.ndim == 3 and given.size > 0 and given.shape[0] == given.shape[2]
    if not valid:
        raise ValueError(
            f"transitions has shape {given.shape}; give a dense (S, A, S) array, or a sparse "
            "(S*A, S) matrix with row s*A + a."
        )
    if given.ndim == 3:
        given = given.reshape(-1, given.shape[2])
    if given.shape[0] > MAX_PAIRS:
        raise ValueError(
            f"transitions has {given.shape[0]:,} state-action pairs; the limit is {MAX_PAIRS:,}."
        )
    if given.dtype.kind == "c":
        raise ValueError("transitions holds complex numbers; give probabilities.")
    rows = sparse.csr_array(given, dtype=np.float64, copy=True)
    rows.check_format(full_check=True)
    if (np.diff(rows.indptr) < 0).any():  # SciPy skips this check when the last pointer is zero
        raise ValueError("transitions is no valid CSR matrix: its indptr decreases.")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def checked_rows(rows: Sparse, terminal: Bools, allowed: Bools) -> Sparse:
    """Read-only `rows` in which terminal states absorb and every row in use sums to one."""
    n_actions = allowed.shape[1]
    if terminal.any():
        ended = np.repeat(terminal, n_actions)
        pairs = np.flatnonzero(ended)
        loops = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // n_actions)), rows.shape)
        rows.data[np.repeat(ended, np.diff(rows.indptr))] = 0
        rows = rows + loops
    if (bad := ~(np.isfinite(rows.data) & (rows.data > 0))).any():
        entry = bad.argmax()
        state, action = divmod(np.searchsorted(rows.indptr, entry, side="right") - 1, n_actions)
        raise ValueError(
            f"transitions from state {state}, action {action} to state {rows.indices[entry]} is "
            f"{str(rows.data[entry]).replace('nan', 'NaN')}; give a probability."
        )
    totals = rows @ np.ones(rows.shape[1])
    error = np.where(allowed.ravel() | (totals > 0), np.abs(totals - 1), 0)
    if (bad := error > SUM_TOLERANCE).any():
        state, action = divmod(bad.argmax(), n_actions)
        raise ValueError(
            f"transitions from state {state}, action {action} sum to {totals[bad][0]:.9g}, not 1 "
            f"({bad.sum()} such rows). Divide each row by its sum, or leave it empty and mark "
            "it in `allowed` or `terminal`."
        )
    if error.max() > 1e-14:
        rows.data /= np.repeat(totals, np.diff(rows.indptr))
    index = np.int32 if rows.nnz < 2**31 else np.int64
    rows.indices = frozen(rows.indices.astype(index, copy=False))
    rows.indptr = frozen(rows.indptr.astype(index, copy=False))
    frozen(rows.data)
    return rows
