"""The posterior of a latent Gaussian model.

These words are used throughout the package:

- `theta`, the effects: the coefficients and group effects, in which every predictor is linear.
- `hyper`, the hyperparameters: scales, correlations and dispersions, unconstrained.
- `scales`: the values of the monomials, which are products of functions of `hyper`.
- a column: an effect, or 1, times a monomial. Every term is linear in the columns.
- a walker: one of the independent Markov chains on the last axis of every array.

The Gaussian terms are exactly quadratic in the columns, and the likelihood nearly so.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..core.aliases import Floats
from .design import Matrix
from .elimination import Indices, summing
from .likelihood import Likelihood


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
    def _summing(self) -> Matrix:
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
    constraints: sparse.csr_array | None = None  # A, where A @ theta >= 0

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
