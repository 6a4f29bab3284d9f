"""One state against the rest, as a logistic regression on the process's basis.

It gives the Laplace approximation of the marginal likelihood, its gradient, and score tests.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import spsolve_triangular
from scipy.special import expit, logit

from ...core.aliases import Floats, Indexes
from ...core.blocks import map_blocks, row_blocks, run_blocks
from ...fit.terms import design_matrix
from .inputs import AdditiveFit
from .kernel import (
    Kernel,
    Matrix,
    correlation_and_slope,
    inducing_points,
    squared_distances,
    whitening,
)

_ADDITIVE_DIRECTIONS = 80
_TRIPLE_WORK = 1.5e10  # the most cases times the cube of the columns
_WIDE_PRIOR = 8.0  # the standard deviation of an input's slope, in log odds over its range
_BLOCK = 1024
_LEAST_POINTS, _POINTS_PER_DF = 128, 4


@dataclass(frozen=True)
class _NewtonStep:
    """A Newton step of a logistic regression with a standard normal prior."""

    mean: Floats
    covariance: Floats
    logits: Floats
    log_evidence: float


class _Features(NamedTuple):
    design: Matrix  # the additive directions, then the basis
    values: Matrix  # the kernel's, over (case, point)
    slope: Matrix  # their derivatives by the squared distance
    whiten: Floats
    point_slope: Floats  # the same derivatives among the points


@dataclass
class Contrast:
    """One state against the rest. `additive` spans the changes that need no interaction."""

    rows: Indexes
    cases: Matrix  # (case, input)
    additive: Matrix
    observed: NDArray[np.bool_]
    weights: Floats  # of the cases' log likelihoods
    offset: Floats
    logits: Floats  # where the likelihood's quadratic approximation is taken
    null_evidence: float = 0.0  # the log marginal likelihood without the process
    effective_df: float = 0.0  # the process's effective degrees of freedom, at the last step

    @classmethod
    def of(
        cls, fit: AdditiveFit, cases: Matrix, state: int, most: int, rng: np.random.Generator
    ) -> Self:
        """Choose up to about `most` cases for a state, and fit the additive model to them."""
        observed = fit.observed[:, state]
        probabilities = fit.probabilities[:, state].clip(1e-9, 1 - 1e-9)
        rows, shift = _local_case_control(observed, probabilities, most, rng)
        logits = logit(probabilities[rows]) + shift
        directions, fitted = _additive_directions(fit, state, rows, logits, rng)
        additive, offset = np.c_[directions, cases[rows]], logits - fitted
        self = cls(rows, cases[rows], additive, observed[rows], fit.weights[rows], offset, logits)
        for _ in range(3):
            self.null_evidence = self.advance(additive).log_evidence
        return self

    @property
    def curvature(self) -> Floats:
        return self.weights * expit(self.logits) * expit(-self.logits)

    @property
    def residual(self) -> Floats:
        return self.weights * (self.observed - expit(self.logits))

    def advance(self, design: Matrix) -> _NewtonStep:
        """Take a Newton step, and move the logits toward it no further than is safe."""
        curvature = self.curvature
        roots = np.sqrt(curvature, dtype=np.float32)[:, None]

        def gram(rows: slice) -> Matrix:
            weighted = design[rows] * roots[rows]
            return weighted.T @ weighted

        precision = sum(map_blocks(gram, self._blocks()), np.eye(design.shape[1]))
        factor = linalg.cholesky(precision, lower=True)
        root = linalg.lapack.dtrtri(factor, lower=True)[0]
        response = curvature * (self.logits - self.offset) + self.residual
        mean = root.T @ (root @ (response.astype(np.float32) @ design))
        logits = self.offset + design @ mean.astype(np.float32)
        loss = self.weights @ np.logaddexp(0, np.where(self.observed, -logits, logits))
        self.logits = self.logits + (logits - self.logits).clip(-2, 2)
        log_evidence = -loss - mean @ mean / 2 - np.log(factor.diagonal()).sum()
        return _NewtonStep(mean, root.T @ root, logits, log_evidence)

    def pair_scores(self, columns: Indexes) -> Floats:
        """Return for each input the largest score test of a product with another column's."""
        curvature = self.curvature.astype(np.float32)
        residual = self.residual.astype(np.float32)
        lines = self.cases - curvature @ self.cases / curvature.sum()
        quadratics = lines**2 - curvature @ lines**2 / curvature.sum()
        both = np.c_[lines, quadratics]
        both /= np.ptp(both, axis=0).clip(1e-6)
        squares = both**2 * np.sqrt(curvature)[:, None]
        scores = ((both.T * residual) @ both) ** 2 / (squares.T @ squares + 0.1)
        scores = scores.reshape(2, len(columns), 2, -1).max(axis=(0, 2))
        return np.where(columns[:, None] == columns, 0, scores).max(axis=1)

    def triple_scores(self, columns: Indexes) -> Floats:
        """Likewise test products of three columns' first inputs, which no pair may reveal.

        Every triple is tested: among very many columns, on a sample of the cases.
        """
        firsts = np.unique(columns, return_index=True)[1]
        rows = np.random.default_rng(0).permutation(len(self.rows))
        rows = rows[: int(_TRIPLE_WORK / len(firsts) ** 3)]
        curvature = self.curvature[rows].astype(np.float32)
        residual = self.residual[rows].astype(np.float32)
        lines = self.cases.T[np.ix_(firsts, rows)]
        lines -= (lines @ curvature / curvature.sum())[:, None]
        squares, best = lines**2, np.zeros(len(columns))
        for at in range(1, len(firsts) - 1):  # with one column before it and one after
            variances = (squares[:at] * (curvature * squares[at])) @ squares[at + 1 :].T + 0.001
            scores = ((lines[:at] * (residual * lines[at])) @ lines[at + 1 :].T) ** 2 / variances
            own = np.r_[scores.max(axis=1), scores.max(), scores.max(axis=0)]
            best[firsts] = np.maximum(best[firsts], own)
        return best

    def additive_gain(self) -> float:
        """Return the gain in log evidence from steeper effects of single inputs, or 0.

        Where the additive model shrinks large effects too far, the process gains as much with no
        interaction. Indicators are left alone: they are many, and each wide prior has a cost.
        """
        graded = np.any((self.cases > self.cases.min(0)) & (self.cases < self.cases.max(0)), axis=0)
        design, trial = self.additive.copy(), replace(self)
        design[:, -len(graded) :][:, graded] *= _WIDE_PRIOR
        trial.advance(design)
        return max(trial.advance(design).log_evidence - self.null_evidence, 0)

    def points(self, weights: Matrix, most: int, rng: np.random.Generator) -> Matrix:
        """Place inducing points: with too few, the evidence would favour too smooth a process."""
        count = min(max(int(_POINTS_PER_DF * self.effective_df), _LEAST_POINTS), most)
        return inducing_points(self.cases, weights, importance(self.curvature), count, rng)

    def gain(self, points: Matrix, kernel: Kernel) -> float:
        """Return the gain in log evidence over the additive model, without moving the logits."""
        design, trial = self._features(points, kernel).design, replace(self)
        trial.advance(design)
        return trial.advance(design).log_evidence - self.null_evidence

    def gradient(self, points: Matrix, kernel: Kernel) -> tuple[float, Floats]:
        """Return the gain in log evidence, and its gradient by the log hyperparameters.

        This is reverse-mode differentiation, in which ``by_x`` is the gradient by x. It includes
        the shift of the mode (Rasmussen and Williams 2006, section 5.5.1). The gradient by the
        design is ``case_factors @ coefficient_factors``, less the curvature times ``design @
        covariance``.
        """
        design, values, slope, whiten, point_slope = self._features(points, kernel)
        before, probabilities, curvature = self.logits, expit(self.logits), self.curvature
        residual, own = self.residual, self.additive.shape[1]
        step = self.advance(design)
        self.effective_df = float(np.sum(1 - step.covariance.diagonal()[own:]))
        projection = kernel.scale * whiten
        by_additive, by_point = step.covariance[:, :own], step.covariance[:, own:] @ projection.T
        to_covariances = np.c_[by_additive, by_point].astype(np.float32)
        covariances, variances = np.empty_like(design), np.empty(len(design))

        def forward(rows: slice) -> None:
            part = np.matmul(design[rows], to_covariances, out=covariances[rows])
            variances[rows] = np.vecdot(part[:, :own], self.additive[rows])
            variances[rows] += np.vecdot(part[:, own:], values[rows])

        run_blocks(forward, self._blocks())
        residual -= curvature * (step.logits - before)
        by_logits = variances * curvature * (probabilities - 0.5)
        moved = step.covariance @ (by_logits.astype(np.float32) @ design)
        shift = design @ moved.astype(np.float32)
        case_factors = np.c_[residual + by_logits - curvature * shift, residual].astype(np.float32)
        coefficient_factors = np.stack([step.mean, moved])[:, own:]
        point_factors = (coefficient_factors @ projection.T).astype(np.float32)

        def back(rows: slice) -> Floats:
            by_squares = case_factors[rows] @ point_factors
            by_squares -= curvature[rows, None].astype(np.float32) * covariances[rows, own:]
            by_squares *= slope[rows]
            return _by_weights(by_squares, self.cases[rows], points)

        # The basis, transposed, times the gradient by the basis.
        inner = (case_factors.T @ design)[:, own:].T @ coefficient_factors + step.covariance[
            own:, own:
        ]
        inner -= np.eye(len(inner))
        by_point_kernel = whiten @ (inner + inner.T) @ whiten.T / -4
        by_weights = _by_weights(by_point_kernel * point_slope, points, points)
        by_weights = sum(map_blocks(back, self._blocks()), by_weights)
        by_scale = np.trace(inner)
        by_rounding = kernel.rounding * by_weights[-1] + kernel.rounding**0.5 / 4 * by_scale
        gradient = np.r_[2 * kernel.weights**2 * by_weights[:-1], by_scale, by_rounding]
        return step.log_evidence - self.null_evidence, gradient

    def slopes(self, points: Matrix, kernel: Kernel) -> Floats:
        """Advance, and return the process's derivative by each input, over (case, input)."""
        design, _, slope, whiten, _ = self._features(points, kernel)
        mean = self.advance(design).mean[self.additive.shape[1] :]
        slope *= (kernel.scale * whiten @ mean).astype(np.float32)
        return 2 * kernel.weights**2 * (slope.sum(axis=1)[:, None] * self.cases - slope @ points)

    def _features(self, points: Matrix, kernel: Kernel) -> _Features:
        placed, own = points * kernel.weights, self.additive.shape[1]
        point_kernel = squared_distances(placed.astype(float), placed.astype(float))
        point_kernel, point_slope = correlation_and_slope(point_kernel, kernel.rounding)
        whiten = whitening(point_kernel)
        projection = (kernel.scale * whiten).astype(np.float32)
        design = np.empty((len(self.cases), own + len(points)), np.float32)
        values, slope = np.empty((2, len(self.cases), len(points)), np.float32)

        def fill(rows: slice) -> None:
            squares = squared_distances(self.cases[rows] * kernel.weights, placed)
            values[rows], slope[rows] = correlation_and_slope(squares, kernel.rounding)
            design[rows, :own] = self.additive[rows]
            np.matmul(values[rows], projection, out=design[rows, own:])

        run_blocks(fill, self._blocks())
        return _Features(design, values, slope, whiten, point_slope)

    def _blocks(self) -> list[slice]:
        return row_blocks(len(self.cases), _BLOCK)


