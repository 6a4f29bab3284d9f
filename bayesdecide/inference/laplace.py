"""Newton's method, and the mode and curvature of a likelihood under a dense Gaussian prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..core.aliases import Floats
from .likelihood import Likelihood

MAX_PARAMETERS = 5000  # in a dense Hessian


@dataclass(frozen=True)
class Posterior:
    """A log-concave posterior: a likelihood and the mean and precision of a Gaussian prior."""

    likelihood: Likelihood
    mean: Floats
    precision: Floats

    def log_density(self, theta: Floats) -> float:
        """Return the log posterior, up to a constant."""
        deviation = theta - self.mean
        return float(self.likelihood.value(theta) - deviation @ self.precision @ deviation / 2)


@dataclass(frozen=True)
class Mode:
    """Where Newton's method stopped, with the likelihood's derivatives there."""

    theta: Floats
    gradient: Floats
    curvature: Floats
    cholesky: Floats  # lower factor of the posterior's negative Hessian


def find_mode(posterior: Posterior, start: Floats | None = None, *, slack: float = 0.01) -> Mode:
    """Find the posterior's mode, to within `slack` in log density."""

    def direction(theta: Floats) -> tuple[Floats, float, Mode]:
        gradient, curvature = posterior.likelihood.derivatives(theta)
        factor = linalg.cholesky(curvature + posterior.precision, lower=True, check_finite=False)
        total_gradient = gradient - posterior.precision @ (theta - posterior.mean)
        step = linalg.cho_solve((factor, True), total_gradient, check_finite=False)
        return step, total_gradient @ step / 2, Mode(theta, gradient, curvature, factor)

    theta = np.zeros(len(posterior.mean)) if start is None else start
    return newton(posterior.log_density, direction, theta, slack)


def newton[T](
    objective: Callable[[Floats], float],
    direction: Callable[[Floats], tuple[Floats, float, T]],
    theta: Floats,
    slack: float,
) -> T:
    """Maximise `objective` until a step would gain less than `slack`, halving any that loses.

    `direction` returns the Newton step from a point, its predicted gain, and what to return if the
    search stops at that point.
    """
    current = None
    for _ in range(200):
        step, gain, result = direction(theta)
        if gain < slack:
            return result
        current = objective(theta) if current is None else current
        for _ in range(60):
            if (tried := objective(theta + step)) > current:
                break
            step = step / 2
        else:
            break
        theta, current = theta + step, tried
    raise linalg.LinAlgError("Newton's method did not reach the mode of the posterior.")
