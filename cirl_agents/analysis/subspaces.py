"""Subspaces as orthonormal columns, in units in which every feature and cost is at most one."""

from collections.abc import Callable, Iterator

import numpy as np

from cirl_agents.planning.advantages import CHUNK_ENTRIES, triangular
from cirl_envs.arrays import Floats

SUBSPACE_TOLERANCE = 1e-7  # what rounding can leave of a unit vector


def span(vectors: Floats) -> Floats:
    """An orthonormal basis of the columns, which are at most about one long."""
    basis, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
    return np.asarray(basis[:, sizes > SUBSPACE_TOLERANCE])


def kernel(matrix: Floats) -> Floats:
    """An orthonormal basis of what the matrix sends to zero."""
    _, sizes, directions = np.linalg.svd(triangular(matrix))
    return np.asarray(directions[(sizes > SUBSPACE_TOLERANCE).sum() :].T)


def outside(vectors: Floats, basis: Floats) -> Floats:
    """What is left of the columns of `vectors` once their parts along `basis` are taken out."""
    return vectors - basis @ (basis.T @ vectors)


def intersection(first: Floats, second: Floats) -> Floats:
    """A basis of what two subspaces share."""
    return first @ kernel(outside(first, second))


def factor_of(rows: Callable[[slice], Floats], height: int, width: int) -> Floats:
    """The triangular factor of a tall matrix, of which `rows` gives a few rows at a time."""
    factor, step = np.zeros((0, width)), max(4 * width, CHUNK_ENTRIES // max(1, width))
    for first in range(0, height, step):
        factor = triangular(np.vstack([factor, rows(slice(first, first + step))]))
    return factor


def simplest(vectors: Floats, basis: Floats) -> Floats:
    """`vectors` moved along `basis` so that few rows are left, by reweighted least squares."""
    # Dividing by how far the basis can move a row gives every row the same say.
    reach = np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), SUBSPACE_TOLERANCE)
    for _ in range(60 if 0 < basis.size * basis.shape[1] < 1e8 else 0):
        sizes = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-10)
        weights = (reach > SUBSPACE_TOLERANCE) / np.sqrt(sizes * reach)
        vectors = vectors - basis @ np.linalg.lstsq(weights * basis, weights * vectors)[0]
    return vectors


def distinct_rows(matrix: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each direction among the rows, and every row's length along it (zero for other rows)."""
    lengths = np.linalg.norm(matrix, axis=1)
    units = matrix / np.maximum(lengths, 1e-300)[:, None]
    rounded = units.round(9) + 0.0  # Adding zero turns −0.0 into 0.0.
    _, firsts, groups = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
    for group, first in enumerate(firsts):
        if lengths[first] > 0:
            yield units[first], lengths * (groups.ravel() == group)