def importance(curvature: Floats) -> Floats:
    """Say how much each case needs an inducing point: the most where its state is in doubt."""
    return curvature + 0.1 * curvature.mean()


def _by_weights(by_squares: Matrix, left: Matrix, right: Matrix) -> Floats:
    """Turn a gradient by squared distances into one by each squared weight, then the rounding."""
    totals = by_squares.sum(axis=1)
    ends = totals @ left**2 + by_squares.sum(axis=0) @ right**2
    return np.append(ends - 2 * np.sum(by_squares @ right * left, axis=0), totals.sum(dtype=float))


def _local_case_control(
    observed: NDArray[np.bool_], probabilities: Floats, most: int, rng: np.random.Generator
) -> tuple[Indexes, Floats]:
    """Keep about `most` cases, favouring the badly predicted, with the shift of their log odds.

    The shift makes the likelihood of the kept cases exact (Fithian and Hastie, 2014).
    """
    if len(observed) <= most:
        return np.arange(len(observed)), np.zeros(len(observed))
    acceptance = np.stack([probabilities, 1 - probabilities]) + 0.1 * np.mean(
        probabilities * (1 - probabilities)
    )
    own = np.where(observed, acceptance[1], acceptance[0])
    rate = optimize.brentq(lambda x: np.minimum(x * own, 1).sum() - most, 0, 1 / own.min())
    rows = np.flatnonzero(rng.random(len(own)) < rate * own)
    if_not, if_so = np.minimum(rate * acceptance[:, rows], 1)
    return rows, np.log(if_so / if_not)


