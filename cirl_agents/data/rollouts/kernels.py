"""The compiled form of `walks`. It repeats the arithmetic of `RowSampler.draw` and `CMDP.paid`.

Indices are unsigned, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from cirl_envs.compiling import compiler
from cirl_envs.sampling import STRIDE, scramble

LANES = 16  # Episodes that advance together, so that their waits for memory overlap.

Array = Any
_index = np.uint64
_ONE = np.uint64(1)
_SPAN = np.uint64(3)  # A short row may lie across two cache lines.
_AHEAD = np.uint64(48)  # How many steps ahead a row of rewards or costs is prefetched.

_compiled: Any = compiler()
_inlined: Any = njit(inline="always")
_intrinsic: Any = intrinsic
_scramble = _inlined(scramble)


@_intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring flat entry `index` of an array into the cache. No address can fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, to keep, data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *hints)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *hints])

    return types.void(array, index), generate


@_compiled  # type: ignore[untyped-decorator]
def _draw(table: Any, rows: Array, counters: Array, count: int, drawn: Array) -> None:
    """One column for each of the first `count` lanes, whose counters advance."""
    starts, columns, chances, edges, width = table
    if len(starts):
        for lane in range(count):
            entry = _index(starts[rows[lane]])
            _prefetch(chances, entry)
            _prefetch(chances, entry + _SPAN)
            _prefetch(columns, entry)
    for lane in range(count):
        counters[lane] += STRIDE
        uniform = np.int64(_scramble(counters[lane]) >> _index(11)) * 2.0**-53
        row, mass = rows[lane], 0.0
        if not len(starts):
            column = 0
            for index in range(width):
                chance = chances[row * _index(width) + _index(index)]
                column = max(column, index * ((mass <= uniform) & (chance > 0)))
                mass += chance
            drawn[lane] = column
            continue
        entry, last = _index(starts[row]), _index(starts[row + _ONE] - 1)
        if len(edges):
            target, jump = edges[entry] + uniform, _ONE
            while jump + jump <= last - entry:
                jump += jump
            while jump:
                probe = min(entry + jump, last)
                entry += (probe - entry) * _index(edges[probe] <= target)
                jump >>= _ONE
        else:
            for place in range(entry, last):
                mass += chances[place]
                entry += _index(mass <= uniform)
        drawn[lane] = columns[entry]


@_compiled  # type: ignore[untyped-decorator]
def _pay(given: Any, terminal: Array, steps: Array, first: int, end: int, paid: Array) -> None:
    """Fill rows `first` to `end` of `paid` from a table whose rows go by 1, 2 or 3 `axes`."""
    table, axes, n_actions = given
    for step in range(_index(first), _index(end)):
        if axes == 1 and step + _AHEAD < _index(end):
            _prefetch(table, _index(steps[0, step + _AHEAD]) * _index(table.shape[1]))
        row = state = _index(steps[0, step])
        reached = _index(steps[2, step])
        if axes > 1:
            row = row * _index(n_actions) + _index(steps[1, step])
        if axes > 2:
            row = row * _index(len(terminal)) + reached
        for column in range(table.shape[1]):
            paid[step, column] = table[row, column]
        if terminal[reached]:
            for column in range(table.shape[1]):
                if terminal[state]:
                    paid[step, column] = 0.0
                elif axes == 1:
                    paid[step, column] += table[reached, column]


@_compiled  # type: ignore[untyped-decorator]
def walk(first: int, end: int, plan: Any, payments: Any, outputs: Any) -> None:
    """Run the blocks of `LANES` episodes from `first` to `end`.

    With no `offsets` it only finds the `lengths`, and gives up once they exceed `most` in all.
    The policy's row for a state at a time is `time * period + state`.
    At a forbidden pair it writes that into the block's entry of `refused`, and gives up.
    """
    choices, moves, allowed, terminal, starts, streams, limit, period, most = plan
    lengths, refused, offsets, steps, rewards, costs = outputs
    lanes = np.empty((7, LANES), np.uint64)
    episodes, states, counters = lanes[0], lanes[1], lanes[2]
    actions, pairs, reached, rows = lanes[3], lanes[4], lanes[5], lanes[6]
    n_actions, total = _index(len(allowed) // max(len(terminal), 1)), 0
    for block in range(first, end):
        low, high = block * LANES, min((block + 1) * LANES, len(starts))
        count = high - low
        for lane in range(count):
            episodes[lane], states[lane] = low + lane, starts[low + lane]
            counters[lane], rows[lane] = streams[low + lane], states[lane]
        for time in range(limit):
            _draw(choices, rows, counters, count, actions)
            for lane in range(count):
                pairs[lane] = states[lane] * n_actions + actions[lane]
                if not allowed[pairs[lane]]:
                    refused[block] = pairs[lane]
                    return
            _draw(moves, pairs, counters, count, reached)
            kept, later = _index(0), _index((time + 1) * period)
            for lane in range(count):
                episode, state = episodes[lane], reached[lane]
                if len(offsets):
                    step = _index(offsets[episode] + time)
                    steps[0, step], steps[1, step] = states[lane], actions[lane]
                    steps[2, step] = state
                else:
                    lengths[episode] = time + 1
                episodes[kept], states[kept], counters[kept] = episode, state, counters[lane]
                rows[kept] = row = later + state
                kept += _index(not terminal[state])
                _prefetch(choices.chances, row * n_actions)
                _prefetch(choices.chances, row * n_actions + _SPAN)
                _prefetch(moves.starts, state * n_actions)
                _prefetch(allowed, state * n_actions)
            total, count = total + count, int(np.int64(kept))
            if total > most:
                return
            if not count:
                break
        if len(offsets):
            _pay(payments[0], terminal, steps, offsets[low], offsets[high], rewards)
            _pay(payments[1], terminal, steps, offsets[low], offsets[high], costs)
