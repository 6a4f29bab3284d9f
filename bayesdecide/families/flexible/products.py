"""Matrix products with the basis, in single precision.

Unlike with BLAS, no row's result depends on the other rows.
"""

import numpy as np

from ...core.aliases import Floats, Singles
from ...kernels.compiling import kernel
from ...kernels.simd import WIDTH, add_to, aligned, filled, load, store

_ROWS, _TILE = 4, 2 * WIDTH  # eight sums in registers hide the latency of a multiply-add


class RightFactor:
    """A matrix in single precision, laid out for many products with it on the right."""

    def __init__(self, matrix: Floats | Singles) -> None:
        inner, self.width = matrix.shape
        padded = np.pad(matrix, ((0, 0), (0, -self.width % _TILE)))
        self._tiles = aligned((padded.shape[1] // _TILE, 2 * inner, WIDTH), np.float32)
        self._tiles[:] = padded.reshape(inner, -1, _TILE).swapaxes(0, 1).reshape(self._tiles.shape)

    def times(self, left: Floats | Singles) -> Singles:
        """Return ``left @ matrix``."""
        product = np.zeros((len(left), self.width))
        self.add_product(left, product)
        return product.astype(np.float32)

    def add_product(self, left: Floats | Singles, sums: Floats) -> None:
        """Add ``left @ matrix`` to the last columns of some C-ordered sums."""
        left = np.ascontiguousarray(left, np.float32)
        _add_product(left, self._tiles, sums, sums.shape[1] - self.width)


@kernel
def _add_product(left: Singles, tiles: Singles, sums: Floats, skipped: int) -> None:
    last, spare = len(left) - 1, np.empty(_TILE, np.float32)
    for place in range(len(tiles)):
        tile, first = tiles[place], skipped + place * _TILE
        for row in range(0, len(left), _ROWS):
            a, b = left[row], left[min(row + 1, last)]
            c, d = left[min(row + 2, last)], left[min(row + 3, last)]
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(0.0)
            for at in range(len(a)):
                low, high = load(tile, 2 * at), load(tile, 2 * at + 1)
                a0, a1 = a0 + low * a[at], a1 + high * a[at]
                b0, b1 = b0 + low * b[at], b1 + high * b[at]
                c0, c1 = c0 + low * c[at], c1 + high * c[at]
                d0, d1 = d0 + low * d[at], d1 + high * d[at]
            for offset, (low, high) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
                if row + offset > last:
                    break
                if first + _TILE <= sums.shape[1]:
                    add_to(sums[row + offset, first:], low)
                    add_to(sums[row + offset, first + WIDTH :], high)
                else:
                    store(spare, 0, low)
                    store(spare, WIDTH, high)
                    for column in range(sums.shape[1] - first):
                        sums[row + offset, first + column] += spare[column]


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
