"""An independence proposal for the hyperparameters: a Gaussian copula with fitted margins.

A scale's posterior is skewed on any axis: it may reach down to zero and have a long upper tail.
A share of the proposals has far wider tails, so that no region is out of reach.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize, special

from ..core.aliases import Floats

_FREEDOM = 3  # of the wide Student t
_GRID = np.sinh(np.linspace(-4.5, 4.5, 181))  # normal scores, between which a margin is linear


def _rising_curves(scores: Floats) -> Floats:
    """Return a line, and for each side a steeper, a quadratic and a flattening piece."""
    curves = [scores]
    for side in (-1, 1):
        ramp = np.logaddexp(0, 2 * side * scores) / 2
        bend = np.minimum(ramp, 5)  # beyond all draws, the curve goes on as a line
        curves += [side * ramp, side * bend * (2 * ramp - bend), side * np.arcsinh(ramp)]
    return np.stack(curves, axis=1)


@dataclass(frozen=True)
class Proposal:
    """Hyperparameters are a rising function of normal scores, which `factor` correlates."""

    margins: Floats  # (hyperparameter, score on the grid)
    factor: Floats
    wide_share: float

    @classmethod
    def around(cls, mode: Floats, covariance: Floats) -> Self:
        """Return a first proposal, with long tails, from the Laplace approximation."""
        spread = np.sqrt(covariance.diagonal())[:, None]
        return cls(mode + spread * _GRID, np.linalg.cholesky(covariance) / spread, 0.4)

    @classmethod
    def fitted(cls, draws: Floats) -> Self:
        """Fit the margins to the quantiles of (hyperparameter, draw), and then the copula."""
        count = draws.shape[1]
        curves = _rising_curves(special.ndtri((np.arange(count) + 0.5) / count))
        centre, margins = curves.mean(axis=0), []
        for values in np.sort(draws, axis=1):
            weights = optimize.nnls(curves - centre, values - values.mean(), maxiter=200)[0]
            weights[0] = max(weights[0], values.std() / 10)  # so that no tail is cut off
            margins.append(values.mean() + (_rising_curves(_GRID) - centre) @ weights)
        scores = [np.interp(*pair, _GRID) for pair in zip(draws, margins, strict=True)]
        covariance = np.atleast_2d(np.cov(scores)) + 0.02 * np.diag(np.var(scores, axis=1))
        return cls(np.array(margins), np.linalg.cholesky(1.05 * covariance), 0.06)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (hyperparameter, draw) proposals. Any beyond the grid is NaN, and so rejected."""
        scores = self.factor @ rng.standard_normal((len(self.factor), count))
        wide = rng.random(count) < self.wide_share
        scores[:, wide] *= 1.5 / np.sqrt(rng.chisquare(_FREEDOM, wide.sum()) / _FREEDOM)
        pairs = zip(scores, self.margins, strict=True)
        return np.array([np.interp(own, _GRID, margin, np.nan, np.nan) for own, margin in pairs])

    def log_density(self, points: Floats) -> Floats:
        """Return the log density up to a constant."""
        scores, log_slopes = np.empty(points.shape), np.zeros(points.shape[1])
        for at, (values, margin) in enumerate(zip(points, self.margins, strict=True)):
            scores[at] = np.interp(values, margin, _GRID)
            piece = np.searchsorted(margin[1:-1], values)
            log_slopes += np.log(np.diff(margin) / np.diff(_GRID))[piece]
        white = linalg.solve_triangular(self.factor, scores, lower=True, check_finite=False)
        squares, size = np.sum(white**2, axis=0), len(points)
        normal = np.log1p(-self.wide_share) - squares / 2
        wide = (
            np.log(self.wide_share)
            + special.gammaln((_FREEDOM + size) / 2)
            - special.gammaln(_FREEDOM / 2)
            - size / 2 * np.log(1.5**2 * _FREEDOM / 2)
            - (_FREEDOM + size) / 2 * np.log1p(squares / (1.5**2 * _FREEDOM))
        )
        return np.logaddexp(normal, wide) - log_slopes
