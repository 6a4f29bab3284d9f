"""One task of the search: find the baskets and the frequent partners of a path, then descend.

The terms and the two output streams are described in `descent`.
"""

import numpy as np

from ..kernels.compiling import kernel
from ..kernels.words import prefetch
from .aliases import Int32s, Int64s, UInt32s
from .descent import ENTRY_WORK, FREQUENT, MAXIMAL, SearchCriteria, defer, descend, record
from .projection import BasketRows, InvertedIndex, project

_TASK_BUDGET, _TASK_RECORDS = 300_000_000, 1_000_000
_EXCLUDED, _REQUIRED, _IMPLIED = -1, -2, -3  # an item's `status`; a candidate's is its position


@kernel
def explore(
    table: BasketRows,
    inverted: InvertedIndex,
    items: int,
    prefix: Int32s,
    candidates: Int32s,
    branches: int,
    criteria: SearchCriteria,
) -> tuple[Int32s, Int32s, int]:
    """Search the sets that add candidates to `prefix`; return records, later tasks and work done.

    With `branches`, only sets that hold one of that many first candidates are searched, each
    candidate from its own baskets. With 0, all are searched from the baskets of the prefix.
    """
    found, deferred = [np.int32(0) for _ in range(0)], [np.int32(0) for _ in range(0)]
    status, path = np.full(items, _EXCLUDED, np.int32), np.empty(items + 1, np.int32)
    item_counts, local = np.zeros(items, np.int64), np.zeros(items, np.uint32)
    partners = np.empty(items, np.int32)
    for at in range(len(candidates)):
        status[candidates[at]] = at if candidates[at] >= criteria.exclusive else _EXCLUDED
    for at in range(len(prefix)):
        path[at] = prefix[at]
        status[max(prefix[at], ~prefix[at])] = _REQUIRED if prefix[at] >= 0 else _IMPLIED
    work = 0
    for branch in range(max(branches, 1)):
        if work > _TASK_BUDGET or len(found) > _TASK_RECORDS:
            defer(deferred, prefix, candidates[branch:], branches - branch)
            break
        length = len(prefix)
        if branches:
            path[length], status[candidates[branch]] = candidates[branch], _REQUIRED
            length += 1
        chosen, required, scanned = _select_rows(table, inverted, path[:length], status)
        count, width = _count_partners(table, chosen, criteria.min_count, item_counts, partners)
        work += ENTRY_WORK * scanned
        width, excluded, length = _classify(
            partners[:width],
            item_counts,
            status,
            count if branches else -1,
            criteria.kind,
            path,
            length,
        )
        fits = width >= 0 and (criteria.kind == FREQUENT or length <= criteria.max_length)
        if fits and branches and (criteria.kind != MAXIMAL or not width):
            record(found, path, np.int64(0), length, count)
        spare = criteria.max_length - (required if criteria.kind == FREQUENT else length)
        if fits and width > excluded and spare > 0:
            # Rows with one partner add nothing to the counts of two, and those of one are known.
            deeper = chosen if spare > 1 or criteria.kind != FREQUENT else chosen[:0]
            for at in range(width):
                local[partners[at]] = at + 1
            rows = project(table, deeper, local, width, np.int64(2))
            for at in range(width):
                local[partners[at]] = 0
            work += descend(
                rows, partners[:width], item_counts, excluded, path, length, required, criteria,
                ENTRY_WORK * scanned, found, deferred,
            )  # fmt: skip
        _clear(table, chosen, scanned, item_counts)
        if branches:
            status[candidates[branch]] = _EXCLUDED
    return _as_array(found), _as_array(deferred), work


@kernel
def _select_rows(
    table: BasketRows, inverted: InvertedIndex, path: Int32s, status: Int32s
) -> tuple[UInt32s, int, int]:
    """Return the rows that hold the path, its number of required items, and the entries read."""
    starts, items, weights = table
    required, first, size, listed = 0, 0, len(weights), False
    for item in path:
        required += item >= 0
        if 0 <= item < len(inverted.starts) - 1:
            holding = inverted.starts[item + 1] - inverted.starts[item]
            if holding <= size:
                first, size, listed = inverted.starts[item], holding, True
    chosen, kept, scanned = np.empty(size, np.uint32), 0, 0
    for at in range(size):
        row = inverted.rows[first + at] if listed else np.uint32(at)
        scanned += int(np.int64(starts[row + 1] - starts[row]))
        held = required
        if required > listed:
            held = 0
            for entry in range(starts[row], starts[row + 1]):
                held += status[items[entry]] == _REQUIRED
        chosen[kept] = row
        kept += held == required
    return chosen[:kept], required, scanned


@kernel
def _count_partners(
    table: BasketRows, chosen: UInt32s, min_count: int, item_counts: Int64s, partners: Int32s
) -> tuple[int, int]:
    """Count the items of the chosen rows. Return the rows' weight and the number of partners."""
    starts, items, weights = table
    count = width = 0
    for at, row in enumerate(chosen):
        prefetch(items, starts[chosen[min(at + 8, len(chosen) - 1)]])
        weight = int(np.int64(weights[row]))
        count += weight
        for entry in range(starts[row], starts[row + 1]):
            item = items[entry]
            item_counts[item] += weight
            if np.uint64(item_counts[item] - min_count) < np.uint64(weight):  # just became frequent
                partners[width] = item
                width += 1
    return count, width


@kernel
def _classify(
    partners: Int32s,
    item_counts: Int64s,
    status: Int32s,
    count: int,
    kind: int,
    path: Int32s,
    length: int,
) -> tuple[int, int, int]:
    """Move perfect extensions to the path, and sort the rest: excluded items, then the rarest.

    Returns the number of partners left (-1 if no set here is closed), the number of those that are
    excluded, and the new length of the path.
    """
    keys = np.empty(len(partners), np.int64)
    width = excluded = 0
    for item in partners:
        candidate = status[item] >= 0
        if not candidate and (kind == FREQUENT or status[item] != _EXCLUDED):
            continue
        if item_counts[item] != count:
            keys[width] = (np.int64(candidate) << 62) | (item_counts[item] << 31) | item
            width += 1
            excluded += not candidate
        elif candidate:
            path[length] = ~item if kind == FREQUENT else item
            length += 1
        else:
            return -1, 0, length
    keys[:width].sort()
    for at in range(width):
        partners[at] = keys[at] & 0x7FFFFFFF
    return width, excluded, length


@kernel
def _clear(table: BasketRows, chosen: UInt32s, scanned: int, item_counts: Int64s) -> None:
    """Zero the counts: all of them, or those of the chosen rows' items if that is quicker."""
    starts, items, _ = table
    if len(item_counts) < 8 * scanned:
        for item in range(len(item_counts)):
            item_counts[item] = 0
        return
    for row in chosen:
        for entry in range(starts[row], starts[row + 1]):
            item_counts[items[entry]] = 0


@kernel
def _as_array(values: list[np.int32]) -> Int32s:
    array = np.empty(len(values), np.int32)
    for at in range(len(values)):
        array[at] = values[at]
    return array
