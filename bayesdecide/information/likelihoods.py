"""Reading a test's likelihood, P(result | state), from a mapping or a DataArray."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.errors import listing
from ..core.labels import label_array, match, positions, require_distinct
from ..core.probabilities import invalid_probabilities


def read_likelihood(likelihood: object, states: xr.DataArray) -> xr.DataArray:
    """Return checked likelihoods over (result, state), with the states in this order."""
    if isinstance(likelihood, Mapping) and likelihood:
        likelihood = _from_mapping(likelihood, states)
    if (
        not isinstance(likelihood, xr.DataArray)
        or "state" not in likelihood.indexes
        or likelihood.ndim != 2
    ):
        raise ValueError(
            "The likelihood must be {state: {result: probability}}, or a DataArray over a labelled "
            "dim 'state' and a dim of the test's results."
        )
    table = match(likelihood, states, names=("the likelihood", "the prior")).transpose(..., "state")
    values, results = table.values.astype(float), table[table.dims[0]].values
    if (bad := invalid_probabilities(values)) is not None:
        raise ValueError(
            f"The likelihoods in the state {states.values.tolist()[bad.argmax()]!r} are "
            f"{listing(values[:, bad.argmax()])}. Give every result's probability; they sum to 1."
        )
    require_distinct(results, "The results of the test")
    return xr.DataArray(values, {"result": results}, ("result", "state"))


def _from_mapping(
    rows: Mapping[Hashable, ArrayLike | Mapping[Hashable, float]], states: xr.DataArray
) -> xr.DataArray:
    """Read ``{state: {result: p}}``, or ``{result: {state: p}}`` if the keys show it to be that."""
    inner: list[Mapping[Hashable, float]] = [
        row if isinstance(row, Mapping) else dict(enumerate(np.ravel(row))) for row in rows.values()
    ]
    keys = list(dict.fromkeys(key for row in inner for key in row))

    def are_states(labels: Iterable[object]) -> bool:
        return sorted(positions(states.values, label_array(labels))) == list(range(states.size))

    dims = ("result", "state") if are_states(keys) and not are_states(rows) else ("state", "result")
    values = [[row.get(key, 0) for key in keys] for row in inner]
    return xr.DataArray(values, {dims[0]: label_array(rows), dims[1]: label_array(keys)}, dims)
