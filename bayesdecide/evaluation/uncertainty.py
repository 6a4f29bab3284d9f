"""Intervals of means and proportions, over a sample of cases.

A mean's interval is that of the Bayesian bootstrap (Rubin 1981), which for a loss table is a
Dirichlet over the confusion counts. Its quantiles come from its first three moments, as those of a
shifted gamma. A sample may lack the costly case altogether, so each bound adds its own
pseudo-observations, as Fay and Feuer (1997) do for a weighted sum of rare events.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import special

from ..core.aliases import Floats
from ..kernels.intervals import CI_BOUND, Interval
from .moments import Mean

# The weights of a bound's pseudo-observations: one beyond the bound, and one on the other side if
# the sample is skewed that way. Jeffreys's 1/2 covers only 82% where two costly cases are expected;
# these come close to the mid-p interval.
_OUTWARD, _INWARD = 0.7, 0.35
# Where no cost is known beforehand, the case beyond lies this many times as far out as the skew
# suggests, because a sample from a long tail seldom reaches the part that moves the mean.
_LONG_TAIL = 3.0
_FORBIDDEN = 1e100  # such a cost stands for infinity, and its powers would overflow
_LEAST_SKEW = 1e-4  # a gamma of less skewness is as good as normal


@dataclass(frozen=True)
class CellCosts:
    """What the cases that got each action would have cost in each state, whichever occurred.

    A cell is an (action, state) pair. `sums` holds the count, the sum of the costs and the sum of
    their squares, over (3, ..., action, state). They size the pseudo-observation of an interval.
    """

    sums: Floats

    @classmethod
    def of(cls, costs: Floats, actions: NDArray[np.intp], count: int) -> Self:
        """Reduce (case, state) costs by each case's position among `count` actions."""
        sums, taken = np.empty((3, count, costs.shape[1])), np.bincount(actions, minlength=count)
        for state, column in enumerate(np.ascontiguousarray(costs.T)):
            sums[0, :, state] = taken
            finite = abs(column) < _FORBIDDEN
            if not finite.all():
                sums[0, :, state] = np.bincount(actions, finite, count)
                column = np.where(finite, column, 0)
            sums[1:, :, state] = [np.bincount(actions, x, count) for x in (column, column * column)]
        return cls(sums)

    @classmethod
    def weighted(cls, costs: Floats, weights: ArrayLike) -> Self:
        """Give each of some costs over (..., action, state) a weight. Infinite ones get none."""
        finite = abs(costs) < _FORBIDDEN
        costs, weights = np.where(finite, costs, 0), finite * np.asarray(weights)
        return cls(np.array([weights, weights * costs, weights * costs**2]))

    def __add__(self, other: "CellCosts") -> "CellCosts":
        return CellCosts(self.sums + other.sums)

    def farthest(self, mean: Floats, state: int | None, side: int) -> Floats:
        """Return the largest root mean square distance of a cell on one side of a mean."""
        count, total, squares = self.sums if state is None else self.sums[..., [state]]
        distance = side * (total / count - np.asarray(mean)[..., None, None])
        spread = np.maximum(squares / count - np.square(total / count), 0)
        return np.where(distance > 0, np.sqrt(distance**2 + spread), 0).max(axis=(-2, -1))

    def cost_range(self) -> Floats:
        """Return the least and greatest cost over a last axis, if no cell varies by case."""
        count, total, squares = self.sums
        costs, cells = total / count, (-2, -1)
        varies = (squares / count > costs**2 * (1 + 1e-14)).any(axis=cells)
        ends = np.stack([np.fmin.reduce(costs, cells), np.fmax.reduce(costs, cells)], axis=-1)
        return np.where(varies[..., None], [-np.inf, np.inf], ends)


def mean_bounds(mean: Mean, prob: float, cells: CellCosts | None = None) -> Floats:
    """Return the interval of a mean over a last axis. It always holds the mean.

    Equal values with no `cells` say nothing of how far another may lie, so they bound nothing.
    """
    value, se = mean.value, mean.se
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        margins = np.stack([side * _margin(mean, prob, cells, side) for side in (-1, 1)], axis=-1)
        if cells is not None:
            down, up = np.moveaxis(cells.cost_range() - np.asarray(value)[..., None], -1, 0)
            margins = margins.clip(np.fmin(down, 0)[..., None], np.fmax(up, 0)[..., None])
    if cells is None:
        margins[se <= 1e-15 * abs(value) / np.sqrt(mean.summed("count"))] = -np.inf, np.inf
    margins[np.isnan(se)] = np.nan
    margins[~np.isfinite(value)] = 0
    return np.asarray(value)[..., None] + margins


