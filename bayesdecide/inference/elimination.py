"""The order in which to factor a sparse precision matrix, so that NumPy can do it in a few steps.

The effects of one grouping have no precision entries between them, so they are eliminated together,
in one round. Nested groups and varying slopes take further rounds. What is left is one dense block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from .design import Matrix, fastest_form

type Indices = NDArray[np.intp]

_LEAST_PIVOTS = 12  # with fewer, a round costs more in Python than it saves
_PAIRS_A_BLOCK = 2**11
_DENSE_SPEED = 30  # products by BLAS in the time of one pair
_MOST_PAIRS = 2 * 10**7


class _Update(NamedTuple):
    """Subtract sums of products of two entries of the factor from some later entries."""

    left: Indices
    right: Indices
    sums: Matrix
    targets: Indices

    @property
    def cost(self) -> float:
        return len(self.left)

    def amounts(self, entries: Floats) -> Floats:
        """Return what to subtract at the targets, from (entry, matrix)."""
        products = entries.take(self.left, axis=0)
        products *= entries.take(self.right, axis=0)
        return self.sums @ products


class _DenseUpdate(NamedTuple):
    """The same by one matrix product, where most pivots have most neighbours: crossed groups."""

    shape: tuple[int, int]  # neighbours and pivots
    places: Indices  # of the entries in that shape
    products: Indices  # the places in its square that belong to the targets
    targets: Indices

    @property
    def cost(self) -> float:
        return _dense_cost(*self.shape)

    def amounts(self, entries: Floats) -> Floats:
        """Return what to subtract at the targets, from (entry, matrix)."""
        block = np.zeros((entries.shape[1], *self.shape))
        block.reshape(len(block), -1)[:, self.places] = entries.T
        return (block @ block.mT).reshape(len(block), -1).T[self.products]


class _EliminationRound(NamedTuple):
    """The factor's columns at `pivots`. `diagonal` and `entries` are where they are stored."""

    pivots: slice
    diagonal: slice
    entries: slice
    rows: Indices
    columns: Indices  # counted from the first pivot
    by_row: Matrix  # sums the entries of each later row
    by_column: Matrix
    updates: Sequence[_Update | _DenseUpdate]


