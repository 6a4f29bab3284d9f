"""The inputs of a category that has too many levels to learn a weight for each.

Score tests look for slopes that vary by level. A level's slope is then an input, so that levels
which behave alike lie near one another and share their cases.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from ...core.aliases import Floats, Indexes
from .inputs import LEAST_CASES, MOST_LEVELS, AdditiveFit, Input, indicator, positions, standardised

_MOST_SLOPES = 8  # of a category
_FALSE_ALARMS = 0.001  # of a category, by each kind of test
_MOST_SCORE = 16.0  # of one level's chi-square in a sum, so that a few cannot stand for all
_LEAST_MEAN_SCORE = 2.0  # below it, the slopes hold more noise than signal
_WIDENING = 2.0  # in standard errors: wide enough that a level's cases decide, and not this prior


def level_inputs(fit: AdditiveFit, inputs: Sequence[Input]) -> list[Input]:
    """Return what the categories with many levels need beyond `inputs`."""
    found: list[Input] = []
    for at in sorted({each.column for each in inputs if each.knots is None}):
        if np.count_nonzero(np.bincount(fit.data[at]) >= LEAST_CASES) > MOST_LEVELS:
            found += standardised(_varying(fit, at, inputs), fit.data[at])
    return found


def level_errors(fit: AdditiveFit, inputs: Sequence[Input], most: int) -> list[Input]:
    """Give each level a direction of its own, as long as its weighted `inputs` are uncertain.

    Without one, the posterior would take a level's estimated slopes for exact. If there are over
    `most` levels, those with the most cases get one.
    """
    variances: dict[int, Floats] = {}
    for each in inputs:
        if each.errors is not None:
            variances[each.column] = variances.get(each.column, 0) + np.square(each.errors)
    levels = [
        (count, at, level)
        for at in variances
        for level, count in enumerate(np.bincount(fit.data[at]).tolist())
        if count >= LEAST_CASES
    ]
    levels.sort(key=lambda x: (-x[0], -variances[x[1]][x[2]]))
    return [
        indicator(at, level, len(variances[at])).scaled(
            _WIDENING * float(variances[at][level]) ** 0.5, count / len(fit.observed)
        )
        for count, at, level in levels[:most]
    ]


def _varying(fit: AdditiveFit, at: int, inputs: Sequence[Input]) -> Iterator[Input]:
    """Yield the slopes that vary among the levels, then indicators of levels that still differ."""
    own = [each for each in inputs if each.column == at]
    counts = np.bincount(fit.data[at], minlength=len(own[0].values))
    filled = np.flatnonzero(counts >= LEAST_CASES)
    others = positions([each for each in inputs if each.column != at], fit.data)
    scores, variances = _slope_scores(fit, fit.data[at], filled, others)
    left = scores / np.sqrt(variances)
    least = chdtri(len(filled), _FALSE_ALARMS / left.shape[1])
    for _ in range(_MOST_SLOPES):
        passed = np.minimum(left**2, _MOST_SCORE).sum(axis=0) > max(
            least, _LEAST_MEAN_SCORE * len(filled)
        )
        if not passed.any():
            break
        best = np.argmax(passed * np.sum(left**2, axis=0))
        score, variance = scores[:, best], variances[:, best]
        # Each slope's normal posterior, under a prior variance from the method of moments.
        prior = (np.sum(score**2 / variance) - len(filled)) / variance.sum()
        slopes, squares = np.zeros(len(counts)), np.full(len(counts), prior)
        squares[filled] = 1 / (variance + 1 / prior)
        slopes[filled] = score * squares[filled]
        yield Input(at, None, slopes.tolist(), errors=np.sqrt(squares).tolist())
        taken = left[:, best] / np.linalg.norm(left[:, best])
        left -= np.outer(taken, taken @ left)
    differs = np.max(left**2, axis=1) > chdtri(1, _FALSE_ALARMS / left.size)
    commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    for level in np.setdiff1d(filled[differs], commonest):
        yield indicator(at, level, len(counts))


def _slope_scores(
    fit: AdditiveFit, codes: Indexes, levels: Indexes, others: Floats
) -> tuple[Floats, Floats]:
    """Return the scores of each level's own slopes, and their variances.

    Both are over (level, state and other input). A level's intercept and the slope that all levels
    share are taken out. A variance is the larger of the model's and the observed one, which keeps
    a rare state's few cases from passing for a slope.
    """
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))[levels]
    squares, states = others**2, fit.observed.shape[1]

    def moments(weights: Floats) -> tuple[Floats, Floats, Floats]:
        weighted = members * weights
        return weighted.sum(axis=1)[:, None], weighted @ others, weighted @ squares

    def spread(weights: Floats, centre: Floats) -> Floats:
        total, first, second = moments(weights)
        return second - 2 * centre * first + centre**2 * total

    scores, variances, residuals = [], [], fit.residual
    for state in [1] if states == 2 else range(states):
        p, residual = fit.probabilities[:, state].clip(1e-9, 1 - 1e-9), residuals[:, state]
        curvature = fit.weights * p * (1 - p)
        total, first, _ = moments(curvature)
        centre = first / total
        total, first, _ = moments(residual)
        score = first - centre * total
        variance = np.maximum(spread(curvature, centre), spread(residual**2, centre)) + 0.01
        scores.append(score - variance * score.sum(axis=0) / variance.sum(axis=0))
        variances.append(variance)
    return np.hstack(scores), np.hstack(variances)
