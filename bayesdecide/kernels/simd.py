"""Numba values of many lanes, which the compiler keeps in vector registers.

There are 16 lanes of float32, one for each Markov chain, or 32 of float64, one for each draw. One
pass over a sparse row then serves them all. Numba does not vectorise loops this short by itself;
LLVM maps these types onto any CPU's vectors.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

WIDTH = 16
DOUBLE_WIDTH = 32

_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_FRACTION_BITS = _INTEGERS([23] * WIDTH)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LOG_2_HIGH = 355 / 512  # few enough bits that its multiples are exact


class _LanesType(types.Type):
    def __init__(self, element: Any, vector: Any) -> None:
        self.element, self.vector = element, vector
        super().__init__(name=f"Lanes({element})")


_LANES = _LanesType(types.float32, _SINGLES)
_DOUBLE_LANES = _LanesType(types.float64, ir.VectorType(ir.DoubleType(), DOUBLE_WIDTH))


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def repeated(builder: Any, number: Any, vector: Any) -> Any:
    """Emit a `vector` that holds one number throughout."""
    first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _as_lanes(context: Any, builder: Any, value: Any, numba_type: Any, lanes: Any = _LANES) -> Any:
    if numba_type == lanes:
        return value
    return repeated(builder, context.cast(builder, value, numba_type, lanes.element), lanes.vector)


def row_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    """Point a `vector` at a row of an intrinsic's first argument, or at a position if it is 1-D."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    step = row.type(1 if signature.args[0].ndim == 1 else vector.count)
    return builder.bitcast(builder.gep(array.data, [builder.mul(row, step)]), vector.as_pointer())


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """Put one number in every float32 lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[0], signature.args[0])

    return _LANES(number), build


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read a row of a C-ordered array with a column for each lane, or a 1-D one from a position."""
    lanes = _LANES if array.dtype == types.float32 else _DOUBLE_LANES

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = row_pointer(context, builder, signature, arguments, lanes.vector)
        return builder.load(pointer, align=4)

    return lanes(array, row), build


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write where `load` would read."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = row_pointer(context, builder, signature, arguments, lanes.vector)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, row, lanes), build


@intrinsic
def lanes_within(typing: Any, lanes: Any, low: Any, high: Any) -> Any:
    """Return an integer with a bit set for each lane in [low, high)."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        values, least, bound = (_as_lanes(context, builder, *pair, lanes) for pair in pairs)
        inside = builder.and_(
            builder.fcmp_ordered(">=", values, least), builder.fcmp_ordered("<", values, bound)
        )
        return builder.zext(builder.bitcast(inside, ir.IntType(lanes.vector.count)), ir.IntType(64))

    return types.int64(lanes, low, high), build


@intrinsic
def rows_from(typing: Any, array: Any, row: Any) -> Any:
    """Return an `aligned` float32 array from a row on, as something whose items are lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return row_pointer(context, builder, signature, arguments, _SINGLES)

    return types.CPointer(_LANES)(array, row), build


@intrinsic
def add_to(typing: Any, array: Any, lanes: Any) -> Any:
    """Add float32 lanes to a float64 vector."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(data, _DOUBLES.as_pointer())
        old, wide = builder.load(pointer, align=8), builder.fpext(arguments[1], _DOUBLES)
        builder.store(builder.fadd(old, wide), pointer, align=8)

    return types.void(array, lanes), build


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an operation on two sets of lanes; a number on either side fills all lanes."""

    @intrinsic
    def operate(typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, _LanesType) else right

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

        return lanes(left, right), build

    return operate


def _define(symbol: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    operate = _binary(emit)

    @overload(symbol)
    def for_lanes(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return operate(left, right)

        return apply if isinstance(left, _LanesType) or isinstance(right, _LanesType) else None


def _define_function(symbol: Any, emit: Callable[[Any, Any], Any]) -> None:
    operate = _binary(lambda builder, x, _: emit(builder, x))

    @overload(symbol)
    def for_lanes(x: Any) -> Any:
        def apply(x: Any) -> Any:
            return operate(x, x)

        return apply if x == _LANES else None


def _all(number: float) -> Any:
    return _SINGLES([float(np.float32(number))] * WIDTH)


def _times_plus(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _all(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _times_plus(builder, total, x, _all(coefficient))
    return total


def _exp(builder: Any, x: Any) -> Any:
    """Emit exp(x) for x within 80 of 0, as 2^n times a Taylor series."""
    shifted = _times_plus(builder, x, _all(1 / math.log(2)), _all(_ROUNDER))
    power = builder.fsub(shifted, _all(_ROUNDER))
    for part in (_LOG_2_HIGH, math.log(2) - _LOG_2_HIGH):
        x = _times_plus(builder, power, _all(-part), x)
    series = _polynomial(builder, x, [1 / math.factorial(n) for n in range(8)])
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _FRACTION_BITS)
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _SINGLES)


def _log(builder: Any, x: Any) -> Any:
    """Emit log(x) for finite x > 0, as n log(2) plus the series of an inverse tanh."""
    bits, least = (builder.bitcast(value, _INTEGERS) for value in (x, _all(0.5**0.5)))
    power = builder.ashr(builder.sub(bits, least), _FRACTION_BITS)
    near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _FRACTION_BITS)), _SINGLES)
    ratio = builder.fdiv(builder.fsub(near_one, _all(1)), builder.fadd(near_one, _all(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7])
    whole = builder.fmul(builder.sitofp(power, _SINGLES), _all(math.log(2)))
    return _times_plus(builder, ratio, series, whole)


# With these, a formula that is written for NumPy's arrays compiles for lanes as it stands.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b, flags=["contract"]))
_define(np.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(np.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define_function(np.exp, _exp)
_define_function(np.log, _log)
_define_function(np.log1p, lambda builder, x: _log(builder, builder.fadd(x, _all(1))))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, as `rows_from` needs."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)
