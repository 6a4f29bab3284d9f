"""The linear predictor of new cases: a sum of terms, in every draw. It needs no PyMC."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from ..core.aliases import Floats
from ..core.labels import spelling
from ..core.layouts import Reader
from ..core.samples import keyed_rng
from ..kernels.compiling import kernel
from ..kernels.simd import DOUBLE_WIDTH, aligned, load, store
from ..predictive import Unfamiliar
from .columns import Column, Values, flag_unfamiliar, read_columns
from .terms import Curve, Term, design_matrix

_WINDOW = 2**12  # rows encoded at a time


class LinearPredictor:
    """The posterior of some terms' coefficients, laid out for multiplying by sparse rows."""

    def __init__(
        self,
        columns: Sequence[Column],
        terms: Sequence[Term],
        unseen_scales: Sequence[float],
        posterior: xr.Dataset,
        seed: int,
    ) -> None:
        self.columns, self.terms = columns, terms
        self.unseen_scales, self.seed = unseen_scales, seed
        parts = [posterior["intercept"].transpose("state", "chain", "draw").values[None]]
        if terms:
            draws = posterior["coefficient"].transpose("feature", "state", "chain", "draw")
            parts.append(draws.values)
        stacked = np.concatenate(parts)
        self.coefficients = np.ascontiguousarray(stacked.reshape(*stacked.shape[:2], -1))
        self._tiles = _tiled(self.coefficients)

    def logits(self, table: xr.Dataset) -> tuple[Reader, Unfamiliar]:
        """Return a reader of (case, state, draw) logits, and which rows are unfamiliar."""
        values, unfamiliar = self.read(table)
        design = _windowed(
            lambda rows: design_matrix(
                self.terms, [column.data[rows] for column in values], rows.stop - rows.start
            ),
            len(unfamiliar.cases),
        )
        with_unseen = {at: column for at, column in enumerate(values) if column.unseen}
        drifts = [self.drift(at, v.excess) for at, v in enumerate(values) if v.excess is not None]
        _, others, draws = self.coefficients.shape

        def read(rows: slice) -> Floats:
            matrix, first = design(rows)
            logits = np.empty((rows.stop - rows.start, others + 1, draws))
            _multiply(matrix.indptr[first:], matrix.indices, matrix.data, self._tiles, logits)
            for at, column in with_unseen.items():
                which = column.unfamiliar(rows)
                for new in np.unique(which[which >= 0]):
                    logits[which == new, 1:] += self.prior_effect(at, column.unseen[new])
            for weights, effects in drifts:
                for case, side in zip(*weights[rows].nonzero(), strict=True):
                    logits[case, 1:] += weights[rows.start + case, side] * effects[side]
            return logits

        return read, unfamiliar

    def read(self, table: xr.Dataset) -> tuple[list[Values], Unfamiliar]:
        """Return the checked values of each column, and which rows are unfamiliar."""
        values = read_columns(self.columns, table)
        names = [column.name for column in self.columns]
        return values, flag_unfamiliar(names, values, table.sizes["obs"])

    def prior_effect(self, column: int, label: Hashable) -> Floats:
        """Draw an unseen value's effect: the same for every case that has it, in every call."""
        rng = keyed_rng(self.seed, self.columns[column].name, label is None, spelling(label))
        _, logits, draws = self.coefficients.shape
        effects = rng.normal(0, self.unseen_scales[column] / np.sqrt(2), (logits + 1, draws))
        return effects[1:] - effects[0]

    def drift(self, column: int, excess: Floats) -> tuple[Floats, Floats]:
        """Return how a column's effect may depart from its terms beyond the training range.

        The result is (case, side) weights and (side, state, draw) effects of mean 0, to multiply.
        A departure starts smoothly and then grows with the distance. For a line it starts only a
        margin out, since the uncertainty of the slope already grows. For a monotone column it
        starts there too, keeps to the declared direction, and is bounded.
        """
        terms = [term for term in self.terms if term.column == column]
        curved = any(isinstance(term.shape, Curve) for term in terms)
        rises = self.columns[column].rises
        start = 0 if curved and rises is None else 1  # in margins beyond the range
        sides = np.maximum(excess[:, None] * [-1, 1] - start, 0)
        effects = np.stack([self._departure(column, terms, side, curved) for side in (0, 1)])
        if rises is not None:
            logits = np.eye(effects.shape[1] + 1)[rises, :, None]
            upward = abs(effects[:, :1]) * (logits[1:] - logits[0])
            return sides / (1 + sides), upward * np.array([-1, 1])[:, None, None]
        return sides * (sides / (1 + sides)), effects - effects.mean(axis=-1, keepdims=True)

    def coefficients_of(self, column: int) -> Floats:
        """Return those of a column's terms, over (coefficient, state, draw)."""
        owners = np.repeat([t.column for t in self.terms], [t.shape.count for t in self.terms])
        return self.coefficients[1:][owners == column]

    def _departure(self, column: int, terms: list[Term], side: int, curved: bool) -> Floats:
        """Draw the departure for each margin by which a value passes one end of the range."""
        name, extent = self.columns[column].name, self.columns[column].extent
        if extent is None or not terms:
            return np.zeros(self.coefficients.shape[1:])
        end = (extent.low, extent.high)[side]
        points = np.array([extent.centre, end, end + (2 * side - 1) * extent.margins[side]])
        design = design_matrix(terms, {column: points}, 3, intercept=False).toarray()
        rise, trend = np.tensordot(np.diff(design, axis=0), self.coefficients_of(column), 1)
        if curved:
            # A curve is flat beyond its knots. It might have gone on as it came, or turned back.
            scale = self.unseen_scales[column]
            spread = np.hypot(scale, np.sqrt(np.mean(rise**2)))
            return self.prior_effect(column, ("beyond", side)) / scale * spread / 2
        # A line goes on, at a fraction or a multiple of its slope that never reverses it.
        factor = keyed_rng(self.seed, name, "beyond", side).gamma(2, 1 / 2, trend.shape[-1])
        return trend * (factor - 1)