def _additive_directions(
    fit: AdditiveFit, state: int, rows: Indexes, logits: Floats, rng: np.random.Generator
) -> tuple[Matrix, Floats]:
    """Return the additive design along the best determined directions of its whitened prior.

    Their part of the state's logit comes too, so that the process may take its place.
    """
    design = design_matrix(fit.terms, [data[rows] for data in fit.data], len(rows))
    factors = [linalg.cholesky(term.covariance(), lower=True) for term in fit.terms]
    root = sparse.block_diag([sparse.eye_array(1), *factors], "csr")
    curvature = (fit.weights[rows] * expit(logits) * expit(-logits))[:, None]
    directions = rng.normal(size=(design.shape[1], min(design.shape[1], _ADDITIVE_DIRECTIONS)))
    for _ in range(2):  # subspace iteration
        product = root.T @ (design.T @ (curvature * (design @ (root @ directions))))
        directions = linalg.qr(product, mode="economic")[0]
    coefficients, states = fit.coefficients[1:], fit.coefficients.shape[1]
    own = (coefficients[:, state] - coefficients.mean(axis=1)) * states / (states - 1)
    whitened = np.r_[0, spsolve_triangular(root[1:, 1:], own)]
    along = design @ (root @ directions)
    return along.astype(np.float32), along @ (directions.T @ whitened)
