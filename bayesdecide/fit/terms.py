"""The terms of a scorecard. Each turns one column into a few entries of a sparse design."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..core.aliases import Floats, Indexes
from .columns import Column

_FEW_EDGES = 255  # their count fits a byte

# Pairs of a coefficient's position and its weight: each an array over the rows, or one for all.
type Entries = list[tuple[Any, Any]]
# The `Values.data` of the columns, by position.
type ColumnData = Sequence[NDArray[Any]] | Mapping[int, NDArray[Any]]


class Shape(Protocol):
    """How a column enters the design: `count` coefficients, their names, and each row's weights."""

    @property
    def count(self) -> int: ...

    def labels(self, column: Column) -> list[str]: ...

    def entries(self, values: NDArray[Any], /) -> Entries: ...


@dataclass(frozen=True)
class Levels:
    """An effect for every level of a category. No level is a baseline."""

    count: int

    def labels(self, column: Column) -> list[str]:
        return [
            _missing_label(column) if x is None else f"{column.name}={x}"
            for x in column.levels or []
        ]

    def entries(self, codes: NDArray[Any]) -> Entries:
        return [(codes, codes >= 0)]


@dataclass(frozen=True)
class Line:
    """A slope for each standard deviation of a numeric column. The codes in `off` add 0."""

    centre: float
    scale: float
    off: Sequence[float] = ()
    count = 1

    def labels(self, column: Column) -> list[str]:
        return [str(column.name)]

    def entries(self, values: Floats) -> Entries:
        values = without_codes(values, self.off)
        standardised = (values - self.centre) / self.scale
        standardised[np.isnan(values)] = 0
        return [(0, standardised)]


@dataclass(frozen=True)
class Gap:
    """The effect of a missing number. The column's other terms then add 0, their average."""

    count = 1

    def labels(self, column: Column) -> list[str]:
        return [_missing_label(column)]

    def entries(self, values: Floats) -> Entries:
        return [(0, np.isnan(values))]


@dataclass(frozen=True)
class Curve:
    """A score at each knot, joined by straight lines and flat beyond the ends.

    The special codes in `off` add 0. If only the knots at the positions `free` have scores of
    their own, each of the others takes an equal step between its free neighbours.
    """

    knots: Sequence[float]
    off: Sequence[float] = ()
    free: Sequence[int] | None = None

    @property
    def count(self) -> int:
        return len(self.free or self.knots)

    @property
    def places(self) -> Floats:
        """Where each knot lies among the coefficients."""
        each = np.arange(len(self.knots))
        return np.interp(each, self.free or each, each[: self.count])

    def labels(self, column: Column) -> list[str]:
        knots = [self.knots[at] for at in self.free or range(self.count)]
        return [f"{column.name}@{text}" for text in _distinct_texts(knots)]

    def entries(self, values: Floats) -> Entries:
        known = ~np.isnan(without_codes(values, self.off))
        place = np.interp(np.where(known, values, 0), self.knots, self.places)
        below = np.minimum(place.astype(np.int32), self.count - 2)
        return [(below, (below + 1 - place) * known), (below + 1, (place - below) * known)]


@dataclass(frozen=True)
class Spikes:
    """An effect of their own for some exact values: special codes, limits, round sums."""

    values: Sequence[float]

    @property
    def count(self) -> int:
        return len(self.values)

    def labels(self, column: Column) -> list[str]:
        return [f"{column.name}={text}" for text in _distinct_texts(self.values)]

    def entries(self, values: Floats) -> Entries:
        spikes = np.asarray(self.values)
        nearest = edges_below((spikes[1:] + spikes[:-1]) / 2, values)
        # A value that went through a file or a change of units may differ in its last digits.
        return [(nearest, abs(values - spikes.take(nearest)) <= 1e-12 * abs(values))]


SHAPES = {shape.__name__: shape for shape in (Levels, Line, Gap, Curve, Spikes)}


@dataclass(frozen=True)
class Term:
    """A shape of the column at a position, and the prior covariance of its coefficients.

    `prior` is a matrix, or the variance of independent coefficients: one for all, or one each.
    """

    column: int
    shape: Shape
    prior: Any

    def covariance(self) -> Floats:
        prior = np.asarray(self.prior)
        return prior if prior.ndim == 2 else prior * np.eye(self.shape.count)


