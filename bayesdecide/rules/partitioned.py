"""Mining baskets that lie in Dask partitions, exactly and whatever the partitioning.

One pass counts the items. They are then split into groups by rank, and each group is searched by
the usual kernels on just the baskets that hold one of its items, as in parallel FP-growth (Li et
al. 2008). Every itemset belongs to the group of its first item, and all its baskets are there, so
every count is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched, chain, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import progress
from ..core.partitions import compute, delayed, persist, shared
from ..kernels.compiling import kernel
from .aliases import Int32s, ItemCodes, Labels, Positions, UInt32s
from .basket_codes import CodedBaskets, join, shared_labels
from .basket_sizes import SizeCounts, add_counts, count_by_size, count_part_by_size
from .counting import count_sets
from .descent import FREQUENT, SearchCriteria
from .expansion import Itemsets
from .projection import BasketRows
from .search import ANCHOR, FrequentItems, check_limit, frequent_items, search

if TYPE_CHECKING:
    from dask.delayed import Delayed

GROUP_ENTRIES = 2**23  # what one search holds; it grows once there would be over _MAX_GROUPS
_MAX_GROUPS = 128
_WAVE = 8  # groups in flight, a bit of a byte each; between waves the limit is checked


@dataclass(frozen=True)
class PartitionedBaskets:
    """Baskets as delayed `CodedBaskets`, with each part's size and the items' total counts."""

    parts: list["Delayed"]
    sizes: list[int]
    entries: list[int]
    labels: Labels
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, parts: Sequence["Delayed"]) -> Self:
        """Count the items, and bring the parts under one vocabulary."""
        parts = persist(parts)
        summaries = compute(
            [delayed(attrgetter("labels", "counts", "size"), part) for part in parts]
        )
        labels, renumbers = shared_labels([labels for labels, _, _ in summaries])
        counts = np.zeros(len(labels), np.int64)
        for renumber, (_, values, _) in zip(renumbers, summaries, strict=True):
            np.add.at(counts, renumber, values)
        sizes, entries = np.array([(size, values.sum()) for _, values, size in summaries]).T
        # Each group of items takes a task on each part, so small parts are joined.
        runs = _runs(entries, GROUP_ENTRIES / 2)
        recoded = [
            delayed(partial(_renumbered, len(labels), renumbers[run]), *parts[run]) for run in runs
        ]
        sizes, entries = ([int(values[run].sum()) for run in runs] for values in (sizes, entries))
        return cls(persist(recoded), sizes, entries, labels, counts)

    @property
    def size(self) -> int:
        """The number of baskets."""
        return sum(self.sizes)

    def load(self) -> CodedBaskets:
        """Return all the baskets in memory."""
        return join(compute(self.parts), self.labels)


@dataclass(frozen=True)
class _PartitionedItems(FrequentItems):
    """The ranking of all the baskets' items. Its own `rows` are empty."""

    partitioned: PartitionedBaskets

    def ranking(self) -> "Delayed":
        """Return the ranking alone, without labels or baskets, to be sent to each worker once."""
        fields = {name: value for name, value in vars(self).items() if name != "partitioned"}
        return shared(replace(FrequentItems(**fields), labels=np.arange(len(self.labels))))


@frequent_items.register
def _frequent_items(
    coded: PartitionedBaskets, min_count: int, roles: Positions | int = ANCHOR
) -> FrequentItems:
    if sum(coded.entries) <= GROUP_ENTRIES:
        return frequent_items(coded.load(), min_count, roles)
    no_rows = CodedBaskets(
        np.zeros(1, np.uint32), np.zeros(0, np.uint32), coded.counts, coded.labels
    )
    return _PartitionedItems(**vars(frequent_items(no_rows, min_count, roles)), partitioned=coded)


@search.register
def _search(frequent: _PartitionedItems, criteria: SearchCriteria, limit: int) -> Itemsets:
    ranking, groups = frequent.ranking(), _groups(frequent)
    found: list[Itemsets] = []
    with progress("Mining", len(groups)) as bar:
        for wave in batched(groups, _WAVE):
            searches, parts = [], frequent.partitioned.parts
            marks = [delayed(partial(_mark, wave), ranking, part) for part in parts]
            for bit, roots in enumerate(wave):
                # Earlier items matter only as proof that a set is not closed or maximal.
                select = partial(_project, bit, roots.start if criteria.kind == FREQUENT else 0)
                pieces = [
                    delayed(select, ranking, *pair) for pair in zip(parts, marks, strict=True)
                ]
                searches.append(
                    delayed(partial(_search_group, roots, criteria, limit), ranking, *pieces)
                )
            found += compute(searches)
            widest = max(sets.codes.shape[1] for sets in found)
            check_limit(sum(len(sets.counts) for sets in found), widest, 0, criteria, limit)
            bar.update(len(wave))
    codes = [
        np.pad(sets.codes, ((0, 0), (0, widest - sets.codes.shape[1])), constant_values=-1)
        for sets in found
    ]
    _, lengths, counts = zip(*found, strict=True)
    return Itemsets(*map(np.concatenate, (codes, lengths, counts)))


@count_sets.register
def _count_sets(frequent: _PartitionedItems, codes: ItemCodes) -> NDArray[np.int64]:
    ranking, wanted = frequent.ranking(), shared(codes)
    total = np.zeros(len(codes), np.int64)
    for parts in batched(frequent.partitioned.parts, _WAVE):
        total += sum(compute([delayed(_count_part, ranking, wanted, part) for part in parts]))
    return total


