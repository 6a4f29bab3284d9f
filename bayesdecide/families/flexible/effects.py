"""Reasons under interactions, where a feature's best value depends on the case's other values."""

from typing import Any

import numpy as np
import xarray as xr

from ...core.aliases import Floats, Indexes
from ...core.blocks import BLOCK_VALUES, map_blocks, row_blocks
from ...fit.columns import read_columns
from ...fit.family import Effects
from ...fit.points import LogOdds
from ...fit.terms import Curve, Spikes
from ...fit.training import Training
from ..scorecard.effects import BEST_SHARE, MeanEffects
from ..scorecard.reasons import against_rest
from .inputs import positions
from .predictor import FlexiblePredictor

_MOST_TRIED = 12  # values of a feature


class FlexibleEffects(Effects):
    """A reason is what the log odds would lose if one feature alone took its best value."""

    def __init__(self, predictor: FlexiblePredictor, training: Training) -> None:
        self.predictor, self.training = predictor, training

    def remember(self) -> None:
        MeanEffects(self.predictor, self.training).remember()

    def log_odds(self) -> LogOdds:
        raise ValueError(
            "Points need log odds that are a sum of one effect for each feature, and this fit has "
            "interactions. Fit with model='additive', and give any interaction that matters a "
            "column of its own."
        )

    def reasons(self, table: xr.Dataset, state: int, top: int) -> xr.Dataset:
        return _ConditionalEffects(self.predictor, self.training, table, state).reasons(
            table, state, top
        )


class _ConditionalEffects(MeanEffects):
    """The scorecard's effects, in which each case of a table has its own best for a state."""

    def __init__(
        self, predictor: FlexiblePredictor, training: Training, table: xr.Dataset, state: int
    ) -> None:
        super().__init__(predictor, training)
        self.process, self.state = predictor.process, state
        self.data = [values.data for values in read_columns(self.columns, table)]
        odds = against_rest(predictor.means[..., None])[:, state, 0]
        self.by_point = self.process.projection @ odds

    def _best(self) -> list[Any]:
        best: list[Any] = list(super()._best())
        for at in set(self.process.owners.tolist()):
            best[at] = {self.state: self._least(at)}
        return best

    def _least(self, at: int) -> Floats:
        """Return each case's least effect of a column, net of what it does to the interactions."""
        process, own = self.process, self.process.owners == at
        effects, places = self._tried(at)
        tried = np.zeros((len(places), len(own)))
        tried[:, own] = places
        squares = process.squares(tried, own)

        def changes(cases: Floats) -> Floats:
            rest = process.squares(cases, ~own)
            now = self._odds(rest + process.squares(cases, own))
            return np.stack([self._odds(rest + x) - now for x in squares], axis=1)

        def least(rows: slice) -> Floats:
            cases = process.positions([values[rows] for values in self.data])
            return np.min(effects + process.averaged(changes, cases), axis=1)

        blocks = row_blocks(len(self.data[at]), BLOCK_VALUES // 4 // len(process.points))
        return np.concatenate([np.zeros(0), *map_blocks(least, blocks)])

    def _odds(self, squares: Floats) -> Floats:
        return np.einsum("ij,j->i", self.process.correlation(squares), self.by_point)

    def _tried(self, at: int) -> tuple[Floats, Floats]:
        """Return the effects and positions of the values to try for a column.

        The first is the best on its own, and each next is the farthest from those before it.
        """
        values = self._known(at)
        effects = self._effect(at, values)[:, self.state]
        order = np.argsort(effects, kind="stable")
        inputs = [each for each in self.process.inputs if each.column == at]
        effects, places = effects[order], positions(inputs, {at: values[order]})
        chosen, distances = [0], np.sum((places - places[0]) ** 2, axis=1)
        while len(chosen) < _MOST_TRIED and distances.any():
            chosen.append(int(distances.argmax()))
            distances = np.minimum(distances, np.sum((places - places[chosen[-1]]) ** 2, axis=1))
        return effects[chosen], places[chosen]

    def _known(self, at: int) -> Indexes | Floats:
        """Return a column's levels, or its knots, spikes and median within the usual range."""
        column = self.columns[at]
        if column.levels is not None:
            return np.flatnonzero([level is not None for level in column.levels])
        knots = [x for shape in self._shapes(at, Curve) for x in shape.knots]
        values = np.array(knots + [x for shape in self._shapes(at, Spikes) for x in shape.values])
        if column.extent is None:
            return values
        values = np.append(values[~np.isin(values, column.extent.outliers)], column.extent.centre)
        return values.clip(
            *self.training.margins()[column.name].quantile([BEST_SHARE, 1 - BEST_SHARE])
        )
