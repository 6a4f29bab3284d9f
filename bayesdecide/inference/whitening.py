"""The posterior in whitened coordinates, where it is nearly a standard normal for any scales.

Each walker's effects are whitened by the Gaussian approximation at its own hyperparameters. The
density is the model's own, so a poor approximation costs speed and never exactness.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.aliases import Floats
from .approximation import Approximation
from .cholesky import Factor, Stretch
from .likelihood import Gradient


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
    """One column for each walker."""

    whitened: Floats
    theta: Floats
    log_density: Floats  # in whitened coordinates
    kick: Floats  # the gradient, less that of a standard normal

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

    def frame(self, hyper: Floats, log_density: Floats, scales: Floats) -> Frame:
        """Factor the approximation at some hyperparameters."""
        factor, mean = self.approximation.at(scales)
        return Frame(hyper, scales, log_density - factor.log_determinant, mean, factor)

    def at(self, frame: Frame, whitened: Floats) -> Point:
        """Evaluate the posterior."""
        approximation, scales, plain = self.approximation, frame.scales, whitened
        for stretch, shift in reversed(self.stretches):
            plain = stretch.times(plain) + shift
        step = frame.factor.solve_transposed(frame.mean + plain)
        theta = approximation.theta + step
        log_density, gradient = approximation.gaussian.at(scales, step)
        if self.likelihood is not None:
            columns, centre, _, _ = approximation.quadratic
            value, by_column = self.likelihood(columns.values(scales, theta) - centre, scales)
            log_density += value
            gradient += columns.pull_back(scales, by_column)
        gradient = frame.factor.solve(gradient)
        for stretch, _ in self.stretches:
            gradient = stretch.times(gradient)
        log_density += frame.log_density
        log_density[~np.isfinite(log_density)] = -np.inf
        return Point(whitened, theta, log_density, gradient + whitened)
