"""Compiled, threaded loops over a sparse matrix. Importing this module imports Numba.

A matrix is the tuple (indptr, indices, diagonal, data), where `diagonal` holds the place of each
row's own entry. Threads share out blocks of a fixed size, so results do not depend on their number.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba import prange

Array = Any
Matrix = tuple[Array, Array, Array, Array]
Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = 16_384


def _serial(function: Function) -> Function:
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)  # type: ignore[no-any-return]


def _threaded(function: Function) -> Function:
    # Without `nogil`, so that two Python threads are never in Numba's thread pool at once.
    options = {"parallel": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]


@_serial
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


@_threaded
def pivots(matrix: Matrix, mirror: Matrix) -> Array:
    """1 / D for the incomplete factors (D + L) D⁻¹ (D + U) of each block; `mirror` is Aᵀ.

    They are exact for a state that keeps to itself or swaps with another, as at a good reward.
    """
    indptr, indices, diagonal, data = matrix
    size = len(diagonal)
    inverse = np.empty(size)
    for block in prange(-(-size // BLOCK)):
        first = block * BLOCK
        for row in range(first, min(first + BLOCK, size)):
            pivot, other = data[diagonal[row]], mirror[0][row]
            for entry in range(indptr[row], diagonal[row]):
                column = indices[entry]
                while mirror[1][other] < column:
                    other += 1
                if column >= first and mirror[1][other] == column:
                    pivot -= data[entry] * mirror[3][other] * inverse[column]
            inverse[row] = 1 / pivot
    return inverse


@_threaded
def _precondition(matrix: Matrix, inverse: Array, vector: Array, out: Array) -> None:
    indptr, indices, diagonal, data = matrix
    for block in prange(-(-len(out) // BLOCK)):
        first, end = block * BLOCK, min(block * BLOCK + BLOCK, len(out))
        for row in range(first, end):
            total = vector[row]
            for entry in range(indptr[row], diagonal[row]):
                if indices[entry] >= first:
                    total -= data[entry] * out[indices[entry]]
            out[row] = total * inverse[row]
        for row in range(end - 1, first - 1, -1):
            total = 0.0
            for entry in range(diagonal[row] + np.uint32(1), indptr[row + 1]):
                if indices[entry] < end:
                    total += data[entry] * out[indices[entry]]
            out[row] -= total * inverse[row]


@_threaded
def multiply(matrix: Matrix, vector: Array, out: Array, other: Array) -> tuple[float, float]:
    """out = A·vector. Returns out·other and out·out."""
    indptr, indices, _, data = matrix
    sums = np.empty((-(-len(out) // BLOCK), 2))
    for block in prange(len(sums)):
        cross = square = 0.0
        for row in range(block * BLOCK, min(block * BLOCK + BLOCK, len(out))):
            total = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                total += data[entry] * vector[indices[entry]]
            out[row] = total
            cross += total * other[row]
            square += total * total
        sums[block, 0], sums[block, 1] = cross, square
    cross = square = 0.0
    for block in range(len(sums)):
        cross, square = cross + sums[block, 0], square + sums[block, 1]
    return cross, square


@_threaded
def _advance(
    length: float,
    step: Array,
    image: Array,
    solution: Array,
    residual: Array,
    shadow: Array,
    summed: bool,
) -> tuple[float, float]:
    """Move along `step`. Returns residual·shadow and the residual's 1-norm or largest entry."""
    sums = np.empty((-(-len(step) // BLOCK), 2))
    for block in prange(len(sums)):
        cross = total = largest = 0.0
        for row in range(block * BLOCK, min(block * BLOCK + BLOCK, len(step))):
            solution[row] += length * step[row]
            left = residual[row] - length * image[row]
            residual[row] = left
            cross += left * shadow[row]
            total += abs(left)
            largest = max(largest, abs(left))
        sums[block, 0], sums[block, 1] = cross, total if summed else largest
    cross = size = 0.0
    for block in range(len(sums)):
        cross += sums[block, 0]
        size = size + sums[block, 1] if summed else max(size, sums[block, 1])
    return cross, size


@_serial
def _turn(direction: Array, residual: Array, image: Array, keep: float, omega: float) -> None:
    for row in range(len(direction)):
        direction[row] = residual[row] + keep * (direction[row] - omega * image[row])


def bicgstab(
    matrix: Matrix,
    inverse: Array,
    residual: Array,
    shadow: Array,
    tolerance: float,
    summed: bool,
    limit: int,
) -> tuple[Array, int]:
    """x with A·x ≈ `residual`, which it overwrites, and the iterations taken, at most `limit`."""
    solution, direction = np.zeros_like(residual), residual.copy()
    step, image, second = (np.empty_like(residual) for _ in range(3))
    rho, taken = float(np.einsum("i,i->", residual, shadow)), 0
    while taken < limit:
        taken += 1
        _precondition(matrix, inverse, direction, step)
        cross, _ = multiply(matrix, step, image, shadow)
        if not (abs(cross) > 0 and abs(rho) > 0):
            break
        alpha = rho / cross
        if not _advance(alpha, step, image, solution, residual, shadow, summed)[1] > tolerance:
            break
        _precondition(matrix, inverse, residual, step)
        cross, square = multiply(matrix, step, second, residual)
        if not (abs(cross) > 0 and square > 0):
            break
        omega, last = cross / square, rho
        rho, size = _advance(omega, step, second, solution, residual, shadow, summed)
        if not size > tolerance:
            break
        _turn(direction, residual, image, rho / last * alpha / omega, omega)
    return solution, taken


@_threaded
def sweep(matrix: Matrix, target: Array, before: Array, after: Array, backward: bool) -> None:
    """One Gauss-Seidel pass in each block for A·values = target, all (S, N) in float32."""
    indptr, indices, diagonal, data = matrix
    size, count = before.shape
    for block in prange(-(-size // BLOCK)):
        first = block * BLOCK
        end, total = min(first + BLOCK, size), np.empty(count, np.float32)
        for turn in range(end - first):
            row = end - 1 - turn if backward else first + turn
            low, high = (row + 1, end) if backward else (first, row)
            for n in range(count):
                total[n] = target[row, n]
            for entry in range(indptr[row], indptr[row + 1]):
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


@_threaded
def centred_expectations(
    transitions: tuple[Array, Array, Array],
    values: Array,
    centre: Array,
    roots: Array,
    table: Array,
) -> None:
    """table (n, A, N) ← roots · (table + P·values, less its mean under `centre`).

    `transitions` are the indptr of those n states' rows, and all the indices and data.
    """
    indptr, indices, data = transitions
    n_states, n_actions, count = table.shape
    for group in prange(-(-n_states // 256)):
        mean = np.empty(count, np.float32)
        for state in range(group * 256, min(group * 256 + 256, n_states)):
            for n in range(count):
                mean[n] = 0
            for action in range(n_actions):
                pair, share = state * n_actions + action, np.float32(centre[state, action])
                for entry in range(indptr[pair], indptr[pair + 1]):
                    weight, column = np.float32(data[entry]), np.uint32(indices[entry])
                    for n in range(count):
                        table[state, action, n] += weight * values[column, n]
                for n in range(count):
                    mean[n] += share * table[state, action, n]
            for action in range(n_actions):
                root = np.float32(roots[state, action])
                for n in range(count):
                    table[state, action, n] = root * (table[state, action, n] - mean[n])
