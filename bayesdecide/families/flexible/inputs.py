"""The inputs of the Gaussian process: a few bounded functions of each column.

A numeric column gives its rank, its clipped value, its additive effect, the steps in that, and
whether it is missing. A category gives indicators of its commonest levels, and its effect; `levels`
adds to those. The weight of each is learned in `evidence`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...fit.terms import ColumnData, Curve, Gap, Levels, Term, design_matrix

MOST_INPUTS = 300
MOST_LEVELS = 16  # that have an indicator without a test
LEAST_CASES = 10  # of a level, or on each side of a step
_MOST_STEPS, _MOST_CUTS = 4, 1024
_STEP_SCORE = 9.0  # the chi-square at which a step is worth offering
_LEAST_INFORMATION = 20.0  # the chi-square of an effect that may be an input
_MOST_OVERFIT = 2.0  # in log likelihood
_PRODUCT_SCORE = 20.0  # the chi-square of a product that chance cannot explain


@dataclass(frozen=True)
class Input:
    """A function of the column at a position, given by its `values` at `knots` or for each level.

    It is flat beyond the knots, and `otherwise` for a missing number. It is NaN for an unseen
    level, and for a missing number if there is no `otherwise`. Values that are estimates for each
    level may have standard `errors`.
    """

    column: int
    knots: Sequence[float] | None
    values: Sequence[float]
    otherwise: float | None = None
    errors: Sequence[float] | None = None

    def __call__(self, data: NDArray[Any]) -> Floats:
        if self.knots is None:
            return np.append(self.values, np.nan)[np.maximum(data, -1)]
        otherwise = np.nan if self.otherwise is None else self.otherwise
        return np.where(np.isnan(data), otherwise, np.interp(data, self.knots, self.values))

    @property
    def is_ramp(self) -> bool:
        """Whether it changes gradually with a number."""
        return self.knots is not None and self.knots[-1] > np.nextafter(self.knots[0], np.inf)

    def scaled(self, factor: float, origin: float = 0.0) -> Self:
        """Return the input less `origin`, times `factor`."""
        values = (np.asarray(self.values) - origin) * factor
        otherwise = None if self.otherwise is None else (self.otherwise - origin) * factor
        errors = self.errors and [error * factor for error in self.errors]
        return replace(self, values=values.tolist(), otherwise=otherwise, errors=errors)


@dataclass(frozen=True)
class AdditiveFit:
    """Some training cases in memory, and the additive model's mode on them."""

    terms: Sequence[Term]
    data: Sequence[NDArray[Any]]  # of each column
    coefficients: Floats  # (coefficient, state), the intercept first and 0 for the first state
    probabilities: Floats  # (case, state)
    observed: NDArray[np.bool_]  # (case, state)
    weights: Floats  # of each case's log likelihood

    @property
    def residual(self) -> Floats:
        return self.weights[:, None] * (self.observed - self.probabilities)

    def effect(self, column: int) -> Floats:
        """Return a column's part of the logits, over (case, state), with a mean of 0."""
        effects = (self._effect(term) for term in self.terms if term.column == column)
        return sum(effects, np.zeros(self.observed.shape))

    def scores(self, term: Term) -> Floats | None:
        """Return a term's coefficients along their principal axis among the states.

        A noisy effect leaks each case's own label, which the process would learn to amplify. It
        gives None, unless its product with another column gains more than the leak would lose.
        """
        effect, residual = self._effect(term), self.residual
        information = np.sum(effect * (self.working(effect)[1] - residual))
        overfit = np.sum(effect * residual) ** 2 / 2
        if information < _LEAST_INFORMATION:
            return None
        loss = overfit / information
        if loss > _MOST_OVERFIT and (
            self._product_score(effect, term.column) < 2 * loss + _PRODUCT_SCORE
        ):
            return None
        return self._coefficients(term) @ np.linalg.eigh(effect.T @ effect)[1][:, -1]

    def working(self, effect: Floats) -> tuple[Floats, Floats]:
        """Return the IRLS weights, and the weighted working response of one effect."""
        p, weighted = self.probabilities, self.weights[:, None] * self.probabilities
        moved = weighted * (effect - (p * effect).sum(axis=1, keepdims=True))
        return weighted * (1 - p), moved + self.residual

    def _product_score(self, effect: Floats, column: int) -> float:
        """Return the largest score test of the effect times the rank in another column."""
        by_case = np.sum(effect * self.residual, axis=1)
        by_case -= by_case.mean()  # which is the own label's part
        others = [ranks for at, ranks in enumerate(self._ranks) if at != column]
        return max(float(x @ by_case) ** 2 / float(x**2 @ by_case**2 + 1e-9) for x in others)

    @cached_property
    def _ranks(self) -> list[Floats]:
        """Each column's ranks about their mean: of a number, or of a level's effect."""
        columns = (
            x if x.dtype.kind == "f" else self.effect(at)[:, -1] for at, x in enumerate(self.data)
        )
        return [np.nan_to_num(pd.Series(x).rank(pct=True).to_numpy() - 0.5) for x in columns]

    def _effect(self, term: Term) -> Floats:
        design = design_matrix([term], self.data, len(self.observed), intercept=False)
        effect = design @ self._coefficients(term)
        return effect - effect.mean(axis=0)

    def _coefficients(self, term: Term) -> Floats:
        before = takewhile(lambda other: other is not term, self.terms)
        start = 1 + sum(other.shape.count for other in before)
        own = self.coefficients[start : start + term.shape.count]
        return own - own.mean(axis=1, keepdims=True)


