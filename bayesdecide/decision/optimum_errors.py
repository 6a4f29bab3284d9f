"""The Monte Carlo error of a best amount."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..kernels.monte_carlo import mean_error
from .quadrature.rules import Losses
from .search import ScalarSearch, risks_of

BATCHES = 10
_RISE = 0.01  # in the loss's sd: the risk's rise at the distance over which its slope is taken


class Optimum(NamedTuple):
    """For each case. `draws` is (case, draw); `error` and `sd` are what `refined` takes."""

    mcse: Floats
    draws: Floats
    error: Floats
    sd: Floats
    hangs_on_tails: NDArray[np.bool_]


def describe(search: ScalarSearch, best: Floats, *, draws: bool = True) -> Optimum:
    """Return the risk's draws at the best amounts, and the errors of those amounts.

    An error in the risk's slope moves its minimum by that error over its curvature. Both are
    taken over a distance at which the risk has clearly risen, so kinks and jumps average out.
    Without `draws`, only the rule's error is found.
    """
    ends, found = _stencil(search, best)
    risks, errors = risks_of(found), np.hstack([losses.disagreement for losses in found])
    error, sd = abs(errors).max(axis=1), found[0].sd[:, 0]
    tails = found[0].hangs_on_tails[:, 0]
    cases, undefined = np.arange(len(best)), np.zeros(len(best), dtype=bool)
    for losses in (x for x in found if np.isnan(x.mean).any()):
        undefined |= (np.isnan(losses.mean) & np.isfinite(losses.values).any(axis=2)).any(axis=1)
    search.refuse(undefined, cases, "falls until the function gives NaN for some outcomes")
    if not draws:
        return Optimum(np.zeros(len(best)), np.empty((len(best), 0)), error, sd, tails)
    middle, change, noise = _middle_and_change(found)
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes = (risks[:, 1:] - risks[:, :1]) / (ends - best[:, None])
        width = ends[:, 1] - ends[:, 0]
        curvature = abs(2 * (slopes[:, 1] - slopes[:, 0]) / width)
        slope_error = np.hypot(mean_error(change), noise) / width
        # The rule's error can hide a rise as large as its own change between the amounts.
        mcse = np.sqrt(np.square(slope_error / curvature) + np.ptp(errors, axis=1) / curvature)
    mcse = np.where(search.at_bound(best) | np.isnan(mcse), 0.0, np.minimum(mcse, width))
    return Optimum(mcse, middle, error, sd, tails)


def batches(draws: int) -> list[slice]:
    """Split the draws into equal runs, each of which gives an optimum of its own."""
    size = draws // BATCHES
    return [slice(at * size, (at + 1) * size) for at in range(BATCHES)] if size > 1 else []


def batch_error(optima: Floats, change: Callable[[Floats], Floats]) -> Floats:
    """Return the error of an optimum from drawn outcomes, given the optima of the `batches`.

    It shrinks as the square root of the draws, or as their cube root if the loss jumps (Kim and
    Pollard 1990). To tell which, ``change(step)`` gives the (amount, draw) change in the loss over
    a step to each side: an eighth of the step then leaves a third of its spread, not an eighth.
    """
    spread = optima.std(axis=0, ddof=1)
    with np.errstate(invalid="ignore"):
        wide, narrow = (change(spread * share).std(axis=-1) for share in (1, 1 / 8))
    return spread / BATCHES ** np.where(narrow > 0.2 * wide, 1 / 3, 1 / 2)


def _stencil(search: ScalarSearch, best: Floats) -> tuple[Floats, list[Losses]]:
    """Return amounts on both sides of the best, where the risk is higher by about `_RISE`.

    The losses are those of the best and then of those.
    """
    cases = np.arange(len(best))
    reach = search.size(best, cases) / 30

    def around(at: Indexes) -> Floats:
        amounts = best[at, None] + reach[at, None] * [0, -1, 1]
        return amounts.clip(search.low[at, None], search.high[at, None])

    amounts = around(cases)
    found = list(search.losses(amounts, cases))
    risks, target = risks_of(found), _RISE * found[0].sd[:, 0]
    at, moved = cases[(target > 0) & ~search.at_bound(best)], False
    for _ in range(8):
        rise = (risks[at, 1:].mean(axis=1) - risks[at, 0]) / target[at]
        factor = rise.clip(1 / 400, 400) ** -0.5
        room = amounts[at, 2] - amounts[at, 1] < search.high[at] - search.low[at]
        off = (factor < 0.4) | ((factor > 2) & room)
        if not (at := at[off]).size:
            break
        reach[at] *= factor[off]
        amounts[at], moved = around(at), True
        risks[at, 1:] = risks_of(search.losses(amounts[at, 1:], cases[at]))
    return amounts[:, 1:], list(search.losses(amounts, cases)) if moved else found


def _middle_and_change(found: list[Losses]) -> tuple[Floats, Floats, Floats]:
    """Return draws of the best amount's risk and of the change across it, and the noise in that."""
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
