"""Converting any table to the one internal form: a Dataset on ``obs`` with NumPy columns."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .dask_frames import is_dask_frame, lazy_table
from .errors import listing
from .labels import ORDER, arbitrary_order, label_array, require_distinct


class DataFrameLike(Protocol):
    """A pandas, Polars or Dask data frame."""

    @property
    def columns(self) -> Iterable[Hashable]: ...


type Table = xr.Dataset | DataFrameLike | Mapping[Any, object]  # a mapping is a single case

CATEGORICAL = "categorical"  # the attr that marks a column whose numbers are only labels


def is_frame(data: object) -> TypeGuard[pd.DataFrame]:
    """Tell whether this is a pandas or Polars data frame, without importing Polars."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "to_pandas") and hasattr(data, "schema")
    )


def as_table(data: Table) -> xr.Dataset:
    """Return `data` as a Dataset on ``obs`` that carries the input's own row labels.

    Numbers, booleans and dates keep a NumPy dtype. Everything else is an object array in which
    ``pd.isna`` finds the missing values.
    """
    if isinstance(data, xr.Dataset):
        return _from_dataset(data)
    if is_dask_frame(data):
        return _from_dask_frame(data)
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = pd.DataFrame([dict(data)])
    if not is_frame(data):
        raise ValueError(
            "Expected a table (an xarray Dataset on one dim, a pandas or Polars data frame, or a "
            f"dict with one value for each column), but got a {type(data).__name__}. To read a "
            "file, call read_table(path) first."
        )
    frame = data if isinstance(data, pd.DataFrame) else data.to_pandas()
    require_distinct(frame.columns, "The table's columns")
    columns = {name: _column(column) for name, column in frame.items()}
    return _assemble(columns, frame.index)


def with_settled_kinds(table: xr.Dataset) -> xr.Dataset:
    """Convert chunked object columns that turn out to hold numbers or dates.

    `as_table` computes nothing, so it cannot find those.
    """
    settled = {
        name: _column(pd.Series(x.values, dtype=object), x.attrs).chunk(x.chunksizes)
        for name, x in columns_of(table).items()
        if x.chunks and x.dtype == object and not _holds_text(x[:100].values)
    }
    return table.assign(settled) if settled else table


def columns_of(table: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Return the columns by name. ``table.items()`` takes time quadratic in their number."""
    return {name: table.variables[name] for name in table.data_vars}


def copy_table(table: xr.Dataset) -> xr.Dataset:
    """Copy the columns. xarray's deep copy would go through each label in Python."""
    return table.copy(data={name: x.data.copy() for name, x in columns_of(table).items()})


def row_labels(index: pd.Index) -> np.ndarray | pd.RangeIndex:
    """Return a pandas index as ``obs`` labels; the levels of a MultiIndex become tuples."""
    if isinstance(index, pd.MultiIndex):
        return label_array(index)
    return index if isinstance(index, pd.RangeIndex) else index.to_numpy()


def require_columns(table: xr.Dataset, names: Iterable[Hashable], purpose: str) -> None:
    """Raise unless the table has every column in `names`, which are needed for `purpose`."""
    if absent := [name for name in names if name not in table.data_vars]:
        raise ValueError(
            f"The table lacks {listing(absent)}, needed {purpose}. "
            f"Its columns are {listing(table.data_vars, most=30)}."
        )


def is_numeric(column: xr.DataArray) -> bool:
    """Tell whether a column is numeric, as opposed to categorical."""
    return column.dtype.kind in "iuf" and not column.attrs.get(CATEGORICAL)


def _from_dataset(data: xr.Dataset) -> xr.Dataset:
    if len(data.dims) != 1:
        raise ValueError(
            f"A table has one dim, its rows, but this Dataset has {listing(data.dims)}. "
            "Select the variables that are columns."
        )
    (dim,) = data.dims
    columns = {
        name: variable
        if _needs_no_conversion(variable)
        else _column(pd.Series(variable.data), variable.attrs)
        for name, variable in data.variables.items()
        if name in data.data_vars and variable.dims
    }
    table = _assemble(columns, data.get_index(dim))
    if order := arbitrary_order(data, dim):
        table["obs"].attrs[ORDER] = order
    return table


def _from_dask_frame(frame: Any) -> xr.Dataset:
    table, labels, order = lazy_table(frame, as_table)
    return table.assign_coords(obs=("obs", row_labels(labels), {ORDER: order} if order else {}))


def _needs_no_conversion(variable: xr.Variable) -> bool:
    if variable.chunks is not None or (variable.dtype == object and _holds_text(variable.values)):
        return True
    return isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "iufbMm"


def _holds_text(values: NDArray[Any]) -> bool:
    return pd.api.types.infer_dtype(values[:100]) == "string"


def _assemble(columns: dict[Hashable, xr.Variable], index: pd.Index) -> xr.Dataset:
    if "obs" in columns:
        # A column cannot share its name with the dim, and one of that name labels the rows.
        index = pd.Index(columns.pop("obs").values)
    on_obs = {
        name: xr.Variable("obs", x.data, x.attrs, fastpath=True) for name, x in columns.items()
    }
    return xr.Dataset(on_obs, coords={"obs": ("obs", row_labels(index))})


def _column(series: pd.Series, attrs: dict[Hashable, object] | None = None) -> xr.Variable:
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.array.__arrow_array__().to_pandas()
    marked = {CATEGORICAL: 1} if isinstance(series.dtype, pd.CategoricalDtype) else {}
    return xr.Variable("obs", _values(series), (attrs or {}) | marked, fastpath=True)


def _values(series: pd.Series) -> NDArray[Any]:
    if series.dtype == object:
        kind = pd.api.types.infer_dtype(series)
        if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
            return pd.to_numeric(series.where(series.notna(), np.nan)).to_numpy()
        if kind in ("date", "datetime"):
            series = pd.to_datetime(series, utc=True)
        if kind == "timedelta":
            series = pd.to_timedelta(series)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, pd.StringDtype) and len(series) > 1000:
        # One Python string for each distinct value, not one for each row.
        codes, distinct = pd.factorize(series)
        return np.append(distinct.to_numpy(dtype=object), np.nan)[codes]
    return series.to_numpy()
