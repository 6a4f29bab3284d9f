"""The effective number of draws, for convergence checks and Monte Carlo errors alike."""

import numpy as np
from numpy.typing import NDArray

from .compiling import SUMS, kernel

_MOST_LAGS = 1000


@kernel
def variance_and_ess(centred: NDArray[np.floating], between: float) -> tuple[float, float]:
    """Return the variance, and the effective size by Geyer's monotone sequence as in ArviZ.

    `centred` is (chain, draw), each chain less its own mean, and `between` is the variance of
    those means. Lags are summed directly: good chains need only a few, which beats an FFT.
    """
    # Numba would compile the callee again for each literal lag, hence the casts.
    total, draws = centred.size, centred.shape[1]
    spread = _lagged_product(centred, np.int64(0))
    pooled = spread + between
    if draws < 4 or pooled == 0:
        return pooled, float(total)
    unexplained = 1 - spread * draws / (draws - 1) / pooled
    pair = time = 1 + unexplained + _lagged_product(centred, np.int64(1)) / pooled
    for lag in range(2, min(draws - 2, _MOST_LAGS), 2):
        even = unexplained + _lagged_product(centred, lag) / pooled
        pair = min(pair, even + unexplained + _lagged_product(centred, lag + 1) / pooled)
        if pair <= 0:
            time += max(even, 0.0) / 2
            break
        time += pair
    # Antithetic chains can beat independent draws, but the estimate of that is capped.
    return pooled, total / max(2 * time - 1, 1 / np.log10(total))


@kernel(fastmath=SUMS)
def _lagged_product(centred: NDArray[np.floating], lag: int) -> float:
    """Return the autocovariance at a lag, averaged over chains."""
    total = centred.dtype.type(0)
    for chain in range(len(centred)):
        earlier, later = centred[chain], centred[chain, lag:]
        for draw in range(len(later)):
            total += earlier[draw] * later[draw]
    return float(total) / centred.size
