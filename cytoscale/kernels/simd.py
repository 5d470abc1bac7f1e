"""Sixteen float32 values as one number, for compiled loops that must keep sums in registers.

The compiler's own vectoriser handles one loop at a time, and goes through memory in between.
Lanes add, subtract, multiply and divide with each other and with numbers, on any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model
from numba.extending import type_callable as typed
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined

LANES = 16
BAND = 4
Lanes = Any  # in annotations

intrinsic: Any = extending.intrinsic  # its functions are called without their first parameter
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(array: NDArray) -> NDArray[np.float32]:
    """Return a float32 copy with zeros after each row, up to a whole number of lanes."""
    *others, width = array.shape
    result = np.zeros((*others, width + -width % LANES), np.float32)
    result[..., :width] = array
    return result


@intrinsic
def load(_: Any, array: Any, index: Any) -> tuple:
    """Return the values from a tuple index onwards. All must lie within the contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> tuple:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, _lanes), emit


@intrinsic
def filled(_: Any, number: Any) -> tuple:
    """Return a number in every lane."""
    return _lanes(number), lambda *given: _as_lanes(*given)[0]


@intrinsic
def if_above(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> tuple:
    """Return `then` in the lanes where first > second, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, *choices = _as_lanes(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return _lanes(first, second, then, otherwise), emit


@intrinsic
def all_above(_: Any, first: Any, second: Any) -> tuple:
    """Tell whether first > second in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", *_as_lanes(context, builder, signature, arguments))
        bits = builder.bitcast(above, ir.IntType(LANES))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(first, second), emit


@intrinsic
def sqrt(_: Any, values: Any) -> tuple:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{LANES}f32"
        root = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(root, arguments, fastmath=["contract"])

    return _lanes(values), emit


@intrinsic
def split(_: Any, values: Any) -> tuple:
    """Return (f, p) with f × 2**p equal to the positive values, and f between √½ and √2."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES)
        bits, least = builder.bitcast(arguments[0], integers), np.float32(0.5**0.5).view("i4")
        power = builder.ashr(builder.sub(bits, integers(int(least))), integers(23))
        fraction = builder.bitcast(builder.sub(bits, builder.shl(power, integers(23))), _VECTOR)
        return cgutils.pack_array(builder, [fraction, builder.sitofp(power, _VECTOR)])

    return types.UniTuple(_lanes, 2)(values), emit


@inlined
def exp(x: Lanes) -> Lanes:
    """Return exp(x) within 2e-6, for x from -24 to 0."""
    y = x * (1 / 16)
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    power *= power
    power *= power
    power *= power
    return power * power


@inlined
def product(first: NDArray, row: int, second: NDArray, column: int, depth: int) -> tuple:
    """Return `BAND` rows of first[:, :depth] @ second[:depth], from a row and a column onwards."""
    a = b = c = d = filled(0)
    for place in range(np.uint64(depth)):
        values = load(second, (place, column))
        a += values * first[np.uint64(row), place]
        b += values * first[np.uint64(row + 1), place]
        c += values * first[np.uint64(row + 2), place]
        d += values * first[np.uint64(row + 3), place]
    return a, b, c, d


@inlined
def places_above(values: NDArray, least: float, places: NDArray) -> int:
    """Fill `places` with those of the values above `least`, which are few, and count them."""
    count = 0
    for start in range(0, len(values), LANES):
        if start + LANES > len(values) or not all_above(least, load(values, (start,))):
            for place in range(np.uint64(start), np.uint64(min(start + LANES, len(values)))):
                places[np.uint64(count)] = place
                count += values[place] > np.float32(least)
    return count


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index_kinds = signature.args[:2]
    assert (kind.dtype, kind.layout, kind.ndim) == (types.float32, "C", len(index_kinds))
    pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kinds, strict=True)
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _as_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> list:
    def broadcast(number: Any, kind: Any) -> Any:
        value, index = context.cast(builder, number, kind, types.float32), ir.IntType(32)
        first = builder.insert_element(_VECTOR(ir.Undefined), value, index(0))
        return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))

    pairs = zip(arguments, signature.args, strict=True)
    return [value if kind == _lanes else broadcast(value, kind) for value, kind in pairs]


def _define(operations: list[Callable], emit: Callable[[Any, Any, Any], Any]) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_as_lanes(context, builder, signature, arguments))

    for operation in operations:
        typed(operation)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
        for kinds in [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]:
            lower_builtin(operation, *kinds)(lower)


# "contract" fuses a product with its sum. Nothing is reordered.
_define([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=["contract"]))
_define([operator.sub], lambda b, x, y: b.fsub(x, y, flags=["contract"]))
_define([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=["contract"]))
_define([operator.truediv], lambda b, x, y: b.fdiv(x, y, flags=["contract"]))
_define([max], lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_define([min], lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
