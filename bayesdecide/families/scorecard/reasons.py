"""Each feature's contribution to a case: the reasons for a decision."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ...core.aliases import Floats, Indexes
from ...core.blocks import BLOCK_VALUES, row_blocks, run_blocks
from ...core.labels import label_array
from ...fit.columns import Values
from ...fit.linear import LinearPredictor
from ...fit.terms import Term, design_matrix
from ...fit.training import Training
from ...kernels.compiling import kernel
from ...kernels.intervals import CI_BOUND, Interval

_BLOCK_ROWS = 2**15  # a block's few arrays stay in the cache


class Reasons:
    """A scorecard's posterior, with each column's design averaged over the training cases."""

    def __init__(self, predictor: LinearPredictor, training: Training) -> None:
        self.predictor, self.states = predictor, training.states or []
        means = (
            self._design(at, column.read(training.in_population(column.name))).mean(axis=0)
            for at, column in enumerate(predictor.columns)
        )
        self.averages = [
            np.asarray(x) for x in training.summary("design_means", lambda: list(means))
        ]

    def of(self, table: xr.Dataset, interval: Interval) -> xr.Dataset:
        """Summarise each column's part of the log odds, for `Fit.explain`."""
        values, unfamiliar = self.predictor.read(table)
        unfamiliar.announce()
        # With the cases on the last axis, every write below is contiguous.
        summary = np.empty((len(values), len(self.states), 3, table.sizes["obs"]))
        baseline = self.predictor.coefficients[0].copy()
        for at, column in enumerate(values):
            own = self.predictor.coefficients_of(at)
            baseline += np.tensordot(self.averages[at], own, 1)
            if len(own) != 1:
                self._by_value(at, column, own, interval, summary[at])
                continue
            self._by_scaling(at, column, own, interval, summary[at])
            if len(rows := _with_prior_effects(column)):
                wider = np.empty((*summary.shape[1:3], len(rows)))
                self._by_value(at, column.take(rows), own, interval, wider)
                summary[at][..., rows] = wider
        by_case, dims = np.moveaxis(summary, -1, 0), ("obs", "feature", "state")
        return xr.Dataset(
            {
                "contribution": (dims, by_case[..., 0]),
                "contribution_ci": ((*dims, "ci_bound"), by_case[..., 1:]),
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

    def _terms(self, at: int) -> list[Term]:
        return [term for term in self.predictor.terms if term.column == at]

    def _design(self, at: int, values: Values) -> sparse.csr_array:
        return design_matrix(self._terms(at), {at: values.data}, len(values.data), intercept=False)

    def _by_scaling(
        self, at: int, values: Values, own: Floats, interval: Interval, summary: Floats
    ) -> None:
        """Write the (state, 3, case) means and bounds of a lone coefficient, by scaling its own."""
        (term,), odds = self._terms(at), against_rest(own)[0]
        means, bounds = odds.mean(axis=-1), interval.bounds(odds)

        def fill(rows: slice) -> None:
            ((_, weights),) = term.shape.entries(values.data[rows])
            _scale(weights - self.averages[at], means, bounds, summary, rows.start)

        run_blocks(fill, row_blocks(len(values.data), _BLOCK_ROWS))

    def _by_value(
        self, at: int, values: Values, own: Floats, interval: Interval, summary: Floats
    ) -> None:
        """Write the (state, 3, case) means and bounds from the draws, once for each value."""
        keys = values.data if values.wild is None else np.where(values.wild, np.inf, values.data)
        places, distinct = pd.factorize(keys, use_na_sentinel=False)
        examples = np.empty(len(distinct), np.intp)
        examples[places] = np.arange(len(places))
        each = np.moveaxis(self._from_draws(at, values.take(examples), own, interval), 0, -1)
        each.take(places, axis=-1, out=summary, mode="clip")  # the default mode makes a copy

    def _from_draws(self, at: int, values: Values, own: Floats, interval: Interval) -> Floats:
        """Return each value's mean and bounds, over (value, state, 3)."""
        design, average = self._design(at, values), self.averages[at]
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
        first = -second[..., [0, 2, 1]]  # a change of sign swaps the bounds
        return np.concatenate([first, second], axis=1)


@kernel
def _scale(factors: Floats, means: Floats, bounds: Floats, summary: Floats, start: int) -> None:
    """Write multiples of each state's mean and bounds, from the case `start` on."""
    rows = slice(start, start + len(factors))
    for state, mean in enumerate(means):
        low, high = bounds[state]
        scaled, lower, upper = (
            summary[state, 0][rows],
            summary[state, 1][rows],
            summary[state, 2][rows],
        )
        for case in range(len(factors)):
            factor = factors[case]
            scaled[case] = factor * mean
            lower[case] = factor * (high if factor < 0 else low)
            upper[case] = factor * (low if factor < 0 else high)


def _with_prior_effects(values: Values) -> Indexes:
    """Return the rows where a line is less certain: at an unseen value, or far beyond its range."""
    marked = np.zeros(len(values.data), bool) if values.excess is None else abs(values.excess) > 1
    if values.unseen:
        marked |= values.unfamiliar() >= 0
    return np.flatnonzero(marked)


def _summarise(design: sparse.csr_array, odds: Floats, interval: Interval) -> Floats:
    """Return the mean and bounds of a design times (coefficient, state, draw) log odds."""
    flat, summary = odds.reshape(len(odds), -1), np.empty((design.shape[0], odds.shape[1], 3))
    summary[..., 0] = design @ odds.mean(axis=-1)

    def bound(rows: slice) -> None:
        draws = (design[rows] @ flat).reshape(-1, *odds.shape[1:])
        summary[rows, :, 1:] = interval.bounds(draws, overwrite=True)

    run_blocks(bound, row_blocks(len(summary), BLOCK_VALUES // flat.shape[1]))
    return summary


def against_rest(logits: Floats) -> Floats:
    """Turn logits against the first state, on axis 1, into each state's against the others."""
    logits = np.pad(logits, ((0, 0), (1, 0), (0, 0)))
    return logits - (logits.sum(axis=1, keepdims=True) - logits) / (logits.shape[1] - 1)
