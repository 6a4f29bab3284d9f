"""Matching by label. xarray drops labels that do not match; here a mismatch is an error."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .aliases import Indexes
from .errors import listing, plain

REJECT = "reject"
ORDER = "shuffled_as"  # an attr of row labels: the hash of an order that a Dask shuffle gave them

type LabelList = Sequence[object] | np.ndarray | pd.Index


def label_array(labels: Iterable[object]) -> NDArray[Any]:
    """Hold labels in a 1-D array without changing any: ``[1, "reject"]`` keeps its integer."""
    values = list(labels)
    kinds = set(map(type, values))
    if not kinds <= {str, int} and kinds != {np.int64}:  # the usual row labels need no conversion
        values = list(map(plain, values))
        kinds = set(map(type, values))
    if len(kinds) == 1 and np.isscalar(values[0]):
        array = np.array(values)
        if array.dtype.kind != "f" or isinstance(values[0], float):  # not integers past 63 bits
            return array
    return np.fromiter(values, dtype=object, count=len(values))


def sorted_labels[T](labels: list[T]) -> list[T]:
    """Sort labels, numbers before text, so that the order of the rows does not matter."""
    return sorted(
        labels, key=lambda x: (0, x, "") if isinstance(x, int | float) else (1, 0, str(x))
    )


def positions(labels: LabelList, wanted: LabelList) -> Indexes:
    """Find each of `wanted` among the distinct `labels`, with -1 for those that are absent.

    This is the one test of "the same label". Labels are the same if Python finds them equal, as 1,
    1.0 and True are, or if one is text that spells the other, as a file would hold it.
    """
    if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "U" and len(labels) <= 8:
        # A fast path: pandas would first make a Python string of each element. Text labels go
        # last, so that an exact match overrides a number that is spelt the same.
        found = np.full(len(wanted), -1)
        for at, label in sorted(enumerate(labels), key=lambda pair: isinstance(pair[1], str)):
            if label is not None:
                found[wanted == spelling(label)] = at
        return found
    index, target = (pd.Index(x, tupleize_cols=False) for x in (labels, wanted))
    found = index.get_indexer(target)
    same_kind = index.dtype == target.dtype and index.dtype != object
    if same_kind or (found >= 0).all():
        return found
    # Look the rest up by Python's equality, and then as text among numbers or the reverse.
    missed = np.flatnonzero(found < 0)
    exact = {label: at for at, label in enumerate(index)}
    spelt = {(isinstance(x, str), spelling(x)): at for x, at in exact.items() if not pd.isna(x)}
    codes, distinct = pd.factorize(target[missed])
    again = [exact.get(x, spelt.get((not isinstance(x, str), spelling(x)), -1)) for x in distinct]
    found[missed] = np.array([*again, -1])[codes]
    return found


def position(labels: Iterable[object], label: object) -> int:
    """Find one label, or return -1."""
    return int(positions(label_array(labels), label_array([label]))[0])


def spelling(label: object) -> str:
    """Return a label as it would be written in a file."""
    return str(whole(plain(label)))


def whole[T](label: T) -> T | int:
    """Turn a whole float into an int: a missing value makes floats of a column's integer codes."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def require_distinct(labels: LabelList, what: str) -> None:
    """Raise if a label occurs twice."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if not index.is_unique:
        repeated = listing(index[index.duplicated()].unique())
        raise ValueError(f"{what} repeat {repeated}. Give each its own label.")


def match(
    array: xr.DataArray, reference: xr.DataArray | xr.Dataset, *, names: tuple[str, str]
) -> xr.DataArray:
    """Reorder `array` to the labels of `reference` along every dim that they share.

    Both must hold the same labels. A dim that has no labels on one side only has to agree in
    length. `names` says what the two are, for the error message.
    """
    for dim in array.dims:
        if dim in reference.dims:
            array = _match_dim(array, reference, dim, names)
    return array


def arbitrary_order(data: xr.DataArray | xr.Dataset, dim: Hashable) -> str | None:
    """Return the hash of the row order if a Dask shuffle made it arbitrary, or else None."""
    labels = data.coords.variables.get(dim)
    return None if labels is None else labels.attrs.get(ORDER)


def _match_dim(
    array: xr.DataArray, reference: xr.DataArray | xr.Dataset, dim: Hashable, names: tuple[str, str]
) -> xr.DataArray:
    labelled = dim in array.xindexes and dim in reference.xindexes
    shuffled_apart = arbitrary_order(array, dim) != arbitrary_order(reference, dim)
    if shuffled_apart and not (labelled and array.indexes[dim].is_unique):
        raise ValueError(
            f"A Dask frame's rows have no fixed order after a merge or a shuffle, and {names[0]} "
            f"and {names[1]} have no distinct labels in common to be matched by. Give the frame an "
            "index that identifies its rows, with set_index, and pass its columns as series. Or "
            "take both from frame.persist()."
        )
    if not labelled:
        if array.sizes[dim] != reference.sizes[dim]:
            raise ValueError(
                f"The length of {dim!r} is {array.sizes[dim]} in {names[0]} but "
                f"{reference.sizes[dim]} in {names[1]}. They must be the same."
            )
        return array
    ours, theirs = array.indexes[dim], reference.indexes[dim]
    if ours.equals(theirs):
        return array
    for index, name in zip((ours, theirs), names, strict=True):
        require_distinct(index, f"The {dim!r} labels of {name}")
    order = positions(ours, theirs)
    if len(ours) != len(theirs) or (order < 0).any() or np.bincount(order).max() > 1:
        raise ValueError(
            f"The {dim!r} labels of {names[0]} and {names[1]} differ: only the first has "
            f"{listing(ours[positions(theirs, ours) < 0])}, only the second has "
            f"{listing(theirs[order < 0])}. Use the same labels on both sides; "
            "their order does not matter."
        )
    return array.isel({dim: order}).assign_coords({dim: reference.coords[dim]})


def name_case(array: xr.DataArray | xr.Dataset, dims: Sequence[Hashable], position: int) -> str:
    """Name a position in the flattened `dims` by its labels, such as ``obs=17, state='bad'``."""
    place = np.unravel_index(position, [array.sizes[dim] for dim in dims]) if dims else ()
    parts = [f"{dim}={plain(array[dim].values[at])!r}" for dim, at in zip(dims, place, strict=True)]
    return ", ".join(parts) or "the case"


def locate(bad: xr.DataArray) -> str:
    """Name the first true element of a mask by its labels."""
    return name_case(bad, bad.dims, int(np.argmax(bad.values)))
