"""A scorecard's likelihood with a dense basis beside its sparse design.

The basis is held once for all states and in single precision: a sixth or less of what it would
take as part of the design.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from ...core.aliases import Floats
from ...core.blocks import map_blocks, row_blocks
from ...core.partitions import PART_ROWS, Partitions, is_chunked, kept, no_rows
from ...fit.columns import read_columns
from ...fit.training import Training
from ...inference.design import Design, gram
from ...inference.likelihood import Cases, Likelihood
from ..scorecard.family import Scorecard
from ..scorecard.likelihood import scorecard_likelihood
from .process import Process
from .products import Singles, times_narrow, transposed_times_narrow

_BLOCK = 2**12


def flexible_likelihood(training: Training, card: Scorecard, process: Process) -> Likelihood:
    """Return what the PyMC model's graph would give, with its parameters in the same order."""
    table = training.table
    of_part = partial(_of_part, replace(training, table=no_rows(table)), card, process)
    if is_chunked(table):
        return Likelihood(kept(Partitions(table, rows=PART_ROWS, regular=True).map(of_part)))
    runs = row_blocks(table.sizes["obs"], PART_ROWS)
    return Likelihood([of_part(table.isel(obs=rows)) for rows in runs])


def _of_part(training: Training, card: Scorecard, process: Process, table: xr.Dataset) -> Cases:
    (cases,) = scorecard_likelihood(replace(training, table=table), card.columns, card.terms).parts
    data = [values.data for values in read_columns(card.columns, table)]
    return _CasesWithBasis(**vars(cases), basis=process.basis(process.positions(data)))


class _DesignWithBasis(NamedTuple):
    """Rows are by (case, logit), and the basis's coefficients by (function, logit)."""

    design: Design
    basis: Singles

    def times(self, coefficients: Floats) -> Floats:
        width = self.design.rest.shape[1]
        product = self.design.times(coefficients[:width])
        return product + _times(self.basis, coefficients[width:]).reshape(product.shape)

    def transposed_times(self, values: Floats) -> Floats:
        wide = values.reshape(len(self.basis), -1)
        single = values.dtype == np.float32
        own = transposed_times_narrow(self.basis, wide) if single else self.basis.T @ wide
        return np.r_[self.design.transposed_times(values), own.reshape(-1, values.shape[1])]


@dataclass(frozen=True, kw_only=True)
class _CasesWithBasis(Cases):
    """The coefficients of `basis` follow those of `design`."""

    basis: Singles  # (case, function)

    def take(self, cases: slice) -> Self:
        return replace(super().take(cases), basis=self.basis[cases])

    def predictor(self, points: Floats) -> Floats:
        width = self.design.shape[1]
        predictor = super().predictor(points[:width])
        for rows in row_blocks(len(predictor), _BLOCK // 8):
            predictor[rows] += _times(self.basis[rows], points[width:]).reshape(predictor[rows].shape)
        return predictor

    def derivatives(self, points: Floats, scales: Floats, dense: bool) -> tuple[Floats, Floats]:
        blocks = row_blocks(len(self.basis), _BLOCK)
        gradient, curvature = np.zeros(len(points)), np.zeros((len(points),) * 2)
        for own in map_blocks(lambda rows: self.take(rows)._derivatives(points, scales), blocks):
            gradient += own[0]
            curvature += own[1]
        return gradient, curvature

    def _derivatives(self, points: Floats, scales: Floats) -> tuple[Floats, Floats]:
        at = self.predictor(points), self.observed[:, None, None], scales
        weights, basis = self.weights[:, None, None], self.basis
        residuals = (weights * self.distribution(*at)[1]).mean(axis=2)
        gradient = np.r_[residuals.ravel() @ self.design, (residuals.T @ basis).T.ravel()]
        curvature = weights * self.distribution.curvature(*at)
        logits, width = self.offset.shape[1], self.design.shape[1]
        result = np.empty((len(points),) * 2)
        result[:width, :width] = gram(self.design, curvature, dense=True)
        # Every logit has the same design, so the first one's serves for each pair of them.
        design = Design.of(self.design[::logits][:, ::logits])
        for one, other in combinations_with_replacement(range(logits), 2):
            root = np.sqrt(abs(curvature[:, one, other, None]))
            weighted, sign = basis * root, 1 if one == other else -1
            block = sign * np.r_[design.transposed_times(weighted * root), weighted.T @ weighted]
            result[one::logits, width + other :: logits] = block
            result[other::logits, width + one :: logits] = block
        result[width:, :width] = result[:width, width:].T
        return gradient, result

    def _block(self, centre: Floats, dtype: DTypeLike) -> Any:
        block = super()._block(centre, dtype)
        design: Any = _DesignWithBasis(block.design, self.basis)
        return block._replace(design=design)


def _times(basis: Singles, coefficients: Any) -> Any:
    """Multiply by (function * logit, walker) coefficients, for all logits at once."""
    wide = coefficients.reshape(basis.shape[1], -1)
    return times_narrow(basis, wide) if wide.dtype == np.float32 else basis @ wide
