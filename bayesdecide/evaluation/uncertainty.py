"""Standard errors and intervals of means and shares, over a sample of cases."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy import special

from ..core.aliases import Floats
from ..kernels.intervals import CI_BOUND, Interval


@dataclass(frozen=True)
class Moments:
    """The count, sum and sum of squared deviations of values over (case, ...)."""

    count: int
    total: Floats
    scatter: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        with np.errstate(invalid="ignore", over="ignore"):
            return cls(len(values), values.sum(axis=0), len(values) * values.var(axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        with np.errstate(invalid="ignore", over="ignore"):
            between = np.square(self.mean - other.mean) * (self.count * other.count / count)
            return Moments(count, self.total + other.total, self.scatter + other.scatter + between)

    @property
    def mean(self) -> Floats:
        return self.total / self.count

    @property
    def se(self) -> Floats:
        """The standard error of the mean: infinite with it, and NaN for one case."""
        with np.errstate(invalid="ignore", divide="ignore"):
            se = np.sqrt(self.scatter / np.float64(self.count * (self.count - 1)))
        return np.where(np.isfinite(self.total), se, np.inf)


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
    name: str, hits: xr.DataArray, cases: xr.DataArray, ci_prob: float | None
) -> xr.Dataset:
    """Return a proportion with Wilson's interval, which keeps its width at 0 and at 1."""
    z, cases = _normal_score(ci_prob), cases.where(cases > 0)
    reach = np.sqrt(hits * (cases - hits) / cases + z**2 / 4) * z
    bounds = ((hits + z**2 / 2 + reach) / (cases + z**2)).clip(0, 1)
    return xr.Dataset({name: hits / cases, f"{name}_ci": bounds.assign_attrs(z.attrs)})
