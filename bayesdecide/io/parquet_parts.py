"""Parquet as a chunked table: each column of each run of row groups is a task of its own."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import xarray as xr

from ..core.partitions import chunked_variable, delayed
from .columns import TextColumn
from .reader import Reader
from .typed import TypedColumn, TypedFile


def read_lazily(reader: Reader, source: TypedFile, rows: int) -> xr.Dataset:
    """Return the wanted columns unread, in chunks of about `rows`.

    Read now are the row labels and one chunk, or the whole file once if it has text to settle.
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
    first = reader.convert(reader.survey(reader.blocks(rows)))
    columns = {}
    for name in map(str, first.data_vars):
        read = partial(_read, source.files.schema, reader.stored(name), reader.columns[name])
        parts = [delayed(partial(read, run)) for run in runs]
        columns[name] = chunked_variable(parts, sizes, first[name].variable[:0])
    labels: Any = pd.RangeIndex(source.start, source.start + source.step * sum(sizes), source.step)
    if reader.index and (index := reader.stored(reader.index)) in source.files.schema.names:
        labels = _read(source.files.schema, index, reader.columns[reader.index], chain(*runs))
    return xr.Dataset(columns, coords={"obs": labels})


def _read(
    schema: pa.Schema, name: str, column: TextColumn | TypedColumn, groups: Iterable[Any]
) -> Any:
    tables = [group.to_table(schema, [name], use_threads=False) for group in groups]
    return column.convert(column.cells(pa.concat_tables(tables)[name]))
