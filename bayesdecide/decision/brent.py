"""Brent's method for a minimum (Brent 1973, ch. 5), for many cases at once."""

from collections.abc import Callable

import numpy as np

from ..core.aliases import Floats, Indexes

type ByCase = Callable[[Floats, Indexes], Floats]  # of an amount for each of some cases

_GOLDEN = (3 - 5**0.5) / 2
_MOST_STEPS = 100


def close_in(
    risk_of: ByCase, precision: ByCase, bracket: Floats, risks: Floats, cases: Indexes
) -> tuple[Floats, Floats]:
    """Return the best amount and its risk within (3, case) brackets, whose middle is lowest."""
    left, right = bracket[0].copy(), bracket[2].copy()
    order = np.where(risks[0] <= risks[2], [[1], [0], [2]], [[1], [2], [0]])
    # The best three amounts so far, in order, and their risks.
    x, f = (np.take_along_axis(values, order, axis=0) for values in (bracket, risks))
    steps, at = np.stack([right - left] * 2), np.arange(len(cases))  # the last, and that before
    for _ in range(_MOST_STEPS):
        least = precision(x[0, at], cases[at])
        going = np.maximum(right[at] - x[0, at], x[0, at] - left[at]) > 2 * least
        if not (at := at[going]).size:
            break
        best, below, above = x[0, at], left[at] - x[0, at], right[at] - x[0, at]
        step, steps[1, at] = _step(x[:, at], f[:, at], below, above, steps[:, at], least[going])
        steps[0, at], trial = step, best + step
        risk = risk_of(trial, cases[at])
        better = risk < f[0, at]
        beaten, lower = np.where(better, best, trial), better == (step > 0)
        left[at[lower]], right[at[~lower]] = beaten[lower], beaten[~lower]
        rank = np.where(better, 0, 1 + (risk > f[1:, at]).sum(axis=0))
        for values, new in ((x, trial), (f, risk)):
            old, place = values[:, at], np.arange(3)[:, None]
            values[:, at] = np.where(
                place < rank, old, np.where(place == rank, new, old[[0, 0, 1]])
            )
    return x[0], f[0]


def _step(
    x: Floats, f: Floats, below: Floats, above: Floats, steps: Floats, least: Floats
) -> tuple[Floats, Floats]:
    """Step to a parabola's vertex if that is safe, else by the golden section of the larger side.

    Return too the length that the step after the next must halve.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        near, far = (x[0] - x[1]) * (f[0] - f[2]), (x[0] - x[2]) * (f[0] - f[1])
        vertex = ((x[0] - x[2]) * far - (x[0] - x[1]) * near) / (2 * (near - far))
    safe = (below < vertex) & (vertex < above) & (abs(vertex) < abs(steps[1]) / 2)
    larger = np.where(above > -below, above, below)
    step = np.where(safe, vertex, _GOLDEN * larger)
    cramped = (abs(step) < least) | (step - below < least) | (above - step < least)
    return np.where(cramped, np.copysign(least, larger), step), np.where(safe, steps[0], larger)
