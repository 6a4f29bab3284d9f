"""The effective sample size (ESS), for both convergence checks and Monte Carlo errors.

It is written in plain Python, so that the checks can call it and Numba can compile it.
"""

import math
from collections.abc import Callable


def geyer_ess[T](
    autocovariance: Callable[[T, int], float],
    series: T,
    shape: tuple[int, ...],
    between: float,
    most_lags: int,
) -> tuple[float, float]:
    """Return the variance and the ESS, by Geyer's (1992) initial monotone sequence, as in ArviZ.

    `autocovariance(series, lag)` is the mean over the chains. It is called only up to the lag at
    which the sum is truncated, which is early for well-mixed chains. `shape` is (chain, draw), and
    `between` is the variance of the chains' means.
    """
    total, draws = shape[0] * shape[1], shape[1]
    within = autocovariance(series, 0)
    pooled = within + between
    if pooled == 0:
        return pooled, float(total)
    offset = 1 - within * draws / (draws - 1) / pooled
    # The autocorrelation at a lag is offset + autocovariance / pooled. Their sum over pairs of an
    # even and an odd lag gives tau, the integrated autocorrelation time.
    even, tau = 1.0, -1.0
    pair = least_pair = even + offset + autocovariance(series, 1) / pooled
    for lag in range(2, min(draws - 2, most_lags), 2):
        if not pair > 0:
            break
        least_pair = min(least_pair, pair)
        tau += 2 * least_pair
        even = offset + autocovariance(series, lag) / pooled
        pair = even + offset + autocovariance(series, lag + 1) / pooled
    if even > 0 or pair >= 0:
        tau += even
    # Antithetic chains can beat independent draws, but the estimate of that is capped.
    return pooled, total / max(tau, 1 / math.log10(total))
