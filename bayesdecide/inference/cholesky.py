"""Cholesky factors of many matrices of one sparse pattern at once, with nothing to compile.

Arrays are over (..., matrix). A single factor serves any number of vectors.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from .elimination import SparsityPattern

_TOGETHER_UP_TO = 12  # a larger matrix is worth a call of LAPACK to itself
_INVERTED_UP_TO = 256  # a larger factor is not worth inverting for a few solutions


@dataclass(frozen=True)
class Factor:
    """Lower Cholesky factors L of several matrices, permuted into their pattern's order."""

    pattern: SparsityPattern
    values: Floats  # (slot, matrix): the sparse columns
    dense: Floats | list[Floats]  # the last block: an array of inverses, or a list of large factors
    log_determinant: Floats  # of L

    @classmethod
    def of(cls, pattern: SparsityPattern, values: Floats) -> Self:
        """Factor (slot, matrix) values in place. Any that is not positive definite gives NaN."""
        logs = np.zeros(values.shape[1])
        for step in pattern.rounds:
            root = np.sqrt(values[step.diagonal], out=values[step.diagonal])
            entries = values[step.entries]
            entries /= root.take(step.columns, axis=0)
            logs += np.log(root).sum(axis=0)
            for update in step.updates:
                values[update.targets] -= update.amounts(entries)
        size, packed = pattern.dense_size, _transposed(values[pattern.sparse_slots :])
        values = values[: pattern.sparse_slots].copy()
        if size <= _INVERTED_UP_TO:
            inverses = _inverse_factors(size, packed)
            return cls(pattern, values, inverses, logs - _log_diagonal(inverses))
        factors = [_large_factor(size, one) for one in packed]
        return cls(pattern, values, factors, logs + np.array(list(map(_log_diagonal, factors))))

    def solve(self, vectors: Floats) -> Floats:
        """Return ``inv(L) @ vectors``, which whitens a gradient."""
        x = vectors.take(self.pattern.order, axis=0)
        for step in self.pattern.rounds:
            x[step.pivots] /= self.values[step.diagonal]
            products = self.values[step.entries] * x[step.pivots].take(step.columns, axis=0)
            x[step.pivots.stop :] -= step.by_row @ products
        self._solve_dense(x, transposed=False)
        return x

    def solve_transposed(self, vectors: Floats) -> Floats:
        """Return ``inv(L') @ vectors``, which gives white noise the matrix as its precision."""
        x = vectors.copy()
        self._solve_dense(x, transposed=True)
        for step in reversed(self.pattern.rounds):
            x[step.pivots] -= step.by_column @ (self.values[step.entries] * x.take(step.rows, 0))
            x[step.pivots] /= self.values[step.diagonal]
        return x.take(self.pattern.place, axis=0)

    def take(self, some: slice) -> "Factor":
        """Return some of the factors."""
        values = np.ascontiguousarray(self.values[:, some])
        return Factor(self.pattern, values, self.dense[some], self.log_determinant[some])

    def where(self, chosen: NDArray[np.bool_], other: Self) -> "Factor":
        """Return these factors where `chosen`, and the other's elsewhere."""
        dense: Floats | list[Floats]
        if isinstance(self.dense, list):
            dense = [(self if mine else other).dense[at] for at, mine in enumerate(chosen)]
        else:
            dense = np.where(chosen[:, None, None], self.dense, other.dense)
        values = np.where(chosen, self.values, other.values)
        logs = np.where(chosen, self.log_determinant, other.log_determinant)
        return Factor(self.pattern, values, dense, logs)

    def _solve_dense(self, x: Floats, *, transposed: bool) -> None:
        rest, first = x[len(x) - self.pattern.dense_size :], self.dense[0]
        if not isinstance(self.dense, list):
            inverses = self.dense.mT if transposed else self.dense
            one = len(inverses) == 1
            rest[:] = inverses[0] @ rest if one else np.matvec(inverses, rest.T.copy()).T
        elif len(self.dense) == 1:
            solve = blas.get_blas_funcs("trsm", [first])
            rest[:] = solve(1, first, rest.T, side=1, lower=1, trans_a=not transposed).T
        else:
            for at, factor in enumerate(self.dense):
                solve = blas.get_blas_funcs("trsv", [factor])
                rest[:, at] = solve(factor, rest[:, at], lower=1, trans=transposed)


