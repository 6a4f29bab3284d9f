"""The search for itemsets, as tasks that run on all cores in a fixed order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import map_blocks, progress
from ..core.errors import LimitError
from .basket_codes import recode
from .branching import explore
from .descent import FREQUENT, MAXIMAL, SearchCriteria
from .expansion import Itemsets, Records, expand, measure
from .projection import BasketRows, InvertedIndex, find_holders, gather

# Every set found holds an anchor. A lone item is an anchor that never joins another of its kind.
LONE, ANCHOR, OTHER, UNUSED = range(4)

_COMMON = 8  # items in an eighth of the baskets or more are searched together, from merged rows
_ROUND, _ROOT_TASKS, _TASK_ROWS = 64, 24, 6_000
_CELLS_PER_SET, _WORK_PER_SET = 32, 1_000
_LONG_SEARCH, _REHEARSALS = 5_000_000_000, (512, 128, 32, 8)


@dataclass(frozen=True)
class FrequentItems:
    """The frequent items, coded in the order of their labels, and the baskets cut down to them.

    In `rows` an item goes by its rank in the search: the `anchors` first, then the rarest first.
    """

    labels: NDArray[Any]
    counts: NDArray[np.int64]
    source_codes: NDArray[np.intp]
    code_of_rank: NDArray[np.intp]
    rows: BasketRows
    anchors: int
    lone: int


class SearchTask(NamedTuple):
    """The arguments of `explore`."""

    table: BasketRows
    holders: InvertedIndex
    items: int
    prefix: NDArray[np.int32]
    candidates: NDArray[np.int32]
    branches: int


@singledispatch
def frequent_items(coded: Any, min_count: int, roles: Any = ANCHOR) -> FrequentItems:
    """Keep the items that are frequent and that have a role, given for all or for each."""
    roles = np.broadcast_to(roles, len(coded.labels))
    kept = np.flatnonzero((coded.counts >= min_count) & (roles != UNUSED))
    kept = kept[_label_order(coded.labels[kept])]
    counts = coded.counts[kept]
    code_of_rank = np.lexsort((counts, roles[kept]))
    rank = np.full(len(coded.labels), -1)
    rank[kept[code_of_rank]] = np.arange(len(kept))
    ranked = recode(coded.starts, coded.codes, kept, rank)
    rows = BasketRows(ranked.starts, ranked.codes, np.ones(coded.size, np.uint32))
    lone, anchors = (int((roles[kept] <= role).sum()) for role in (LONE, ANCHOR))
    return FrequentItems(coded.labels[kept], counts, kept, code_of_rank, rows, anchors, lone)


@singledispatch
def search(
    frequent: FrequentItems, goal: SearchCriteria, limit: int, roots: range | None = None
) -> Itemsets:
    """Find the itemsets that meet `goal`, or raise as soon as there must be more than `limit`.

    With `roots`, find only those whose first item has one of these ranks.
    """
    parts, rehearsed = [], goal.kind == MAXIMAL
    for records, work in _run_tasks(frequent, goal, limit, roots):
        parts.append(records)
        if work > _LONG_SEARCH and not rehearsed:
            _rehearse(frequent, goal, limit)
            rehearsed = True
    return expand(parts, frequent.code_of_rank, goal.max_length)


def _run_tasks(
    frequent: FrequentItems, goal: SearchCriteria, limit: int, roots: range | None = None
) -> Iterator[tuple[Records, int]]:
    """Yield each task's records and the work done so far, while the limit holds."""

    def run(task: SearchTask) -> tuple[Records, list[SearchTask], int]:
        found, deferred, work = explore(*task, goal)
        return measure(found, goal.max_length), list(_later_tasks(task, deferred)), work

    tasks = _first_tasks(frequent, goal, roots)
    sets, longest, fruitless, done = 0.0, 0, 0, 0
    with progress("Mining", len(tasks)) as bar:
        while tasks:
            # The newest tasks go first: they are the deepest, and show an explosion soonest.
            batch, tasks = tasks[-_ROUND:], tasks[:-_ROUND]
            for records, later, work in map_blocks(run, batch[::-1]):
                tasks += later
                sets, longest, done = (
                    sets + records.sets,
                    max(longest, records.longest),
                    done + work,
                )
                fruitless += work // _WORK_PER_SET if not records.sets and later else 0
                check_limit(sets, longest, fruitless, goal, limit)
                bar.total += len(later)
                bar.update()
                yield records, done


