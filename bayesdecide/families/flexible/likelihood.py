"""A scorecard's likelihood with a dense basis beside its sparse design.

Both are held once for all states, and the basis in single precision. Coefficients are by (column,
logit), with the basis's after the design's.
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
from ...fit.terms import design_matrix
from ...fit.training import Training
from ...inference.design import Design, gram
from ...inference.distributions import of_states
from ...inference.likelihood import Cases, Likelihood, _added, _Block, _Near
from ..scorecard.family import Scorecard
from .process import Process
from .products import Singles, times_narrow, transposed_times_narrow

_BLOCK = 2**11  # cases; their basis stays in the cache between its two products


def flexible_likelihood(training: Training, card: Scorecard, process: Process) -> Likelihood:
    """Return what the PyMC model's graph would give, with its parameters in the same order."""
    table = training.table
    of_part = partial(_of_part, replace(training, table=no_rows(table)), card, process)
    if is_chunked(table):
        return Likelihood(kept(Partitions(table, rows=PART_ROWS, regular=True).map(of_part)))
    runs = row_blocks(table.sizes["obs"], PART_ROWS)
    return Likelihood([of_part(table.isel(obs=rows)) for rows in runs])


def _of_part(training: Training, card: Scorecard, process: Process, table: xr.Dataset) -> Cases:
    rows, states = table.sizes["obs"], len(training.states or [])
    data = [values.data for values in read_columns(card.columns, table)]
    return _CasesWithBasis(
        of_states(states),
        design_matrix(card.terms, data, rows),
        np.zeros((rows, states - 1)),
        training.outcome(table).astype(float),
        np.ones(rows),
        basis=process.basis(process.positions(data)),
    )


class _DesignWithBasis(NamedTuple):
    """The products of a `Design`, for all logits at once."""

    design: Design
    basis: Singles

    def times(self, coefficients: Any) -> Floats:
        width = self.design.rest.shape[1]
        wide = coefficients.reshape(width + self.basis.shape[1], -1)
        multiply = times_narrow if wide.dtype == np.float32 else np.matmul
        return self.design.times(wide[:width]) + multiply(self.basis, wide[width:])

    def transposed_times(self, values: Any) -> Floats:
        wide = values.reshape(len(self.basis), -1)
        single = wide.dtype == np.float32
        own = transposed_times_narrow(self.basis, wide) if single else self.basis.T @ wide
        return np.r_[self.design.transposed_times(wide), own].reshape(-1, values.shape[1])


@dataclass(frozen=True, kw_only=True)
class _CasesWithBasis(Cases):
    basis: Singles  # (case, function)

    def take(self, cases: slice) -> Self:
        names = ("design", "offset", "observed", "weights", "basis")
        return replace(self, **{name: getattr(self, name)[cases] for name in names})

    def predictor(self, points: Floats) -> Floats:
        width = self.design.shape[1]
        wide = points.reshape(width + self.basis.shape[1], -1)
        product = self.design @ wide[:width]
        for rows in row_blocks(len(product), _BLOCK // 8):
            product[rows] += self.basis[rows] @ wide[width:]
        return product.reshape(*self.offset.shape, -1) + self.offset[..., None]

    def derivatives(self, points: Floats, scales: Floats, dense: bool) -> tuple[Floats, Floats]:
        blocks = row_blocks(len(self.basis), 2 * _BLOCK)
        return _added(map_blocks(lambda rows: self.take(rows)._derivatives(points, scales), blocks))

    def around(self, centre: Floats, dtype: DTypeLike) -> _Near:
        blocks = row_blocks(len(self.basis), _BLOCK)
        return _Near([self.take(rows)._block(centre, dtype) for rows in blocks])

    def _block(self, centre: Floats, dtype: DTypeLike) -> _Block:
        block = super()._block(centre, dtype)
        design: Any = _DesignWithBasis(block.design, self.basis)
        return block._replace(design=design)

    def _derivatives(self, points: Floats, scales: Floats) -> tuple[Floats, Floats]:
        at = self.predictor(points), self.observed[:, None, None], scales
        weights, basis = self.weights[:, None, None], self.basis.astype(float)
        residuals = (weights * self.distribution(*at)[1]).mean(axis=2)
        curvature = weights * self.distribution.curvature(*at)
        logits, result = self.offset.shape[1], np.empty((len(points), len(points)))
        for one, other in combinations_with_replacement(range(logits), 2):
            own = curvature[:, one, other, None]
            root = np.sqrt(abs(own))
            weighted, sign = basis * root, 1 if one == other else -1
            across = self.design.T @ (basis * own)
            first = gram(self.design, own[..., None], dense=True)
            block = np.block([[first, across], [across.T, sign * (weighted.T @ weighted)]])
            result[one::logits, other::logits] = result[other::logits, one::logits] = block
        return np.r_[self.design.T @ residuals, basis.T @ residuals].ravel(), result
