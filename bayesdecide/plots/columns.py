"""Where along a feature a model is read, from what the fit remembers of its training."""

from typing import Any, NamedTuple

import numpy as np

from ..core.aliases import Floats
from ..fit.columns import Column
from ..fit.summaries import Margin
from .scales import LINEAR, Scale

STEPS = 80
_MOST_LEVELS = 10
_CHANCES = np.r_[0, 0.005, 0.01, np.arange(1, 20) / 20, 0.99, 0.995, 1]


class Points(NamedTuple):
    """Values of a feature in its own type, their kinds, and the share of the cases at each."""

    values: Any
    kinds: list[str]
    shares: list[float]
    scale: Scale


def few_values(margin: Margin, column: Column) -> list[float]:
    """Return all the values of a number that has only a few, and otherwise none."""
    return sorted(set(margin.values) - set(column.wild))


def grid(margin: Margin, column: Column, steps: int = STEPS) -> tuple[Floats, Scale]:
    """Return values that are evenly spaced over the middle 99% of a number, and their scale."""
    numbers = margin.quantile(np.linspace(0.005, 0.995, 1981))
    ends = (column.extent.low, column.extent.high) if column.extent else margin.quantile([0, 1])
    numbers = numbers[(numbers >= ends[0]) & (numbers <= ends[1])]
    low, high = numbers[[0, -1]] if len(np.unique(numbers)) > 1 else ends
    scale = Scale.suiting(numbers) if margin.kind == "number" else LINEAR
    # Irrational steps keep off the round values that have an effect of their own.
    return scale.between(low, high, np.linspace(np.pi / 1e4, 1 - np.sqrt(7) / 1e4, steps)), scale


def points(margin: Margin, column: Column, spikes: list[float]) -> Points:
    """Return the points of a feature's shape. `spikes` are values with an effect of their own."""
    shares = dict(zip(margin.values, np.divide(margin.counts, margin.rows), strict=True))
    parts, scale = dict[str, list[tuple[Any, float]]](), LINEAR
    if column.levels is not None:
        parts["level"] = list(shares.items())[:_MOST_LEVELS]
    elif few := few_values(margin, column):
        parts["value"] = [(value, shares[value]) for value in few]
        scale = Scale.suiting(np.array(few)) if margin.kind == "number" else LINEAR
    else:
        curve, scale = grid(margin, column)
        parts["curve"] = list(zip(curve, _shares(margin, curve, scale), strict=True))
        low, high = scale.between(curve[0], curve[-1], [-0.5, 1.5])
        parts["value"] = [(x, np.nan) for x in sorted(spikes) if low <= x <= high]
    parts["missing"] = [(np.nan, margin.missing)] * (margin.missing > 0)
    values, own = zip(*(pair for part in parts.values() for pair in part), strict=True)
    return Points(margin.typed(values), [x for x in parts for _ in parts[x]], list(own), scale)


def _shares(margin: Margin, curve: Floats, scale: Scale) -> Floats:
    """Return the share of the cases that lie nearest to each point of a curve."""
    places = scale.place(curve)
    half = (places[1] - places[0]) / 2
    quantiles = scale.place(margin.quantile(_CHANCES))
    known = ~np.isnan(quantiles)
    below = np.interp(np.r_[places[0] - half, places + half], quantiles[known], _CHANCES[known])
    return np.diff(below) * (1 - margin.missing)
