"""Scoring a gap as the average known value.

The training gaps still get an effect of their own, which keeps them from distorting the others.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from ...core.aliases import Floats
from ...fit.columns import Column
from ...fit.terms import Gap, Term, design_matrix, without_codes
from ...fit.training import Training


def with_neutral_gaps(
    posterior: xr.Dataset, columns: Sequence[Column], terms: Sequence[Term], training: Training
) -> xr.Dataset:
    """Replace the coefficient of each neutral gap, in every draw."""
    if not (neutral := [at for at, column in enumerate(columns) if column.neutral]):
        return posterior

    def known_means() -> Iterator[Floats]:
        for at in neutral:
            data = columns[at].read(training.in_population(columns[at].name)).data
            if (levels := columns[at].levels) is None:
                known = data[~np.isnan(without_codes(data, columns[at].special))]
            else:
                known = data[data < len(levels) - 1]
            own = [term for term in terms if term.column == at]
            design = design_matrix(own, {at: known}, len(known), intercept=False)
            yield design.sum(axis=0) / max(len(known), 1)

    counts = [term.shape.count for term in terms]
    owners = np.repeat([term.column for term in terms], counts)
    gaps = np.repeat([isinstance(term.shape, Gap) for term in terms], counts)
    draws = posterior["coefficient"].transpose("feature", ...).copy()
    for at, means in zip(
        neutral, training.summary("known_means", lambda: [*known_means()]), strict=True
    ):
        own = np.flatnonzero(owners == at)
        gap = own[-1] if columns[at].levels is not None else own[gaps[own]][0]
        draws.values[gap] = np.tensordot(means, draws.values[own], 1)
    return posterior.assign(coefficient=draws)
