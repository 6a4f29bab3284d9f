"""Turning a user's scalars, arrays and series into labelled arrays."""

from collections.abc import Hashable, Mapping
from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr

from .dask_frames import computed_column, is_dask_series
from .errors import listing
from .labels import label_array, match
from .partitions import broadcast_data
from .tables import row_labels


def as_array(values: object, name: str, dim: Hashable = "obs") -> xr.DataArray:
    """Return one value, or one for each case, as a DataArray. Unlabelled values lie on `dim`."""
    if isinstance(values, xr.DataArray):
        return with_obs(values)
    if is_dask_series(values):
        values = computed_column(values, name)
    if isinstance(values, pd.Series):
        return xr.DataArray(values.to_numpy(), coords={dim: (dim, row_labels(values.index))})
    array = np.asarray(values)
    if array.ndim > 1 or isinstance(values, Mapping):
        raise ValueError(
            f"Expected one value for each case in {name}, but got a {type(values).__name__} of the "
            f"shape {array.shape}. Give one column, or a DataArray whose dims name cases and draws."
        )
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = label_array(values)  # NumPy would turn NaN or a number into text
    return xr.DataArray(array, dims=[dim] if array.ndim else [])


def with_obs(array: xr.DataArray) -> xr.DataArray:
    """Rename Bambi's dim ``__obs__`` to ``obs``."""
    return array.rename(__obs__="obs") if "__obs__" in array.dims else array


def require_numbers(array: xr.DataArray, name: str) -> xr.DataArray:
    """Return the array, or raise if its dtype is not numeric or boolean."""
    if array.dtype.kind not in "biuf":
        first = array[(slice(3),) * array.ndim].values.flat
        raise ValueError(
            f"Expected numbers in {name}, but got {listing(first, most=3)}. Convert them."
        )
    return array


def stack_cells(cells: Mapping[str, object], *, by_action: bool = False) -> xr.DataArray:
    """Match the cells by label, broadcast them, and stack them along a first dim ``cell``.

    The keys describe the cells in error messages. With `by_action` they may have a dim ``action``.
    """
    arrays = {name: _cell(value, name, by_action) for name, value in cells.items()}
    # Each dim takes its order from the first cell that labels it, or else the first that has it.
    owners: dict[Hashable, str] = {}
    for name, array in arrays.items():
        for dim in array.dims:
            owner = owners.setdefault(dim, name)
            if dim in array.indexes and dim not in arrays[owner].indexes:
                owners[dim] = name
    for owner in dict.fromkeys(owners.values()):
        for name, array in arrays.items():
            arrays[name] = match(array, arrays[owner], names=(name, owner))
    sizes = {dim: arrays[owner].sizes[dim] for dim, owner in owners.items()}
    values = np.stack(broadcast_data([array.variable for array in arrays.values()], sizes))
    stacked = xr.DataArray(values, dims=("cell", *sizes))
    for dim, owner in owners.items():
        if dim in arrays[owner].indexes:
            stacked = stacked.assign_coords(arrays[owner][dim].reset_coords(drop=True).coords)
    return stacked


def _cell(value: object, name: str, by_action: bool) -> xr.DataArray:
    if isinstance(value, Real):
        value = float(value)
    array = require_numbers(as_array(value, name), name)
    for dim in ["state"] if by_action else ["state", "action"]:
        if dim in array.dims:
            raise ValueError(f"Found the dim {dim!r} in {name}. Select one label of it.")
    return array if array.dtype.kind == "f" else array.astype(float)
