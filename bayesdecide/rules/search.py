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
from .aliases import Labels, Positions
from .basket_codes import recode
from .branching import explore
from .descent import FREQUENT, MAXIMAL, SearchCriteria
from .expansion import Itemsets, Records, count_records, expand
from .projection import BasketRows, InvertedIndex, invert, project

# The roles of items. Only sets that hold an anchor are searched for, which prunes the search for
# rules with given sides. Exclusive items are anchors of which a set holds at most one.
EXCLUSIVE, ANCHOR, OTHER, UNUSED = range(4)

_COMMON = 8  # items in an eighth of the baskets or more are searched together, from merged rows
_ROUND, _ROOT_TASKS, _TASK_ROWS = 64, 24, 6_000
_CELLS_PER_SET, _WORK_PER_SET = 32, 1_000
_LONG_SEARCH, _SUBSAMPLE_DIVISORS = 5_000_000_000, (512, 128, 32, 8)


@dataclass(frozen=True)
class FrequentItems:
    """The frequent items, coded in the order of their labels, and the baskets cut down to them.

    In `rows` an item goes by its rank in the search: the `anchors` first, then the rarest first.
    `source_codes` are the items' codes in the baskets; `anchors` and `exclusive` are counts.
    """

    labels: Labels
    counts: NDArray[np.int64]
    source_codes: NDArray[np.intp]
    code_of_rank: NDArray[np.intp]
    rows: BasketRows
    anchors: int
    exclusive: int


class SearchTask(NamedTuple):
    """The arguments of `explore`."""

    table: BasketRows
    inverted: InvertedIndex
    items: int
    prefix: NDArray[np.int32]
    candidates: NDArray[np.int32]
    branches: int


@singledispatch
def frequent_items(coded: Any, min_count: int, roles: Positions | int = ANCHOR) -> FrequentItems:
    """Keep the items that are frequent and that have a role, given for all or for each.

    This takes `CodedBaskets`. The module `partitioned` registers versions of it and of `search`.
    """
    roles = np.broadcast_to(roles, len(coded.labels))
    kept = np.flatnonzero((coded.counts >= min_count) & (roles != UNUSED))
    kept = kept[_label_order(coded.labels[kept])]
    counts = coded.counts[kept]
    code_of_rank = np.lexsort((counts, roles[kept]))
    rank = np.full(len(coded.labels), -1)
    rank[kept[code_of_rank]] = np.arange(len(kept))
    ranked = recode(coded.starts, coded.codes, kept, rank)
    rows = BasketRows(ranked.starts, ranked.codes, np.ones(coded.size, np.uint32))
    exclusive, anchors = (int((roles[kept] <= role).sum()) for role in (EXCLUSIVE, ANCHOR))
    return FrequentItems(coded.labels[kept], counts, kept, code_of_rank, rows, anchors, exclusive)


@singledispatch
def search(
    frequent: FrequentItems, criteria: SearchCriteria, limit: int, roots: range | None = None
) -> Itemsets:
    """Find the itemsets that meet `criteria`, or raise as soon as there must be more than `limit`.

    With `roots`, find only those whose first item has one of these ranks.
    """
    parts, checked = [], criteria.kind == MAXIMAL
    for records, work in _run_tasks(frequent, criteria, limit, roots):
        parts.append(records)
        if work > _LONG_SEARCH and not checked:
            _check_limit_on_subsamples(frequent, criteria, limit)
            checked = True
    return expand(parts, frequent.code_of_rank, criteria.max_length)


def _run_tasks(
    frequent: FrequentItems, criteria: SearchCriteria, limit: int, roots: range | None = None
) -> Iterator[tuple[Records, int]]:
    """Yield each task's records and the work done so far, while the limit holds."""

    def run(task: SearchTask) -> tuple[Records, list[SearchTask], int]:
        found, deferred, work = explore(*task, criteria)
        return (
            count_records(found, criteria.max_length),
            list(_deferred_tasks(task, deferred)),
            work,
        )

    tasks = _first_tasks(frequent, criteria, roots)
    sets, longest, tried, done = 0.0, 0, 0, 0
    with progress("Mining", len(tasks)) as bar:
        while tasks:
            # The newest tasks go first: they are the deepest, and show an explosion soonest.
            batch, tasks = tasks[-_ROUND:], tasks[:-_ROUND]
            for records, later, work in map_blocks(run, batch[::-1]):
                tasks += later
                sets += records.sets
                longest = max(longest, records.longest)
                done += work
                if later and not records.sets:  # closed or maximal sets can take long to appear
                    tried += work // _WORK_PER_SET
                check_limit(sets, longest, tried, criteria, limit)
                bar.total += len(later)
                bar.update()
                yield records, done


