"""The mass of each cell in each draw, without evaluating the density in every draw.

A mass depends on the draw only through the distribution's few parameters, and smoothly. So it is
interpolated between a few of their values, with more of those until the highest terms vanish.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.blocks import row_blocks
from ...kernels import chebyshev
from .rules import Indexes, average

# From some cases and (case, point, 1) parameters to (case, point, cell) masses.
type MassFunction = Callable[[Indexes, Sequence[Floats]], Floats]

_FIRST_SIZE = 5
_LAST_TERM = 5e-3  # its mass over all cells; the error is the next term, several times smaller
_MOST_LOST = 0.02  # of a draw's mass, where the cells are too wide to resolve it
_CACHED_VALUES = 2**16


@dataclass(frozen=True)
class Masses:
    """The masses of some cases of a block, as (case, term, cell) coefficients.

    With no `sizes` each term is a draw, and otherwise a polynomial in the (case, axis, draw)
    `parameters` of the whole block, over their `box`.
    """

    cases: Indexes
    terms: Floats
    sizes: tuple[int, ...] | None
    parameters: Floats
    box: Floats

    def mean(self, weights: Floats | None) -> Floats:
        """Return (case, cell) means over the draws, under the block's (case, draw) weights."""
        if self.sizes is None:
            own = None if weights is None else weights[self.cases]
            return average(self.terms.swapaxes(1, 2), own)
        draws = self.parameters.shape[2]
        weights = np.full((1, draws), 1 / draws) if weights is None else weights
        means = chebyshev.means(
            self.parameters, self.box, self.cases, np.array(self.sizes), weights
        )
        return np.vecmat(means, self.terms)

    def weigh(self, values: Floats, at: Indexes) -> Floats:
        """Sum (case, action, cell) values times masses in each draw, for these of our cases."""
        sums = values @ self.terms[at].swapaxes(1, 2)
        if self.sizes is None:
            return sums
        sizes = np.array(self.sizes)
        return chebyshev.evaluate(self.parameters, self.box, self.cases[at], sizes, sums)


def interpolated_masses(function: MassFunction, parameters: Floats) -> Iterator[Masses]:
    """Yield the masses of groups of cases. A case whose draws' masses miss 1 is left out."""
    box = np.stack([parameters.min(axis=2), parameters.max(axis=2)], axis=-1)
    waiting: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for case, sizes in enumerate(np.where(box[..., 1] > box[..., 0], _FIRST_SIZE, 1).tolist()):
        waiting[tuple(sizes)].append(case)
    direct: list[int] = []
    while waiting:
        sizes = min(waiting, key=math.prod)
        cases = np.sort(waiting.pop(sizes))
        if not sizes or 6 * math.prod(sizes) > parameters.shape[2]:
            direct += cases.tolist()
            continue
        low, high = box[cases, :, :1], box[cases, :, 1:]
        values = in_pieces(function, cases, low + (high - low) * chebyshev.points(sizes))
        terms = chebyshev.transform(sizes) @ values
        short, whole = _last_terms(terms, sizes) > _LAST_TERM, _resolved(values)
        if (done := whole & ~short.any(axis=1)).any():
            yield Masses(cases[done], terms[done], sizes, parameters, box)
        direct += cases[~whole].tolist()
        grown = np.where(short, 2 * np.array(sizes) - 1, sizes)[whole & ~done]
        for case, more in zip(cases[whole & ~done], grown.tolist(), strict=True):
            waiting[tuple(more)].append(case)
    if direct:
        cases = np.sort(direct)
        values = in_pieces(function, cases, parameters[cases])
        if (whole := _resolved(values)).any():
            yield Masses(
                cases[whole], values if whole.all() else values[whole], None, parameters, box
            )


def in_pieces(function: MassFunction, cases: Indexes, points: Floats) -> Floats:
    """Evaluate at (case, axis, point) parameters, so few cases at a time that they stay cached."""
    pieces = row_blocks(len(cases), _CACHED_VALUES // (64 * points.shape[2]))
    parts = [function(cases[at], list(points[at].swapaxes(0, 1)[..., None])) for at in pieces]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _last_terms(terms: Floats, sizes: tuple[int, ...]) -> Floats:
    """Return the mass in the highest polynomial along each axis, over (case, axis)."""
    mass = abs(terms).sum(axis=2).reshape(len(terms), *sizes)
    last = [mass.take(-1, axis + 1).reshape(len(mass), -1).sum(1) for axis in range(len(sizes))]
    return np.stack(last, axis=1) * (np.array(sizes) > 1)


def _resolved(values: Floats) -> NDArray[np.bool_]:
    return abs(values.sum(axis=2) - 1).mean(axis=1) < _MOST_LOST
