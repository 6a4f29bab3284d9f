"""Baskets from tables: long, ragged, or a ``column=value`` item for each cell."""

import re
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.tables import is_numeric, require_columns
from ..io.totals import mentions_total
from .aliases import Labels, Positions
from .basket_codes import CodedBaskets, recode, starts_of
from .basket_lists import are_missing, encode_lists, number_items
from .matrix_items import from_one_hot, is_one_hot
from .quantities import holds_quantities, warn_of_sums
from .settings import whole_number

type Bins = int | Mapping[Any, int | str | Sequence[float]] | None
type Edges = dict[str, list[float]]

_BINS = 4
_DIGIT = re.compile(r"\d")


def basket_columns(basket: Any, item: object, known: Container[Hashable] = ()) -> list[Any]:
    """Return the names of a long table's columns: those that name the basket, then the item's."""
    several = pd.api.types.is_list_like(basket) and not (
        isinstance(basket, tuple) and basket in known
    )
    names = [*(basket if several else [basket]), item]
    named = all(name is not None and isinstance(name, Hashable) for name in names)
    if not named or len(set(names)) < max(len(names), 2):
        raise ValueError(
            f"A long table needs both basket= and item=, but got {basket!r} and {item!r}. item "
            "names one of its columns, and basket another or a list of others."
        )
    return names


def long_columns(table: xr.Dataset, basket: object, item: object, bins: Bins) -> xr.Dataset:
    """Return the `basket_columns` of a table with a row for each item bought."""
    names = basket_columns(basket, item, table.data_vars)
    if bins is not None:
        raise ValueError("A long table takes no bins=. Leave out bins, or basket and item.")
    require_columns(table, names, "as basket and item")
    return table[names]


def from_long(table: xr.Dataset) -> tuple[CodedBaskets, Labels]:
    """Group the result of `long_columns`. Returns the baskets and their labels."""
    *keys, item = table.data_vars
    codes, labels, renumber = number_items(table[item].values)
    sums = _rows_of_sums(table[keys[0]].values, renumber[codes] < 0)
    if len(sums):
        warn_of_sums(table[keys[0]].values[sums])
        return from_long(table.isel(obs=np.delete(np.arange(len(codes)), sums)))
    rows, ids = _number_baskets(table, keys)
    starts = starts_of(np.bincount(rows, minlength=len(ids)))
    return recode(starts, codes[np.argsort(rows, kind="stable")], labels, renumber), ids


