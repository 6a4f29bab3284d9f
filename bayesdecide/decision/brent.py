"""Brent's method for a minimum (Brent 1973, ch. 5), for many cases at once."""

from collections.abc import Callable

import numpy as np

from ..core.aliases import Floats, Indexes

type ByCase = Callable[[Floats, Indexes], Floats]  # (amounts, cases) to a value for each case

_GOLDEN = (3 - 5**0.5) / 2
_MOST_STEPS = 100


def brent_minimum(
    risk_of: ByCase, precision: ByCase, bracket: Floats, risks: Floats, cases: Indexes
) -> tuple[Floats, Floats]:
    """Return the best amount and its risk within (3, case) brackets, whose middle is lowest."""
    left, right = bracket[0].copy(), bracket[2].copy()
    order = np.where(risks[0] <= risks[2], [[1], [0], [2]], [[1], [2], [0]])
    # The best three amounts so far, in order, and their risks.
    x, f = (np.take_along_axis(values, order, axis=0) for values in (bracket, risks))
    steps = np.stack([right - left] * 2)  # the last step, and the one before it
    active = np.arange(len(cases))
    for _ in range(_MOST_STEPS):
        tolerance = precision(x[0, active], cases[active])
        unconverged = (
            np.maximum(right[active] - x[0, active], x[0, active] - left[active]) > 2 * tolerance
        )
        active = active[unconverged]
        if not active.size:
            break
        best, below, above = x[0, active], left[active] - x[0, active], right[active] - x[0, active]
        step, steps[1, active] = _step(
            x[:, active], f[:, active], below, above, steps[:, active], tolerance[unconverged]
        )
        steps[0, active], trial = step, best + step
        risk = risk_of(trial, cases[active])
        better = risk < f[0, active]
        # The worse of the two points becomes the end of the bracket on its side.
        beaten, lower = np.where(better, best, trial), better == (step > 0)
        left[active[lower]], right[active[~lower]] = beaten[lower], beaten[~lower]
        # Insert the trial among the best three, moving the worse ones down.
        rank = np.where(better, 0, 1 + (risk > f[1:, active]).sum(axis=0))
        for values, new in ((x, trial), (f, risk)):
            old, place = values[:, active], np.arange(3)[:, None]
            values[:, active] = np.where(
                place < rank, old, np.where(place == rank, new, old[[0, 0, 1]])
            )
    return x[0], f[0]


def _step(
    x: Floats, f: Floats, below: Floats, above: Floats, steps: Floats, tolerance: Floats
) -> tuple[Floats, Floats]:
    """Step to a parabola's vertex if that is safe, else by the golden section of the larger side.

    Also return the new "step before last": a parabolic step must be under half of that.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        near, far = (x[0] - x[1]) * (f[0] - f[2]), (x[0] - x[2]) * (f[0] - f[1])
        vertex = ((x[0] - x[2]) * far - (x[0] - x[1]) * near) / (2 * (near - far))
    safe = (below < vertex) & (vertex < above) & (abs(vertex) < abs(steps[1]) / 2)
    larger = np.where(above > -below, above, below)
    step = np.where(safe, vertex, _GOLDEN * larger)
    too_close = (abs(step) < tolerance) | (step - below < tolerance) | (above - step < tolerance)
    return np.where(too_close, np.copysign(tolerance, larger), step), np.where(
        safe, steps[0], larger
    )
