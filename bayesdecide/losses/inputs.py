"""Truths and predictions as labelled arrays, and formulas run over them without loading them."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array
from ..core.errors import listing, plain
from ..core.labels import match
from ..core.samples import find_sample_dims

type Labels = NDArray[np.generic]
type Formula = Callable[[NDArray[Any], NDArray[Any], Labels], NDArray[np.generic]]


def case_dims(array: object) -> list[Hashable]:
    """Return the dims of a DataArray that hold neither draws, states nor actions."""
    if not isinstance(array, xr.DataArray):
        return []
    others = ["state", "action", *find_sample_dims(array)]
    return ["obs" if dim == "__obs__" else dim for dim in array.dims if dim not in others]


def paired(y: object, prediction: object) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the truth and the prediction on the same labels."""
    named = case_dims(y) or case_dims(prediction)
    dim = named[0] if len(named) == 1 else "obs"
    truth, predicted = as_array(y, "y", dim), as_array(prediction, "the prediction", dim)
    only_in_truth = [dim for dim in case_dims(truth) if dim not in predicted.dims]
    only_in_predicted = [dim for dim in case_dims(predicted) if dim not in truth.dims]
    for one, other in product(only_in_truth, only_in_predicted):
        if truth.sizes[one] == predicted.sizes[other]:
            raise ValueError(
                f"y holds its cases on {one!r} and the prediction on {other!r}, so every "
                "case would be paired with every other. Rename one dim to the other."
            )
    return truth, match(predicted, truth, names=("the prediction", "y"))


def elementwise(
    formula: Formula, y: xr.DataArray, prediction: xr.DataArray, core: Sequence[str] = ()
) -> xr.DataArray:
    """Apply ``formula(y, prediction, cases)``, where `cases` holds the labels for `refuse`.

    The formula gets the prediction's `core` dims whole, as its last axes.
    """

    def checked(truth: ArrayLike, predicted: ArrayLike, cases: Labels) -> Floats:
        truth, predicted = np.asarray(truth), np.asarray(predicted)
        refuse(pd.isna(truth), cases, "y is missing", "Drop the cases whose outcome is unknown.")
        return np.asarray(formula(truth, predicted, cases), dtype=float)

    result = xr.apply_ufunc(
        checked,
        y,
        prediction,
        _case_labels(y, prediction),
        input_core_dims=[[], core, []],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"allow_rechunk": True},
        keep_attrs=False,
    )
    return result.transpose(*find_sample_dims(result), ...).rename("loss")


def _case_labels(*arrays: xr.DataArray) -> xr.Variable:
    """Return the labels of ``obs``, or else its positions, or None if there is no such dim."""
    for array in arrays:
        if "obs" in array.dims and "obs" in array.coords:
            return xr.Variable("obs", array["obs"].values)
    for array in arrays:
        if count := array.sizes.get("obs"):
            return xr.Variable("obs", np.arange(count, dtype=np.min_scalar_type(count)))
    return xr.Variable((), None)


def refuse(bad: ArrayLike, cases: ArrayLike, problem: str, remedy: str) -> None:
    """Raise if any element is `bad`, and name the first one's case."""
    if np.any(bad):
        bad, cases = np.broadcast_arrays(bad, cases)
        case = plain(cases.flat[bad.argmax()])
        place = "" if case is None else f" at obs={case!r}"
        raise ValueError(f"{problem}{place}. {remedy}")


def label_mismatch(of_y: Labels, others: Labels, what: str) -> ValueError:
    """Return the error for labels of y that are not those of the prediction."""
    return ValueError(
        f"y holds {listing(of_y)}, but {what} {listing(others)}. Use the same labels on both sides."
    )
