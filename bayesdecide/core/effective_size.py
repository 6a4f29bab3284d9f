"""The effective number of draws, for convergence checks and Monte Carlo errors alike.

It is plain Python, which the checks run as it stands and the kernels compile.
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
    """Return the variance, and the effective size by Geyer's monotone sequence as in ArviZ.

    `autocovariance(series, lag)` is the mean over the chains, and is asked only for the lags that
    count: a few, in good chains. `shape` is (chain, draw), and `between` is the variance of the
    chains' means.
    """
    total, draws = shape[0] * shape[1], shape[1]
    within = autocovariance(series, 0)
    pooled = within + between
    if pooled == 0:
        return pooled, float(total)
    unexplained = 1 - within * draws / (draws - 1) / pooled
    even, time = 1.0, -1.0
    pair = least = even + unexplained + autocovariance(series, 1) / pooled
    for lag in range(2, min(draws - 2, most_lags), 2):
        if not pair > 0:
            break
        least = min(least, pair)
        time += 2 * least
        even = unexplained + autocovariance(series, lag) / pooled
        pair = even + unexplained + autocovariance(series, lag + 1) / pooled
    if even > 0 or pair >= 0:
        time += even
    # Antithetic chains can beat independent draws, but the estimate of that is capped.
    return pooled, total / max(time, 1 / math.log10(total))
