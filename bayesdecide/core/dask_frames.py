"""Reading a Dask data frame as a chunked table, with each row tied to its label.

After a merge or a shuffle, a partition's rows come in another order each time it is computed. The
frame's declared dtypes can be wrong too: a missing value turns integers into floats. So a first
pass records each partition's labels, dtypes and row hashes, and every later pass is put into that
order and cast to those dtypes.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .partitions import compute, delayed, join_lazily

if TYPE_CHECKING:
    from dask._expr import Expr

type Convert = Callable[[pd.DataFrame], xr.Dataset]
type Hashes = NDArray[np.uint64]
type Types = dict[Hashable, np.dtype]


@dataclass(frozen=True)
class _PartitionRecord:
    """What the first pass found in one partition."""

    labels: pd.Index
    hashes: Hashes
    types: Types  # of the columns that hold any value


def is_dask_frame(data: object) -> TypeGuard[pd.DataFrame]:
    """Tell whether this is a Dask data frame, without importing Dask."""
    return _dask_holds(data, pd.DataFrame)


def is_dask_series(data: object) -> bool:
    """Tell whether this is a Dask series, without importing Dask."""
    return _dask_holds(data, pd.Series)


def _dask_holds(data: object, kind: type) -> bool:
    return hasattr(type(data), "to_delayed") and isinstance(getattr(data, "_meta", None), kind)


def lazy_table(frame: Any, convert: Convert) -> tuple[xr.Dataset, pd.Index, str | None]:
    """Return the lazy columns, the row labels, and a hash of the row order.

    `convert` turns a partition into a table. The hash is None unless a shuffle has made the order
    arbitrary.
    """
    parts = [delayed(convert, part) for part in frame.to_delayed()]
    records = compute([delayed(_record, part) for part in parts])
    labels, plan = _labels(records), _query_plan(frame)
    named = frame.index.name is not None or "obs" in frame.columns
    has_labels = named or (labels.is_unique and not _is_renumbered(plan))
    # Only sorting by a key of the rows gives them one order after a shuffle.
    sorted_by_key = has_labels and labels.is_unique and frame.known_divisions
    unordered = _is_shuffled(plan) and not (sorted_by_key and labels.is_monotonic_increasing)
    if unordered and not (has_labels and labels.is_unique):
        records = [_in_fixed_order(record, has_labels) for record in records]
        labels = _labels(records)
    order = _order_hash(records) if unordered else None
    declared = convert(frame._meta)
    types = {name: _common_type(name, records, column.dtype) for name, column in declared.items()}
    like = declared.copy(data={name: np.empty(0, dtype) for name, dtype in types.items()})
    parts = [
        delayed(partial(_as_recorded, record.hashes, types), part)
        for record, part in zip(records, parts, strict=True)
    ]
    return join_lazily(parts, [len(record.hashes) for record in records], like), labels, order


def computed_column(series: Any, name: str) -> pd.Series:
    """Return a Dask series with its labels, by which alone it can be matched to a table."""
    column, plan = series.compute(), _query_plan(series)
    positional = column.index.name is None and _is_renumbered(plan)
    if positional or (_is_shuffled(plan) and not column.index.is_unique):
        raise ValueError(
            f"The Dask series in {name} comes from a merge or a shuffle, and its row labels repeat "
            "or are only positions, so nothing says which case a value belongs to. Give the frame "
            "an index that identifies its rows, with set_index."
        )
    return column


def _record(table: xr.Dataset) -> _PartitionRecord:
    columns = ((name, table.variables[name]) for name in table.data_vars)
    types = {name: x.dtype for name, x in columns if not pd.isna(x.values).all()}
    return _PartitionRecord(table.get_index("obs"), _row_hashes(table), types)


def _labels(records: Sequence[_PartitionRecord]) -> pd.Index:
    labels = [record.labels for record in records if len(record.labels)]
    return labels[0].append(labels[1:]) if labels else pd.Index([])


def _row_hashes(table: xr.Dataset) -> Hashes:
    """Hash values and not labels, which after a merge are only positions."""
    hashes = np.zeros(table.sizes["obs"], np.uint64)
    for column in (table.variables[name] for name in table.data_vars):
        try:
            of_column = pd.util.hash_array(column.values)
        except (TypeError, ValueError):  # a column of lists
            of_column = pd.util.hash_array(np.array([repr(cell) for cell in column.values], object))
        hashes = pd.util.hash_array(hashes) ^ of_column
    return hashes


def _order_hash(records: Sequence[_PartitionRecord]) -> str:
    return hashlib.sha256(np.concatenate([x.hashes for x in records]).tobytes()).hexdigest()[:16]


def _query_plan(frame: Any) -> "Expr":
    return frame.optimize(fuse=False).expr


def _is_shuffled(plan: "Expr") -> bool:
    steps = {type(step).__name__ for step in plan.walk()}
    return any("Shuffle" in step or "P2P" in step for step in steps)


def _is_renumbered(plan: "Expr") -> bool:
    """Tell whether rows are numbered after a shuffle, so that a label's row differs by run."""

    def numbers_rows(step: "Expr") -> bool:
        given = dict(zip(step._parameters, step.operands, strict=False))
        if "left_index" in given:
            return not (given["left_index"] and given["right_index"])
        return type(step).__name__ == "ResetIndex" or given.get("ignore_index") is True

    return any(numbers_rows(step) and _is_shuffled(step) for step in plan.walk())


def _in_fixed_order(record: _PartitionRecord, has_labels: bool) -> _PartitionRecord:
    """Order rows that share a label by their content, so that two calls agree.

    Rows without labels of their own are labelled by their hashes. Positions would match them to the
    wrong costs from another pass.
    """
    labels = record.labels if has_labels else pd.Index((record.hashes >> 1).astype(np.int64))
    order = np.lexsort([record.hashes, pd.factorize(labels, sort=True)[0]])
    return replace(record, labels=labels[order], hashes=record.hashes[order])


def _common_type(
    name: Hashable, records: Sequence[_PartitionRecord], declared: np.dtype
) -> np.dtype:
    """Return the dtype that the column has when the frame is converted whole."""
    found = {record.types[name] for record in records if name in record.types} or {declared}
    kinds = {"f" if dtype.kind in "iu" else dtype.kind for dtype in found}
    common = np.result_type(*found) if len(kinds) == 1 else np.dtype(object)
    all_missing_somewhere = any(len(x.hashes) and name not in x.types for x in records)
    if common.kind in "iub" and all_missing_somewhere:
        return np.dtype(object if common.kind == "b" else float)
    return common


def _as_recorded(hashes: Hashes, types: Types, table: xr.Dataset) -> xr.Dataset:
    """Put a recomputed partition into the recorded row order and dtypes."""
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


def _as_type(values: NDArray[Any], dtype: np.dtype) -> NDArray[Any]:
    if values.dtype == dtype or not len(values):
        return values.astype(dtype, copy=False)
    if pd.isna(values).all():
        return np.full(len(values), "NaT" if dtype.kind in "Mm" else np.nan, dtype)
    return pd.Series(values).to_numpy(dtype)
