"""Baskets as integer codes, and the tokenizer that makes those from the bytes of a file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import ArrayLike, NDArray

from ..core.errors import LimitError
from ..kernels.compiling import kernel
from ..kernels.words import bytes_equal, word_at
from .aliases import Int32s, Int64s, Labels, Positions, UInt32s

MAX_ENTRIES = 2**31 - 1
MAX_LENGTH = 10**6
NEWLINE = 10
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
BROKEN_BASKETS = (
    "These baskets were masked with NaN or lost some entries. Select whole baskets along 'obs', "
    "with isel, sel or where(..., drop=True)."
)


class CodedBaskets(NamedTuple):
    """Baskets in compressed sparse rows, with the number of baskets that hold each item.

    Basket ``b`` holds ``labels[codes[starts[b] : starts[b + 1]]]``, each item once.
    """

    starts: NDArray[np.uint32]
    codes: NDArray[np.uint32]
    counts: NDArray[np.int64]
    labels: Labels

    @property
    def size(self) -> int:
        """The number of baskets."""
        return len(self.starts) - 1


class Tokens(NamedTuple):
    """A block of lines. Line ``i`` ends at ``codes[ends[i]]``; `words` has a line for each code."""

    ends: NDArray[np.uint32]
    codes: NDArray[np.uint32]
    words: bytes


def recode(
    starts: NDArray[np.integer],
    codes: NDArray[np.integer],
    labels: Labels,
    renumber: NDArray[np.integer] | None = None,
) -> CodedBaskets:
    """Build baskets in which each code becomes ``renumber[code]`` and counts once a basket.

    An item whose new code is -1 is dropped.
    """
    _check_size(max(len(codes), len(starts)))
    renumber = np.arange(len(labels)) if renumber is None else renumber
    arrays = (
        np.require(array, dtype, ["C", "W"])
        for array, dtype in ((starts, np.uint32), (codes, np.uint32), (renumber, np.int32))
    )
    starts, codes, counts = _recode(*arrays, len(labels))
    if len(codes) > MAX_LENGTH and (longest := np.diff(starts).max()) > MAX_LENGTH:
        raise LimitError(
            f"One basket holds {longest:,} items, and the limit is {MAX_LENGTH:,}. Check that each "
            "basket has a line or list of its own, and the file's separator."
        )
    return CodedBaskets(starts, codes, counts, labels)


def starts_of(lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return where baskets of these lengths start, and where the last one ends."""
    return np.append(0, np.cumsum(lengths))


def tokenize(text: bytes | memoryview, separator: int) -> Tokens:
    """Split lines, each ending in a newline, at the byte `separator` and number the words."""
    _check_size(len(text))
    raw = np.frombuffer(text, np.uint8)
    # The hash table grows eightfold until it holds all the distinct words.
    for bits in range(min(16, len(raw).bit_length() + 1), 35, 3):
        complete, ends, codes, words = _scan(raw, separator, bits)
        if complete:
            break
    return Tokens(ends, codes, words.tobytes())


def merge(
    blocks: Sequence[Tokens], clean: Callable[[list[str]], Sequence[str | None]]
) -> CodedBaskets:
    """Join blocks under one vocabulary. `clean` sees each word once; None drops the word."""
    shared = tokenize(b"".join(block.words for block in blocks), NEWLINE)
    words = shared.words.decode(errors="surrogatepass").split("\n")[:-1]
    cleaned = clean(words)
    renumber, labels = np.arange(len(words)), np.array(cleaned, dtype=object)
    if cleaned != words:
        renumber, labels = pd.factorize(labels)
    entries = sum(len(block.codes) for block in blocks)
    _check_size(entries)
    codes, starts = np.empty(entries, np.uint32), [np.zeros(1, np.uint32)]
    entry = word = 0
    for block in blocks:
        np.add(block.codes, word, out=codes[entry : entry + len(block.codes)])
        starts.append(block.ends + entry)
        entry += len(block.codes)
        word += block.words.count(NEWLINE)
    return recode(np.concatenate(starts), codes, labels, renumber[shared.codes])


def shared_labels(vocabularies: Sequence[Labels]) -> tuple[Labels, list[Positions]]:
    """Return the union of several vocabularies, and the positions of each one's labels in it."""
    used = [labels for labels in vocabularies if len(labels)] or [vocabularies[0]]
    same_kind = len({labels.dtype.kind for labels in used}) == 1
    joined = np.concatenate(used, dtype=None if same_kind else object)
    places, labels = pd.factorize(joined)
    return labels.astype(joined.dtype), np.split(places, np.cumsum([*map(len, vocabularies)])[:-1])


def join(parts: Sequence[CodedBaskets], labels: Labels | None = None) -> CodedBaskets:
    """Concatenate baskets. Give `labels` if the codes of all the parts already refer to those."""
    codes = [part.codes for part in parts]
    if labels is None:
        labels, places = shared_labels([part.labels for part in parts])
        codes = [
            at.astype(np.uint32)[part_codes] for at, part_codes in zip(places, codes, strict=True)
        ]
    before = np.cumsum([0, *map(len, codes)])
    _check_size(before[-1])
    ends = [part.starts[1:] + np.uint32(at) for part, at in zip(parts, before[:-1], strict=True)]
    counts = np.zeros(len(labels), np.int64)
    for part_codes in codes:
        counts += np.bincount(part_codes, minlength=len(labels))
    starts = np.concatenate([np.zeros(1, np.uint32), *ends])
    return CodedBaskets(starts, np.concatenate(codes), counts, labels)


