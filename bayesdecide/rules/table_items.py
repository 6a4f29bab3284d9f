"""Baskets from tables and matrices: long, one-hot, ragged, or a ``column=value`` item a cell."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.labels import label_array, require_distinct
from ..core.tables import is_numeric, require_columns
from ..io.basket_codes import Coded, tidy
from ..io.basket_lists import encode_lists, number_items
from .settings import whole_number

type Edges = dict[str, list[float]]


def from_long(table: xr.Dataset, basket: Hashable, item: Hashable) -> tuple[Coded, Any]:
    """Group a table with a row for each item bought. Returns the baskets and their labels."""
    if basket is None or item is None or basket == item:
        raise ValueError(
            "A long table needs both basket= and item=, naming two of its columns: "
            f"{listing(table.data_vars, most=30)}."
        )
    require_columns(table, [basket, item], "as basket and item")
    rows, ids = pd.factorize(table[basket].values)
    if (rows < 0).any():
        raise ValueError(
            f"{(rows < 0).sum():,} rows have no {basket!r}, the first being row "
            f"{plain(table['obs'].values[rows.argmin()])!r}. Drop them, or fill in their basket."
        )
    codes, labels, renumber = number_items(table[item].values)
    return _from_pairs(rows, codes, len(ids), labels, renumber), ids


def from_sparse(matrix: Any, labels: Any) -> Coded:
    """Read a SciPy sparse matrix, in which any positive value means that the item is there."""
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    _check_amounts(rows.data)
    rows.eliminate_zeros()
    return tidy(rows.indptr, rows.indices, _column_labels(labels, rows.shape[1]))


def from_dense(matrix: NDArray[Any], labels: Any) -> Coded:
    """Read a 2-D array, in which any positive value means that the item is there."""
    _check_amounts(matrix)
    rows, codes = np.nonzero(matrix)
    return _from_pairs(rows, codes, len(matrix), _column_labels(labels, matrix.shape[1]))


def is_one_hot(values: NDArray[Any]) -> bool:
    """Tell whether every value is true, false, 0, 1 or a gap."""
    if values.dtype == object and pd.api.types.infer_dtype(values.ravel()) == "boolean":
        return True
    return values.dtype.kind in "biuf" and ((values == 0) | (values == 1) | pd.isna(values)).all()


def table_reading(
    table: xr.Dataset, bins: int | Mapping[Any, Any] | None
) -> tuple[Callable[[xr.Dataset], Coded], Edges | None]:
    """Settle how a table with a row for each basket is read: the reader, and any bins' edges."""
    if not table.data_vars:
        raise ValueError("The table has no columns, so its rows hold no items.")
    if bins is None:
        head = [column.values for column in table.head(obs=100_000).compute().values()]
        if len(head) == 1 and any(
            isinstance(cell, list | tuple | np.ndarray) for cell in head[0][:100]
        ):
            return _from_list_column, None
        if all(is_one_hot(column.values) for column in table.values()):
            return _from_one_hot, None
        if _is_ragged(head):
            return _from_ragged, None
    if isinstance(bins, Mapping):
        require_columns(table, bins, "by bins")
    cuts = {
        str(name): _edges(column, bins.get(name) if isinstance(bins, Mapping) else bins, bins)
        for name, column in table.items()
    }
    edges = {name: found for name, found in cuts.items() if found is not None}
    return partial(_from_cells, edges), edges


def _from_list_column(table: xr.Dataset) -> Coded:
    (column,) = table.values()
    return encode_lists([() if cell is None else cell for cell in column.values])


def _from_one_hot(table: xr.Dataset) -> Coded:
    held = [np.flatnonzero(np.where(pd.isna(x.values), 0, x.values)) for x in table.values()]
    codes = np.repeat(np.arange(len(held)), [len(rows) for rows in held])
    return _from_pairs(np.concatenate(held), codes, table.sizes["obs"], label_array(table))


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
            found = np.where(column.isnull(), -1, np.searchsorted(cuts, column.values, "right"))
            bounds = pairwise(["-inf", *map(_text, cuts), "inf"])
            texts = [f"[{low}, {high})".replace("[-inf", "(-inf") for low, high in bounds]
        codes[:, at] = found + 1 + len(labels)
        labels += [None, *(f"{name}={text}" if text.strip() else None for text in texts)]
    renumber, distinct = pd.factorize(np.array(labels, dtype=object))
    starts = np.arange(0, codes.size + 1, codes.shape[1])
    return tidy(starts, codes.ravel(), distinct, renumber)


def _distinct(column: xr.DataArray) -> Any:
    try:
        return pd.factorize(column.values)
    except TypeError:
        raise ValueError(
            f"The column {column.name!r} holds lists. If they are the baskets, pass it alone."
        ) from None


def _edges(column: xr.DataArray, wanted: Any, bins: Any) -> list[float] | None:
    """Return where to cut a column, or None if each of its values is an item."""
    if isinstance(wanted, str) and wanted == "values":
        return None
    if isinstance(bins, Mapping) and wanted is not None and column.dtype.kind not in "iuf":
        raise ValueError(f"bins names {column.name!r}, which does not hold numbers.")
    if np.ndim(wanted):
        cuts = np.asarray(wanted, dtype=float)
        if not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
            raise ValueError(f"The edges for {column.name!r} are {listing(cuts)}; they must rise.")
        return cuts.tolist()
    count = 4 if wanted is None else whole_number(wanted, "bins")
    if not is_numeric(column):
        return None
    values = column.values
    values = values[np.isfinite(values)]
    distinct = np.unique(values)
    if len(distinct) <= count:
        return None
    cuts = np.quantile(values, np.arange(1, count) / count, method="higher")
    # Where the least value fills a whole quantile, such as an income of 0, it gets its own bin.
    return np.unique(np.maximum(cuts, distinct[1])).astype(float).tolist()


def _text(value: Any) -> str:
    """Write a value the same way whether or not a gap has made its column one of floats."""
    value = plain(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_ragged(columns: list[NDArray[Any]]) -> bool:
    """Tell a file of baskets read as a table: text, flush left, the same items in any column."""
    if len(columns) < 2 or any(column.dtype != object for column in columns[:2]):
        return False
    gaps = np.column_stack([pd.isna(column) for column in columns])
    first, second = (set(map(str, column[~pd.isna(column)])) for column in columns[:2])
    flush_left = gaps.any() and (gaps[:, 1:] >= gaps[:, :-1]).all()
    repeats = (columns[0] == columns[1])[~gaps[:, 1]].sum() > 0.02 * len(gaps)
    return bool(flush_left and first & second and not repeats)


def _from_pairs(rows: Any, codes: Any, size: int, labels: Any, renumber: Any = None) -> Coded:
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=size)))
    return tidy(starts, codes[np.argsort(rows, kind="stable")], labels, renumber)


def _check_amounts(values: NDArray[Any]) -> None:
    if values.dtype.kind not in "biuf" or not (values >= 0).all():
        raise ValueError(
            "A matrix of baskets holds true and false, or amounts from 0 up, but this one has "
            "text, negative values or NaN. Say what counts as present, as in matrix > 0."
        )


def _column_labels(labels: Any, width: int) -> NDArray[Any]:
    if labels is None:
        return np.arange(width)
    if isinstance(labels, str) or len(labels) != width:
        raise ValueError(f"The matrix has {width} columns, so item= must list {width} labels.")
    require_distinct(labels, "The items")
    return label_array(labels)
