"""Checking what a plot is given, before any figure opens."""

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.labels import label_array, positions
from ..fit.fitted import Fit


def require_result(result: object, names: Iterable[str], source: str) -> None:
    """Raise unless `result` is a Dataset with these variables, as `source` returns it."""
    if not isinstance(result, xr.Dataset):
        raise ValueError(f"Expected the Dataset that {source} returns, not a {_kind(result)}.")
    if absent := [name for name in names if name not in result.variables]:
        raise ValueError(f"This Dataset lacks {listing(absent)}. Pass what {source} returns.")


def require_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise ValueError(f"Expected a Fit, as fit or load returns it, not a {_kind(fit)}.")


def require_top(top: object) -> None:
    if not isinstance(top, Integral) or not 1 <= int(top) <= 100:
        raise ValueError(f"top is {top!r}; give a whole number from 1 to 100.")


def find(labels: Iterable[Hashable], wanted: Iterable[Hashable], what: str) -> NDArray[np.intp]:
    """Return the positions of the `wanted` labels, or raise and list those that there are."""
    labels, wanted = label_array(labels), label_array(wanted)
    found = positions(labels, wanted)
    if not len(found) or (found < 0).any():
        raise ValueError(
            f"Got the {what} {listing(wanted[found < 0])}; choose from {listing(labels, most=30)}."
        )
    return found


def one_case(result: xr.Dataset, inner: Iterable[Hashable]) -> xr.Dataset:
    """Return the single case that `result` holds, with only its `inner` dims."""
    outer = [dim for dim in result.dims if dim not in inner]
    for dim in outer:
        if result.sizes[dim] != 1:
            raise ValueError(
                f"This plot shows one case, but {dim!r} has {result.sizes[dim]:,}. "
                f"Select one first, as in result.sel({dim}=label) or result.isel({dim}=0)."
            )
    return result.squeeze(outer).compute()


def case_name(case: xr.Dataset) -> str:
    """Call a case by its row label, which needs the word "case" only if it is a number."""
    if "obs" not in case.coords:
        return "This case"
    label = plain(case["obs"].values[()])
    return label if isinstance(label, str) and not label.isdecimal() else f"Case {label}"


def sample_rows(rows: int, most: int) -> NDArray[np.intp]:
    """Choose at most `most` rows, the same ones each time."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def _kind(value: object) -> str:
    return type(value).__name__
