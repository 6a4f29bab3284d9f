"""The posterior of a latent Gaussian model, and its Gaussian part at any hyperparameters.

Every term is linear in some columns, each an effect or 1 times a monomial of the hyperparameters.
The Gaussian terms are exactly quadratic in those, and the likelihood nearly so. Arrays are over
(..., walker), and `scales` are the monomials' values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..core.aliases import Floats
from .cholesky import Factor, Indices, Pattern, summing
from .design import Matrix
from .laplace import MAX_PARAMETERS
from .likelihood import Likelihood

_DENSE_UP_TO = 400  # columns
_MOST_NANOSECONDS = 6e7  # for the factor of each proposal


class SamplerFailed(Exception):
    """This sampler cannot serve the posterior; another has to."""


@dataclass(frozen=True)
class Columns:
    """The monomial and the effect of each column. The effect after the last stands for 1."""

    monomials: Indices
    effects: Indices
    count: int  # of effects

    @classmethod
    def of(cls, matrices: Sequence[sparse.csr_array], block: int, also: Sequence[int] = ()) -> Self:
        """Return the columns that some matrices use. Without scales, that is all the effects."""
        used = np.zeros(max([block, *(matrix.shape[1] for matrix in matrices)]), bool)
        for matrix in matrices:
            used[matrix.indices] = True
        used[: block - 1] |= len(used) == block
        used[list(also)] = True
        return cls(*np.divmod(np.flatnonzero(used), block), block - 1)

    def narrowed(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Keep these columns of a matrix that uses no others."""
        places = np.zeros(matrix.shape[1], matrix.indices.dtype)
        places[self.monomials * (self.count + 1) + self.effects] = np.arange(len(self.effects))
        arrays = matrix.data, places[matrix.indices], matrix.indptr
        return sparse.csr_array(arrays, shape=(matrix.shape[0], len(self.effects)))

    def values(self, scales: Floats, theta: Floats) -> Floats:
        """Return the columns at some effects."""
        padded = np.concatenate([theta, np.ones((1, theta.shape[1]))])
        return padded.take(self.effects, axis=0) * scales.take(self.monomials, axis=0)

    def pull_back(self, scales: Floats, gradient: Floats) -> Floats:
        """Turn a gradient in the columns into one in the effects."""
        return (self._summing @ (gradient * scales.take(self.monomials, axis=0)))[:-1]

    @cached_property
    def _summing(self) -> sparse.csr_array:
        return summing(self.effects, self.count + 1)


@dataclass(frozen=True)
class LatentModel:
    """The log posterior is `hyper`'s, less half the squared `residuals`, plus `likelihood`."""

    hyper_count: int
    hyper: Callable[[Floats], tuple[Floats, Floats]]  # gives the log density, and the scales
    residuals: sparse.csr_array  # (row, monomial * (effects + 1))
    columns: Columns  # of the likelihood
    likelihood: Likelihood
    order: Indices  # in which to try to eliminate the effects

    @property
    def size(self) -> int:
        """The number of effects."""
        return self.columns.count

    def log_gaussian(self, scales: Floats, theta: Floats) -> Floats:
        """Return the log density of the Gaussian terms, less their normalisers."""
        padded = np.concatenate([theta, np.ones((1, theta.shape[1]))])
        rows = self.residuals @ (scales[:, None] * padded).reshape(-1, theta.shape[1])
        return -np.einsum("ij,ij->j", rows, rows) / 2

    def log_effects(self, scales: Floats, theta: Floats) -> Floats:
        """Return all of the log posterior that depends on the effects."""
        values = self.columns.values(scales, theta)
        return self.log_gaussian(scales, theta) + self.likelihood.value(values, scales)


class Quadratic(NamedTuple):
    """The function of some columns that has this gradient and negative Hessian at `centre`."""

    columns: Columns
    centre: Floats
    gradient: Floats
    curvature: Matrix

    def slope(self, scales: Floats, theta: Floats) -> Floats:
        """Return the gradient in the effects."""
        away = self.columns.values(scales, theta) - self.centre
        return self.columns.pull_back(scales, self.gradient - self.curvature @ away)


