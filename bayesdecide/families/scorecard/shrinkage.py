"""How much to shrink each of the additive model's shapes: empirical Bayes.

A column's prior covariance is a sum of fixed components, each times its own variance. The
variances maximise the Laplace approximation of the marginal likelihood, under a weak prior that
pools components of one kind, by the fixed-point iteration of MacKay (1992).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.terms import Curve, Gap, Levels, Line, Shape, Spikes, Term, state_covariance
from ...inference.laplace import newton
from ...inference.likelihood import Likelihood
from .curvature import Curvature, Gaussian, diagonal_blocks
from .declarations import declared_shape
from .knots import curve_components, knot_shares, numeric_shapes
from .monotone import jumps, with_flat_stretches
from .tails import level_variances

# The standard deviation, in log odds, that each kind of component has until data say otherwise.
_START = {
    "line": 0.3,
    "transform": 0.3,
    "matern": 0.2,
    "random_walk": 0.05,
    "spike": 0.1,
    "level": 0.5,
    "jump": 0.5,
}
_CODE_SCALE = 1.5  # of a special code, which may mean anything
_POOLING = 3.0  # the prior weight of a kind's pooled variance, in observed effects
_JITTER = 1e-4  # variance that keeps a curve's covariance invertible
_ROUNDS = (3, 12)  # the most, for the largest models and for ordinary ones
_MOST_WORK = 12 * 1200**3  # rounds times the cube of the coefficients that are tied together
_LARGE_CATEGORY = 100  # coefficients


@dataclass(frozen=True)
class ShrinkageData:
    """The training rows, one of each set of copies. `data` reads the column at a position."""

    data: Callable[[int], NDArray[Any]]
    outcome: NDArray[np.int32]
    weights: Floats | None
    states: int
    likelihood: Callable[[list[Term]], Likelihood]


@dataclass
class _VarianceComponent:
    """A fixed covariance, times a variance that is pooled with others of its kind."""

    kind: str
    covariance: Floats | float
    variance: float
    learned: bool = True


@dataclass
class _TermPrior:
    """A term whose prior covariance, the sum of its components, is still being learned."""

    column: int
    shape: Shape
    components: list[_VarianceComponent]
    variances: Floats | None = None  # of each level, once the exceptional ones are known

    def term(self) -> Term:
        if self.variances is not None:
            return Term(self.column, self.shape, self.variances)
        if not isinstance(self.shape, Curve):
            return Term(self.column, self.shape, self.components[0].variance)
        parts = (p.variance * p.covariance for p in self.components)
        return Term(self.column, self.shape, sum(parts, _JITTER * np.eye(self.shape.count)))

    def precision(self) -> Floats | float:
        covariance = self.term().prior
        return np.linalg.inv(covariance) if isinstance(self.shape, Curve) else 1 / covariance


class _LaplaceFit(NamedTuple):
    """The posterior's mode, with the likelihood's derivatives and the approximation there."""

    theta: Floats
    gradient: Floats
    curvature: Curvature
    gaussian: Gaussian


def additive_terms(
    columns: Sequence[Column],
    cases: ShrinkageData,
    fixed_scales: Sequence[float | None],
    intercept_scale: float,
) -> tuple[list[Term], list[float]]:
    """Return the terms, and for each column the prior scale of a value that training lacked."""
    shapes = numeric_shapes(columns, cases.data, cases.outcome, cases.states)
    priors = [
        prior
        for at, column in enumerate(columns)
        for prior in _column_priors(at, column, shapes.get(at, []), cases, fixed_scales[at])
    ]
    search = _VarianceSearch(priors, cases, intercept_scale)
    mode, mean, gaussian = search.run()
    kept = []
    for prior, span in zip(priors, search.spans[1:], strict=True):
        if (
            isinstance(prior.shape, Levels)
            and prior.components[0].learned
            and prior.shape.count > 2
        ):
            prior.variances = _level_variances(prior, span, mode, cases)
        # Spikes that the data do not call for would only add noise, and slow the sampler.
        optional = isinstance(prior.shape, Spikes) and prior.components[0].learned
        if optional and not search.supports(span, mean, gaussian):
            continue
        term, rises = prior.term(), columns[prior.column].rises
        if rises is not None and isinstance(prior.shape, Curve):
            posterior = mean[span], gaussian.covariance(span)
            term = with_flat_stretches(term, cases.data(prior.column), rises, *posterior)
        kept.append(term)
    unseen = [scale or search.pooled["level"] ** 0.5 for scale in fixed_scales]
    for prior in priors:
        if isinstance(prior.shape, Levels):
            unseen[prior.column] = prior.components[0].variance ** 0.5
    return kept, unseen


def _column_priors(
    at: int, column: Column, shapes: list[Shape], cases: ShrinkageData, scale: float | None
) -> list[_TermPrior]:
    """Return a column's priors. The `shapes` of a numeric one are a curve and any spikes."""
    if column.levels is not None:
        return [_term_prior(at, Levels(len(column.levels)), cases, scale)]
    curve, *spikes = shapes
    if column.special or column.rises is not None:
        curve = declared_shape(curve, column, cases.data(at))
    others = [Gap()] if column.has_gaps else []
    if column.rises is None:
        priors = [_term_prior(at, shape, cases, scale) for shape in [curve, *others, *spikes]]
    else:
        priors = [_term_prior(at, shape, cases, scale) for shape in others]
        priors.insert(0, _monotone_prior(at, curve, cases.outcome == column.rises, cases, scale))
    if column.special:
        codes = _VarianceComponent("level", 1.0, (scale or _CODE_SCALE) ** 2, learned=False)
        priors.append(_TermPrior(at, Spikes(column.special), [codes]))
    return priors


