"""Measures of a rule X -> Y, each from the four counts of its 2 by 2 table."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing


class Counts(NamedTuple):
    """The baskets that hold X and Y, X, and Y, and all the baskets."""

    xy: NDArray[np.int64]
    x: NDArray[np.int64]
    y: NDArray[np.int64]
    n: int

    @property
    def excess(self) -> NDArray[np.int64]:
        """Leverage times n squared: a whole number, and exactly 0 under independence."""
        return self.xy * self.n - self.x * self.y


def _ratio(
    numerator: NDArray[np.number], denominator: NDArray[np.number], neutral: float
) -> Floats:
    """Divide; x / 0 is infinite, and 0 / 0 is the measure's value under independence."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((numerator == 0) & (denominator == 0), neutral, numerator / denominator)


MEASURES: dict[str, Callable[[Counts], NDArray[np.number]]] = {
    "count": lambda c: c.xy,
    "support": lambda c: c.xy / c.n,
    "confidence": lambda c: c.xy / c.x,
    "lift": lambda c: c.xy * c.n / (c.x * c.y),
    "leverage": lambda c: c.excess / c.n**2,
    "conviction": lambda c: _ratio(c.x * (c.n - c.y), c.n * (c.x - c.xy), 1),
    "jaccard": lambda c: c.xy / (c.x + c.y - c.xy),
    "cosine": lambda c: c.xy / np.sqrt(c.x * c.y),
    "kulczynski": lambda c: (c.xy / c.x + c.xy / c.y) / 2,
    "certainty": lambda c: _ratio(c.excess, c.x * (c.n - c.y), 0),
    "odds_ratio": lambda c: _ratio(c.xy * (c.n - c.x - c.y + c.xy), (c.x - c.xy) * (c.y - c.xy), 1),
    "phi": lambda c: _ratio(c.excess, np.sqrt(1.0 * c.x * c.y * (c.n - c.x) * (c.n - c.y)), 0),
    "zhang": lambda c: _ratio(c.excess, np.maximum(c.xy * (c.n - c.x), c.x * (c.y - c.xy)), 0),
}
USUAL = ("count", "support", "confidence", "lift")


def measure_names(wanted: str | Iterable[str]) -> list[str]:
    """Return the usual measures and then those `wanted`, which may be ``"all"``."""
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    names = list(MEASURES) if names == ["all"] else names
    if unknown := [name for name in names if name not in MEASURES]:
        raise ValueError(
            f"There is no measure {listing(unknown)}. Choose from {listing(MEASURES, most=20)}."
        )
    return list(dict.fromkeys([*USUAL, *names]))
