"""Chebyshev interpolation over a box, so that a function of 4,000 draws is run at a few points.

The draws are (case, axis, draw), the box is (case, axis, 2), and `sizes` has the number of
polynomials along each axis. Their products are numbered in C order.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from .compiling import SUMS, kernel

type Indexes = NDArray[np.intp]

_TILE = 256  # draws at a time, so that their polynomials stay in the cache


@cache
def points(sizes: tuple[int, ...]) -> Floats:
    """Return where to evaluate, within [0, 1], as (axis, point)."""
    axes = [(np.polynomial.chebyshev.chebpts1(size) + 1) / 2 for size in sizes]
    return np.reshape(np.meshgrid(*axes, indexing="ij"), (len(sizes), -1))


@cache
def transform(sizes: tuple[int, ...]) -> Floats:
    """Return the matrix that turns values at the `points` into coefficients."""
    chebyshev = np.polynomial.chebyshev
    each: list[Any] = [
        np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(n), n - 1)) for n in sizes
    ]
    return np.asarray(reduce(np.kron, each), dtype=float)


@kernel(fastmath=SUMS)
def means(draws: Floats, box: Floats, cases: Indexes, sizes: Indexes, weights: Floats) -> Floats:
    """Return each polynomial's mean for some cases, under (case, draw) weights or one row."""
    found, basis = np.zeros((len(cases), sizes.prod())), np.empty((sizes.prod() + 1, _TILE))
    for at, case in enumerate(cases):
        for first in range(0, draws.shape[2], _TILE):
            count = _fill(draws[case], box[case], sizes, first, basis)
            shares = weights[min(case, len(weights) - 1), first : first + count]
            for term in range(found.shape[1]):
                total, row = 0.0, basis[term]
                for draw in range(count):
                    total += shares[draw] * row[draw]
                found[at, term] += total
    return found


@kernel(fastmath=SUMS)
def evaluate(
    draws: Floats, box: Floats, cases: Indexes, sizes: Indexes, coefficients: Floats
) -> Floats:
    """Return (case, function, draw) values from (case, function, polynomial) coefficients."""
    functions, terms = coefficients.shape[1:]
    found, basis = np.zeros((len(cases), functions, draws.shape[2])), np.empty((terms + 1, _TILE))
    for at, case in enumerate(cases):
        for first in range(0, draws.shape[2], _TILE):
            count = _fill(draws[case], box[case], sizes, first, basis)
            for function in range(functions):
                total = found[at, function, first : first + count]
                for term in range(terms):
                    weight, row = coefficients[at, function, term], basis[term]
                    for draw in range(count):
                        total[draw] += weight * row[draw]
    return found


@kernel(fastmath=SUMS)
def _fill(draws: Floats, box: Floats, sizes: Indexes, first: int, basis: Floats) -> int:
    """Write the polynomials of a tile of draws, and return its length. The last row is scratch."""
    count, done, x = min(_TILE, draws.shape[1] - first), 1, basis[-1]
    basis[0] = 1.0
    for axis in range(len(sizes) - 1, -1, -1):
        if sizes[axis] == 1:
            continue
        own, low, scale = draws[axis, first:], box[axis, 0], 2 / (box[axis, 1] - box[axis, 0])
        for draw in range(count):
            x[draw] = (own[draw] - low) * scale - 1
        for term in range(done, done * sizes[axis]):
            row, last = basis[term], basis[term - done]
            if term < 2 * done:
                for draw in range(count):
                    row[draw] = x[draw] * last[draw]
            else:
                before = basis[term - 2 * done]
                for draw in range(count):
                    row[draw] = 2 * x[draw] * last[draw] - before[draw]
        done *= sizes[axis]
    return count
