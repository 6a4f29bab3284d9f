"""One task of the search: find a path's baskets and its frequent partners, then descend."""

from typing import Any

import numpy as np

from ..kernels.compiling import kernel
from ..kernels.words import prefetch
from .descent import ENTRY_WORK, FREQUENT, MAXIMAL, SearchCriteria, defer, descend, record
from .projection import BasketRows, InvertedIndex, gather

_TASK_BUDGET, _TASK_RECORDS = 300_000_000, 1_000_000
_PASSED, _REQUIRED, _IMPLIED = -1, -2, -3  # an item's place, unless it is a candidate


@kernel
def explore(
    table: BasketRows,
    holders: InvertedIndex,
    items: int,
    prefix: Any,
    candidates: Any,
    branches: int,
    goal: SearchCriteria,
) -> Any:
    """Search the sets that add candidates to `prefix`; return records, later tasks and work done.

    With `branches`, only sets that hold one of that many first candidates are searched, each
    candidate from its own baskets. With 0, all are searched from the baskets of the prefix.
    """
    found, deferred = [np.int32(0) for _ in range(0)], [np.int32(0) for _ in range(0)]
    place, path = np.full(items, _PASSED, np.int32), np.empty(items + 1, np.int32)
    tally, local = np.zeros(items, np.int64), np.zeros(items, np.uint32)
    partners = np.empty(items, np.int32)
    for at in range(len(candidates)):
        place[candidates[at]] = at if candidates[at] >= goal.lone else _PASSED
    for at in range(len(prefix)):
        path[at] = prefix[at]
        place[max(prefix[at], ~prefix[at])] = _REQUIRED if prefix[at] >= 0 else _IMPLIED
    work = 0
    for branch in range(max(branches, 1)):
        if work > _TASK_BUDGET or len(found) > _TASK_RECORDS:
            defer(deferred, prefix, candidates[branch:], branches - branch)
            break
        length = len(prefix)
        if branches:
            path[length], place[candidates[branch]] = candidates[branch], _REQUIRED
            length += 1
        chosen, fixed, scanned = _select(table, holders, path[:length], place)
        count, width = _count_partners(table, chosen, goal.min_count, tally, partners)
        work += ENTRY_WORK * scanned
        width, passed, length = _classify(
            partners[:width], tally, place, count if branches else -1, goal.kind, path, length
        )
        fits = width >= 0 and (goal.kind == FREQUENT or length <= goal.max_length)
        if fits and branches and (goal.kind != MAXIMAL or not width):
            record(found, path, np.int64(0), length, count)
        spare = goal.max_length - (fixed if goal.kind == FREQUENT else length)
        if fits and width > passed and spare > 0:
            # Rows with one partner add nothing to the counts of two, and those of one are known.
            deeper = chosen if spare > 1 or goal.kind != FREQUENT else chosen[:0]
            for at in range(width):
                local[partners[at]] = at + 1
            rows = gather(table, deeper, local, width, np.int64(2))
            for at in range(width):
                local[partners[at]] = 0
            work += descend(
                rows, partners[:width], tally, passed, path, length, fixed, goal,
                ENTRY_WORK * scanned, found, deferred,
            )  # fmt: skip
        _clear(table, chosen, scanned, tally)
        if branches:
            place[candidates[branch]] = _PASSED
    return _as_array(found), _as_array(deferred), work


@kernel
def _select(table: BasketRows, holders: InvertedIndex, path: Any, place: Any) -> Any:
    """Return the rows that hold the path, its number of required items, and the entries read."""
    starts, items, weights = table
    fixed, first, size, listed = 0, 0, len(weights), False
    for item in path:
        fixed += item >= 0
        if 0 <= item < len(holders.starts) - 1:
            holding = holders.starts[item + 1] - holders.starts[item]
            if holding <= size:
                first, size, listed = holders.starts[item], holding, True
    chosen, kept, scanned = np.empty(size, np.uint32), 0, 0
    for at in range(size):
        row = holders.rows[first + at] if listed else np.uint32(at)
        scanned += int(np.int64(starts[row + 1] - starts[row]))
        held = fixed
        if fixed > listed:
            held = 0
            for entry in range(starts[row], starts[row + 1]):
                held += place[items[entry]] == _REQUIRED
        chosen[kept] = row
        kept += held == fixed
    return chosen[:kept], fixed, scanned


@kernel
def _count_partners(
    table: BasketRows, chosen: Any, min_count: int, tally: Any, partners: Any
) -> Any:
    """Tally the items of the chosen rows; return the rows' weight and how many are frequent."""
    starts, items, weights = table
    count = width = 0
    for at, row in enumerate(chosen):
        prefetch(items, starts[chosen[min(at + 8, len(chosen) - 1)]])
        weight = int(np.int64(weights[row]))
        count += weight
        for entry in range(starts[row], starts[row + 1]):
            item = items[entry]
            tally[item] += weight
            if np.uint64(tally[item] - min_count) < np.uint64(weight):  # it has just got there
                partners[width] = item
                width += 1
    return count, width


@kernel
def _classify(
    partners: Any, tally: Any, place: Any, count: int, kind: int, path: Any, length: int
) -> Any:
    """Move perfect extensions to the path, and order the rest: passed items, then rarest first.

    Returns how many remain, -1 if no set here is closed; how many are passed; the path's length.
    """
    keys = np.empty(len(partners), np.int64)
    width = passed = 0
    for item in partners:
        candidate = place[item] >= 0
        if not candidate and (kind == FREQUENT or place[item] != _PASSED):
            continue
        if tally[item] != count:
            keys[width] = (np.int64(candidate) << 62) | (tally[item] << 31) | item
            width += 1
            passed += not candidate
        elif candidate:
            path[length] = ~item if kind == FREQUENT else item
            length += 1
        else:
            return -1, 0, length
    keys[:width].sort()
    for at in range(width):
        partners[at] = keys[at] & 0x7FFFFFFF
    return width, passed, length


@kernel
def _clear(table: BasketRows, chosen: Any, scanned: int, tally: Any) -> None:
    starts, items, _ = table
    if len(tally) < 8 * scanned:
        for item in range(len(tally)):
            tally[item] = 0
        return
    for row in chosen:
        for entry in range(starts[row], starts[row + 1]):
            tally[items[entry]] = 0


@kernel
def _as_array(values: Any) -> Any:
    array = np.empty(len(values), np.int32)
    for at in range(len(values)):
        array[at] = values[at]
    return array
