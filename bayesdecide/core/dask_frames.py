"""A Dask data frame as a chunked table whose rows stay with their labels.

A merge or a shuffle gives a partition's rows in another order each time it is computed, and the
frame's declared types miss a gap among integers. So one pass records each partition's labels, types
and a hash of every row, and each later pass is brought into that order and those types.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .partitions import compute, delayed, join_lazily

type Convert = Callable[[pd.DataFrame], xr.Dataset]
type Hashes = NDArray[np.uint64]
type Types = dict[Hashable, np.dtype[Any]]


@dataclass(frozen=True)
class _Survey:
    labels: pd.Index
    hashes: Hashes
    types: Types  # of the columns that hold any value


def lazy_table(frame: Any, convert: Convert) -> tuple[xr.Dataset, pd.Index, str | None]:
    """Return the columns, still lazy, the row labels, and a hash of an order that is arbitrary.

    `convert` makes a partition a table. The hash is None if the frame has an order of its own.
    """
    parts = [delayed(convert, part) for part in frame.to_delayed()]
    surveys = compute([delayed(_survey, part) for part in parts])
    labels, plan = _labels(surveys), _plan(frame)
    named = frame.index.name is not None or "obs" in frame.columns
    own = named or (labels.is_unique and not _is_renumbered(plan))
    # Only sorting by a key of the rows gives them one order after a shuffle.
    sorted_by_key = own and labels.is_unique and frame.known_divisions
    unordered = _is_shuffled(plan) and not (sorted_by_key and labels.is_monotonic_increasing)
    if unordered and not (own and labels.is_unique):
        surveys = [_in_fixed_order(survey, own) for survey in surveys]
        labels = _labels(surveys)
    order = _order_hash(surveys) if unordered else None
    declared = convert(frame._meta)
    types = {name: _common_type(name, surveys, column.dtype) for name, column in declared.items()}
    like = declared.copy(data={name: np.empty(0, dtype) for name, dtype in types.items()})
    parts = [
        delayed(partial(_as_surveyed, survey.hashes, types), part)
        for survey, part in zip(surveys, parts, strict=True)
    ]
    return join_lazily(parts, [len(survey.hashes) for survey in surveys], like), labels, order


def computed_column(series: Any, name: str) -> pd.Series:
    """Return a Dask series with its labels, by which alone it can be matched to a table."""
    column, plan = series.compute(), _plan(series)
    positional = column.index.name is None and _is_renumbered(plan)
    if positional or (_is_shuffled(plan) and not column.index.is_unique):
        raise ValueError(
            f"The Dask series in {name} comes from a merge or a shuffle, and its row labels repeat "
            "or are only positions, so nothing says which case a value belongs to. Give the frame "
            "an index that identifies its rows, with set_index."
        )
    return column


def _survey(table: xr.Dataset) -> _Survey:
    columns = ((name, table.variables[name]) for name in table.data_vars)
    types = {name: x.dtype for name, x in columns if not pd.isna(x.values).all()}
    return _Survey(table.get_index("obs"), _row_hashes(table), types)


def _labels(surveys: Sequence[_Survey]) -> pd.Index:
    first, *others = [survey.labels for survey in surveys if len(survey.labels)] or [pd.Index([])]
    return first.append(others)


def _row_hashes(table: xr.Dataset) -> Hashes:
    """Hash values and not labels, which after a merge are only positions."""
    hashes = np.zeros(table.sizes["obs"], np.uint64)
    for column in (table.variables[name] for name in table.data_vars):
        try:
            own = pd.util.hash_array(column.values)
        except (TypeError, ValueError):  # a column of lists
            own = pd.util.hash_array(np.array([repr(cell) for cell in column.values], object))
        hashes = pd.util.hash_array(hashes) ^ own
    return hashes


def _order_hash(surveys: Sequence[_Survey]) -> str:
    return hashlib.sha256(np.concatenate([x.hashes for x in surveys]).tobytes()).hexdigest()[:16]


def _plan(frame: Any) -> Any:
    return frame.optimize(fuse=False).expr


def _is_shuffled(plan: Any) -> bool:
    steps = {type(step).__name__ for step in plan.walk()}
    return any("Shuffle" in step or "P2P" in step for step in steps)


def _is_renumbered(plan: Any) -> bool:
    """Tell whether rows are numbered after a shuffle, so that a label names another each time."""

    def numbers_rows(step: Any) -> bool:
        given = dict(zip(step._parameters, step.operands, strict=False))
        if "left_index" in given:
            return not (given["left_index"] and given["right_index"])
        return type(step).__name__ == "ResetIndex" or given.get("ignore_index") is True

    return any(numbers_rows(step) and _is_shuffled(step) for step in plan.walk())


def _in_fixed_order(survey: _Survey, named: bool) -> _Survey:
    """Order rows that share a label by their content, so that two calls agree.

    Positions would match costs from another pass to the wrong rows, so hashes take their place.
    """
    labels = survey.labels if named else pd.Index((survey.hashes >> 1).astype(np.int64))
    order = np.lexsort([survey.hashes, pd.factorize(labels, sort=True)[0]])
    return replace(survey, labels=labels[order], hashes=survey.hashes[order])


def _common_type(
    name: Hashable, surveys: Sequence[_Survey], declared: np.dtype[Any]
) -> np.dtype[Any]:
    """Return the dtype that the column has when the frame is converted whole."""
    found = {survey.types[name] for survey in surveys if name in survey.types} or {declared}
    kinds = {"f" if dtype.kind in "iu" else dtype.kind for dtype in found}
    common = np.result_type(*found) if len(kinds) == 1 else np.dtype(object)
    if common.kind in "iub" and any(len(x.hashes) and name not in x.types for x in surveys):
        return np.dtype(object if common.kind == "b" else float)
    return common


def _as_surveyed(hashes: Hashes, types: Types, table: xr.Dataset) -> xr.Dataset:
    found = _row_hashes(table)
    if not np.array_equal(found, hashes):
        if not np.array_equal(np.sort(found), np.sort(hashes)):
            raise ValueError(
                "A partition of the Dask frame holds other rows each time it is computed, so they "
                "cannot be matched to their labels. Pass frame.persist(), or write it to Parquet."
            )
        order = np.empty(len(found), np.intp)
        order[hashes.argsort()] = found.argsort()
        table = table.isel(obs=order)
    columns = table.variables
    return table.copy(data={name: _as_type(columns[name].values, to) for name, to in types.items()})


def _as_type(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype == dtype or not len(values):
        return values.astype(dtype, copy=False)
    if pd.isna(values).all():
        return np.full(len(values), "NaT" if dtype.kind in "Mm" else np.nan, dtype)
    return pd.Series(values).to_numpy(dtype)
