"""How unusual a case is: the probability that one like those of training has less evidence.

The model only ranks the cases, by -log p(x). The p-value comes from the ranks of training cases,
each scored by a fit that left it out, so it holds where the data are not Gaussian.
"""

import math
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from ...core.aliases import Floats
from ...core.blocks import map_blocks
from ...core.samples import keyed_rng
from .conjugate import ConjugateParameters, MixtureParameters, SufficientStatistics, by_category
from .encoding import EncodedRows
from .gibbs import split_rows
from .imputation import impute, log_joint
from .priors import fitted_prior

FALSE_ALARMS = 0.001

_FOLDS = 10
_MOST_IN_FOLD = 5000  # cases scored
_FAR = 5  # a value this many times its training range beyond that range has the p-value 0


class OutlierReference:
    """The negative log densities of held-out training cases, against which others are ranked."""

    def __init__(
        self, rows: EncodedRows, draws: MixtureParameters, prior: ConjugateParameters, seed: int
    ) -> None:
        self.edges, self.shared, self.cases = prior.edges, prior.shared, rows.cases
        rng = keyed_rng(seed, "outliers")
        folds = np.array_split(rng.permutation(rows.cases), min(_FOLDS, rows.cases))
        point = MixtureParameters(*(array.mean(axis=0, keepdims=True) for array in draws))
        all_stats = [_imputed_statistics(rows.take(np.sort(fold)), point, rng) for fold in folds]
        total = reduce(SufficientStatistics.plus, all_stats)
        self.fitted = self._fit(total)
        held_out = [
            self._neg_log_density(rows.take(fold[:_MOST_IN_FOLD]), self._fit(total.plus(own, -1)))
            for fold, own in zip(folds, all_stats, strict=True)
        ]
        self.ranked = np.sort(np.concatenate(held_out))
        low, high = (f(rows.numbers, axis=-1, keepdims=True) for f in (np.nanmin, np.nanmax))
        self.low, self.high = low - _FAR * (high - low), high + _FAR * (high - low)

    def settings(self) -> dict[str, Any]:
        """Return what `restore` needs: a fit, the sorted scores and the limits, but no case."""
        arrays = [self.ranked, self.low, self.high, *self.fitted]
        return {"cases": self.cases, "arrays": [[x.shape, x.ravel().tolist()] for x in arrays]}

    @classmethod
    def restore(cls, settings: dict[str, Any], prior: ConjugateParameters) -> Self:
        """Rebuild from `settings`, without the training cases."""
        self = cls.__new__(cls)
        self.edges, self.shared, self.cases = prior.edges, prior.shared, settings["cases"]
        arrays = (np.reshape(values, shape) for shape, values in settings["arrays"])
        self.ranked, self.low, self.high, *fitted = arrays
        self.fitted = MixtureParameters(*fitted)
        return self

    def p_values(self, rows: EncodedRows) -> Floats:
        """Return for each case the probability of one with at most its density."""
        if not rows.cases:
            return np.empty(0)
        far = ((rows.numbers < self.low) | (rows.numbers > self.high)).any(axis=(0, 1))
        return np.where(
            far, 0.0, tail_probability(self.ranked, self._neg_log_density(rows, self.fitted))
        )

    def _fit(self, stats: SufficientStatistics) -> MixtureParameters:
        prior = fitted_prior(stats, self.edges, shared=self.shared)
        return prior.updated(stats.take(None)).expected()

    def _neg_log_density(self, rows: EncodedRows, point: MixtureParameters) -> Floats:
        """Return -log p(x). A missing value counts as a typical one, so that all cases compare."""
        typical = by_category(point.levels * np.log(point.levels), self.edges)

        def score(part: EncodedRows) -> Floats:
            joint = log_joint(part, point, fill=True) + typical @ (part.codes < 0)
            return -logsumexp(joint[0], axis=0)

        return np.concatenate(list(map_blocks(score, split_rows(rows, point.share.size))))


def tail_probability(ranked: Floats, scores: Floats) -> Floats:
    """Return the probability that a score like the sorted `ranked` is at least each of `scores`.

    Ranks cannot give less than 1 / (n + 1), so past the highest few a Pareto tail takes over, with
    its index integrated out. That is right for heavy tails, and cautious for light ones.
    """
    count = len(ranked)
    probability = (count + 1 - np.searchsorted(ranked, scores)) / (count + 1)
    tail = min(math.ceil(math.sqrt(count)), count - 1)
    origin = ranked[0] - 1
    start = ranked[-tail - 1]
    beyond = scores > start
    seen = np.log((ranked[count - tail :] - origin) / (start - origin)).sum()
    excess = np.log((scores[beyond] - origin) / (start - origin))
    probability[beyond] = (tail + 1) / (count + 1) * (seen / (seen + excess)) ** tail
    return probability


def _imputed_statistics(
    rows: EncodedRows, point: MixtureParameters, rng: np.random.Generator
) -> SufficientStatistics:
    parts = split_rows(rows, point.share.size)
    streams = list(zip(parts, rng.spawn(len(parts)), strict=True))
    done = map_blocks(lambda pair: impute(pair[0], point, pair[1]), streams)
    return reduce(SufficientStatistics.plus, done).take(0)