def _rehearse(frequent: FrequentItems, goal: SearchCriteria, limit: int) -> None:
    """Raise if the first baskets alone pass the limit, which they show at a fraction of the cost.

    A set that reaches the count in some of the baskets does so in all, and if closed stays closed.
    """
    starts, items, weights = frequent.rows
    ranks = np.arange(len(frequent.labels))
    roles = np.select([ranks < frequent.lone, ranks < frequent.anchors], [LONE, ANCHOR], OTHER)
    for fraction in _REHEARSALS:
        own = starts[: len(weights) // fraction + 1]
        few = frequent_items(recode(own, items[: own[-1]], ranks), goal.min_count, roles)
        for _ in _run_tasks(few, goal._replace(lone=few.lone), limit):
            pass


def _label_order(labels: NDArray[Any]) -> Any:
    if labels.dtype != object:
        return np.argsort(labels)
    keys = labels.tolist()
    if set(map(type, keys)) != {str}:
        keys = list(map(repr, keys))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _first_tasks(
    frequent: FrequentItems, goal: SearchCriteria, roots: range | None
) -> list[SearchTask]:
    counts = frequent.counts[frequent.code_of_rank]
    items, baskets = len(counts), len(frequent.rows.weights)
    ranks = np.arange(items, dtype=np.int32)
    first, rare, listed = 0, frequent.anchors, items
    if roots is not None:
        first, rare = roots.start, roots.stop
    elif goal.kind == FREQUENT and frequent.anchors == items and not goal.lone:
        rare = listed = int(np.searchsorted(counts, baskets / _COMMON))
    holders = find_holders(frequent.rows, counts[:listed])
    rows = np.cumsum(counts[first:rare])
    block = rows // max(_TASK_ROWS, int(counts[first:rare].sum()) // _ROOT_TASKS)
    cuts = [*(first + np.flatnonzero(np.diff(block, prepend=-1))).tolist(), rare]
    tasks = [
        SearchTask(frequent.rows, holders, items, ranks[:0], ranks[start:], stop - start)
        for start, stop in pairwise(cuts)
    ]
    if listed < items:
        local = np.maximum(ranks - rare + 1, 0).astype(np.uint32)
        common = gather(frequent.rows, np.arange(baskets, dtype=np.uint32), local, items - rare, 1)
        np.add(common.items, rare, out=common.items)
        tasks.append(
            SearchTask(common, find_holders(common, counts[:0]), items, ranks[:0], ranks[rare:], 0)
        )
    return tasks


def _later_tasks(task: SearchTask, stream: NDArray[np.int32]) -> Iterator[SearchTask]:
    while len(stream):
        branches, prefix, candidates = stream[:3].tolist()
        body, stream = stream[3 : 3 + prefix + candidates], stream[3 + prefix + candidates :]
        yield task._replace(prefix=body[:prefix], candidates=body[prefix:], branches=branches)


def check_limit(
    sets: float, longest: int, fruitless: int, goal: SearchCriteria, limit: int
) -> None:
    """Raise if the search has passed the limit, or is sure to."""
    frequent = goal.kind == FREQUENT
    # Every subset of a frequent set is frequent, and at least half of them hold an anchor.
    implied = frequent and longest - 1 > math.log2(limit)
    if sets > limit or implied:
        problem = f"finds more than the limit of {limit:,} itemsets"
    elif sets * longest > _CELLS_PER_SET * limit:
        problem = f"finds {sets:,.0f} itemsets of up to {longest:,} items, too many to hold"
    elif not frequent and fruitless > limit:
        problem = f"has to try more than the limit of {limit:,} itemsets"
    else:
        return
    raise LimitError(
        f"At a count of {goal.min_count:,} the search {problem}. Raise min_support or min_count, "
        f"or set a lower max_length{', or ask itemsets for closed ones' * frequent}. "
        "If memory allows, raise limit."
    )
