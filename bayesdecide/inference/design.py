"""Products with a design matrix: its dense columns by BLAS, and the others as a sparse matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from ..core.aliases import Floats

type Matrix = Floats | sparse.csr_array

_DENSE_FROM = 0.15  # the share of a column's entries above which BLAS is the faster
_COMPILED_FROM = 10**7  # products of two entries; SciPy does fewer before a kernel has loaded


@dataclass(frozen=True)
class Design:
    """Some rows of a design. `rest` has the design's width, and nothing in the dense columns."""

    dense_columns: NDArray[np.intp]
    dense: Floats
    rest: sparse.csr_array
    rest_transposed: sparse.csc_array  # a view, which SciPy is slow to make

    @classmethod
    def of(cls, matrix: sparse.csr_array, dtype: DTypeLike = float) -> Self:
        """Split a matrix by how full its columns are."""
        rows, width = matrix.shape
        is_dense = np.bincount(matrix.indices, minlength=width) > _DENSE_FROM * rows
        rest = matrix.astype(dtype)
        dense = rest[:, is_dense].toarray()
        rest.data[is_dense[rest.indices]] = 0
        rest.eliminate_zeros()
        return cls(np.flatnonzero(is_dense), dense, rest, rest.T)

    def times(self, coefficients: Floats) -> Floats:
        """Return ``X @ coefficients``."""
        product = self.dense @ coefficients[self.dense_columns]
        if self.rest.nnz:
            product += self.rest @ coefficients
        return product

    def transposed_times(self, values: Floats) -> Floats:
        """Return ``X' @ values``."""
        product = self.rest_transposed @ values
        product[self.dense_columns] = self.dense.T @ values
        return product


def gram(matrix: sparse.csr_array, weights: Floats, *, dense: bool) -> Matrix:
    """Return ``X' W X``, where W is block diagonal, with (case, row, row) `weights`."""
    if not dense:
        return sparse.csr_array(matrix.T @ _block_diagonal(weights).tocsr() @ matrix)
    design, (cases, rows_a_case, _) = Design.of(matrix), weights.shape
    weighted = weights @ design.dense.reshape(cases, rows_a_case, len(design.dense_columns))
    across = design.transposed_times(weighted.reshape(design.dense.shape))
    result = _sparse_gram(design.rest, weights)
    result[:, design.dense_columns] = across
    result[design.dense_columns] = across.T
    return result


def _sparse_gram(matrix: sparse.csr_array, weights: Floats) -> Floats:
    if matrix.nnz**2 / len(weights) < _COMPILED_FROM:
        return sparse.csr_array(gram(matrix, weights, dense=False)).toarray()
    from .design_kernels import add_half_gram

    half = np.zeros((matrix.shape[1],) * 2)
    # Unsigned indices spare Numba a test for negative ones.
    starts, columns = (index.astype(np.uint32) for index in (matrix.indptr, matrix.indices))
    add_half_gram(starts, columns, matrix.data, np.ascontiguousarray(weights), half)
    return half + half.T


def _block_diagonal(blocks: Floats) -> sparse.bsr_array:
    count, size, _ = blocks.shape
    places = np.arange(count + 1)
    return sparse.bsr_array((blocks, places[:-1], places), shape=(count * size,) * 2)
