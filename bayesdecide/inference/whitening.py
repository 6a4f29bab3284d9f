"""The posterior in whitened coordinates, where it is nearly a standard normal for any scales.

Each walker's effects are whitened by the Gaussian approximation at its own hyperparameters. The
density is the model's own, so a poor approximation costs speed and never exactness.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.aliases import Floats
from .approximation import Approximation
from .cholesky import Factor, Stretch
from .likelihood import NO_SCALES, Gradient

if TYPE_CHECKING:
    from .walls import Walls

_MARGIN = 0.05  # standard deviations from a constraint, for a walker that starts there


class Frame(NamedTuple):
    """Some hyperparameters, and the map from whitened coordinates to the effects that they give."""

    hyper: Floats
    scales: Floats
    log_density: Floats  # of the hyperparameters, with the map's Jacobian
    mean: Floats  # whitened
    factor: Factor

    def take(self, some: slice) -> "Frame":
        """Return the frames of some walkers."""
        return Frame._make([*(array[..., some] for array in self[:4]), self.factor.take(some)])

    def where(self, chosen: NDArray[np.bool_], other: Self) -> "Frame":
        """Return this where `chosen`, and the other elsewhere."""
        arrays = (np.where(chosen, *pair) for pair in zip(self[:4], other[:4], strict=True))
        return Frame._make([*arrays, self.factor.where(chosen, other.factor)])


class Point(NamedTuple):
    """A position of each walker, with the density there. Walkers are on the last axis."""

    whitened: Floats
    theta: Floats
    log_density: Floats  # in whitened coordinates
    remainder_gradient: Floats  # the log density's gradient, less that of a standard normal

    def where(self, chosen: NDArray[np.bool_], other: Self) -> "Point":
        """Return this where `chosen`, and the other elsewhere."""
        return Point(*(np.where(chosen, *pair) for pair in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Whitened:
    """The posterior, ready to be evaluated near an approximation's centre."""

    approximation: Approximation
    likelihood: Gradient | None
    stretches: tuple[tuple[Stretch, Floats], ...] = ()  # each with a shift

    @classmethod
    def of(cls, approximation: Approximation, dtype: DTypeLike) -> Self:
        """`dtype` is the precision in which the likelihood is summed."""
        likelihood, centre = approximation.model.likelihood, approximation.quadratic.centre
        return cls(
            approximation, likelihood.around(centre[:, 0], dtype) if likelihood.parts else None
        )

    def stretched(self, stretch: Stretch, shift: Floats) -> Self:
        """Return the posterior in the coordinates that `stretch` and then `shift` map to these."""
        return replace(self, stretches=(*self.stretches, (stretch, shift)))

    @cached_property
    def walls(self) -> "Walls | None":
        """The constraints in these coordinates. A model that has any has no hyperparameters."""
        if (rows := self.approximation.model.constraints) is None:
            return None
        from .walls import Walls

        frame = self.frame(np.zeros((0, 1)), np.zeros(1), NO_SCALES)
        origin = self.approximation.theta + self.step(frame, np.zeros(frame.mean.shape))
        return Walls.of(self._pulled_back(frame, rows.T.toarray()).T, rows @ origin[:, 0])

    def inside(self, whitened: Floats) -> Floats:
        """Move any point that breaks a constraint to the nearest that does not."""
        return self.walls.nearest(whitened, _MARGIN) if self.walls else whitened

    def frame(self, hyper: Floats, log_density: Floats, scales: Floats) -> Frame:
        """Factor the approximation at some hyperparameters."""
        factor, mean = self.approximation.at(scales)
        return Frame(hyper, scales, log_density - factor.log_determinant, mean, factor)

    def at(self, frame: Frame, whitened: Floats) -> Point:
        """Evaluate the posterior."""
        approximation, scales, step = self.approximation, frame.scales, self.step(frame, whitened)
        theta = approximation.theta + step
        log_density, gradient = approximation.gaussian.at(scales, step)
        if self.likelihood is not None:
            columns, centre, _, _ = approximation.quadratic
            value, by_column = self.likelihood(columns.values(scales, theta) - centre, scales)
            log_density += value
            gradient += columns.pull_back(scales, by_column)
        log_density += frame.log_density
        log_density[~np.isfinite(log_density)] = -np.inf
        if (rows := approximation.model.constraints) is not None:
            log_density[(rows @ theta <= 0).any(axis=0)] = -np.inf
        if self.likelihood is None and not self.stretches:  # the approximation is exact
            return Point(whitened, theta, log_density, np.zeros(whitened.shape))
        return Point(whitened, theta, log_density, self._pulled_back(frame, gradient) + whitened)

    def step(self, frame: Frame, whitened: Floats) -> Floats:
        """Return the effects less those at which the approximation was made."""
        for stretch, shift in reversed(self.stretches):
            whitened = stretch.times(whitened) + shift
        return frame.factor.solve_transposed(frame.mean + whitened)

    def whiten(self, frame: Frame, theta: Floats) -> Floats:
        """Return the whitened coordinates of some effects."""
        approximation, scales = self.approximation, frame.scales
        gradient = approximation.gaussian.at(scales, theta - approximation.theta)[1]
        whitened = -frame.factor.solve(
            gradient + approximation.quadratic.gradient_at(scales, theta)
        )
        for stretch, shift in self.stretches:
            whitened = stretch.inverse().times(whitened - shift)
        return whitened

    def _pulled_back(self, frame: Frame, gradient: Floats) -> Floats:
        """Turn a gradient in the effects into one in the whitened coordinates."""
        gradient = frame.factor.solve(gradient)
        for stretch, _ in self.stretches:
            gradient = stretch.times(gradient)
        return gradient
