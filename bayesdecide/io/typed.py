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
            schema = file.schema_arrow
        self.names: list[str] = schema.names
        self.index: str | None = None
        self.start, self.step = 0, 1
        match (schema.pandas_metadata or {}).get("index_columns"):
            case [str(name)] if name in self.names:
                self.index = name
            case [{"start": start, "step": step}]:
                self.start, self.step = start, step

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield the named columns, some rows at a time."""
        with self._open() as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=names):
                yield pa.table(batch).select(names)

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
        self.names: list[str] = self._table.column_names

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield the named columns."""
        yield self._table.select(names)


def _arrow(column: xr.DataArray) -> pa.Array:
    values = column.values
    if values.dtype.kind in "OSU":  # netCDF writes a gap among texts as an empty one
        texts = pd.Series(values).map(lambda v: v.decode() if isinstance(v, bytes) else v)
        values = np.where(texts == "", None, texts)
    array = pa.array(values, from_pandas=True)
    return array.dictionary_encode() if column.attrs.get(CATEGORICAL) else array