def positions(inputs: Sequence[Input], data: ColumnData) -> Floats:
    """Return the (case, input) values, given the data of each column."""
    return np.stack([each(data[each.column]) for each in inputs], axis=1)


def indicator(column: int, level: int | np.integer, levels: int) -> Input:
    """Return the input that is 1 at one of a category's levels, and 0 at the others."""
    return Input(column, None, (np.arange(levels) == level).tolist())


def candidate_inputs(additive: AdditiveFit, excluded: Collection[int]) -> list[Input]:
    """Return inputs of mean 0 and range 1. A very wide table keeps its strongest columns."""
    columns = [at for at in range(len(additive.data)) if at not in excluded]
    inputs: list[Input] = []
    for at in sorted(columns, key=lambda at: -additive.effect(at).std()):
        if len(inputs) >= MOST_INPUTS:
            break
        inputs += standardised(_column_inputs(at, additive), additive.data[at])
    return sorted(inputs, key=lambda each: each.column)


def step_inputs(
    at: int, numbers: Floats, weights: Floats, response: Floats, least: float = _STEP_SCORE
) -> list[Input]:
    """Return the steps in a column that a regression with (case, state) weights calls for."""
    known = ~np.isnan(numbers)
    cuts = _steps(numbers[known], weights[known], response[known], least)
    steps = []
    for cut in cuts:
        share_above = float(np.mean(numbers[known] > cut))
        steps.append(Input(at, [cut, float(np.nextafter(cut, np.inf))], [0, 1], share_above))
    return standardised(steps, numbers)


def standardised(inputs: Iterable[Input], data: NDArray[Any]) -> list[Input]:
    """Scale inputs to mean 0 and range 1 over the data, and drop any that is constant."""
    has_missing, scaled = np.isnan(data).any(), []
    for given in inputs:
        each = given if has_missing else replace(given, otherwise=None)
        values = each(data)
        if spread := np.ptp(values):
            scaled.append(each.scaled(float(1 / spread), float(values.mean())))
    return scaled