def _margin(mean: Mean, prob: float, cells: CellCosts | None, side: int) -> Floats:
    """Return how far one bound lies from the mean. `side` is -1 for the lower, 1 for the upper."""
    count, weight, strata = mean.summed("count"), mean.summed("weight"), mean.strata
    second = sum(np.maximum(x.squares[2], 0) for x in strata.values()) / weight**2
    third = side * sum(x.cubes[3] for x in strata.values()) / weight**3
    # How far one case of the kind that skews the sample moves the mean: at most a standard error.
    skew_step = np.where(second > 0, np.clip(third / second, -np.sqrt(second), np.sqrt(second)), 0)
    outward, inward = np.maximum(skew_step, 0), np.minimum(skew_step, 0)
    if cells is None:
        outward = _LONG_TAIL * outward
    else:
        for state, x in strata.items():
            unseen = cells.farthest(x.mean, state, side) * x.squares[0] / x.weight / weight
            outward = np.maximum(outward, unseen * _shrinkage(x.count))
    shift, prior_second, prior_third = (
        _OUTWARD * outward**k + _INWARD * inward**k for k in (1, 2, 3)
    )
    sd = np.sqrt(second + prior_second)
    skew = np.where(sd > 0, 2 * (third + prior_third) / sd**3, 0) * count / (count + 2)
    # Student's t allows for the error of the variance.
    tail = special.ndtr(special.stdtrit(max(count - len(strata), 1), (1 - prob) / 2))
    return np.maximum(shift * _shrinkage(count) + sd * _gamma_quantile(skew, max(tail, 1e-15)), 0)


def _shrinkage(count: float) -> float:
    """Return the share of its distance that is left once a new case has moved the mean."""
    return count / (count + _OUTWARD)


def _gamma_quantile(skew: Floats, tail: float) -> Floats:
    """Return what a gamma of mean 0, variance 1 and this skewness exceeds with chance `tail`."""
    skew = np.where(abs(skew) > _LEAST_SKEW, skew, _LEAST_SKEW)
    shape = 4 / skew**2
    return (special.gammainccinv(shape, np.where(skew > 0, tail, 1 - tail)) - shape) * skew / 2


def mean_interval(
    mean: Mean, like: xr.DataArray, ci_prob: float | None, cells: CellCosts | None = None
) -> xr.DataArray:
    """Return the interval of a mean that is labelled as `like`, with a last dim ``ci_bound``."""
    prob = Interval.resolve(ci_prob).prob
    bounds = xr.DataArray(mean_bounds(mean, prob, cells), like.coords, (*like.dims, "ci_bound"))
    return bounds.assign_coords(ci_bound=CI_BOUND).assign_attrs(ci_prob=prob)


class StratumSums(NamedTuple):
    """Sums over some of a stratum's cases under w, w^2 and w^3, and its `totals` of those."""

    stratum: int | None
    cases: float
    totals: Sequence[float]
    values: Sequence[Floats]


def proportion_bounds(strata: Sequence[StratumSums], prob: float) -> tuple[Floats, Floats]:
    """Return a proportion and its Wilson (1927) interval, which keeps its width at 0 and at 1.

    The first two sums are over all the cases that count and over the hits. The interval is that
    of as many unweighted cases as would give the same variance.
    """
    z = special.ndtri([(1 - prob) / 2, (1 + prob) / 2])
    (weight, hits), (squared_weight, _) = np.sum([x.values[:2] for x in strata], axis=0)[:, :2]
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.clip(hits / weight, 0, 1)
        squares = np.maximum(sum(_residual_squares(x, share) for x in strata), 1e-100)
        # At 0 and at 1 there is no variance to match, and the weights say what the cases count.
        mixed = (share > 0) & (share < 1)
        cases = weight**2 * np.where(mixed, share * (1 - share) / squares, 1 / squared_weight)
        cases, hit = cases[..., None], share[..., None]
        margin = np.sqrt(cases * hit * (1 - hit) + z**2 / 4) * z
        return share, np.clip((cases * hit + z**2 / 2 + margin) / (cases + z**2), 0, 1)


def _residual_squares(sums: StratumSums, share: Floats) -> Floats:
    """Return a stratum's centred sum of squares of hit - share, taken as 0 in other cases."""
    (weight, hits), (squared_weight, squared_hits) = (x[:2] for x in sums.values[:2])
    mean = (hits - share * weight) / sums.totals[0]
    first = squared_hits - share * squared_weight
    second = squared_hits * (1 - share) ** 2 + (squared_weight - squared_hits) * share**2
    return second - 2 * mean * first + mean**2 * sums.totals[1]
