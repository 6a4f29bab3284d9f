"""Thresholds and bins of a probability, and sums over the cases in each bin."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..kernels.compiling import kernel

type Summands = Sequence[Floats | NDArray[np.bool_] | None]  # a value by case; None means 1

POINTS = 101
RARE = 0.05  # hundredths are too coarse for a threshold below this
_PER_DECADE = 24
_TILE = 1024  # values that stay in the cache through a whole search


def threshold_grid(thresholds: ArrayLike | None, *, include_one: bool) -> Floats:
    """Check the user's thresholds, or return every hundredth."""
    if thresholds is None:
        hundredths = np.arange(POINTS) / (POINTS - 1)
        return hundredths if include_one else hundredths[:-1]
    grid = np.atleast_1d(np.asarray(thresholds, dtype=float))
    within = (grid >= 0) & (grid <= 1 if include_one else grid < 1)
    if grid.ndim > 1 or not grid.size or not within.all():
        raise ValueError(f"thresholds is {listing(grid.flat)}; give probabilities between 0 and 1.")
    return grid


def inner_edges(bins: int | Sequence[float]) -> Floats:
    """Return the cuts strictly between 0 and 1 of so many equal bins, or of the given edges."""
    if isinstance(bins, Integral) and int(bins) >= 1:
        return np.arange(1, int(bins)) / int(bins)
    edges = np.asarray(bins)
    listed = edges.ndim == 1 and edges.size and edges.dtype.kind in "iuf"
    if not (listed and (np.diff(edges) > 0).all() and 0 <= edges[0] <= edges[-1] <= 1):
        raise ValueError(
            f"bins is {bins!r}; give a whole number of 1 or more, or rising probabilities as the "
            "edges of bands."
        )
    return edges[(edges > 0) & (edges < 1)].astype(float)


def refine_grid(grid: Floats, bayes_threshold: float, base_rates: list[float]) -> Floats:
    """Add log-spaced thresholds near 0 or 1, if the Bayes threshold or a base rate is there."""
    landmarks, added = np.array([bayes_threshold, *base_rates]), [grid]
    for end in (0, 1):
        distances = abs(landmarks - end)
        nearest = distances[distances > 0].min(initial=1)
        if nearest < RARE:
            decades = -np.log10(max(nearest / 30, 1e-12))
            powers = np.arange(_PER_DECADE + 1, _PER_DECADE * decades)
            steps = np.array([float(f"{x:.2g}") for x in 10 ** (-powers / _PER_DECADE)])
            added.append(abs(end - steps))
            if distances[0] < RARE:
                added.append(landmarks[:1])
    return np.unique(np.concatenate(added).round(15))


def tie_tolerance(grid: Floats, precision: float) -> Floats:
    """Return how far rounding may have moved a probability that equals each threshold."""
    return np.minimum(precision, 1e-3 * np.minimum(grid, 1 - grid))


def sum_between(edges: Floats, probs: Floats, columns: Summands) -> Floats:
    """Return sums over (column, bin). The edges rise, and each belongs to the bin below it."""
    padded = np.full(2 ** len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    sums = np.zeros((len(columns), len(edges) + 1))
    bins = _edges_below(padded, probs)
    for column, own in zip(columns, sums, strict=True):
        _add_by_bin(bins, column, own)
    return sums


def sum_either_side(cuts: Floats, probs: Floats, columns: Summands) -> tuple[Floats, Floats]:
    """Return sums over (column, cut), of the cases up to each cut and of those beyond it."""
    edges, places = np.unique(cuts, return_inverse=True)
    sums = sum_between(edges, probs, columns)
    return sums.cumsum(axis=1)[:, places], sums[:, ::-1].cumsum(axis=1)[:, ::-1][:, places + 1]


@kernel
def _edges_below(edges: Floats, values: Floats) -> NDArray[np.intp]:
    """Do `searchsorted` on 2^k edges, without the branches that a processor would mispredict."""
    places = np.zeros(len(values), np.intp)
    for start in range(0, len(values), _TILE):
        some, own = values[start : start + _TILE], places[start : start + _TILE]
        step = len(edges) // 2
        while step:
            for at in range(len(some)):
                own[at] += step * (edges[np.uintp(own[at] + step - 1)] < some[at])
            step //= 2
    return places


@kernel
def _add_by_bin(
    bins: NDArray[np.intp], values: Floats | NDArray[np.bool_] | None, sums: Floats
) -> None:
    """Do `bincount`, without its passes to check the bins and to convert the values."""
    for at in range(len(bins)):
        sums[bins[at]] += 1 if values is None else values[at]
