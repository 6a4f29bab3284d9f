"""How much to shrink each of the additive model's shapes: empirical Bayes.

A column's prior covariance is a sum of fixed patterns, each times its own variance. The
variances maximise the Laplace approximation of the marginal likelihood, under a weak prior that
pools patterns of one kind, by MacKay's fixed-point iteration.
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
from .knots import curve_patterns, knot_shares, quantity_shapes
from .monotone import jumps, with_flat_stretches
from .tails import level_variances

# The standard deviation, in log odds, that each kind of pattern has until data say otherwise.
_START = {"line": 0.3, "warp": 0.3, "bend": 0.2, "kink": 0.05, "spike": 0.1, "level": 0.5}
_START |= {"jump": 0.5}
_CODE_SCALE = 1.5  # of a special code, which may mean anything
_POOLING = 3.0  # how many observed effects the kind's variance counts for, in each pattern's
_JITTER = 1e-4  # variance that keeps a curve's covariance invertible
_ROUNDS = (3, 12)  # the most, for the largest models and for ordinary ones
_MOST_WORK = 12 * 1200**3  # rounds times the cube of the coefficients that are tied together
_LARGE_CATEGORY = 100  # coefficients


@dataclass(frozen=True)
class Cases:
    """The training rows, one of each set of copies. `data` reads the column at a position."""

    data: Callable[[int], NDArray[Any]]
    outcome: NDArray[np.int32]
    weights: Floats | None
    states: int
    likelihood: Callable[[list[Term]], Likelihood]


@dataclass
class _Pattern:
    kind: str
    covariance: Floats | float
    variance: float
    learned: bool = True


@dataclass
class _Block:
    column: int
    shape: Shape
    patterns: list[_Pattern]
    variances: Floats | None = None  # of each level, once the exceptional ones are known

    def term(self) -> Term:
        if self.variances is not None:
            return Term(self.column, self.shape, self.variances)
        if not isinstance(self.shape, Curve):
            return Term(self.column, self.shape, self.patterns[0].variance)
        parts = (p.variance * p.covariance for p in self.patterns)
        return Term(self.column, self.shape, sum(parts, _JITTER * np.eye(self.shape.count)))

    def precision(self) -> Floats | float:
        prior = self.term().prior
        return np.linalg.inv(prior) if isinstance(self.shape, Curve) else 1 / prior


class _Mode(NamedTuple):
    """The posterior's mode, with the likelihood's derivatives and the approximation there."""

    theta: Floats
    gradient: Floats
    curvature: Curvature
    gaussian: Gaussian


def additive_terms(
    columns: Sequence[Column],
    cases: Cases,
    fixed_scales: Sequence[float | None],
    intercept_scale: float,
) -> tuple[list[Term], list[float]]:
    """Return the terms, and for each column the prior scale of a value that training lacked."""
    shapes = quantity_shapes(columns, cases.data, cases.outcome, cases.states)
    blocks = [
        block
        for at, column in enumerate(columns)
        for block in _blocks(at, column, shapes.get(at, []), cases, fixed_scales[at])
    ]
    search = _Search(blocks, cases, intercept_scale)
    mode, mean, gaussian = search.run()
    kept = []
    for block, span in zip(blocks, search.spans[1:], strict=True):
        if isinstance(block.shape, Levels) and block.patterns[0].learned and block.shape.count > 2:
            block.variances = _level_variances(block, span, mode, cases)
        # Spikes that the data do not call for would only add noise, and slow the sampler.
        optional = isinstance(block.shape, Spikes) and block.patterns[0].learned
        if optional and not search.calls_for(span, mean, gaussian):
            continue
        term, rises = block.term(), columns[block.column].rises
        if rises is not None and isinstance(block.shape, Curve):
            posterior = mean[span], gaussian.covariance(span)
            term = with_flat_stretches(term, cases.data(block.column), rises, *posterior)
        kept.append(term)
    unseen = [scale or search.pooled["level"] ** 0.5 for scale in fixed_scales]
    for block in blocks:
        if isinstance(block.shape, Levels):
            unseen[block.column] = block.patterns[0].variance ** 0.5
    return kept, unseen


def _blocks(
    at: int, column: Column, shapes: list[Shape], cases: Cases, scale: float | None
) -> list[_Block]:
    """Return a column's blocks. A quantity's `shapes` are its curve, and then any spikes."""
    if column.levels is not None:
        return [_block(at, Levels(len(column.levels)), cases, scale)]
    curve, *spikes = shapes
    if column.special or column.rises is not None:
        curve = declared_shape(curve, column, cases.data(at))
    others = [Gap()] if column.has_gaps else []
    if column.rises is None:
        blocks = [_block(at, shape, cases, scale) for shape in [curve, *others, *spikes]]
    else:
        blocks = [_block(at, shape, cases, scale) for shape in others]
        blocks.insert(0, _monotone_block(at, curve, cases.outcome == column.rises, cases, scale))
    if column.special:
        codes = _Pattern("level", 1.0, (scale or _CODE_SCALE) ** 2, learned=False)
        blocks.append(_Block(at, Spikes(column.special), [codes]))
    return blocks


def _monotone_block(
    at: int, shape: Shape, in_state: NDArray[np.bool_], cases: Cases, scale: float | None
) -> _Block:
    """Such a curve has no spikes. In their place it gets a step at each cut-off."""
    values = cases.data(at)
    if not isinstance(shape, Curve) or not len(pairs := jumps(values, in_state)):
        return _block(at, shape, cases, scale)
    curve = replace(shape, knots=np.union1d(shape.knots, pairs).tolist())
    block, steps = _block(at, curve, cases, scale), 1.0 * (curve.knots > pairs[:, :1])
    steps -= (steps @ knot_shares(curve, values))[:, None]
    block.patterns += [_Pattern("jump", np.outer(step, step), 1.0) for step in steps]
    return block


def _block(at: int, shape: Shape, cases: Cases, scale: float | None) -> _Block:
    def pattern(kind: str, covariance: Floats | float) -> _Pattern:
        if scale is not None and kind in ("line", "level"):
            return _Pattern(kind, covariance, scale**2, learned=False)
        # Starting loose finds large effects, which a tight start would hide from the search.
        return _Pattern(kind, covariance, 1.0)

    if isinstance(shape, Curve):
        named = curve_patterns(shape, cases.data(at)).items()
        return _Block(at, shape, [pattern(kind, covariance) for kind, covariance in named])
    kind = {Line: "line", Spikes: "spike"}.get(type(shape), "level")
    return _Block(at, shape, [pattern(kind, 1.0)])


def _level_variances(block: _Block, span: slice, mode: _Mode, cases: Cases) -> Floats | None:
    """Give each level of a category its own variance, wider if it looks like an exception."""
    count = block.shape.count
    cells = cases.data(block.column) * np.intp(cases.states) + cases.outcome
    counts = np.bincount(cells, cases.weights, count * cases.states).reshape(count, -1)
    places = np.arange(span.start, span.stop).reshape(count, -1)
    curvature = diagonal_blocks(mode.curvature.whole, places)
    variance = block.patterns[0].variance
    return level_variances(variance, counts, mode.theta[places], mode.gradient[places], curvature)


class _Search:
    """Alternates between the posterior's mode and the variances, which it changes in place."""

    def __init__(self, blocks: list[_Block], cases: Cases, intercept_scale: float) -> None:
        self._blocks, self._intercept = blocks, intercept_scale**-2
        self._likelihood = cases.likelihood([block.term() for block in blocks])
        self._across = np.linalg.inv(state_covariance(cases.states))
        sizes = [(cases.states - 1) * n for n in [0, 1, *(block.shape.count for block in blocks)]]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(sizes))]
        self.pooled = {kind: scale**2 for kind, scale in _START.items()}
        levels = [n * isinstance(b.shape, Levels) for n, b in zip(sizes[2:], blocks, strict=True)]
        apart = largest if (largest := max(levels, default=0)) >= _LARGE_CATEGORY else 0
        self._apart = self.spans[1 + levels.index(apart)] if apart else slice(0, 0)
        self._size, tied = sum(sizes), sum(sizes) - apart
        self._rounds = int(np.clip(_MOST_WORK // (tied**2 * self._size), *_ROUNDS))
        # A sparse product takes several times as long for each entry, but skips the empty ones.
        entries = (cases.states - 1) * (1 + 2 * len(blocks))
        self._dense = self._size**2 - tied**2 < len(cases.outcome) * entries**2 / 4

    def run(self) -> tuple[_Mode, Floats, Gaussian]:
        """Return the last mode, and the last mean and approximation, once the variances settle."""
        patterns = [pattern for block in self._blocks for pattern in block.patterns]
        mean = np.zeros(self._size)
        for _ in range(self._rounds):
            before = np.array([pattern.variance for pattern in patterns])
            mode = self._mode(mean)
            gaussian, pull = mode.gaussian, mode.gradient + mode.curvature.whole @ mode.theta
            for step in range(3):
                gaussian = self._gaussian(mode.curvature) if step else gaussian
                self._update(gaussian, mean := gaussian.solve(pull))
            after = np.array([pattern.variance for pattern in patterns])
            if np.abs(np.log(after / before)).max(initial=0) < 0.3:
                break
        return mode, mean, gaussian

    def calls_for(self, span: slice, mean: Floats, gaussian: Gaussian) -> bool:
        """Weigh independent coefficients against all being 0, by the Savage-Dickey ratio."""
        covariance = gaussian.covariance(span)
        prior = self._precisions[self.spans.index(span)] * self._across
        distance = mean[span] @ np.linalg.solve(covariance, mean[span])
        log_prior = len(covariance) / len(prior) * np.linalg.slogdet(prior)[1]
        return bool(distance + np.linalg.slogdet(covariance)[1] + log_prior > 2)

    def _settle_prior(self) -> None:
        self._precisions = [self._intercept, *(block.precision() for block in self._blocks)]

    def _gaussian(self, curvature: Curvature) -> Gaussian:
        self._settle_prior()
        return Gaussian(curvature, self.spans, self._precisions, self._across)

    def _pulled(self, theta: Floats) -> Floats:
        """Multiply by the prior's precision."""
        logits = len(self._across)
        pairs = zip(self._precisions, self.spans, strict=True)
        by_column = [np.dot(own, theta[span].reshape(-1, logits)) for own, span in pairs]
        return (np.concatenate(by_column) @ self._across).ravel()

    def _mode(self, start: Floats) -> _Mode:
        def height(theta: Floats) -> float:
            return float(self._likelihood.value(theta) - theta @ self._pulled(theta) / 2)

        def direction(theta: Floats) -> tuple[Floats, float, _Mode]:
            gradient, whole = self._likelihood.derivatives(theta, dense=self._dense)
            curvature = Curvature.of(whole, self._apart, len(self._across))
            gaussian = Gaussian(curvature, self.spans, self._precisions, self._across)
            step = gaussian.solve(slope := gradient - self._pulled(theta))
            return step, float(slope @ step) / 2, _Mode(theta, gradient, curvature, gaussian)

        self._settle_prior()
        return newton(height, direction, start, slack=1)

    def _update(self, gaussian: Gaussian, mean: Floats) -> None:
        """Update each variance under a Gaussian likelihood."""
        logits, learned = len(self._across), []
        for block, span, precision in zip(
            self._blocks, self.spans[1:], self._precisions[1:], strict=True
        ):
            pulled = np.dot(precision, mean[span].reshape(-1, logits))
            if isinstance(precision, float):
                informed = precision * (pulled.size - precision * gaussian.total_spread(span))
                outer = np.vdot(pulled @ self._across, pulled)
            else:
                informed = logits * precision - precision @ gaussian.spread(span) @ precision
                outer = pulled @ self._across @ pulled.T
            for pattern in (p for p in block.patterns if p.learned):
                # How many coefficients the data determine, and their sum of squares.
                freedom = pattern.variance * np.vdot(informed, pattern.covariance)
                squares = pattern.variance**2 * np.vdot(outer, pattern.covariance)
                prior = _POOLING * self.pooled[pattern.kind]
                pattern.variance = float((squares + prior) / (freedom + _POOLING))
                learned.append(pattern)
        for kind, start_scale in _START.items():
            variances = [start_scale**2, *(p.variance for p in learned if p.kind == kind)]
            # A harmonic mean, so that one large effect does not loosen all the others.
            self.pooled[kind] = float(1 / np.mean(1 / np.array(variances)))