@dataclass(frozen=True)
class GaussianTerms:
    """The Gaussian terms as a function of the step from some effects, with their rows summed."""

    columns: Columns
    gram: Matrix

    @classmethod
    def around(cls, model: LatentModel, theta: Floats) -> Self:
        """Move the origin to `theta`, so that a large mean takes no digits from the residuals."""
        rows, block = model.residuals, model.size + 1
        monomials, effects = np.divmod(np.arange(rows.shape[1]), block)
        ones = monomials * block + model.size
        shift = np.append(theta, 0)[effects], ones, np.arange(len(ones) + 1)
        rows = rows + rows @ sparse.csr_array(shift, shape=(len(ones),) * 2)
        columns = Columns.of([rows], block)
        rows = columns.narrowed(rows)
        return cls(columns, _packed(sparse.csr_array(rows.T @ rows)))

    def at(self, scales: Floats, step: Floats) -> tuple[Floats, Floats]:
        """Return the log density and its gradient."""
        values = self.columns.values(scales, step)
        gradient = -(self.gram @ values)
        return np.einsum("ij,ij->j", values, gradient) / 2, self.columns.pull_back(scales, gradient)


class Approximation:
    """The posterior with its likelihood made quadratic about some points, for any scales."""

    def __init__(
        self, model: LatentModel, scales: Floats, theta: Floats, pattern: Pattern | None = None
    ) -> None:
        self.model, self.theta = model, theta.mean(axis=1, keepdims=True)
        self.gaussian = GaussianTerms.around(model, self.theta[:, 0])
        self.quadratic = _expansion(model, scales, theta)
        parts = [(self.gaussian.columns, self.gaussian.gram), self.quadratic[::3]]
        rows, columns, pairs, values = map(
            np.concatenate, zip(*(_entries(*part, len(scales)) for part in parts), strict=True)
        )
        slots = None if pattern is None else pattern.slot(rows, columns)
        if pattern is None or slots is None or (slots < 0).any():
            pattern = _pattern(model, rows, columns)
            slots = pattern.slot(rows, columns)
        used = np.bincount(pairs) > 0
        self.pattern, self._pairs = pattern, np.divmod(np.flatnonzero(used), len(scales))
        entries = values, (slots, (np.cumsum(used) - 1)[pairs])
        self._assembly = sparse.coo_array(entries, shape=(pattern.slots, used.sum()))

    def at(self, scales: Floats) -> tuple[Factor, Floats]:
        """Return the factors L of the effects' precisions, and L' times the step to their means."""
        products = scales[self._pairs[0]] * scales[self._pairs[1]]
        factor = self.pattern.factor((self._assembly @ products).reshape(-1, scales.shape[1]))
        zero = np.zeros((self.model.size, scales.shape[1]))
        slope = self.gaussian.at(scales, zero)[1] + self.quadratic.slope(scales, zero + self.theta)
        return factor, factor.solve(slope)


def _expansion(model: LatentModel, scales: Floats, theta: Floats) -> Quadratic:
    """Averaged over draws, the derivatives fit the posterior's bulk better than at its mode."""
    values = model.columns.values(scales, theta)
    size = len(values)
    gradient, curvature = np.zeros(size), sparse.csr_array((size, size))
    if model.likelihood.parts:
        dense = size <= (_DENSE_UP_TO if model.hyper_count else MAX_PARAMETERS)
        gradient, curvature = model.likelihood.derivatives(values, scales, dense=dense)
    return Quadratic(
        model.columns, values.mean(axis=1, keepdims=True), gradient[:, None], _packed(curvature)
    )


def _packed(matrix: Matrix) -> Matrix:
    """Return a matrix in the form that multiplies faster."""
    count = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)  # type: ignore[union-attr]
    if matrix.shape[0] ** 2 > 6 * count + 3000:
        return sparse.csr_array(matrix)
    return matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix


def _entries(columns: Columns, matrix: Matrix, monomials: int) -> tuple[Floats, ...]:
    """Return the lower triangle by effects: rows, columns, pairs of monomials, and values."""
    entries = sparse.coo_array(matrix)
    one, other = columns.effects[entries.row], columns.effects[entries.col]
    (lower,) = np.nonzero((one >= other) & (one < columns.count))
    pairs = (
        columns.monomials[entries.row[lower]] * monomials + columns.monomials[entries.col[lower]]
    )
    return one[lower], other[lower], pairs, entries.data[lower]


def _pattern(model: LatentModel, rows: Indices, columns: Indices) -> Pattern:
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(model.size,) * 2)
    # Without hyperparameters there is one factor, and only the time of its solutions counts.
    pattern = Pattern(graph, model.order, 1 / 6 if model.hyper_count else 1 / 30)
    too_slow = model.hyper_count and pattern.cost > _MOST_NANOSECONDS
    if too_slow or pattern.dense_size > MAX_PARAMETERS:
        raise SamplerFailed(f"{pattern.dense_size:,} effects are tied to each other")
    return pattern
