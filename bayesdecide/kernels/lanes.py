"""Numba values of many lanes, which the compiler keeps in vector registers.

There are 16 lanes of float32, one for each Markov chain, or 32 of float64, one for each draw. One
pass over a sparse row then serves them all. Numba does not vectorise loops this short by itself;
LLVM maps these types onto any CPU's vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .compiling import kernel

WIDTH = 16
DOUBLE_WIDTH = 32

_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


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


def _update_doubles(instruction: str) -> Any:
    @intrinsic
    def update(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = row_pointer(context, builder, signature, arguments, _DOUBLES)
            old, wide = builder.load(pointer, align=8), builder.fpext(arguments[2], _DOUBLES)
            builder.store(getattr(builder, instruction)(old, wide), pointer, align=8)

        return types.void(array, row, lanes), build

    return update


add_to = _update_doubles("fadd")  # float64 array[row] += lanes
multiply_into = _update_doubles("fmul")  # float64 array[row] *= lanes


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


def _define_operator(symbol: Any, instruction: str) -> None:
    operate = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def for_lanes(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return operate(left, right)

        return apply if isinstance(left, _LanesType) or isinstance(right, _LanesType) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _times_power_of_two(builder: Any, lanes: Any, power: Any) -> Any:
    exponent = builder.shl(builder.fptosi(power, _INTEGERS), _INTEGERS([23] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(lanes, _INTEGERS), exponent), _SINGLES)


def _rounded_product(builder: Any, lanes: Any, factor: Any) -> Any:
    kind = ir.FunctionType(_SINGLES, [_SINGLES])
    rint = cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{WIDTH}f32")
    return builder.call(rint, [builder.fmul(lanes, factor)])


maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_ldexp = _binary(_times_power_of_two)
_round_product = _binary(_rounded_product)

_LOG2_E = float(1 / np.log(2))
_LOG_2_HIGH = 355 / 512  # few enough bits that its multiples are exact
_LOG_2_LOW = float(np.log(2) - _LOG_2_HIGH)


@kernel(inline="always")
def exp_of_negative(x: Any) -> Any:
    """Return exp(x) for x <= 0 to single precision, as 2^n times a Taylor series."""
    x = maximum(x, -60.0)  # far below rounding, and clear of slow subnormal numbers
    n = _round_product(x, _LOG2_E)
    r = x - n * _LOG_2_HIGH - n * _LOG_2_LOW
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return _ldexp(1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * series))), n)
