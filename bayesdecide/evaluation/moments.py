"""Weighted means and the moments behind their errors, as sums that merge across partitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats

type Rows = slice | NDArray[np.bool_]
type Powers = Sequence[Any]  # weighted sums of 1, x, x^2 and so on


@dataclass(frozen=True)
class Moments:
    """Sums of values x over (case, ...), drawn from one population and given weights w.

    Attributes
    ----------
    count : float
        The number of independent cases.
    weight, total
        sum(w) and sum(w x).
    squares, cubes
        The sums of the powers of x less its mean: up to the second under w^2, and up to the third
        under w^3. Only an interval needs the latter.
    """

    count: float
    weight: float
    total: Floats
    squares: Powers
    cubes: Powers = ()

    @classmethod
    def of(cls, values: Floats, count: float, weights: Powers | None, skew: bool) -> Self:
        """Reduce the first axis. `weights` holds w, w^2 and w^3."""
        squares: Powers
        cubes: Powers
        if weights is None:
            total = values.sum(axis=0)
            centred = values - total / count
            squares = count, 0.0, _sum_product(centred, centred)
            cubes = (*squares, _sum_product(centred, centred, centred)) if skew else ()
            return cls(count, count, total, squares, cubes)
        weight, total = weights[0].sum(), _sum_product(weights[0], values)
        centred = values - total / weight
        squares, cubes = (
            [_sum_product(weights[order - 1], *[centred] * power) for power in range(order + 1)]
            for order in (2, 3)
        )
        return cls(count, weight, total, squares, cubes)

    @classmethod
    def of_sums(cls, count: float, sums: Sequence[Powers], origin: float = 0.0) -> Self:
        """Start from sums of the powers of x less `origin`, under w, w^2 and w^3."""
        weight, total = sums[0][:2]
        squares, cubes = (
            _shift_powers(sums[1][:3], total / weight),
            _shift_powers(sums[2], total / weight),
        )
        return cls(count, weight, total + origin * weight, squares, cubes)

    def __add__(self, other: "Moments") -> "Moments":
        weight, total = self.weight + other.weight, self.total + other.total
        with np.errstate(invalid="ignore", over="ignore"):
            # Centre both parts on the joint mean, and then their sums add.
            ours, theirs = total / weight - self.mean, total / weight - other.mean
            squares, cubes = (
                [
                    a + b
                    for a, b in zip(_shift_powers(x, ours), _shift_powers(y, theirs), strict=True)
                ]
                for x, y in [(self.squares, other.squares), (self.cubes, other.cubes)]
            )
        return Moments(self.count + other.count, weight, total, squares, cubes)

    @property
    def mean(self) -> Floats:
        return self.total / self.weight

    @property
    def total_variance(self) -> Floats:
        """The variance of `total`, taken as 0 for one case."""
        return np.maximum(self.squares[2], 0) * bessel(self.count)


@dataclass(frozen=True)
class Mean:
    """A weighted mean over strata whose sizes were fixed, or over the one stratum None.

    The variance of sum(w x) / sum(w) adds n / (n - 1) sum(w^2 (x - mean)^2) / sum(w)^2 over the
    strata, each with its own n and mean.
    """

    strata: dict[int | None, Moments]

    def __add__(self, other: "Mean") -> "Mean":
        both = {key: x + other.strata[key] for key, x in self.strata.items() if key in other.strata}
        return Mean(self.strata | other.strata | both)

    def summed(self, name: str) -> Any:
        """Add up an attribute of the strata's `Moments`."""
        return sum(getattr(moments, name) for moments in self.strata.values())

    @property
    def value(self) -> Floats:
        return self.summed("total") / self.summed("weight")

    @property
    def se(self) -> Floats:
        """The standard error: infinite with the mean, and NaN for one case."""
        se = np.sqrt(self.summed("total_variance")) / self.summed("weight")
        several_cases = self.summed("count") > 1.5  # counts of copies carry rounding error
        return np.where(np.isfinite(self.value), se if several_cases else np.nan, np.inf)


@dataclass(frozen=True)
class SamplingDesign:
    """How the cases were sampled. By default they are independent, and count the same.

    Attributes
    ----------
    weights : array, optional
        How much each case counts in a mean.
    strata : array, optional
        Each case's state, if the weights fix the states' shares.
    copies : array, optional
        The size of each case's group of duplicates. A group is a cluster: its cases vary together.
    """

    weights: Floats | None = None
    strata: NDArray[np.intp] | None = None
    copies: NDArray[np.intp] | None = None

    def __getitem__(self, rows: Rows) -> "SamplingDesign":
        return SamplingDesign(
            None if self.weights is None else self.weights[rows],
            None if self.strata is None else self.strata[rows],
            None if self.copies is None else self.copies[rows],
        )

    def parts(self, cases: int) -> Iterator[tuple[int | None, Rows, float, Powers | None]]:
        """Yield each stratum, its rows of positive weight, their count, and their w, w^2 and w^3.

        A group of copies counts as one case, and the powers are those of its joint weight.
        """
        if self.weights is None and self.copies is None:
            yield None, slice(None), cases, None
            return
        weights, copies = (np.ones(cases) if x is None else x for x in (self.weights, self.copies))
        counted = weights > 0
        for stratum in [None] if self.strata is None else np.unique(self.strata[counted]).tolist():
            rows = counted if stratum is None else counted & (self.strata == stratum)
            if rows.any():
                own, joint = weights[rows], weights[rows] * copies[rows]
                yield stratum, rows, (1 / copies[rows]).sum(), (own, own * joint, own * joint**2)

    def mean(self, values: Floats, *, skew: bool = False) -> Mean:
        """Reduce the first axis, with `skew` for an interval. A case of no weight adds nothing."""
        with np.errstate(invalid="ignore", over="ignore"):
            return Mean(
                {
                    stratum: Moments.of(values[rows], count, weights, skew)
                    for stratum, rows, count, weights in self.parts(len(values))
                }
            )


def bessel(count: float) -> float:
    """Return n / (n - 1), which makes a variance unbiased, or 0 for one case."""
    return count / (count - 1) if count > 1.5 else 0.0


def _sum_product(*factors: Floats) -> Floats:
    return np.einsum(",".join(["i..."] * len(factors)) + "->...", *factors)


def _shift_powers(sums: Powers, step: Floats) -> Powers:
    """Turn the sums of the powers of x into those of x less `step`."""
    return [
        sum(
            comb(order, power) * sums[power] * (-step) ** (order - power)
            for power in range(order + 1)
        )
        for order in range(len(sums))
    ]