def _monotone_prior(
    at: int, shape: Shape, in_state: NDArray[np.bool_], cases: ShrinkageData, scale: float | None
) -> _TermPrior:
    """Give a monotone curve, which has no spikes, a step wherever the state's rate jumps."""
    values = cases.data(at)
    if not isinstance(shape, Curve) or not len(pairs := jumps(values, in_state)):
        return _term_prior(at, shape, cases, scale)
    curve = replace(shape, knots=np.union1d(shape.knots, pairs).tolist())
    prior, steps = _term_prior(at, curve, cases, scale), 1.0 * (curve.knots > pairs[:, :1])
    steps -= (steps @ knot_shares(curve, values))[:, None]
    prior.components += [_VarianceComponent("jump", np.outer(step, step), 1.0) for step in steps]
    return prior


def _term_prior(at: int, shape: Shape, cases: ShrinkageData, scale: float | None) -> _TermPrior:
    def component(kind: str, covariance: Floats | float) -> _VarianceComponent:
        if scale is not None and kind in ("line", "level"):
            return _VarianceComponent(kind, covariance, scale**2, learned=False)
        # Starting loose finds large effects, which a tight start would hide from the search.
        return _VarianceComponent(kind, covariance, 1.0)

    if isinstance(shape, Curve):
        named = curve_components(shape, cases.data(at)).items()
        return _TermPrior(at, shape, [component(kind, covariance) for kind, covariance in named])
    kind = {Line: "line", Spikes: "spike"}.get(type(shape), "level")
    return _TermPrior(at, shape, [component(kind, 1.0)])


def _level_variances(
    prior: _TermPrior, span: slice, mode: _LaplaceFit, cases: ShrinkageData
) -> Floats | None:
    """Give each level of a category its own variance, wider if it looks like an exception."""
    count = prior.shape.count
    cells = cases.data(prior.column) * np.intp(cases.states) + cases.outcome
    counts = np.bincount(cells, cases.weights, count * cases.states).reshape(count, -1)
    places = np.arange(span.start, span.stop).reshape(count, -1)
    curvature = diagonal_blocks(mode.curvature.whole, places)
    variance = prior.components[0].variance
    return level_variances(variance, counts, mode.theta[places], mode.gradient[places], curvature)