def _column_inputs(at: int, additive: AdditiveFit) -> Iterator[Input]:
    for term in (term for term in additive.terms if term.column == at):
        if isinstance(term.shape, Levels):
            yield from _category_inputs(term, additive)
        elif isinstance(term.shape, Gap):
            yield Input(at, [0.0], [0.0], 1.0)
        elif isinstance(term.shape, Curve):
            yield from _number_inputs(term, term.shape.knots, additive)


def _category_inputs(term: Term, additive: AdditiveFit) -> Iterator[Input]:
    at, levels = term.column, term.shape.count
    codes = additive.data[at]
    counts = np.bincount(codes, minlength=levels)
    most = 1 if levels == 2 else MOST_LEVELS  # of two levels, one indicator says all
    for level in np.argsort(-counts, kind="stable")[:most]:
        if counts[level] >= LEAST_CASES:
            yield indicator(at, level, levels)
    if levels > 3 and (scores := additive.scores(term)) is not None:
        yield Input(at, None, scores.tolist())


def _number_inputs(term: Term, knots: Sequence[float], additive: AdditiveFit) -> Iterator[Input]:
    at = term.column
    known = ~np.isnan(additive.data[at])
    numbers = additive.data[at][known]
    if len(numbers) < LEAST_CASES:
        return

    def through(points: Sequence[float], values: Sequence[float] | Floats) -> Input:
        mean = np.interp(numbers, points, values).mean().item()
        return Input(at, list(points), list(values), mean)

    ordered = np.sort(numbers)
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / len(ordered)
    yield through(knots, ranks)
    if len(knots) == 2:
        return
    low, high = _clipping(ordered)
    if low < high:
        yield through([low, high], [0, 1])
    if (scores := additive.scores(term)) is not None:
        yield through(knots, scores)
    yield from step_inputs(at, additive.data[at], *additive.working(additive.effect(at)))


def _clipping(ordered: Floats) -> list[float]:
    """Return the 1% and 99% quantiles, moved out to take in nearly all of a light tail."""
    low, high = np.quantile(ordered, [0.01, 0.99])
    share, reach = min(LEAST_CASES / len(ordered), 0.01), high / 5 - low / 5
    return np.quantile(ordered, [share, 1 - share]).clip(low - reach, high + reach).tolist()


def _steps(
    numbers: Floats, weights: Floats, response: Floats, least: float = _STEP_SCORE
) -> list[float]:
    """Find where a column's effect jumps: forward selection of steps beside a line in its rank."""
    distinct, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    below = np.cumsum(counts)
    bins = np.unique((below - counts) * _MOST_CUTS // len(numbers), return_inverse=True)[1]
    last = np.flatnonzero(np.diff(bins, append=-1))
    weights, response = (
        np.stack([np.bincount(bins[places], state) for state in x.T]) for x in (weights, response)
    )
    allowed = np.minimum(below[last], len(numbers) - below[last]) >= LEAST_CASES
    basis, states = np.vander(below[last] / len(numbers), 2), len(weights)
    cuts: list[float] = []
    while len(cuts) < _MOST_STEPS:
        each = (_step_scores(basis, *state) for state in zip(weights, response, strict=True))
        scores = allowed * sum(each, np.zeros(len(last))) * (states - 1) / states
        best = scores.argmax()
        if scores[best] < least + 2 * (states - 2):
            break
        cuts.append(float(distinct[last[best]] / 2 + distinct[last[best] + 1] / 2))
        basis = np.c_[basis, np.arange(len(last)) > best]
    return cuts


def _step_scores(basis: Floats, weights: Floats, response: Floats) -> Floats:
    """Return the score test of a step after each bin, given a weighted regression on `basis`."""
    weighted = basis * weights[:, None]
    inverse = np.linalg.pinv(basis.T @ weighted)
    residual = response - weighted @ (inverse @ (basis.T @ response))
    overlap = np.cumsum(weighted, axis=0)
    variance = np.cumsum(weights) - np.sum(overlap @ inverse * overlap, axis=1)
    return np.cumsum(residual) ** 2 / (variance + 0.25)
