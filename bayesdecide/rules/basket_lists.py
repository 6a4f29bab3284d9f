"""Baskets from Python lists of items."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..core.blocks import map_blocks, row_blocks
from ..core.errors import listing
from ..core.labels import label_array
from .basket_codes import CodedBaskets, Tokens, merge, recode, starts_of, tokenize
from .list_bytes import joined_lines

_UNIT = 0x1F
_BLOCK_ENTRIES = 60_000
_SIZED = {list, tuple, set, frozenset, np.ndarray}


def encode_lists(data: Iterable[Any]) -> CodedBaskets:
    """Number the items of each basket. None, NaN and blank text are gaps, not items."""
    rows = data if isinstance(data, list) else list(data)
    if (kinds := set(map(type, rows))) != {list}:
        rows = [*map(list, rows)] if kinds <= _SIZED else [*map(_as_basket, rows, count())]
    sample = rows[:: len(rows) // 100 + 1]
    size = _BLOCK_ENTRIES * len(sample) // (sum(map(len, sample)) + len(sample) + 1)
    blocks = []
    for tokens in map_blocks(lambda block: _text_tokens(rows[block]), row_blocks(len(rows), size)):
        if tokens is None:
            return _encode_objects(rows)
        blocks.append(tokens)
    return merge(blocks, lambda words: [word if word.strip() else None for word in words])


def are_gaps(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark None, NaN and blank text."""
    gaps = pd.isna(values)
    if values.dtype.kind in "OU":
        gaps[~gaps] = [isinstance(value, str) and not value.strip() for value in values[~gaps]]
    return gaps


def number_items(values: Any) -> tuple[NDArray[np.intp], NDArray[Any], NDArray[np.intp]]:
    """Return what `recode` takes for a column of items: codes, labels and a renumbering."""
    try:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
    except TypeError as error:
        raise ValueError(
            f"An item is not a plain label ({error}). A basket is a flat list of text or numbers."
        ) from None
    real = ~are_gaps(distinct)
    labels = label_array(distinct[real])
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)  # ids that a gap turned into floats
    return codes, labels, np.where(real, np.cumsum(real) - 1, -1)


def _as_basket(row: Any, at: int) -> list[Any]:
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


def _text_tokens(rows: list[Any]) -> Tokens | None:
    """Hash text items as bytes: joining them costs far less than looking each one up."""
    if (joined := joined_lines(rows, _UNIT)) is None:
        return None
    text, words = joined
    tokens = tokenize(text.data, _UNIT)
    return tokens if len(tokens.codes) == words else None  # or an item held a separator


def _encode_objects(rows: Sequence[Any]) -> CodedBaskets:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    starts = starts_of(lengths)
    # A spare gap keeps pandas from hashing text as UTF-8, which confuses lone surrogates.
    items = np.fromiter(chain(chain.from_iterable(rows), [None]), object, starts[-1] + 1)
    return without_marks(recode(starts, *number_items(items)), lengths)


def without_marks(coded: CodedBaskets, lengths: NDArray[Any]) -> CodedBaskets:
    """Return the baskets, unless the lists of these `lengths` were the rows of a matrix."""
    # Rows of one length that must repeat their items are not lists of the items 0 and 1.
    marks = len(coded.labels) == 2 and set(coded.labels.tolist()) == {0, 1}
    matrix = marks and len(lengths) > 3 and lengths.min() == lengths.max() > 2
    if coded.labels.dtype == bool or matrix:
        raise ValueError(
            f"The baskets hold only {listing(coded.labels)}. If they are the rows of a one-hot "
            "matrix, pass it as a NumPy array or a data frame."
        )
    if 4 * len(coded.codes) < 3 * lengths.sum() and _are_amounts(coded, lengths):
        raise ValueError(
            "The rows are equally long and repeat the number 0, so they seem to hold quantities "
            "and not items. Pass numpy.array(rows) > 0; or, if 0 is padding, remove it."
        )
    return coded


def _are_amounts(coded: CodedBaskets, lengths: NDArray[Any]) -> bool:
    if coded.labels.dtype.kind not in "iufO" or len(lengths) <= 3:
        return False
    zeros = coded.counts[coded.labels == 0].sum()
    return bool(lengths.min() == lengths.max() > 2 and 2 * zeros > len(lengths))
