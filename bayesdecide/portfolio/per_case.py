"""A value for each case, however it was given."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.arrays import as_array
from ..core.errors import listing
from ..core.labels import match


def per_case(values: Any, cases: xr.DataArray, name: str) -> NDArray[Any]:
    """Return one value for each of the flattened `cases`.

    A DataArray or Series is matched by label, a plain array by length, and a scalar goes to all.
    """
    along = cases.dims[0] if cases.ndim == 1 else "obs"
    values = as_array(values, name, along)
    if set(values.dims) - set(cases.dims):
        raise ValueError(
            f"The dims of {name} are {listing(values.dims)}, but the cases lie on "
            f"{listing(cases.dims)}. Give one value for each case, or one for all."
        )
    matched = match(values, cases, names=(name, "the cases"))
    return np.ravel(matched.variable.set_dims(cases.sizes).values)
