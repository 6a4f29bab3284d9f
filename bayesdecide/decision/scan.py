"""A grid scan of the risk, to find the local minima that Brent's method then refines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes

type Risks = Callable[[Floats, Indexes], Floats]  # of (case, amount) amounts, for some cases

_FLAT = 1e-12
_DENSE_POINTS = 256


@dataclass(frozen=True)
class Scan:
    """Each case's amounts and their risks, over (case, point).

    A row of `grid` is sorted and distinct, and is padded at both ends with NaN, where the risk is
    inf.
    """

    grid: Floats
    risks: Floats

    @classmethod
    def of(cls, risks_of: Risks, grid: Floats, points: int) -> Self:
        """Try the `grid`, and then more `points` around its best.

        Where that shows several local minima, as a stepped cost does, try many more.
        """
        cases = np.arange(len(grid))
        empty = np.empty((len(grid), 0))
        scan = cls(empty, empty)._with(risks_of, grid, cases)
        best = scan.risks.argmin(axis=1)[:, None] + np.arange(-2, 3)
        near = np.take_along_axis(scan.grid, best.clip(0, scan.grid.shape[1] - 1), axis=1)
        scan = scan._with(risks_of, _between(near, scan.grid[:, 1], points), cases)
        uneven = np.flatnonzero(scan.local_minima(2)[:, -1])
        if uneven.size:
            grid, risks = scan.grid[uneven], scan.risks[uneven]
            tried = (~np.isnan(grid)).sum(axis=1, keepdims=True)
            upper_quartile = np.take_along_axis(np.sort(risks), tried * 3 // 4, axis=1)
            low = np.where((risks <= upper_quartile) & (risks < np.inf), grid, np.nan)
            scan = scan._with(risks_of, _between(low, grid[:, 1], _DENSE_POINTS), uneven)
        return scan

    def local_minima(self, most: int) -> Indexes:
        """Return the columns of each case's `most` lowest local minima, padded with zeros."""
        before, risks, after = self.risks[:, :-2], self.risks[:, 1:-1], self.risks[:, 2:]
        depths = np.pad(
            np.where((risks < before) & (risks <= after), risks, np.inf),
            ((0, 0), (1, 1)),
            constant_values=np.inf,
        )
        order = np.argsort(depths, axis=1, kind="stable")[:, :most]
        return np.where(np.take_along_axis(depths, order, axis=1) < np.inf, order, 0)

    def has_flat_minimum(self) -> NDArray[np.bool_]:
        """Tell the cases in which several amounts share the least risk."""
        floor = self.risks.min(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return (~(self.risks - floor > _FLAT * abs(floor))).sum(axis=1) > 1

    def _with(self, risks_of: Risks, amounts: Floats, cases: Indexes) -> Self:
        """Add amounts for some of the cases."""
        grid, risks = np.full((2, len(self.grid), amounts.shape[1]), np.nan)
        grid[cases], risks[cases] = amounts, risks_of(amounts, cases)
        grid, risks = np.hstack([self.grid, grid]), np.hstack([self.risks, risks])
        for _ in range(2):  # the second moves the repeats, which the first marks, to the end
            order = np.argsort(grid, axis=1, kind="stable")
            grid, risks = (np.take_along_axis(x, order, axis=1) for x in (grid, risks))
            grid[:, 1:][np.diff(grid) <= _FLAT * abs(grid[:, 1:])] = np.nan
        used = int((~np.isnan(grid)).sum(axis=1).max())
        grid, risks = (
            np.pad(x[:, :used], ((0, 0), (1, 1)), constant_values=np.nan) for x in (grid, risks)
        )
        return type(self)(grid, np.where(np.isnan(grid), np.inf, risks))


def _between(amounts: Floats, otherwise: Floats, points: int) -> Floats:
    """Space points evenly between the least and the greatest of each case's amounts, less NaNs."""
    first, last = np.fmin.reduce(amounts, axis=1), np.fmax.reduce(amounts, axis=1)
    first, last = (np.where(np.isnan(end), otherwise, end)[:, None] for end in (first, last))
    # The irregular offset keeps the new points off the earlier grid.
    return first + (last - first) * (np.arange(points) + 0.382) / points
