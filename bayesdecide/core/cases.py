"""Probabilities of many cases, read a block at a time so that draws times cases is never held."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .aliases import Floats
from .blocks import row_blocks, run_blocks
from .errors import LimitError, listing
from .labels import name_case

type Reader = Callable[[slice], Floats]

BLOCK_VALUES = 3 * 2**17  # 3 MB of float64: large for Python's overhead, small for the cache
MAX_EAGER_VALUES = 10**9
SUM_TOLERANCE = 1e-5  # admits single precision
PROBABILITY_RULE = "They must be numbers from 0 to 1 that sum to 1."


@dataclass(frozen=True)
class Cases:
    """Probabilities over (cases, state, draws) that are computed or copied on demand.

    Attributes
    ----------
    layout : DataArray
        The dims and labels, in the order (case dims, ``state``, sample dims). It holds no values.
    sample_dims : list
        Which of its dims hold draws; there may be none.
    read : callable
        Gives a slice of the flattened cases as a new C-ordered (case, state, draw) array. It is
        called from several threads at once.
    precision : float
        The relative rounding error of the probabilities as they were given.
    """

    layout: xr.DataArray
    sample_dims: list[Hashable]
    read: Reader
    precision: float = float(np.finfo(float).eps)

    @property
    def case_sizes(self) -> dict[Hashable, int]:
        """The dims that tell cases apart, usually ``obs`` alone."""
        others = ["state", *self.sample_dims]
        return {dim: size for dim, size in self.layout.sizes.items() if dim not in others}

    @property
    def sample_sizes(self) -> dict[Hashable, int]:
        """The dims that hold draws."""
        return {dim: self.layout.sizes[dim] for dim in self.sample_dims}

    def blocks(self, width: int = 1) -> list[slice]:
        """Split the cases for work that holds `width` arrays of draws, or one for each state."""
        per_case = max(width, self.layout.sizes["state"]) * math.prod(self.sample_sizes.values())
        return row_blocks(math.prod(self.case_sizes.values()), BLOCK_VALUES // per_case)

    def load(self) -> xr.DataArray:
        """Return every probability, over (sample dims, case dims, state)."""
        if self.layout.size > MAX_EAGER_VALUES:
            raise LimitError(
                f"All draws for all cases would take {8 * self.layout.size / 1e9:,.0f} GB; the "
                f"limit is {8 * MAX_EAGER_VALUES / 1e9:.0f} GB. Fit.decide works in blocks and "
                "gives the mean probabilities too. Or predict fewer rows at a time."
            )
        values = np.empty(self.layout.shape)
        flat = values.reshape(-1, self.layout.sizes["state"], math.prod(self.sample_sizes.values()))
        run_blocks(lambda rows: np.copyto(flat[rows], self.read(rows)), self.blocks())
        return self.layout.copy(deep=False, data=values).transpose(*self.sample_dims, ...)


def empty_layout(sizes: Mapping[Hashable, int], coords: Mapping[Any, Any]) -> xr.DataArray:
    """Return a labelled array of the given sizes that takes no memory."""
    nothing = np.broadcast_to(np.nan, tuple(sizes.values()))
    return xr.DataArray(nothing, dims=list(sizes), coords=coords, name="probability")


def coords_within(array: xr.DataArray | xr.Dataset, dims: Any) -> xr.Coordinates:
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
    """Return the relative rounding error of the array's number type."""
    return float(np.finfo(array.dtype if array.dtype.kind == "f" else float).eps)


def invalid_probabilities(by_state: Floats) -> NDArray[np.bool_] | None:
    """Return where the first axis holds no distribution, or None if it does everywhere."""
    totals = reduce(np.add, by_state)  # NumPy is slow to sum a short axis
    worst = max(1 - totals.min(initial=1), totals.max(initial=1) - 1)
    if by_state.min(initial=0) >= 0 and worst <= SUM_TOLERANCE:
        return None
    return ~((by_state >= 0).all(axis=0) & (abs(totals - 1) <= SUM_TOLERANCE))


def require_probabilities(block: Floats, rows: slice, layout: xr.DataArray) -> Floats:
    """Return a (case, state, draw) block of probabilities, or name its first bad case."""
    if (bad := invalid_probabilities(block.swapaxes(0, 1))) is None:
        return block
    row, draw = np.argwhere(bad)[0]
    place = name_case(layout, layout.dims[: layout.get_axis_num("state")], rows.start + row)
    raise ValueError(
        f"The probabilities of {place} are {listing(block[row, :, draw])} for the states "
        f"{listing(layout['state'].values)}. {PROBABILITY_RULE}"
    )
