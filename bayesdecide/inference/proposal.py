"""The proposal for the hyperparameters: a Gaussian copula with fitted margins.

A scale's posterior is skewed on any axis: it may reach down to zero and have a long upper tail.
A share of the proposals has far wider tails, so that no region is out of reach.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special
from scipy.linalg import lapack

from ..core.aliases import Floats

_FREEDOM, _WIDTH = 3, 1.5  # of the wide Student t
_GRID = np.sinh(np.linspace(-7, 7, 281))  # normal scores, between which a margin is linear
_SPACING = np.diff(_GRID)
_TAIL_FROM, _TAIL_CURVATURE = 1.5, 0.35  # in normal scores


def _increasing_basis(scores: Floats) -> Floats:
    """Return increasing functions of the scores: a line, and three shapes for each tail.

    Those are linear, quadratic and logarithmic. A margin is their sum with non-negative weights.
    """
    curves = [scores]
    for side in (-1, 1):
        ramp = np.logaddexp(0, 2 * side * scores) / 2
        capped = np.minimum(ramp, 5)  # beyond all draws, the curve goes on as a line
        curves += [side * ramp, side * capped * (2 * ramp - capped), side * np.arcsinh(ramp)]
    return np.stack(curves, axis=1)


def _longer_tails(scores: Floats) -> Floats:
    """Stretch the scores of each tail, which few draws show.

    A walker sticks where the proposal is too light, while too heavy a tail costs a few rejections.
    """
    beyond = np.maximum(abs(scores) - _TAIL_FROM, 0)
    capped = np.minimum(beyond, 4)
    return scores + np.sign(scores) * _TAIL_CURVATURE * capped * (2 * beyond - capped)


@dataclass(frozen=True)
class Proposal:
    """Each hyperparameter is an increasing function of a normal score. `factor` correlates them."""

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
        curves = _increasing_basis(special.ndtri((np.arange(count) + 0.5) / count))
        centre, means = curves.mean(axis=0), draws.mean(axis=1, keepdims=True)
        ordered = np.sort(draws, axis=1) - means
        weights = np.array([optimize.nnls(curves - centre, own, maxiter=200)[0] for own in ordered])
        weights[:, 0] = np.maximum(weights[:, 0], draws.std(axis=1) / 10)  # so that no tail is cut
        fitted, margins = (
            means + weights @ (_increasing_basis(scores) - centre).T
            for scores in (_GRID, _longer_tails(_GRID))
        )
        scores = [np.interp(*pair, _GRID) for pair in zip(draws, fitted, strict=True)]
        # Scales that trade off in the bulk part ways in a tail, so the correlations are weakened.
        covariance = np.atleast_2d(np.cov(scores)) + 0.07 * np.diag(np.var(scores, axis=1))
        return cls(margins, np.linalg.cholesky(1.05 * covariance), 0.06)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (hyperparameter, draw) proposals. Any beyond the grid is NaN, and so rejected."""
        wide = rng.random(count) < self.wide_share
        spread = np.where(wide, _WIDTH * np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, count)), 1)
        return self._from_white(spread * rng.standard_normal((len(self.factor), count)))

    def nearby(self, points: Floats, step: float, rng: np.random.Generator) -> Floats:
        """Move some points by a `step` of up to 1, in a way that is reversible under this proposal.

        It is the preconditioned Crank-Nicolson move (Cotter et al. 2013), after drawing which
        Gaussian of the mixture each point is from. So the Metropolis test is that of `draw`.
        """
        white, _ = self._to_white(points)
        squares, (size, count) = np.sum(white**2, axis=0), points.shape
        normal, heavy = self._components(squares)
        wide = rng.random(count) < special.expit(heavy - normal)
        variance = (_FREEDOM * _WIDTH**2 + squares) / rng.chisquare(_FREEDOM + size, count)
        steps = step * rng.uniform(0.1, 1, count)
        noise = np.sqrt(np.where(wide, variance, 1)) * rng.standard_normal(points.shape)
        return self._from_white(np.sqrt(1 - steps**2) * white + steps * noise)

    def log_density(self, points: Floats) -> Floats:
        """Return the log density up to a constant."""
        white, log_slopes = self._to_white(points)
        return np.logaddexp(*self._components(np.sum(white**2, axis=0))) - log_slopes

    def _components(self, squares: Floats) -> tuple[Floats, Floats]:
        """Return the weighted log densities of the normal and the Student t, at squared norms."""
        size, scale = len(self.factor), _FREEDOM * _WIDTH**2
        constant = special.gammaln((_FREEDOM + size) / 2) - special.gammaln(_FREEDOM / 2)
        heavy = (
            constant
            - size / 2 * np.log(scale / 2)
            - (_FREEDOM + size) / 2 * np.log1p(squares / scale)
        )
        return np.log1p(-self.wide_share) - squares / 2, np.log(self.wide_share) + heavy

    def _from_white(self, white: Floats) -> Floats:
        pairs = zip(self.factor @ white, self.margins, strict=True)
        return np.array([np.interp(own, _GRID, margin, np.nan, np.nan) for own, margin in pairs])

    def _to_white(self, points: Floats) -> tuple[Floats, Floats]:
        scores, log_slopes = np.empty(points.shape), np.zeros(points.shape[1])
        for at, (values, margin) in enumerate(zip(points, self.margins, strict=True)):
            scores[at] = np.interp(values, margin, _GRID)
            piece = np.searchsorted(margin[1:-1], values)
            log_slopes += np.log((margin[piece + 1] - margin[piece]) / _SPACING[piece])
        return lapack.dtrtrs(self.factor, scores, lower=1)[0], log_slopes
