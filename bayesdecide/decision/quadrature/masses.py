"""The probability mass of each cell in each draw, without evaluating the density in every draw.

A mass is a smooth function of the distribution's few parameters, so Chebyshev polynomials in those
interpolate it. The degree doubles until the highest terms are negligible. Cases for which that
would save too little are evaluated directly.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats, Indexes
from ...core.blocks import row_blocks
from ...kernels import chebyshev
from .rules import average

# From some cases and (case, point, 1) parameters to (case, point, cell) masses.
type MassFunction = Callable[[Indexes, Sequence[Floats]], Floats]

_FIRST_SIZE = 5
_LAST_TERM = 5e-3  # its mass over all cells; the error is the next term, several times smaller
_MOST_LOST = 0.02  # of a draw's mass, where the cells are too wide to resolve it
_CACHED_POINTS = 2**10
_LEAST_SAVING, _MOST_DRAWS = 6, 4000  # interpolate only if that takes a sixth of the evaluations


@dataclass(frozen=True)
class ParameterBox:
    """A block's parameters as they were `given`, and scaled to each case's bounding box.

    The arrays are those of `chebyshev.enclose`. `weights` are the (case, draw) ones, if any.
    """

    given: Sequence[Floats]
    weights: Floats | None
    draws: int
    positions: NDArray[np.float32]
    centres: Floats
    spans: Floats

    @classmethod
    def of(cls, given: Sequence[Floats], weights: Floats | None, cases: int, draws: int) -> Self:
        axes = len(given)
        positions = np.empty((cases, axes, chebyshev.padded_length(draws)), np.float32)
        centres, spans = np.empty((cases, axes)), np.zeros((cases, axes, axes))
        for axis, values in enumerate(given):
            if values.shape[1] < draws:
                values = np.broadcast_to(values, (len(values), draws))
            values = np.require(values, float, ["C", "W"])
            chebyshev.enclose(values, axis, positions, centres, spans)
        return cls(given, weights, draws, positions, centres, spans)

    def of_cases(self, cases: Indexes) -> Floats:
        """Return the given values over (case, axis, draw)."""
        values = np.empty((len(cases), len(self.given), self.draws))
        for axis, own in enumerate(self.given):
            values[:, axis] = own[cases] if len(own) > 1 else own
        return values


class Masses(ABC):
    """The masses of some `cases` of a block.

    `mean` is their (case, cell) mean over the draws, or NaN for a case whose cells are too wide to
    resolve its draws.
    """

    cases: Indexes
    mean: Floats

    @abstractmethod
    def weigh(self, values: Floats, mean: Floats, at: Indexes) -> Floats:
        """Sum (case, action, cell) values times masses in each draw, for these of our cases.

        The sums are shifted to have the (case, action) `mean`, which finer nodes gave more exactly.
        """


class InterpolatedMasses(Masses):
    """Masses as (case, polynomial, cell) coefficients."""

    def __init__(
        self, parameters: ParameterBox, cases: Indexes, terms: Floats, sizes: Indexes
    ) -> None:
        self.parameters, self.cases, self.terms, self.sizes = parameters, cases, terms, sizes
        weights, positions = parameters.weights, parameters.positions
        shares = np.zeros((1 if weights is None else len(weights), positions.shape[2]), np.float32)
        shares[:, : parameters.draws] = 1 if weights is None else weights
        means = chebyshev.means(positions, cases, sizes, shares, abs(terms).sum(axis=2))
        self.polynomials = means / means[:, :1]
        self.mean = np.vecmat(self.polynomials, terms)

    def weigh(self, values: Floats, mean: Floats, at: Indexes) -> Floats:
        terms = self.terms if len(at) == len(self.terms) else self.terms[at]
        sums = values @ terms.swapaxes(1, 2)
        sums[..., 0] += mean - np.matvec(sums, self.polynomials[at])
        found = np.empty((*mean.shape, self.parameters.draws))
        chebyshev.evaluate(self.parameters.positions, self.cases[at], self.sizes, sums, found)
        return found


class DirectMasses(Masses):
    """Masses that are evaluated in every draw, and again for each use, to spare memory."""

    def __init__(self, parameters: ParameterBox, cases: Indexes, function: MassFunction) -> None:
        self.parameters, self.cases, self.function = parameters, cases, function

    @cached_property
    def mean(self) -> Floats:  # type: ignore[override]
        means = []
        for case in self.cases[:, None]:
            masses = self._masses(case)
            weights = self._weights(case)
            mean = masses.mean(axis=1) if weights is None else np.vecmat(weights, masses)
            means.append(np.where(_resolved(masses)[:, None], mean, np.nan))
        return np.concatenate(means)

    def weigh(self, values: Floats, mean: Floats, at: Indexes) -> Floats:
        cases = self.cases[at]
        pairs = zip(values, cases[:, None], strict=True)
        found = np.array([own @ self._masses(case)[0].T for own, case in pairs])
        return found + (mean - average(found, self._weights(cases)))[..., None]

    def _masses(self, cases: Indexes) -> Floats:
        return _evaluated(self.function, cases, self.parameters.of_cases(cases))

    def _weights(self, cases: Indexes) -> Floats | None:
        return None if self.parameters.weights is None else self.parameters.weights[cases]


def grouped_masses(function: MassFunction, parameters: ParameterBox) -> Iterator[Masses]:
    """Yield the masses of all the cases, in groups that need the same polynomials."""
    waiting: dict[tuple[int, ...], list[int]] = defaultdict(list)
    varying = parameters.spans.diagonal(axis1=1, axis2=2) > 0
    for case, first in enumerate(np.where(varying, _FIRST_SIZE, 1).tolist()):
        waiting[tuple(first)].append(case)
    direct: list[int] = []
    while waiting:
        sizes = min(waiting, key=math.prod)
        cases = np.sort(waiting.pop(sizes))
        if not sizes or _LEAST_SAVING * math.prod(sizes) > min(parameters.draws, _MOST_DRAWS):
            direct += cases.tolist()
            continue
        offsets = parameters.spans[cases] @ chebyshev.points(sizes)
        points = parameters.centres[cases, :, None] + offsets
        pieces = row_blocks(len(cases), _CACHED_POINTS // points.shape[2])
        values = (_evaluated(function, cases[at], points[at]) for at in pieces)
        found = [(chebyshev.transform(sizes) @ masses, _resolved(masses)) for masses in values]
        terms, resolved = map(np.concatenate, zip(*found, strict=True))
        too_coarse = _last_terms(terms, sizes) > _LAST_TERM
        done = resolved & ~too_coarse.any(axis=1)
        if done.any():
            yield InterpolatedMasses(parameters, cases[done], terms[done], np.array(sizes))
        direct += cases[~resolved].tolist()
        grown = np.where(too_coarse, 2 * np.array(sizes) - 1, sizes)[resolved & ~done]
        for case, more in zip(cases[resolved & ~done].tolist(), grown.tolist(), strict=True):
            waiting[tuple(more)].append(case)
    if direct:
        yield DirectMasses(parameters, np.sort(direct), function)


def _evaluated(function: MassFunction, cases: Indexes, points: Floats) -> Floats:
    """Return the masses at (case, axis, point) parameters."""
    masses = function(cases, list(points.swapaxes(0, 1)[..., None]))
    return np.broadcast_to(masses, (len(cases), points.shape[2], masses.shape[2]))


def _last_terms(terms: Floats, sizes: tuple[int, ...]) -> Floats:
    """Return the mass in the highest polynomial along each axis, over (case, axis)."""
    mass = abs(terms).sum(axis=2).reshape(len(terms), *sizes)
    last = [mass.take(-1, axis + 1).reshape(len(mass), -1).sum(1) for axis in range(len(sizes))]
    return np.stack(last, axis=1) * (np.array(sizes) > 1)


def _resolved(values: Floats) -> NDArray[np.bool_]:
    """Tell the cases whose (case, point, cell) masses sum to about 1 over the cells."""
    return abs(values.sum(axis=2) - 1).mean(axis=1) < _MOST_LOST
