"""Solves and flows for many destinations at once. Importing this module imports Numba.

A factor is (indptr, indices, data) by columns, without its diagonal. The sides lie next to each
other in memory, so that each entry of a factor is read once for all of them.
"""

from typing import Any

import numpy as np

from cirl_envs.compiling import compiler

Array = Any

compiled = compiler(error_model="numpy", fastmath={"contract"})


@compiled
def by_columns(factor: tuple[Array, ...], inverse: Array, sides: Array, backward: bool) -> None:
    """sides ← T⁻¹ sides, where T is the factor with the diagonal 1 / `inverse`."""
    indptr, indices, data = factor
    size, count = sides.shape
    known = np.empty(count)
    for turn in range(size):
        column, used = size - 1 - turn if backward else turn, False
        for n in range(count):
            known[n] = sides[column, n] = sides[column, n] * inverse[column]
            used |= known[n] != 0
        if used:
            for entry in range(indptr[column], indptr[column + 1]):
                row, weight = sides[indices[entry]], data[entry]
                for n in range(count):
                    row[n] -= weight * known[n]


@compiled
def by_rows(factor: tuple[Array, ...], inverse: Array, sides: Array, backward: bool) -> None:
    """sides ← T⁻ᵀ sides."""
    indptr, indices, data = factor
    size, count = sides.shape
    total = np.empty(count)
    for turn in range(size):
        column = size - 1 - turn if backward else turn
        for n in range(count):
            total[n] = sides[column, n]
        for entry in range(indptr[column], indptr[column + 1]):
            row, weight = sides[indices[entry]], data[entry]
            for n in range(count):
                total[n] -= weight * row[n]
        for n in range(count):
            sides[column, n] = total[n] * inverse[column]


@compiler(error_model="numpy", fastmath={"contract", "reassoc"})
def across_turns(
    weights: Array, ahead: Array, backward: Array, onward: Array, flows: Array
) -> None:
    """flows ← each turn's weight, times `backward` of the link left dotted with `onward` ahead."""
    for link in range(len(weights)):
        for turn in range(weights.shape[1]):
            if weights[link, turn] > 0:
                behind, beyond, total = backward[link], onward[ahead[link, turn]], 0.0
                for n in range(len(behind)):
                    total += behind[n] * beyond[n]
                flows[link, turn] = weights[link, turn] * total
