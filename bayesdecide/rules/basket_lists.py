"""Baskets from Python lists of items."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from numba.core.unsafe.bytes import memcpy_region
from numpy.typing import NDArray

from ..core.blocks import map_blocks, row_blocks
from ..core.errors import listing
from ..core.labels import label_array
from ..kernels.compiling import kernel
from . import cpython
from .aliases import Labels, Positions
from .basket_codes import NEWLINE, CodedBaskets, Tokens, merge, recode, starts_of, tokenize

_SEPARATOR = 0x1F  # ASCII's unit separator, which text seldom holds
_BLOCK_ENTRIES = 60_000
_FIRST_CAPACITY = 1 << 21
_SIZED = {list, tuple, set, frozenset, np.ndarray}


def encode_lists(data: Iterable[Any]) -> CodedBaskets:
    """Number the items of each basket. None, NaN and blank text are missing, not items."""
    rows = data if isinstance(data, list) else list(data)
    kinds = set(map(type, rows))
    if kinds != {list}:
        rows = [*map(list, rows)] if kinds <= _SIZED else [*map(_as_basket, rows, count())]
    sample = rows[:: len(rows) // 100 + 1]
    size = _BLOCK_ENTRIES * len(sample) // (sum(map(len, sample)) + len(sample) + 1)
    blocks = []
    for tokens in map_blocks(lambda block: _text_tokens(rows[block]), row_blocks(len(rows), size)):
        if tokens is None:
            return _encode_objects(rows)
        blocks.append(tokens)
    return merge(blocks, lambda words: [word if word.strip() else None for word in words])


def are_missing(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Mark None, NaN and blank text."""
    missing = pd.isna(values)
    if values.dtype.kind in "OU":
        missing[~missing] = [
            isinstance(value, str) and not value.strip() for value in values[~missing]
        ]
    return missing


def number_items(values: NDArray[np.generic]) -> tuple[Positions, Labels, Positions]:
    """Return what `recode` takes for a column of items: codes, labels and a renumbering."""
    try:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
    except TypeError as error:
        raise ValueError(
            f"An item is not a plain label ({error}). A basket is a flat list of text or numbers."
        ) from None
    real = ~are_missing(distinct)
    labels = label_array(distinct[real])
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)  # ids that a missing value turned into floats
    return codes, labels, np.where(real, np.cumsum(real) - 1, -1)


def _as_basket(row: object, at: int) -> list[object]:
    if isinstance(row, Mapping):
        raise ValueError(
            f"Basket {at} is the mapping {row!r:.60}, not a list of items. If its values matter, "
            "pass pandas.DataFrame(baskets); if only its keys do, pass a list of those."
        )
    if pd.isna(row) is True:
        return []
    if isinstance(row, str | bytes) or not isinstance(row, Iterable):
        raise ValueError(
            f"Basket {at} is {row!r:.60}, not a list of items. Give a list of baskets, such as "
            "[['tea', 'jam'], ['tea']], and split any text into its items first."
        )
    return list(row)


def _text_tokens(rows: list[list[object]]) -> Tokens | None:
    """Hash text items as bytes: joining them costs far less than looking each one up."""
    joined = _joined_lines(rows, _SEPARATOR)
    if joined is None:
        return None
    text, words = joined
    tokens = tokenize(text.data, _SEPARATOR)
    return tokens if len(tokens.codes) == words else None  # or an item held a separator


def _encode_objects(rows: Sequence[list[object]]) -> CodedBaskets:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    starts = starts_of(lengths)
    # An extra None keeps pandas from hashing text as UTF-8, which confuses lone surrogates.
    items = np.fromiter(chain(chain.from_iterable(rows), [None]), object, starts[-1] + 1)
    return unless_matrix_rows(recode(starts, *number_items(items)), lengths)


def unless_matrix_rows(coded: CodedBaskets, lengths: NDArray[np.integer]) -> CodedBaskets:
    """Return the baskets, but raise if the lists of these `lengths` were rows of a matrix."""
    # Rows of one length that must repeat their items are not lists of the items 0 and 1.
    binary = len(coded.labels) == 2 and set(coded.labels.tolist()) == {0, 1}
    matrix = binary and len(lengths) > 3 and lengths.min() == lengths.max() > 2
    if coded.labels.dtype == bool or matrix:
        raise ValueError(
            f"The baskets hold only {listing(coded.labels)}. If they are the rows of a one-hot "
            "matrix, pass it as a NumPy array or a data frame."
        )
    if 4 * len(coded.codes) < 3 * lengths.sum() and _are_quantities(coded, lengths):
        raise ValueError(
            "The rows are equally long and repeat the number 0, so they seem to hold quantities "
            "and not items. Pass numpy.array(rows) > 0; or, if 0 is padding, remove it."
        )
    return coded


def _are_quantities(coded: CodedBaskets, lengths: NDArray[np.integer]) -> bool:
    if coded.labels.dtype.kind not in "iufO" or len(lengths) <= 3:
        return False
    zeros = coded.counts[coded.labels == 0].sum()
    return bool(lengths.min() == lengths.max() > 2 and 2 * zeros > len(lengths))


def _joined_lines(rows: list[list[object]], separator: int) -> tuple[NDArray[np.uint8], int] | None:
    """Return a line of bytes for each list and the number of words, or None if not all is text.

    An empty list gives one blank word. ``str.join`` would take as long as a small search.
    """
    size, capacity = _FIRST_CAPACITY, 0
    while size > capacity:
        capacity = size
        text = np.empty(capacity, np.uint8)
        size, words = _join(id(rows), separator, text)
    return None if size < 0 else (text[:size], words)


@kernel
def _join(rows: int, separator: int, text: NDArray[np.uint8]) -> tuple[int, int]:
    """Fill `text` as far as it goes. Returns the bytes needed, -1 on failure, and the words."""
    length = np.empty(1, np.intp)
    size = words = 0
    gil = cpython.take_gil()
    for line in range(cpython.list_size(rows)):
        row = cpython.list_item(rows, line)
        items = cpython.list_size(row)
        for at in range(items):
            length[0] = -1
            source = cpython.utf8(cpython.list_item(row, at), length.ctypes.data)
            if length[0] < 0:
                items = -1
                break
            if size + length[0] < len(text):
                memcpy_region(text.ctypes.data, size, source, 0, length[0], 1)
                text[size + length[0]] = separator
            size += length[0] + 1
        if items < 0:
            cpython.clear_error()
            size = -1
            break
        size, words = size + (items == 0), words + max(items, 1)
        if size <= len(text):
            text[size - 1] = NEWLINE
    cpython.release_gil(gil)
    return size, words
