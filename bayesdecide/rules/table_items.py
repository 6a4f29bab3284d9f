"""Baskets from tables: long, ragged, or a ``column=value`` item for each cell."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.tables import is_numeric, require_columns
from .basket_codes import Coded, recode, starts_of
from .basket_lists import are_gaps, encode_lists, number_items
from .matrix_items import from_one_hot, is_one_hot
from .settings import whole_number

type Edges = dict[str, list[float]]

_BINS = 4


def long_columns(table: xr.Dataset, basket: Any, item: Any, bins: Any) -> xr.Dataset:
    """Return the two columns of a table with a row for each item bought: basket, then item."""
    named = all(name is not None and isinstance(name, Hashable) for name in (basket, item))
    if not named or basket == item or bins is not None:
        raise ValueError(
            "A long table needs both basket= and item=, each naming one of its columns, "
            f"{listing(table.data_vars, most=30)}, and takes no bins=."
        )
    require_columns(table, [basket, item], "as basket and item")
    return table[[basket, item]]


def from_long(table: xr.Dataset) -> tuple[Coded, Any]:
    """Group the result of `long_columns`. Returns the baskets and their labels."""
    basket, item = table.data_vars
    rows, ids = pd.factorize(table[basket].values)
    if (gaps := np.append(are_gaps(ids), True)[rows]).any():
        raise ValueError(
            f"{gaps.sum():,} rows have no {basket!r}, the first being row "
            f"{plain(table['obs'].values[gaps.argmax()])!r}. Drop them, or fill in their basket."
        )
    codes, labels, renumber = number_items(table[item].values)
    starts = starts_of(np.bincount(rows, minlength=len(ids)))
    return recode(starts, codes[np.argsort(rows, kind="stable")], labels, renumber), ids


def table_reading(
    table: xr.Dataset, bins: int | Mapping[Any, Any] | None
) -> tuple[Callable[[xr.Dataset], Coded], Edges | None]:
    """Settle how a table with a row for each basket is read: the reader, and any bins' edges."""
    if not table.data_vars:
        raise ValueError("The table has no columns, so its rows hold no items.")
    if bins is None:
        head = [column.values for column in table.head(obs=100_000).compute().values()]
        if len(head) == 1 and any(map(pd.api.types.is_list_like, head[0][:100])):
            return _from_list_column, None
        if all(is_one_hot(column.values) for column in table.values()):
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


def _from_list_column(table: xr.Dataset) -> Coded:
    (column,) = table.values()
    return encode_lists(column.values)


def _from_ragged(table: xr.Dataset) -> Coded:
    return encode_lists(np.column_stack([column.values for column in table.values()]).tolist())


def _from_cells(edges: Edges, table: xr.Dataset) -> Coded:
    codes = np.empty((table.sizes["obs"], len(table.data_vars)), np.uint32)
    labels: list[str | None] = []
    for at, (name, column) in enumerate(table.data_vars.items()):
        if (cuts := edges.get(str(name))) is None:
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


def _distinct(column: xr.DataArray) -> Any:
    try:
        return pd.factorize(column.values)
    except TypeError:
        raise ValueError(
            f"The column {column.name!r} holds lists. If they are the baskets, pass it alone."
        ) from None


def _named_edges(column: xr.DataArray, wanted: Any) -> list[float] | None:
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


def _text(value: Any) -> str:
    """Write a value the same way whether or not a gap has made its column one of floats."""
    value = float(str(value)) if isinstance(value, np.floating) else plain(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_ragged(columns: list[NDArray[Any]]) -> bool:
    """Tell a file of baskets read as a table: text, flush left, the same items in any column."""
    if len(columns) < 2 or any(column.dtype != object for column in columns[:2]):
        return False
    first, second = (set(map(str, column[~pd.isna(column)])) for column in columns[:2])
    if not any(map(str.strip, first & second)):
        return False
    gaps = np.column_stack([are_gaps(column) for column in columns])
    flush_left = gaps.any() and (gaps[:, 1:] >= gaps[:, :-1]).all()
    repeats = (columns[0][~gaps[:, 1]] == columns[1][~gaps[:, 1]]).sum() > 0.02 * len(gaps)
    return bool(flush_left and not repeats)
