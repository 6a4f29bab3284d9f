"""Any form of probabilities as a predictive, or as partitions if they are chunked."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.dask_frames import is_dask_frame
from ..core.labels import require_distinct
from ..core.layouts import Reader, block_reader, coords_within, empty_layout, precision_of
from ..core.partitions import PART_ROWS, PART_VALUES, Deferred, is_chunked
from ..core.probabilities import (
    SUM_TOLERANCE,
    Probabilities,
    labelled_probabilities,
    require_probabilities,
)
from ..core.samples import SampleDims, find_sample_dims
from ..kernels.compiling import kernel
from ..predictive import Predictive, StatePredictive
from .chains import require_mixed


def as_predictives(
    probabilities: Probabilities,
    loss: xr.DataArray | None = None,
    *,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
) -> Predictive | tuple[xr.DataArray, list[Predictive]]:
    """Return a predictive that checks each block as it is read.

    If the probabilities have a dim ``action``, return the actions and a predictive for each. The
    `loss` supplies the names of the states, and may have sample dims that the probabilities lack.
    """
    if isinstance(probabilities, Predictive):
        return probabilities
    if isinstance(probabilities, Deferred):
        return probabilities.convert(probabilities.table.compute())
    array = labelled_probabilities(probabilities, _states(loss), states=states)
    dims = find_sample_dims(array, array if loss is None else loss, named=sample_dims)
    samples = {dim: array.sizes[dim] for dim in dims if dim in array.dims}
    if 0 in samples.values():
        raise ValueError(f"The probabilities hold no draws: their sample dims are {samples}.")
    if "action" not in array.dims:
        return _of_array(array, samples)
    if "action" not in array.indexes:
        raise ValueError("The dim 'action' of the probabilities has no labels. Give it the loss's.")
    require_distinct(array.indexes["action"], "The actions of the probabilities")
    each = (array.isel(action=at, drop=True) for at in range(array.sizes["action"]))
    return array["action"].reset_coords(drop=True), [_of_array(x, samples) for x in each]


def as_predictive(
    probabilities: Probabilities,
    loss: xr.DataArray | None = None,
    *,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
) -> StatePredictive:
    """Do `as_predictives` where the outcome must be a state that no action changes."""
    predictive = as_predictives(probabilities, loss, states=states, sample_dims=sample_dims)
    if not isinstance(predictive, StatePredictive):
        found = (
            "are of a quantity" if isinstance(predictive, Predictive) else "depend on the action"
        )
        raise ValueError(
            f"These predictions {found}, but this needs probabilities of states that no action "
            "changes. decide and portfolio take them."
        )
    return predictive


def chunked_cases(
    probabilities: Probabilities, loss: xr.DataArray | None, states: Sequence[Hashable] | None
) -> tuple[xr.DataArray | Deferred, int] | None:
    """Return probabilities that are chunked over cases, and the most rows for a partition."""
    if isinstance(probabilities, Deferred):
        return probabilities, PART_ROWS
    parts = probabilities.values() if isinstance(probabilities, Mapping) else [probabilities]
    if not is_chunked(*parts) and not is_dask_frame(probabilities):
        return None
    array = labelled_probabilities(probabilities, _states(loss), states=states)
    if not array.sizes.get("obs") or not array.size:
        return None
    return array, min(max(PART_VALUES * array.sizes["obs"] // array.size, 1), PART_ROWS)


def _states(loss: xr.DataArray | None) -> list[Hashable] | None:
    return None if loss is None else loss["state"].values.tolist()


def _of_array(array: xr.DataArray, samples: dict[Hashable, int]) -> StatePredictive:
    array = array.transpose(..., "state", *samples)
    case_sizes = {dim: size for dim, size in array.sizes.items() if dim not in ("state", *samples)}
    copy = block_reader(array, case_sizes, ["state"], samples)

    def read(rows: slice) -> Floats:
        block = copy(rows)
        # The check is quickest along its last axis, and treats cases and draws alike.
        valid = _all_valid(block.T if block.shape[2] == 1 else block)
        return block if valid else require_probabilities(block, rows, array)

    checked: Reader = read
    if samples:
        layout = empty_layout(samples, coords_within(array, samples))
        checked = require_mixed(read, array, layout, "a probability")
    return StatePredictive(
        layout=array,
        sample_dims=list(samples),
        probabilities=checked,
        precision=precision_of(array),
    )


@kernel
def _all_valid(block: Floats) -> bool:
    """Check a (case, state, draw) block in one pass."""
    totals, faults = np.empty(block.shape[2]), 0
    for case in range(len(block)):
        totals[:] = 0.0
        for state in range(block.shape[1]):
            for draw in range(len(totals)):
                totals[draw] += block[case, state, draw]
                faults += block[case, state, draw] < 0
        for draw in range(len(totals)):
            faults += not abs(totals[draw] - 1) <= SUM_TOLERANCE
    return faults == 0
