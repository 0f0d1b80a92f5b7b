"""Checking a transition law and bringing it into its one stored form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cirl_envs.arrays import SUM_ROUNDING, SUM_TOLERANCE, Bools, Floats, Sparse, as_floats, frozen
from cirl_envs.errors import InputError

MAX_PAIRS = 100_000_000


def as_rows(transitions: ArrayLike | Sparse) -> Sparse:
    """A CSR copy (S*A, S) of dense (S, A, S), sparse (S*A, S) or A sparse (S, S) transitions."""
    if lists_matrices(transitions):
        transitions = interleaved("transitions", transitions)
    if sparse.issparse(transitions):
        given: Sparse = transitions
        valid = given.ndim == 2 and min(given.shape) > 0 and given.shape[0] % given.shape[1] == 0
    else:
        given = as_floats("transitions", transitions)
        valid = given.ndim == 3 and given.size > 0 and given.shape[0] == given.shape[2]
    if not valid:
        by_action = given.ndim == 3 and given.shape[1] == given.shape[2]
        raise InputError(
            f"transitions has shape {given.shape}; give a dense (S, A, S) array, a sparse "
            "(S*A, S) matrix with row s*A + a, or a list of A sparse (S, S) matrices."
            + " If this is (A, S, S), give np.swapaxes(transitions, 0, 1)."
            * by_action
        )
    if given.ndim == 3:
        given = given.reshape(-1, given.shape[2])
    if given.shape[0] > MAX_PAIRS:
        raise InputError(
            f"transitions has {given.shape[0]:,} state-action pairs; the limit is {MAX_PAIRS:,}."
        )
    if given.dtype.kind == "c":
        raise InputError("transitions holds complex numbers; give probabilities.")
    rows = sparse.csr_array(given, dtype=np.float64, copy=True)
    rows.check_format(full_check=True)
    if (np.diff(rows.indptr) < 0).any():  # SciPy skips this check when the last pointer is zero
        raise InputError("transitions is no valid CSR matrix: its indptr decreases.")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def checked_rows(rows: Sparse, terminal: Bools) -> Sparse:
    """Read-only `rows`, each of which is empty or sums to one.

    No step is taken from a `terminal` state, so a row there that is no distribution is emptied.
    """
    n_actions, lengths = rows.shape[0] // len(terminal), np.diff(rows.indptr)
    if terminal.any():
        valid = (abs(rows.sum(axis=1) - 1) <= SUM_TOLERANCE) & ((rows < 0).sum(axis=1) == 0)
        rows.data[np.repeat(np.repeat(terminal, n_actions) & ~valid, lengths)] = 0
        rows.eliminate_zeros()
    if (bad := ~(np.isfinite(rows.data) & (rows.data > 0))).any():
        entry = bad.argmax()
        state, action = divmod(np.searchsorted(rows.indptr, entry, side="right") - 1, n_actions)
        raise InputError(
            f"transitions from state {state}, action {action} to state {rows.indices[entry]} is "
            f"{str(rows.data[entry]).replace('nan', 'NaN')}; give a probability."
        )
    totals = rows @ np.ones(rows.shape[1])
    error = np.where(totals > 0, np.abs(totals - 1), 0)
    _refuse_sums(error > SUM_TOLERANCE, totals, n_actions)
    if error.max() > SUM_ROUNDING:
        rows.data /= np.repeat(totals, np.diff(rows.indptr))
    return _read_only(rows)


def require_moves(rows: Sparse, used: Bools) -> None:
    """Refuse an empty row for any of the (S, A) pairs that are `used`."""
    lengths = np.diff(rows.indptr)
    _refuse_sums(used.ravel() & (lengths == 0), lengths, used.shape[1])


def pairs_that_risk(rows: Sparse, marked: Bools) -> Bools:
    """The pairs (S, A) that may make a `marked` move (S, A, S), or have a mark and no moves."""
    marks = marked.reshape(rows.shape)
    risky: Bools = rows.multiply(marks).sum(axis=1) > 0
    risky |= (np.diff(rows.indptr) == 0) & marks.any(axis=1)
    return risky.reshape(marked.shape[:2])


def absorbing(rows: Sparse, terminal: Bools) -> Sparse:
    """A read-only copy of `rows` in which the `terminal` states (S,) stay where they are."""
    n_actions = rows.shape[0] // len(terminal)
    ended = np.repeat(terminal, n_actions)
    pairs, live = np.flatnonzero(ended), rows.copy()
    live.data[np.repeat(ended, np.diff(rows.indptr))] = 0
    loops = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // n_actions)), rows.shape)
    return _read_only(live + loops)


def reached(rows: Sparse, used: Bools, starts: Bools) -> Bools:
    """The states (S,) to which the `used` pairs (S, A) of `rows` (S*A, S) lead from `starts`."""
    from scipy.sparse.csgraph import breadth_first_order

    lengths = np.diff(rows.indptr) * used.ravel()
    taken = rows.indices[np.repeat(used.ravel(), np.diff(rows.indptr))]
    # One more state, the last, leads to every start.
    targets = np.concatenate([taken, np.flatnonzero(starts)], dtype=np.int32)
    degrees = [[0], lengths.reshape(used.shape).sum(axis=1), [starts.sum()]]
    edges = np.ones(len(targets)), targets, np.concatenate(degrees).cumsum(dtype=np.int32)
    graph = sparse.csr_array(edges, (len(starts) + 1,) * 2)
    found = np.zeros(len(starts) + 1, bool)
    found[breadth_first_order(graph, len(starts), return_predecessors=False)] = True
    return found[:-1]


def lists_matrices(given: Any) -> bool:
    """True also for the array of objects in which pymdptoolbox may keep its matrices."""
    boxed = isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    return (boxed or isinstance(given, list | tuple)) and any(map(sparse.issparse, given))


def interleaved(name: str, matrices: Any) -> Sparse:
    """The rows s*A + a of one (S, S) matrix for each action."""
    size = next(filter(sparse.issparse, matrices)).shape[-1]
    for action, matrix in enumerate(matrices):
        if np.shape(matrix) != (size, size):
            raise InputError(
                f"{name}[{action}] has shape {np.shape(matrix)}, but a list needs one square "
                f"matrix for each action, here {(size, size)}."
            )
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(-1, size).T.ravel()]


def _refuse_sums(bad: Bools, totals: Floats, n_actions: int) -> None:
    if bad.any():
        state, action = divmod(bad.argmax(), n_actions)
        raise InputError(
            f"transitions from state {state}, action {action} sum to {totals[bad][0]:.9g}, not 1 "
            f"({bad.sum()} such rows). Divide each row by its sum, or leave it empty and mark "
            "it in `allowed` or `terminal`."
        )


def _read_only(rows: Sparse) -> Sparse:
    index = np.int32 if rows.nnz < 2**31 else np.int64
    rows.indices = frozen(rows.indices.astype(index, copy=False))
    rows.indptr = frozen(rows.indptr.astype(index, copy=False))
    frozen(rows.data)
    return rows
