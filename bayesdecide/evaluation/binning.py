"""Cuts of a probability, and sums over the cases between them. A column of None counts them."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..kernels.compiling import kernel

POINTS = 101
RARE = 0.05  # hundredths are too coarse for a threshold below this
_PER_DECADE = 24


def threshold_grid(thresholds: Any, *, include_one: bool) -> Floats:
    """Check the user's thresholds, or return every hundredth."""
    if thresholds is None:
        return np.arange(POINTS - (not include_one)) / (POINTS - 1)
    grid = np.atleast_1d(np.asarray(thresholds, dtype=float))
    within = (grid >= 0) & (grid <= 1 if include_one else grid < 1)
    if grid.ndim > 1 or not grid.size or not within.all():
        raise ValueError(f"thresholds is {listing(grid.flat)}; give probabilities between 0 and 1.")
    return grid


def inner_edges(bins: Any) -> Floats:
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


def refined(grid: Floats, crossing: float, shares: list[float]) -> Floats:
    """Add thresholds in geometric steps towards an end that the crossing or a share is near."""
    marks, added = np.array([crossing, *shares]), [grid]
    for end in (0, 1):
        near = abs(marks - end)
        if (least := near[near > 0].min(initial=1)) < RARE:
            powers = np.arange(_PER_DECADE + 1, -_PER_DECADE * np.log10(max(least / 30, 1e-12)))
            steps = np.array([float(f"{x:.2g}") for x in 10 ** (-powers / _PER_DECADE)])
            added += [abs(end - steps), marks[:1][near[:1] < RARE]]
    return np.unique(np.concatenate(added).round(15))


def slack(grid: Floats, precision: float) -> Floats:
    """Return how far rounding may have moved a probability that equals each threshold."""
    return np.minimum(precision, 1e-3 * np.minimum(grid, 1 - grid))


def sum_between(edges: Floats, chances: Floats, columns: list[Any]) -> Floats:
    """Return sums over (column, bin). The edges rise, and each belongs to the bin below it."""
    padded = np.full(2 ** len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    bins = _edges_below(padded, chances)
    return np.array([np.bincount(bins, column, len(edges) + 1) for column in columns], dtype=float)


def sum_either_side(cuts: Floats, chances: Floats, columns: list[Any]) -> tuple[Floats, Floats]:
    """Return sums over (column, cut), of the cases up to each cut and of those beyond it."""
    edges, places = np.unique(cuts, return_inverse=True)
    sums = sum_between(edges, chances, columns)
    return sums.cumsum(axis=1)[:, places], sums[:, ::-1].cumsum(axis=1)[:, ::-1][:, places + 1]


@kernel
def _edges_below(edges: Floats, values: Floats) -> NDArray[np.intp]:
    """Bisect a power of two of edges without branches, which `searchsorted` would mispredict."""
    places = np.zeros(len(values), np.intp)
    step = len(edges) // 2
    while step:
        for at in range(len(values)):
            places[at] += step * (edges[places[at] + step - 1] < values[at])
        step //= 2
    return places
