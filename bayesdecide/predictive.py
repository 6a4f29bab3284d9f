"""Probabilities of many cases, read a block at a time so that draws times cases is never held."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from .core.blocks import BLOCK_VALUES, row_blocks, run_blocks
from .core.errors import LimitError
from .core.layouts import Reader

MAX_EAGER_VALUES = 10**9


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
