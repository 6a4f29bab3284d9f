"""Risk-averse criteria. Each transforms the draws so that their mean is the criterion."""

from collections.abc import Callable, Hashable
from numbers import Real

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from ..core.labels import locate

type Utility = Callable[[Floats], ArrayLike]

_HALVINGS = 60  # narrows any bracket to its own rounding error


def require_level(level: object, name: str) -> None:
    """Raise unless `level` is the probability at which a tail starts."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(
            f"{name} is {level!r}; give a level between 0 and 1, such as 0.95 for the worst 5%."
        )


def value_at_risk(losses: xr.DataArray, level: float, dims: list[Hashable]) -> xr.DataArray:
    """Return the least loss that a share `level` of the draws do not exceed."""
    if not dims:
        return losses
    return losses.reduce(np.quantile, dims, q=level, method="inverted_cdf")


def shortfall_draws(losses: xr.DataArray, level: float, dims: list[Hashable]) -> xr.DataArray:
    """Return VaR + max(loss - VaR, 0) / (1 - level), whose mean is the expected shortfall.

    The form is Rockafellar and Uryasev's (2000). Unlike the mean of the draws beyond VaR, it is
    right when many draws equal VaR, and its Monte Carlo error is that of the expected shortfall.
    """
    start = value_at_risk(losses, level, dims)
    return (losses - start).where(losses > start, 0) / (1 - level) + start


def shortfall_if_known(losses: xr.DataArray, level: float, dims: list[Hashable]) -> xr.DataArray:
    """Return the expected shortfall of taking the best action in every draw."""
    return shortfall_draws(losses.min("action"), level, dims).mean(dims)


def disutility_draws(losses: xr.DataArray, utility: Utility) -> xr.DataArray:
    """Return -utility(-loss). A forbidden action stays forbidden."""
    if not callable(utility):
        raise ValueError(f"utility is {utility!r}; give a function of an array of gains.")
    allowed = np.isfinite(losses.values)
    given = losses.values[allowed].astype(float)
    disutility = np.full(losses.shape, np.inf)
    disutility[allowed] = _disutility(given, utility)
    result = losses.copy(data=disutility)
    if not (disutility > -np.inf).all():
        raise ValueError(
            f"The utility is NaN or inf at {locate(~(result > -np.inf))}. It is called with "
            "gains, which are minus the losses, and must be defined for all of them."
        )
    by_loss = disutility[allowed][np.argsort(given)]
    if len(by_loss) and by_loss[0] == by_loss[-1] and np.ptp(given) > 0:
        raise ValueError(
            f"The utility is {-by_loss[0]:g} for every gain from {-given.max():g} to "
            f"{-given.min():g}, so it ranks no action. Scale it to the size of the gains."
        )
    if ((by_loss[1:] < by_loss[:-1]) & ~np.isclose(by_loss[1:], by_loss[:-1], 1e-9, 0)).any():
        raise ValueError(
            "The utility falls as the gain rises. It is called with gains, which are minus the "
            "losses, so it must increase: for example, lambda gain: -np.exp(-gain / 1000)."
        )
    return result


def certainty_equivalent(
    losses: xr.DataArray, risk: xr.DataArray, utility: Utility, dims: list[Hashable]
) -> xr.DataArray:
    """Return the sure loss whose disutility is `risk`, by bisection between the extreme draws."""
    allowed = np.isfinite(risk.values)
    low, high = (
        end.transpose(*risk.dims).values[allowed].astype(float)
        for end in (losses.min(dims), losses.max(dims))
    )
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        under = _disutility(middle, utility) < risk.values[allowed]
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    sure = np.full(risk.shape, np.inf)
    sure[allowed] = high
    return risk.copy(data=sure)


def _disutility(losses: Floats, utility: Utility) -> Floats:
    with np.errstate(all="ignore"):
        values = np.asarray(utility(-losses), dtype=float)
    if values.shape != losses.shape:
        raise ValueError(
            f"The utility turned {losses.size} gains into an array of shape {values.shape}. "
            "It must return one utility for each gain."
        )
    return -values
