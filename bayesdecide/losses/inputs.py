"""Truths and predictions as labelled arrays, and formulas run over them without loading them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array
from ..core.errors import listing, plain
from ..core.labels import match
from ..core.samples import find_sample_dims

type Formula = Callable[[NDArray[Any], NDArray[Any], NDArray[Any]], NDArray[Any]]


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

    def checked(truth: Any, predicted: Any, cases: Any) -> Floats:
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
