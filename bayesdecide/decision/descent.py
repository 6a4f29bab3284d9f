"""Descending to the best of several amounts, by implicit filtering (Kelley 2011).

SciPy's SLSQP is run with slopes that are taken over ever smaller steps, which passes over kinks and
jumps. Each run has units of its own, so the width of the bounds and the loss's scale do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.aliases import Floats

SLACK = 1e-8  # how far a constraint may be broken, as a share of the amounts
_MOST_ROUNDS = 30
_LARGE = 1e12  # stands for an infinite risk or margin, within a run


@dataclass(frozen=True)
class Problem:
    """The amounts' bounds, and functions from them to the loss's draws and constraints' margins."""

    losses: Callable[[Floats], Floats]
    margins: Callable[[Floats], Floats]
    low: Floats
    high: Floats

    @property
    def is_simple(self) -> bool:
        """Whether there is one amount and no constraint."""
        return len(self.low) == 1 and not len(self.margins(self.low))

    def risk(self, amounts: Floats) -> float:
        with np.errstate(all="ignore"):
            risk = self.losses(amounts).mean()
        return np.inf if np.isnan(risk) else float(risk)

    def sizes(self, amounts: Floats) -> Floats:
        """Return the amounts' own sizes. One that is 0 borrows a little of the others'."""
        sizes, widths = abs(amounts), self.high - self.low
        shares = np.divide(sizes, widths, out=np.zeros(len(sizes)), where=widths > 0)
        return np.maximum(sizes, widths * max(1e-3 * min(shares.max(), 1), 1e-15))

    def slack(self, amounts: Floats) -> Floats:
        """Return how far within each constraint the amounts are, as a share of their sizes."""
        scale = abs(self._margin_slopes(amounts)) @ self.sizes(amounts)
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.margins(amounts) / scale.clip(min=1e-300), nan=-np.inf)

    def rank(self, amounts: Floats) -> tuple[float, float]:
        """Order amounts by how far they break the constraints, and then by their risk."""
        return max(-self.slack(amounts).min(initial=0), SLACK), self.risk(amounts)

    def around(self, amounts: Floats, steps: Floats) -> Floats:
        """Return (2, amount, draw) losses, with each amount in turn a step lower and higher."""
        return np.array([list(map(self.losses, side)) for side in self._sides(amounts, steps)])

    def touches_forbidden(self, amounts: Floats) -> bool:
        """Tell whether the loss is not finite at allowed amounts right beside these."""
        beside = self._sides(amounts, 1e-4 * self.sizes(amounts)).reshape(-1, len(amounts))
        return any(self.risk(x) == np.inf and self.rank(x)[0] <= SLACK for x in beside)

    def reach(self, amounts: Floats) -> Floats:
        """Return for each amount a step over which the risk bends a little, beside its noise."""
        steps, middle = 0.03 * (self.high - self.low), self.losses(amounts)
        for _ in range(_MOST_ROUNDS):
            below, above = self.around(amounts, steps)
            with np.errstate(all="ignore"):
                bend, noise = (below + above - 2 * middle).mean(axis=1), (above - below).std(axis=1)
            wide = ~(abs(bend) <= 0.3 * noise) & (steps > 1e-2 * self.sizes(amounts))
            if not wide.any():
                break
            steps = np.where(wide, steps / 4, steps)
        return steps

    def descended(self, start: Floats, steps: Floats, precision: float) -> Floats:
        """Return the best point found, once the steps are this share of the amounts."""
        best = point = start
        for rounds in range(_MOST_ROUNDS):
            best = min(best, point := self._run(point, steps), key=self.rank)
            if (
                not (np.isfinite(self.risk(point)) and self.rank(point)[0] < 1e-2)
                or self.rank(point)[0] <= SLACK
            ):
                point = best
            fine = steps <= precision * self.sizes(best)
            if fine.all() and rounds:
                break
            steps = np.where(fine & ~fine.all(), steps, steps / 10)
        return best

    def _sides(self, amounts: Floats, steps: Floats) -> Floats:
        moves = np.diag(steps)
        return np.array([amounts - moves, amounts + moves]).clip(self.low, self.high)

    def _slopes(self, function: Callable[[Floats], Floats], at: Floats, steps: Floats) -> Floats:
        """Return (value, amount) central differences, or one-sided ones at a bound."""
        sides = self._sides(at, steps)
        below, above = (np.array([function(point) for point in side]) for side in sides)
        with np.errstate(all="ignore"):
            slopes = (above - below).T / np.diag(sides[1] - sides[0])
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    def _margin_slopes(self, amounts: Floats) -> Floats:
        return self._slopes(self.margins, amounts, 1e-6 * self.sizes(amounts))

    def _run(self, origin: Floats, steps: Floats) -> Floats:
        """Run SLSQP once, in units in which the risk is about as curved along every amount."""
        from scipy import optimize  # slow to import

        level = self.risk(origin)
        with np.errstate(all="ignore"):
            rises = np.array([list(map(self.risk, x)) for x in self._sides(origin, steps)]) - level
            rises = np.nan_to_num(abs(rises), posinf=0).sum(axis=0)
            height = rises.max() or 1.0
            units = np.where(steps > 0, steps, 1) * np.sqrt(height / rises).clip(1, 1e4)
        level, scales = np.nan_to_num(level, posinf=0), abs(self._margin_slopes(origin)) @ units
        scales = np.where(scales > 0, scales, 1.0)

        def place(x: Floats) -> Floats:
            return (origin + x * units).clip(self.low, self.high)

        def risk(amounts: Floats) -> Floats:
            return np.clip([(self.risk(amounts) - level) / height], -_LARGE, _LARGE)

        limits = {
            "type": "ineq",
            "fun": lambda x: np.nan_to_num(self.margins(place(x)) / scales, nan=-_LARGE).clip(
                -_LARGE, _LARGE
            ),
            "jac": lambda x: self._margin_slopes(place(x)) * units / scales[:, None],
        }
        found = optimize.minimize(
            lambda x: risk(place(x))[0],
            np.zeros(len(origin)),
            method="SLSQP",
            jac=lambda x: self._slopes(risk, place(x), steps)[0] * units,
            bounds=optimize.Bounds((self.low - origin) / units, (self.high - origin) / units),
            constraints=[limits] * bool(len(scales)),
            options={"ftol": 1e-9, "maxiter": 30},
        )
        return place(np.nan_to_num(found.x))
