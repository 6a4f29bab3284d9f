"""Tensor-product Chebyshev interpolation, to evaluate a function of many draws at few points.

The draws are (case, axis, draw), scaled to [-1, 1] by `enclose`. `sizes` is the number of
polynomials along each axis, and their products are numbered in C order. Single precision is enough
for the variation of a function over the draws.

The kernels take a *tile* of draws at a time. They hold its polynomials in two factors: `right` for
the last axis, and `left` for the products over all other axes.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes, Singles
from .compiling import SUMS, kernel
from .simd import WIDTH, filled, load, store

_CORRELATED = 0.7
_NEGLIGIBLE = 2e-6  # a coefficient's size, as a share of the largest
_TILE = 4  # SIMD vectors at a time, so that their sums do not wait for one another


@cache
def points(sizes: tuple[int, ...]) -> Floats:
    """Return the Chebyshev nodes, as (axis, point)."""
    axes = map(np.polynomial.chebyshev.chebpts1, sizes)
    return np.reshape(np.meshgrid(*axes, indexing="ij"), (len(sizes), -1))


@cache
def transform(sizes: tuple[int, ...]) -> Floats:
    """Return the matrix that turns values at the `points` into coefficients."""
    chebyshev = np.polynomial.chebyshev
    each: list[np.ndarray] = [
        np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(n), n - 1)) for n in sizes
    ]
    return np.asarray(reduce(np.kron, each), dtype=float)


def padded_length(draws: int) -> int:
    """Return the draws' length once they are padded to whole tiles."""
    return draws + -draws % (_TILE * WIDTH)


@kernel(fastmath=SUMS)
def enclose(values: Floats, axis: int, draws: Singles, centres: Floats, spans: Floats) -> None:
    """Scale one more axis of (case, draw) values to [-1, 1]. One row stands for all cases.

    This fills in `draws`, the (case, axis) `centres` and the (case, axis, axis) `spans`, so that
    the values equal ``centres + spans @ draws``. Values that are strongly correlated with an
    earlier axis are first regressed on it, so that the bounding box has no empty corners.
    """
    count, residual = values.shape[1], np.empty(values.shape[1])
    for case in range(len(draws)):
        row = values[min(case, len(values) - 1)]
        for draw in range(count):
            residual[draw] = row[draw] - row[0]
        for earlier in range(axis):
            x = draws[case, earlier]
            slope = _slope(x[: min(count, 512)], residual)
            if slope != 0:
                spans[case, axis, earlier] = slope
                for draw in range(count):
                    residual[draw] -= slope * x[draw]
        low, high = _extremes(residual)
        radius = (high - low) / 2 if high - low > 1e-6 * np.abs(spans[case, axis]).sum() else 0.0
        middle = (low + high) / 2
        centres[case, axis], spans[case, axis, axis] = row[0] + middle, radius
        scale = 1 / radius if radius else 0.0
        x = draws[case, axis]
        for draw in range(count):
            x[draw] = (residual[draw] - middle) * scale
        x[count:] = 0.0


@kernel(fastmath=SUMS)
def _slope(x: Singles, y: Floats) -> float:
    """Return the slope of `y` on `x` if they are strongly correlated, and else 0."""
    sx = sy = xx = xy = yy = 0.0
    for at in range(len(x)):
        sx, sy = sx + x[at], sy + y[at]
        xx, xy, yy = xx + np.float64(x[at]) ** 2, xy + x[at] * y[at], yy + y[at] ** 2
    xx, xy, yy = xx - sx * sx / len(x), xy - sx * sy / len(x), yy - sy * sy / len(x)
    return xy / xx if xx > 0 and yy > 0 and xy * xy > _CORRELATED**2 * xx * yy else 0.0


@kernel
def _extremes(values: Floats) -> tuple[float, float]:
    """Return the minimum and maximum. Keeping 64 running ones lets the loop vectorise."""
    lows, highs = np.full(64, values[0]), np.full(64, values[0])
    for first in range(0, len(values), 64):
        some = values[first : first + 64]
        for at in range(len(some)):
            lows[at] = some[at] if some[at] < lows[at] else lows[at]
            highs[at] = some[at] if some[at] > highs[at] else highs[at]
    return lows.min(), highs.max()


