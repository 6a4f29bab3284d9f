"""Labelling and checking probabilities from PyMC, Bambi, NumPy, pandas or scikit-learn."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from .aliases import Floats
from .arrays import require_numbers, stack_cells, with_obs
from .errors import listing
from .labels import label_array, name_case, position, positions, require_distinct
from .partitions import Deferred
from .samples import find_sample_dims
from .tables import DataFrameLike, as_table, is_dask_frame, is_frame


class LazyProbabilities(Protocol):
    """What `Fit.cases` returns for a table in memory: a predictive, defined in a later layer."""

    @property
    def layout(self) -> xr.DataArray: ...


type Probabilities = (
    xr.DataArray | DataFrameLike | Mapping[Any, object] | ArrayLike | LazyProbabilities | Deferred
)

SUM_TOLERANCE = 1e-5  # admits single precision
PROBABILITY_RULE = "They must be numbers from 0 to 1 that sum to 1."
_ARRAY_DIMS = {
    1: ("state",),
    2: ("obs", "state"),
    3: ("sample", "obs", "state"),
    4: ("chain", "draw", "obs", "state"),
}


def labelled_probabilities(
    probabilities: Probabilities,
    known_states: Sequence[Hashable] | None = None,
    *,
    states: Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """Return a DataArray with a labelled ``state`` dim.

    `known_states` are the loss table's. They identify a state dim of another name and the state
    that a mapping leaves out; they never label an array by position, which only `states` does.
    """
    known = [] if known_states is None else list(known_states)
    if is_frame(probabilities) or is_dask_frame(probabilities):
        probabilities = as_table(probabilities)
    elif isinstance(probabilities, pd.Series):
        if known and len(probabilities) > len(known):
            raise ValueError(
                f"A Series holds a probability for each of the states {listing(known)}, but this "
                "has more. If it holds one state's for each case, pass {state: probabilities}."
            )
        probabilities = probabilities.to_dict()
    elif isinstance(probabilities, xr.DataArray) and _is_of_one_state(probabilities):
        probabilities = {probabilities["state"].item(): probabilities.drop_vars("state")}
    if isinstance(probabilities, Mapping):
        array = _from_mapping(probabilities, known)
    elif isinstance(probabilities, xr.DataArray):
        array = _with_state_dim(probabilities, known)
    else:
        array = _from_array(np.asarray(probabilities))
    if "state" not in array.indexes:
        array = _label_states(array, states)
    elif states is not None and list(states) != list(array.indexes["state"]):
        raise ValueError(
            f"states= gives {listing(states)}, but the probabilities are already labelled "
            f"{listing(array.indexes['state'])}. Leave states= out, or rename the labels."
        )
    require_distinct(array.indexes["state"], "The states of the probabilities")
    return require_numbers(with_obs(array), "the probabilities")


def _is_of_one_state(array: xr.DataArray) -> bool:
    """Tell whether ``state`` is only a coordinate, as it is after ``.sel(state="bad")``."""
    return "state" in array.coords and "state" not in array.dims


def _from_mapping(columns: Mapping[Hashable, object], known: list[Hashable]) -> xr.DataArray:
    if not columns:
        raise ValueError("The probabilities are empty. Give {state: probability}.")
    labels = list(columns)
    cells = {f"the probability of {state!r}": columns[state] for state in labels}
    array = stack_cells(cells, by_action=True).rename(cell="state")
    if len(labels) == 1 and len(known) == 2 and (at := position(known, labels[0])) >= 0:
        labels.append(known[1 - at])
        array = xr.concat([array, 1 - array], "state")
    return array.assign_coords(state=label_array(labels))


def _with_state_dim(array: xr.DataArray, known: list[Hashable]) -> xr.DataArray:
    """Rename to ``state`` the one dim whose non-numeric labels are the `known` states."""
    if "state" in array.dims:
        return array
    reserved: list[Hashable] = ["obs", "__obs__", "action", *find_sample_dims(array)]
    named = [
        dim
        for dim, index in array.indexes.items()
        if dim in array.dims and dim not in reserved and len(index) == len(known)
        if index.is_unique and not pd.api.types.is_numeric_dtype(index)
        if (positions(index, label_array(known)) >= 0).all()
    ]
    if len(named) != 1:
        raise ValueError(
            f"The probabilities need a dim 'state', but their dims are {listing(array.dims)}. "
            "Rename the dim of the classes to 'state'. If this is the probability of one of two "
            "states, say of which: pass {state: probabilities}."
        )
    return array.rename({named[0]: "state"})


def _from_array(values: NDArray[Any]) -> xr.DataArray:
    if values.ndim not in _ARRAY_DIMS:
        raise ValueError(
            f"An array of probabilities has one of the shapes {list(_ARRAY_DIMS.values())}, but "
            f"this one has {values.ndim} dims. Give a DataArray with a dim 'state'."
        )
    return xr.DataArray(values, dims=_ARRAY_DIMS[values.ndim])


def _label_states(array: xr.DataArray, states: Sequence[Hashable] | None) -> xr.DataArray:
    if states is None or len(states) != array.sizes["state"]:
        given = "no labels" if states is None else f"the labels {listing(states)}"
        raise ValueError(
            f"The probabilities have {array.sizes['state']} states and {given}. Name the states "
            "in order with states=[...]; for scikit-learn, states=classifier.classes_."
        )
    return array.assign_coords(state=label_array(states))


def invalid_probabilities(by_state: Floats) -> NDArray[np.bool_] | None:
    """Mark where the first axis is negative or does not sum to 1. Return None if nowhere."""
    totals = reduce(np.add, by_state)  # NumPy is slow to sum a short axis
    worst = max(1 - totals.min(initial=1), totals.max(initial=1) - 1)
    if by_state.min(initial=0) >= 0 and worst <= SUM_TOLERANCE:
        return None
    return ~((by_state >= 0).all(axis=0) & (abs(totals - 1) <= SUM_TOLERANCE))


def require_probabilities(block: Floats, rows: slice, layout: xr.DataArray) -> Floats:
    """Return a (case, state, draw) block of probabilities, or name its first bad case."""
    if (bad := invalid_probabilities(block.swapaxes(0, 1))) is None:
        return block
    row, draw = np.argwhere(bad)[0]
    place = name_case(layout, layout.dims[: layout.get_axis_num("state")], rows.start + row)
    raise ValueError(
        f"The probabilities of {place} are {listing(block[row, :, draw])} for the states "
        f"{listing(layout['state'].values)}. {PROBABILITY_RULE}"
    )
