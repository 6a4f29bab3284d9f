"""The mode and curvature of a softmax likelihood under a Gaussian prior."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..core.aliases import Floats
from .likelihood import Likelihood

MAX_PARAMETERS = 5000  # the Hessian is dense


@dataclass(frozen=True)
class Posterior:
    """A log-concave posterior: a likelihood and the mean and precision of a Gaussian prior."""

    likelihood: Likelihood
    mean: Floats
    precision: Floats

    def log_density(self, theta: Floats) -> float:
        """Return the log posterior, up to a constant."""
        return self.likelihood.value(theta) + self.log_prior(theta)

    def log_prior(self, theta: Floats) -> float:
        """Return the log prior, up to a constant."""
        away = theta - self.mean
        return -float(away @ self.precision @ away) / 2


@dataclass(frozen=True)
class Mode:
    """Where Newton's method stopped, with the likelihood's derivatives there."""

    theta: Floats
    gradient: Floats
    curvature: Floats
    cholesky: Floats  # lower factor of the posterior's negative Hessian


def find_mode(posterior: Posterior, start: Floats | None = None, *, slack: float = 0.01) -> Mode:
    """Run Newton's method until a further step would gain less than `slack` in log density."""
    theta = np.zeros(len(posterior.mean)) if start is None else start
    height = posterior.log_density(theta)
    for _ in range(100):
        gradient, curvature = posterior.likelihood.derivatives(theta)
        factor = linalg.cholesky(curvature + posterior.precision, lower=True, check_finite=False)
        slope = gradient - posterior.precision @ (theta - posterior.mean)
        step = linalg.cho_solve((factor, True), slope, check_finite=False)
        if slope @ step / 2 < slack:
            return Mode(theta, gradient, curvature, factor)
        for _ in range(50):
            if (higher := posterior.log_density(theta + step)) > height:
                break
            step /= 2
        theta, height = theta + step, higher
    raise linalg.LinAlgError("Newton's method did not reach the mode of the posterior.")