class _VarianceSearch:
    """Alternates between the posterior's mode and the variances, which it changes in place."""

    def __init__(
        self, priors: list[_TermPrior], cases: ShrinkageData, intercept_scale: float
    ) -> None:
        self._priors, self._intercept = priors, intercept_scale**-2
        self._likelihood = cases.likelihood([prior.term() for prior in priors])
        self._state_precision = np.linalg.inv(state_covariance(cases.states))
        sizes = [(cases.states - 1) * n for n in [0, 1, *(prior.shape.count for prior in priors)]]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(sizes))]
        self.pooled = {kind: scale**2 for kind, scale in _START.items()}
        levels = [
            n if isinstance(p.shape, Levels) else 0 for n, p in zip(sizes[2:], priors, strict=True)
        ]
        largest = max(levels, default=0)
        eliminated = largest if largest >= _LARGE_CATEGORY else 0
        self._eliminated = self.spans[1 + levels.index(eliminated)] if eliminated else slice(0, 0)
        self._size, tied = sum(sizes), sum(sizes) - eliminated
        self._rounds = int(np.clip(_MOST_WORK // (tied**2 * self._size), *_ROUNDS))
        # A sparse product takes several times as long for each entry, but skips the empty ones.
        entries = (cases.states - 1) * (1 + 2 * len(priors))
        self._dense = self._size**2 - tied**2 < len(cases.outcome) * entries**2 / 4

    def run(self) -> tuple[_LaplaceFit, Floats, Gaussian]:
        """Return the last mode, and the last mean and approximation, once the variances settle."""
        components = [component for prior in self._priors for component in prior.components]
        mean = np.zeros(self._size)
        for _ in range(self._rounds):
            before = np.array([component.variance for component in components])
            mode = self._mode(mean)
            gaussian = mode.gaussian
            # The precision times the mean, of the likelihood's quadratic approximation.
            information = mode.gradient + mode.curvature.whole @ mode.theta
            for step in range(3):
                if step:
                    gaussian = self._gaussian(mode.curvature)
                mean = gaussian.solve(information)
                self._update(gaussian, mean)
            after = np.array([component.variance for component in components])
            if np.abs(np.log(after / before)).max(initial=0) < 0.3:
                break
        return mode, mean, gaussian

    def supports(self, span: slice, mean: Floats, gaussian: Gaussian) -> bool:
        """Tell whether the Savage-Dickey Bayes factor against a span being all 0 exceeds e."""
        covariance = gaussian.covariance(span)
        precision = self._precisions[self.spans.index(span)] * self._state_precision
        distance = mean[span] @ np.linalg.solve(covariance, mean[span])
        log_prior = len(covariance) / len(precision) * np.linalg.slogdet(precision)[1]
        return bool(distance + np.linalg.slogdet(covariance)[1] + log_prior > 2)

    def _update_precisions(self) -> None:
        self._precisions = [self._intercept, *(prior.precision() for prior in self._priors)]

    def _gaussian(self, curvature: Curvature) -> Gaussian:
        self._update_precisions()
        return Gaussian(curvature, self.spans, self._precisions, self._state_precision)

    def _times_prior_precision(self, theta: Floats) -> Floats:
        logits = len(self._state_precision)
        pairs = zip(self._precisions, self.spans, strict=True)
        by_column = [np.dot(own, theta[span].reshape(-1, logits)) for own, span in pairs]
        return (np.concatenate(by_column) @ self._state_precision).ravel()

    def _mode(self, start: Floats) -> _LaplaceFit:
        def log_posterior(theta: Floats) -> float:
            return float(
                self._likelihood.value(theta) - theta @ self._times_prior_precision(theta) / 2
            )

        def direction(theta: Floats) -> tuple[Floats, float, _LaplaceFit]:
            gradient, whole = self._likelihood.derivatives(theta, dense=self._dense)
            curvature = Curvature.of(whole, self._eliminated, len(self._state_precision))
            gaussian = Gaussian(curvature, self.spans, self._precisions, self._state_precision)
            slope = gradient - self._times_prior_precision(theta)
            step = gaussian.solve(slope)
            return step, float(slope @ step) / 2, _LaplaceFit(theta, gradient, curvature, gaussian)

        self._update_precisions()
        return newton(log_posterior, direction, start, slack=1)

    def _update(self, gaussian: Gaussian, mean: Floats) -> None:
        """Update each variance under a Gaussian likelihood."""
        logits, learned = len(self._state_precision), []
        for prior, span, precision in zip(
            self._priors, self.spans[1:], self._precisions[1:], strict=True
        ):
            weighted = np.dot(precision, mean[span].reshape(-1, logits))
            if isinstance(precision, float):
                informed = precision * (weighted.size - precision * gaussian.total_variance(span))
                outer = np.vdot(weighted @ self._state_precision, weighted)
            else:
                informed = (
                    logits * precision - precision @ gaussian.column_covariance(span) @ precision
                )
                outer = weighted @ self._state_precision @ weighted.T
            for component in (p for p in prior.components if p.learned):
                # How many coefficients the data determine, and their sum of squares.
                effective_df = component.variance * np.vdot(informed, component.covariance)
                squares = component.variance**2 * np.vdot(outer, component.covariance)
                prior_squares = _POOLING * self.pooled[component.kind]
                component.variance = float((squares + prior_squares) / (effective_df + _POOLING))
                learned.append(component)
        for kind, start_scale in _START.items():
            variances = [start_scale**2, *(p.variance for p in learned if p.kind == kind)]
            # A harmonic mean, so that one large effect does not loosen all the others.
            self.pooled[kind] = float(1 / np.mean(1 / np.array(variances)))
