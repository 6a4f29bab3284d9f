"""The additive model's shapes, and how much to shrink each: empirical Bayes.

A column's prior covariance is a sum of fixed patterns, each times its own variance. The
variances maximise the Laplace approximation of the marginal likelihood, under a weak prior that
pools patterns of one kind, by MacKay's fixed-point iteration.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import ndtri

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.terms import Curve, Gap, Levels, Shape, Spikes, Term, line_through, state_covariance
from ...inference.laplace import MAX_PARAMETERS, Mode, Posterior, find_mode
from ...inference.likelihood import Likelihood
from .tails import level_variances

# The standard deviation, in log odds, that each kind of pattern has until data say otherwise.
_START = {"line": 0.3, "warp": 0.3, "bend": 0.2, "kink": 0.05, "spike": 0.1, "level": 0.5}
_POOLING = 3.0  # how many observed effects the kind's variance counts for, in each pattern's
_JITTER = 1e-4  # variance that keeps a curve's covariance invertible
_COEFFICIENT_BUDGET = 1200
_MOST_KNOTS = 32
_MOST_SPIKES = 128
_LEAST_REPEATS = 5


@dataclass(frozen=True)
class Cases:
    """The training rows, one of each set of copies. `data` reads the column at a position."""

    data: Callable[[int], NDArray[Any]]
    outcome: NDArray[np.int32]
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
    log_bayes_factor: float = 0.0
    variances: Floats | None = None  # of each level, once the exceptional ones are known

    def term(self) -> Term:
        if self.variances is not None:
            return Term(self.column, self.shape, self.variances)
        if not isinstance(self.shape, Curve):
            return Term(self.column, self.shape, self.patterns[0].variance)
        eye = np.eye(self.shape.count)
        parts = (
            p.variance * (p.covariance if np.ndim(p.covariance) else eye) for p in self.patterns
        )
        return Term(self.column, self.shape, sum(parts, _JITTER * eye))


def additive_terms(
    columns: Sequence[Column],
    cases: Cases,
    fixed_scales: Sequence[float | None],
    intercept_scale: float,
) -> tuple[list[Term], list[float]]:
    """Return the terms, and for each column the prior scale of a value that training lacked."""
    states, quantities = cases.states, sum(column.levels is None for column in columns)
    allowance = _COEFFICIENT_BUDGET // ((states - 1) * max(quantities, 1))
    blocks = [
        block
        for at, column in enumerate(columns)
        for block in _blocks(at, column, cases.data(at), allowance, fixed_scales[at])
    ]
    pooled = {kind: scale**2 for kind, scale in _START.items()}
    if (1 + sum(block.shape.count for block in blocks)) * (states - 1) <= MAX_PARAMETERS:
        likelihood = cases.likelihood([block.term() for block in blocks])
        _free_exceptions(blocks, _learn(blocks, pooled, likelihood, states, intercept_scale), cases)
    else:
        for pattern in (p for block in blocks for p in block.patterns if p.learned):
            pattern.variance = pooled[pattern.kind]
    # Spikes that the data do not call for would only add noise, and slow the sampler.
    blocks = [b for b in blocks if not isinstance(b.shape, Spikes) or b.log_bayes_factor > 1]
    unseen = [scale or pooled["level"] ** 0.5 for scale in fixed_scales]
    for block in blocks:
        if isinstance(block.shape, Levels):
            unseen[block.column] = block.patterns[0].variance ** 0.5
    return [block.term() for block in blocks], unseen


def _blocks(
    at: int, column: Column, values: NDArray[Any], allowance: int, scale: float | None
) -> list[_Block]:
    def pattern(kind: str, covariance: Any = 1.0) -> _Pattern:
        if scale is not None and kind in ("line", "level"):
            return _Pattern(kind, covariance, scale**2, learned=False)
        # Starting loose finds large effects, which a tight start would hide from the search.
        return _Pattern(kind, covariance, 1.0)

    if column.levels is not None:
        return [_Block(at, Levels(len(column.levels)), [pattern("level")])]
    blocks = [_Block(at, Gap(), [pattern("level")])] if column.has_gaps else []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    knots = _knots(distinct, counts, allowance)
    patterns = [
        pattern(*named) for named in _curve_patterns(knots, distinct, counts, values).items()
    ]
    if len(knots) == len(distinct):
        patterns += [pattern("spike")] * (len(knots) > 2)
    else:
        for spikes in _spikes(distinct, counts, allowance - len(knots)):
            blocks.append(_Block(at, Spikes(spikes.tolist()), [pattern("spike")]))
    return [_Block(at, Curve(knots.tolist()), patterns), *blocks]


def _knots(distinct: Floats, counts: NDArray[np.intp], allowance: int) -> Floats:
    """Spread knots over the rows, and more thinly into the tails."""
    wanted = int(np.clip(min(counts.sum() ** (1 / 3), allowance - 4), 4, _MOST_KNOTS))
    if len(distinct) <= wanted + 4:
        return distinct
    # A very common value is one knot, and leaves the others to the remaining rows.
    common = counts > counts.sum() / wanted
    rest, running = distinct[~common], np.cumsum(counts[~common])
    intervals = max(wanted - int(common.sum()), 2)
    tails = np.array([1 / 4, 1 / 16]) / intervals
    tails = tails[tails * running[-1] >= 10]
    shares = np.concatenate([np.linspace(0, 1, intervals + 1), tails, 1 - tails])
    places = np.searchsorted(running, shares * running[-1] * (1 - 1e-12))
    return np.union1d(distinct[common], rest[places])


def _spikes(distinct: Floats, counts: NDArray[np.intp], allowance: int) -> list[Floats]:
    """Group repeated values: those that stand out from their neighbours, and the others."""
    most = min(_MOST_SPIKES, max(allowance, 2))
    repeated = np.sort(np.argsort(-counts, kind="stable")[:most])
    repeated = repeated[counts[repeated] >= _LEAST_REPEATS]
    padded = np.pad(counts, 1, mode="reflect")
    standing_out = counts[repeated] >= 10 * np.minimum(padded[repeated], padded[repeated + 2])
    standing_out &= counts[repeated] >= counts.sum() / 1000
    groups = distinct[repeated[standing_out]], distinct[repeated[~standing_out]]
    return [group for group in groups if len(group)]


def _curve_patterns(
    knots: Floats, distinct: Floats, counts: NDArray[np.intp], values: Floats
) -> dict[str, Floats]:
    """Return covariances over the knots, of mean 0 and variance up to 1 over the training rows."""
    hats = Curve(knots.tolist()).entries(distinct)
    weights = np.sum([np.bincount(at, share * counts, len(knots)) for at, share in hats], axis=0)
    weights /= counts.sum()
    line = line_through(values).entries(knots)[0][1]
    patterns = {"line": np.outer(line, line)}
    if len(knots) > 2:
        warp = _warp(line, weights, int(counts.sum()))
        apart = abs(np.subtract.outer(*[np.linspace(0, 1, len(knots))] * 2))
        patterns["warp"] = np.outer(warp, warp)
        patterns["bend"] = (1 + 4 * apart) * np.exp(-4 * apart)  # Matern 3/2
        patterns["kink"] = -apart  # a random walk, once centred
    centring = np.eye(len(knots)) - weights
    centred = {kind: centring @ pattern @ centring.T for kind, pattern in patterns.items()}
    # An outlying knot may lie five standard deviations out, and no further.
    return {
        kind: pattern / max(weights @ pattern.diagonal(), pattern.diagonal().max() / 25)
        for kind, pattern in centred.items()
    }


def _warp(line: Floats, weights: Floats, rows: int) -> Floats:
    """Return the smooth, rising map of the knots that makes the column most nearly normal.

    It is the line itself, a shifted logarithm for skew, or an arcsinh for two heavy tails.
    """
    normal = ndtri(np.cumsum(weights) - weights / 2)
    shifts = np.logspace(-5, 1, 25)[:, None]
    logs = np.log(line - line[0] + shifts), -np.log(line[-1] - line + shifts)
    maps = np.vstack([line, *logs, np.arcsinh((line - np.interp(0, normal, line)) / shifts)])
    maps -= (maps @ weights)[:, None]
    maps /= np.sqrt(maps**2 @ weights)[:, None]
    likeness = maps @ (weights * normal)
    likeness[0] += 2 / rows  # more than a bend gains by luck in a normal sample
    return maps[np.argmax(likeness)]


def _learn(
    blocks: list[_Block],
    pooled: dict[str, float],
    likelihood: Likelihood,
    states: int,
    intercept_scale: float,
) -> Mode:
    """Alternate between the posterior's mode and the variances, until the variances settle."""
    across = state_covariance(states)

    def precisions() -> list[Floats]:
        covariances = [np.array([[intercept_scale**2]]), *(b.term().covariance() for b in blocks)]
        return [np.kron(linalg.inv(covariance), linalg.inv(across)) for covariance in covariances]

    theta = None
    for _ in range(12):
        before = np.array([p.variance for block in blocks for p in block.patterns])
        precision = linalg.block_diag(*precisions())
        mode = find_mode(Posterior(likelihood, np.zeros(len(precision)), precision), theta, slack=1)
        pull = mode.gradient + mode.curvature @ mode.theta
        for _ in range(3):
            theta = _update(blocks, precisions(), mode.curvature, pull, across, pooled)
        after = np.array([p.variance for block in blocks for p in block.patterns])
        if np.abs(np.log(after / before)).max(initial=0) < 0.3:
            break
    return mode