def select(
    first: NDArray[np.integer], lengths: ArrayLike, codes: ArrayLike, labels: Labels
) -> CodedBaskets:
    """Return the baskets that hold `lengths` codes from the positions `first`."""
    codes, lengths = np.asarray(codes, np.int32).view(np.uint32), np.asarray(lengths)
    inside = ((first >= 0) & (lengths >= 0) & (first + lengths <= len(codes))).all()
    if not inside or (len(codes) and codes.max() >= len(labels)):
        raise ValueError(BROKEN_BASKETS)
    lengths = lengths.astype(np.int64)
    starts = starts_of(lengths)
    if not np.array_equal(starts[:-1], first):
        codes = codes[np.repeat(first - starts[:-1], lengths) + np.arange(starts[-1])]
    return recode(starts, codes, labels)


def _check_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise LimitError(
            f"The baskets hold {entries:,} entries, and the limit is {MAX_ENTRIES:,}. "
            "Mine a sample of the baskets."
        )


@kernel
def _recode(
    starts: UInt32s, codes: UInt32s, renumber: Int32s, items: int
) -> tuple[UInt32s, UInt32s, Int64s]:
    new_starts = np.zeros(len(starts), np.uint32)
    new_codes = np.empty(len(codes) + 1, np.uint32)
    # Dropped items share slot 0, so that the loop has no branch to mispredict.
    counts = np.zeros(items + 1, np.int64)
    last_seen = np.zeros(items + 1, np.uint32)
    kept = 0
    for basket in range(1, len(starts)):
        for entry in range(starts[basket - 1], starts[basket]):
            slot = np.uint32(renumber[codes[entry]] + 1)
            wanted = (slot > 0) & (last_seen[slot] != basket)
            last_seen[slot] = basket
            counts[slot] += wanted
            new_codes[np.uint64(kept)] = slot - 1
            kept += wanted
        new_starts[basket] = kept
    return new_starts, new_codes[:kept], counts[1:]


@kernel
def _scan(
    text: NDArray[np.uint8], separator: int, bits: int
) -> tuple[bool, UInt32s, UInt32s, NDArray[np.uint8]]:
    """Give each distinct word a code, through a hash table of ``2**bits`` slots.

    Returns whether the table stayed under half full, and then the fields of `Tokens`. A word is
    known by its last eight bytes (`tails`), its length, and where it first occurs (`firsts`).
    """
    raw = np.zeros(len(text) + 8 + 64, np.uint8)  # so that wide reads stay inside
    lines = breaks = 0
    for at in range(len(text)):
        raw[at + 8] = text[at]
        lines += text[at] == NEWLINE
        breaks += (text[at] == NEWLINE) | (text[at] == separator)
    ends, codes = np.empty(lines + 1, np.uint32), np.empty(breaks, np.uint32)
    capacity, mask = 1 << (bits - 1), np.uint64((1 << bits) - 1)
    slots = np.zeros(2 * capacity, np.uint32)
    tails, firsts, lengths = (
        np.empty(capacity, np.uint64),
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.uint32),
    )
    known = token = line = 0
    start = 8
    for base in range(8, len(text) + 8, 64):
        separators = bytes_equal(raw, base, separator) | bytes_equal(raw, base, NEWLINE)
        while separators:
            stop = base + int(np.int64(trailing_zeros(separators)))
            separators &= separators - np.uint64(1)
            length = stop - start
            # The last eight bytes are the whole of a short word.
            half_shift = np.uint64(32 - 4 * min(length, 8))
            tail = mixed = word_at(raw, stop - 8) >> half_shift >> half_shift
            for at in range(start, stop - 8, 8):
                mixed = (mixed ^ (mixed >> np.uint64(29))) * _HASH_MULTIPLIER + word_at(raw, at)
            slot = ((mixed ^ (mixed >> np.uint64(29))) * _HASH_MULTIPLIER) >> np.uint64(64 - bits)
            while slots[slot]:
                code = np.uint32(slots[slot] - 1)
                if tails[code] == tail and lengths[code] == length:
                    differ = np.uint64(0)
                    for step in range(0, length - 8, 8):
                        differ |= word_at(raw, firsts[code] + step) ^ word_at(raw, start + step)
                    if not differ:
                        break
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot]:
                if known == capacity:
                    return False, ends, codes, raw
                tails[known], firsts[known], lengths[known] = tail, start, length
                known += 1
                slots[slot] = known
            codes[np.uint64(token)] = slots[slot] - 1
            token += 1
            ends[np.uint64(line)] = token
            line += raw[np.uint64(stop)] == NEWLINE
            start = stop + 1
    return True, ends[:lines], codes, _word_lines(raw, firsts[:known], lengths[:known])


@kernel
def _word_lines(raw: NDArray[np.uint8], firsts: UInt32s, lengths: UInt32s) -> NDArray[np.uint8]:
    """Copy words out, one on each line."""
    words, at = np.full(np.int64(lengths.sum()) + len(lengths), NEWLINE, np.uint8), 0
    for word in range(len(firsts)):
        for step in range(lengths[word]):
            words[at + step] = raw[firsts[word] + step]
        at += lengths[word] + 1
    return words
