"""Parquet as a chunked table: each column of each run of row groups is a task of its own."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ..core.partitions import chunked_variable, later
from ..core.tables import CATEGORICAL
from .reader import Reader
from .typed import ParquetFile, to_variable


def read_lazily(reader: Reader, source: ParquetFile, rows: int) -> xr.Dataset:
    """Return the wanted columns unread, in chunks of about `rows`. Only row labels are read now."""
    if texts := [name for name in reader.columns if name in (reader.options.numeric or ())]:
        raise ValueError(f"{texts} are not stored as numbers. Read the file without chunks.")
    runs: list[list[Any]] = []
    sizes: list[int] = []
    for group in source.row_groups():
        size = group.row_groups[0].num_rows
        if not runs or sizes[-1] + size > rows:
            runs.append([])
            sizes.append(0)
        runs[-1].append(group)
        sizes[-1] += size
    if not sum(sizes):
        raise ValueError("The file has no rows.")
    columns = {}
    for name in (name for name in reader.wanted if name != reader.index):
        like = _empty_column(source, name)
        if name in reader.columns or name in source.coded:
            like.attrs[CATEGORICAL] = 1
        parts = [later(partial(_read_column, run, source.files.schema, name)) for run in runs]
        columns[name] = chunked_variable(parts, sizes, like)
    return xr.Dataset(columns, coords={"obs": _labels(reader, source, sum(sizes))})


def _empty_column(source: ParquetFile, name: str) -> xr.Variable:
    """Return no rows, in the dtype that holds every row: a gap changes integers and booleans."""
    kind = source.schema.field(name).type
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    gaps = exact and source.files.count_rows(filter=pc.field(name).is_null()) > 0
    return to_variable(pa.chunked_array([pa.nulls(int(gaps), kind)]))[:0]


def _read_column(groups: Sequence[Any], schema: pa.Schema, name: str) -> Any:
    tables = [group.to_table(schema, [name], use_threads=False) for group in groups]
    return to_variable(pa.concat_tables(tables)[name]).values


def _labels(reader: Reader, source: ParquetFile, count: int) -> Any:
    if reader.index is None or reader.index not in source.files.schema.names:
        return pd.RangeIndex(source.start, source.start + source.step * count, source.step)
    column = pa.concat_tables(source.blocks([reader.index]))[reader.index]
    return np.asarray(to_variable(column).values)
