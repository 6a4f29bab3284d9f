"""The Monte Carlo error of a mean over draws."""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from .autocorrelation import variance_and_ess
from .compiling import kernel


def mean_error(draws: Floats) -> Floats:
    """Return the error of the mean over the last axis, which holds the chains end to end."""
    centred = np.ascontiguousarray(draws - draws.mean(axis=-1, keepdims=True))
    return _errors(centred.reshape(-1, draws.shape[-1])).reshape(draws.shape[:-1])


@kernel
def spread_and_error(chain: NDArray[np.floating]) -> tuple[float, float]:
    """Return the standard deviation of centred (1, draw) values, and the error of their mean."""
    variance, ess = variance_and_ess(chain, 0.0)
    return np.sqrt(variance), np.sqrt(variance / ess)


@kernel
def _errors(centred: Floats) -> Floats:
    errors = np.empty(len(centred))
    for row in range(len(centred)):
        errors[row] = spread_and_error(centred[row : row + 1])[1]
    return errors
