"""The mass of each cell in each draw, without evaluating the density in every draw.

A mass depends on the draw only through the distribution's few parameters, and smoothly. So it is
interpolated between a few of their values, with more of those until the highest terms vanish.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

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
_CACHED_POINTS = 2**10
_LEAST_SAVING, _MOST_DRAWS = 6, 4000  # points are worth it if that many times fewer than the draws


@dataclass(frozen=True)
class Parameters:
    """A block's parameters over (case, axis, draw), and their range over (case, axis, 2)."""

    padded: Floats
    box: Floats
    draws: int

    @classmethod
    def of(cls, given: Sequence[Floats], cases: int, draws: int) -> Self:
        box = np.empty((cases, len(given), 2))
        for axis, values in enumerate(given):
            box[:, axis, 0], box[:, axis, 1] = values.min(axis=1), values.max(axis=1)
        return cls(chebyshev.padded(given, cases, draws), box, draws)

    def __getitem__(self, cases: Any) -> Floats:
        return self.padded[cases, :, : self.draws]


@dataclass(frozen=True)
class Masses(ABC):
    """The masses of some `cases` of a block."""

    cases: Indexes
    parameters: Parameters

    @abstractmethod
    def mean(self, weights: Floats | None) -> Floats:
        """Return (case, cell) means over the draws, under the block's (case, draw) weights.

        They are NaN for a case whose cells are too wide to resolve its draws.
        """

    @abstractmethod
    def weigh(self, values: Floats, at: Indexes) -> Floats:
        """Sum (case, action, cell) values times masses in each draw, for these of our cases."""


@dataclass(frozen=True)
class Interpolated(Masses):
    """Masses as (case, polynomial, cell) coefficients."""

    terms: Floats
    sizes: Indexes

    def mean(self, weights: Floats | None) -> Floats:
        given = self.parameters
        shares = np.zeros((1 if weights is None else len(weights), given.padded.shape[2]))
        shares[:, : given.draws] = 1 / given.draws if weights is None else weights
        means = chebyshev.means(given.padded, given.box, self.cases, self.sizes, shares)
        return np.vecmat(means, self.terms)

    def weigh(self, values: Floats, at: Indexes) -> Floats:
        given, terms = self.parameters, self.terms if len(at) == len(self.terms) else self.terms[at]
        sums = values @ terms.swapaxes(1, 2)
        found = chebyshev.evaluate(given.padded, given.box, self.cases[at], self.sizes, sums)
        return found[..., : given.draws]


@dataclass(frozen=True)
class Direct(Masses):
    """Masses that are evaluated in every draw, and again for each use, to spare memory."""

    function: MassFunction

    def mean(self, weights: Floats | None) -> Floats:
        means = []
        for at, values in _pieces(self.function, self.cases, self.parameters[self.cases]):
            own = None if weights is None else weights[self.cases[at]]
            mean = average(values.swapaxes(1, 2), own)
            means.append(np.where(_resolved(values)[:, None], mean, np.nan))
        return np.concatenate(means)

    def weigh(self, values: Floats, at: Indexes) -> Floats:
        pieces = _pieces(self.function, self.cases[at], self.parameters[self.cases[at]])
        return np.concatenate([values[some] @ masses.swapaxes(1, 2) for some, masses in pieces])


def grouped_masses(function: MassFunction, parameters: Parameters) -> Iterator[Masses]:
    """Yield the masses of all the cases, in groups that need the same polynomials."""
    box = parameters.box
    waiting: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for case, first in enumerate(np.where(box[..., 1] > box[..., 0], _FIRST_SIZE, 1).tolist()):
        waiting[tuple(first)].append(case)
    direct: list[int] = []
    while waiting:
        sizes = min(waiting, key=math.prod)
        cases = np.sort(waiting.pop(sizes))
        if not sizes or _LEAST_SAVING * math.prod(sizes) > min(parameters.draws, _MOST_DRAWS):
            direct += cases.tolist()
            continue
        low, high = box[cases, :, :1], box[cases, :, 1:]
        pieces = _pieces(function, cases, low + (high - low) * chebyshev.points(sizes))
        found = [(chebyshev.transform(sizes) @ x, _resolved(x)) for _, x in pieces]
        terms, whole = map(np.concatenate, zip(*found, strict=True))
        short = _last_terms(terms, sizes) > _LAST_TERM
        if (done := whole & ~short.any(axis=1)).any():
            yield Interpolated(cases[done], parameters, terms[done], np.array(sizes))
        direct += cases[~whole].tolist()
        grown = np.where(short, 2 * np.array(sizes) - 1, sizes)[whole & ~done]
        for case, more in zip(cases[whole & ~done].tolist(), grown.tolist(), strict=True):
            waiting[tuple(more)].append(case)
    if direct:
        yield Direct(np.sort(direct), parameters, function)


def _pieces(
    function: MassFunction, cases: Indexes, points: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Evaluate at (case, axis, point) parameters, so few cases at a time that they stay cached."""
    for at in row_blocks(len(cases), _CACHED_POINTS // points.shape[2]):
        masses = function(cases[at], list(points[at].swapaxes(0, 1)[..., None]))
        yield at, np.broadcast_to(masses, (len(masses), points.shape[2], masses.shape[2]))


def _last_terms(terms: Floats, sizes: tuple[int, ...]) -> Floats:
    """Return the mass in the highest polynomial along each axis, over (case, axis)."""
    mass = abs(terms).sum(axis=2).reshape(len(terms), *sizes)
    last = [mass.take(-1, axis + 1).reshape(len(mass), -1).sum(1) for axis in range(len(sizes))]
    return np.stack(last, axis=1) * (np.array(sizes) > 1)


def _resolved(values: Floats) -> NDArray[np.bool_]:
    return abs(values.sum(axis=2) - 1).mean(axis=1) < _MOST_LOST
