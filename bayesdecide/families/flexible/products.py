"""Matrix products with the basis, in single precision.

Unlike with BLAS, no row's result depends on the other rows, and a narrow factor is not copied.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.blocks import row_blocks
from ...kernels.buffers import aligned
from ...kernels.compiling import kernel
from ...kernels.lanes import WIDTH, filled, load, store

type Singles = NDArray[np.float32]

_ROWS, _TILE = 4, 2 * WIDTH  # eight sums in registers hide the latency of a multiply-add


class RightFactor:
    """A matrix in single precision, laid out for many products with it on the right."""

    def __init__(self, matrix: NDArray[Any]) -> None:
        inner, self.width = matrix.shape
        padded = np.pad(matrix, ((0, 0), (0, -self.width % _TILE)))
        self._tiles = aligned((padded.shape[1] // _TILE, 2 * inner, WIDTH), np.float32)
        self._tiles[:] = padded.reshape(inner, -1, _TILE).swapaxes(0, 1).reshape(self._tiles.shape)

    def times(self, left: NDArray[Any]) -> Singles:
        """Return ``left @ matrix``."""
        rows = np.zeros((len(left) + -len(left) % _ROWS, left.shape[1]), np.float32)
        rows[: len(left)] = left
        product = np.empty((len(rows), len(self._tiles) * _TILE), np.float32)
        _multiply(rows, self._tiles, product)
        return product[: len(left), : self.width]


@kernel
def _multiply(left: Singles, tiles: Singles, product: Singles) -> None:
    for place in range(len(tiles)):
        tile = tiles[place]
        for row in range(0, len(left), _ROWS):
            a, b, c, d = left[row], left[row + 1], left[row + 2], left[row + 3]
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(0.0)
            for at in range(len(a)):
                low, high = load(tile, 2 * at), load(tile, 2 * at + 1)
                a0, a1 = a0 + low * a[at], a1 + high * a[at]
                b0, b1 = b0 + low * b[at], b1 + high * b[at]
                c0, c1 = c0 + low * c[at], c1 + high * c[at]
                d0, d1 = d0 + low * d[at], d1 + high * d[at]
            _store(product[row], place, a0, a1)
            _store(product[row + 1], place, b0, b1)
            _store(product[row + 2], place, c0, c1)
            _store(product[row + 3], place, d0, d1)


@kernel(inline="always")
def _store(row: Singles, place: int, low: Any, high: Any) -> None:
    store(row, place * _TILE, low)
    store(row, place * _TILE + WIDTH, high)


def times_narrow(basis: Singles, factor: Singles) -> Singles:
    """Return ``basis @ factor``, for a factor with a column for each walker."""
    return _by_lanes(_times_lanes, basis, factor, len(basis))


def transposed_times_narrow(basis: Singles, factor: Singles) -> Singles:
    """Return ``basis.T @ factor``, likewise."""
    return _by_lanes(_transposed_times_lanes, basis, factor, basis.shape[1])


def _by_lanes(loop: Any, basis: Singles, factor: Singles, length: int) -> Singles:
    product = np.empty((length, factor.shape[1]), np.float32)
    for some in row_blocks(factor.shape[1], WIDTH):
        lanes, sums = (aligned((size, WIDTH), np.float32) for size in (len(factor), length))
        lanes[:], sums[:] = 0, 0
        lanes[:, : some.stop - some.start] = factor[:, some]
        loop(basis, lanes, sums)
        product[:, some] = sums[:, : some.stop - some.start]
    return product


@kernel
def _times_lanes(basis: Singles, lanes: Singles, sums: Singles) -> None:
    whole = len(basis) - len(basis) % 8
    for row in range(0, whole, 8):
        x = basis[row : row + 8]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = filled(0.0)
        for at in range(x.shape[1]):
            y = load(lanes, at)
            s0, s1, s2, s3 = (
                s0 + y * x[0, at],
                s1 + y * x[1, at],
                s2 + y * x[2, at],
                s3 + y * x[3, at],
            )
            s4, s5, s6, s7 = (
                s4 + y * x[4, at],
                s5 + y * x[5, at],
                s6 + y * x[6, at],
                s7 + y * x[7, at],
            )
        for offset, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            store(sums, row + offset, total)
    for row in range(whole, len(basis)):
        for at in range(basis.shape[1]):
            store(sums, row, load(sums, row) + load(lanes, at) * basis[row, at])


@kernel
def _transposed_times_lanes(basis: Singles, lanes: Singles, sums: Singles) -> None:
    whole = len(basis) - len(basis) % 8
    for row in range(0, whole, 8):
        x, y = basis[row : row + 8], lanes[row : row + 8]
        y0, y1, y2, y3 = load(y, 0), load(y, 1), load(y, 2), load(y, 3)
        y4, y5, y6, y7 = load(y, 4), load(y, 5), load(y, 6), load(y, 7)
        for at in range(x.shape[1]):
            total = load(sums, at) + y0 * x[0, at] + y1 * x[1, at] + y2 * x[2, at] + y3 * x[3, at]
            store(sums, at, total + y4 * x[4, at] + y5 * x[5, at] + y6 * x[6, at] + y7 * x[7, at])
    for row in range(whole, len(basis)):
        for at in range(basis.shape[1]):
            store(sums, at, load(sums, at) + load(lanes, row) * basis[row, at])


@kernel(fastmath={"contract"})
def squares_to(cases: Floats, points: Floats) -> Floats:
    """Return the squared distances from (case, input) to (input, point) positions."""
    squares = np.zeros((len(cases), points.shape[1]))
    for case in range(len(cases)):
        own = squares[case]
        for at in range(len(points)):
            value, others = cases[case, at], points[at]
            for point in range(len(own)):
                own[point] += (value - others[point]) ** 2
    return squares
