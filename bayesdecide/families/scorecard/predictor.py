"""A scorecard's probabilities: the softmax of its logits."""

import xarray as xr

from ...fit.linear import LinearPredictor
from ...fit.training import Training
from ...kernels.softmax import log_softmax, softmax
from ...predictive import StatePredictive
from .effects import MeanEffects


class ScorecardPredictor(LinearPredictor):
    """A scorecard's posterior, ready for any number of tables."""

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> StatePredictive:
        logits, unfamiliar = self.logits(table)
        return StatePredictive(
            layout=layout,
            probabilities=lambda rows: softmax(logits(rows)),
            exact_logs=lambda rows: log_softmax(logits(rows)),
            logits=logits,
            unfamiliar=unfamiliar,
        )

    def effects(self, training: Training) -> MeanEffects:
        """Return each feature's own effect, for `Family.effects`."""
        return MeanEffects(self, training)
