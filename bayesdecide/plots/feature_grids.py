"""The values at which a feature's effect is plotted, from the fit's summary of its training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..fit.columns import Column
from ..fit.summaries import Margin
from .scales import LINEAR, Scale

STEPS = 80
_MAX_LEVELS = 10
_QUANTILES = np.r_[0, 0.005, 0.01, np.arange(1, 20) / 20, 0.99, 0.995, 1]


class FeatureGrid(NamedTuple):
    """Values of a feature in its own dtype, and the share of the cases at each.

    Each value's kind is ``"level"``, ``"value"``, ``"curve"`` or ``"missing"``.
    """

    values: NDArray[np.generic]
    kinds: list[str]
    shares: list[float]
    scale: Scale


def few_values(margin: Margin, column: Column) -> list[float]:
    """Return the distinct values of a numeric column that has only a few, and otherwise none."""
    return sorted(set(margin.values) - set(column.wild))


def grid(margin: Margin, column: Column, steps: int = STEPS) -> tuple[Floats, Scale]:
    """Return values that are evenly spaced over the middle 99% of a column, and their scale."""
    numbers = margin.quantile(np.linspace(0.005, 0.995, 1981))
    ends = (column.extent.low, column.extent.high) if column.extent else margin.quantile([0, 1])
    numbers = numbers[(numbers >= ends[0]) & (numbers <= ends[1])]
    low, high = numbers[[0, -1]] if len(np.unique(numbers)) > 1 else ends
    scale = Scale.for_data(numbers) if margin.kind == "number" else LINEAR
    # Irrational steps keep off the round values that have an effect of their own.
    return scale.between(low, high, np.linspace(np.pi / 1e4, 1 - np.sqrt(7) / 1e4, steps)), scale


def points(margin: Margin, column: Column, spikes: list[float]) -> FeatureGrid:
    """Return the points of a feature's shape. `spikes` are values with an effect of their own."""
    shares = dict(zip(margin.values, np.divide(margin.counts, margin.rows), strict=True))
    parts: dict[str, list[tuple[object, float]]] = {}
    scale = LINEAR
    if column.levels is not None:
        parts["level"] = list(shares.items())[:_MAX_LEVELS]
    elif few := few_values(margin, column):
        parts["value"] = [(value, shares[value]) for value in few]
        scale = Scale.for_data(np.array(few)) if margin.kind == "number" else LINEAR
    else:
        curve, scale = grid(margin, column)
        parts["curve"] = list(zip(curve, _shares(margin, curve, scale), strict=True))
        low, high = scale.between(curve[0], curve[-1], [-0.5, 1.5])
        parts["value"] = [(x, np.nan) for x in sorted(spikes) if low <= x <= high]
    if margin.missing > 0:
        parts["missing"] = [(np.nan, margin.missing)]
    values, case_shares = zip(*(pair for part in parts.values() for pair in part), strict=True)
    kinds = [kind for kind, part in parts.items() for _ in part]
    return FeatureGrid(margin.typed(values), kinds, list(case_shares), scale)


def _shares(margin: Margin, curve: Floats, scale: Scale) -> Floats:
    """Return the share of the cases that lie nearest to each point of a curve."""
    coordinates = scale.transform(curve)
    half = (coordinates[1] - coordinates[0]) / 2
    quantiles = scale.transform(margin.quantile(_QUANTILES))
    known = ~np.isnan(quantiles)
    below = np.interp(
        np.r_[coordinates[0] - half, coordinates + half], quantiles[known], _QUANTILES[known]
    )
    return np.diff(below) * (1 - margin.missing)