def _windowed(
    encode: Callable[[slice], sparse.csr_array], count: int
) -> Callable[[slice], tuple[sparse.csr_array, int]]:
    """Encode rows in large windows: a block is too small to be fast, and all rows may not fit."""

    @lru_cache(maxsize=3)
    def window(start: int) -> sparse.csr_array:
        return encode(slice(start, min(start + _WINDOW, count)))

    def design(rows: slice) -> tuple[sparse.csr_array, int]:
        start = rows.start - rows.start % _WINDOW
        if rows.stop > start + _WINDOW:
            return encode(rows), 0
        return window(start), rows.start - start

    return design


def _tiled(coefficients: Floats) -> Floats:
    """Lay (coefficient, state, draw) out as (state, tile, coefficient, draw in the tile)."""
    count, states, draws = coefficients.shape
    tiles = aligned((states, -(-draws // DOUBLE_WIDTH), count, DOUBLE_WIDTH), float)
    padded = np.pad(coefficients, ((0, 0), (0, 0), (0, -draws % DOUBLE_WIDTH)))
    tiles[:] = padded.reshape(count, states, -1, DOUBLE_WIDTH).transpose(1, 2, 0, 3)
    return tiles


@kernel
def _multiply(
    starts: NDArray[np.int32],
    columns: NDArray[np.int32],
    weights: Floats,
    tiles: Floats,
    logits: Floats,
) -> None:
    """Multiply sparse rows, which start with the intercept, by the draws.

    A tile of draws stays in the L1 cache for all rows. No row's result depends on the others.
    """
    cases, states, draws = logits.shape
    flat, last = logits.ravel(), np.empty(DOUBLE_WIDTH)
    logits[:, 0] = 0.0
    for state in range(1, states):
        for first in range(0, draws, DOUBLE_WIDTH):
            tile = tiles[state - 1, first // DOUBLE_WIDTH]
            for case in range(cases):
                total = load(tile, 0)
                for at in range(np.uint64(starts[case] + 1), np.uint64(starts[case + 1])):
                    total = total + load(tile, columns[at]) * weights[at]
                if first + DOUBLE_WIDTH <= draws:
                    store(flat, (case * states + state) * draws + first, total)
                else:
                    store(last, 0, total)
                    for offset in range(draws - first):
                        logits[case, state, first + offset] = last[offset]
