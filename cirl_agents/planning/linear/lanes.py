"""Compiled arithmetic on one number or on `WIDTH` at once, from the same source.

`load` gives a number for a vector (S,), and a row for a table (S, WIDTH) whose rows are contiguous.
A row stays in one SIMD register, which Numba does not achieve for a short loop. Importing this
module imports Numba.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 4


class _Row(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Row({dtype})")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Row) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, WIDTH))


def _entry(array: Any) -> Any:
    return array.dtype if array.ndim == 1 else _Row(array.dtype)


def _address(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    kind = signature.args[0]
    row = context.cast(builder, given[1], signature.args[1], types.intp)
    array = context.make_array(kind)(context, builder, given[0])
    place = cgutils.get_item_pointer(context, builder, kind, array, [row, row.type(0)][: kind.ndim])
    return builder.bitcast(place, context.get_value_type(_entry(kind)).as_pointer())


def _as(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """A number or a row in the precision that is wanted. A number fills a whole row."""
    if not isinstance(wanted, _Row):
        return context.cast(builder, value, given, wanted)
    target = context.get_value_type(wanted)
    if isinstance(given, _Row):
        wider = wanted.dtype.bitwidth > given.dtype.bitwidth
        return (builder.fpext if wider else builder.fptrunc)(value, target)
    number, row = context.cast(builder, value, given, wanted.dtype), target(ir.Undefined)
    for lane in range(WIDTH):
        row = builder.insert_element(row, number, ir.IntType(32)(lane))
    return row


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, given), align=4)

    return _entry(array)(array, row), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        stored = _as(context, builder, given[2], value, _entry(array))
        builder.store(stored, _address(context, builder, signature, given), align=4)
        return context.get_dummy_value()

    return types.none(array, row, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def like(_: Any, array: Any, value: Any) -> Any:
    """`value` in the form that `load` gives for `array`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _as(context, builder, given[1], value, _entry(array))

    return _entry(array)(array, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def larger(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *given), *given)

    return right(right, right), emit


def _give_rows(operation: Any, instruction: str) -> None:
    """The operation for a number or a row on the left, and a row on the right."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        left = _as(context, builder, given[0], *signature.args)
        return getattr(builder, instruction)(left, given[1], flags=["contract"])

    type_callable(operation)(lambda _: lambda x, y: y if isinstance(y, _Row) else None)
    for kind in (_Row, types.Float):
        lower_builtin(operation, kind, _Row)(emit)


_give_rows(operator.add, "fadd")
_give_rows(operator.sub, "fsub")
_give_rows(operator.mul, "fmul")
