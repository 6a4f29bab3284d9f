"""Scoring new cases with a scorecard's draws. It needs no PyMC."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ..core.cases import Reader
from ..core.kernels import kernel
from ..core.samples import keyed_rng
from .base import Scores
from .columns import Column, Values, flag_unfamiliar, read_columns, spelling
from .softmax import log_softmax, softmax
from .terms import Floats, Term, design_matrix

_WINDOW = 2**14  # rows encoded at a time
_TILE = 512  # draws at a time, so that their coefficients stay in the cache


class ScorecardScorer:
    """A scorecard's posterior, laid out for multiplying by sparse rows."""

    def __init__(
        self,
        columns: Sequence[Column],
        terms: Sequence[Term],
        unseen_scales: Sequence[float],
        posterior: xr.Dataset,
        seed: int,
    ) -> None:
        self.columns, self.terms, self.unseen_scales, self.seed = (
            columns,
            terms,
            unseen_scales,
            seed,
        )
        parts = [posterior["intercept"].transpose("state", "chain", "draw").values[None]]
        if terms:
            parts += [
                posterior["coefficient"].transpose("feature", "state", "chain", "draw").values
            ]
        stacked = np.concatenate(parts)
        self.coefficients = np.ascontiguousarray(stacked.reshape(*stacked.shape[:2], -1))

    def __call__(self, table: xr.Dataset) -> Scores:
        values, unfamiliar = self.read(table)
        logits = self._reader(
            self.terms, self.coefficients, dict(enumerate(values)), len(unfamiliar)
        )
        return Scores(
            lambda rows: softmax(logits(rows)), lambda rows: log_softmax(logits(rows)), unfamiliar
        )

    def read(self, table: xr.Dataset) -> tuple[list[Values], Any]:
        """Return the checked values of each column, and which rows are unfamiliar."""
        values = read_columns(self.columns, table)
        names = [column.name for column in self.columns]
        return values, flag_unfamiliar(names, values, table.sizes["obs"])

    def contribution(self, column: int, values: Values, training: Values) -> tuple[Reader, Floats]:
        """Read one column's part of the logits less its training mean, and return that mean."""
        terms = [term for term in self.terms if term.column == column]
        owners = np.repeat([t.column for t in self.terms], [t.shape.count for t in self.terms])
        own = self.coefficients[1:][owners == column]
        design = design_matrix(terms, {column: training.data}, len(training.data), intercept=False)
        average = np.tensordot(design.mean(axis=0), own, 1)
        coefficients = np.concatenate([-average[None], own])
        return self._reader(terms, coefficients, {column: values}, len(values.data)), average

    def _reader(
        self,
        terms: Sequence[Term],
        coefficients: Floats,
        values: dict[int, Values],
        count: int,
    ) -> Reader:
        """Read (case, state, draw) logits; those of the first state are 0."""
        design = _windowed(
            lambda rows: design_matrix(
                terms, {at: v.data[rows] for at, v in values.items()}, rows.stop - rows.start
            ),
            count,
        )
        doubtful = [column for column in values if values[column].unseen]

        def read(rows: slice) -> Floats:
            matrix, first = design(rows)
            states, draws = coefficients.shape[1] + 1, coefficients.shape[2]
            logits = np.empty((rows.stop - rows.start, states, draws))
            _multiply(matrix.indptr[first:], matrix.indices, matrix.data, coefficients, logits)
            for column in doubtful:
                which = values[column].unfamiliar(rows)
                for at in np.unique(which[which >= 0]):
                    logits[which == at, 1:] += self._prior_effect(column, values[column].unseen[at])
            return logits

        return read

    def _prior_effect(self, column: int, label: Any) -> Floats:
        """Draw an unseen value's effect: the same for every case that has it, in every call."""
        rng = keyed_rng(self.seed, self.columns[column].name, label is None, spelling(label))
        _, logits, draws = self.coefficients.shape
        effects = rng.normal(0, self.unseen_scales[column] / np.sqrt(2), (logits + 1, draws))
        return effects[1:] - effects[0]


def _windowed(
    encode: Callable[[slice], sparse.csr_array], count: int
) -> Callable[[slice], tuple[sparse.csr_array, int]]:
    """Encode rows in large windows: a block is too few to be quick, and all may be too many."""

    @lru_cache(maxsize=3)
    def window(start: int) -> sparse.csr_array:
        return encode(slice(start, min(start + _WINDOW, count)))

    def design(rows: slice) -> tuple[sparse.csr_array, int]:
        start = rows.start - rows.start % _WINDOW
        if rows.stop > start + _WINDOW:
            return encode(rows), 0
        return window(start), rows.start - start

    return design


@kernel(fastmath={"contract"})
def _multiply(
    starts: Any, columns: Any, weights: Floats, coefficients: Floats, logits: Floats
) -> None:
    """Multiply sparse rows by the draws. A row's result does not depend on the other rows."""
    draws = logits.shape[2]
    logits[:, 0] = 0.0
    for state in range(coefficients.shape[1]):
        for first in range(0, draws, _TILE):
            tile = slice(first, min(first + _TILE, draws))
            for case in range(len(logits)):
                total = logits[case, state + 1, tile]
                total[:] = 0.0
                last = starts[case + 1] - 1
                # Four entries at a time save three of four passes over the total.
                for at in range(starts[case], last + 1, 4):
                    a, wa = coefficients[columns[at], state, tile], weights[at]
                    b = coefficients[columns[min(at + 1, last)], state, tile]
                    c = coefficients[columns[min(at + 2, last)], state, tile]
                    d = coefficients[columns[min(at + 3, last)], state, tile]
                    wb = weights[at + 1] if at + 1 <= last else 0.0
                    wc = weights[at + 2] if at + 2 <= last else 0.0
                    wd = weights[at + 3] if at + 3 <= last else 0.0
                    for draw in range(len(total)):
                        total[draw] += wa * a[draw] + wb * b[draw] + wc * c[draw] + wd * d[draw]
