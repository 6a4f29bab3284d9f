"""Cells that cover a numeric outcome's predictive distribution, and the nodes within each.

The support is mapped to the real line, by a logarithm or a logit. There the cells are about a
fifth of a standard deviation wide at the centre, and grow outward to reach thousands of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ...core.aliases import Floats, Indexes
from ...predictive import Distribution

CELLS = 64
NODES_A_CELL = (8, 64, 512)  # at each level of refinement
_LOCATING_DRAWS = 32
_ANY_SCALE = 2.0 ** np.arange(-60, 60, 2.5)
_KNOWN_SCALE = 2.0 ** np.arange(-6, 4, 0.75)
_NORMAL_SPREAD = 1.887  # a normal's sd over its geometric mean distance from the centre
_LARGEST_COUNT = 2.0**48  # sums of a few are still exact
_MOST_LOG_CHANGE = 4.0  # how far the log density may stray within a cell from that at its middle


def _midpoints(count: int) -> Floats:
    return (np.arange(count) + 0.5) * 2 / count - 1


def _stretch(t: Floats) -> Floats:
    """Map [-1, 1] to standard deviations from the centre."""
    return 2 * np.sinh(3 * t + 5 * t**9)


_WIDTHS = (_stretch(_midpoints(CELLS) + 1e-6) - _stretch(_midpoints(CELLS) - 1e-6)) / 1e-6 / CELLS


@dataclass(frozen=True)
class Support:
    """Each case's least and greatest outcome, as (case, 1), and the map from the real line."""

    low: Floats
    high: Floats

    def outcome(self, z: Floats) -> Floats:
        """Map real numbers into the support: by exp if it has one end, and by expit if two."""
        y = np.array(z)
        below, above = np.isfinite(self.low[:, 0]), np.isfinite(self.high[:, 0])
        if (only := below & ~above).any():
            y[only] = self.low[only] + np.exp(z[only])
        if (only := above & ~below).any():
            y[only] = self.high[only] - np.exp(-z[only])
        if (both := below & above).any():
            y[both] = self.low[both] + (self.high - self.low)[both] * special.expit(z[both])
        return y

    def position(self, y: Floats) -> Floats:
        """Undo `outcome`. A value at an end of the support, or beyond, goes to 0."""
        z = np.log(self._above(y) / self._below(y))
        z = np.where(np.isinf(self.low) & np.isinf(self.high), y, z)
        return np.where(np.isfinite(z), z, 0.0)

    def slope(self, y: Floats) -> Floats:
        """Return the derivative of `outcome` where it is `y`."""
        width = self.high - self.low
        return self._above(y) * self._below(y) / np.where(np.isfinite(width), width, 1.0)

    def _above(self, y: Floats) -> Floats:
        return np.where(np.isfinite(self.low), y - self.low, 1.0)

    def _below(self, y: Floats) -> Floats:
        return np.where(np.isfinite(self.high), self.high - y, 1.0)


