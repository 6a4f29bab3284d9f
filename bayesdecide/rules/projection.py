"""Kernels that project the baskets on what one branch of the search needs, as rows and bitsets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.compiling import kernel
from ..kernels.words import popcount
from .aliases import Int32s, Int64s, UInt32s, UInt64s

_MERGE_FROM = 512  # fewer rows than this fill so few words that merging cannot pay


class BasketRows(NamedTuple):
    """Row ``r`` holds ``items[starts[r] : starts[r + 1]]`` and counts ``weights[r]`` times."""

    starts: NDArray[np.uint32]
    items: NDArray[np.uint32]
    weights: NDArray[np.uint32]


class InvertedIndex(NamedTuple):
    """The rows with item ``i`` are ``rows[starts[i] : starts[i + 1]]``, for the first items."""

    starts: NDArray[np.int64]
    rows: NDArray[np.uint32]


@kernel
def invert(table: BasketRows, counts: Int64s) -> InvertedIndex:
    """Index the rows of the first ``len(counts)`` items, which occur in `counts` rows each."""
    starts, items, _ = table
    listed = len(counts)
    bounds = np.zeros(listed + 1, np.int64)
    for item in range(listed):
        bounds[item + 1] = bounds[item] + counts[item]
    rows, free = np.empty(bounds[listed] + 1, np.uint32), bounds.copy()
    for row in range(len(starts) - 1 if listed else 0):
        for entry in range(starts[row], starts[row + 1]):
            slot = np.uint32(min(items[entry], listed))  # the other items share one spare cell
            rows[np.uint64(free[slot])] = row
            free[slot] += slot < listed
    return InvertedIndex(bounds, rows)


@kernel
def project(
    table: BasketRows, chosen: UInt32s, local: UInt32s, width: int, min_length: int
) -> BasketRows:
    """Copy the `chosen` rows with item ``i`` renamed ``local[i] - 1``, or dropped where that is -1.

    Rows left with fewer than `min_length` items are dropped, and equal rows are merged if the
    `width` items that remain fit in one word.
    """
    starts, items, weights = table
    capacity = 1
    for row in chosen:
        capacity += int(np.minimum(np.int64(starts[row + 1] - starts[row]), width))
    new_starts, new_items = np.zeros(len(chosen) + 1, np.uint32), np.empty(capacity, np.uint32)
    new_weights = np.empty(len(chosen), np.uint32)
    merging = width <= 64 and len(chosen) >= _MERGE_FROM
    bits = 1
    while merging and bits <= width and (1 << bits) < 2 * len(chosen):
        bits += 1
    slots, masks = np.zeros(1 << bits, np.uint32), np.empty(len(chosen) * merging, np.uint64)
    kept = 0
    for row in chosen:
        first = end = np.int64(new_starts[kept])
        mask = np.uint64(0)
        for entry in range(starts[row], starts[row + 1]):
            new_item = local[items[entry]]
            new_items[np.uint64(end)] = new_item - 1
            end += new_item > 0
            mask |= np.uint64(new_item > 0) << np.uint64(new_item & 63)
        if end - first < min_length:
            continue
        if merging:
            slot = (mask * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
            while slots[slot] and masks[slots[slot] - 1] != mask:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            if slots[slot]:
                new_weights[slots[slot] - 1] += weights[row]
                continue
            slots[slot], masks[kept] = kept + 1, mask
        new_weights[kept], new_starts[kept + 1] = weights[row], end
        kept += 1
    return BasketRows(new_starts[: kept + 1], new_items[: new_starts[kept]], new_weights[:kept])


@kernel
def bit_layout(weights: UInt32s) -> tuple[UInt64s, Int32s]:
    """Give each row a bit for every power of two in its weight, equal powers in the same words.

    Returns each word's power and each bit's row. A weighted count is then a sum of shifted
    popcounts.
    """
    powers = np.uint32(0)
    for weight in weights:
        powers |= weight
    words = 0
    for power in range(32):
        if (powers >> power) & 1:
            bits = 0
            for row in range(len(weights)):
                bits += (weights[row] >> power) & 1
            words += (bits + 63) // 64
    shifts, row_of_bit = np.empty(words, np.uint64), np.full(64 * words + 1, -1, np.int32)
    word = 0
    for power in range(32):
        if (powers >> power) & 1:
            bit = 64 * word
            for row in range(len(weights)):
                row_of_bit[bit] = row
                bit += (weights[row] >> power) & 1
            row_of_bit[bit] = -1
            while 64 * word < bit:
                shifts[word] = power
                word += 1
    return shifts, row_of_bit


@kernel
def bitsets(table: BasketRows, row_of_bit: Int32s, width: int, capacity: int) -> UInt64s:
    """Return `capacity` bitsets, of which the first `width` mark the rows that hold each item."""
    starts, items, _ = table
    words = len(row_of_bit) // 64
    bits = np.empty((capacity, words), np.uint64)
    column = np.zeros(width, np.uint64)
    for word in range(words):
        for bit in range(64):
            row = row_of_bit[64 * word + bit]
            if row >= 0:
                for entry in range(starts[row], starts[row + 1]):
                    column[items[entry]] |= np.uint64(1) << np.uint64(bit)
        for item in range(width):
            bits[item, word], column[item] = column[item], 0
    return bits


@kernel(forceinline=True)
def intersect(bits: UInt64s, shifts: UInt64s, first: int, second: int, out: int) -> int:
    """Store the AND of two bitsets at `out`, and count the baskets in it."""
    left, right, both = np.uint64(first), np.uint64(second), np.uint64(out)
    count = np.uint64(0)
    for word in range(len(shifts)):
        common = bits[left, word] & bits[right, word]
        bits[both, word] = common
        count += popcount(common) << shifts[word]
    return int(np.int64(count))
