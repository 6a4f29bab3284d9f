"""A Numba value of 16 float32 lanes, which the compiler keeps in vector registers.

Each lane serves one Markov chain, so one pass over a sparse design gives 16 gradients. Numba
does not vectorise a loop as short as 16 by itself; LLVM maps this type onto any CPU's vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from ..core.kernels import kernel

WIDTH = 16

_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _SINGLES)


def _as_lanes(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _LANES:
        return value
    single = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_SINGLES(ir.Undefined), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [row])


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """Put one number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[0], signature.args[0])

    return _LANES(number), build


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read a row of a C-ordered float32 array of `WIDTH` columns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments, _SINGLES), align=4)

    return _LANES(array, row), build


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write a row of a C-ordered float32 array of `WIDTH` columns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, _SINGLES)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, row, lanes), build


def _update_doubles(instruction: str) -> Any:
    @intrinsic
    def update(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _row_pointer(context, builder, signature, arguments, _DOUBLES)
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
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

        return _LANES(left, right), build

    return operate


def _define_operator(symbol: Any, instruction: str) -> None:
    operate = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def for_lanes(left: Any, right: Any) -> Any:
        def apply(left: Any, right: Any) -> Any:
            return operate(left, right)

        return apply if _LANES in (left, right) else None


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
