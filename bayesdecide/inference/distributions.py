"""The log density of a case as a function of its linear predictor. Each is written here, once.

A predictor is over (case, row, walker): a categorical case has a row for each state but the first,
and any other has one. Terms that no parameter changes are left out. `scales` are the values of
the model's monomials over (monomial, walker), for a distribution with a parameter of its own.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from ..core.aliases import Floats

_LINEAR_FROM = 36  # log(1 + exp(x)) is x from here on, in double precision
_LARGEST_LOG_RATE = 50  # beyond any count, and far enough from overflow for sums


class Distribution(Protocol):
    """`observed` is over (case, 1, 1), and its meaning is the distribution's own."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        """Return the log density over (case, 1, walker), and its gradient in the predictor."""

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        """Return the negative Hessian over (case, row, row), averaged over the walkers."""


class Bernoulli:
    """A logit link. With a share of successes, and trials as the weight, it is the Binomial."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        odds = np.exp(predictor.clip(-_LINEAR_FROM, _LINEAR_FROM))
        softplus = np.maximum(np.log1p(odds), predictor)
        return observed * predictor - softplus, observed - odds / (1 + odds)

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        return (special.expit(predictor) * special.expit(-predictor)).mean(axis=2, keepdims=True)


class Categorical:
    """A softmax link, in which the first state's logit is 0. It observes a state's position."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        chances, log_total = self._chances(predictor)
        (cases,) = np.nonzero(observed.ravel())
        rows = observed.ravel()[cases].astype(np.intp) - 1
        terms, gradient = -log_total, -chances
        terms[cases, 0] += predictor[cases, rows]
        gradient[cases, rows] += 1
        return terms, gradient

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        chances = self._chances(predictor)[0]
        diagonal = chances.mean(axis=2, keepdims=True) * np.eye(chances.shape[1])
        return diagonal - chances @ chances.mT / chances.shape[2]

    @staticmethod
    def _chances(predictor: Floats) -> tuple[Floats, Floats]:
        top = predictor.max(axis=1, keepdims=True, initial=0)
        # The floor is far below rounding, and clear of slow subnormal numbers.
        odds = np.exp((predictor - top).clip(-60, 0))
        total = np.exp(-top.clip(0, 60)) + odds.sum(axis=1, keepdims=True)
        return odds / total, top + np.log(total)


class Poisson:
    """A log link."""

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
    """A log link. A case observes its position among the distinct counts and dispersions."""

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
    """A heavy-tailed prior of a standardised coefficient. It observes the degrees of freedom."""

    def __call__(
        self, predictor: Floats, observed: Floats, scales: Floats
    ) -> tuple[Floats, Floats]:
        terms = -(observed + 1) / 2 * np.log1p(predictor**2 / observed)
        return terms, -predictor * self._precision(predictor, observed)

    def curvature(self, predictor: Floats, observed: Floats, scales: Floats) -> Floats:
        """The true curvature is negative in the tails. This one, EM's, never is."""
        return self._precision(predictor, observed).mean(axis=2, keepdims=True)

    @staticmethod
    def _precision(predictor: Floats, freedom: Floats) -> Floats:
        return (freedom + 1) / (freedom + predictor**2)


def of_states(states: int) -> Distribution:
    """Return the distribution of a class label."""
    return Bernoulli() if states == 2 else Categorical()
