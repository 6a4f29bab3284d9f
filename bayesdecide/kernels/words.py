"""Machine instructions on bits and bytes that Numba has no name for."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from .simd import Intrinsic, Operands, repeated, row_pointer

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def popcount(typing: Context, word: types.Type) -> Intrinsic:
    """Count the set bits of a word; LLVM turns a loop of these into vector instructions."""
    return word(word), lambda _c, builder, _s, arguments: builder.ctpop(arguments[0])


@intrinsic
def word_at(typing: Context, raw: types.Type, position: types.Type) -> Intrinsic:
    """Read eight bytes from any position, the first as the lowest."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        return builder.load(
            row_pointer(context, builder, signature, arguments, ir.IntType(64)), align=1
        )

    return types.uint64(raw, position), build


@intrinsic
def bytes_equal(
    typing: Context, raw: types.Type, position: types.Type, byte: types.Type
) -> Intrinsic:
    """Return an integer with a bit set for each of 64 bytes from `position` that is `byte`."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        found = builder.load(row_pointer(context, builder, signature, arguments, _BYTES), align=1)
        wanted = repeated(builder, context.cast(builder, arguments[2], byte, types.uint8), _BYTES)
        return builder.bitcast(builder.icmp_unsigned("==", found, wanted), ir.IntType(64))

    return types.uint64(raw, position, byte), build


@intrinsic
def prefetch(typing: Context, array: types.Type, position: types.Type) -> Intrinsic:
    """Ask for an element's cache line ahead of its use."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Operands
    ) -> ir.Value:
        pointer = row_pointer(context, builder, signature, arguments, ir.IntType(8))
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, whole, whole, whole])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [pointer, whole(0), whole(3), whole(1)])

    return types.void(array, position), build
