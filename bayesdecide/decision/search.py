"""The amount of least risk for each of many cases at once.

A grid scan finds the local minima, and Brent's method refines each. That only compares risks and
fits parabolas, so a loss need not be smooth or convex, and its scale does not matter.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.labels import name_case
from .brent import brent_minimum
from .quadrature.rules import Losses, Objective
from .scan import Scan

_MOST_MINIMA = 3
_WIDENINGS = 60
_LOG_STEPS = 1.5 ** np.arange(-60, 40)


@dataclass(frozen=True)
class ScalarSearch:
    """A one-dimensional minimisation for each case.

    Attributes
    ----------
    losses : Objective
        Gives the losses of the amounts that are tried.
    low, high : array
        The bounds, which may be infinite.
    typical : array
        Quantiles of the outcome over (case, value), since the best amount often lies among them.
        It may be empty if the bounds are finite.
    tolerance : float
        Relative to the smallest of the outcome's range, the bounds' range and the amount itself.
    rough : Objective, optional
        A cheaper approximation of `losses`, for the scan.
    points : int
        How many evenly spaced amounts the scan tries, beside the typical ones.
    labels, places
        For messages: the labels of all cases, and where these lie among them.
    """

    losses: Objective
    low: Floats
    high: Floats
    typical: Floats
    tolerance: float
    labels: xr.DataArray
    places: Indexes
    rough: Objective | None = None
    points: int = 17

    def minimum(self) -> Floats:
        """Return each case's best amount."""
        cases, grid = np.arange(len(self.low)), self._grid()
        best, least, flat = self._scanned(grid, cases)
        if flat.any():
            # A flat risk may mean that the minimum is on another scale, so try a log grid.
            found, lower, _ = self._scanned(self._log_grid(best, flat), cases[flat])
            best[flat] = np.where(lower < least[flat], found, best[flat])
            least[flat] = np.minimum(lower, least[flat])
        self.refuse(~np.isfinite(least), cases, "is infinite or NaN for every amount tried")
        # Where outcomes are whole numbers, so is often the best amount.
        whole = np.round(best) + 0.0  # which turns -0.0 into 0.0
        near = (whole != best) & (abs(whole - best) < 4 * self._precision(best, cases))
        near = cases[near & (self.low <= whole) & (whole <= self.high)]
        if near.size:
            better = self._risk(whole[near], near) <= least[near]
            best[near[better]] = whole[near[better]]
        return best

    def at_bound(self, best: Floats) -> NDArray[np.bool_]:
        """Tell which amounts lie on a bound, to the precision of the search."""
        room = np.minimum(best - self.low, self.high - best)
        return room <= 2 * self._precision(best, np.arange(len(best)))

    def _risk(self, amounts: Floats, cases: Indexes) -> Floats:
        return risks_of(self.losses(amounts[:, None], cases))[:, 0]

    def _grid(self) -> Floats:
        low, high = self.low[:, None], self.high[:, None]
        if not self.typical.size:
            return np.linspace(self.low, self.high, self.points, axis=1)
        typical = self.typical.clip(low, high)
        first = np.where(np.isfinite(self.low), self.low, typical.min(axis=1))
        last = np.where(np.isfinite(self.high), self.high, typical.max(axis=1))
        return np.hstack([np.linspace(first, last, self.points, axis=1), typical])

    def _log_grid(self, best: Floats, flat: NDArray[np.bool_]) -> Floats:
        """Return log-spaced amounts, on both sides of 0 and inward from each bound."""
        low, high = self.low[flat, None], self.high[flat, None]
        size = np.where(np.isfinite(high - low), high - low, abs(best[flat, None]))
        steps = np.where(size > 0, size, 1.0) * _LOG_STEPS
        inward = [np.where(np.isfinite(x), x, 0.0) for x in (low + steps, high - steps)]
        return np.hstack([best[flat, None], -steps, steps, *inward]).clip(low, high)

    def _scanned(self, grid: Floats, cases: Indexes) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Scan and refine. Return the best amount, its risk, and whether the minimum is flat."""
        rough = self.rough or self.losses
        scan = Scan.of(lambda amounts, at: risks_of(rough(amounts, cases[at])), grid, self.points)
        best, least = scan.grid[:, 1].copy(), np.full(len(cases), np.inf)
        for point in scan.local_minima(_MOST_MINIMA).T:
            if not (at := np.flatnonzero(point)).size:
                break
            bracket = self._widened(*self._bracket(scan, at, point[at], cases[at]), cases[at])
            amount, risk = brent_minimum(self._risk, self._precision, *bracket, cases[at])
            better = risk < least[at]
            best[at[better]], least[at[better]] = amount[better], risk[better]
        return best, least, scan.has_flat_minimum()

    def _bracket(
        self, scan: Scan, at: Indexes, point: Indexes, cases: Indexes
    ) -> tuple[Floats, Floats]:
        """Return (3, case) amounts around the scan's minima at `point`, and their risks.

        If the scan used the `rough` losses, each bracket moves downhill until its middle is lowest.
        """
        three = at[:, None], point[:, None] + np.arange(-1, 2)
        x, risks = scan.grid[three], scan.risks[three]
        if self.rough is None:
            return x.T, risks.T
        found = risks_of(self.losses(np.where(np.isnan(x), x[:, 1:2], x), cases))
        risks = np.where(np.isnan(x), np.inf, found)
        for direction in (-1, 1):
            while (some := np.flatnonzero(risks[:, 1 + direction] < risks[:, 1])).size:
                point[some] += direction
                x[some], risks[some] = (np.roll(v[some], -direction, axis=1) for v in (x, risks))
                x[some, 1 + direction] = scan.grid[at[some], point[some] + direction]
                risks[some, 1 + direction] = np.inf
                some = some[~np.isnan(x[some, 1 + direction])]
                if some.size:
                    risks[some, 1 + direction] = self._risk(x[some, 1 + direction], cases[some])
        return x.T, risks.T

    def _widened(self, x: Floats, risks: Floats, cases: Indexes) -> tuple[Floats, Floats]:
        """Complete (3, case) brackets whose minimum is at an end of the grid.

        On a side with no bound, step outward in doubling steps until the risk rises.
        """
        for side, bound in ((0, self.low[cases]), (2, self.high[cases])):
            span = np.fmax(abs(x[2 - side] - x[1]), 0)
            step = (side - 1) * np.where(span > 0, span, abs(x[1]) + (x[1] == 0))
            at = np.flatnonzero(np.isnan(x[side]))
            x[side, at], risks[side, at] = x[1, at], risks[1, at]
            at = at[np.isinf(bound[at])]
            for doubling in range(_WIDENINGS):
                if not at.size:
                    break
                x[side, at] = x[1, at] + step[at] * 2.0**doubling
                risks[side, at] = self._risk(x[side, at], cases[at])
                at = at[risks[side, at] < risks[1, at]]
                for values in (x, risks):
                    values[2 - side, at], values[1, at] = values[1, at], values[side, at]
            falling = np.isin(np.arange(len(cases)), at) | (risks[1] == -np.inf)
            self.refuse(falling, cases, "keeps falling as the amount moves away")
        return x, risks

    def size(self, best: Floats, cases: Indexes) -> Floats:
        """Return the scale on which an amount matters, erring on the small side."""
        size = self.high[cases] - self.low[cases]
        if self.typical.size:
            spread = self.typical[cases, -1] - self.typical[cases, 0]
            size = np.minimum(size, np.where(spread > 0, spread, np.inf))
        size = np.where(np.isfinite(size), size, abs(best) + (best == 0))
        return np.minimum(size, np.maximum(abs(best), 1e-6 * size))

    def _precision(self, best: Floats, cases: Indexes) -> Floats:
        return self.tolerance * self.size(best, cases) + 4 * np.spacing(abs(best))

    def refuse(self, bad: NDArray[np.bool_], cases: Indexes, problem: str) -> None:
        """Raise if some of these cases are `bad`."""
        if bad.any():
            case = name_case(self.labels, self.labels.dims, self.places[cases[bad.argmax()]])
            raise ValueError(
                f"The mean loss of {case} {problem}, so it has no minimum. "
                "Check the function's sign and that it takes the outcome first and "
                "then the action, or give bounds=."
            )


def risks_of(found: Iterable[Losses]) -> Floats:
    """Return the (case, amount) risks of successive amounts."""
    risks = np.concatenate([losses.mean for losses in found], axis=1)
    return np.where(np.isnan(risks), np.inf, risks)  # outside the function's domain
