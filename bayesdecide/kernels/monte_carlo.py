"""The Monte Carlo standard error (MCSE) of a mean over draws."""

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from .autocorrelation import variance_and_ess
from .compiling import kernel
from .selection import sums_about


def mean_error(draws: Floats) -> Floats:
    """Return the MCSE of the mean over the last axis, which holds the chains end to end."""
    rows = np.asarray(draws, dtype=float).reshape(-1, draws.shape[-1])
    return _errors(np.require(rows, requirements=["C", "W"])).reshape(draws.shape[:-1])


@kernel
def spread_and_error(chain: NDArray[np.floating]) -> tuple[float, float]:
    """Return the standard deviation of centred (1, draw) values, and the MCSE of their mean."""
    variance, ess = variance_and_ess(chain, 0.0)
    return np.sqrt(variance), np.sqrt(variance / ess)


@kernel
def _errors(rows: Floats) -> Floats:
    errors, centred = np.empty(len(rows)), np.empty((1, rows.shape[1]))
    for row in range(len(rows)):
        mean = rows[row, 0] + sums_about(rows[row], rows[row, 0])[0] / rows.shape[1]
        for draw in range(rows.shape[1]):
            centred[0, draw] = rows[row, draw] - mean
        errors[row] = spread_and_error(centred)[1]
    return errors
