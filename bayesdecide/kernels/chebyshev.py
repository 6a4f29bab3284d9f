"""Chebyshev interpolation over a box, so that a function of 4,000 draws is run at a few points.

The draws are (case, axis, draw) as `padded` gives them, the box is (case, axis, 2), and `sizes` has
the number of polynomials along each axis. Their products are numbered in C order.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats
from .compiling import kernel
from .lanes import DOUBLE_WIDTH, load, store

type Indexes = NDArray[np.intp]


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


def padded(axes: Sequence[Floats], cases: int, draws: int) -> Floats:
    """Stack (case, draw) values, repeating the last draw to fill a whole number of SIMD tiles."""
    stacked = np.empty((cases, len(axes), draws + -draws % DOUBLE_WIDTH))
    for axis, values in enumerate(axes):
        stacked[:, axis, :draws], stacked[:, axis, draws:] = values, values[:, -1:]
    return stacked


@kernel
def means(draws: Floats, box: Floats, cases: Indexes, sizes: Indexes, weights: Floats) -> Floats:
    """Return each polynomial's mean for some cases, under (case, draw) weights or one row."""
    last, others = sizes[-1], sizes[:-1].prod()
    found, sums = np.empty((len(cases), others * last)), np.empty((others * last, DOUBLE_WIDTH))
    left, right = np.ones((others, DOUBLE_WIDTH)), np.ones((last, DOUBLE_WIDTH))
    for at, case in enumerate(cases):
        sums[:] = 0.0
        own, ends, shares = draws[case].ravel(), box[case], weights[min(case, len(weights) - 1)]
        for first in range(0, draws.shape[2], DOUBLE_WIDTH):
            _fill(own, ends, sizes, first, left, right)
            for outer in range(others):
                weight = load(left, outer) * load(shares, first)
                for inner in range(last):
                    term = outer * last + inner
                    store(sums, term, load(sums, term) + weight * load(right, inner))
        for term in range(len(sums)):
            found[at, term] = sums[term].sum()
    return found


@kernel
def evaluate(
    draws: Floats, box: Floats, cases: Indexes, sizes: Indexes, coefficients: Floats
) -> Floats:
    """Return (case, function, draw) values from (case, function, polynomial) coefficients."""
    last, others, length = sizes[-1], sizes[:-1].prod(), draws.shape[2]
    found = np.empty((len(cases), coefficients.shape[1], length))
    left, right = np.ones((others, DOUBLE_WIDTH)), np.ones((last, DOUBLE_WIDTH))
    for at, case in enumerate(cases):
        own, ends, weights, values = (
            draws[case].ravel(),
            box[case],
            coefficients[at],
            found[at].ravel(),
        )
        for first in range(0, length, DOUBLE_WIDTH):
            _fill(own, ends, sizes, first, left, right)
            for function in range(len(weights)):
                total = load(left, 0) * 0.0
                for outer in range(others):
                    part = load(right, 0) * weights[function, outer * last]
                    for inner in range(1, last):
                        part = part + load(right, inner) * weights[function, outer * last + inner]
                    total = total + part * load(left, outer)
                store(values, function * length + first, total)
    return found


@kernel(forceinline=True)
def _fill(
    draws: Floats, box: Floats, sizes: Indexes, first: int, left: Floats, right: Floats
) -> None:
    """Write a tile's polynomials of the last axis, and the others' products. Row 0 stays 1."""
    length, done = len(draws) // len(sizes), 1
    for axis in range(len(sizes) - 1, -1, -1):
        if sizes[axis] > 1:
            scale = 2 / (box[axis, 1] - box[axis, 0])
            x = (load(draws, axis * length + first) - box[axis, 0]) * scale - 1.0
            if axis == len(sizes) - 1:
                _recur(x, right, 1, sizes[axis])
            else:
                _recur(x, left, done, sizes[axis])
                done *= sizes[axis]


@kernel(inline="always")
def _recur(x: Any, basis: Floats, done: int, size: int) -> None:
    """Multiply the first `done` rows by each further polynomial of `x`."""
    for row in range(done):
        before = load(basis, row)
        current = x * before
        store(basis, done + row, current)
        for degree in range(2, size):
            before, current = current, (x + x) * current - before
            store(basis, degree * done + row, current)
