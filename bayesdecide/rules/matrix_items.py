"""Baskets from a column for each item: one-hot tables, and dense or sparse matrices."""

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.labels import label_array, require_distinct
from .aliases import Labels, Positions
from .basket_codes import CodedBaskets, recode, starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def from_sparse(matrix: "csr_array", labels: object) -> CodedBaskets:
    """Read a SciPy sparse matrix, in which any positive value means that the item is there."""
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    _check_quantities(rows.data)
    rows.eliminate_zeros()
    return recode(rows.indptr, rows.indices, _column_labels(labels, rows.shape[1]))


def is_sparse_frame(data: object) -> TypeGuard[pd.DataFrame]:
    """Return whether `data` is a sparse pandas frame that stores only the items present."""
    if not isinstance(data, pd.DataFrame) or data.empty or not hasattr(data, "sparse"):
        return False
    return all(pd.isna(dtype.fill_value) or dtype.fill_value == 0 for dtype in data.dtypes)


def from_sparse_frame(frame: pd.DataFrame) -> CodedBaskets:
    """Read a sparse pandas frame, in which any positive value means that the item is there."""
    arrays = [column.array for _, column in frame.items()]
    _check_quantities(np.nan_to_num(np.concatenate([array.sp_values for array in arrays])))
    item_rows = [array.sp_index.indices[array.sp_values > 0] for array in arrays]
    return _from_item_rows(item_rows, len(frame), _column_labels(frame.columns, len(item_rows)))


def from_dense(matrix: NDArray[np.number], labels: object) -> CodedBaskets:
    """Read a 2-D array, in which any positive value means that the item is there."""
    _check_quantities(matrix)
    labels = _column_labels(labels, matrix.shape[1])
    starts = starts_of(np.count_nonzero(matrix, axis=1))
    codes = np.broadcast_to(np.arange(len(labels), dtype=np.uint32), matrix.shape)
    return recode(starts, codes[matrix.astype(bool, copy=False)], labels)


def is_one_hot(values: NDArray[np.generic]) -> bool:
    """Return whether every value is true, false, 0, 1 or missing."""
    if values.dtype == object:
        return pd.api.types.infer_dtype(values.ravel()) == "boolean" or pd.isna(values).all()
    return values.dtype.kind in "biuf" and ((values == 0) | (values == 1) | pd.isna(values)).all()


def from_one_hot(table: xr.Dataset) -> CodedBaskets:
    """Read a table with a column for each item, which is there where its value is positive."""
    item_rows = [
        np.flatnonzero(np.where(pd.isna(x.values), 0, x.values) > 0) for x in table.values()
    ]
    return _from_item_rows(item_rows, table.sizes["obs"], label_array(table))


def _from_item_rows(item_rows: list[Positions], size: int, labels: Labels) -> CodedBaskets:
    """Turn the rows that hold each item into the items of each row."""
    lengths = np.zeros(size, np.int64)
    for rows in item_rows:
        lengths[rows] += 1
    starts = starts_of(lengths)
    codes, free = np.empty(starts[-1], np.uint32), starts.copy()
    for code, rows in enumerate(item_rows):
        codes[free[rows]] = code
        free[rows] += 1
    return recode(starts, codes, labels)


def _check_quantities(values: NDArray[np.number]) -> None:
    if values.dtype.kind not in "biuf" or not (values >= 0).all():
        raise ValueError(
            "A matrix of baskets holds true and false, or amounts from 0 up, but this one has "
            "text, negative values or NaN. Say what counts as present, as in matrix > 0."
        )


def _column_labels(labels: Any, width: int) -> Labels:
    if labels is None:
        return np.arange(width)
    if isinstance(labels, str) or len(labels) != width:
        raise ValueError(f"The matrix has {width} columns, so item= must list {width} labels.")
    require_distinct(labels, "The items")
    return label_array(labels)
