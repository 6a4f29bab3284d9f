"""The Gaussian approximation of a scorecard's posterior, for one prior after another.

No case has two levels of one category, so the levels of the largest are eliminated one by one.
The work then grows with the cube of the other coefficients alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ...core.aliases import Floats
from ...inference.design import Matrix


@dataclass(frozen=True)
class Curvature:
    """A likelihood's negative Hessian over (column, state), with the levels at `apart` apart."""

    whole: Matrix
    apart: slice
    others: Floats
    ties: Floats  # (level * state, other)
    levels: Floats  # (level, state, state)

    @classmethod
    def of(cls, whole: Matrix, apart: slice, logits: int) -> Self:
        """Split the matrix. `apart` may be empty."""
        places = np.arange(whole.shape[0])
        own, kept = places[apart].reshape(-1, logits), np.delete(places, apart)
        parts = whole[np.ix_(kept, kept)] if len(own) else whole, whole[apart][:, kept]
        others, ties = (x if isinstance(x, np.ndarray) else x.toarray() for x in parts)
        return cls(whole, apart, others, ties, diagonal_blocks(whole, own))


def diagonal_blocks(matrix: Matrix, places: NDArray[np.intp]) -> Floats:
    """Return the square block of a matrix at each row of `places`."""
    rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
    if not places.size:
        return np.zeros(rows.shape)
    return np.asarray(matrix[rows.ravel(), columns.ravel()]).reshape(rows.shape)


class Gaussian:
    """A curvature plus a prior's precision, factored.

    The coefficients of each `span` have the Kronecker product of its precision and `across`, that
    of the states. A precision is a matrix, or a number that stands for a multiple of the identity.
    """

    def __init__(
        self,
        curvature: Curvature,
        spans: Sequence[slice],
        precisions: Sequence[Floats | float],
        across: Floats,
    ) -> None:
        self._apart, self._across, logits = curvature.apart, across, len(across)
        others, levels = curvature.others.copy(), curvature.levels
        by_state = others.reshape(-1, logits, len(others) // logits, logits)
        for span, precision in zip(spans, precisions, strict=True):
            own = slice(*(end // logits for end in self._among_others(span)))
            if span == self._apart:
                levels = levels + precision * across
            elif isinstance(precision, float):
                np.einsum("iaib->iab", by_state[own, :, own])[:] += precision * across
            else:
                by_state[own, :, own] += precision[:, None, :, None] * across[:, None]
        self._variances = np.linalg.inv(levels)
        ties = curvature.ties.reshape(len(levels), logits, len(others))
        self._slopes = (self._variances @ ties).reshape(-1, len(others))
        if len(levels):
            others -= curvature.ties.T @ self._slopes
        self._factor = linalg.cholesky(others.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, vector: Floats) -> Floats:
        """Multiply by the covariance."""
        own, rest = vector[self._apart], np.delete(vector, self._apart)
        rest = linalg.cho_solve((self._factor, True), rest - own @ self._slopes, check_finite=False)
        alone = np.matvec(self._variances, own.reshape(-1, len(self._across))).ravel()
        return np.insert(rest, self._apart.start, alone - self._slopes @ rest)

    def covariance(self, span: slice) -> Floats:
        """Return the covariance of a span, which is not the one apart."""
        root = self._root_of(span)
        return root @ root.T

    def spread(self, span: slice) -> Floats:
        """Return a span's covariance over columns: the trace over states, weighed by `across`."""
        root = self._whitened(self._root_of(span))
        return root @ root.T

    def total_spread(self, span: slice) -> float:
        """Return the trace of `spread`, for any span."""
        if span != self._apart:
            return float(np.sum(self._whitened(self._root_of(span)) ** 2))
        shared = self._whitened(self._slopes @ self._root)
        return float(np.sum(shared**2) + np.sum(self._variances * self._across))

    @cached_property
    def _root(self) -> Floats:
        """The upper triangular matrix that, times its transpose, is the others' covariance."""
        return linalg.lapack.dtrtri(self._factor, lower=True)[0].T

    @cached_property
    def _across_root(self) -> Floats:
        return linalg.cholesky(self._across)

    def _root_of(self, span: slice) -> Floats:
        start, stop = self._among_others(span)
        return self._root[start:stop, start:]

    def _whitened(self, root: Floats) -> Floats:
        if len(self._across) == 1:  # whose precision is 1
            return root
        by_state = root.reshape(-1, len(self._across), root.shape[1])
        return (self._across_root @ by_state).reshape(len(by_state), -1)

    def _among_others(self, span: slice) -> tuple[int, int]:
        shift = (self._apart.stop - self._apart.start) * (span.start >= self._apart.stop)
        return span.start - shift, span.stop - shift
