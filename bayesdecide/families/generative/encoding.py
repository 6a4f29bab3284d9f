"""Tables as the generative models see them: standardised numbers, and codes of levels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...fit.columns import Column, Values
from ...fit.terms import line_through

_FARTHEST = 1e100  # standard deviations; its square is still finite

_LEAST_ROWS = 10  # with fewer, ties say nothing of a column
_CROWDED = 0.75  # the share of one value, past which a class may well hold no other
_CROWDED_UNLABELLED = 0.5  # a cluster is free to seek that value out
_FEW = 10  # distinct values, on each of which a cluster would otherwise collapse
_WIDE_GAP = 5  # usual steps between values
_LEAST_GROUP = 0.05  # the share of rows on each side of such a gap
_BINS = 4  # on each side of a crowded value
_LEAST_IN_BIN = 20


class EncodedRows(NamedTuple):
    """Encoded cases, which run along the last axis of each array.

    Numeric columns come in blocks that are independent within a class: a block for each column in
    naive Bayes, and otherwise one block of them all.
    """

    numbers: Floats  # (block, member, case), with NaN where missing
    codes: NDArray[np.int32]  # (category, case): a place among all levels, or -1 if missing
    labels: NDArray[np.int32]  # (case): a place among the states, or -1 for no label

    @property
    def cases(self) -> int:
        return len(self.labels)

    def take(self, cases: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "EncodedRows":
        """Return the cases at some positions, in a slice, or under a mask."""
        return EncodedRows._make(np.ascontiguousarray(array[..., cases]) for array in self)

    def incomplete(self) -> NDArray[np.bool_]:
        """Mark the cases that break conjugacy: those that lack a label, or part of a block."""
        missing = np.isnan(self.numbers)
        return (self.labels < 0) | (missing.any(axis=1) & ~missing.all(axis=1)).any(axis=0)


@dataclass(frozen=True)
class Encoding:
    """The columns, the mean and standard deviation of each Gaussian one, and their blocks.

    A Gaussian fitted to tied values has no variance, and so rules out any other value. A numeric
    column with two values is therefore categorical, and one with many ties is cut into ranges:
    `cuts` holds for each column the values at which a new range starts, or None.
    """

    columns: list[Column]
    centres: list[float]
    scales: list[float]
    independent: bool
    cuts: Sequence[list[float] | None] = ()

    @classmethod
    def learn(
        cls, table: xr.Dataset, features: Sequence[Hashable], *, model: str, labelled: bool
    ) -> Self:
        """Describe the features of a training table."""
        columns, lines = [Column.learn(table[name]) for name in features], []
        cuts: list[list[float] | None] = [None] * len(columns)
        for at, column in enumerate(columns):
            if column.levels is not None:
                continue
            numbers = column.read(table[column.name]).data
            distinct, counts = _ties(numbers[~np.isnan(numbers)])
            if len(distinct) == 2 and not column.wild:
                levels = distinct.tolist()
                if column.has_gaps:
                    levels.append(None)
                columns[at] = replace(column, levels=levels, extent=None)
            elif len(distinct) and (own := _cuts(distinct, counts, labelled)):
                cuts[at] = own
            else:
                lines.append(line_through(numbers))
        centres, scales = [line.centre for line in lines], [line.scale for line in lines]
        return cls(columns, centres, scales, model == "naive" or not centres, cuts)

    @cached_property
    def ranges(self) -> dict[int, list[float]]:
        """The cuts of each column that has them, by position."""
        return {at: cuts for at, cuts in enumerate(self.cuts) if cuts}

    @cached_property
    def gaussians(self) -> list[int]:
        """The positions of the columns that are modelled as Gaussian."""
        numeric = (at for at, column in enumerate(self.columns) if column.levels is None)
        return [at for at in numeric if at not in self.ranges]

    @cached_property
    def categories(self) -> dict[int, list[Hashable]]:
        """The levels of each column that has two or more, by position. Missing is not a level."""
        levels = [[x for x in column.levels or [] if x is not None] for column in self.columns]
        for at, cuts in self.ranges.items():
            levels[at] = [f"[{a:.12g}, {b:.12g})" for a, b in pairwise([-np.inf, *cuts, np.inf])]
        return {at: own for at, own in enumerate(levels) if len(own) > 1}

    @cached_property
    def edges(self) -> NDArray[np.intp]:
        """Where each category's levels start among all levels, and where the last ones end."""
        return np.cumsum([0, *map(len, self.categories.values())])

    @property
    def blocks(self) -> tuple[int, int]:
        """The number of blocks, and of columns in each."""
        return (len(self.centres), 1) if self.independent else (1, len(self.centres))

    def level_labels(self) -> list[str]:
        """Name all levels, as ``column=level``."""
        return [f"{self.columns[at].name}={x}" for at, own in self.categories.items() for x in own]

    def rows(self, values: Sequence[Values], labels: NDArray[np.int32]) -> EncodedRows:
        """Encode the values of each column. A level that training lacked is coded as missing."""
        numbers = np.empty((len(self.gaussians), len(labels)))
        with np.errstate(over="ignore"):
            for row, at in enumerate(self.gaussians):
                standard = (values[at].data - self.centres[row]) / self.scales[row]
                np.clip(standard, -_FARTHEST, _FARTHEST, out=numbers[row])
        codes = np.empty((len(self.categories), len(labels)), np.int32)
        for row, (at, levels) in enumerate(self.categories.items()):
            own = values[at].data
            if at in self.ranges:
                own = np.where(np.isnan(own), -1, np.searchsorted(self.ranges[at], own, "right"))
            codes[row] = np.where((own >= 0) & (own < len(levels)), own + self.edges[row], -1)
        return EncodedRows(numbers.reshape(*self.blocks, len(labels)), codes, labels)

    def log_jacobian(self, rows: EncodedRows) -> Floats:
        """Return what turns each case's standardised log density into that in its own units."""
        present = ~np.isnan(rows.numbers).reshape(len(self.scales), rows.cases)
        return -np.log(self.scales) @ present


