"""Itemsets and rules as a data frame with tuples of labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.blocks import row_blocks
from .results import SIDES, code_rows, item_labels, require

_BLOCK_ROWS = 500_000


def mined_frame(result: xr.Dataset) -> pd.DataFrame:
    """Return a row for each itemset or rule, with its items as tuples of sorted labels."""
    dim = "rule" if "rule" in {*result.dims, *result.coords} else "itemset"
    sources = dict(zip(SIDES, SIDES, strict=True)) if dim == "rule" else {"items": "members"}
    require(result, sources.values())
    if dim not in result.dims:  # one selected row
        result = result.reset_coords(list(sources.values())).expand_dims(dim)
    labels = item_labels(result)
    labels = np.fromiter(pd.Index(labels) if labels.dtype.kind in "Mm" else labels.tolist(), object)
    columns = {name: _tuples(code_rows(result, codes), labels) for name, codes in sources.items()}
    for name in result.data_vars:
        variable = result.variables[name]
        if variable.dims == (dim,):
            columns[str(name)] = variable.values
        elif set(variable.dims) == {dim, "ci_bound"}:
            for at, bound in enumerate(result.get_index("ci_bound")):
                columns[f"{name}_{bound}"] = variable.isel(ci_bound=at).values
    for name in {"count", "length"} & set(columns):
        if not np.isnan(columns[name]).any():  # `where` turns whole numbers into floats
            columns[name] = columns[name].astype(np.int64)
    return pd.DataFrame(columns, index=result.get_index(dim))


def _tuples(codes: NDArray[Any], labels: NDArray[np.object_]) -> NDArray[np.object_]:
    tuples = np.empty(len(codes), object)
    for block in row_blocks(len(codes), _BLOCK_ROWS):
        ordered = np.sort(codes[block], axis=1)
        lengths = (ordered >= 0).sum(axis=1)
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            columns = labels[ordered[rows, -length:].T].tolist()
            tuples[block.start + rows] = np.fromiter(zip(*columns, strict=True), object, len(rows))
    return tuples
