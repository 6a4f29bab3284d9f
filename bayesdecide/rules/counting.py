"""Counting given itemsets in the baskets."""

from functools import singledispatch

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..core.blocks import map_blocks, row_blocks
from ..kernels.compiling import kernel
from .aliases import Int32s, Int64s, ItemCodes
from .expansion import Itemsets
from .projection import BasketRows, InvertedIndex, bit_layout, bitsets, intersect, invert, project
from .search import FrequentItems

_BLOCK_WORDS = 200_000_000


def add_unanchored_subsets(sets: Itemsets, frequent: FrequentItems) -> Itemsets:
    """Add the subsets without an anchor item, which the search skips but rules need counts of."""
    if frequent.anchors == len(frequent.labels):
        return sets
    anchor = np.zeros(len(frequent.labels) + 1, bool)
    anchor[frequent.code_of_rank[: frequent.anchors]] = True
    # The search starts every set with an anchor.
    rests = sets.codes[(sets.lengths > 1) & ~anchor[sets.codes[:, 1:]].any(axis=1), 1:]
    if not len(rests):
        return sets
    codes = np.full((len(rests), sets.codes.shape[1]), -1, sets.codes.dtype)
    codes[:, :-1] = -np.sort(-rests, axis=1)
    if frequent.anchors > 1:
        codes = codes[~pd.DataFrame(codes).duplicated().to_numpy()]
    added = Itemsets(
        codes, (codes >= 0).sum(axis=1, dtype=codes.dtype), count_sets(frequent, codes)
    )
    return Itemsets(*(np.concatenate(pair) for pair in zip(sets, added, strict=True)))


@singledispatch
def count_sets(frequent: FrequentItems, codes: ItemCodes) -> NDArray[np.int64]:
    """Count the baskets that hold each row of `codes`. Counts over partitions simply add up."""
    items = len(frequent.labels)
    rank = np.append(np.argsort(frequent.code_of_rank), items).astype(codes.dtype)
    ranked = np.sort(rank[codes], axis=1)
    order = np.lexsort(ranked.T[::-1])
    ranked = ranked[order].astype(np.int32)
    inverted = invert(frequent.rows, frequent.counts[frequent.code_of_rank])
    size = _BLOCK_WORDS // (len(frequent.rows.weights) // 64 + 1_000)
    counts, blocks = np.empty(len(codes), np.int64), row_blocks(len(codes), size)
    found = map_blocks(lambda block: _count(frequent.rows, inverted, ranked[block]), blocks)
    for block, values in zip(blocks, found, strict=True):
        counts[order[block]] = values
    return counts


@kernel
def _count(table: BasketRows, inverted: InvertedIndex, sets: Int32s) -> Int64s:
    """Count sorted sets of ranks. Those with the same first item use only that item's baskets."""
    padding, length = len(inverted.starts) - 1, sets.shape[1]
    counts, prefix_counts = np.empty(len(sets), np.int64), np.empty(length, np.int64)
    local = np.zeros(padding, np.uint32)
    stop = 0
    while stop < len(sets):
        start, first, width = stop, sets[stop, 0], 0
        while stop < len(sets) and sets[stop, 0] == first:
            for item in sets[stop]:
                if item != padding and not local[item]:
                    width += 1
                    local[item] = width
            stop += 1
        chosen = inverted.rows[inverted.starts[first] : inverted.starts[first + 1]]
        rows = project(table, chosen, local, width, np.int64(1))
        shifts, row_of_bit = bit_layout(rows.weights)
        bits = bitsets(rows, row_of_bit, width, width + length)
        for row in range(start, stop):
            shared = row > start
            for column in range(length):
                item = sets[row, column]
                if item == padding:
                    break
                shared = shared and item == sets[row - 1, column]
                if not shared:
                    before = width + column - 1 if column else 0
                    slot = np.int64(local[item]) - 1
                    prefix_counts[column] = intersect(bits, shifts, before, slot, width + column)
                counts[row] = prefix_counts[column]
        for row in range(start, stop):
            for item in sets[row]:
                if item != padding:
                    local[item] = 0
    return counts
