"""Standard errors and intervals of means and shares, over a sample of cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from ..core.aliases import Floats
from ..kernels.intervals import CI_BOUND, Interval


@dataclass(frozen=True)
class Moments:
    """What the weighted mean of values x over (case, ...) and its standard error need.

    The mean is sum(w x) / sum(w), and its variance n / (n - 1) sum(w^2 (x - mean)^2) / sum(w)^2.
    The moments of parts add up to those of the whole.

    Attributes
    ----------
    count : int
        The number n of cases that have weight.
    weight, total
        sum(w) and sum(w x).
    squared_weight, centre, scatter
        sum(w^2), the mean of x under those weights, and sum(w^2 (x - centre)^2).
    """

    count: int
    weight: float
    total: Floats
    squared_weight: float
    centre: Floats
    scatter: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> Self:
        """Reduce the first axis. A case of no weight adds nothing, whatever its value."""
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            if weights is None:
                count, total = len(values), values.sum(axis=0)
                away = values - total / count
                return cls(count, count, total, count, total / count, _dot(away, away))
            values, weights = values[weights > 0], weights[weights > 0]
            squares = np.square(weights)
            centre = _dot(squares, values) / squares.sum()
            scatter = _dot(squares, np.square(values - centre))
            total = _dot(weights, values)
        return cls(len(values), weights.sum(), total, squares.sum(), centre, scatter)

    @classmethod
    def of_sums(cls, count: int, by_weight: Sequence[Any], by_square: Sequence[Any]) -> Self:
        """Start from the sums of 1 and x under the weights, and of 1, x and x^2 under w^2."""
        (weight, total), (squared_weight, first, second) = by_weight[:2], by_square
        with np.errstate(invalid="ignore"):
            scatter = np.maximum(second - first**2 / squared_weight, 0)
        return cls(count, weight, total, squared_weight, first / squared_weight, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        if not self.count or not other.count:
            return self if self.count else other
        squared_weight = self.squared_weight + other.squared_weight
        share = other.squared_weight / squared_weight
        with np.errstate(invalid="ignore", over="ignore"):
            step = other.centre - self.centre
            return Moments(
                self.count + other.count,
                self.weight + other.weight,
                self.total + other.total,
                squared_weight,
                self.centre + share * step,
                self.scatter + other.scatter + self.squared_weight * share * np.square(step),
            )

    @property
    def mean(self) -> Floats:
        return self.total / self.weight

    @property
    def se(self) -> Floats:
        """The standard error of the mean: infinite with it, and NaN for one case."""
        if self.count < 2:
            return np.where(np.isfinite(self.total), np.nan, np.inf)
        with np.errstate(invalid="ignore", over="ignore"):
            squares = self.scatter + self.squared_weight * np.square(self.centre - self.mean)
            se = np.sqrt(squares * self.count / (self.count - 1)) / self.weight
        return np.where(np.isfinite(self.total), se, np.inf)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("i...,i...->...", first, second)


def _normal_score(ci_prob: float | None) -> xr.DataArray:
    """Return the standard normal's interval, over ``ci_bound``."""
    prob = Interval.resolve(ci_prob).prob
    bounds = special.ndtri([(1 - prob) / 2, (1 + prob) / 2])
    return xr.DataArray(bounds, {"ci_bound": CI_BOUND}, attrs={"ci_prob": prob})


def normal_interval(mean: xr.DataArray, se: xr.DataArray, ci_prob: float | None) -> xr.DataArray:
    """Return the interval of a mean, with a last dim ``ci_bound``."""
    z = _normal_score(ci_prob)
    return (mean + se.where(np.isfinite(mean), 0) * z).assign_attrs(z.attrs)


def share_of(
    name: str, by_weight: xr.DataArray, by_square: xr.DataArray, ci_prob: float | None
) -> xr.Dataset:
    """Return a proportion with Wilson's interval, which keeps its width at 0 and at 1.

    The first dim of each array holds the sums over all cases and over the hits: of the weights,
    and of their squares. The interval is that of as many unweighted cases as would give the same
    variance.
    """
    z, weight = _normal_score(ci_prob), by_weight[0].where(by_weight[0] > 0)
    share = (by_weight[1] / weight).clip(0, 1)
    squares = by_square[1] * (1 - share) ** 2 + (by_square[0] - by_square[1]) * share**2
    # At 0 and at 1 there is no variance to match, and the weights alone say what the cases count.
    mixed = (share > 0) & (share < 1)
    cases = weight**2 * (share * (1 - share) / squares.where(mixed)).fillna(1 / by_square[0])
    reach = np.sqrt(cases * share * (1 - share) + z**2 / 4) * z
    bounds = ((cases * share + z**2 / 2 + reach) / (cases + z**2)).clip(0, 1)
    return xr.Dataset({name: share, f"{name}_ci": bounds.assign_attrs(z.attrs)})
