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
from .cells import Cells
from .columns import Column
from .reader import Reader, as_text
from .typed import ParquetFile, to_variable


def read_lazily(reader: Reader, source: ParquetFile, rows: int) -> xr.Dataset:
    """Return the wanted columns unread, in chunks of about `rows`.

    Read now are the row labels, and the file once if some columns' kinds must be settled.
    """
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
    settled = reader.convert(reader.survey(reader.blocks(rows))) if reader.columns else xr.Dataset()
    columns = {}
    for name in (name for name in reader.wanted if name != reader.index):
        stored, column = reader.stored(name), reader.columns.get(name)
        like = settled[name].variable[:0] if column else _empty_column(source, stored)
        if stored in source.coded and not column:
            like.attrs[CATEGORICAL] = 1
        read = partial(_read_column, source.files.schema, stored, column)
        columns[name] = chunked_variable([later(partial(read, run)) for run in runs], sizes, like)
    return xr.Dataset(columns, coords={"obs": _labels(reader, source, sum(sizes))})


def _empty_column(source: ParquetFile, name: str) -> xr.Variable:
    """Return no rows, in the dtype that holds every row: a gap changes integers and booleans."""
    kind = source.schema.field(name).type
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    gaps = exact and source.files.count_rows(filter=pc.field(name).is_null()) > 0
    return to_variable(pa.chunked_array([pa.nulls(int(gaps), kind)]))[:0]


def _read_column(schema: pa.Schema, name: str, column: Column | None, groups: Sequence[Any]) -> Any:
    tables = [group.to_table(schema, [name], use_threads=False) for group in groups]
    values = pa.concat_tables(tables)[name]
    if column:
        return column.convert(Cells(as_text(values), None, column.gaps))
    return to_variable(values).values


def _labels(reader: Reader, source: ParquetFile, count: int) -> Any:
    index = reader.index and reader.stored(reader.index)
    if index is None or index not in source.files.schema.names:
        return pd.RangeIndex(source.start, source.start + source.step * count, source.step)
    column = pa.concat_tables(source.blocks([index]))[index]
    return np.asarray(to_variable(column).values)
