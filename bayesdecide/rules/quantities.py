"""Recognising a table of quantities bought, and a last row of sums."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from ..core.errors import listing, plain, warn
from ..core.tables import is_numeric
from ..io.totals import is_row_of_sums

_MIN_ROWS, _SAMPLE_ROWS = 5, 100_000


def warn_of_sums(labels: Iterable[object]) -> None:
    """Say that the rows with these labels were left out."""
    warn(f"A row of sums is no basket. Left out: {listing(labels)}.")


def without_sums(table: xr.Dataset) -> xr.Dataset:
    """Return a table without a last row that adds up the numbers above it."""
    rows = table.sizes["obs"]
    numbers = [name for name in table.data_vars if table.variables[name].dtype.kind in "iuf"]
    if rows < _MIN_ROWS or len(numbers) < 2:
        return table
    end = table.isel(obs=-1).compute().variables
    last = {name: end[name].values.item() for name in numbers}
    last = {name: value for name, value in last.items() if not np.isnan(value)}
    if not any(value > 1 for value in last.values()):
        return table
    last = {name: value for name, value in last.items() if is_numeric(table[name])}
    totals = [total.item() for total in table[list(last)].sum().compute().values()]
    if not is_row_of_sums(np.array([*last.values()], float), np.array(totals, float), rows):
        return table
    warn_of_sums([plain(table["obs"].values[-1])])
    return table.isel(obs=slice(-1))


def holds_quantities(table: xr.Dataset) -> bool:
    """Return whether each column holds the quantity bought of an item, and warn if so.

    Raises if such columns stand beside one of ids or of sums.
    """
    # Rows from all over, since a table may be sorted.
    sample = table.isel(obs=slice(None, None, table.sizes["obs"] // _SAMPLE_ROWS + 1)).compute()
    columns, names = list(sample.values()), list(sample)
    if len(columns) > 2 and _are_ids(columns[0]) and _are_quantities(columns[1:]):
        problem = f"{names[0]!r} seems to name the baskets. Make it the index (--index)"
    elif len(columns) > 3 and _are_quantities(columns[:-1]) and _adds_up(columns):
        problem = f"{names[-1]!r} is the sum of the others. Drop it"
    elif _are_quantities(columns):
        warn(
            "The table seems to hold quantities, so an item is in a basket where its value is "
            "above 0. Pass table > 0 to say so, or bins=4 (--bins 4) for items such as 'tea=2'."
        )
        return True
    else:
        return False
    raise ValueError(
        f"The table seems to have a column for each item, but {problem}, or pass bins=4 "
        "(--bins 4) for items such as 'tea=0'."
    )


def _are_quantities(columns: list[xr.DataArray]) -> bool:
    """Return whether every column is numeric, often 0 or missing, and hardly ever negative."""
    if len(columns) < 2 or not columns[0].size:
        return False
    if not all(is_numeric(column) or column.dtype == bool for column in columns):
        return False
    absent = np.array([1 - (column.values > 0).mean() for column in columns])
    returns = max((column.values < 0).mean() for column in columns)
    return bool(returns < 0.1 and absent.min() > (0 if absent.mean() >= 1 / 2 else 1 / 3))


def _are_ids(column: xr.DataArray) -> bool:
    index = pd.Index(column.values)
    if len(index) < 2 * _MIN_ROWS or not index.is_unique:
        return False
    return not is_numeric(column) or (index.dtype.kind in "iu" and index.is_monotonic_increasing)


def _adds_up(columns: list[xr.DataArray]) -> bool:
    *parts, last = columns
    if not is_numeric(last) or last.size < _MIN_ROWS:
        return False
    return np.allclose(np.nansum([part.values for part in parts], axis=0), last.values)
