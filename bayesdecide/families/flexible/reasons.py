"""Each feature's contribution to a case, and the average effect of one feature or of two.

A case's interactions are shared among its features by integrated gradients (Sundararajan, Taly and
Yan, 2017), along the line from the mean position to its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ...core.aliases import Floats, Singles
from ...core.blocks import BLOCK_VALUES, map_blocks, row_blocks, run_blocks
from ...fit.columns import read_columns
from ...fit.linear import LinearPredictor
from ...fit.training import Training
from ...kernels.intervals import Interval
from ..scorecard.reasons import Reasons, against_rest
from .kernel import correlation_and_slope
from .predictor import FlexiblePredictor
from .process import Process

_NODES = 8  # of Gauss-Legendre quadrature along the line
_PAIRINGS = 16  # of each background point with others, for the mean of a partial dependence
_MOST_AVERAGED = 2000  # cases of the population

# From positions to each group's basis functions and residual_sd.
type Parts = Callable[[Floats], Iterator[tuple[Singles, Floats]]]


class FlexibleReasons:
    """The scorecard's reasons, with a share of the interactions for each feature that has any."""

    def __init__(self, predictor: FlexiblePredictor, training: Training) -> None:
        self.predictor, self.process = predictor, predictor.process
        self.additive = Reasons(predictor, training)
        self.involved = np.unique(self.process.owners).tolist()
        means = training.summary("interaction_means", lambda: self._mean_shares(training))
        self.averages = np.asarray(means, np.float32)

    def of(self, table: xr.Dataset, interval: Interval) -> xr.Dataset:
        """Summarise each column's part of the log odds, for `Fit.explain`."""

        def parts(cases: Floats) -> Iterator[tuple[Singles, Floats]]:
            residual_sd = self.process.residual_sd(self.process.basis(cases))
            squares = self.process.averaged(np.square, cases)
            lengths = squares.sum(axis=1).clip(1e-300)
            shares = zip(self.involved, _shares(self.process, cases), self.averages, strict=True)
            for at, share, average in shares:
                own = squares[:, self.process.owners == at].sum(axis=1)
                yield share - average, residual_sd * own / lengths

        result = self._with_parts(table, parts, interval)
        centre = self.process.basis(np.zeros((1, len(self.process.inputs))))[0]
        mean = (centre + self.averages.sum(axis=0, dtype=float)) @ self.predictor.means
        return result.assign(
            baseline=result["baseline"] + against_rest(mean[None, :, None]).ravel()
        )

    def main_effects(self, table: xr.Dataset, interval: Interval) -> xr.Dataset:
        """Like `of`, but a contribution is averaged over the other features: partial dependence."""
        parts = self._dependence([[at] for at in self.involved])
        return self._with_parts(table, parts, interval).drop_vars("baseline")

    def joint_effect(self, table: xr.Dataset, columns: list[int], interval: Interval) -> Floats:
        """Return some columns' partial dependence, over (case, state, mean and bounds)."""
        return self._summaries(table, [columns], self._dependence([columns]), interval)[:, 0]

    def _with_parts(self, table: xr.Dataset, parts: Parts, interval: Interval) -> xr.Dataset:
        result = self.additive.of(table, interval)
        summaries = self._summaries(table, [[at] for at in self.involved], parts, interval)
        result["contribution"].values[:, self.involved] = summaries[..., 0]
        result["contribution_ci"].values[:, self.involved] = summaries[..., 1:]
        return result

    def _summaries(
        self, table: xr.Dataset, groups: Sequence[list[int]], parts: Parts, interval: Interval
    ) -> Floats:
        """Add each group's additive effect to its part of the process, draw by draw."""
        _, logits, draws = self.predictor.coefficients.shape
        readers = [self._additive(tuple(group)).logits(table)[0] for group in groups]
        cases = self._positions(table)
        summaries = np.empty((len(cases), len(groups), logits + 1, 3))

        def fill(rows: slice) -> None:
            for at, (read, part) in enumerate(zip(readers, parts(cases[rows]), strict=True)):
                block = read(rows)
                self.predictor.add_interactions(block, *part)
                odds = against_rest(block[:, 1:])
                summaries[rows, at, :, 0] = odds.mean(axis=-1)
                summaries[rows, at, :, 1:] = interval.bounds(odds, overwrite=True)

        run_blocks(fill, row_blocks(len(cases), BLOCK_VALUES // ((logits + 1) * draws)))
        return summaries

    def _additive(self, columns: tuple[int, ...]) -> LinearPredictor:
        """Return the scorecard of some columns alone, against their training average."""
        whole, posterior = self.predictor, self.predictor.additive_posterior
        owners = np.repeat([t.column for t in whole.terms], [t.shape.count for t in whole.terms])
        posterior = posterior.isel(feature=np.isin(owners, columns))
        averages = np.concatenate([self.additive.averages[at] for at in sorted(columns)])
        centre = xr.dot(posterior["coefficient"], xr.DataArray(averages, dims="feature"))
        terms = [
            replace(term, column=columns.index(term.column))
            for term in whole.terms
            if term.column in columns
        ]
        own, scales = [whole.columns[x] for x in columns], [whole.unseen_scales[x] for x in columns]
        return LinearPredictor(own, terms, scales, posterior.assign(intercept=-centre), whole.seed)

    def _dependence(self, groups: Sequence[list[int]]) -> Parts:
        each = [_dependence(self.process, group) for group in groups]
        return lambda cases: ((basis(cases), np.zeros(len(cases))) for basis in each)

    def _positions(self, table: xr.Dataset) -> Floats:
        return self.process.positions([x.data for x in read_columns(self.predictor.columns, table)])

    def _mean_shares(self, training: Training) -> Floats:
        cases = self._positions(training.population_sample(_MOST_AVERAGED))

        def sums(some: slice) -> Floats:
            return np.array(
                [x.sum(axis=0, dtype=float) for x in _shares(self.process, cases[some])]
            )

        return np.sum(list(map_blocks(sums, row_blocks(len(cases), 64))), axis=0) / len(cases)


def _shares(process: Process, cases: Floats) -> Singles:
    """Split the change in each basis function, from the mean position to a case's, by column."""
    shares = process.averaged(partial(_integrated_gradients, process), cases).swapaxes(0, 1)
    # No error of single precision remains in the sum.
    centre = process.basis(np.zeros((1, cases.shape[1])))
    shares[0] += process.basis(cases) - centre - shares.sum(axis=0, dtype=float)
    return shares


def _integrated_gradients(process: Process, cases: Floats) -> Singles:
    """Return the integrated gradients, over (case, column, basis function)."""
    points = process.points.astype(float)
    start, lengths = np.sum(points**2, axis=1), np.sum(cases**2, axis=1, keepdims=True)
    end = process.squares(cases)
    along = (start + lengths - end) / 2  # the inner product of each case and point
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    by_point = np.zeros_like(end)
    for t, weight in zip((nodes + 1) / 2, weights, strict=True):
        squares = np.maximum(start - 2 * t * along + t**2 * lengths, 0)
        by_point += weight * correlation_and_slope(squares, process.rounding)[1]
    # The other integral is taken from the total, so that no error of quadrature remains in the sum.
    change = process.correlation(end) - process.correlation(start[None].copy())
    by_length = (change + by_point * along) / lengths.clip(1e-12)
    shares = []
    for column in np.unique(process.owners):
        own = process.owners == column
        length = np.sum(cases[:, own] ** 2, axis=1, keepdims=True)
        shares.append(
            process.project(by_length * length - by_point * (cases[:, own] @ points[:, own].T))
        )
    return np.stack(shares, axis=1)


def _dependence(process: Process, columns: list[int]) -> Callable[[Floats], Singles]:
    """Return the basis when only some columns are the case's own, less its usual value."""
    own, background = np.isin(process.owners, columns), process.background.astype(float)
    rest, usual = process.squares(background, ~own), process.squares(background, own)
    pairings = (np.roll(usual, shift, axis=0) + rest for shift in range(1, _PAIRINGS + 1))
    centre = np.mean([process.correlation(squares).mean(axis=0) for squares in pairings], axis=0)

    def basis(cases: Floats) -> Singles:
        distinct, places = np.unique(cases * own, axis=0, return_inverse=True)
        each = [process.correlation(x + rest).mean(axis=0) for x in process.squares(distinct, own)]
        return process.project(np.array(each) - centre)[places]

    return partial(process.averaged, basis)
