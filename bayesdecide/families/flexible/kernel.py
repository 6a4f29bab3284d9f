"""The covariance of the Gaussian process, and its inducing points.

The kernel is the exponential one (Matern 1/2), whose draws are rough enough to follow thresholds. A
`rounding` is added to the squared distance: the more of it, the smoother they are.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.aliases import Floats, Indexes
from ...core.blocks import BLOCK_VALUES, map_blocks, row_blocks

type Matrix = NDArray[Any]  # in single or double precision

_JITTER = 1e-4


class Kernel(NamedTuple):
    """The inputs' weights in the distance, the standard deviation in log odds, and the rounding."""

    weights: Matrix
    scale: float
    rounding: float

    @classmethod
    def from_logs(cls, logs: Floats) -> Self:
        """Build from the logs of the weights, the scale and the rounding, in that order."""
        return cls(np.exp(logs[:-2], dtype=np.float32), *np.exp(logs[-2:]).tolist())


def squared_distances(left: Matrix, right: Matrix) -> Matrix:
    """Return the squared distance between each row of `left` and each of `right`."""
    squares = left @ (-2 * right.T)
    squares += np.sum(left * left, axis=1)[:, None]
    squares += np.sum(right * right, axis=1)
    return np.maximum(squares, 0, out=squares)


def correlation(squares: Matrix, rounding: float) -> Matrix:
    """Turn squared distances into the kernel's values, in place."""
    squares += rounding
    np.subtract(rounding**0.5, np.sqrt(squares, out=squares), out=squares)
    return np.exp(squares, out=squares)


def correlation_and_slope(squares: Matrix, rounding: float) -> tuple[Matrix, Matrix]:
    """Return `correlation`, and its derivative by the squared distance."""
    slope = -0.5 / np.sqrt(squares + rounding)
    values = correlation(squares, rounding)
    slope *= values
    return values, slope


def whitening(among: Floats) -> Floats:
    """Return the map from a case's correlations with the inducing points to independent features.

    `among` holds the points' own correlations. This is the Nystrom approximation (Williams and
    Seeger 2001).
    """
    factor = linalg.cholesky(among + _JITTER * np.eye(len(among)), lower=True)
    return linalg.lapack.dtrtri(factor, lower=True)[0].T


def inducing_points(
    cases: Matrix, weights: Matrix, importance: Floats, count: int, rng: np.random.Generator
) -> Matrix:
    """Run two rounds of k-means, with weighted inputs. Empty clusters are lost."""
    points = cases[np.argsort(rng.exponential(size=len(cases)) / importance)[:count]]
    for _ in range(2):
        nearest = _nearest(cases * weights, points * weights)
        members = sparse.csr_array((importance, (nearest, np.arange(len(cases)))))
        totals = members.sum(axis=1)
        points = ((members @ cases)[totals > 0] / totals[totals > 0, None]).astype(cases.dtype)
    return points


def _nearest(cases: Matrix, points: Matrix) -> Indexes:
    doubled, lengths = -2 * points.T, np.sum(points * points, axis=1)
    blocks = row_blocks(len(cases), BLOCK_VALUES // len(points))
    found = map_blocks(lambda rows: (cases[rows] @ doubled + lengths).argmin(axis=1), blocks)
    return np.concatenate(list(found))
