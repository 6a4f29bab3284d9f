"""The flexible model's logits for new cases: the scorecard's, plus the process's."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from ...core.aliases import Floats, Singles
from ...core.layouts import Reader
from ...core.samples import keyed_rng
from ...fit.columns import Column
from ...fit.terms import Term
from ...predictive import Unfamiliar
from ..scorecard.predictor import ScorecardPredictor
from .process import Process
from .products import RightFactor

_WINDOW = 2**12  # rows whose positions are computed at a time


class FlexiblePredictor(ScorecardPredictor):
    """A posterior whose last coefficients are those of the process's basis."""

    def __init__(
        self,
        columns: Sequence[Column],
        terms: Sequence[Term],
        unseen_scales: Sequence[float],
        process: Process,
        posterior: xr.Dataset,
        seed: int,
    ) -> None:
        self.additive_posterior = posterior.isel(feature=slice(-process.count))
        super().__init__(columns, terms, unseen_scales, self.additive_posterior, seed)
        own = posterior["coefficient"].isel(feature=slice(-process.count, None))
        values = own.transpose("feature", "state", "chain", "draw").values
        values = np.ascontiguousarray(values).reshape(process.count, *self.coefficients.shape[1:])
        self.process, self.means = process, values.mean(axis=-1)
        rest = _prior_draws(seed, *values.shape[1:])
        self._draws = RightFactor(np.r_[values, rest[None]].reshape(process.count + 1, -1))

    def logits(self, table: xr.Dataset) -> tuple[Reader, Unfamiliar]:
        additive, unfamiliar = super().logits(table)
        data = {
            at: self.columns[at].read(table[self.columns[at].name]).data
            for at in set(self.process.owners.tolist())
        }

        def place(rows: slice) -> Floats:
            return self.process.positions({at: values[rows] for at, values in data.items()})

        window = lru_cache(maxsize=3)(lambda start: place(slice(start, start + _WINDOW)))

        def read(rows: slice) -> Floats:
            start = rows.start - rows.start % _WINDOW
            if rows.stop > start + _WINDOW:
                cases = place(rows)
            else:
                cases = window(start)[rows.start - start : rows.stop - start]
            basis, logits = self.process.basis(cases), additive(rows)
            self.add_interactions(logits, basis, self.process.residual_sd(basis))
            return logits

        return read, unfamiliar

    def add_interactions(self, logits: Floats, basis: Singles, residual_sd: Floats) -> None:
        """Add the process's part to (case, state, draw) logits."""
        left = np.concatenate([basis, residual_sd[:, None]], axis=1, dtype=np.float32)
        self._draws.add_product(left, logits.reshape(len(left), math.prod(logits.shape[1:])))


def _prior_draws(seed: int, logits: int, draws: int) -> Floats:
    """Draw the coefficient of `Process.residual_sd`: the same for every case, with a mean of 0."""
    effects = keyed_rng(seed, "interactions").normal(0, 0.5**0.5, (logits + 1, draws))
    effects -= effects.mean(axis=1, keepdims=True)
    return effects[1:] - effects[0]
