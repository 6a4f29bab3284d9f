"""The Gaussian approximation of the effects' posterior, at any hyperparameters.

The likelihood is made quadratic once, in the model's columns. The precision of the effects is then
a fixed linear function of the products of two scales.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ..core.aliases import Floats
from .cholesky import Factor, UpdatedFactor
from .design import Matrix, fastest_form
from .elimination import Indices, SparsityPattern
from .laplace import MAX_PARAMETERS
from .latent import Columns, LatentModel, SamplerFailed
from .likelihood import Cases

_DENSE_UP_TO = 400  # columns
_FEW_NEIGHBOURS = 48  # an effect with so few is worth eliminating, even from a small model
_MOST_CANCELLED = 1e9
_MOST_NANOSECONDS = 6e7  # for the factor of each proposal


class Quadratic(NamedTuple):
    """The likelihood's quadratic expansion: its gradient and negative Hessian at `centre`."""

    columns: Columns
    centre: Floats
    gradient: Floats
    curvature: Matrix | LinearOperator

    def gradient_at(self, scales: Floats, theta: Floats) -> Floats:
        """Return the gradient in the effects."""
        deviation = self.columns.values(scales, theta) - self.centre
        return self.columns.pull_back(scales, self.gradient - self.curvature @ deviation)


@dataclass(frozen=True)
class GaussianTerms:
    """The Gaussian terms as a function of the step from some effects. `gram` is rows' @ rows."""

    columns: Columns
    rows: sparse.csr_array
    gram: Matrix
    diagonal: Floats

    @classmethod
    def around(cls, model: LatentModel, theta: Floats) -> Self:
        """Move the origin to `theta`, so that a large mean costs the residuals no precision."""
        rows, block = model.residuals, model.size + 1
        monomials, effects = np.divmod(np.arange(rows.shape[1]), block)
        ones = monomials * block + model.size
        shift = np.append(theta, 0)[effects], ones, np.arange(len(ones) + 1)
        rows = rows + rows @ sparse.csr_array(shift, shape=(len(ones),) * 2)
        columns = Columns.of([rows], block)
        rows = columns.narrowed(rows)
        gram = sparse.csr_array(rows.T @ rows)
        return cls(columns, rows, fastest_form(gram), gram.diagonal())

    def at(self, scales: Floats, step: Floats) -> tuple[Floats, Floats]:
        """Return the log density and its gradient."""
        values = self.columns.values(scales, step)
        gradient = -(self.gram @ values)
        log_density = np.einsum("ij,ij->j", values, gradient) / 2
        # Near a scale of zero, huge terms of that sum cancel. The rows themselves keep more digits.
        cancelled = self.diagonal @ values**2 > _MOST_CANCELLED
        if cancelled.any():
            residuals = self.rows @ values[:, cancelled]
            log_density[cancelled] = -np.sum(residuals**2, axis=0) / 2
            gradient[:, cancelled] = -(self.rows.T @ residuals)
        return log_density, self.columns.pull_back(scales, gradient)


class Approximation:
    """The posterior with its likelihood made quadratic about some points, for any scales."""

    def __init__(
        self,
        model: LatentModel,
        scales: Floats,
        theta: Floats,
        pattern: SparsityPattern | None = None,
    ) -> None:
        self.model, self.theta = model, theta.mean(axis=1, keepdims=True)
        self.gaussian = GaussianTerms.around(model, self.theta[:, 0])
        self.quadratic, self._root = _expansion(model, scales, theta)
        parts = [(self.gaussian.columns, self.gaussian.gram)]
        if self._root is None:
            parts.append((model.columns, self.quadratic.curvature))
        triangles = [_entries(*part, len(scales)) for part in parts]
        rows, columns, pairs, values = map(np.concatenate, zip(*triangles, strict=True))
        slots = None if pattern is None else pattern.slot(rows, columns)
        if pattern is None or slots is None or (slots < 0).any():
            pattern = _pattern(model, rows, columns)
            slots = pattern.slot(rows, columns)
        used = np.bincount(pairs) > 0
        self.pattern, self._pairs = pattern, np.divmod(np.flatnonzero(used), len(scales))
        entries = values, (slots, (np.cumsum(used) - 1)[pairs])
        # Times the products of two scales, this gives the stored entries of the precision.
        self._assembly = sparse.coo_array(entries, shape=(pattern.slots, used.sum()))

    def at(self, scales: Floats) -> tuple[Factor, Floats]:
        """Return the factors L of the effects' precisions, and L' times the step to their means."""
        factor = self._factor(scales) if self.model.hyper_count else self._only_factor
        zero = np.zeros((self.model.size, scales.shape[1]))
        gradient = self.gaussian.at(scales, zero)[1] + self.quadratic.gradient_at(
            scales, zero + self.theta
        )
        return factor, factor.solve(gradient)

    def _factor(self, scales: Floats) -> Factor:
        products = scales[self._pairs[0]] * scales[self._pairs[1]]
        return Factor.of(self.pattern, (self._assembly @ products).reshape(-1, scales.shape[1]))

    @cached_property
    def _only_factor(self) -> Factor:
        factor = self._factor(np.ones((1, 1)))
        return factor if self._root is None else UpdatedFactor.adding(factor, self._root)


