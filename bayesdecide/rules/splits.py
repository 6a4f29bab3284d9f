"""Apriori's second step: split each frequent itemset into an antecedent and a consequent."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import map_blocks
from ..kernels.compiling import kernel
from .aliases import Int32s
from .expansion import Itemsets
from .lookup import ItemsetIndex, find, index_sets

_BLOCK_SPLITS = 200_000


class RuleConstraints(NamedTuple):
    """Which item codes may stand on each side, and how many on the right."""

    antecedent: NDArray[np.bool_]
    consequent: NDArray[np.bool_]
    max_consequent: int


def split_sets(
    sets: Itemsets, sides: RuleConstraints, min_confidence: float
) -> Iterator[NDArray[np.int32]]:
    """Yield blocks of rules, each as the rows in `sets` of its union, antecedent and consequent."""
    index = index_sets(sets.codes, len(sides.antecedent))
    ways = [
        sum(math.comb(length, right) for right in range(1, min(length, sides.max_consequent + 1)))
        for length in range(sets.codes.shape[1] + 1)
    ]
    before = np.array(ways)[np.pad(sets.lengths, (1, 0))]
    np.cumsum(before, out=before)
    cuts = np.searchsorted(before, np.arange(0, before[-1], _BLOCK_SPLITS))

    def split(block: tuple[int, int]) -> NDArray[np.int32]:
        rules = np.empty((before[block[1]] - before[block[0]], 3), np.int32)
        return rules[: _split(sets, index, sides, min_confidence, *block, rules)].copy()

    blocks = list(pairwise(dict.fromkeys([*cuts.tolist(), len(sets.counts)])))
    return map_blocks(split, blocks, label="Rules")


@kernel
def _split(
    sets: Itemsets,
    index: ItemsetIndex,
    sides: RuleConstraints,
    min_confidence: float,
    start: int,
    stop: int,
    rules: Int32s,
) -> int:
    """Grow each set's consequents depth first; confidence only falls as a consequent grows."""
    codes, lengths, counts = sets
    item_keys, keys, slots = index
    left, right, max_consequent = sides
    movable, taken = np.empty(codes.shape[1], np.uint64), np.empty(codes.shape[1], np.int64)
    found = 0
    for row in range(start, stop):
        consequent_key, size, options, possible = np.uint64(0), 0, 0, True
        for column in range(lengths[row]):
            item = codes[row, column]
            if not left[item]:
                consequent_key += item_keys[item]
                size += 1
            elif right[item]:
                movable[options] = item_keys[item]
                options += 1
        largest, forced, option = min(max_consequent, lengths[row] - 1), size, 0
        if size > largest:
            continue
        while True:
            if size and possible:
                antecedent = find(keys, slots, keys[row] - consequent_key)
                # One correctly rounded division, so 3 of 4 meets 0.75 and 5 of 6 meets 5 / 6.
                possible = counts[row] / counts[antecedent] >= min_confidence
                if possible:
                    rules[found, 0], rules[found, 1] = row, antecedent
                    rules[found, 2] = find(keys, slots, consequent_key)
                    found += 1
            if possible and size < largest and option < options:
                taken[size] = option
                consequent_key += movable[option]
                size, option = size + 1, option + 1
                continue
            while size > forced and taken[size - 1] == options - 1:
                size -= 1
                consequent_key -= movable[taken[size]]
            if size == forced:
                break
            option = taken[size - 1] + 1
            consequent_key += movable[option] - movable[option - 1]
            taken[size - 1], option, possible = option, option + 1, True
    return found
