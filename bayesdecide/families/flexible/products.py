"""Matrix products with the basis, in single precision.

Unlike with BLAS, no row's result depends on the other rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...kernels.compiling import kernel
from ...kernels.simd import WIDTH, aligned, filled, load, store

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