def _check_limit_on_subsamples(
    frequent: FrequentItems, criteria: SearchCriteria, limit: int
) -> None:
    """Raise if the first baskets alone pass the limit, which they show at a fraction of the cost.

    A set that reaches the count in some of the baskets does so in all, and if closed stays closed.
    """
    starts, items, weights = frequent.rows
    ranks = np.arange(len(frequent.labels))
    roles = np.select(
        [ranks < frequent.exclusive, ranks < frequent.anchors], [EXCLUSIVE, ANCHOR], OTHER
    )
    for fraction in _SUBSAMPLE_DIVISORS:
        own = starts[: len(weights) // fraction + 1]
        few = frequent_items(recode(own, items[: own[-1]], ranks), criteria.min_count, roles)
        for _ in _run_tasks(few, criteria._replace(exclusive=few.exclusive), limit):
            pass


def _label_order(labels: Labels) -> Positions | list[int]:
    if labels.dtype != object:
        return np.argsort(labels)
    keys = labels.tolist()
    if set(map(type, keys)) != {str}:
        keys = list(map(repr, keys))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _first_tasks(
    frequent: FrequentItems, criteria: SearchCriteria, roots: range | None
) -> list[SearchTask]:
    """Split the rare items into tasks of similar size, and give the common ones one task."""
    counts = frequent.counts[frequent.code_of_rank]
    items, baskets = len(counts), len(frequent.rows.weights)
    ranks = np.arange(items, dtype=np.int32)
    first, rare, listed = 0, frequent.anchors, items
    if roots is not None:
        first, rare = roots.start, roots.stop
    elif criteria.kind == FREQUENT and frequent.anchors == items and not criteria.exclusive:
        rare = listed = int(np.searchsorted(counts, baskets / _COMMON))
    inverted = invert(frequent.rows, counts[:listed])
    rows = np.cumsum(counts[first:rare])
    block = rows // max(_TASK_ROWS, int(counts[first:rare].sum()) // _ROOT_TASKS)
    cuts = [*(first + np.flatnonzero(np.diff(block, prepend=-1))).tolist(), rare]
    tasks = [
        SearchTask(frequent.rows, inverted, items, ranks[:0], ranks[start:], stop - start)
        for start, stop in pairwise(cuts)
    ]
    if listed < items:
        local = np.maximum(ranks - rare + 1, 0).astype(np.uint32)
        common = project(frequent.rows, np.arange(baskets, dtype=np.uint32), local, items - rare, 1)
        np.add(common.items, rare, out=common.items)
        tasks.append(
            SearchTask(common, invert(common, counts[:0]), items, ranks[:0], ranks[rare:], 0)
        )
    return tasks


def _deferred_tasks(task: SearchTask, stream: NDArray[np.int32]) -> Iterator[SearchTask]:
    while len(stream):
        branches, prefix, candidates = stream[:3].tolist()
        body, stream = stream[3 : 3 + prefix + candidates], stream[3 + prefix + candidates :]
        yield task._replace(prefix=body[:prefix], candidates=body[prefix:], branches=branches)


def check_limit(
    sets: float, longest: int, tried: int, criteria: SearchCriteria, limit: int
) -> None:
    """Raise if the search has passed the limit, or is sure to."""
    frequent = criteria.kind == FREQUENT
    # Every subset of a frequent set is frequent, and at least half of them hold an anchor.
    implied = frequent and longest - 1 > math.log2(limit)
    if sets > limit or implied:
        problem = f"finds more than the limit of {limit:,} itemsets"
    elif sets * longest > _CELLS_PER_SET * limit:
        problem = f"finds {sets:,.0f} itemsets of up to {longest:,} items, too many to hold"
    elif not frequent and tried > limit:
        problem = f"has to try more than the limit of {limit:,} itemsets"
    else:
        return
    closed = ", or ask itemsets for closed ones" if frequent else ""
    raise LimitError(
        f"At a count of {criteria.min_count:,} the search {problem}. Raise min_support or "
        f"min_count, or set a lower max_length{closed}. If memory allows, raise limit."
    )
