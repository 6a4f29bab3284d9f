"""Whether the data call for interactions, and among which inputs: empirical Bayes.

The inputs' weights and the process's scale climb the Laplace approximation of the marginal
likelihood. Each state is set against the rest, on the cases that tell the most.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from ...core.aliases import Floats
from .contrast import Contrast
from .inputs import AdditiveFit
from .kernel import Matrix


class Stage(NamedTuple):
    """Some steps of the ascent, with at most so many inducing points."""

    points: int
    steps: int
    size: float
    pooling: float = 0.0  # the precision of each log weight about their mean
    sparsity: float = 0.0  # a pull on every log weight, to which those that help by luck give way


_CASES, _LEAST_CASES = 10_000, 2500  # of all contrasts together, and of each
_MOST_CONTRASTS = 8
_TRIALS = [Stage(128, 6, 0.4, pooling=0.3), Stage(160, 6, 0.35, pooling=0.3)]
_THINNING, _POLISHING = Stage(450, 8, 0.45, sparsity=0.7), Stage(450, 4, 0.25)
_PRICE_OF_INPUT = 1.5  # in log marginal likelihood, as are the gains
_LOG_OF_NOTHING = -15.0
_LEAST_GAIN = 10.0  # in log marginal likelihood
_GAIN_BY_LUCK = 0.25  # for each weight that is tuned
_FALSE_ALARMS = 0.001
_LEAST_SHARE = 0.002  # of the additive model's log loss


@dataclass(frozen=True)
class Hyperparameters:
    """Each input's weight in the distance, and the process's standard deviation in log odds."""

    weights: Floats
    scale: float
    curvature: Floats  # the likelihood's in each case, or 0 if it was left out


def learn_hyperparameters(
    fit: AdditiveFit, cases: Matrix, columns: Sequence[int], rng: np.random.Generator
) -> Hyperparameters | None:
    """Weigh the (case, input) values, which come from `columns`. None means no interactions."""
    counts = fit.observed.sum(axis=0)
    states = [1] if len(counts) == 2 else np.argsort(-counts, kind="stable")[:_MOST_CONTRASTS]
    most = max(_CASES // len(states), _LEAST_CASES)
    contrasts = [Contrast.of(fit, cases, state, most, rng) for state in states]
    share = 1.0 if len(states) == 1 else 1 - 1 / len(counts)  # contrasts repeat one another
    loss = -fit.weights @ np.log(fit.probabilities[fit.observed].clip(1e-9))
    tests = (Contrast.pair_scores, Contrast.triple_scores)
    scores = np.stack([test(x, np.asarray(columns)) for x in contrasts for test in tests]).max(0)
    needed = max(_needed_gain(scores), _LEAST_SHARE * float(loss))
    start = np.maximum(scores - 6, 0) + 1
    ascent = _Ascent(contrasts, share, np.log(np.r_[np.sqrt(start / start.sum()), 2.0]))
    for stage, least in zip(_TRIALS, (needed / 2, needed), strict=True):
        if ascent.run(stage, rng) < least:
            return None
    ascent.run(_THINNING, rng)
    kept = ascent.prune(cases.std(axis=0), np.asarray(columns), rng)
    ascent.run(_POLISHING, rng)
    curvature = np.sum([np.bincount(x.rows, x.curvature, len(cases)) for x in contrasts], axis=0)
    weights, scale = np.exp(ascent.logs[:-1]) * kept, float(np.exp(ascent.logs[-1]))
    return Hyperparameters(weights, scale, curvature / min(len(contrasts), 2))


class _Ascent:
    """Adam on the log weights and the log scale. Fresh inducing points make the gradient noisy."""

    def __init__(self, contrasts: list[Contrast], share: float, logs: Floats) -> None:
        self.contrasts, self.share, self.logs = contrasts, share, logs
        self._mean, self._square, self._steps = 0 * logs, 0 * logs, 0

    def run(self, stage: Stage, rng: np.random.Generator) -> float:
        """Climb, and return the better gain of the last two times that points were placed."""
        gains = []
        for step in range(stage.steps):
            weights, scale = np.exp(self.logs[:-1], dtype=np.float32), np.exp(self.logs[-1])
            if step % 2 == 0:
                points = [each.points(weights, stage.points, rng) for each in self.contrasts]
            pairs = zip(self.contrasts, points, strict=True)
            found = [each.gradient(own, weights, scale) for each, own in pairs]
            gain, gradient = (self.share * sum(part) for part in zip(*found, strict=True))
            log_prior, by_prior = _log_prior(self.logs, stage)
            gains.append(gain + log_prior)
            self._move(gradient + by_prior, stage.size * min(1, (stage.steps - step) / 3))
        return float(max(gains[::2][-2:]))

    def prune(
        self, spreads: Floats, columns: NDArray[np.intp], rng: np.random.Generator
    ) -> NDArray[np.bool_]:
        """Drop as many of the lightest inputs as do not earn their price. Say which are kept."""
        weights, scale = np.exp(self.logs[:-1], dtype=np.float32), np.exp(self.logs[-1])
        pairs = [(each, each.points(weights, _THINNING.points, rng)) for each in self.contrasts]
        ranks = np.argsort(np.argsort(-weights * spreads, kind="stable"))
        best, kept, count = -np.inf, ranks >= 0, len(ranks)
        while len(set(columns[tried := ranks < count])) >= 2:
            gain = self.share * sum(x.gain(points, weights * tried, scale) for x, points in pairs)
            if (worth := gain - _PRICE_OF_INPUT * count) < best - _LEAST_GAIN:
                break
            if worth > best:
                best, kept = worth, tried
            count = int(0.7 * count)
        self.logs[:-1][~kept] = _LOG_OF_NOTHING
        return kept

    def _move(self, gradient: Floats, size: float) -> None:
        self._steps += 1
        self._mean += 0.5 * (gradient - self._mean)
        self._square += 0.3 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.5**self._steps), self._square / (1 - 0.7**self._steps)
        self.logs = self.logs + size * mean / np.sqrt(square + 0.1)


def _needed_gain(scores: Floats) -> float:
    """Tuning many weights gains evidence by luck. A pair that luck cannot explain waives that."""
    beyond_luck = scores.max() > chdtri(1, _FALSE_ALARMS / (2 * len(scores) ** 2))
    return _LEAST_GAIN + (0 if beyond_luck else _GAIN_BY_LUCK * len(scores))


def _log_prior(logs: Floats, stage: Stage) -> tuple[float, Floats]:
    """Return that of the log weights and the log scale, with its gradient."""
    weights, scale = logs[:-1], logs[-1] - 1
    apart = weights - weights.mean()
    value = -(stage.pooling * apart @ apart + scale**2) / 2 - stage.sparsity * weights.sum()
    return float(value), -np.r_[stage.pooling * apart + stage.sparsity, scale]
