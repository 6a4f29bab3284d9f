"""The flexible model's likelihood: a scorecard's, with the process's basis beside its design."""

from dataclasses import replace
from functools import partial

import xarray as xr
from scipy import sparse

from ...core.blocks import row_blocks
from ...core.partitions import PART_ROWS, Partitions, is_chunked, no_rows, persist
from ...fit.columns import read_columns
from ...fit.training import Training
from ...inference.design import WithBasis
from ...inference.likelihood import Cases, Likelihood
from ..scorecard.family import Scorecard
from .process import Process


def flexible_likelihood(training: Training, card: Scorecard, process: Process) -> Likelihood:
    """Return what the PyMC model's graph would give, with its parameters in the same order."""
    table = training.table
    of_part = partial(_of_part, replace(training, table=no_rows(table)), card, process)
    if is_chunked(table):
        return Likelihood(persist(Partitions(table, rows=PART_ROWS, regular=True).map(of_part)))
    blocks = row_blocks(table.sizes["obs"], PART_ROWS)
    return Likelihood([of_part(table.isel(obs=rows)) for rows in blocks])


def _of_part(training: Training, card: Scorecard, process: Process, table: xr.Dataset) -> Cases:
    (cases,) = Scorecard.likelihood(card, replace(training, table=table)).parts
    data = [values.data for values in read_columns(card.columns, table)]
    basis = process.basis(process.positions(data))
    return replace(cases, design=WithBasis(sparse.csr_array(cases.design), basis))