def _expansion(
    model: LatentModel, scales: Floats, theta: Floats
) -> tuple[Quadratic, Floats | None]:
    """Return the likelihood's quadratic, and its curvature's square root if that is far smaller.

    Averaged over draws, the derivatives fit the posterior's bulk better than those at its mode.
    """
    values, root = model.columns.values(scales, theta), None
    size, likelihood = len(values), model.likelihood
    if not likelihood.parts:
        gradient, curvature = np.zeros(size), sparse.csr_array((size, size))
    elif _is_wide(model):
        gradients, roots = zip(
            *(_square_root(part, values, scales) for part in likelihood.parts), strict=True
        )
        gradient, root = np.sum(gradients, axis=0), np.hstack(roots)
        curvature = aslinearoperator(root) @ aslinearoperator(root.T)
    else:
        dense = size <= (_DENSE_UP_TO if model.hyper_count else MAX_PARAMETERS)
        gradient, curvature = likelihood.derivatives(values, scales, dense=dense)
        curvature = fastest_form(curvature)
    centre = values.mean(axis=1, keepdims=True)
    return Quadratic(model.columns, centre, gradient[:, None], curvature), root


def _square_root(cases: Cases, values: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Return the mean gradient, and a (column, row) matrix whose square is the mean curvature."""
    at = cases.predictor(values), cases.observed[:, None, None], scales
    weights, design = cases.weights[:, None, None], cases.full_design().toarray()
    squares, vectors = np.linalg.eigh(weights * cases.distribution.curvature(*at))
    root = (vectors * np.sqrt(squares.clip(0))[:, None]).mT @ design.reshape(*squares.shape, -1)
    residuals = (weights * cases.distribution(*at)[1]).mean(axis=2)
    return residuals.ravel() @ design, root.reshape(design.shape).T


def _is_wide(model: LatentModel) -> bool:
    """Return whether there are far fewer rows than effects, which all have a fixed prior."""
    parts = model.likelihood.parts
    if model.hyper_count or not all(isinstance(part, Cases) for part in parts):
        return False
    rows = sum(part.offset.size for part in parts)
    has_prior = np.bincount(model.residuals.indices, minlength=model.size)[: model.size].all()
    return max(2 * rows, _DENSE_UP_TO) < model.size and rows * model.size < 5e7 and bool(has_prior)


def _entries(columns: Columns, matrix: Matrix, monomials: int) -> tuple[Floats, ...]:
    """Return the lower triangle by effects: rows, columns, pairs of monomials, and values."""
    entries = sparse.coo_array(matrix)
    one, other = columns.effects[entries.row], columns.effects[entries.col]
    (lower,) = np.nonzero((one >= other) & (one < columns.count))
    pairs = (
        columns.monomials[entries.row[lower]] * monomials + columns.monomials[entries.col[lower]]
    )
    return one[lower], other[lower], pairs, entries.data[lower]


def _pattern(model: LatentModel, rows: Indices, columns: Indices) -> SparsityPattern:
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(model.size,) * 2)
    # Without hyperparameters there is one factor, and only the time of its solutions counts.
    fullest = (
        np.clip(_FEW_NEIGHBOURS / (model.size or 1), 1 / 6, 1 / 2) if model.hyper_count else 1 / 30
    )
    pattern = SparsityPattern(graph, model.order, fullest)
    too_slow = model.hyper_count and pattern.cost > _MOST_NANOSECONDS
    if too_slow or pattern.dense_size > MAX_PARAMETERS:
        raise SamplerFailed(f"{pattern.dense_size:,} effects need a dense precision matrix")
    return pattern
