"""A scorecard's likelihood straight from its table, a run of rows at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr

from ...core.blocks import row_blocks
from ...core.partitions import PART_ROWS, Partitions, is_chunked, kept, no_rows
from ...fit.columns import Column, read_columns
from ...fit.terms import Term, smaller_design
from ...fit.training import Training
from ...inference.affine import require
from ...inference.density import ModelDensity
from ...inference.distributions import of_states
from ...inference.likelihood import Cases, Likelihood


def scorecard_likelihood(
    training: Training, columns: Sequence[Column], terms: Sequence[Term]
) -> Likelihood:
    """Return what the PyMC model's graph would give, with its parameters in the same order."""
    table = training.table
    of_part = partial(_of_part, replace(training, table=no_rows(table)), columns, terms)
    if is_chunked(table):
        return Likelihood(kept(Partitions(table, rows=PART_ROWS, regular=True).map(of_part)))
    runs = row_blocks(table.sizes["obs"], PART_ROWS)
    return Likelihood([of_part(table.isel(obs=rows)) for rows in runs])


def _of_part(
    training: Training, columns: Sequence[Column], terms: Sequence[Term], table: xr.Dataset
) -> Cases:
    rows, logits = table.sizes["obs"], len(training.states or []) - 1
    design = smaller_design(terms, [values.data for values in read_columns(columns, table)], rows)
    offset, weights = np.broadcast_to(0.0, (rows, logits)), np.broadcast_to(1.0, rows)
    outcome = training.outcome(table).astype(float)
    # Predicting loads Numba in any case.
    return Cases(of_states(logits + 1), design, offset, outcome, weights, compiled=True)


def check_likelihood(model: pm.Model, likelihood: Likelihood, posterior: xr.Dataset) -> None:
    """Raise `OtherForm` unless it has the model's density, case by case, at some of the draws."""
    density, draws = ModelDensity(model), posterior.isel(draw=-1).head(chain=3)
    values = {variable.name: draws[variable.name].values for variable in model.free_RVs}
    ours, theirs = [], []
    for at, shrunk in enumerate([0.1, 0.5, 1.0][-draws.sizes["chain"] :]):
        point = {name: shrunk * value[at] for name, value in values.items()}
        ours.append(likelihood.pointwise(np.concatenate([x.ravel() for x in point.values()])))
        theirs.append(density(point)[model["outcome"]])
    # Uncompiled, the model's log density loses its digits as a case becomes very unlikely.
    require(np.allclose(np.exp(ours), np.exp(theirs), rtol=density.tolerance, atol=1e-12))
