"""Any result as a flat pandas data frame."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .core.errors import plain
from .core.labels import positions
from .rules.frames import mined_frame

_COLUMN_DIMS = ("action", "state", "limit", "result", "ci_bound")


def to_frame(result: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    """Flatten a result to a row for each case, itemset or rule.

    Variables over ``action``, ``state``, ``limit``, ``result`` or ``ci_bound`` get a column for
    each label, as ``risk_approve`` and ``risk_ci_approve_lower``. The index holds the cases' own
    labels. Mined items become tuples of labels in the columns ``items``, or ``antecedent`` and
    ``consequent``.

    Parameters
    ----------
    result : Dataset or DataArray
        What any function of this package returned, or a selection of it.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> result = bd.decide({"rain": [0.2, 0.9]}, bd.zero_one_table(["rain", "sun"]))
    >>> to_frame(result[["decision", "risk"]]).round(2)  # doctest: +NORMALIZE_WHITESPACE
        decision  risk_rain  risk_sun
    obs
    0        sun        0.8       0.2
    1       rain        0.1       0.9
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="value" if result.name is None else result.name)
    if not isinstance(result, xr.Dataset):
        raise ValueError(f"to_frame takes a Dataset or DataArray, not a {type(result).__name__}.")
    names = {*result.dims, *result.coords}
    if {"rule", "itemset"} & names and {"antecedent", "members"} & set(result.coords):
        return mined_frame(result)
    result = result.compute()
    used = dict.fromkeys(dim for variable in result.data_vars.values() for dim in variable.dims)
    rows = {dim: result.sizes[dim] for dim in used if dim not in _COLUMN_DIMS}
    columns = []
    for name, variable in result.data_vars.items():
        across = {dim: result.sizes[dim] for dim in _COLUMN_DIMS if dim in variable.dims}
        suffixes = list(product(*(result[dim].values for dim in across)))
        values = variable.variable.set_dims({**across, **rows}).values.reshape(len(suffixes), -1)
        for suffix, column in zip(suffixes, values, strict=True):
            label = "_".join(str(plain(part)) for part in (name, *suffix)) if suffix else name
            columns.append(_series(column).rename(label))
    frame = pd.concat(columns, axis=1)
    labels = xr.Dataset(coords={dim: result[dim].variable for dim in rows})
    return frame.set_axis(labels.coords.to_index(list(rows))) if rows else frame


def _series(column: NDArray[Any]) -> pd.Series:
    """Make a Series. Repeated text goes by codes, which saves a Python string for each row."""
    if column.dtype.kind == "U":
        labels = np.unique(column[:1000])
        if (codes := positions(labels, column)).min(initial=0) >= 0:
            return pd.Series(pd.Series(labels).array.take(codes))
    return pd.Series(column)