class SparsityPattern:
    """The order of elimination for a symmetric pattern, and the slot that stores each entry.

    `preference` is an order in which to try the pivots, besides that of their degrees. A pivot's
    neighbours may be up to a share `fullest` of the variables that are left.
    """

    def __init__(self, graph: sparse.csr_array, preference: Indices, fullest: float) -> None:
        self.size = graph.shape[0]
        steps, left = _eliminate(graph, preference, fullest)
        self.order = np.concatenate([*(pivots for pivots, _, _ in steps), left])
        self.place = np.argsort(self.order)
        self.dense_size = len(left)
        self._first_dense = self.size - len(left)
        keys = [
            np.sort(self._key(self.place[np.r_[pivots, rows]], self.place[np.r_[pivots, columns]]))
            for pivots, rows, columns in steps
        ]
        self._keys = np.concatenate([np.zeros(0, np.intp), *keys])
        # A round's diagonal comes first, so that it and the other entries are each one slice.
        self._slots = np.concatenate([np.zeros(0, np.intp), *self._layout(keys)])
        self.sparse_slots = len(self._keys)
        self.slots = len(self._keys) + len(left) * (len(left) + 1) // 2
        self.rounds = self._rounds(keys)

    def slot(self, one: Indices, other: Indices) -> Indices:
        """Return where the entries of these variables are stored, or -1 outside the pattern."""
        one, other = self.place[one], self.place[other]
        return self._slot(np.maximum(one, other), np.minimum(one, other))

    @property
    def batch(self) -> int:
        """How many matrices to factor at once: enough to amortise Python, few enough to cache."""
        return int(np.clip(2**18 // self.slots // 16, 1, 32)) * 16 if self.slots < 2**21 else 4

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one factor takes."""
        pairs = sum(update.cost for step in self.rounds for update in step.updates)
        return 2 * pairs + 6 * self.slots + self.dense_size**3 / 150

    def _key(self, rows: Indices, columns: Indices) -> Indices:
        return columns * self.size + rows

    def _slot(self, rows: Indices, columns: Indices) -> Indices:
        row, column = rows - self._first_dense, columns - self._first_dense
        slots = len(self._keys) + row + column * (2 * self.dense_size - column - 1) // 2
        keys = self._key(rows[column < 0], columns[column < 0])
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        slots[column < 0] = np.where(self._keys[found] == keys, self._slots[found], -1)
        return slots

    def _layout(self, keys: Sequence[Indices]) -> list[Indices]:
        slots, start = [], 0
        for some in keys:
            columns, rows = np.divmod(some, self.size)
            slots.append(start + np.argsort(np.argsort(rows != columns, kind="stable")))
            start += len(some)
        return slots

    def _rounds(self, keys: Sequence[Indices]) -> list[_EliminationRound]:
        rounds, start, first = [], 0, 0
        for some in keys:
            columns, rows = np.divmod(some, self.size)
            count = int(np.sum(rows == columns))
            rows, columns = rows[rows != columns], columns[rows != columns] - first
            stop = first + count
            rounds.append(
                _EliminationRound(
                    slice(first, stop),
                    slice(start, start + count),
                    slice(start + count, start + len(some)),
                    rows,
                    columns,
                    summing(rows - stop, self.size - stop),
                    summing(columns, count),
                    self._updates(rows, columns),
                )
            )
            start, first = start + len(some), stop
        return rounds

    def _updates(self, rows: Indices, columns: Indices) -> Sequence[_Update | _DenseUpdate]:
        """Pair each entry with itself and those above it in its column."""
        firsts = np.searchsorted(columns, columns)
        counts = np.arange(len(rows)) - firsts + 1
        neighbours, which = np.unique(rows, return_inverse=True)
        shape = len(neighbours), int(columns.max(initial=0)) + 1
        if _dense_cost(*shape) < counts.sum():
            lower, upper = np.tril_indices(shape[0])
            slots = self._slot(neighbours[lower], neighbours[upper])
            products, stored = lower * shape[0] + upper, slots >= 0
            return [
                _DenseUpdate(shape, which * shape[1] + columns, products[stored], slots[stored])
            ]
        left = np.repeat(np.arange(len(rows)), counts)
        right = np.arange(len(left)) - np.repeat(np.cumsum(counts) - counts - firsts, counts)
        slots = self._slot(rows[left], rows[right])
        order, updates = np.argsort(slots, kind="stable"), []
        for block in row_blocks(len(order), _PAIRS_A_BLOCK):
            pairs = order[block]
            targets, which = np.unique(slots[pairs], return_inverse=True)
            updates.append(
                _Update(left[pairs], right[pairs], summing(which, len(targets)), targets)
            )
        return updates


def _dense_cost(neighbours: int, pivots: int) -> float:
    """Return the time of a `_DenseUpdate`, counted in the pairs of an `_Update`."""
    return neighbours * pivots * (2 + neighbours / _DENSE_SPEED) + neighbours**2


def summing(targets: Indices, count: int) -> Matrix:
    """Return the matrix that adds each row of an array to one of `count` targets."""
    starts = np.r_[0, np.cumsum(np.bincount(targets, minlength=count))]
    arrays = np.ones(len(targets)), np.argsort(targets, kind="stable"), starts
    return fastest_form(sparse.csr_array(arrays, shape=(count, len(targets))))


def _eliminate(
    graph: sparse.csr_array, preference: Indices, fullest: float
) -> tuple[list[tuple[Indices, Indices, Indices]], Indices]:
    """Return each round's pivots with the rows and columns of their entries, and those left."""
    left = preference
    rounds: list[tuple[Indices, Indices, Indices]] = []
    graph = (graph + graph.T).astype(bool)[left][:, left]
    while True:
        chosen = _independent_set(graph, fullest * len(left) + 1)
        across = graph[chosen][:, ~chosen]
        pairs = np.sum(np.diff(across.indptr).astype(float) ** 2) / 2
        if chosen.sum() < max(_LEAST_PIVOTS, len(left) / 20) or pairs > _MOST_PAIRS:
            return rounds, left
        entries = across.tocoo()
        rounds.append((left[chosen], left[~chosen][entries.col], left[chosen][entries.row]))
        graph, left = (graph[~chosen][:, ~chosen] + across.T @ across).tocsr(), left[~chosen]


def _independent_set(graph: sparse.csr_array, most_neighbours: float) -> NDArray[np.bool_]:
    """Greedily choose variables of which no two are neighbours. The last is never chosen."""
    degrees = np.diff(graph.indptr)
    candidates = np.flatnonzero(degrees[:-1] <= most_neighbours)
    sets = []
    for order in (candidates, candidates[np.argsort(degrees[candidates], kind="stable")]):
        chosen, touched = np.zeros((2, len(degrees)), bool)
        for at in order.tolist():
            if not touched[at]:
                chosen[at] = True
                touched[graph.indices[graph.indptr[at] : graph.indptr[at + 1]]] = True
        sets.append(chosen)
    return max(sets, key=np.count_nonzero)