@kernel
def means(
    draws: Singles, cases: Indexes, sizes: Indexes, weights: Singles, needed: Floats
) -> Floats:
    """Return each polynomial's mean for some cases, under (case, draw) weights or one row.

    `needed` is the size of each (case, polynomial) coefficient. Negligible terms are left at 0.
    """
    last, others = sizes[-1], sizes[:-1].prod()
    found, sums = np.empty(needed.shape), np.empty((others * last, WIDTH), np.float32)
    left, right = _ones(others), _ones(last)
    for at, case in enumerate(cases):
        sums[:] = 0.0
        own, shares = draws[case].ravel(), weights[min(case, len(weights) - 1)]
        lengths = _degrees_needed(needed[at], last)
        for first in range(0, draws.shape[2], _TILE * WIDTH):
            _fill_basis(own, sizes, first, left, right)
            for outer in range(others):
                a = load(left, _TILE * outer) * load(shares, first)
                b = load(left, _TILE * outer + 1) * load(shares, first + WIDTH)
                c = load(left, _TILE * outer + 2) * load(shares, first + 2 * WIDTH)
                d = load(left, _TILE * outer + 3) * load(shares, first + 3 * WIDTH)
                for inner in range(lengths[outer]):
                    row, term = _TILE * inner, outer * last + inner
                    near = load(sums, term) + a * load(right, row) + b * load(right, row + 1)
                    store(sums, term, near + c * load(right, row + 2) + d * load(right, row + 3))
        for term in range(len(sums)):
            found[at, term] = sums[term].sum()
    return found


@kernel
def evaluate(
    draws: Singles, cases: Indexes, sizes: Indexes, coefficients: Floats, found: Floats
) -> None:
    """Write (case, function, draw) values from (case, function, polynomial) coefficients."""
    last, others, functions = sizes[-1], sizes[:-1].prod(), coefficients.shape[1]
    left, right, values = _ones(others), _ones(last), np.empty(_TILE * WIDTH, np.float32)
    lengths, units = np.empty((functions, others), np.intp), np.empty(functions)
    weights = np.empty(coefficients.shape[1:], np.float32)
    for at, case in enumerate(cases):
        for function in range(functions):
            own = coefficients[at, function]
            units[function] = max(np.abs(own[1:]).sum(), 1e-300)
            weights[function] = own / units[function]
            weights[function, 0] = 0.0
            lengths[function] = _degrees_needed(weights[function], last)
        for first in range(0, found.shape[2], _TILE * WIDTH):
            _fill_basis(draws[case].ravel(), sizes, first, left, right)
            for function in range(functions):
                _sum_terms(weights[function], lengths[function], left, right, values)
                level, unit = coefficients[at, function, 0], units[function]
                written = found[at, function, first : first + _TILE * WIDTH]
                for draw in range(len(written)):
                    written[draw] = level + unit * values[draw]


@kernel(forceinline=True)
def _sum_terms(
    weights: Singles, lengths: Indexes, left: Singles, right: Singles, values: Singles
) -> None:
    last = len(weights) // len(lengths)
    for part in range(_TILE):
        total = filled(0)
        for outer in range(len(lengths)):
            inner_sum = filled(0)
            for inner in range(lengths[outer]):
                weight = weights[outer * last + inner]
                inner_sum = inner_sum + load(right, _TILE * inner + part) * weight
            total = total + inner_sum * load(left, _TILE * outer + part)
        store(values, part * WIDTH, total)


@kernel
def _degrees_needed(coefficients: NDArray[np.floating], last: int) -> Indexes:
    """Return how many polynomials of the last axis matter, for each product of the others."""
    lengths, largest = np.zeros(len(coefficients) // last, np.intp), np.abs(coefficients).max()
    for term in range(len(coefficients)):
        if abs(coefficients[term]) > _NEGLIGIBLE * largest:
            lengths[term // last] = term % last + 1
    return lengths


@kernel
def _ones(polynomials: int) -> Singles:
    return np.ones((_TILE * polynomials, WIDTH), np.float32)


@kernel(forceinline=True)
def _fill_basis(draws: Singles, sizes: Indexes, first: int, left: Singles, right: Singles) -> None:
    """Write the polynomials of the tile at `first`. Those of degree 0 keep their value of 1."""
    length, done = len(draws) // len(sizes), 1
    for axis in range(len(sizes) - 1, -1, -1):
        for part in range(_TILE if sizes[axis] > 1 else 0):
            x = load(draws, axis * length + first + part * WIDTH)
            if axis == len(sizes) - 1:
                _recurrence(x, right, part, 1, sizes[axis])
            else:
                _recurrence(x, left, part, done, sizes[axis])
        done *= 1 if axis == len(sizes) - 1 else sizes[axis]


@kernel(inline="always")
def _recurrence(x: Any, basis: Singles, part: int, done: int, size: int) -> None:
    """Multiply the first `done` rows by T_1(x), T_2(x), ..., using T_n+1 = 2x T_n - T_n-1."""
    for row in range(part, _TILE * done, _TILE):
        before = load(basis, row)
        current = x * before
        store(basis, _TILE * done + row, current)
        for degree in range(2, size):
            before, current = current, (x + x) * current - before
            store(basis, _TILE * degree * done + row, current)
