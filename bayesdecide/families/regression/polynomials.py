"""The regression's shape for a numeric column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.terms import Entries, line_through


@dataclass(frozen=True)
class Polynomial:
    """Polynomials of degree 1 and up, each of mean 0 and variance 1 on the training values.

    With z the standardised value, norm[k] P[k+1] = (z - shift[k]) P[k] - norm[k-1] P[k-1].
    """

    centre: float
    scale: float
    shifts: Sequence[float]
    norms: Sequence[float]

    @classmethod
    def through(cls, values: Floats, degree: int) -> Self:
        """Learn the recurrence. Values with d distinct numbers carry a degree of d - 1 at most."""
        line, known = line_through(values), values[~np.isnan(values)]
        z = (known - line.centre) / line.scale
        shifts, norms, last, current = [], [0.0], np.zeros_like(z), np.ones_like(z)
        if len(np.unique(z[:1000])) <= degree:  # the first rows spare most columns a sort
            degree = min(degree, len(np.unique(z)) - 1)
        for _ in range(degree):
            shifts.append(float(np.mean(z * current**2)))
            following = (z - shifts[-1]) * current - norms[-1] * last
            norms.append(float(np.sqrt(np.mean(following**2))))
            last, current = current, following / norms[-1]
        return cls(line.centre, line.scale, shifts, norms[1:])

    @property
    def count(self) -> int:
        return len(self.norms)

    def labels(self, column: Column) -> list[str]:
        return [f"{column.name}^{k + 1}" if k else str(column.name) for k in range(self.count)]

    def entries(self, values: Floats) -> Entries:
        return [(k, np.where(np.isnan(values), 0, p)) for k, p in enumerate(self._basis(values))]

    def _basis(self, values: Floats) -> Iterator[Floats]:
        z = (values - self.centre) / self.scale
        last, current = np.zeros_like(z), np.ones_like(z)
        for shift, before, norm in zip(self.shifts, [0, *self.norms], self.norms, strict=False):
            last, current = current, ((z - shift) * current - before * last) / norm
            yield current
