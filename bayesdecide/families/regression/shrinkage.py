"""Learning the prior scales of a regression's coefficients from the marginal likelihood.

Coefficients of one kind share a scale, found by the fixed point of MacKay (1992), "Bayesian
interpolation". Each scale and the noise have a flat prior, and get the mode of their logarithm, so
none is 0. A coefficient too large for its pool leaves it, and is not shrunk.

All is in standard deviations of the target. A `triangle` is R of the QR factors of [design, y].
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.special import gammaln

from ...core.aliases import Floats

LEAST_NOISE = 1e-8
FREE = -1  # the pool of coefficients that keep a wide scale

_MOST_NOISE = 1.0  # the target's whole spread
_STEPS, _ROUNDS = 60, 5
_TOLERANCE = 0.01  # the change in the logarithm of any posterior variance
_POOL_SCALES = np.geomspace(1e-3, 1, 30)  # tried for what remains of a pool, as shares of its own


class Shrunk(NamedTuple):
    """The posterior given some scales, with each coefficient in units of its prior scale."""

    scales: Floats
    noise: float
    means: Floats
    variances: Floats
    squares: float  # of the residuals and the means, in units of the noise

    @classmethod
    def under(cls, triangle: Floats, scales: Floats, noise: float) -> "Shrunk":
        factor = posterior_factor(triangle * np.r_[scales, 1] / noise)
        inverse = lapack.dtrtri(factor[:-1, :-1])[0]
        means, variances = inverse @ factor[:-1, -1], np.vecdot(inverse, inverse)
        return cls(scales, noise, means, variances, factor[-1, -1] ** 2)

    @property
    def determined(self) -> Floats:
        """How far the data, and not the prior, determine each coefficient: MacKay's gamma."""
        return np.maximum(1 - self.variances, 1e-12)


def posterior_factor(triangle: Floats) -> Floats:
    """Return the triangle with a unit Normal prior: a row for each coefficient that observes 0."""
    size = triangle.shape[1]
    prior = np.diag(np.r_[np.ones(size - 1), 0])
    factor = lapack.dtpqrt(len(triangle), min(size, 32), prior, triangle)[0]
    return factor * np.where(np.diag(factor) < 0, -1, 1)[:, None]


def learn_scales(
    triangle: Floats, rows: int, pools: NDArray[np.intp], scales: Floats, noise: float
) -> Shrunk:
    """Shrink from wide `scales` and the least squares `noise`, with a scale for each pool."""
    pools, scales = pools.copy(), scales.copy()
    for _ in range(_ROUNDS):
        shrunk = _fixed_point(triangle, rows, pools, scales, noise)
        scales, noise = shrunk.scales.copy(), shrunk.noise
        # What the rows alone say of each coefficient, with the others under their priors.
        estimates = scales * shrunk.means / shrunk.determined
        error_variances = scales**2 * shrunk.variances / shrunk.determined
        strong = []
        for pool in np.unique(pools[pools != FREE]):
            own = np.flatnonzero(pools == pool)
            strong += list(
                own[_outliers_of_pool(estimates[own], error_variances[own], scales[own[0]])]
            )
        if not strong:
            break
        pools[strong], scales[strong] = FREE, np.maximum(2 * abs(estimates[strong]), 1)
    return shrunk


def _fixed_point(
    triangle: Floats, rows: int, pools: NDArray[np.intp], scales: Floats, noise: float
) -> Shrunk:
    pooled, shrunk = pools != FREE, Shrunk.under(triangle, scales, noise)
    for _ in range(_STEPS):
        sizes, counts = (
            np.bincount(pools[pooled], each[pooled])[pools[pooled]]
            for each in (shrunk.means**2, shrunk.determined)
        )
        scales = shrunk.scales.copy()
        # A pool that the rows say little of may widen, but only as far as a free coefficient.
        scales[pooled] *= np.sqrt(
            np.minimum((sizes + 1) / counts, np.maximum(sizes, scales[pooled] ** -2))
        )
        residual = max(shrunk.squares - float(shrunk.means @ shrunk.means), 0.0)
        noise = shrunk.noise * np.sqrt((residual + 1) / max(rows - shrunk.determined.sum(), 1e-6))
        last = shrunk
        shrunk = Shrunk.under(triangle, scales, np.clip(noise, LEAST_NOISE, _MOST_NOISE))
        change = shrunk.variances / last.variances * (shrunk.scales / last.scales) ** 2
        if abs(np.log(np.r_[change, shrunk.noise / last.noise])).max() < _TOLERANCE:
            break
    return shrunk


def _outliers_of_pool(estimates: Floats, error_variances: Floats, scale: float) -> NDArray[np.intp]:
    """Return the coefficients that are more probable outside their pool than in it.

    Any number of them, up to half, is as likely a priori.
    """

    def log_density(variance: Floats) -> Floats:
        return (
            -(np.log(variance + error_variances) + estimates**2 / (variance + error_variances)) / 2
        )

    count, tried = len(estimates), scale * _POOL_SCALES[:, None]
    within = log_density(tried**2)
    gains = log_density(np.maximum(4 * estimates**2, 1)) - within
    order = np.argsort(-gains, axis=1)[:, : count // 2]
    totals = np.pad(np.take_along_axis(gains, order, 1).cumsum(axis=1), ((0, 0), (1, 0)))
    leaving = np.arange(totals.shape[1])
    choices = -gammaln(leaving + 1) - gammaln(count - leaving + 1)
    scores = within.sum(axis=1, keepdims=True) + np.log(tried) + totals - choices
    best, chosen = np.unravel_index(scores.argmax(), scores.shape)
    return order[best, :chosen]
