"""SIMD vectors as Numba values, which the compiler keeps in vector registers.

A vector holds 16 float32 values, one for each Markov chain, or 32 float64 values, one for each
draw. One pass over a sparse row then serves them all. Numba does not vectorise loops this short by
itself, and LLVM maps these types onto any CPU's instructions.

An ``@intrinsic`` is called at compile time with its arguments' Numba types, after a typing context
that callers do not pass. It returns a signature and the function that emits the LLVM code.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, overload_method, register_model
from numpy.typing import DTypeLike, NDArray

type Operands = Sequence[ir.Value]
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]

WIDTH = 16
DOUBLE_WIDTH = 32

_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_FRACTION_BITS = _INTEGERS([23] * WIDTH)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LOG_2_HIGH = 355 / 512  # few enough bits that its multiples are exact


class _SimdType(types.Type):
    def __init__(self, element: types.Type, vector: ir.Type) -> None:
        self.element, self.vector = element, vector
        super().__init__(name=f"Simd({element})")


_SIMD_SINGLES = _SimdType(types.float32, _SINGLES)
_SIMD_DOUBLES = _SimdType(types.float64, ir.VectorType(ir.DoubleType(), DOUBLE_WIDTH))


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def repeated(builder: ir.IRBuilder, number: ir.Value, vector: ir.Type) -> ir.Value:
    """Emit a `vector` that holds one number throughout."""
    first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _as_vector(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    numba_type: types.Type,
    simd: _SimdType = _SIMD_SINGLES,
) -> ir.Value:
    if numba_type == simd:
        return value
    return repeated(builder, context.cast(builder, value, numba_type, simd.element), simd.vector)


def row_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Operands,
    vector: ir.Type,
) -> ir.Value:
    """Point a `vector` at a row of an intrinsic's first argument, or at a position if it is 1-D."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    step = row.type(1 if signature.args[0].ndim == 1 else vector.count)
    return builder.bitcast(builder.gep(array.data, [builder.mul(row, step)]), vector.as_pointer())


@intrinsic
def filled(typing: Context, number: types.Type) -> Intrinsic:
    """Broadcast one number to a float32 vector."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        return _as_vector(context, builder, arguments[0], signature.args[0])

    return _SIMD_SINGLES(number), build


@intrinsic
def load(typing: Context, array: types.Type, row: types.Type) -> Intrinsic:
    """Load a vector: a row of a C-ordered 2-D array, or a 1-D array from position `row` on."""
    simd = _SIMD_SINGLES if array.dtype == types.float32 else _SIMD_DOUBLES

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        pointer = row_pointer(context, builder, signature, arguments, simd.vector)
        return builder.load(pointer, align=4)

    return simd(array, row), build


@intrinsic
def store(typing: Context, array: types.Type, row: types.Type, simd: types.Type) -> Intrinsic:
    """Write where `load` would read."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        pointer = row_pointer(context, builder, signature, arguments, simd.vector)
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, row, simd), build


@intrinsic
def mask_within(typing: Context, simd: types.Type, low: types.Type, high: types.Type) -> Intrinsic:
    """Return an integer with a bit set for each element in [low, high)."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        pairs = zip(arguments, signature.args, strict=True)
        values, least, bound = (_as_vector(context, builder, *pair, simd) for pair in pairs)
        inside = builder.and_(
            builder.fcmp_ordered(">=", values, least), builder.fcmp_ordered("<", values, bound)
        )
        return builder.zext(builder.bitcast(inside, ir.IntType(simd.vector.count)), ir.IntType(64))

    return types.int64(simd, low, high), build


@intrinsic
def rows_from(typing: Context, array: types.Type, row: types.Type) -> Intrinsic:
    """Return a pointer to the vectors of an `aligned` float32 array, starting at a row."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        return row_pointer(context, builder, signature, arguments, _SINGLES)

    return types.CPointer(_SIMD_SINGLES)(array, row), build


@intrinsic
def add_to(typing: Context, array: types.Type, simd: types.Type) -> Intrinsic:
    """Add a float32 vector to a float64 array of the same length, in place."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(data, _DOUBLES.as_pointer())
        old, wide = builder.load(pointer, align=8), builder.fpext(arguments[1], _DOUBLES)
        builder.store(builder.fadd(old, wide), pointer, align=8)

    return types.void(array, simd), build


def _binary(
    emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value],
) -> Callable[..., types.Type]:
    """Make an elementwise operation on two vectors. A scalar on either side is broadcast."""

    @intrinsic
    def operate(typing: Context, left: types.Type, right: types.Type) -> Intrinsic:
        simd = left if isinstance(left, _SimdType) else right

        def build(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
        ) -> ir.Value:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair, simd) for pair in pairs))

        return simd(left, right), build

    return operate


def _overload_binary(
    symbol: Callable[..., object], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    operate = _binary(emit)

    @overload(symbol)
    def for_vectors(left: types.Type, right: types.Type) -> Callable[..., types.Type] | None:
        def apply(left: types.Type, right: types.Type) -> types.Type:
            return operate(left, right)

        return apply if isinstance(left, _SimdType) or isinstance(right, _SimdType) else None


def _overload_unary(
    symbol: Callable[..., object], emit: Callable[[ir.IRBuilder, ir.Value], ir.Value]
) -> None:
    operate = _binary(lambda builder, x, _: emit(builder, x))

    @overload(symbol)
    def for_vectors(x: types.Type) -> Callable[..., types.Type] | None:
        def apply(x: types.Type) -> types.Type:
            return operate(x, x)

        return apply if x == _SIMD_SINGLES else None


def _constant(number: float) -> ir.Value:
    return _SINGLES([float(np.float32(number))] * WIDTH)


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    total = _constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(builder, total, x, _constant(coefficient))
    return total


def _exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit exp(x) for x within 80 of 0, as 2^n times a Taylor series."""
    shifted = _multiply_add(builder, x, _constant(1 / math.log(2)), _constant(_ROUNDER))
    power = builder.fsub(shifted, _constant(_ROUNDER))
    for part in (_LOG_2_HIGH, math.log(2) - _LOG_2_HIGH):
        x = _multiply_add(builder, power, _constant(-part), x)
    series = _polynomial(builder, x, [1 / math.factorial(n) for n in range(8)])
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _FRACTION_BITS)
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _SINGLES)


def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Emit log(x) for finite x > 0, as n log(2) plus the series of an inverse tanh."""
    bits, least = (builder.bitcast(value, _INTEGERS) for value in (x, _constant(0.5**0.5)))
    power = builder.ashr(builder.sub(bits, least), _FRACTION_BITS)
    near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _FRACTION_BITS)), _SINGLES)
    ratio = builder.fdiv(builder.fsub(near_one, _constant(1)), builder.fadd(near_one, _constant(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7])
    whole = builder.fmul(builder.sitofp(power, _SINGLES), _constant(math.log(2)))
    return _multiply_add(builder, ratio, series, whole)


# With these, a formula that is written for NumPy's arrays compiles for vectors as it stands.
_overload_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_overload_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_overload_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_overload_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b, flags=["contract"]))
_overload_binary(
    np.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
_overload_binary(
    np.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
_overload_unary(np.exp, _exp)
_overload_unary(np.log, _log)
_overload_unary(np.log1p, lambda builder, x: _log(builder, builder.fadd(x, _constant(1))))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, as `rows_from` needs."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


@overload_method(_SimdType, "clip")
def _clip(x: Any, low: Any, high: Any) -> Callable[..., Any]:
    def apply(x: Any, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(x, low), high)

    return apply
