"""Constrained minimisation over several amounts, by implicit filtering (Kelley 2011).

SciPy's SLSQP is run repeatedly, with finite-difference gradients over ever smaller steps. The large
early steps pass over points where the loss is not smooth. Each run rescales the problem, so the
width of the bounds and the scale of the loss do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..core.aliases import Floats

FEASIBILITY = 1e-8  # how far a constraint may be broken, as a share of the amounts
_MOST_ROUNDS = 30
_LARGE = 1e12  # stands for an infinite risk or margin, within a run


@dataclass(frozen=True)
class Problem:
    """A constrained minimisation of the mean loss, for amounts between `low` and `high`.

    `losses` maps the amounts to the loss in each draw. `margins` maps them to the value of each
    constraint, which must be at least 0.
    """

    losses: Callable[[Floats], Floats]
    margins: Callable[[Floats], Floats]
    low: Floats
    high: Floats
    # By the amounts' bytes. Ranking, rescaling and differencing come back to the same amounts.
    _risks: dict[bytes, float] = field(default_factory=dict, init=False)

    @property
    def is_simple(self) -> bool:
        """Whether there is one amount and no constraint."""
        return len(self.low) == 1 and not len(self.margins(self.low))

    def risk(self, amounts: Floats) -> float:
        if (key := amounts.tobytes()) not in self._risks:
            with np.errstate(all="ignore"):
                risk = self.losses(amounts).mean()
            self._risks[key] = np.inf if np.isnan(risk) else float(risk)
        return self._risks[key]

    def sizes(self, amounts: Floats) -> Floats:
        """Return the scale of each amount: its magnitude, with a floor for those near 0."""
        sizes, widths = abs(amounts), self.high - self.low
        shares = np.divide(sizes, widths, out=np.zeros(len(sizes)), where=widths > 0)
        return np.maximum(sizes, widths * max(1e-3 * min(shares.max(), 1), 1e-15))

    def relative_margins(self, amounts: Floats) -> Floats:
        """Return each constraint's margin relative to the amounts' scale. Negative is broken."""
        scale = abs(self._margin_jacobian(amounts)) @ self.sizes(amounts)
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.margins(amounts) / scale.clip(min=1e-300), nan=-np.inf)

    def rank(self, amounts: Floats) -> tuple[float, float]:
        """Return a sort key: the worst violation of a constraint, and then the risk."""
        return max(-self.relative_margins(amounts).min(initial=0), FEASIBILITY), self.risk(amounts)

    def around(self, amounts: Floats, steps: Floats) -> Floats:
        """Return (2, amount, draw) losses, with each amount in turn a step lower and higher."""
        return np.array([list(map(self.losses, side)) for side in self._sides(amounts, steps)])

    def touches_forbidden(self, amounts: Floats) -> bool:
        """Tell whether the loss is not finite at allowed amounts right beside these."""
        beside = self._sides(amounts, 1e-4 * self.sizes(amounts)).reshape(-1, len(amounts))
        return any(self.risk(x) == np.inf and self.rank(x)[0] <= FEASIBILITY for x in beside)

    def initial_steps(self, amounts: Floats) -> Floats:
        """Shrink each amount's step until the risk's second difference is small beside noise."""
        steps, middle = 0.03 * (self.high - self.low), self.losses(amounts)
        for _ in range(_MOST_ROUNDS):
            below, above = self.around(amounts, steps)
            with np.errstate(all="ignore"):
                curvature, noise = (
                    (below + above - 2 * middle).mean(axis=1),
                    (above - below).std(axis=1),
                )
            wide = ~(abs(curvature) <= 0.3 * noise) & (steps > 1e-2 * self.sizes(amounts))
            if not wide.any():
                break
            steps = np.where(wide, steps / 4, steps)
        return steps

    def descend(self, start: Floats, steps: Floats, precision: float) -> Floats:
        """Return the best point found by the time the steps are `precision` times the amounts."""
        best = point = start
        for rounds in range(_MOST_ROUNDS):
            point = self._slsqp(point, steps)
            best = min(best, point, key=self.rank)
            # A point that just misses the constraints may lead somewhere better, so go on from it.
            violation, risk = self.rank(point)
            if not (np.isfinite(risk) and FEASIBILITY < violation < 1e-2):
                point = best
            fine = steps <= precision * self.sizes(best)
            if fine.all() and rounds:
                break
            steps = np.where(fine & ~fine.all(), steps, steps / 10)
        return best

    def _sides(self, amounts: Floats, steps: Floats) -> Floats:
        moves = np.diag(steps)
        return np.array([amounts - moves, amounts + moves]).clip(self.low, self.high)

    def _jacobian(self, function: Callable[[Floats], Floats], at: Floats, steps: Floats) -> Floats:
        """Return (value, amount) central differences, or one-sided ones at a bound."""
        sides = self._sides(at, steps)
        below, above = (np.array([function(point) for point in side]) for side in sides)
        with np.errstate(all="ignore"):
            slopes = (above - below).T / np.diag(sides[1] - sides[0])
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    def _margin_jacobian(self, amounts: Floats) -> Floats:
        return self._jacobian(self.margins, amounts, 1e-6 * self.sizes(amounts))

    def _slsqp(self, origin: Floats, steps: Floats) -> Floats:
        """Run SLSQP once, in units in which the risk is about as curved along every amount."""
        from scipy import optimize  # slow to import

        baseline = self.risk(origin)
        with np.errstate(all="ignore"):
            rises = (
                np.array([list(map(self.risk, x)) for x in self._sides(origin, steps)]) - baseline
            )
            rises = np.nan_to_num(abs(rises), posinf=0).sum(axis=0)
            height = rises.max() or 1.0
            units = np.where(steps > 0, steps, 1) * np.sqrt(height / rises).clip(1, 1e4)
        baseline, scales = (
            np.nan_to_num(baseline, posinf=0),
            abs(self._margin_jacobian(origin)) @ units,
        )
        scales = np.where(scales > 0, scales, 1.0)

        def to_amounts(x: Floats) -> Floats:
            return (origin + x * units).clip(self.low, self.high)

        def risk(amounts: Floats) -> Floats:
            return np.clip([(self.risk(amounts) - baseline) / height], -_LARGE, _LARGE)

        def margins(x: Floats) -> Floats:
            scaled = self.margins(to_amounts(x)) / scales
            return np.nan_to_num(scaled, nan=-_LARGE).clip(-_LARGE, _LARGE)

        limits = {
            "type": "ineq",
            "fun": margins,
            "jac": lambda x: self._margin_jacobian(to_amounts(x)) * units / scales[:, None],
        }
        found = optimize.minimize(
            lambda x: risk(to_amounts(x))[0],
            np.zeros(len(origin)),
            method="SLSQP",
            jac=lambda x: self._jacobian(risk, to_amounts(x), steps)[0] * units,
            bounds=optimize.Bounds((self.low - origin) / units, (self.high - origin) / units),
            constraints=[limits] if len(scales) else [],
            options={"ftol": 1e-9, "maxiter": 30},
        )
        return to_amounts(np.nan_to_num(found.x))
