"""Linear algebra on many small matrices at once, such as the covariances of varying slopes.

Each step serves the whole batch. As in PyTensor, a matrix that fails gives NaN, and no error.
"""

import numpy as np

from ..core.aliases import Floats


@np.errstate(all="ignore")
def cholesky(matrices: Floats) -> Floats:
    """Return the lower factors of (..., row, column) matrices, from their lower triangles."""
    factors = np.tril(matrices)
    for at in range(matrices.shape[-1]):
        column = factors[..., at:, at] - np.matvec(factors[..., at:, :at], factors[..., at, :at])
        factors[..., at:, at] = column / np.sqrt(column[..., :1])
    return _nan_unless(factors.diagonal(0, -2, -1) > 0, factors)


@np.errstate(all="ignore")
def solve_triangular(matrices: Floats, right: Floats, *, lower: bool) -> Floats:
    """Return ``inv(matrices) @ right``, both over (..., row, column)."""
    if not lower:
        flipped = solve_triangular(matrices[..., ::-1, ::-1], right[..., ::-1, :], lower=True)
        return flipped[..., ::-1, :]
    batch = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    solution = np.empty((*batch, *right.shape[-2:]))
    for at in range(matrices.shape[-1]):
        known = np.vecmat(matrices[..., at, :at], solution[..., :at, :])
        solution[..., at, :] = (right[..., at, :] - known) / matrices[..., at, at, None]
    return _nan_unless(matrices.diagonal(0, -2, -1) != 0, solution)


def _nan_unless(by_row: np.ndarray, matrices: Floats) -> Floats:
    return np.where(by_row.all(axis=-1)[..., None, None], matrices, np.nan)
