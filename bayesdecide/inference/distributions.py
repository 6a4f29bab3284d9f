"""The log density of one case as a function of its linear predictor, for each GLM family.

A predictor is over (case, row, walker): a categorical case has a row for each state but the first,
and any other has one. Terms that no parameter changes are left out. `scales` are the values of the
model's monomials over (monomial, walker), for a distribution with a parameter of its own.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from ..core.aliases import Floats

_LINEAR_FROM = 36  # log(1 + exp(x)) is x from here on, in double precision
_LEAST_LOG_ODDS = -60  # far below rounding, and clear of slow subnormal numbers
_LARGEST_LOG_RATE = 50  # beyond any count, and far enough from overflow for sums


class GLMDistribution(Protocol):
    """A distribution and its link. `observed` is over (case, 1, 1); each class says what it is."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        """Return the log density over (case, 1, walker), and its gradient in the predictor."""

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        """Return the negative Hessian over (case, row, row), averaged over the walkers."""


def bernoulli(predictor: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """Return the log density and its gradient. It also compiles, for SIMD vectors of walkers."""
    odds = np.exp(predictor.clip(-_LINEAR_FROM, _LINEAR_FROM))
    softplus = np.maximum(np.log1p(odds), predictor)
    return observed * predictor - softplus, observed - odds / (1 + odds)


def categorical(logits: Floats, count: int, observed: Floats | int) -> Floats:
    """Return the log density, and overwrite the `count` logits with its gradient. It compiles."""
    top = np.maximum(logits[0], 0)
    for row in range(1, count):
        top = np.maximum(logits[row], top)
    term = 0 - top
    total = np.exp(np.maximum(term, _LEAST_LOG_ODDS))
    for row in range(count):
        term = term + (observed == row + 1) * logits[row]
        logits[row] = np.exp(np.maximum(logits[row] - top, _LEAST_LOG_ODDS))
        total = total + logits[row]
    share = 1 / total
    for row in range(count):
        logits[row] = (observed == row + 1) - logits[row] * share
    return term - np.log(total)


class Bernoulli:
    """A logit link. With `observed` a share of successes, weighted by trials, it is a Binomial."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        return bernoulli(predictor, observed)

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        odds = np.exp(-abs(predictor))
        return (odds / (1 + odds) ** 2).mean(axis=2, keepdims=True)


class Categorical:
    """A softmax link, with the first state's logit at 0. `observed` is a state's position."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        rows = predictor.swapaxes(0, 1).copy()
        return categorical(rows, len(rows), observed[:, 0])[:, None], rows.swapaxes(0, 1)

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        probabilities = np.negative(self(predictor, 0 * observed, scales)[1], order="C")
        product = np.multiply if probabilities.shape[2] == 1 else np.matmul  # the same, and faster
        curvature = product(probabilities, probabilities.mT / -probabilities.shape[2])
        np.einsum("ijj->ij", curvature)[:] += probabilities.mean(axis=2)
        return curvature


class Poisson:
    """A log link. `observed` is the count."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        capped = predictor.clip(-np.inf, _LARGEST_LOG_RATE)
        rate = np.exp(capped)
        return observed * capped - rate, observed - rate

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        return np.exp(predictor.clip(-np.inf, _LARGEST_LOG_RATE)).mean(axis=2, keepdims=True)


@dataclass(frozen=True)
class NegativeBinomial:
    """A log link. `observed` is the case's row in `counts` and `dispersions`."""

    counts: Floats  # (distinct, 1)
    dispersions: Floats  # (distinct, monomial): times the scales, PyMC's alpha

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        log_alpha, trials, share, constant = self._by_case(observed, scales, predictor.dtype)
        terms, gradient = Bernoulli()(predictor - log_alpha, share, scales)
        return trials * terms + constant, trials * gradient

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        log_alpha, trials, share, _ = self._by_case(observed, scales, predictor.dtype)
        by_trial = Bernoulli().curvature(predictor - log_alpha, share, scales)
        return by_trial * trials.mean(axis=2, keepdims=True)

    def _by_case(self, observed: Floats, scales: Floats, dtype: np.dtype) -> Floats:
        alpha = self.dispersions @ scales
        trials = self.counts + alpha
        constant = -special.betaln(alpha, self.counts + 1) - np.log(trials)
        table = np.stack([np.log(alpha), trials, self.counts / trials, constant], dtype=dtype)
        return table.take(observed[:, 0].astype(np.intp), axis=1)


class StudentT:
    """The prior of a standardised coefficient. `observed` is its degrees of freedom."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        terms = -(observed + 1) / 2 * np.log1p(predictor**2 / observed)
        return terms, -predictor * self._precision(predictor, observed)

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        """Return the EM algorithm's weight, since the true curvature is negative in the tails."""
        return self._precision(predictor, observed).mean(axis=2, keepdims=True)

    @staticmethod
    def _precision(predictor: Floats, freedom: Floats) -> Floats:
        return (freedom + 1) / (freedom + predictor**2)


def of_states(states: int) -> GLMDistribution:
    """Return the distribution of a class label."""
    return Bernoulli() if states == 2 else Categorical()
