"""Any form of probabilities as blocks of cases, or as partitions if they are chunked."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from ..core.aliases import Floats
from ..core.layouts import block_reader, precision_of
from ..core.partitions import PART_ROWS, PART_VALUES, Deferred, is_chunked
from ..core.probabilities import Probabilities, labelled_probabilities, require_probabilities
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import is_dask_frame
from ..predictive import StatePredictive


def as_cases(
    probabilities: Probabilities,
    loss: xr.DataArray | None = None,
    *,
    states: Sequence[Any] | None = None,
    sample_dims: SampleDims = None,
) -> StatePredictive:
    """Return any accepted form of probabilities as a predictive that checks each block it reads.

    The `loss` that they will be paired with names the states, and may alone hold the draws.
    """
    if isinstance(probabilities, StatePredictive):
        return probabilities
    if isinstance(probabilities, Deferred):
        return probabilities.convert(probabilities.table.compute())
    known = None if loss is None else loss["state"].values.tolist()
    array = labelled_probabilities(probabilities, known, states=states)
    dims = find_sample_dims(array, array if loss is None else loss, named=sample_dims)
    samples = {dim: array.sizes[dim] for dim in dims if dim in array.dims}
    if 0 in samples.values():
        raise ValueError(f"The probabilities hold no draws: their sample dims are {samples}.")
    array = array.transpose(..., "state", *samples)
    case_sizes = {dim: size for dim, size in array.sizes.items() if dim not in ("state", *samples)}
    copy = block_reader(array, case_sizes, ["state"], samples)

    def read(rows: slice) -> Floats:
        return require_probabilities(copy(rows), rows, array)

    return StatePredictive(
        layout=array, sample_dims=list(samples), probabilities=read, precision=precision_of(array)
    )


def chunked_cases(
    probabilities: Probabilities, loss: xr.DataArray, states: Sequence[Any] | None
) -> tuple[xr.DataArray | Deferred, int] | None:
    """Return probabilities that are chunked over cases, and the most rows for a partition."""
    if isinstance(probabilities, Deferred):
        return probabilities, PART_ROWS
    parts = probabilities.values() if isinstance(probabilities, Mapping) else [probabilities]
    if not is_chunked(*parts) and not is_dask_frame(probabilities):
        return None
    array = labelled_probabilities(probabilities, loss["state"].values.tolist(), states=states)
    if not array.sizes.get("obs") or not array.size:
        return None
    return array, min(max(PART_VALUES * array.sizes["obs"] // array.size, 1), PART_ROWS)
