"""The Monte Carlo standard error of an optimal amount."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..kernels.monte_carlo import mean_error
from .quadrature.rules import Losses
from .search import ScalarSearch, risks_of

BATCHES = 10
_RISE = 0.01  # finite differences span a rise in the risk of this many sd of the loss


class Optimum(NamedTuple):
    """Figures for each case's best amount.

    `draws` is its risk over (case, draw). `error` is the quadrature error and `sd` the loss's
    standard deviation, from which `refined` decides whether to use more nodes.
    """

    mcse: Floats
    draws: Floats
    error: Floats
    sd: Floats
    depends_on_tails: NDArray[np.bool_]


def assess_optimum(search: ScalarSearch, best: Floats, *, draws: bool = True) -> Optimum:
    """Return the draws of the risk at the best amounts, and the MCSE of those amounts.

    By the delta method, the error in a minimum is the error in the risk's slope divided by its
    curvature. Both are finite differences, over a step wide enough to average out points where the
    loss is not smooth. Without `draws`, only the quadrature error is computed.
    """
    ends, found = _stencil(search, best)
    risks, errors = risks_of(found), np.hstack([losses.disagreement for losses in found])
    error, sd = abs(errors).max(axis=1), found[0].sd[:, 0]
    tails = found[0].depends_on_tails[:, 0]
    cases, undefined = np.arange(len(best)), np.zeros(len(best), dtype=bool)
    for losses in found:
        if np.isnan(losses.mean).any():
            partly_nan = np.isnan(losses.mean) & np.isfinite(losses.values).any(axis=2)
            undefined |= partly_nan.any(axis=1)
    search.refuse(undefined, cases, "falls until the function gives NaN for some outcomes")
    if not draws:
        return Optimum(np.zeros(len(best)), np.empty((len(best), 0)), error, sd, tails)
    middle, change, noise = _middle_and_change(found)
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes = (risks[:, 1:] - risks[:, :1]) / (ends - best[:, None])
        width = ends[:, 1] - ends[:, 0]
        curvature = abs(2 * (slopes[:, 1] - slopes[:, 0]) / width)
        slope_error = np.hypot(mean_error(change), noise) / width
        # Quadrature error that varies between the amounts can hide a rise in the risk of that size.
        mcse = np.sqrt(np.square(slope_error / curvature) + np.ptp(errors, axis=1) / curvature)
    mcse = np.where(search.at_bound(best) | np.isnan(mcse), 0.0, np.minimum(mcse, width))
    return Optimum(mcse, middle, error, sd, tails)


def batches(draws: int) -> list[slice]:
    """Split the draws into equal consecutive batches, or none if there are too few."""
    size = draws // BATCHES
    return [slice(at * size, (at + 1) * size) for at in range(BATCHES)] if size > 1 else []


def batch_error(optima: Floats, change: Callable[[Floats], Floats]) -> Floats:
    """Return the MCSE of an optimum over drawn outcomes, from the optima of the `batches`.

    The error falls as n^(-1/2), or as n^(-1/3) if the loss is discontinuous (Kim and Pollard 1990).
    ``change(step)`` tells which: it gives the (amount, draw) change in the loss across the optimum.
    Dividing the step by 8 divides its sd by 8 for a continuous loss, but only by about 3 for a
    discontinuous one.
    """
    spread = optima.std(axis=0, ddof=1)
    with np.errstate(invalid="ignore"):
        wide, narrow = (change(spread * share).std(axis=-1) for share in (1, 1 / 8))
    return spread / BATCHES ** np.where(narrow > 0.2 * wide, 1 / 3, 1 / 2)


def _stencil(search: ScalarSearch, best: Floats) -> tuple[Floats, list[Losses]]:
    """Return amounts on both sides of the best, where the risk is higher by about `_RISE`.

    Also return the losses at the best amount, at the lower and at the upper, in that order.
    """
    cases = np.arange(len(best))
    step = search.size(best, cases) / 30

    def around(active: Indexes) -> Floats:
        amounts = best[active, None] + step[active, None] * [0, -1, 1]
        return amounts.clip(search.low[active, None], search.high[active, None])

    amounts = around(cases)
    found = list(search.losses(amounts, cases))
    risks, target = risks_of(found), _RISE * found[0].sd[:, 0]
    active, moved = cases[(target > 0) & ~search.at_bound(best)], False
    for _ in range(8):
        rise = (risks[active, 1:].mean(axis=1) - risks[active, 0]) / target[active]
        factor = rise.clip(1 / 400, 400) ** -0.5
        room = amounts[active, 2] - amounts[active, 1] < search.high[active] - search.low[active]
        mis_sized = (factor < 0.4) | ((factor > 2) & room)
        active = active[mis_sized]
        if not active.size:
            break
        step[active] *= factor[mis_sized]
        amounts[active], moved = around(active), True
        risks[active, 1:] = risks_of(search.losses(amounts[active, 1:], cases[active]))
    return amounts[:, 1:], list(search.losses(amounts, cases)) if moved else found


def _middle_and_change(found: list[Losses]) -> tuple[Floats, Floats, Floats]:
    """Return draws of the middle risk, and of upper less lower, and the latter's noise."""
    with np.errstate(invalid="ignore"):
        if len(found) == 1:
            values = found[0].values
            both = Losses(
                found[0].rule, np.stack([values[:, 0], values[:, 2] - values[:, 1]], axis=1)
            )
            draws = both.draws()
            return draws[:, 0], draws[:, 1], both.noise[:, 1]
        middle, below, above = (losses.draws()[:, 0] for losses in found)
        return middle, above - below, found[2].minus(found[1]).noise[:, 0]
