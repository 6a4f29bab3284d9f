"""Reading labelled arrays a block of cases at a time.

A *layout* is a DataArray that is used only for its dims and labels.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .aliases import Floats

type Reader = Callable[[slice], Floats]


def empty_layout(sizes: Mapping[Hashable, int], coords: Mapping[Any, object]) -> xr.DataArray:
    """Return a labelled array of the given sizes that takes no memory."""
    nothing = np.broadcast_to(np.nan, tuple(sizes.values()))
    return xr.DataArray(nothing, dims=list(sizes), coords=coords, name="probability")


def coords_within(array: xr.DataArray | xr.Dataset, dims: Collection[Hashable]) -> xr.Coordinates:
    """Return the coordinates of `array` that lie along `dims` alone, with their indexes."""
    others = [dim for dim in array.dims if dim not in dims]
    return array.coords.to_dataset().drop_dims(others, errors="ignore").coords


def block_reader(
    array: xr.DataArray,
    case_sizes: Mapping[Hashable, int],
    inner: list[Hashable],
    sample_sizes: Mapping[Hashable, int],
) -> Reader:
    """Read `array` as (case, `inner` dims, draw) blocks.

    The case axis has length 1 if the array has no case dim, and the draw axis likewise.
    """
    cases = case_sizes if any(dim in array.dims for dim in case_sizes) else {}
    samples = sample_sizes if any(dim in array.dims for dim in sample_sizes) else {}
    inner_sizes = {dim: array.sizes[dim] for dim in inner}
    values = array.variable.set_dims({**cases, **inner_sizes, **samples}).values
    shape = (-1, *inner_sizes.values(), math.prod(samples.values()))

    def read(rows: slice) -> Floats:
        if len(cases) > 1:
            block = values[np.unravel_index(np.r_[rows], tuple(cases.values()))]
        else:
            block = values[rows] if cases else values
        return np.array(block, dtype=float, order="C").reshape(shape)

    return read


def precision_of(array: xr.DataArray) -> float:
    """Return the machine epsilon of the array's dtype, or of float64 if it is not a float."""
    return float(np.finfo(array.dtype if array.dtype.kind == "f" else float).eps)
