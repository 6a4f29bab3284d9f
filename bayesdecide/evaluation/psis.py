"""Pareto smoothed importance sampling for a block of cases at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), as ArviZ implements it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..kernels.compiling import kernel

_LEAST_TAIL = 5
_PRIOR_SHAPE, _PRIOR_WEIGHT = 0.5, 10
# A case that is almost certain in every draw has nearly equal weights. Their small differences may
# have a heavy tail, but move no estimate unless some draw holds this share of all the weight.
_HARMLESS_SHARE = 1 / 500


class ImportanceWeights(NamedTuple):
    """Each case's weights (case, draw), its Pareto k, and whether the weights can be trusted."""

    weights: Floats
    k: Floats
    reliable: NDArray[np.bool_]


def k_limit(draws: int) -> float:
    """Return the largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / np.log10(max(draws, 2)), 0.7)


def loo_weights(log_likelihood: Floats, efficiency: float = 1.0) -> ImportanceWeights:
    """Return the weights that leave each case out, from its log likelihood in each draw.

    `efficiency` is the effective share of the draws. A k of infinity says that the weights are
    of no use, and minus infinity that the largest are all equal, so that there is no tail.
    """
    draws = log_likelihood.shape[1]
    size = int(3 * np.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    least = log_likelihood.min(axis=1, keepdims=True)
    possible = np.isfinite(least[:, 0])
    with np.errstate(invalid="ignore"):
        weights = least - log_likelihood
    weights[~possible] = 0
    np.exp(weights, out=weights)
    nearly_equal = weights.sum(axis=1) > 1 / _HARMLESS_SHARE  # the largest weight is 1
    shapes = np.full(len(weights), np.inf)
    if size >= _LEAST_TAIL:
        largest = np.partition(weights, draws - size - 1, axis=1)[:, draws - size - 1 :]
        _smooth(weights, np.sort(largest, axis=1), shapes)
    weights /= weights.sum(axis=1, keepdims=True)
    shapes[~possible] = np.inf
    return ImportanceWeights(
        weights, shapes, (shapes <= k_limit(draws)) | (nearly_equal & possible)
    )


@kernel
def _smooth(weights: Floats, largest: Floats, shapes: Floats) -> None:
    """Replace each tail by its fitted quantiles. `largest` holds the cutoff, then the tail."""
    size = largest.shape[1] - 1
    exponential = -np.log1p(-(np.arange(size) + 0.5) / size)
    used = np.empty(size + 1, np.int64)
    for case in range(len(weights)):
        row, cutoff, tail = weights[case], largest[case, 0], largest[case, 1:]
        if tail[0] > 1 - 1e-9:
            shapes[case] = -np.inf
            continue
        shape, scale = _fit_pareto(tail - cutoff)
        if not (np.isfinite(shape) and scale > 0):
            # Repeated values allow no fit. They are reliable if many draws share the top weight.
            shapes[case] = -np.inf if tail[size // 2] > 0.5 else np.inf
            continue
        shapes[case] = shape
        used[:] = 0
        for draw in range(len(row)):
            if row[draw] >= tail[0]:
                first = np.searchsorted(tail, row[draw])
                rank = first + used[first]  # equal weights take successive ranks
                if rank < size and tail[rank] == row[draw]:
                    used[first] += 1
                    excess = scale * np.expm1(shape * exponential[rank]) / shape
                    row[draw] = min(cutoff + excess, 1.0)


@kernel
def _fit_pareto(excess: Floats) -> tuple[float, float]:
    """Fit a generalised Pareto's shape and scale to sorted excesses (Zhang and Stephens 2009)."""
    size = len(excess)
    quartile = excess[int(size / 4 - 0.5)]
    if quartile <= excess[0]:
        return np.nan, np.nan
    points = 30 + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = _mean_logs(rates, excess)
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    posterior = np.exp(profile - profile.max())
    rate = (posterior * rates).sum() / posterior.sum()
    shape = np.log1p(-rate * excess).mean()
    return (size * shape + _PRIOR_WEIGHT * _PRIOR_SHAPE) / (size + _PRIOR_WEIGHT), -shape / rate


@kernel
def _mean_logs(rates: Floats, excess: Floats) -> Floats:
    """Return the mean of log(1 - rate * excess) for each rate, with one log for many factors."""
    totals, products = np.zeros(len(rates)), np.ones(len(rates))
    widest = np.log(max(1 - rates[0] * excess[-1], 1 / (1 - rates[-1] * excess[-1])))
    run = max(int(600 / widest), 1) if widest < 600 else 1  # a product that stays in range
    for start in range(0, len(excess), run):
        for value in excess[start : start + run]:
            for at in range(len(rates)):
                products[at] *= 1 - rates[at] * value
        totals += np.log(products)
        products[:] = 1.0
    return totals / len(excess)