def _free_exceptions(blocks: list[_Block], mode: Mode, cases: Cases) -> None:
    """Give each level of a category its own variance, wider if it looks like an exception."""
    logits = cases.states - 1
    stop = logits
    for block in blocks:
        count, pattern = block.shape.count, block.patterns[0]
        start, stop = stop, stop + count * logits
        if isinstance(block.shape, Levels) and pattern.learned and count > 2:
            cells = cases.data(block.column) * np.intp(cases.states) + cases.outcome
            counts = np.bincount(cells, minlength=count * cases.states).reshape(count, -1)
            places = np.arange(start, stop).reshape(count, logits)
            block.variances = level_variances(pattern.variance, counts, mode, places)


def _update(
    blocks: list[_Block],
    precisions: list[Floats],
    curvature: Floats,
    pull: Floats,
    across: Floats,
    pooled: dict[str, float],
) -> Floats:
    """Update each variance under a Gaussian likelihood, and return the posterior mean."""
    factor = linalg.cholesky(curvature + linalg.block_diag(*precisions), lower=True)
    mean = linalg.cho_solve((factor, True), pull)
    root = linalg.lapack.dtrtri(factor, lower=True)[0]
    stop = len(precisions[0])
    for block, precision in zip(blocks, precisions[1:], strict=True):
        start, stop = stop, stop + len(precision)
        spread = root[start:, start:stop].T @ root[start:, start:stop]
        informed, pulled = precision - precision @ spread @ precision, precision @ mean[start:stop]
        block.log_bayes_factor = _log_bayes_factor(mean[start:stop], spread, precision)
        for pattern in filter(lambda p: p.learned, block.patterns):
            own = Term(block.column, block.shape, pattern.covariance).covariance()
            covariance = pattern.variance * np.kron(own, across)
            freedom = np.sum(informed * covariance)  # how many coefficients the data determine
            squares = pattern.variance * (pulled @ covariance @ pulled)
            pattern.variance = float(
                (squares + _POOLING * pooled[pattern.kind]) / (freedom + _POOLING)
            )
    for kind, start_scale in _START.items():
        variances = [p.variance for b in blocks for p in b.patterns if p.kind == kind and p.learned]
        # A harmonic mean, so that one large effect does not loosen all the others.
        pooled[kind] = float(1 / np.mean(1 / np.array([start_scale**2, *variances])))
    return mean


def _log_bayes_factor(mean: Floats, covariance: Floats, prior_precision: Floats) -> float:
    """Weigh a block against its coefficients all being 0, by the Savage-Dickey density ratio."""
    distance = mean @ np.linalg.solve(covariance, mean)
    return float(distance + np.linalg.slogdet(covariance @ prior_precision)[1]) / 2