class Stretch(NamedTuple):
    """A symmetric matrix that scales some orthonormal directions, and leaves the others."""

    directions: Floats  # (effect, direction)
    factors: Floats  # (direction, 1)

    def times(self, vectors: Floats) -> Floats:
        """Apply the matrix."""
        return vectors + self.directions @ ((self.factors - 1) * (self.directions.T @ vectors))

    def inverse(self) -> "Stretch":
        """Return the matrix that undoes this one."""
        return Stretch(self.directions, 1 / self.factors)


@dataclass(frozen=True)
class UpdatedFactor(Factor):
    """One factor of a sparse matrix plus ``root @ root.T``, where `root` has few columns."""

    update: Stretch

    @classmethod
    def adding(cls, factor: Factor, root: Floats) -> Self:
        """Update the sparse matrix's factor."""
        whitened = factor.solve(root)
        squares, vectors = np.linalg.eigh(whitened.T @ whitened)
        kept = squares > max(1e-6, 1e-12 * squares[-1])
        directions = whitened @ (vectors[:, kept] / np.sqrt(squares[kept]))
        logs = factor.log_determinant + np.log1p(squares[kept]).sum() / 2
        update = Stretch(directions, (1 + squares[kept, None]) ** -0.5)
        return cls(factor.pattern, factor.values, factor.dense, logs, update)

    def solve(self, vectors: Floats) -> Floats:
        return self.update.times(super().solve(vectors))

    def solve_transposed(self, vectors: Floats) -> Floats:
        return super().solve_transposed(self.update.times(vectors))


def _transposed(matrix: Floats) -> Floats:
    """Copy in blocks, so that each cache line is read once."""
    result = np.empty(matrix.shape[::-1])
    for rows in row_blocks(len(matrix), 2**11):
        result[:, rows] = matrix[rows].T
    return result


def _factor(size: int, packed: Floats) -> Floats:
    factor, failed = lapack.dpotrf(lapack.dtpttr(size, packed, "L")[0], lower=1, overwrite_a=1)
    return factor * np.nan if failed else factor


def _inverse_factors(size: int, packed: Floats) -> Floats:
    """Return inv(L) over (matrix, row, column)."""
    if size > _TOGETHER_UP_TO or size > len(packed):
        return np.stack(
            [lapack.dtrtri(_factor(size, one), lower=1, overwrite_c=1)[0] for one in packed]
        )
    rows = np.zeros((size, 2 * size, len(packed)))  # elimination turns [A, I] into [L', inv(L)]
    rows[np.triu_indices(size)], rows[:, size:] = packed.T, np.eye(size)[..., None]
    for pivot, row in enumerate(rows):
        row /= np.sqrt(row[pivot])
        rows[pivot + 1 :] -= row[pivot + 1 : size, None] * row
    return np.ascontiguousarray(rows[:, size:].transpose(2, 0, 1))


def _large_factor(size: int, packed: Floats) -> Floats:
    """Factor in single precision, in half the time, unless the pivots lose too many digits."""
    matrix = lapack.stpttr(size, packed.astype(np.float32), "L")[0]
    diagonal = matrix.diagonal().copy()
    factor, failed = lapack.spotrf(matrix, lower=1, overwrite_a=1, clean=0)
    if failed or not (factor.diagonal() ** 2 > 1e-4 * diagonal).all():
        return _factor(size, packed)
    return factor


def _log_diagonal(matrices: Floats) -> Floats:
    return np.log(matrices.diagonal(axis1=-2, axis2=-1), dtype=float).sum(axis=-1)
