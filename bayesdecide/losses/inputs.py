"""Truths and predictions as labelled arrays, and formulas run over them without loading them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.labels import label_array, match, require_distinct
from ..core.samples import find_sample_dims
from ..core.tables import as_table, is_frame, row_labels

type Formula = Callable[[NDArray[Any], NDArray[Any], NDArray[Any]], NDArray[Any]]


def as_array(values: Any, name: str, dim: Hashable = "obs") -> xr.DataArray:
    """Return one value, or one for each case, as a DataArray. Unlabelled values lie on `dim`."""
    if isinstance(values, xr.DataArray):
        return values.rename(__obs__="obs") if "__obs__" in values.dims else values
    if isinstance(values, pd.Series):
        return xr.DataArray(values.to_numpy(), coords={dim: (dim, row_labels(values.index))})
    array = np.asarray(values)
    if array.ndim > 1 or isinstance(values, Mapping):
        raise ValueError(
            f"Expected one value for each case in {name}, but got a {type(values).__name__} of the "
            f"shape {array.shape}. Give one column, or a DataArray whose dims name cases and draws."
        )
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = label_array(values)  # NumPy would turn a gap or a number into text
    return xr.DataArray(array, dims=[dim][: array.ndim])


def as_probabilities(values: Any, states: Sequence[Any] | None) -> xr.DataArray:
    """Return probabilities with a labelled ``state`` dim, which may hold one of two states."""
    if is_frame(values):
        values = as_table(values)
    if isinstance(values, Mapping) and values:
        columns = [as_array(column, "the probabilities") for column in values.values()]
        names = ("one state's probabilities", "another's")
        stacked = xr.concat([match(column, columns[0], names=names) for column in columns], "state")
        values = stacked.assign_coords(state=label_array(values))
    if not isinstance(values, xr.DataArray) and np.ndim(values) == 2:
        values = xr.DataArray(np.asarray(values), dims=("obs", "state"))
    array = as_array(values, "the probabilities")
    unlabelled = "state" not in array.indexes
    if unlabelled and states is not None and len(states) == array.sizes.get("state"):
        array = array.assign_coords(state=label_array(states))
    if "state" not in array.dims and "state" in array.coords:
        array = array.expand_dims("state")
    if "state" not in array.indexes:
        raise ValueError(
            f"The probabilities, of the shape {dict(array.sizes)}, do not say which state each is "
            "of. Give a DataArray with a labelled dim 'state', a data frame with a column for each "
            "state, {state: probabilities}, or an (obs, state) array with states=[...]."
        )
    require_distinct(array.indexes["state"], "The states of the probabilities")
    return require_numbers(array, "the probabilities")


def require_numbers(array: xr.DataArray, name: str) -> xr.DataArray:
    """Raise unless the array's type is one of numbers."""
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"Expected numbers in {name}, but got values of the type {array.dtype}. Convert them; "
            "labels take the losses zero_one, log and brier."
        )
    return array


def case_dims(array: Any) -> list[Hashable]:
    """Return the dims of a DataArray that hold neither draws, states nor actions."""
    if not isinstance(array, xr.DataArray):
        return []
    others = ["state", "action", *find_sample_dims(array)]
    return ["obs" if dim == "__obs__" else dim for dim in array.dims if dim not in others]


def paired(y: Any, prediction: Any) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the truth and the prediction on the same labels."""
    named = case_dims(y) or case_dims(prediction)
    dim = named[0] if len(named) == 1 else "obs"
    y, prediction = as_array(y, "y", dim), as_array(prediction, "the prediction", dim)
    for ours in (d for d in case_dims(y) if d not in prediction.dims):
        for theirs in (d for d in case_dims(prediction) if d not in y.dims):
            if y.sizes[ours] == prediction.sizes[theirs]:
                raise ValueError(
                    f"y holds its cases on {ours!r} and the prediction on {theirs!r}, so every "
                    "case would be paired with every other. Rename one dim to the other."
                )
    return y, match(prediction, y, names=("the prediction", "y"))


def elementwise(
    formula: Formula, y: xr.DataArray, prediction: xr.DataArray, core: Sequence[str] = ()
) -> xr.DataArray:
    """Apply ``formula(y, prediction, cases)``, where `cases` holds the labels for `refuse`."""

    def checked(truth: Any, predicted: Any, cases: Any) -> NDArray[np.float64]:
        truth, predicted = np.asarray(truth), np.asarray(predicted)
        refuse(pd.isna(truth), cases, "y has a gap", "Drop the cases whose outcome is unknown.")
        return np.asarray(formula(truth, predicted, cases), dtype=float)

    labelled_first = sorted((y, prediction), key=lambda array: "obs" not in array.indexes)
    owner = next((array for array in labelled_first if "obs" in array.dims), None)
    cases = xr.Variable((), None) if owner is None else xr.Variable("obs", owner["obs"].values)
    result = xr.apply_ufunc(
        checked,
        y,
        prediction,
        cases,
        input_core_dims=[[], core, []],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"allow_rechunk": True},
        keep_attrs=False,
    )
    return result.transpose(*find_sample_dims(result), ...).rename("loss")


def refuse(bad: Any, cases: Any, problem: str, remedy: str) -> None:
    """Raise if any element is `bad`, and name the first one's case."""
    if np.any(bad):
        bad, cases = np.broadcast_arrays(bad, cases)
        case = plain(cases.flat[bad.argmax()])
        raise ValueError(f"{problem}{'' if case is None else f' at obs={case!r}'}. {remedy}")


def label_mismatch(ours: Any, theirs: Any, what: str) -> ValueError:
    """Return the error for labels of y that are not those of the prediction."""
    return ValueError(
        f"y holds {listing(ours)}, but {what} {listing(theirs)}. Use the same labels on both sides."
    )
