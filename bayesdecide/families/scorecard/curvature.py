"""The Laplace approximation of a scorecard's posterior, for one prior after another.

No case has two levels of one category, so the Hessian of the largest category is block diagonal. It
is eliminated by a Schur complement, and the work grows with the cube of the other coefficients
alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from ...core.aliases import Floats, Indexes
from ...inference.design import Matrix


@dataclass(frozen=True)
class Curvature:
    """A likelihood's negative Hessian over (column, state), split at the largest category."""

    whole: Matrix
    eliminated: slice  # the category's coefficients
    others: Floats  # (other, other)
    cross: Floats  # (level * state, other)
    levels: Floats  # (level, state, state)

    @classmethod
    def of(cls, whole: Matrix, eliminated: slice, logits: int) -> Self:
        """Split the matrix. `eliminated` may be empty."""
        places = np.arange(whole.shape[0])
        own, kept = places[eliminated].reshape(-1, logits), np.delete(places, eliminated)
        square = whole[np.ix_(kept, kept)] if len(own) else whole
        parts = square, whole[eliminated][:, kept]
        others, cross = (x if isinstance(x, np.ndarray) else x.toarray() for x in parts)
        return cls(whole, eliminated, others, cross, diagonal_blocks(whole, own))


def diagonal_blocks(matrix: Matrix, places: Indexes) -> Floats:
    """Return the square block of a matrix at each row of `places`."""
    rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
    if not places.size:
        return np.zeros(rows.shape)
    return np.asarray(matrix[rows.ravel(), columns.ravel()]).reshape(rows.shape)


class Gaussian:
    """The Gaussian whose precision is a `Curvature` plus a prior's, in factored form.

    The prior precision of each span of coefficients is the Kronecker product of its own and
    `state_precision`. Its own is a matrix, or a number that stands for a multiple of the identity.
    """

    def __init__(
        self,
        curvature: Curvature,
        spans: Sequence[slice],
        precisions: Sequence[Floats | float],
        state_precision: Floats,
    ) -> None:
        self._eliminated, self._state_precision, logits = (
            curvature.eliminated,
            state_precision,
            len(state_precision),
        )
        others, levels = curvature.others.copy(), curvature.levels
        by_state = others.reshape(-1, logits, len(others) // logits, logits)
        for span, precision in zip(spans, precisions, strict=True):
            own = slice(*(end // logits for end in self._among_others(span)))
            if span == self._eliminated:
                levels = levels + precision * state_precision
            elif isinstance(precision, float):
                np.einsum("iaib->iab", by_state[own, :, own])[:] += precision * state_precision
            else:
                by_state[own, :, own] += precision[:, None, :, None] * state_precision[:, None]
        self._variances = np.linalg.inv(levels)
        cross = curvature.cross.reshape(len(levels), logits, len(others))
        self._slopes = (self._variances @ cross).reshape(-1, len(others))
        if len(levels):
            others -= curvature.cross.T @ self._slopes
        self._factor = linalg.cholesky(others.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, vector: Floats) -> Floats:
        """Multiply by the covariance."""
        own, rest = vector[self._eliminated], np.delete(vector, self._eliminated)
        rest = linalg.cho_solve((self._factor, True), rest - own @ self._slopes, check_finite=False)
        alone = np.matvec(self._variances, own.reshape(-1, len(self._state_precision))).ravel()
        return np.insert(rest, self._eliminated.start, alone - self._slopes @ rest)

    def covariance(self, span: slice) -> Floats:
        """Return the covariance of a span, other than the eliminated one."""
        root = self._root_of(span)
        return root @ root.T

    def column_covariance(self, span: slice) -> Floats:
        """Return a span's covariance over columns: its trace over whitened states."""
        root = self._whitened(self._root_of(span))
        return root @ root.T

    def total_variance(self, span: slice) -> float:
        """Return the trace of `column_covariance`, for any span."""
        if span != self._eliminated:
            return float(np.sum(self._whitened(self._root_of(span)) ** 2))
        shared = self._whitened(self._slopes @ self._root)
        return float(np.sum(shared**2) + np.sum(self._variances * self._state_precision))

    @cached_property
    def _root(self) -> Floats:
        """The upper triangular matrix that, times its transpose, is the others' covariance."""
        return linalg.lapack.dtrtri(self._factor, lower=True)[0].T

    @cached_property
    def _state_root(self) -> Floats:
        return linalg.cholesky(self._state_precision)

    def _root_of(self, span: slice) -> Floats:
        start, stop = self._among_others(span)
        return self._root[start:stop, start:]

    def _whitened(self, root: Floats) -> Floats:
        if len(self._state_precision) == 1:  # whose precision is 1
            return root
        by_state = root.reshape(-1, len(self._state_precision), root.shape[1])
        return (self._state_root @ by_state).reshape(len(by_state), -1)

    def _among_others(self, span: slice) -> tuple[int, int]:
        after = span.start >= self._eliminated.stop
        shift = self._eliminated.stop - self._eliminated.start if after else 0
        return span.start - shift, span.stop - shift
