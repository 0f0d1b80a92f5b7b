"""Compiled loops over a sparse matrix A. Importing this module imports Numba.

Most kernels work on the blocks `first` to `end` of its rows. The blocks depend on the matrix alone,
so results do not depend on the number of threads. A vector is (S,), or a table of `lanes`.

Each block has the incomplete factors D (I + L) (I + U), which keep A's entries off the diagonal.
A *triangle* is L or U as (indptr, indices, data, near). `near` (S,) has the entry next to the
diagonal, so that a substitution need not wait for the last row's result to pass through memory.
"""

from typing import Any

import numpy as np

from cirl_agents.planning.linear.lanes import larger, like, load, store
from cirl_envs.compiling import compiler

Array = Any
Arrays = tuple[Array, ...]

compiled = compiler(error_model="numpy", fastmath={"contract"})

ONE: Any = np.uint64(1)
FAINT = 1e-12  # an entry that the factors leave out, since its products would be subnormal and slow


def block_edges(size: int) -> Array:
    """The first row of each block, and `size`. Their number divides evenly among threads."""
    count = 1 << max(0, (size // 8192).bit_length() - 1)
    return np.linspace(0, size, min(count, 32) + 1).astype(np.uint64)


@compiled
def places(moves: Arrays, n_actions: int, matrix: Arrays, found: Array) -> None:
    """Where each entry of the (S*A, S) transitions lies among A's. Both are (indptr, indices)."""
    (indptr, indices), (rows, columns) = moves, matrix
    for pair in range(len(indptr) - 1):
        place = rows[pair // n_actions]
        for entry in range(indptr[pair], indptr[pair + 1]):
            while columns[place] < indices[entry]:
                place += 1
            found[entry] = place


@compiled
def split(edges: Array, matrix: Arrays, slots: Array, starts: Array, columns: Array) -> None:
    """Lay out the factors: each entry's slot, the triangles' indptr (2, S + 1), and their indices.

    The slots are L's `near`, U's `near`, the diagonal, and the other entries of L and then of U.
    Entries that leave their block are kept with L, with S added to their columns.
    """
    indptr, indices = matrix
    size, count = len(indptr) - 1, 0
    for side in range(2):
        starts[side, 0] = count
        for block in range(len(edges) - 1):
            low, high = np.int64(edges[block]), np.int64(edges[block + 1])
            for row in range(low, high):
                for entry in range(indptr[row], indptr[row + 1]):
                    column = np.int64(indices[entry])
                    inside = low <= column < high
                    if inside and abs(column - row) <= 1:
                        slots[entry] = row + size * (2 if column == row else column > row)
                    elif (inside and column > row) == side:
                        slots[entry] = 3 * size + count
                        columns[count] = column if inside else column + size
                        count += 1
                starts[side, row + 1] = count


@compiled
def chain(
    first: int,
    end: int,
    edges: Array,
    moves: Arrays,
    policy: Array,
    discount: float,
    matrix: Arrays,
) -> None:
    """A = I − γP_π. `moves` are the transitions' indptr, `places` and data."""
    (starts, slots, chances), (indptr, diagonal, data) = moves, matrix
    n_actions = np.uint64(policy.shape[1])
    for row in range(edges[first], edges[end]):
        for place in range(indptr[row], indptr[row + ONE]):
            data[place] = 0
        for action in range(n_actions):
            pair, share = row * n_actions + action, discount * policy[row, action]
            entry = np.uint64(starts[pair])
            while entry < np.uint64(starts[pair + ONE]):
                data[slots[entry]] -= share * chances[entry]
                entry += ONE
        data[diagonal[row]] += 1


@compiled
def twins(edges: Array, matrix: Arrays, mirror: Arrays, starts: Array, found: Array) -> None:
    """The pairs of entries (i, j) and (j, i) of one block, with j < i.

    `starts` gets an indptr over i, and `found` (n, 3) gets j and their two places in A's data.
    """
    (indptr, indices), (mirror_indptr, mirror_indices, mirrored), count = matrix, mirror, 0
    for block in range(len(edges) - 1):
        for row in range(edges[block], edges[block + 1]):
            other = np.int64(mirror_indptr[row])
            for entry in range(indptr[row], indptr[row + ONE]):
                column = indices[entry]
                if edges[block] <= column < row:
                    while mirror_indices[other] < column:
                        other += 1
                    if mirror_indices[other] == column:
                        found[count, 0], found[count, 1] = column, entry
                        found[count, 2] = mirrored[other]
                        count += 1
            starts[row + ONE] = count


@compiled
def pivots(
    first: int, end: int, edges: Array, pairs: Arrays, diagonal: Array, data: Array, inverse: Array
) -> None:
    """1 / D. It is exact for a state that keeps to itself or swaps with another."""
    starts, found = pairs
    for row in range(edges[first], edges[end]):
        pivot, pair = data[diagonal[row]], np.uint64(starts[row])
        while pair < starts[row + ONE]:
            pivot -= data[found[pair, 1]] * data[found[pair, 2]] * inverse[found[pair, 0]]
            pair += ONE
        inverse[row] = 1 / pivot


@compiled
def factor(
    first: int, end: int, edges: Array, matrix: Arrays, slots: Array, inverse: Array, out: Array
) -> None:
    """Put each entry of D⁻¹A in its slot. `matrix` is (indptr, indices, places in data, data)."""
    indptr, _, sources, data = matrix
    for row in range(edges[first], edges[end]):
        entry, scale = np.uint64(indptr[row]), inverse[row]
        while entry < indptr[row + ONE]:
            value = scale * data[sources[entry]]
            out[slots[entry]] = value if abs(value) > FAINT else 0.0
            entry += ONE


@compiled
def check(
    first: int, end: int, edges: Array, matrix: Arrays, inverse: Array, vectors: Arrays, sums: Array
) -> None:
    """out = unit · D⁻¹ (target − A·solution), with that residual in the solution's precision.

    `sums` gets each block's 1-norm and largest size, of the residual and then of the solution.
    """
    (indptr, indices, sources, data), (target, solution, out, units) = matrix, vectors
    zero, unit = like(solution, 0.0), like(solution, load(units, 0))
    for block in range(first, end):
        total = largest = own_total = own_largest = zero
        for row in range(edges[block], edges[block + 1]):
            left, entry = like(solution, load(target, row)), np.uint64(indptr[row])
            while entry < indptr[row + ONE]:
                left = left - data[sources[entry]] * load(solution, indices[entry])
                entry += ONE
            store(out, row, inverse[row] * (unit * left))
            size, own = larger(zero - left, left), load(solution, row)
            own = larger(zero - own, own)
            total, largest = total + size, larger(size, largest)
            own_total, own_largest = own_total + own, larger(own, own_largest)
        store(sums[0], block, total)
        store(sums[1], block, largest)
        store(sums[2], block, own_total)
        store(sums[3], block, own_largest)


@compiled
def backward(
    first: int,
    end: int,
    edges: Array,
    upper: Arrays,
    vectors: Arrays,
    numbers: Array,
    turning: bool,
    sums: Array,
) -> None:
    """Take BiCGStab's last step, and solve (I + U) step = the next vector.

    That vector is the residual, or if `turning` the new direction. `numbers` are the step's length
    and the shares of the old direction and of its image. `sums` gets the residual's two norms.
    """
    (indptr, indices, data, near), (solution, residual, direction, turned, image, step) = (
        upper,
        vectors,
    )
    length, kept, dropped = load(numbers, 0), load(numbers, 1), load(numbers, 2)
    zero = like(step, 0.0)
    for block in range(first, end):
        total = largest = last = zero
        for turn in range(edges[block + 1] - edges[block]):
            row = edges[block + 1] - ONE - turn
            store(solution, row, load(solution, row) + length * load(step, row))
            left = load(residual, row) - length * load(image, row)
            store(residual, row, left)
            size = larger(zero - left, left)
            total, largest = total + size, larger(size, largest)
            if turning:
                left = left + kept * load(direction, row) - dropped * load(turned, row)
                store(direction, row, left)
            entry = np.uint64(indptr[row])
            while entry < indptr[row + ONE]:
                left = left - data[entry] * load(step, indices[entry])
                entry += ONE
            last = left - near[row] * last
            store(step, row, last)
        store(sums[0], block, total)
        store(sums[1], block, largest)


@compiled
def forward(
    first: int, end: int, edges: Array, lower: Arrays, own: Array, vectors: Arrays, sums: Array
) -> None:
    """image = (I + L)⁻¹ D⁻¹A step, for (I + U) step = `vector`.

    By Eisenstat's identity it needs no product with A. `work` (2S,) has room, and then the step.
    `sums` gets each block's image·shadow, image·vector, image·image and vector·shadow.
    """
    (indptr, indices, data, near), (vector, work, image, shadow) = lower, vectors
    zero, size = like(work, 0.0), np.uint64(len(own))
    for block in range(first, end):
        across = along = square = shaded = last = zero
        for row in range(edges[block], edges[block + 1]):
            given, step = load(vector, row), load(work, size + row)
            left, entry = step + step - own[row] * step - given, np.uint64(indptr[row])
            while entry < indptr[row + ONE]:
                left = left - data[entry] * load(work, indices[entry])
                entry += ONE
            last = left - near[row] * last
            store(work, row, last)
            found = step - last
            store(image, row, found)
            across, shaded = across + shadow[row] * found, shaded + shadow[row] * given
            along, square = along + found * given, square + found * found
        store(sums[0], block, across)
        store(sums[1], block, along)
        store(sums[2], block, square)
        store(sums[3], block, shaded)


@compiled
def add_scaled(first: int, end: int, edges: Array, total: Array, scale: Array, step: Array) -> None:
    """total += scale · step."""
    size = like(total, load(scale, 0))
    for row in range(edges[first], edges[end]):
        store(total, row, load(total, row) + size * like(total, load(step, row)))


@compiled
def centred_expectations(
    transitions: Arrays, values: Array, centre: Array, roots: Array, table: Array
) -> None:
    """table (n, A, N) ← roots · (table + P·values, less its mean under `centre`).

    `transitions` are the indptr of those n states' rows, and all the indices and data.
    """
    indptr, indices, data = transitions
    n_states, n_actions, count = table.shape
    mean, number = np.empty(count, table.dtype), table.dtype.type
    for state in range(n_states):
        for n in range(count):
            mean[n] = 0
        for action in range(n_actions):
            pair, share = state * n_actions + action, number(centre[state, action])
            for entry in range(np.uint64(indptr[pair]), np.uint64(indptr[pair + 1])):
                weight, column = number(data[entry]), np.uint32(indices[entry])
                for n in range(count):
                    table[state, action, n] += weight * values[column, n]
            for n in range(count):
                mean[n] += share * table[state, action, n]
        for action in range(n_actions):
            root = number(roots[state, action])
            for n in range(count):
                table[state, action, n] = root * (table[state, action, n] - mean[n])