def _rows_of_sums(ids: Labels, empty: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Find rows without an item whose basket is called a total, or is a word among numbers."""
    rows = np.flatnonzero(empty)
    if ids.dtype != object or not len(rows):
        return rows[:0]
    numbered = not empty.all() and all(_DIGIT.search(str(x)) for x in pd.unique(ids[~empty]))
    rows = rows[~are_missing(ids[rows])]
    return rows[[mentions_total(x) or (numbered and not _DIGIT.search(str(x))) for x in ids[rows]]]


def _number_baskets(table: xr.Dataset, keys: list[Hashable]) -> tuple[Positions, Labels]:
    """Return each row's basket, and the baskets' labels: tuples, if several columns name them."""
    numbered = [pd.factorize(table[key].values) for key in keys]
    for key, (rows, ids) in zip(keys, numbered, strict=True):
        missing = np.append(are_missing(ids), True)[rows]  # the code -1 takes the last
        if missing.any():
            raise ValueError(
                f"{missing.sum():,} rows have no {key!r}, the first being row "
                f"{plain(table['obs'].values[missing.argmax()])!r}. Drop them, or fill in their "
                "basket."
            )
    if len(keys) == 1:
        return rows, ids
    for own, ids in numbered[:-1]:
        rows = pd.factorize(rows * len(ids) + own)[0]
    _, first = np.unique(rows, return_index=True)
    parts = [pd.Index(ids[own[first]], tupleize_cols=False) for own, ids in numbered]
    return rows, np.fromiter(zip(*parts, strict=True), object, len(first))


def choose_reader(
    table: xr.Dataset, bins: Bins
) -> tuple[Callable[[xr.Dataset], CodedBaskets], Edges | None]:
    """Return the function that reads a table with a row for each basket, and any bins' edges."""
    if not table.data_vars:
        raise ValueError("The table has no columns, so its rows hold no items.")
    if bins is None:
        head = [column.values for column in table.head(obs=100_000).compute().values()]
        if len(head) == 1 and any(map(pd.api.types.is_list_like, head[0][:100])):
            return _from_list_column, None
        if all(is_one_hot(column.values) for column in table.values()) or holds_quantities(table):
            return from_one_hot, None
        if _is_ragged(head):
            return _from_ragged, None
    if isinstance(bins, Mapping):
        require_columns(table, bins, "by bins")
        cuts = {str(name): _named_edges(column, bins.get(name)) for name, column in table.items()}
    else:
        count = _BINS if bins is None else whole_number(bins, "bins")
        cuts = {str(name): _quantile_edges(column, count) for name, column in table.items()}
    edges = {name: found for name, found in cuts.items() if found is not None}
    return partial(_from_cells, edges), edges


def _from_list_column(table: xr.Dataset) -> CodedBaskets:
    (column,) = table.values()
    return encode_lists(column.values)


def _from_ragged(table: xr.Dataset) -> CodedBaskets:
    return encode_lists(np.column_stack([column.values for column in table.values()]).tolist())


def _from_cells(edges: Edges, table: xr.Dataset) -> CodedBaskets:
    codes = np.empty((table.sizes["obs"], len(table.data_vars)), np.uint32)
    labels: list[str | None] = []
    for at, (name, column) in enumerate(table.data_vars.items()):
        cuts = edges.get(str(name))
        if cuts is None:
            found, values = _distinct(column)
            texts = [_text(value) for value in values]
        else:
            # Edges take the column's precision, so that a float32 0.7 is not below the edge 0.7.
            own = column.values if column.dtype.kind == "f" else column.values.astype(float)
            found = np.searchsorted(np.array(cuts, own.dtype), own, "right")
            found[np.isnan(own)] = -1
            bounds = pairwise(["-inf", *map(_text, cuts), "inf"])
            texts = [f"[{low}, {high})".replace("[-inf", "(-inf") for low, high in bounds]
        codes[:, at] = found + 1 + len(labels)
        labels += [None, *(f"{name}={text}" if text.strip() else None for text in texts)]
    renumber, distinct = pd.factorize(np.array(labels, dtype=object))
    starts = np.arange(0, codes.size + 1, codes.shape[1])
    return recode(starts, codes.ravel(), distinct, renumber)


def _distinct(column: xr.DataArray) -> tuple[Positions, Labels]:
    try:
        return pd.factorize(column.values)
    except TypeError:
        raise ValueError(
            f"The column {column.name!r} holds lists. If they are the baskets, pass it alone."
        ) from None


def _named_edges(
    column: xr.DataArray, wanted: int | str | Sequence[float] | None
) -> list[float] | None:
    """Return where to cut a column, given its entry in `bins`; None makes each value an item."""
    if wanted is None:
        return _quantile_edges(column, _BINS)
    if isinstance(wanted, str) and wanted == "values":
        return None
    if column.dtype.kind not in "iuf":
        if column.isnull().all():
            return None
        raise ValueError(f"The column {column.name!r} is to be binned, but does not hold numbers.")
    if not np.ndim(wanted):
        return _quantile_edges(column, whole_number(wanted, "bins"))
    cuts = np.asarray(wanted, dtype=float)
    if not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise ValueError(f"The edges for {column.name!r} are {listing(cuts)}; they must rise.")
    return cuts.tolist()


def _quantile_edges(column: xr.DataArray, count: int) -> list[float] | None:
    if not is_numeric(column):
        return None
    values = column.values
    values = values[np.isfinite(values)]
    distinct = np.unique(values)
    if len(distinct) <= count:
        return None
    cuts = np.quantile(values, np.arange(1, count) / count, method="higher")
    # Where the least value fills a whole quantile, such as an income of 0, it gets its own bin.
    return [float(str(cut)) for cut in np.unique(np.maximum(cuts, distinct[1]))]


def _text(value: object) -> str:
    """Write a value the same way whether or not missing values have made its column float."""
    value = float(str(value)) if isinstance(value, np.floating) else plain(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_ragged(columns: list[NDArray[np.generic]]) -> bool:
    """Return whether these are baskets read as a table: text, flush left, items in any column."""
    if len(columns) < 2 or any(column.dtype != object for column in columns[:2]):
        return False
    first, second = (set(map(str, column[~pd.isna(column)])) for column in columns[:2])
    if not any(map(str.strip, first & second)):
        return False
    missing = np.column_stack([are_missing(column) for column in columns])
    flush_left = missing.any() and (missing[:, 1:] >= missing[:, :-1]).all()
    repeats = (columns[0][~missing[:, 1]] == columns[1][~missing[:, 1]]).sum() > 0.02 * len(missing)
    return bool(flush_left and not repeats)