def edges_below(edges: Floats, values: Floats) -> Indexes:
    """Count the rising edges below each value. For a few, comparing beats a binary search."""
    if len(edges) > min(_FEW_EDGES, len(values) // 100):
        return np.searchsorted(edges, values)
    counts = np.full(len(values), len(edges), np.uint8)
    for edge in edges:
        counts -= (values <= edge).view(np.uint8)
    return counts.astype(np.intp)


def without_codes(values: Floats, codes: Sequence[float]) -> Floats:
    """Return a column with NaN in place of some exact values, which come in rising order."""
    if not len(codes):
        return values
    ((_, is_code),) = Spikes(codes).entries(values)
    return np.where(is_code, np.nan, values)


def design_matrix(
    terms: Sequence[Term], columns: ColumnData, rows: int, *, intercept: bool = True
) -> sparse.csr_array:
    """Return the (row, coefficient) design. The intercept is the first coefficient."""
    return _as_sparse(*_slots(terms, columns, intercept), rows)


def dense_design(terms: Sequence[Term], columns: ColumnData, rows: int) -> Floats:
    """Return `design_matrix`, with its intercept, as an array in Fortran order."""
    return _as_dense(*_slots(terms, columns, True), rows)


def smaller_design(
    terms: Sequence[Term], columns: ColumnData, rows: int
) -> Floats | sparse.csr_array:
    """Return `dense_design` if that takes the less memory, and otherwise `design_matrix`."""
    slots, width = _slots(terms, columns, True)
    if 3 * len(slots) >= 2 * width:  # a sparse entry takes 12 bytes, and a dense one 8
        return _as_dense(slots, width, rows)
    return _as_sparse(slots, width, rows)


def _as_sparse(slots: Entries, width: int, rows: int) -> sparse.csr_array:
    indices, weights = np.empty((len(slots), rows), np.int32), np.empty((len(slots), rows))
    for slot, (index, weight) in enumerate(slots):
        indices[slot], weights[slot] = index, weight
    used = (weights != 0).T
    starts = np.zeros(rows + 1, np.int32)
    np.cumsum(used.sum(axis=1), out=starts[1:])
    return sparse.csr_array((weights.T[used], indices.T[used], starts), shape=(rows, width))


def _as_dense(slots: Entries, width: int, rows: int) -> Floats:
    design = np.zeros((rows, width), order="F")
    for index, weight in slots:
        design[np.arange(rows) if np.ndim(index) else slice(None), index] += weight
    return design


def _slots(terms: Sequence[Term], columns: ColumnData, intercept: bool) -> tuple[Entries, int]:
    """Return the entries of all the terms side by side, and the number of coefficients."""
    slots: Entries = [(0, 1.0)] if intercept else []
    width = len(slots)
    for term in terms:
        slots += [(width + at, weight) for at, weight in term.shape.entries(columns[term.column])]
        width += term.shape.count
    return slots, width


def coefficient_labels(terms: Sequence[Term], columns: Sequence[Column]) -> list[str]:
    """Name the coefficients of the terms, in order."""
    return [label for term in terms for label in term.shape.labels(columns[term.column])]


def line_through(values: Floats) -> Line:
    """Return the line that standardises a training column."""
    missing = np.isnan(values)
    known = values[~missing] if missing.any() else values
    # A power of 2 keeps the squares of extreme units in range, and rounds nothing.
    size = math.ldexp(0.5, math.frexp(max(known.max(), -known.min()))[1])
    known = known / size
    centre = known.mean()
    known -= centre
    known *= known
    return Line(float(centre * size), float(np.sqrt(known.mean()) * size))


def state_covariance(states: int) -> Floats:
    """Return the prior correlation of the log odds of each other state against the first.

    It is that of differences between independent effects, so no state is special.
    """
    return (np.eye(states - 1) + 1) / 2


def _missing_label(column: Column) -> str:
    return f"{column.name} (missing)"


def _distinct_texts(numbers: Sequence[float]) -> list[str]:
    """Format numbers with the fewest digits, from six, that tell them all apart."""
    spellings = ([f"{number:.{digits}g}" for number in numbers] for digits in range(6, 18))
    return next(texts for texts in spellings if len(set(texts)) == len(texts))
