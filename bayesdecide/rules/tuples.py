"""Rows of item codes as tuples of labels.

Millions of tuples take Python far longer to make than the search takes to find them, so a compiled
loop makes them.
"""

import gc
from collections.abc import Hashable

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from ..core.blocks import row_blocks
from ..kernels.compiling import kernel
from . import cpython
from .aliases import ItemCodes, Positions, UInt32s

_BLOCK_ROWS = 200_000  # Ctrl-C and other threads get their turn between blocks
_MASK_WORDS, _SHORT_ROW = 2, 64


def label_tuples(codes: NDArray[np.signedinteger], labels: list[Hashable]) -> NDArray[np.object_]:
    """Return a tuple for each row of `codes`, in the order of `labels`. Padding is left out.

    Every code must have a label: the loop does not check.
    """
    objects, tuples = np.fromiter(labels, object, len(labels)), np.empty(len(codes), object)
    # A tuple of text or numbers is in no cycle, which the collector would find out at some cost.
    acyclic = not any(map(gc.is_tracked, labels))
    for rows in row_blocks(len(codes), _BLOCK_ROWS):
        block = codes[rows] if codes.shape[1] <= _SHORT_ROW else np.sort(codes[rows], axis=1)
        if not _fill(block, _addresses(objects), acyclic, _addresses(tuples)[rows]):
            raise MemoryError("The tuples of labels do not fit in memory. Select fewer rows.")
    return tuples


def _addresses(objects: NDArray[np.object_]) -> NDArray[np.intp]:
    """View an array of objects as the pointers that it holds."""
    return np.frombuffer(objects.data, np.intp)


@kernel
def _fill(codes: ItemCodes, labels: Positions, acyclic: bool, tuples: Positions) -> bool:
    """Replace each of `tuples` with a new one. Returns False if memory runs out."""
    ordered = np.empty(codes.shape[1], np.uint32)
    words = (len(labels) + 63) // 64
    gil = cpython.take_gil()
    for row in range(len(codes)):
        if words <= _MASK_WORDS:
            length = _sort_by_bits(codes, row, words, ordered)
        else:
            length = _sort_by_insertion(codes, row, ordered)
        made = cpython.new_tuple(length)
        if not made:
            cpython.clear_error()
            cpython.release_gil(gil)
            return False
        for at in range(length):
            label = labels[ordered[at]]
            cpython.add_reference(label)
            cpython.set_tuple_item(made, at, label)
        if acyclic:
            cpython.untrack(made)
        cpython.drop_reference(tuples[row])
        tuples[row] = made
    cpython.release_gil(gil)
    return True


@kernel(forceinline=True)
def _sort_by_bits(codes: ItemCodes, row: int, words: int, ordered: UInt32s) -> int:
    """Sort codes of a small range without comparing them, and return their number."""
    length = 0
    for word in range(words):
        mask = np.uint64(0)
        for column in range(codes.shape[1]):
            code = np.int64(codes[row, column])
            mask |= np.uint64(code >> 6 == word) << np.uint64(code & 63)
        while mask:
            ordered[np.uint64(length)] = 64 * word + np.int64(trailing_zeros(mask))
            mask &= mask - np.uint64(1)
            length += 1
    return length


@kernel(forceinline=True)
def _sort_by_insertion(codes: ItemCodes, row: int, ordered: UInt32s) -> int:
    """Sort a row that is short or sorted already, and return the number of its codes."""
    length = 0
    for column in range(codes.shape[1]):
        code, at = codes[row, column], length
        if code < 0:
            continue
        while at and ordered[at - 1] > code:
            ordered[at] = ordered[at - 1]
            at -= 1
        ordered[at] = code
        length += 1
    return length
