"""The depth-first search, which extends an itemset by intersecting bitsets (Eclat; Zaki 2000).

The *path* is the current itemset, and its *partners* are the items that are frequent in its
baskets. A partner is a *candidate* if it may extend the path. It is *excluded* if another branch
covers it, and then serves only to show that a set is not closed or not maximal.

An item that is in every basket of the path is a *perfect extension* (Borgelt 2012), and is not
searched. It joins the path as ``~item``, and one record then stands for every subset of such items.
The path's other items are *required*.

`found` is a stream of records ``count, kept, added, item...``: keep the first `kept` items of the
last record's path and add `added` more. `deferred` is a stream of tasks for later calls,
``branches, len(path), len(candidates), path..., candidates...``.
"""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.compiling import kernel
from ..kernels.words import popcount
from .aliases import Int32s, Int64s, UInt64s
from .projection import BasketRows, bit_layout, bitsets, intersect

FREQUENT, CLOSED, MAXIMAL = range(3)

# Work is counted in ANDs of one word, never by the clock, so that tasks split alike everywhere.
CALL_WORK, ENTRY_WORK = 30, 12
_MIN_TASK, _MIN_BUDGET, _MAX_BUDGET = 2_000_000, 40_000_000, 2_000_000_000
_MAX_WORDS = 1 << 21


class SearchCriteria(NamedTuple):
    """Which itemsets a search reports. No set holds two of the first `exclusive` items."""

    min_count: int
    max_length: int
    kind: int
    exclusive: int = 0


@kernel
def record(found: list[np.int32], path: Int32s, kept: int, length: int, count: int) -> None:
    """Report ``path[:length]``, whose first `kept` items the last record shares."""
    found.append(np.int32(count))
    found.append(np.int32(kept))
    found.append(np.int32(length - kept))
    for at in range(kept, length):
        found.append(path[at])


@kernel
def defer(deferred: list[np.int32], path: Int32s, candidates: Int32s, branches: int) -> None:
    """Leave for later the first `branches` candidates one by one, or with 0 all of them at once."""
    deferred.append(np.int32(branches))
    deferred.append(np.int32(len(path)))
    deferred.append(np.int32(len(candidates)))
    for item in path:
        deferred.append(item)
    for item in candidates:
        deferred.append(item)


