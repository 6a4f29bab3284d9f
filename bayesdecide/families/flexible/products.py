"""Matrix products with the basis, in single precision.

Unlike with BLAS, no row's result depends on the other rows.
"""

import numpy as np

from ...core.aliases import Floats, Singles
from ...kernels.compiling import kernel
from ...kernels.simd import WIDTH, add_to, aligned, filled, load, store
from ...kernels.words import prefetch

# With 14 sums in registers no multiply-add waits for a load. A usual block has 7 x 7 cases.
_ROWS, _TILE = 7, 2 * WIDTH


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
    last, inner, spare = len(left) - 1, left.shape[1], np.empty(_TILE, np.float32)
    flat = tiles.ravel()
    for place in range(len(tiles)):
        tile, first = tiles[place], skipped + place * _TILE
        upcoming = min(place + 1, len(tiles) - 1) * tile.size
        for row in range(0, len(left), _ROWS):
            a, b = left[row], left[min(row + 1, last)]
            c, d = left[min(row + 2, last)], left[min(row + 3, last)]
            e, f = left[min(row + 4, last)], left[min(row + 5, last)]
            g = left[min(row + 6, last)]
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = filled(0.0)
            e0 = e1 = f0 = f1 = g0 = g1 = filled(0.0)
            ahead = upcoming + (inner * WIDTH if row else 0)  # a half in each of the first passes
            for at in range(inner):
                prefetch(flat, ahead + WIDTH * at)
                low, high = load(tile, 2 * at), load(tile, 2 * at + 1)
                a0, a1 = a0 + low * a[at], a1 + high * a[at]
                b0, b1 = b0 + low * b[at], b1 + high * b[at]
                c0, c1 = c0 + low * c[at], c1 + high * c[at]
                d0, d1 = d0 + low * d[at], d1 + high * d[at]
                e0, e1 = e0 + low * e[at], e1 + high * e[at]
                f0, f1 = f0 + low * f[at], f1 + high * f[at]
                g0, g1 = g0 + low * g[at], g1 + high * g[at]
            found = (a0, a1), (b0, b1), (c0, c1), (d0, d1), (e0, e1), (f0, f1), (g0, g1)
            for offset, (low, high) in enumerate(found):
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
