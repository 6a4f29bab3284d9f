"""Itemsets and rules as a data frame with tuples of labels."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from .results import SIDES, code_rows, item_labels, require

_FEW_ROWS = 1_000


def mined_frame(result: xr.Dataset) -> pd.DataFrame:
    """Return a row for each itemset or rule, with its items as tuples of sorted labels."""
    dim = "rule" if "rule" in {*result.dims, *result.coords} else "itemset"
    sources = dict(zip(SIDES, SIDES, strict=True)) if dim == "rule" else {"items": "members"}
    require(result, sources.values())
    if dim not in result.dims:  # one selected row
        result = result.reset_coords(list(sources.values())).expand_dims(dim)
    labels = item_labels(result)
    names = list(pd.Index(labels)) if labels.dtype.kind in "Mm" else labels.tolist()
    columns: dict[str, NDArray[np.generic]] = {
        name: _tuples(code_rows(result, of), names) for name, of in sources.items()
    }
    for name in result.data_vars:
        variable = result.variables[name]
        if variable.dims == (dim,):
            columns[str(name)] = _copy_column(str(name), variable.values)
        elif set(variable.dims) == {dim, "ci_bound"}:
            for at, bound in enumerate(result.get_index("ci_bound")):
                columns[f"{name}_{bound}"] = variable.isel(ci_bound=at).values.copy()
    # A copy would visit every tuple again.
    return pd.DataFrame(columns, index=result.get_index(dim), copy=False)


def _tuples(codes: NDArray[np.signedinteger], labels: list[Hashable]) -> NDArray[np.object_]:
    if codes.max(initial=-1) >= len(labels):
        raise ValueError("Some item codes have no label. Pass the Dataset as it was mined.")
    if len(codes) <= _FEW_ROWS:  # not worth loading Numba for
        rows = (
            tuple([labels[code] for code in sorted(row) if code >= 0]) for row in codes.tolist()
        )
        return np.fromiter(rows, object, len(codes))
    from .tuples import label_tuples

    return label_tuples(codes, labels)


def _copy_column(name: str, values: Floats) -> NDArray[np.number]:
    """Copy a variable. Whole numbers, which ``where`` turns into floats, are whole again."""
    whole = name in ("count", "length") and not np.isnan(values).any()
    return values.astype(np.int64 if whole else values.dtype)
