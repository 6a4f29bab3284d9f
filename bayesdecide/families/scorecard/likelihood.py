"""A scorecard's likelihood straight from its table, a block of rows at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ...core.blocks import row_blocks
from ...core.partitions import PART_ROWS, Partitions, is_chunked, no_rows, persist
from ...fit.columns import Column, read_columns
from ...fit.terms import Term, smaller_design
from ...fit.training import Training
from ...inference.distributions import of_states
from ...inference.likelihood import Cases, Likelihood


def scorecard_likelihood(
    training: Training, columns: Sequence[Column], terms: Sequence[Term]
) -> Likelihood:
    """Return what the PyMC model's graph would give, with its parameters in the same order."""
    table = training.table
    of_part = partial(_of_part, replace(training, table=no_rows(table)), columns, terms)
    if table.sizes["obs"] < sum(term.shape.count for term in terms):
        table = table.compute()  # the sampler has a shortcut for wide tables, which needs the rows
    if is_chunked(table):
        return Likelihood(persist(Partitions(table, rows=PART_ROWS, regular=True).map(of_part)))
    blocks = row_blocks(table.sizes["obs"], PART_ROWS)
    return Likelihood([of_part(table.isel(obs=rows)) for rows in blocks])


def _of_part(
    training: Training, columns: Sequence[Column], terms: Sequence[Term], table: xr.Dataset
) -> Cases:
    rows, logits = table.sizes["obs"], len(training.states or []) - 1
    design = smaller_design(terms, [values.data for values in read_columns(columns, table)], rows)
    offset, weights = np.broadcast_to(0.0, (rows, logits)), training.likelihood_weights(table)
    weights = np.broadcast_to(1.0, rows) if weights is None else weights
    outcome = training.outcome(table).astype(float)
    # Predicting loads Numba in any case.
    return Cases(of_states(logits + 1), design, offset, outcome, weights, compiled=True)
