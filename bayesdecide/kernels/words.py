"""Machine instructions on bits and bytes that Numba has no name for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import repeated, row_pointer

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def popcount(_context: Any, word: Any) -> Any:
    """Count the set bits of a word; LLVM turns a loop of these into vector instructions."""
    return word(word), lambda _c, builder, _s, arguments: builder.ctpop(arguments[0])


@intrinsic
def word_at(typing: Any, raw: Any, position: Any) -> Any:
    """Read eight bytes from any position, the first as the lowest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            row_pointer(context, builder, signature, arguments, ir.IntType(64)), align=1
        )

    return types.uint64(raw, position), build


@intrinsic
def bytes_equal(typing: Any, raw: Any, position: Any, byte: Any) -> Any:
    """Return an integer with a bit set for each of 64 bytes from `position` that is `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = builder.load(row_pointer(context, builder, signature, arguments, _BYTES), align=1)
        wanted = repeated(builder, context.cast(builder, arguments[2], byte, types.uint8), _BYTES)
        return builder.bitcast(builder.icmp_unsigned("==", found, wanted), ir.IntType(64))

    return types.uint64(raw, position, byte), build


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Ask for an element's cache line ahead of its use."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = row_pointer(context, builder, signature, arguments, ir.IntType(8))
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, whole, whole, whole])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [pointer, whole(0), whole(3), whole(1)])

    return types.void(array, position), build