def _ties(numbers: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return the distinct values and their counts, or nothing if ties are too few to matter."""
    sample = numbers[:: 1 + len(numbers) // 1000]  # spares most long columns a sort
    if len(numbers) < _LEAST_ROWS or 2 * len(np.unique(sample)) > len(sample):
        numbers = numbers[:0]
    return np.unique(numbers, return_counts=True)


def _cuts(distinct: Floats, counts: NDArray[np.intp], labelled: bool) -> list[float]:
    """Return where to cut a column into ranges; nowhere if it is to be Gaussian."""
    top, halfway = int(counts.argmax()), distinct[:-1] / 2 + distinct[1:] / 2
    few = len(distinct) <= _FEW
    may_collapse = not labelled and not (few and _in_groups(distinct, counts))
    if len(distinct) == 2 or (may_collapse and few):
        return halfway.tolist()
    if counts[top] < (_CROWDED_UNLABELLED if may_collapse else _CROWDED) * counts.sum():
        return []
    # The commonest value is a range of its own, with ranges of equal counts on each side.
    lasts, totals = {top - 1, top}, counts.cumsum()
    for start, stop in [(0, totals[top] - counts[top]), (totals[top], totals[-1])]:
        bins = min(max((stop - start) // _LEAST_IN_BIN, 1), _BINS)
        lasts |= set(np.searchsorted(totals, np.linspace(start, stop, bins + 1)[1:-1]).tolist())
    return [float(halfway[last]) for last in sorted(lasts) if 0 <= last < len(halfway)]


def _in_groups(distinct: Floats, counts: NDArray[np.intp]) -> bool:
    """Return whether a wide gap splits the values into groups, which levels would hide."""
    if len(distinct) < 4:
        return False
    gaps, below = np.diff(distinct), counts.cumsum()[:-1] / counts.sum()
    parting = (gaps >= _WIDE_GAP * np.median(gaps)) & (np.minimum(below, 1 - below) >= _LEAST_GROUP)
    return bool(parting[1:-1].any())  # a lone value at an end would be a cluster of no width
