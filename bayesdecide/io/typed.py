"""Parquet and netCDF files, whose columns already have types."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from numpy.typing import NDArray

from ..core.tables import CATEGORICAL, as_table
from .columns import number_codes, without_date_codes
from .options import READ_AS

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset, Fragment

BLOCK_ROWS = 1 << 16
_MAX_EXACT_INTEGER = 2**53  # the whole numbers that a float holds


class TypedFile:
    """A Parquet file or folder, or a netCDF file: its `names`, row labels and blocks."""

    def __init__(self, path: Path, kind: str = "parquet") -> None:
        with parquet_errors():
            read = _netcdf_table if kind == "netcdf" else _parquet_files
            self.files = read(path.absolute())  # workers have their own folders
            self.schema: pa.Schema = self.files.schema
            rows = self.files.count_rows()
        self.names: list[str] = self.schema.names
        self.index: str | None = None
        self._range: str | None = None  # a named range index, of which pandas saves only the ends
        self.start, self.step = 0, 1
        notes = self.schema.pandas_metadata or {}
        # Arrow brings back a categorical of texts, but not one of numbers.
        self.categorical = [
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
        with parquet_errors():
            first = self.start
            stored = [name for name in names if name != self._range]
            parts = (
                g.to_batches(self.files.schema, stored, batch_size=BLOCK_ROWS)
                for g in self.row_groups()
            )
            for batch in chain.from_iterable(parts):
                columns = {name: batch[name] for name in stored}
                if self._range in names:
                    columns[self._range] = first + self.step * np.arange(len(batch))
                first += self.step * len(batch)
                yield pa.table(columns).select(names)

    def has(self, rows: pc.Expression, name: str) -> bool:
        """Return whether any row meets a condition. Parquet's statistics often spare a scan."""
        with parquet_errors():
            return name != self._range and self.files.count_rows(filter=rows) > 0

    def row_groups(self) -> Iterator["Fragment"]:
        """Yield the pieces that can be read alone, in order."""
        for file in self.files.get_fragments():
            yield from file.split_by_row_group() if hasattr(file, "row_groups") else [file]


def _parquet_files(path: Path) -> "Dataset":
    import pyarrow.dataset

    # In nanoseconds, which is the default, Spark's 9999-12-31 would overflow in silence.
    parquet = pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    if path.is_file():
        with path.open("rb"):  # a refused permission is not damage
            return pyarrow.dataset.dataset(path, format=parquet)
    found = pyarrow.dataset.dataset(path, format=parquet, partitioning="hive")
    if not found.files:
        raise ValueError("This folder holds no Parquet files. Give the name of a file.")
    # part.10 comes after part.9, and a column may be whole numbers in some files only.
    files = sorted(found.files, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    schemas = [found.schema, *(file.physical_schema for file in found.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return pyarrow.dataset.dataset(
        files, schema, parquet, partitioning="hive", partition_base_dir=str(path)
    )


@contextmanager
def parquet_errors() -> Iterator[None]:
    """Turn Arrow's errors into a ValueError that says the file is damaged."""
    try:
        yield
    except PermissionError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"The file is damaged, or is not Parquet: {error}") from None


def _netcdf_table(path: Path) -> "Dataset":
    """Return the variables on one dim as if pandas had saved them in Parquet."""
    import pyarrow.dataset

    try:
        data = xr.load_dataset(path, decode_times=xr.coders.CFDatetimeCoder(time_unit="us"))
    except (OSError, ValueError):
        raise ValueError("The file is damaged, or is not netCDF.") from None
    if not data.data_vars:
        raise ValueError("The file holds no columns. If it is a saved fit, open it with load.")
    table = as_table(data.reset_coords())
    labels = {str(dim): table["obs"] for dim in data.dims if dim in data.coords}
    columns = {str(name): _arrow(x) for name, x in [*labels.items(), *table.items()]}
    notes = {"pandas": json.dumps({"index_columns": [*labels]})}
    return pyarrow.dataset.dataset(pa.table(columns, metadata=notes))


class TypedColumn:
    """A column that keeps its stored type. One dtype serves the whole file, so pieces agree."""

    def __init__(self, source: TypedFile, name: str, record: dict[str, Any]) -> None:
        kind, field = source.schema.field(name).type, pc.field(name)
        categorical = pa.types.is_dictionary(kind)
        self.attrs: dict[str, object] = (
            {CATEGORICAL: 1} if categorical or name in source.categorical else {}
        )
        self.type = kind = kind.value_type if categorical else kind
        record = ({"kind": "labels"} if is_text(kind) else {}) | record
        self.attrs |= {READ_AS: json.dumps(record, ensure_ascii=False)} if record else {}
        self.missing = record.get("missing", [])
        exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        self.has_nulls = exact and source.has(field.is_null(), name)
        if holds_numbers(kind):
            self.missing = number_codes(self.missing)
            if pa.types.is_decimal(kind) or (exact and (self.has_nulls or self.missing)):
                size = pc.abs(field.cast(pa.float64(), safe=False))
                ids = not getattr(kind, "scale", 0) and source.has(
                    size >= float(_MAX_EXACT_INTEGER), name
                )
                self.type = pa.string() if ids else pa.float64()  # a float would round an id
        elif pa.types.is_date(kind):
            self.type = pa.timestamp("us")
        elif pa.types.is_null(kind):
            self.type = pa.float64()

    def cells(self, values: pa.ChunkedArray, start: int | None = None) -> pa.ChunkedArray:
        """Return a block's values as `convert` takes them, which is as they are."""
        return values

    def convert(self, column: pa.ChunkedArray) -> NDArray[np.generic]:
        """Return the values of one block."""
        if pa.types.is_decimal(column.type):  # the direct cast does not give the nearest float
            column = column.cast(pa.string())
        series = column.cast(self.type).to_pandas()
        if pa.types.is_boolean(self.type):
            return series.to_numpy(object if self.has_nulls else bool, copy=True)
        if self.missing and series.dtype.kind in "fO":
            series = series.mask(series.isin(self.missing))
        values = as_table(series.to_frame("cells"))["cells"].values
        return without_date_codes(values, self.missing) if values.dtype.kind == "M" else values


def is_text(kind: pa.DataType) -> bool:
    """Return whether this is a string type, dictionary-encoded or not."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def holds_numbers(kind: pa.DataType) -> bool:
    """Return whether this is an integer, floating or decimal type."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _arrow(column: xr.DataArray) -> pa.Array:
    values = column.values
    if values.dtype.kind in "OSU":  # netCDF writes a missing text as an empty one
        texts = pd.Series(values).map(lambda v: v.decode() if isinstance(v, bytes) else v)
        values = texts.mask(texts == "").to_numpy(object)
    array = pa.array(values, from_pandas=True)
    return array.dictionary_encode() if column.attrs.get(CATEGORICAL) else array
