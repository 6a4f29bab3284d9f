"""Parquet and netCDF files, whose columns already have types."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from ..core.tables import CATEGORICAL, as_table

BLOCK_ROWS = 1 << 16


class ParquetFile:
    """A Parquet file: its `names`, the column or the range that labels its rows, and its blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self.schema: pa.Schema = file.schema_arrow
            rows = file.metadata.num_rows
        self.names: list[str] = self.schema.names
        self.index: str | None = None
        self._range: str | None = None  # a named range index, of which pandas saves only the ends
        self.start, self.step = 0, 1
        notes = self.schema.pandas_metadata or {}
        # Arrow brings back a categorical of texts, but not one of numbers.
        self._coded = [
            c["name"] for c in notes.get("columns", ()) if c["pandas_type"] == "categorical"
        ]
        match notes.get("index_columns"):
            case [str(name)] if name in self.names:
                self.index = name
            case [{"start": a, "stop": b, "step": c, "name": name}] if len(range(a, b, c)) == rows:
                self.start, self.step = a, c
                if isinstance(name, str) and name not in self.names:
                    self.index = self._range = name
                    self.schema = self.schema.append(pa.field(name, pa.int64()))
                    self.names.append(name)

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield the named columns, some rows at a time."""
        with self._open() as file:
            first = self.start
            stored = [name for name in names if name != self._range]
            for batch in file.iter_batches(BLOCK_ROWS, columns=stored):
                columns = {
                    name: batch[name].dictionary_encode() if name in self._coded else batch[name]
                    for name in stored
                }
                if self._range in names:
                    columns[self._range] = first + self.step * np.arange(len(batch))
                first += self.step * len(batch)
                yield pa.table(columns).select(names)

    @contextmanager
    def _open(self) -> Iterator["pa.parquet.ParquetFile"]:
        import pyarrow.parquet

        with self.path.open("rb"):  # a refused permission is not damage
            pass
        try:
            with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as f:
                yield f
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"The file is damaged, or is not Parquet: {error}") from None


class NetcdfFile:
    """A netCDF file on one dim, with the same members as `ParquetFile`."""

    start, step = 0, 1

    def __init__(self, path: Path) -> None:
        try:
            data = xr.load_dataset(path)
        except (OSError, ValueError):
            raise ValueError("The file is damaged, or is not netCDF.") from None
        if not data.data_vars:
            raise ValueError("The file holds no columns. If it is a saved fit, open it with load.")
        table = as_table(data.reset_coords())
        (dim,) = data.dims
        self.index = str(dim) if dim in data.coords else None
        columns = {self.index: table["obs"]} if self.index else {}
        columns |= {str(name): column for name, column in table.data_vars.items()}
        self._table = pa.table({name: _arrow(column) for name, column in columns.items()})
        self.schema: pa.Schema = self._table.schema
        self.names: list[str] = self.schema.names

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield the named columns."""
        yield self._table.select(names)


def holds_numbers(kind: pa.DataType) -> bool:
    """Tell a type that needs no parsing to be numeric."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def to_variable(column: pa.ChunkedArray) -> xr.Variable:
    """Convert a typed column to the form that it has in a table."""
    if pa.types.is_integer(column.type) and column.null_count:
        try:
            column = column.cast(pa.float64())
        except pa.ArrowInvalid:  # ids that a float would round
            column = column.cast(pa.string())
    return as_table(pa.table({"cells": column}).to_pandas())["cells"].variable


def _arrow(column: xr.DataArray) -> pa.Array:
    values = column.values
    if values.dtype.kind in "OSU":  # netCDF writes a gap among texts as an empty one
        texts = pd.Series(values).map(lambda v: v.decode() if isinstance(v, bytes) else v)
        values = texts.mask(texts == "").to_numpy(object)
    array = pa.array(values, from_pandas=True)
    return array.dictionary_encode() if column.attrs.get(CATEGORICAL) else array
