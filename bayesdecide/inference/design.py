"""Products with a design matrix: its dense columns by BLAS, and the others as a sparse matrix.

The states of a categorical case may share one row of the design, each with its own coefficients,
which are then over (column, state). That stands for the Kronecker product with an identity.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from ..core.aliases import Floats, Indexes
from ..core.blocks import row_blocks

type Matrix = Floats | sparse.csr_array
type Unsigned = NDArray[np.uint32]  # indexes that spare Numba a test for negative ones
# The dense part, its columns, and the row starts, columns and values of the sparse part.
type DesignArrays = tuple[Floats, Unsigned, Unsigned, Unsigned, Floats]

_DENSE_FROM = 0.15  # the share of a column's entries above which BLAS is the faster
_COMPILED_FROM = 10**7  # products of two entries; with fewer, SciPy ends before a kernel loads
_LONG_ROW = 100  # entries, from which it pays to set the dense columns apart for BLAS
_MANY_PAIRS = 10  # of states, from which it pays to take them together
_SMALL_MATRIX = 3000  # entries, which BLAS multiplies in the time that SciPy takes to start
_TILE_VALUES = 2**18


@dataclass(frozen=True)
class WithBasis:
    """A design whose last columns are many and dense, so they are held once in single precision."""

    first: sparse.csr_array
    basis: NDArray[np.float32]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.basis), self.first.shape[1] + self.basis.shape[1]

    @property
    def size(self) -> int:
        return self.first.size + self.basis.size

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.first[rows], self.basis[rows])

    def __matmul__(self, coefficients: Floats) -> Floats:
        width = self.first.shape[1]
        product = self.first @ coefficients[:width]
        for rows, basis in self._in_double():
            product[rows] += basis @ coefficients[width:]
        return product

    def __rmatmul__(self, values: Floats) -> Floats:
        own = sum(values[:, rows] @ basis for rows, basis in self._in_double())
        return np.hstack([values @ self.first, own])

    __array_ufunc__ = None  # so that an array on the left defers to `__rmatmul__`

    def gram(self, weights: Floats) -> Floats:
        """Return ``X' W X`` for (row, 1, 1) weights."""
        count = self.basis.shape[1]
        cross, own = np.zeros((self.first.shape[1], count)), np.zeros((count, count))
        for rows, basis in self._in_double():
            cross += self.first[rows].T @ _weighted(basis, weights[rows])
            own += _dense_gram(basis, weights[rows])
        first = gram(self.first, weights, dense=True)
        return np.block([[first, cross], [cross.T, own]])

    def _in_double(self) -> Iterator[tuple[slice, Floats]]:
        for rows in row_blocks(len(self.basis), 2 * _TILE_VALUES // self.basis.shape[1]):
            yield rows, self.basis[rows].astype(float)


@dataclass(frozen=True)
class SplitDesign:
    """Some rows of a design. `rest` has the design's width, and nothing in the dense columns."""

    dense_columns: Indexes
    dense: Floats
    rest: sparse.csr_array
    rest_transposed: sparse.csc_array  # a view, which SciPy is slow to make

    @classmethod
    def of(
        cls, matrix: Matrix | WithBasis, dtype: DTypeLike = float, dense_from: float = _DENSE_FROM
    ) -> Self:
        """Split a matrix by how full its columns are."""
        rows, width = matrix.shape
        if isinstance(matrix, WithBasis):
            rest = matrix.first.astype(dtype)
            rest.resize(matrix.shape)
            columns = np.arange(matrix.first.shape[1], width)
            return cls(columns, np.asarray(matrix.basis, dtype), rest, rest.T)
        if isinstance(matrix, sparse.csr_array) and rows * width <= _SMALL_MATRIX:
            matrix = matrix.toarray()
        if isinstance(matrix, np.ndarray):
            rest = sparse.csr_array(matrix.shape, dtype=dtype)
            return cls(np.arange(width), np.asarray(matrix, dtype), rest, rest.T)
        is_dense = np.bincount(matrix.indices, minlength=width) > dense_from * rows
        rest = matrix.astype(dtype)
        dense = rest[:, is_dense].toarray()
        rest.data[is_dense[rest.indices]] = 0
        rest.eliminate_zeros()
        return cls(np.flatnonzero(is_dense), dense, rest, rest.T)

    def take(self, rows: Indexes) -> Self:
        """Return some of the rows."""
        rest = self.rest[rows]
        return type(self)(self.dense_columns, self.dense[rows], rest, rest.T)

    def times(self, coefficients: Floats) -> Floats:
        """Return ``X @ coefficients``."""
        if len(self.dense_columns) == len(coefficients):
            return self.dense @ coefficients
        product = self.dense @ coefficients[self.dense_columns]
        if self.rest.nnz:
            product += self.rest @ coefficients
        return product

    def transposed_times(self, values: Floats) -> Floats:
        """Return ``X' @ values``."""
        if len(self.dense_columns) == self.rest.shape[1]:
            return self.dense.T @ values
        product = self.rest_transposed @ values
        product[self.dense_columns] = self.dense.T @ values
        return product

    def arrays(self, states: int) -> DesignArrays:
        """Return arrays for a kernel, with each column as the position of its first coefficient."""
        starts, columns, values = _arrays(self.rest)
        dense_columns = (self.dense_columns * states).astype(np.uint32)
        return (
            np.ascontiguousarray(self.dense),
            dense_columns,
            starts,
            columns * states,
            values.copy(),
        )


def fastest_form(matrix: Matrix) -> Matrix:
    """Return a matrix dense or sparse, whichever multiplies faster."""
    count = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    if matrix.shape[0] * matrix.shape[1] > 6 * count + _SMALL_MATRIX:
        return sparse.csr_array(matrix)
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def for_each_state(matrix: Matrix | WithBasis, states: int) -> sparse.csr_array:
    """Write out a design whose rows some states share, over (row * state, column * state)."""
    if isinstance(matrix, WithBasis):
        matrix = sparse.hstack([matrix.first, sparse.csr_array(matrix.basis)], "csr", float)
    whole = sparse.kron(sparse.csr_array(matrix), sparse.eye_array(states), "csr")
    whole.eliminate_zeros()
    return whole


def gram(matrix: Matrix | WithBasis, weights: Floats, *, dense: bool) -> Matrix:
    """Return ``X' W X``, where W is block diagonal, with (case, row, row) `weights`."""
    cases, rows_per_case, _ = weights.shape
    if not dense and isinstance(matrix, np.ndarray | WithBasis):
        return sparse.csr_array(gram(matrix, weights, dense=True))
    if matrix.shape[0] < cases * rows_per_case:
        if dense:
            return _shared_gram(matrix, weights)
        matrix = for_each_state(matrix, rows_per_case)
    if isinstance(matrix, WithBasis):
        return matrix.gram(weights)
    if not dense:
        return sparse.csr_array(matrix.T @ _block_diagonal(weights).tocsr() @ matrix)
    if isinstance(matrix, np.ndarray):
        return _dense_gram(matrix, weights)
    if matrix.nnz < _LONG_ROW * matrix.shape[0] and _repays_compiling(matrix, weights):
        return _sparse_gram(matrix, weights)
    design = SplitDesign.of(matrix)
    cross = design.transposed_times(_weighted(design.dense, weights))
    result = _sparse_gram(design.rest, weights)
    result[:, design.dense_columns] = cross
    result[design.dense_columns] = cross.T
    return result


def _dense_gram(matrix: Floats, weights: Floats) -> Floats:
    sign = -1 if weights.max() <= 0 else 1
    if weights.shape[1] > 1 or (sign * weights).min() < 0:
        return matrix.T @ _weighted(matrix, weights)
    root = matrix * np.sqrt(sign * weights[:, 0])
    return sign * (root.T @ root)  # of which BLAS computes one half


def _weighted(matrix: Floats, weights: Floats) -> Floats:
    if weights.shape[1] == 1:
        return matrix * weights[:, 0]
    return (weights @ matrix.reshape(*weights.shape[:2], matrix.shape[1])).reshape(matrix.shape)


def _repays_compiling(matrix: sparse.csr_array, weights: Floats) -> bool:
    return matrix.nnz**2 / len(weights) >= _COMPILED_FROM


def _sparse_gram(matrix: sparse.csr_array, weights: Floats) -> Floats:
    if not _repays_compiling(matrix, weights):
        return sparse.csr_array(gram(matrix, weights, dense=False)).toarray()
    from .design_kernels import add_half_gram

    half = np.zeros((matrix.shape[1],) * 2)
    add_half_gram(*_arrays(matrix), np.ascontiguousarray(weights), half)
    return half + half.T


def _shared_gram(matrix: Matrix | WithBasis, weights: Floats) -> Floats:
    """Each pair of states has a Gram matrix of the shared rows, with its own weights."""
    (cases, width), states = matrix.shape, weights.shape[1]
    firsts, seconds = np.tril_indices(states)
    by_pair = weights.reshape(cases, -1).take(firsts * states + seconds, axis=1)
    if len(firsts) < _MANY_PAIRS or isinstance(matrix, WithBasis):
        grams = np.stack([gram(matrix, own[:, None, None], dense=True) for own in by_pair.T], -1)
    elif isinstance(matrix, np.ndarray):
        grams = _dense_grams(matrix, by_pair)
    else:
        grams = _sparse_grams(matrix, by_pair)
    pairs = np.empty((states, states), np.intp)
    pairs[firsts, seconds] = pairs[seconds, firsts] = np.arange(len(firsts))
    result = np.empty((width, states, width, states))
    for column, own in enumerate(grams):
        result[column] = own.take(pairs, axis=1).swapaxes(0, 1)
    return result.reshape(width * states, -1)


def _dense_grams(matrix: Floats, weights: Floats) -> Floats:
    """Return (column, column, matrix) from (row, matrix) weights."""
    width = matrix.shape[1]
    grams = np.empty((width, width, weights.shape[1]))
    firsts, seconds = np.tril_indices(width)
    for some in row_blocks(len(firsts), 256):
        one, other = firsts[some], seconds[some]
        grams[one, other] = grams[other, one] = (matrix.T[one] * matrix.T[other]) @ weights
    return grams


def _sparse_grams(matrix: sparse.csr_array, weights: Floats) -> Floats:
    from .design_kernels import add_half_grams

    width, arrays, tiles = matrix.shape[1], _arrays(matrix), []
    for some in row_blocks(weights.shape[1], max(_TILE_VALUES // width**2, 32)):
        halves = np.zeros((width, width, some.stop - some.start))
        add_half_grams(*arrays, np.ascontiguousarray(weights[:, some]), halves)
        tiles.append(halves + halves.swapaxes(0, 1))
    return np.concatenate(tiles, axis=2)


def _arrays(matrix: sparse.csr_array) -> tuple[Unsigned, Unsigned, Floats]:
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


def _block_diagonal(blocks: Floats) -> sparse.bsr_array:
    count, size, _ = blocks.shape
    places = np.arange(count + 1)
    return sparse.bsr_array((blocks, places[:-1], places), shape=(count * size,) * 2)
