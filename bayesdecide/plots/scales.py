"""Axes that are linear, logarithmic, or stretched around one value by the arcsinh transform.

Values are transformed to coordinates before they are drawn, since arviz-plots has no scales for
Plotly.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from .wording import tick_text

_CROWDED = 0.52  # a normal sample's `crowding` on a linear axis is 0.3, an exponential one's 0.5


@dataclass(frozen=True)
class Scale:
    """Logarithmic in the distance from `origin`, and linear within about a `unit` of it.

    An infinite unit makes all of it linear, and a unit of 0 plainly logarithmic.
    """

    origin: float = 0.0
    unit: float = math.inf
    percent: bool = False

    @classmethod
    def for_data(cls, values: Floats) -> "Scale":
        """Return a linear scale, unless that crowds these values and another spreads them."""
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 3:
            return cls()
        # A very common value, such as 0, is one point and leaves the axis to the others.
        weights = np.minimum(counts, max(len(values) / 50, 1))
        shares = (np.cumsum(weights) - weights / 2) / weights.sum()

        def crowding(scale: Scale) -> float:
            """Return Kuiper's distance from the transformed values to a uniform distribution."""
            coordinates = scale.transform(distinct)
            return float(np.ptp((coordinates - coordinates[0]) / np.ptp(coordinates) - shares))

        def around(origin: float) -> "Scale":
            away = abs(distinct - origin)
            # Amid the cases, a short linear part would split one hump of them into two.
            linear = 0.6 if 0.2 < np.interp(origin, distinct, shares) < 0.8 else 0.1
            near = np.quantile(
                away[away > 0], linear, weights=weights[away > 0], method="inverted_cdf"
            )
            return cls(roundest(origin - near, origin + near) if origin else 0.0, float(near))

        usual = [cls(), cls(0, 0) if distinct[0] > 0 else around(0), around(0)]
        others = [around(x) for x in np.interp([0, 0.5, 1], shares, distinct)]
        suitable = (scale for scale in usual if crowding(scale) < _CROWDED)
        return next(suitable, None) or min([*usual, *others], key=crowding)

    @property
    def is_linear(self) -> bool:
        return self.unit == math.inf

    def transform(self, values: ArrayLike) -> Floats:
        """Return the coordinates at which values are drawn. Infinities give NaN, which is not."""
        values = np.atleast_1d(np.asarray(values, dtype=float))
        with np.errstate(divide="ignore", invalid="ignore"):
            if not self.is_linear:
                away = values - self.origin
                values = np.arcsinh(away / self.unit) if self.unit else np.log10(away)
        return np.where(np.isfinite(values), values, np.nan)

    def inverse(self, coordinates: ArrayLike) -> Floats:
        """Undo `transform`."""
        coordinates = np.asarray(coordinates, dtype=float)
        if self.is_linear:
            return coordinates
        return self.origin + (self.unit * np.sinh(coordinates) if self.unit else 10**coordinates)

    def between(self, low: float, high: float, shares: ArrayLike) -> Floats:
        """Return the values that lie these shares of the way from one to another."""
        start, stop = self.transform([low, high])
        return self.inverse(start + (stop - start) * np.asarray(shares))

    def ticks(self, values: ArrayLike, characters: int = 55, most: int = 9) -> Floats:
        """Return round values that span these, for an axis so many `characters` long.

        A few `values`, more than just the two ends, are their own ticks if there is room.
        """
        values = np.unique(values)
        low, high = values[[0, -1]]
        start, stop = self.transform([low, high])

        def have_room(ticks: Floats) -> bool:
            widths = np.array([len(text) + 1 for text in self.texts(ticks)])
            needed = np.maximum((widths[1:] + widths[:-1]) / 2, 0.99 * characters / most)
            return bool(
                (np.diff(self.transform(ticks)) * characters >= needed * (stop - start)).all()
            )

        if len(values) == 1:
            return np.array([float(f"{low:.4g}")])
        if len(values) > 2 and have_room(values):
            return values
        chosen = np.zeros(0)
        # On a nonlinear axis, add the roundest ticks first, each if its label has room.
        for tier in () if self.is_linear else self._tiers(low, high):
            inside = abs(self.transform(tier) - (start + stop) / 2) <= 0.52 * (stop - start)
            for tick in tier[inside]:
                more = np.union1d(chosen, tick)
                if have_room(more):
                    chosen = more
            if len(chosen) > 3:
                break
        runs = (run for run in [chosen, *_even_runs(low, high)] if len(run) > 1 and have_room(run))
        ends = [roundest(*self.between(low, high, part)) for part in ([0, 0.2], [0.8, 1])]
        return next(runs, np.array(ends))

    def _tiers(self, low: float, high: float) -> list[Floats]:
        """Return the origin, the powers of ten from it, and ever less round distances."""
        farthest = math.floor(math.log10(max(abs(low - self.origin), abs(high - self.origin))))
        decades = np.outer(10.0 ** np.arange(farthest + 1, farthest - 20, -1), [1, -1]).ravel()
        return [self.origin + np.outer(decades, x).ravel() for x in ([0], [1], [5, 2], [3])]

    def texts(self, ticks: Floats) -> list[str]:
        grouped = not self.is_linear or abs(ticks).max(initial=0) >= 1e4
        return [tick_text(x, grouped=bool(grouped), as_percent=self.percent) for x in ticks]

    def annotate(self, name: Hashable) -> str:
        """Add to an axis' name that it is not linear."""
        if self.is_linear:
            return str(name)
        if self.origin:
            return f"{name} (stretched near {self.texts(np.array([self.origin]))[0]})"
        return f"{name} (log scale)"


LINEAR, PERCENT, LOG = Scale(), Scale(percent=True), Scale(0, 0)


def roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits between two others."""
    texts = (f"{(low + high) / 2:.{digits}g}" for digits in range(1, 18))
    return 0.0 if low <= 0 <= high else next(x for x in map(float, texts) if low <= x <= high)


def _even_runs(low: float, high: float) -> list[Floats]:
    """Return evenly spaced round numbers between two others, ever fewer of them."""
    slack = 0.02 * (high - low)
    steps = 10 ** math.floor(math.log10((high - low) / 10)) * np.array([1, 2, 5, 10, 20, 50])
    return [x * np.arange(np.ceil((low - slack) / x), (high + slack) // x + 1) for x in steps]
