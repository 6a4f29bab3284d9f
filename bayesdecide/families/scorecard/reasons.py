"""Each feature's contribution to a case: the reasons for a decision."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ...core.aliases import Floats
from ...core.blocks import BLOCK_VALUES, row_blocks, run_blocks
from ...core.labels import label_array
from ...fit.columns import Values
from ...fit.linear import LinearPredictor
from ...fit.terms import design_matrix
from ...fit.training import Training
from ...kernels.intervals import CI_BOUND, Interval


class Reasons:
    """A scorecard's posterior, with each column's design averaged over the training cases."""

    def __init__(self, predictor: LinearPredictor, training: Training) -> None:
        self.predictor, self.states = predictor, training.states or []
        means = (
            self._design(at, column.read(training.in_population(column.name))).mean(axis=0)
            for at, column in enumerate(predictor.columns)
        )
        self.averages = [np.asarray(x) for x in training.summary("design_means", lambda: [*means])]

    def of(self, table: xr.Dataset, interval: Interval) -> xr.Dataset:
        """Summarise each column's part of the log odds, for `Fit.explain`."""
        values, unfamiliar = self.predictor.read(table)
        unfamiliar.announce()
        summary = np.empty((table.sizes["obs"], len(values), len(self.states), 3))
        baseline = self.predictor.coefficients[0].copy()
        for at, column in enumerate(values):
            own = self.predictor.coefficients_of(at)
            baseline += np.tensordot(self.averages[at], own, 1)
            # Cases that share a value share its contribution.
            keys = (
                column.data if column.wild is None else np.where(column.wild, np.inf, column.data)
            )
            places, distinct = pd.factorize(keys, use_na_sentinel=False)
            examples = np.empty(len(distinct), np.intp)
            examples[places] = np.arange(len(places))
            summary[:, at] = self._column(at, column.take(examples), own, interval)[places]
        dims = ("obs", "feature", "state")
        return xr.Dataset(
            {
                "contribution": (dims, summary[..., 0]),
                "contribution_ci": ((*dims, "ci_bound"), summary[..., 1:]),
                "baseline": ("state", against_rest(baseline[None])[0].mean(axis=-1)),
            },
            coords={
                "obs": table["obs"],
                "feature": label_array(column.name for column in self.predictor.columns),
                "state": label_array(self.states),
                "ci_bound": CI_BOUND,
            },
            attrs=interval.attrs,
        )

    def _design(self, at: int, values: Values) -> sparse.csr_array:
        terms = [term for term in self.predictor.terms if term.column == at]
        return design_matrix(terms, {at: values.data}, len(values.data), intercept=False)

    def _column(self, at: int, values: Values, own: Floats, interval: Interval) -> Floats:
        """Return each value's mean and bounds, over (value, state, 3)."""
        design, average = self._design(at, values), self.averages[at]
        if values.excess is not None and len(own) == 1 and not values.excess.all():
            # The values within the range keep the short cut below.
            summary, outside = (
                self._column(at, replace(values, excess=None), own, interval),
                values.excess != 0,
            )
            summary[outside] = self._column(at, values.take(outside), own, interval)
            return summary
        if len(own) == 1 and not values.unseen and values.excess is None:
            # One coefficient's interval need only be scaled.
            odds = against_rest(own)
            unit = np.concatenate([odds.mean(axis=-1, keepdims=True), interval.bounds(odds)], -1)
            return _scaled(unit, (design.toarray() - average)[..., None])
        new = [self.predictor.prior_effect(at, label) for label in values.unseen]
        effects = np.stack([-np.tensordot(average, own, 1), *own, *new])
        # The row of 0 is for the familiar values, whose position is -1.
        unseen = sparse.eye_array(len(new) + 1, len(new), format="csr")[values.unfamiliar()]
        design = sparse.hstack([np.ones((design.shape[0], 1)), design, unseen], "csr")
        if values.excess is not None:
            weights, drifts = self.predictor.drift(at, values.excess)
            design, effects = sparse.hstack([design, weights], "csr"), np.r_[effects, drifts]
        if len(self.states) > 2:
            return _summarise(design, against_rest(effects), interval)
        second = _summarise(design, effects, interval)
        return np.concatenate([_scaled(second, -1.0), second], axis=1)


def _summarise(design: sparse.csr_array, odds: Floats, interval: Interval) -> Floats:
    """Return the mean and bounds of a design times (coefficient, state, draw) log odds."""
    flat, summary = odds.reshape(len(odds), -1), np.empty((design.shape[0], odds.shape[1], 3))
    summary[..., 0] = design @ odds.mean(axis=-1)

    def bound(rows: slice) -> None:
        draws = (design[rows] @ flat).reshape(-1, *odds.shape[1:])
        summary[rows, :, 1:] = interval.bounds(draws, overwrite=True)

    run_blocks(bound, row_blocks(len(summary), BLOCK_VALUES // flat.shape[1]))
    return summary


def _scaled(summary: Floats, factor: Floats | float) -> Floats:
    """Multiply means and bounds. A negative factor swaps the bounds."""
    scaled = summary * factor
    scaled[..., 1:].sort(axis=-1)
    return scaled


def against_rest(logits: Floats) -> Floats:
    """Turn logits against the first state, on axis 1, into each state's against the others."""
    logits = np.pad(logits, ((0, 0), (1, 0), (0, 0)))
    return logits - (logits.sum(axis=1, keepdims=True) - logits) / (logits.shape[1] - 1)
