"""A value for each case, however it was given."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing
from ..core.labels import label_array, match
from ..core.tables import row_labels
from .probabilities import with_obs


def from_series(series: pd.Series, dim: Hashable) -> xr.DataArray:
    """Return a Series with its index as the labels of `dim`."""
    return xr.DataArray(series.to_numpy(), [(dim, row_labels(series.index))])


def per_case(values: Any, cases: xr.DataArray, name: str) -> NDArray[Any]:
    """Return one value for each of the flattened `cases`.

    A DataArray or Series is matched by label, a plain array by length, and a scalar goes to all.
    """
    along = cases.dims[0] if cases.ndim == 1 else "obs"
    if isinstance(values, pd.Series):
        values = from_series(values, along)
    elif not isinstance(values, xr.DataArray):
        array = np.asarray(values)
        if array.ndim == 1 and array.dtype.kind == "U" and isinstance(values, list | tuple):
            array = label_array(values)  # NumPy would turn the 1 of [1, "reject"] into text
        values = xr.DataArray(array, dims=[along] if array.ndim == 1 else None)
    values = with_obs(values)
    if set(values.dims) - set(cases.dims):
        raise ValueError(
            f"The dims of {name} are {listing(values.dims)}, but the cases lie on "
            f"{listing(cases.dims)}. Give one value for each case, or one for all."
        )
    matched = match(values, cases, names=(name, "the cases"))
    return np.ravel(matched.variable.set_dims(cases.sizes).values)
