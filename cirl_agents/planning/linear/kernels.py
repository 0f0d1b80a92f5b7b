"""Compiled loops over a sparse matrix. Importing this module imports Numba.

A matrix is the tuple (indptr, indices, diagonal, data), where `diagonal` holds the place of each
row's own entry. Most kernels work on the blocks `first` to `end` of its rows. The blocks depend on
the matrix alone, so results do not depend on the number of threads.
"""

from typing import Any

import numpy as np

from cirl_envs.compiling import compiler

Array = Any
Matrix = tuple[Array, ...]

compiled = compiler(error_model="numpy", fastmath={"reassoc", "contract"})


def block_edges(size: int) -> Array:
    """The first row of each block, and `size`. Their number divides evenly among threads."""
    count = 1 << max(0, (size // 8192).bit_length() - 1)
    return np.linspace(0, size, min(count, 32) + 1).astype(np.uint64)


@compiled
def places(indptr: Array, indices: Array, n_actions: int, rows: Array, columns: Array) -> Array:
    """Where each entry of the (S*A, S) transitions lies among the sorted entries of a chain."""
    found = np.empty(len(indices), rows.dtype)
    for pair in range(len(indptr) - 1):
        place = rows[pair // n_actions]
        for entry in range(indptr[pair], indptr[pair + 1]):
            while columns[place] < indices[entry]:
                place += 1
            found[entry] = place
    return found


@compiled
def pivots(
    first: int, end: int, edges: Array, matrix: Matrix, mirror: Matrix, inverse: Array
) -> None:
    """1 / D for the incomplete factors (D + L) D⁻¹ (D + U) of each block; `mirror` is Aᵀ.

    They are exact for a state that keeps to itself or swaps with another, as at a good reward.
    """
    indptr, indices, diagonal, data = matrix
    for block in range(first, end):
        for row in range(edges[block], edges[block + 1]):
            pivot, other = data[diagonal[row]], np.int64(mirror[0][row])
            for entry in range(indptr[row], diagonal[row]):
                column = indices[entry]
                while mirror[1][other] < column:
                    other += 1
                if column >= edges[block] and mirror[1][other] == column:
                    pivot -= data[entry] * mirror[3][other] * inverse[column]
            inverse[row] = 1 / pivot


@compiled
def precondition(
    first: int, end: int, edges: Array, matrix: Matrix, inverse: Array, vector: Array, out: Array
) -> None:
    """out = the incomplete factors' inverse times `vector`."""
    indptr, indices, diagonal, data = matrix
    one = np.uint64(1)
    for block in range(first, end):
        low, high = edges[block], edges[block + 1]
        for row in range(low, high):
            total, entry = vector[row], np.uint64(indptr[row])
            while entry < diagonal[row]:
                if indices[entry] >= low:
                    total -= data[entry] * out[indices[entry]]
                entry += one
            out[row] = total * inverse[row]
        for turn in range(high - low):
            row = high - one - turn
            total, entry = 0.0, indptr[row + one] - one
            while entry > diagonal[row]:
                if indices[entry] < high:
                    total += data[entry] * out[indices[entry]]
                entry -= one
            out[row] -= total * inverse[row]


@compiled
def multiply(
    first: int,
    end: int,
    edges: Array,
    matrix: Matrix,
    vector: Array,
    out: Array,
    other: Array,
    sums: Array,
) -> None:
    """out = A·vector, with each block's out·other and out·out in `sums`."""
    indptr, indices, _, data = matrix
    one = np.uint64(1)
    for block in range(first, end):
        cross = square = 0.0
        for row in range(edges[block], edges[block + 1]):
            total, entry = 0.0, np.uint64(indptr[row])
            while entry < indptr[row + one]:
                total += data[entry] * vector[indices[entry]]
                entry += one
            out[row] = total
            cross += total * other[row]
            square += total * total
        sums[0, block], sums[1, block] = cross, square


@compiled
def advance(
    first: int, end: int, edges: Array, length: float, vectors: Matrix, goal: float, sums: Array
) -> None:
    """Move the solution along a step, and the residual along its image.

    `sums` gets each block's residual·shadow, 1-norm, and number of entries above `goal`.
    """
    step, image, solution, residual, shadow = vectors
    for block in range(first, end):
        cross = total = above = 0.0
        for row in range(edges[block], edges[block + 1]):
            solution[row] += length * step[row]
            left = residual[row] - length * image[row]
            residual[row] = left
            cross += left * shadow[row]
            total += abs(left)
            above += 1.0 if abs(left) > goal else 0.0
        sums[0, block], sums[1, block], sums[2, block] = cross, total, above


@compiled
def turn_direction(
    direction: Array, residual: Array, image: Array, keep: float, omega: float
) -> None:
    """BiCGStab's next search direction."""
    for row in range(len(direction)):
        direction[row] = residual[row] + keep * (direction[row] - omega * image[row])


@compiled
def sweep(
    first: int,
    end: int,
    edges: Array,
    matrix: Matrix,
    target: Array,
    before: Array,
    after: Array,
    backward: bool,
) -> None:
    """One Gauss-Seidel pass in each block for A·values = target, all (S, N) in float32."""
    indptr, indices, diagonal, data = matrix
    one, count = np.uint64(1), before.shape[1]
    total = np.empty(count, np.float32)
    for block in range(first, end):
        start, stop = edges[block], edges[block + 1]
        for turn in range(stop - start):
            row = stop - one - turn if backward else start + turn
            low, high = (row + one, stop) if backward else (start, row)
            for n in range(count):
                total[n] = target[row, n]
            for entry in range(indptr[row], indptr[row + one]):
                weight, column = np.float32(data[entry]), indices[entry]
                if low <= column < high:
                    for n in range(count):
                        total[n] -= weight * after[column, n]
                elif column != row:
                    for n in range(count):
                        total[n] -= weight * before[column, n]
            scale = np.float32(1 / data[diagonal[row]])
            for n in range(count):
                after[row, n] = total[n] * scale


@compiled
def centred_expectations(
    transitions: Matrix, values: Array, centre: Array, roots: Array, table: Array
) -> None:
    """table (n, A, N) ← roots · (table + P·values, less its mean under `centre`).

    `transitions` are the indptr of those n states' rows, and all the indices and data.
    """
    indptr, indices, data = transitions
    n_states, n_actions, count = table.shape
    mean = np.empty(count, np.float32)
    for state in range(n_states):
        for n in range(count):
            mean[n] = 0
        for action in range(n_actions):
            pair, share = state * n_actions + action, np.float32(centre[state, action])
            for entry in range(np.uint64(indptr[pair]), np.uint64(indptr[pair + 1])):
                weight, column = np.float32(data[entry]), np.uint32(indices[entry])
                for n in range(count):
                    table[state, action, n] += weight * values[column, n]
            for n in range(count):
                mean[n] += share * table[state, action, n]
        for action in range(n_actions):
            root = np.float32(roots[state, action])
            for n in range(count):
                table[state, action, n] = root * (table[state, action, n] - mean[n])