@dataclass(frozen=True)
class Grid:
    """The cells of some cases. `centre` and `scale` are (case, 1), on the line."""

    distribution: Distribution
    support: Support
    centre: Floats
    scale: Floats

    @classmethod
    def around(cls, distribution: Distribution, parameters: Sequence[Floats], count: int) -> Self:
        """Fit the cells to the predictive mean and spread, given (case, draw) parameters."""
        half = 0.5 * distribution.discrete  # an integer stands for the unit interval around it
        low, high = map(np.atleast_2d, distribution.support(*parameters))
        support = Support(
            np.broadcast_to(low.min(axis=1, keepdims=True) - half, (count, 1)),
            np.broadcast_to(high.max(axis=1, keepdims=True) + half, (count, 1)),
        )
        some = [x[:, :: max(x.shape[1] // _LOCATING_DRAWS, 1)] for x in parameters]
        centres = support.position(np.atleast_2d(distribution.centre(*some)))
        # The scale of the noise comes from the first draw: a wide search, and then a narrow one.
        first = [x[:, :1] for x in parameters]
        noise = cls(distribution, support, centres[:, :1], np.ones((count, 1)))
        noise = noise._recentred(first, _ANY_SCALE)._recentred(first, _KNOWN_SCALE)
        centre = noise.centre + (centres - centres[:, :1]).mean(axis=1, keepdims=True)
        scale = np.hypot(noise.scale, centres.std(axis=1, keepdims=True))
        return cls(distribution, support, centre, scale)

    def take(self, cases: Indexes) -> Self:
        if len(cases) == len(self.centre):
            return self
        support = Support(self.support.low[cases], self.support.high[cases])
        return replace(self, support=support, centre=self.centre[cases], scale=self.scale[cases])

    @cached_property
    def cells(self) -> tuple[Floats, Floats]:
        """An outcome in each (case, cell), and the width that turns its density into a mass."""
        if self.distribution.discrete:
            edges = self._integer_edges
            # A middle between two integers goes down and up in turn, which leaves no bias.
            middles = (edges[:, :-1] + edges[:, 1:] - np.arange(CELLS) % 2) // 2
            return middles, np.diff(edges)
        middles = self._at(_midpoints(CELLS))
        widths = self.support.slope(middles) * self.scale * _WIDTHS
        # The outermost cells hold next to nothing, so they are free for the ends' own mass.
        for cell, end in self._atoms:
            middles[:, cell], widths[:, cell] = end[:, 0], 1.0
        return middles, np.where(np.isfinite(middles + widths), widths, 0.0)

    def nodes(self, masses: Floats, level: int) -> tuple[Floats, Floats, Floats]:
        """Spread (case, cell) masses over nodes in the cells, interpolating between neighbours.

        Return the nodes, their weights, and the share of each cell's outcomes that they skip.
        """
        size = NODES_A_CELL[level]
        if self.distribution.discrete:
            middles, widths = self.cells
            used, steps = np.minimum(widths, size)[..., None], np.arange(size)
            shares = np.where(steps < used, widths[..., None] / used, 0.0)
            places = (steps + 0.5) * shares - 1e-6 * (steps % 2)  # ties go both ways, as above
            nodes = self._integer_edges[:, :-1, None] + np.floor(places)
            weights = shares * _interpolated(middles, masses / widths, nodes)
            return nodes, weights, 1 - used / widths[..., None]
        fine = _midpoints(CELLS * size)
        nodes, sampled = self._at(fine).reshape(-1, CELLS, size), np.ones((1, CELLS, 1))
        weights = _interpolated(_midpoints(CELLS)[None], masses / size, fine.reshape(CELLS, size))
        for cell, end in self._atoms:
            nodes[:, cell], weights[:, cell], sampled[:, cell] = end, masses[:, [cell]] / size, 0
        return nodes, weights, sampled

    @property
    def _atoms(self) -> list[tuple[int, Floats]]:
        ends = [(0, self.support.low), (CELLS - 1, self.support.high)]
        return [end for end, held in zip(ends, self.distribution.atoms, strict=True) if held]

    @cached_property
    def _integer_edges(self) -> Floats:
        """The first integer of each cell, and one past the last. No cell is empty."""
        edges = self._at(np.linspace(-1, 1, CELLS + 1)).clip(-_LARGEST_COUNT, _LARGEST_COUNT)
        steps = np.arange(CELLS + 1)
        return np.maximum.accumulate(np.ceil(edges) - steps, axis=1) + steps

    def _at(self, t: Floats) -> Floats:
        return self.support.outcome(self.centre + self.scale * _stretch(t))

    def _recentred(self, parameters: Sequence[Floats], distances: Floats) -> Self:
        """Estimate one draw's centre and scale, from its density at geometric `distances`."""
        offsets = self.scale * np.r_[-distances, distances]
        y = self.support.outcome(self.centre + offsets)
        logs = self.distribution.log_density(
            np.round(y) if self.distribution.discrete else y, *parameters
        )
        logs = logs + np.log(self.support.slope(y) * abs(offsets))
        shares = special.softmax(np.where(logs < np.inf, logs, -np.inf), axis=1)
        scale = np.exp(np.vecdot(shares, np.log(abs(offsets))))[:, None]
        shift = scale * np.sinh(np.vecdot(shares, np.arcsinh(offsets / scale)))[:, None]
        return replace(self, centre=self.centre + shift, scale=_NORMAL_SPREAD * scale)


def _interpolated(x: Floats, values: Floats, within: Floats) -> Floats:
    """Pass a parabola through the log of each (case, cell) value and its neighbours'."""
    values = values.clip(min=1e-300)
    slopes = np.pad(np.diff(np.log(values)) / np.diff(x), ((0, 0), (1, 1)), mode="edge")
    spacing = np.pad(np.diff(x), ((0, 0), (1, 1)), mode="edge")
    curvature = np.diff(slopes) / (spacing[:, :-1] + spacing[:, 1:])
    slope = slopes[:, :-1] + curvature * spacing[:, :-1]
    away = within - x[..., None]
    log_change = away * (slope[..., None] + away * curvature[..., None])
    return values[..., None] * np.exp(log_change.clip(-_MOST_LOG_CHANGE, _MOST_LOG_CHANGE))
