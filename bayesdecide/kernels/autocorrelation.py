"""The effective sample size, compiled for use inside other kernels."""

import numpy as np
from numpy.typing import NDArray

from ..core.effective_size import geyer_ess
from .compiling import SUMS, kernel

_MOST_LAGS = 1000

# Numba cannot cache code that passes a function as an argument, unless the call is inlined.
_geyer_ess = kernel(geyer_ess, inline="always")


@kernel
def variance_and_ess(centred: NDArray[np.floating], between: float) -> tuple[float, float]:
    """Return the variance and the effective sample size.

    `centred` is (chain, draw), each chain less its own mean, and `between` is the variance of
    those means. Lags are summed directly: good chains need only a few, which beats an FFT.
    """
    if centred.shape[1] < 4:
        return _autocovariance(centred, 0) + between, float(centred.size)
    return _geyer_ess(_autocovariance, centred, centred.shape, between, _MOST_LAGS)


@kernel(inline="always")
def _autocovariance(centred: NDArray[np.floating], lag: int) -> float:
    # Numba would compile the callee again for each literal lag, hence the cast.
    return _lagged_product(centred, np.int64(lag)) / centred.size


@kernel(fastmath=SUMS)
def _lagged_product(centred: NDArray[np.floating], lag: int) -> float:
    total = centred.dtype.type(0)
    for chain in range(len(centred)):
        earlier, later = centred[chain], centred[chain, lag:]
        for draw in range(len(later)):
            total += earlier[draw] * later[draw]
    return float(total)
