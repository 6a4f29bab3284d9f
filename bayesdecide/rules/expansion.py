"""Expanding the search's compact records (see `descent`) into one row for each itemset."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.blocks import run_blocks
from ..kernels.compiling import kernel
from .aliases import Int32s, Int64s, ItemCodes, Positions

_BLOCK_ROWS, _MANY_CELLS = 100_000, 1 << 22


class Itemsets(NamedTuple):
    """Itemsets: each row of `codes` holds `lengths` item codes, in any order, and then -1."""

    codes: NDArray[np.signedinteger]
    lengths: NDArray[np.signedinteger]
    counts: NDArray[np.int64]


class Records(NamedTuple):
    """A stream of records, with the number of itemsets that it stands for and the longest."""

    stream: NDArray[np.int32]
    sets: float
    longest: int


def _code_dtype(items: int, cells: int) -> np.dtype[np.signedinteger]:
    """Return a signed type that holds every code, and the number of items too.

    Kernels compile once for each type, so single bytes are kept for results of many `cells`.
    """
    least = np.int8 if cells > _MANY_CELLS else np.int16
    return np.promote_types(np.min_scalar_type(-items - 1), least)


def count_records(stream: NDArray[np.int32], max_length: int) -> Records:
    """Count the itemsets in a stream without writing them."""
    return Records(stream, *_count_records(stream, max_length))


def expand(parts: list[Records], code_of_rank: Positions, max_length: int) -> Itemsets:
    """Write every itemset. `parts` is emptied along the way, to free its memory."""
    total = int(sum(part.sets for part in parts))
    width = max((part.longest for part in parts), default=0)
    dtype = _code_dtype(len(code_of_rank), total * width)
    item_codes = code_of_rank.astype(dtype)
    sets = Itemsets(
        np.empty((total, max(width, 1)), dtype),
        np.empty(total, dtype),
        np.empty(total, np.int64),
    )
    blocks: list[list[tuple[NDArray[np.int32], int]]] = []
    row = 0
    for part in parts:
        if not blocks or row - blocks[-1][0][1] >= _BLOCK_ROWS:
            blocks.append([])
        blocks[-1].append((part.stream, row))
        row += int(part.sets)
    parts.clear()

    def write(block: list[tuple[NDArray[np.int32], int]]) -> None:
        while block:
            _write(*block.pop(), item_codes, max_length, *sets)

    run_blocks(write, blocks)
    return sets


@kernel
def _count_records(stream: Int32s, max_length: int) -> tuple[float, int]:
    """A record with k perfect extensions stands for up to 2**k itemsets."""
    optional_before = np.zeros(len(stream) + 1, np.int32)
    at, sets, longest = 0, 0.0, 0
    while at < len(stream):
        kept, added = stream[at + 1], stream[at + 2]
        for step in range(added):
            optional_before[kept + step + 1] = optional_before[kept + step] + (
                stream[at + 3 + step] < 0
            )
        at += 3 + added
        optional = optional_before[kept + added]
        addable = min(optional, max_length - (kept + added - optional))
        ways = 1.0
        sets += 1
        for taken in range(addable):
            ways = np.rint(ways * (optional - taken) / (taken + 1))
            sets += ways
        longest = max(longest, kept + added - optional + addable)
    return sets, longest


@kernel
def _write(
    stream: Int32s,
    row: int,
    item_codes: ItemCodes,
    max_length: int,
    codes: ItemCodes,
    lengths: ItemCodes,
    counts: Int64s,
) -> None:
    width = codes.shape[1]
    cells = codes.reshape(-1)
    path = np.empty(len(item_codes), np.int32)
    extendable = np.empty(256, np.int64)
    at = 0
    while at < len(stream):
        count, kept, added = stream[at], stream[at + 1], stream[at + 2]
        for step in range(added):
            path[kept + step] = stream[at + 3 + step]
        at += 3 + added
        first, required = row, 0
        for column in range(width):
            cells[np.uint64(row * width + column)] = -1
        for step in range(kept + added):
            if path[step] >= 0:
                cells[np.uint64(row * width + required)] = item_codes[np.uint32(path[step])]
                required += 1
        lengths[row], counts[row] = required, count
        row += 1
        if required == kept + added or required == max_length:
            continue
        if kept + added <= max_length:
            for step in range(kept + added):
                if path[step] < 0:
                    row = _double(
                        cells, lengths, counts, width, first, row, item_codes[~path[step]]
                    )
            continue
        # Under a length limit only the rows that still have room are extended.
        extendable[0], growing = first, 1
        for step in range(kept + added):
            if path[step] >= 0:
                continue
            if 2 * growing > len(extendable):
                extendable = np.concatenate((extendable, extendable))
            for source in extendable[:growing]:
                for column in range(width):
                    codes[row, column] = codes[source, column]
                codes[row, lengths[source]] = item_codes[~path[step]]
                lengths[row], counts[row] = lengths[source] + 1, count
                extendable[growing] = row
                growing += lengths[row] < max_length
                row += 1


@kernel(forceinline=True)
def _double(
    cells: ItemCodes,
    lengths: ItemCodes,
    counts: Int64s,
    width: int,
    first: int,
    row: int,
    item: int,
) -> int:
    """Repeat the rows from `first` to `row` with `item` added, and return the next free row."""
    size = row - first
    for cell in range(size * width):
        cells[np.uint64(row * width + cell)] = cells[np.uint64(first * width + cell)]
    count = counts[first]
    for step in range(size):
        length, new = lengths[np.uint64(first + step)], np.uint64(row + step)
        cells[np.uint64((row + step) * width + length)] = item
        lengths[new], counts[new] = length + 1, count
    return row + size
