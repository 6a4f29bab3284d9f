"""Tables as the generative models see them: standardised quantities, and codes of levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...fit.columns import Column, Values
from ...fit.terms import line_through

_FARTHEST = 1e100  # standard deviations; its square is still finite


class Rows(NamedTuple):
    """Encoded cases, which run along the last axis of each array.

    Quantities come in blocks that are independent within a class: a block for each quantity in
    naive Bayes, and otherwise one block of them all.
    """

    numbers: Floats  # (block, member, case), with NaN for a gap
    codes: NDArray[np.int32]  # (category, case): a place among all levels, or -1 for a gap
    labels: NDArray[np.int32]  # (case): a place among the states, or -1 for no label

    @property
    def cases(self) -> int:
        return len(self.labels)

    def take(self, cases: Any) -> "Rows":
        """Return the cases at some positions, in a slice, or under a mask."""
        return Rows._make(np.ascontiguousarray(array[..., cases]) for array in self)

    def unsettled(self) -> NDArray[np.bool_]:
        """Mark the cases that break conjugacy: those that lack a label, or part of a block."""
        gaps = np.isnan(self.numbers)
        return (self.labels < 0) | (gaps.any(axis=1) & ~gaps.all(axis=1)).any(axis=0)


@dataclass(frozen=True)
class Encoding:
    """The columns, the mean and standard deviation of each quantity, and how they are blocked."""

    columns: list[Column]
    centres: list[float]
    scales: list[float]
    independent: bool

    @classmethod
    def learn(cls, table: xr.Dataset, features: Sequence[Any], *, independent: bool) -> Self:
        """Describe the features of a training table."""
        columns = [Column.learn(table[name]) for name in features]
        lines = [line_through(c.read(table[c.name]).data) for c in columns if c.levels is None]
        centres, scales = [line.centre for line in lines], [line.scale for line in lines]
        return cls(columns, centres, scales, independent or not centres)

    @cached_property
    def quantities(self) -> list[int]:
        """The positions of the columns that are modelled as Gaussian."""
        return [at for at, column in enumerate(self.columns) if column.levels is None]

    @cached_property
    def categories(self) -> dict[int, list[Any]]:
        """The levels of each column that has a choice of them, by position. A gap is no level."""
        levels = ([x for x in column.levels or [] if x is not None] for column in self.columns)
        return {at: own for at, own in enumerate(levels) if len(own) > 1}

    @cached_property
    def edges(self) -> NDArray[np.intp]:
        """Where each category's levels start among all levels, and where the last ones end."""
        return np.cumsum([0, *map(len, self.categories.values())])

    @property
    def blocks(self) -> tuple[int, int]:
        """The number of blocks, and of quantities in each."""
        return (len(self.centres), 1) if self.independent else (1, len(self.centres))

    def level_labels(self) -> list[str]:
        """Name all levels, as ``column=level``."""
        return [f"{self.columns[at].name}={x}" for at, own in self.categories.items() for x in own]

    def rows(self, values: Sequence[Values], labels: NDArray[np.int32]) -> Rows:
        """Encode the values of each column. A level that training lacked is a gap here."""
        numbers = np.empty((len(self.quantities), len(labels)))
        with np.errstate(over="ignore"):
            for row, at in enumerate(self.quantities):
                standard = (values[at].data - self.centres[row]) / self.scales[row]
                np.clip(standard, -_FARTHEST, _FARTHEST, out=numbers[row])
        codes = np.empty((len(self.categories), len(labels)), np.int32)
        for row, (at, levels) in enumerate(self.categories.items()):
            own = values[at].data
            codes[row] = np.where((own >= 0) & (own < len(levels)), own + self.edges[row], -1)
        return Rows(numbers.reshape(*self.blocks, len(labels)), codes, labels)

    def log_jacobian(self, rows: Rows) -> Floats:
        """Return what turns each case's standardised log density into that in its own units."""
        present = ~np.isnan(rows.numbers).reshape(len(self.scales), rows.cases)
        return -np.log(self.scales) @ present
