"""The amount of least risk for each of many cases at once, and its Monte Carlo error.

A scan finds the dips, and Brent's method closes in on each. It only compares risks and fits
parabolas, so a loss need not be smooth or convex, and its scale does not matter.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.labels import name_case
from ..kernels.monte_carlo import mean_error
from .brent import close_in
from .quadrature.rules import Indexes, Losses, Objective

_DIPS = 3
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
    losses : Objective
    low, high : array
        The bounds, which may be infinite.
    typical : array
        Over (case, value): where the outcome lies, which is where an amount often does. It may be
        empty if the bounds are finite.
    tolerance : float
        As a share of the least of: the outcome's range, that of the bounds, and the amount itself.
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
        ends, found = self._stencil(best)
        risks, errors = _risks(found), np.hstack([losses.disagreement for losses in found])
        error, sd = abs(errors).max(axis=1), found[0].sd[:, 0]
        if not draws:
            return Optimum(np.zeros(len(best)), np.empty((len(best), 0)), error, sd)
        middle, change, noise = _middle_and_change(found)
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = (risks[:, 1:] - risks[:, :1]) / (ends - best[:, None])
            width = ends[:, 1] - ends[:, 0]
            curvature = abs(2 * (slopes[:, 1] - slopes[:, 0]) / width)
            slope_error = np.hypot(mean_error(change), noise) / width
            # The rule's error can hide a rise as large as its own change between the amounts.
            mcse = np.sqrt(np.square(slope_error / curvature) + np.ptp(errors, axis=1) / curvature)
        mcse = np.where(self.at_bound(best) | np.isnan(mcse), 0.0, np.minimum(mcse, width))
        return Optimum(mcse, middle, error, sd)

    def _risk(self, amounts: Floats, cases: Indexes) -> Floats:
        return _risks(self.losses(amounts[:, None], cases))[:, 0]

    def _grid(self) -> Floats:
        low, high = self.low[:, None], self.high[:, None]
        if not self.typical.size:
            return np.linspace(self.low, self.high, self.points, axis=1)
        typical = self.typical.clip(low, high)
        first = np.where(np.isfinite(self.low), self.low, typical.min(axis=1))
        last = np.where(np.isfinite(self.high), self.high, typical.max(axis=1))
        return np.hstack([np.linspace(first, last, self.points, axis=1), typical])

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
        grid = np.pad(grid[:, : fresh.sum(axis=1).max()], ((0, 0), (1, 1)), constant_values=np.nan)
        risks, dips = self._dips(grid, cases)
        best, least = grid[:, 1].copy(), np.full(len(cases), np.inf)
        for point in dips.T:
            if not (at := np.flatnonzero(point)).size:
                break
            three = at[None], point[at] + np.arange(-1, 2)[:, None]
            bracket = self._widened(grid[three], risks[three], cases[at])
            amount, risk = close_in(self._risk, self._precision, *bracket, cases[at])
            better = risk < least[at]
            best[at[better]], least[at[better]] = amount[better], risk[better]
        floor = risks.min(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            level = ~(risks - floor > _FLAT * abs(floor))
        return best, least, level.sum(axis=1) > 1

    def _dips(self, grid: Floats, cases: Indexes) -> tuple[Floats, Indexes]:
        """Return the risks on a grid with NaN ends, and where each case's deepest dips are, or 0.

        The risks may be rough, but not at those dips or beside them.
        """
        absent, risks = np.isnan(grid), np.full(grid.shape, np.inf)
        amounts = np.where(absent, grid[:, 1:2], grid)
        risks[:, 1:-1] = _risks((self.rough or self.losses)(amounts[:, 1:-1], cases))
        risks[absent], exact = np.inf, absent | (self.rough is None)
        while True:
            inner = risks[:, 1:-1]
            depths = np.where((inner < risks[:, :-2]) & (inner <= risks[:, 2:]), inner, np.inf)
            order = np.argsort(depths, axis=1, kind="stable")[:, :_DIPS]
            dips = np.where(np.take_along_axis(depths, order, axis=1) < np.inf, order + 1, 0)
            doubtful = False
            for point in dips.T:
                three = np.arange(len(grid))[:, None], point[:, None] + np.arange(-1, 2)
                if (at := np.flatnonzero((point > 0) & ~exact[three].all(axis=1))).size:
                    three, doubtful = (at[:, None], three[1][at]), True
                    found = _risks(self.losses(amounts[three], cases[at]))
                    risks[three], exact[three] = np.where(absent[three], np.inf, found), True
            if not doubtful:
                return risks, dips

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

    def _stencil(self, best: Floats) -> tuple[Floats, list[Losses]]:
        """Return amounts on both sides of the best, where the risk is higher by about `_RISE`.

        The losses are those of the best and then of those.
        """
        cases = np.arange(len(best))
        reach = self._size(best, cases) / 30

        def around(at: Indexes) -> Floats:
            amounts = best[at, None] + reach[at, None] * [0, -1, 1]
            return amounts.clip(self.low[at, None], self.high[at, None])

        amounts = around(cases)
        found = list(self.losses(amounts, cases))
        risks, target = _risks(found), _RISE * found[0].sd[:, 0]
        at, moved = cases[(target > 0) & ~self.at_bound(best)], False
        for _ in range(8):
            rise = (risks[at, 1:].mean(axis=1) - risks[at, 0]) / target[at]
            factor = rise.clip(1 / 400, 400) ** -0.5
            room = amounts[at, 2] - amounts[at, 1] < self.high[at] - self.low[at]
            off = (factor < 0.4) | ((factor > 2) & room)
            if not (at := at[off]).size:
                break
            reach[at] *= factor[off]
            amounts[at], moved = around(at), True
            risks[at, 1:] = _risks(self.losses(amounts[at, 1:], cases[at]))
        return amounts[:, 1:], list(self.losses(amounts, cases)) if moved else found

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


def _risks(found: Iterable[Losses]) -> Floats:
    risks = np.concatenate([losses.mean for losses in found], axis=1)
    return np.where(np.isnan(risks), np.inf, risks)  # outside the function's domain


def _middle_and_change(found: list[Losses]) -> tuple[Floats, Floats, Floats]:
    """Return draws of the best amount's risk and of the change across it, and the noise in that."""
    with np.errstate(invalid="ignore"):
        if len(found) == 1:
            values = found[0].values
            both = Losses(
                found[0].rule, np.stack([values[:, 0], values[:, 2] - values[:, 1]], axis=1)
            )
            draws = both.draws()
            return draws[:, 0], draws[:, 1], both.noise[:, 1]
        middle, below, above = (losses.draws()[:, 0] for losses in found)
        return middle, above - below, found[2].minus(found[1]).noise[:, 0]
