"""The amount of least risk for each of many cases at once, and its Monte Carlo error.

A scan finds the dips, and Brent's method (1973) closes in on each. It only compares risks and fits
parabolas, so a loss need not be smooth or convex, and its scale does not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.labels import name_case
from ..kernels.monte_carlo import mean_error
from .quadrature.rules import Indexes, Losses

_GOLDEN = (3 - 5**0.5) / 2
_EVEN_POINTS = 17
_DIPS = 3
_MOST_STEPS = 100
_WIDENINGS = 60
_FLAT = 1e-12
_LADDER = 1.5 ** np.arange(-60, 40)
_RISE = 0.01  # in the loss's sd: the risk's rise at the distance over which its slope is taken


class Optimum(NamedTuple):
    """For each case. `draws` is (case, draw); `error` and `sd` are what `refined` takes."""

    mcse: Floats
    draws: Floats
    error: Floats
    sd: Floats


@dataclass(frozen=True)
class Search:
    """A problem for each case.

    Attributes
    ----------
    losses : callable
        Takes an amount for each of some cases, and those cases' positions in rising order.
    low, high : array
        The bounds, which may be infinite.
    typical : array
        Over (case, value): where the outcome lies, which is where an amount often does. It may be
        empty if the bounds are finite.
    tolerance : float
        As a share of the least of: the outcome's range, that of the bounds, and the amount itself.
    labels, places
        For messages: the labels of all cases, and where these lie among them.
    """

    losses: Callable[[Floats, Indexes], Losses]
    low: Floats
    high: Floats
    typical: Floats
    tolerance: float
    labels: xr.DataArray
    places: Indexes

    def minimum(self) -> Floats:
        """Return each case's best amount."""
        cases, grid = np.arange(len(self.low)), self._grid()
        best, least, flat = self._scanned(grid, cases)
        if flat.any():
            # A level stretch says nothing of where the dip is: the action may have another scale.
            found, lower, _ = self._scanned(self._ladder(best, flat), cases[flat])
            best[flat] = np.where(lower < least[flat], found, best[flat])
            least[flat] = np.minimum(lower, least[flat])
        self._refuse(~np.isfinite(least), cases, "is infinite or NaN for every amount tried")
        # Where outcomes are whole numbers, so is often the best amount.
        whole = np.round(best) + 0.0
        near = (whole != best) & (abs(whole - best) < 4 * self._precision(best, cases))
        if (near := cases[near & (self.low <= whole) & (whole <= self.high)]).size:
            better = self._risk(whole[near], near) <= least[near]
            best[near[better]] = whole[near[better]]
        return best

    def at_bound(self, best: Floats) -> NDArray[np.bool_]:
        """Tell which amounts lie on a bound, to the precision of the search."""
        room = np.minimum(best - self.low, self.high - best)
        return room <= 2 * self._precision(best, np.arange(len(best)))

    def describe(self, best: Floats, *, draws: bool = True) -> Optimum:
        """Return the risk's draws at the best amounts, and the errors of those amounts.

        An error in the risk's slope moves its minimum by that error over its curvature. Both are
        taken over a distance at which the risk has clearly risen, so kinks and jumps average out.
        Without `draws`, only the rule's error is found.
        """
        cases = np.arange(len(best))
        middle = self.losses(best, cases)
        least, sd = middle.mean[:, 0], middle.sd[:, 0]
        ends = self._stencil(best, least, sd)
        sides = [self.losses(end, cases) for end in ends]
        error = np.maximum.reduce([losses.error[:, 0] for losses in (middle, *sides)])
        if not draws:
            return Optimum(np.zeros(len(best)), np.empty((len(best), 0)), error, sd)
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = [
                (side.mean[:, 0] - least) / (x - best) for side, x in zip(sides, ends, strict=True)
            ]
            width = ends[1] - ends[0]
            curvature = 2 * (slopes[1] - slopes[0]) / width
            change = np.nan_to_num((sides[1].draws() - sides[0].draws())[:, 0], False, 0, 0, 0)
            paired = sides[1].minus(sides[0])
            slope_error = np.hypot(mean_error(change), paired.noise[:, 0]) / width
            # The rule's own error can hide a rise of that size, which adds in quadrature.
            mcse = np.sqrt(np.square(slope_error / curvature) + error / abs(curvature))
        mcse = np.where(self.at_bound(best) | np.isnan(mcse), 0.0, np.minimum(mcse, width))
        return Optimum(mcse, middle.draws()[:, 0], error, sd)

    def _risk(self, amounts: Floats, cases: Indexes) -> Floats:
        risk = self.losses(amounts, cases).mean[:, 0]
        return np.where(np.isnan(risk), np.inf, risk)  # outside the function's domain

    def _grid(self) -> Floats:
        low, high = self.low[:, None], self.high[:, None]
        if not self.typical.size:
            return np.linspace(self.low, self.high, 2 * _EVEN_POINTS - 1, axis=1)
        typical = self.typical.clip(low, high)
        first = np.where(np.isfinite(self.low), self.low, typical.min(axis=1))
        last = np.where(np.isfinite(self.high), self.high, typical.max(axis=1))
        return np.hstack([np.linspace(first, last, _EVEN_POINTS, axis=1), typical])

    def _ladder(self, best: Floats, flat: NDArray[np.bool_]) -> Floats:
        """Return amounts in equal ratios, on both sides of 0 and inward from each bound."""
        low, high = self.low[flat, None], self.high[flat, None]
        size = np.where(np.isfinite(high - low), high - low, abs(best[flat, None]))
        steps = np.where(size > 0, size, 1.0) * _LADDER
        inward = [np.where(np.isfinite(x), x, 0.0) for x in (low + steps, high - steps)]
        return np.hstack([best[flat, None], -steps, steps, *inward]).clip(low, high)

    def _scanned(self, grid: Floats, cases: Indexes) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Return the best amount and risk of the grid's deepest dips, and if its floor is level."""
        grid = np.sort(grid, axis=1)
        fresh = np.diff(grid, prepend=-np.inf) > 0
        order = np.argsort(~fresh, axis=1, kind="stable")
        grid = np.take_along_axis(np.where(fresh, grid, np.nan), order, axis=1)
        risks = np.full(grid.shape, np.inf)
        for point, amounts in enumerate(grid.T):
            if (own := ~np.isnan(amounts)).any():
                risks[own, point] = self._risk(amounts[own], cases[own])
        grid = np.pad(grid, ((0, 0), (1, 1)), constant_values=np.nan)
        around = np.pad(risks, ((0, 0), (1, 1)), constant_values=np.inf)
        dips = np.where((risks < around[:, :-2]) & (risks <= around[:, 2:]), risks, np.inf)
        best, least = grid[:, 1].copy(), np.full(len(cases), np.inf)
        for point in np.argsort(dips, axis=1, kind="stable").T[:_DIPS]:
            if not (at := np.flatnonzero(dips[np.arange(len(cases)), point] < np.inf)).size:
                break
            three = at[None], point[at] + np.arange(3)[:, None]
            amount, risk = self._brent(
                *self._widened(grid[three], around[three], cases[at]), cases[at]
            )
            better = risk < least[at]
            best[at[better]], least[at[better]] = amount[better], risk[better]
        floor = risks.min(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            level = ~(risks - floor > _FLAT * abs(floor))
        return best, least, level.sum(axis=1) > 1

    def _widened(self, x: Floats, risks: Floats, cases: Indexes) -> tuple[Floats, Floats]:
        """Close (3, case) brackets whose dip is at the grid's end. Walk on if it has no bound."""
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
            self._refuse(falling, cases, "keeps falling as the amount moves away")
        return x, risks

    def _brent(self, bracket: Floats, risks: Floats, cases: Indexes) -> tuple[Floats, Floats]:
        """Close in on (3, case) brackets. `x` holds the best three amounts so far, in order."""
        left, right = bracket[0].copy(), bracket[2].copy()
        order = np.where(risks[0] <= risks[2], [[1], [0], [2]], [[1], [2], [0]])
        x, f = (np.take_along_axis(values, order, axis=0) for values in (bracket, risks))
        steps, at = np.stack([right - left] * 2), np.arange(len(cases))  # the last, and that before
        for _ in range(_MOST_STEPS):
            least = self._precision(x[0, at], cases[at])
            going = np.maximum(right[at] - x[0, at], x[0, at] - left[at]) > 2 * least
            if not (at := at[going]).size:
                break
            best, below, above = x[0, at], left[at] - x[0, at], right[at] - x[0, at]
            step, steps[1, at] = _step(x[:, at], f[:, at], below, above, steps[:, at], least[going])
            steps[0, at], trial = step, best + step
            risk = self._risk(trial, cases[at])
            better = risk < f[0, at]
            beaten, lower = np.where(better, best, trial), better == (step > 0)
            left[at[lower]], right[at[~lower]] = beaten[lower], beaten[~lower]
            rank = np.where(better, 0, 1 + (risk > f[1:, at]).sum(axis=0))
            for values, new in ((x, trial), (f, risk)):
                old, place = values[:, at], np.arange(3)[:, None]
                values[:, at] = np.where(
                    place < rank, old, np.where(place == rank, new, old[[0, 0, 1]])
                )
        return x[0], f[0]

    def _stencil(self, best: Floats, least: Floats, sd: Floats) -> Floats:
        """Return an amount on each side of the best, where the risk is higher by about `_RISE`."""
        cases = np.arange(len(best))
        reach, at = self._size(best, cases) / 30, cases[(sd > 0) & ~self.at_bound(best)]
        ends = np.stack([best, best])
        for _ in range(8):
            if not at.size:
                break
            ends[:, at] = (best[at] + reach[at] * [[-1], [1]]).clip(self.low[at], self.high[at])
            rise = (self._risk(ends[0, at], at) + self._risk(ends[1, at], at)) / 2 - least[at]
            factor = np.sqrt(
                _RISE
                * sd[at]
                / rise.clip(min=1e-300).clip(_RISE * sd[at] / 400, _RISE * sd[at] * 400)
            )
            reach[at] *= factor
            room = ends[1, at] - ends[0, at] < self.high[at] - self.low[at]
            at = at[(factor < 0.5) | ((factor > 2) & room)]
        return ends

    def _size(self, best: Floats, cases: Indexes) -> Floats:
        """Return the scale on which an amount matters, erring on the small side."""
        size = self.high[cases] - self.low[cases]
        if self.typical.size:
            spread = self.typical[cases, -1] - self.typical[cases, 0]
            size = np.minimum(size, np.where(spread > 0, spread, np.inf))
        size = np.where(np.isfinite(size), size, abs(best) + (best == 0))
        return np.minimum(size, np.maximum(abs(best), 1e-6 * size))

    def _precision(self, best: Floats, cases: Indexes) -> Floats:
        return self.tolerance * self._size(best, cases) + 4 * np.spacing(abs(best))

    def _refuse(self, bad: NDArray[np.bool_], cases: Indexes, problem: str) -> None:
        if bad.any():
            case = name_case(self.labels, self.labels.dims, self.places[cases[bad.argmax()]])
            raise ValueError(
                f"The mean loss of {case} {problem}, so it has no minimum. "
                "Check the function's sign and that it takes the outcome first and "
                "then the action, or give bounds=."
            )


def _step(
    x: Floats, f: Floats, below: Floats, above: Floats, steps: Floats, least: Floats
) -> tuple[Floats, Floats]:
    """Step to a parabola's vertex if that is safe, else by the golden section of the larger side.

    Return too the length that the step after the next must halve.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        near, far = (x[0] - x[1]) * (f[0] - f[2]), (x[0] - x[2]) * (f[0] - f[1])
        vertex = ((x[0] - x[2]) * far - (x[0] - x[1]) * near) / (2 * (near - far))
    safe = (below < vertex) & (vertex < above) & (abs(vertex) < abs(steps[1]) / 2)
    larger = np.where(above > -below, above, below)
    step = np.where(safe, vertex, _GOLDEN * larger)
    cramped = (abs(step) < least) | (step - below < least) | (above - step < least)
    return np.where(cramped, np.copysign(least, larger), step), np.where(safe, steps[0], larger)
