"""Finding an itemset's row by its hash key, the sum of a random 64-bit number for each item.

As in Zobrist hashing, the key of a subset or a union takes one subtraction or addition. Only
subsets of listed sets are looked up, and they are all listed. So once the keys are known to be
distinct, which is checked, a lookup is exact.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import row_blocks
from ..kernels.compiling import kernel
from .aliases import ItemCodes, UInt32s, UInt64s

_BLOCK_ROWS = 1_000_000


class ItemsetIndex(NamedTuple):
    """A hash table of itemsets. `slots` holds row numbers plus one."""

    item_keys: NDArray[np.uint64]
    keys: NDArray[np.uint64]
    slots: NDArray[np.uint32]


def index_sets(codes: ItemCodes, items: int) -> ItemsetIndex:
    """Index distinct itemsets, given as rows of codes padded with -1."""
    for salt in range(3):
        index = ItemsetIndex(
            np.random.PCG64(salt).random_raw(items),
            np.empty(len(codes), np.uint64),
            np.zeros(2 << len(codes).bit_length(), np.uint32),
        )
        blocks = row_blocks(len(codes), _BLOCK_ROWS)
        if all(_insert(index, codes, block.start, block.stop) for block in blocks):
            return index
    raise ValueError("The subset table repeats an itemset. Use the rules of one apriori call.")


@kernel(forceinline=True)
def key_of(item_keys: UInt64s, codes: ItemCodes, row: int) -> np.uint64:
    """Return the key of one row of codes."""
    key = np.uint64(0)
    for column in range(codes.shape[1]):
        if codes[row, column] < 0:
            break
        key += item_keys[codes[row, column]]
    return key


@kernel(forceinline=True)
def find(keys: UInt64s, slots: UInt32s, key: np.uint64) -> int:
    """Return the row that has this key, or -1."""
    return int(np.int64(slots[_slot(keys, slots, key)]) - 1)


@kernel(forceinline=True)
def _slot(keys: UInt64s, slots: UInt32s, key: np.uint64) -> np.uint64:
    mask = np.uint64(len(slots) - 1)
    slot = key & mask
    while slots[slot] and keys[np.uint32(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _insert(index: ItemsetIndex, codes: ItemCodes, start: int, stop: int) -> bool:
    item_keys, keys, slots = index
    for row in range(start, stop):
        keys[row] = key_of(item_keys, codes, row)
    for row in range(start, stop):
        slot = _slot(keys, slots, keys[row])
        if slots[slot]:
            return False
        slots[slot] = row + 1
    return True
