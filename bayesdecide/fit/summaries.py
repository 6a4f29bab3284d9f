"""Summaries of the training rows, which stand in for them in a fit that holds none."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.labels import spelling
from .columns import as_floats, column_of, factorize, kind_of, read_labels

_FEW_VALUES = 20
_PROBABILITIES = np.array([0, 0.005, 0.01, *np.arange(1, 20) / 20, 0.99, 0.995, 1])
_BINS, _LEAST_IN_BIN, _POINTS_IN_BIN = (100, 20, 10, 4, 2), 5, 10


@dataclass(frozen=True)
class Margin:
    """One column's marginal distribution. Dates and durations are in days.

    `values` and `counts` list the labels, or the numbers if they are few, the commonest first.
    `edges` cut a numeric column into about ten bins, which hold `sizes` of the rows.
    """

    kind: str
    values: list[Any]
    counts: list[int]
    quantiles: list[float]
    missing: float  # the share of the rows
    rows: int
    edges: list[float]
    sizes: list[int]

    @classmethod
    def of(cls, column: xr.DataArray) -> Self:
        """Summarise a column that is in memory."""
        quantiles: list[float] = []
        edges: list[float] = []
        sizes: list[int] = []
        if (kind := kind_of(column)) == "label":
            codes, values = factorize(column)
            counts = np.bincount(codes[codes >= 0], minlength=len(values))
        else:
            numbers = as_floats(column, kind)
            numbers = numbers[~np.isnan(numbers)]
            distinct, counts = np.unique(numbers, return_counts=True)
            values = distinct.tolist() if len(distinct) <= _FEW_VALUES else []
            quantiles = np.quantile(numbers, _PROBABILITIES).tolist() if len(numbers) else []
            edges, sizes = _deciles(distinct, counts)
        order = np.argsort(-counts[: len(values)], kind="stable")
        missing = 1 - int(counts.sum()) / column.size
        values, counts = [values[at] for at in order], counts[order]
        return cls(kind, values, counts.tolist(), quantiles, missing, column.size, edges, sizes)

    @property
    def count(self) -> int:
        """The number of bins. Unseen labels share one, and the last is for the missing."""
        return len(self.values) + 2 if self.kind == "label" else len(self.sizes) + 1

    def places(self, column: xr.DataArray) -> Indexes:
        """Return the bin of each new value."""
        if self.kind == "label":
            codes = read_labels(column, [*self.values, None]).data.astype(np.intp)
            known = len(self.values)
            return np.select([codes < 0, codes == known], [known, known + 1], codes)
        numbers = as_floats(column, self.kind)
        return np.where(np.isnan(numbers), self.count - 1, np.searchsorted(self.edges, numbers))

    def bins(self, column: xr.DataArray, weights: Floats | None = None) -> Indexes | Floats:
        """Count new values by bin, or sum their weights."""
        return np.bincount(self.places(column), weights, self.count)

    def training_bins(self) -> Indexes:
        """Return `bins` of the column that was summarised."""
        known = [*self.counts, 0] if self.kind == "label" else self.sizes
        return np.array([*known, self.rows - sum(known)])

    def quantile(self, probabilities: float | Sequence[float] | Floats) -> Any:
        """Return quantiles of the values that are not missing."""
        return np.interp(probabilities, _PROBABILITIES, self.quantiles)

    @property
    def typical(self) -> Any:
        """The commonest label, or a value from the middle."""
        if self.kind == "label":
            return self.values[0] if self.values else np.nan
        if not self.values:
            return self.quantile(0.5) if self.quantiles else np.nan
        return min(self.values, key=lambda value: abs(value - self.quantile(0.5)))

    def spread(self, count: int) -> NDArray[Any]:
        """Return so many values, distributed like the column."""
        present = round(count * (1 - self.missing))
        probabilities = (np.arange(present) + 0.5) / max(present, 1)
        if self.values:
            places = np.searchsorted(np.cumsum(self.counts) / sum(self.counts), probabilities)
            values = [self.values[at] for at in places]
        else:
            values = list(self.quantile(probabilities)) if present else []
        return self.typed([*values, *[np.nan] * (count - present)])

    def typed(self, values: Any) -> NDArray[Any]:
        """Return labels, numbers or days as a column of this kind holds them."""
        if self.kind == "label":
            return np.fromiter(values, object)
        numbers = np.asarray(values, float)
        if self.kind == "number":
            return numbers
        times = (numbers * 86_400e6).round().astype("m8[us]")
        return times + np.datetime64(0, "us") if self.kind == "date" else times


def _deciles(distinct: Floats, counts: Indexes) -> tuple[list[float], list[int]]:
    """Return edges that lie between values, so that rounding moves none across, and bin sizes."""
    if not len(distinct):
        return [], [0]
    if len(distinct) == 1:
        slack = 1e-6 * abs(distinct[0]) or 1e-300
        return [distinct[0] - slack, distinct[0] + slack], [0, int(counts[0]), 0]
    running = np.cumsum(counts)
    # A value that fills a decile gets a bin to itself.
    common = np.flatnonzero(10 * counts >= running[-1])
    ends = np.r_[np.searchsorted(10 * running, np.arange(1, 10) * running[-1]), common - 1, common]
    ends = np.unique(ends[(ends >= 0) & (ends < len(distinct) - 1)])
    sizes = np.diff(np.r_[0, running[ends], running[-1]])
    return (distinct[ends] / 2 + distinct[ends + 1] / 2).tolist(), sizes.tolist()


def coarsened(y: Floats) -> Floats:
    """Return a sample with the mean of `y` and its round quantiles, and nothing finer.

    It is made of the edges and means of up to 100 bins, each with five or more of the values.
    """
    bins = next((count for count in _BINS if count * _LEAST_IN_BIN <= len(y)), _BINS[-1])
    y, probabilities = np.sort(y), np.arange(bins + 1) / bins
    sums = np.interp(
        probabilities * len(y), np.arange(len(y) + 1), np.r_[0, np.cumsum(y - y.mean())]
    )
    means = y.mean() + np.diff(sums) * bins / len(y)
    edges = np.quantile(y, probabilities[1:-1], method="averaged_inverted_cdf")
    low, high = np.r_[means[0], edges], np.r_[edges, means[-1]]
    inner = (_POINTS_IN_BIN * means - low - high) / (_POINTS_IN_BIN - 2)
    inner[1:-1] = inner[1:-1].clip(low[1:-1], high[1:-1])
    points = np.column_stack([low, *[inner] * (_POINTS_IN_BIN - 2), high])
    # What the clipping took from the mean goes to an end, where it moves no edge.
    lost = y.mean() - points.mean()
    points[(-1, -1) if lost > 0 else (0, 0)] += lost * points.size
    return np.sort(points, axis=None)


def fingerprint(table: xr.Dataset) -> str:
    """Hash a table's values, whatever types hold them and whatever labels the rows."""
    digest = hashlib.sha256()
    for column in (column_of(table, name) for name in table):
        values: NDArray[Any]
        if (kind := kind_of(column)) == "label":
            values, labels = factorize(column.compute())
            digest.update(json.dumps([spelling(label) for label in labels]).encode())
        else:
            values = column.values if kind == "number" else as_floats(column.compute(), kind)
        # Zero has two bit patterns, and NaN many.
        digest.update(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()