@count_by_size.register
def _count_by_size(coded: PartitionedBaskets, items: NDArray[np.intp]) -> SizeCounts:
    count, wanted = partial(count_part_by_size, labels=len(coded.labels)), shared(items)
    waves = (
        compute([delayed(count, part, wanted) for part in parts])
        for parts in batched(coded.parts, _WAVE)
    )
    return reduce(add_counts, chain.from_iterable(waves))


def _groups(frequent: _PartitionedItems) -> list[range]:
    """Split the anchors' ranks so that each group's baskets hold about as many entries."""
    length = frequent.counts.sum() / frequent.partitioned.size + 1
    entries = frequent.counts[frequent.code_of_rank[: frequent.anchors]] * length
    runs = _runs(entries, max(GROUP_ENTRIES, entries.sum() / _MAX_GROUPS))
    return [range(run.start, run.stop) for run in runs]


def _runs(sizes: NDArray[np.number], size: float) -> list[slice]:
    """Split the positions into runs whose `sizes` add up to about `size`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // size, prepend=-1)).tolist() or [0]
    return [slice(*pair) for pair in pairwise([*cuts, len(sizes)])]


def _unlabelled(starts: UInt32s, codes: UInt32s) -> CodedBaskets:
    """Hold baskets whose labels and counts are kept elsewhere."""
    return CodedBaskets(starts, codes, np.empty(0, np.int64), np.empty(0))


def _renumbered(
    items: int, renumbers: list[NDArray[np.intp]], *parts: CodedBaskets
) -> CodedBaskets:
    pairs = zip(renumbers, parts, strict=True)
    renumbered = [
        _unlabelled(part.starts, new.astype(np.uint32)[part.codes]) for new, part in pairs
    ]
    whole = join(renumbered, np.arange(items))
    return _unlabelled(whole.starts, whole.codes)


def _ranks(ranking: FrequentItems, min_rank: int) -> NDArray[np.int32]:
    """Return each code's rank, or -1 below `min_rank`. The last entry serves all later codes."""
    rank = np.full(ranking.source_codes.max(initial=0) + 2, -1, np.int32)
    rank[ranking.source_codes[ranking.code_of_rank[min_rank:]]] = np.arange(
        min_rank, len(ranking.labels)
    )
    return rank


def _mark(groups: Sequence[range], ranking: FrequentItems, part: CodedBaskets) -> NDArray[np.uint8]:
    """Return for each basket a bit for each group of which it holds an item."""
    rank = _ranks(ranking, 0)
    bits = sum(((rank >= g.start) & (rank < g.stop)) << bit for bit, g in enumerate(groups))
    return _row_bits(part.starts, part.codes, np.asarray(bits, np.uint8))


def _project(
    bit: int, min_rank: int, ranking: FrequentItems, part: CodedBaskets, marks: NDArray[np.uint8]
) -> CodedBaskets:
    """Return the baskets that are marked with this `bit`, as ranks from `min_rank` up."""
    chosen = np.flatnonzero((marks & (1 << bit)).astype(bool))
    return _unlabelled(*_ranked_rows(part.starts, part.codes, chosen, _ranks(ranking, min_rank)))


def _with_rows(ranking: FrequentItems, pieces: Sequence[CodedBaskets]) -> FrequentItems:
    ranked = join(pieces, ranking.labels)
    counts = np.empty_like(ranked.counts)
    counts[ranking.code_of_rank] = ranked.counts
    rows = BasketRows(ranked.starts, ranked.codes, np.ones(ranked.size, np.uint32))
    return replace(ranking, counts=counts, rows=rows)


def _search_group(
    roots: range,
    criteria: SearchCriteria,
    limit: int,
    ranking: FrequentItems,
    *pieces: CodedBaskets,
) -> Itemsets:
    return search(_with_rows(ranking, pieces), criteria, limit, roots)


def _count_part(ranking: FrequentItems, codes: ItemCodes, part: CodedBaskets) -> NDArray[np.int64]:
    ranked = _project(0, 0, ranking, part, np.ones(part.size, np.uint8))
    return count_sets(_with_rows(ranking, [ranked]), codes)


@kernel
def _row_bits(starts: UInt32s, codes: UInt32s, bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    marks, last = np.empty(len(starts) - 1, np.uint8), np.uint32(len(bits) - 1)
    for row in range(len(marks)):
        mark = 0
        for entry in range(starts[row], starts[row + 1]):
            mark |= bits[min(codes[entry], last)]
        marks[row] = mark
    return marks


@kernel
def _ranked_rows(
    starts: UInt32s, codes: UInt32s, chosen: Positions, rank: Int32s
) -> tuple[UInt32s, UInt32s]:
    """Copy the `chosen` rows with each item as its rank, or dropped where that is -1."""
    room = 0
    for row in chosen:
        room += int(np.int64(starts[row + 1] - starts[row]))
    new_starts, new_codes = np.zeros(len(chosen) + 1, np.uint32), np.empty(room, np.uint32)
    end, last = 0, np.uint32(len(rank) - 1)
    for at, row in enumerate(chosen):
        for entry in range(starts[row], starts[row + 1]):
            item = rank[min(codes[entry], last)]
            new_codes[np.uint64(end)] = item
            end += item >= 0
        new_starts[at + 1] = end
    return new_starts, new_codes[:end].copy()  # a view would keep its buffer alive, unseen by Dask