@kernel
def descend(  # one loop with its own stack, as Numba cannot cache a recursive kernel
    table: BasketRows,
    partners: Int32s,
    item_counts: Int64s,
    excluded: int,
    path: Int32s,
    length: int,
    required: int,
    criteria: SearchCriteria,
    scan_work: int,
    found: list[np.int32],
    deferred: list[np.int32],
) -> int:
    """Search the extensions of ``path[:length]``, and return the work done.

    `table` holds the path's baskets, with each item as its position in `partners`. The first
    `excluded` partners are not candidates. The path has `required` items that count toward the
    maximum length, and finding its baskets again would cost `scan_work`.
    """
    min_count, max_length, kind, _ = criteria
    width = len(partners)
    shifts, row_of_bit = bit_layout(table.weights)
    words = len(shifts)
    if width * words > max(_MAX_WORDS, len(table.items)):  # too sparse for bitsets
        defer(deferred, path[:length], partners[excluded:], width - excluded)
        return 0
    capacity = 2 + width * min(width + 1, max(3, _MAX_WORDS // 4 // (width * (words + 2))))
    bits = bitsets(table, row_of_bit, width, capacity)
    items, counts = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
    for at in range(width):
        items[at], counts[at] = partners[at], item_counts[partners[at]]
    # A level's partners fill the slots from begin to end, and those before `at` are excluded.
    # The next level is built from `end` to `top`, and its candidates start at `later`.
    levels, pairs = np.empty((width + 2, 4), np.int64), np.empty(width, np.int64)
    begin, at, end, base = 0, excluded, width, length
    row_work = ENTRY_WORK * (2 + len(table.items) // max(len(table.weights), 1))
    budget = min(_MIN_BUDGET + 16 * scan_work, _MAX_BUDGET)
    depth = kept = work = 0
    while depth or at < end:
        if at == end or work > budget:
            if at < end:
                defer(deferred, path[:base], items[at:end], np.int64(0))
            if not depth:
                break
            depth -= 1
            begin, at, end = levels[depth, 0], levels[depth, 1], levels[depth, 2]
            base = levels[depth, 3]
            continue
        branch, at = at, at + 1
        if 2 * end - begin + 2 > capacity:
            defer(deferred, path[:base], items[branch:end], np.int64(1))
            continue
        count, kept, length = counts[branch], min(kept, base), base + 1
        path[base] = items[branch]
        first = begin if kind != FREQUENT else at if required + depth + 1 < max_length else end
        # In sparse data, reading the branch's few rows rules out most partners more cheaply.
        prefiltered = not depth and count * row_work < (end - first) * (words + CALL_WORK)
        if prefiltered:
            _count_pairs(table, bits, shifts, row_of_bit, branch, pairs)
            work += count * row_work + 4 * width
        top, later, covered = end, end, False
        for other in range(first, end):
            if other == branch:
                later = top
            elif not prefiltered or pairs[np.uint64(other)] >= min_count:
                shared = intersect(bits, shifts, branch, other, top)
                work += words + CALL_WORK
                if shared < count:
                    items[np.uint64(top)], counts[np.uint64(top)] = items[other], shared
                    top += shared >= min_count
                elif other < branch:
                    covered = True
                    break
                else:
                    path[length] = ~items[other] if kind == FREQUENT else items[other]
                    length += 1
        work += 4 * CALL_WORK
        if covered or (kind != FREQUENT and length > max_length):
            continue
        wanted = kind != MAXIMAL or top == end
        if kind == MAXIMAL and top - later > 1:
            whole, wanted = _look_ahead(bits, shifts, end, later, top, min_count)
            work += (top - end) * (words + CALL_WORK)
            if whole:
                for other in range(later, top):
                    path[length] = items[other]
                    length += 1
                count, later, wanted = whole, top, wanted and length <= max_length
        if top - later > 8 and required + depth < 1 + (words >= 128):
            # A large branch is searched faster from its own baskets, merged, and by another core.
            size = _likely_size(
                counts[later:top], count, min_count, max_length - required - depth - 1
            )
            if size * (words + CALL_WORK) > _MIN_TASK + 4 * scan_work:
                defer(deferred, path[:base], items[branch:end], np.int64(1))
                continue
        if wanted:
            record(found, path, kept, length, count)
            kept = length
        if later < top:
            levels[depth, 0], levels[depth, 1], levels[depth, 2] = begin, at, end
            levels[depth, 3] = base
            depth, begin, at, end, base = depth + 1, end, later, top, length
    return work


@kernel
def _count_pairs(
    table: BasketRows, bits: UInt64s, shifts: UInt64s, row_of_bit: Int32s, item: int, pairs: Int64s
) -> None:
    """Count how often each partner occurs with `item`."""
    starts, items, _ = table
    for other in range(len(pairs)):
        pairs[other] = 0
    for word in range(len(shifts)):
        rest, weight = bits[item, word], 1 << np.int64(shifts[word])
        while rest:
            below = rest - np.uint64(1)
            row = np.uint32(row_of_bit[64 * word + np.int64(popcount(below & ~rest))])
            rest &= below
            for entry in range(starts[row], starts[row + 1]):
                pairs[items[entry]] += weight


@kernel
def _look_ahead(
    bits: UInt64s, shifts: UInt64s, begin: int, later: int, end: int, min_count: int
) -> tuple[int, bool]:
    """Return the count of all candidates together, 0 if too rare, and whether that is maximal.

    If it is frequent, no subset need be searched (Bayardo 1998).
    """
    whole, spare, count = later, end, 0
    for other in range(later + 1, end):
        count = intersect(bits, shifts, whole, other, spare)
        if count < min_count:
            return 0, False
        whole, spare = spare, 2 * end + 1 - spare
    for other in range(begin, later):
        if intersect(bits, shifts, whole, other, spare) >= min_count:
            return count, False
    return count, True


@kernel
def _likely_size(counts: Int64s, count: int, min_count: int, max_added: int) -> float:
    """Guess the number of frequent extensions, as if the candidates were alike and independent."""
    share = 0.0
    for shared in counts:
        share += math.log(shared / count) / len(counts)
    size, ways = 0.0, 1.0
    for added in range(1, min(len(counts), max_added) + 1):
        if count * math.exp(share * added) < min_count:
            break
        ways *= (len(counts) - added + 1) / added
        size += ways
    return size
