"""Writing tables: CSV, TSV, Parquet, xlsx or netCDF by suffix, and never half a file."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache, reduce
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import LimitError, listing, plain
from ..core.labels import require_distinct
from ..core.tables import Table, is_frame
from .atomic import FilePath, check_destination, netcdf_bytes, replacing
from .formats import COMPRESSIONS, FORMATS, is_compressed, open_bytes, table_suffix
from .typed import is_text

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
BLOCK_ROWS = 1 << 16
_FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+|[=@])\s*$"
_COLLECTIONS = (tuple, list, frozenset, np.ndarray)


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise unless a table can be written to `path` and that is none of the `inputs`."""
    kind = FORMATS.get(table_suffix(Path(path)))
    if kind is None or (is_compressed(Path(path)) and kind not in ("csv", "tsv")):
        raise ValueError(
            f"Cannot tell which format to write from the name {path}. End it in one of "
            f"{', '.join(FORMATS)}; .csv and .tsv may be followed by {', '.join(COMPRESSIONS)}."
        )
    check_destination(path, inputs=inputs)


def write_table(table: Table, path: FilePath) -> None:
    r"""Write a table in the format that the suffix names, replacing any old file in one step.

    Parameters
    ----------
    table : DataFrame or Dataset on one dim
        A frame's index is written, as the first column, if it has a name; so are the labels of a
        Dataset's dim. Tuples are written as ``{tea, jam}``, and mixed labels as text.
    path : path
        Ends in ``.csv`` or ``.tsv`` (compressed if followed by ``.gz`` or the like), ``.parquet``,
        ``.xlsx`` or ``.nc``. In CSV and TSV, text that a spreadsheet would run as a formula gets
        an apostrophe in front, which `read_table` removes.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "decisions.csv"
    >>> write_table(pd.DataFrame({"decision": [1, "reject"], "gain": [0.5, -2.0]}), path)
    >>> path.read_text()
    'decision,gain\n1,0.5\nreject,-2\n'
    """
    write_tables([table], path)


def write_tables(frames: Iterable[Table], path: FilePath) -> None:
    """Write frames with the same columns, one below the other, as `write_table` would.

    CSV, TSV and Parquet hold one frame in memory at a time. If `frames` raises, nothing is written.
    """
    check_output(path)
    writers = {"parquet": _write_parquet, "xlsx": _write_xlsx, "netcdf": _write_netcdf}
    write = writers.get(FORMATS[table_suffix(Path(path))], _write_text)
    tables = map(_to_arrow, frames)
    first = next(tables, None)
    if first is None or not first.num_columns:
        raise ValueError(f"There are no columns to write to {path}.")
    with replacing(path) as scratch:
        write(_pieces(chain([first], tables), first.column_names), first.column_names, scratch)


def _to_arrow(table: Table) -> pa.Table:
    """Convert a table, with the named levels of its index first."""
    if is_frame(table):
        frame = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    elif isinstance(table, xr.Dataset) and len(table.dims) == 1:
        frame = table.to_dataframe()
        frame = frame if frame.index.name in table.coords else frame.rename_axis(None)
    else:
        dims = f" on {listing(table.dims)}" if hasattr(table, "dims") else ""
        raise ValueError(
            f"Expected a data frame or a Dataset on one dim, but got a {type(table).__name__}"
            f"{dims}. To flatten a result, call to_frame(result) first."
        )
    if levels := [at for at, name in enumerate(frame.index.names) if name is not None]:
        frame = frame.reset_index(levels, allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    require_distinct(names, "The columns to write")
    return pa.table([_array(column) for _, column in frame.items()], names=names)


def _array(column: pd.Series) -> pa.Array:
    """Give a column one type, which is text if its values have several."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = _array(pd.Series(column.cat.categories.to_numpy()))
        return labels.take(pa.array(codes, mask=codes < 0))
    if pd.api.types.infer_dtype(column) not in ("mixed", "mixed-integer", "interval", "period"):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(column, from_pandas=True)
    cache = lru_cache(maxsize=None, typed=True)  # True, 1 and 1.0 are equal keys
    member, text = cache(_member), cache(lambda label: str(plain(label)))
    texts = [
        "{" + ", ".join(map(member, x)) + "}" if isinstance(x, _COLLECTIONS) else text(x)
        for x in column.to_numpy(object)
    ]
    return pa.array(texts, pa.large_string(), mask=column.isna().to_numpy())


def _member(label: object) -> str:
    text = str(plain(label))
    needs_quotes = re.search(r'[,{}"\n]|^\s|\s$|^$', text)
    return json.dumps(text, ensure_ascii=False) if needs_quotes else text


def _pieces(tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
    """Put the columns in order and cut the tables small, so that no step needs much memory."""
    for table in tables:
        if set(table.column_names) != set(names):
            raise ValueError(
                f"Every frame must have the columns of the first, {listing(names)}, "
                f"but one has {listing(table.column_names)}."
            )
        for start in range(0, max(len(table), 1), BLOCK_ROWS):
            yield table.select(names).slice(start, BLOCK_ROWS)


def _with_header(tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
    return chain([pa.table([[name] for name in names], names=names)], tables)


def _write_text(tables: Iterable[pa.Table], names: list[str], path: Path) -> None:
    sep = "\t" if table_suffix(path) == ".tsv" else ","
    with open_bytes(path, "w") as stream:
        for table in _with_header(tables, names):
            stream.write(_lines(table, sep))


def _lines(table: pa.Table, sep: str) -> pa.Buffer:
    columns = [_for_text(column) for column in table.columns]
    texts = [pc.unique(column) for column in columns if is_text(column.type)]
    needs_quotes = any(pc.any(pc.match_substring_regex(t, '[,;"\t\r\n]')).as_py() for t in texts)
    if len(columns) == 1 and columns[0].null_count:  # an empty line would be no row
        columns, needs_quotes = [columns[0].cast(pa.string()).fill_null("")], True
    sink = pa.BufferOutputStream()
    style = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=sep, quoting_style=style)
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), sink, options)
    return sink.getvalue()


def _for_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell a column for CSV. Text that a spreadsheet would run gets an apostrophe in front."""
    if is_text(column.type):
        risky = pc.match_substring_regex(column, _FORMULA)
        if not pc.any(risky).as_py():
            return column
        risky = pc.and_not(risky, pc.match_substring_regex(column, _HARMLESS))
        return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_duration(column.type):
        return pa.chunked_array([pa.array(column.to_pandas().astype("str"))])
    if pa.types.is_timestamp(column.type) and column.type.tz is None:
        for unit, kind in (("day", pa.date32()), ("second", pa.timestamp("s"))):
            if pc.floor_temporal(column, unit=unit).equals(column):
                return column.cast(kind)
    return column


def _common_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """Return types that hold the values of both: 1 and 0.5 are floats, 1 and "reject" text."""
    fields = []
    for pair in zip(first, second, strict=True):
        try:
            schemas = [pa.schema([field]) for field in pair]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pair[0].with_type(pa.large_string()))
    return pa.schema(fields)


def _write_parquet(tables: Iterator[pa.Table], names: list[str], path: Path) -> None:
    from pyarrow import parquet

    first = next(tables)
    writer = parquet.ParquetWriter(path, first.schema)
    try:
        for table in chain([first], tables):
            schema = _common_schema(writer.schema, table.schema)
            if schema != writer.schema:
                # A later frame needs a wider type, so the rows so far are written again.
                writer.close()
                narrow = path.replace(path.with_name(path.name + ".narrow"))
                writer = parquet.ParquetWriter(path, schema)
                with parquet.ParquetFile(narrow) as old:
                    for batch in old.iter_batches():
                        writer.write(batch.cast(schema))
            writer.write(table.cast(schema))
    finally:
        writer.close()


def _write_netcdf(tables: Iterable[pa.Table], names: list[str], path: Path) -> None:
    if refused := [name for name in names if "/" in name or name in ("", ".")]:
        raise ValueError(f"netCDF cannot name a column {listing(refused)}. Write Parquet or CSV.")
    held = list(tables)
    schema = reduce(_common_schema, (table.schema for table in held))
    whole = pa.concat_tables(table.cast(schema) for table in held)
    columns = {name: ("obs", _for_netcdf(whole[name])) for name in names}
    path.write_bytes(netcdf_bytes(xr.Dataset(columns)))


def _for_netcdf(column: pa.ChunkedArray) -> NDArray[np.generic]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    values = column.to_numpy()
    if values.dtype != object:
        return values
    return column.cast(pa.large_string()).fill_null("").to_numpy()


def _write_xlsx(tables: Iterable[pa.Table], names: list[str], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    held = _within_a_sheet(tables, names)
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            value = str(value)
        if isinstance(value, int) and abs(value) >= 10**15:  # a sheet keeps 15 digits
            value = str(value)
        if isinstance(value, date) and value.year < 1900:  # nor has it any earlier day
            value = str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"
        if value.startswith(("=", "+", "-", "@")):
            text.quotePrefix = True  # so that it is still text after the cell is edited
        return text

    try:
        for table in held:
            columns = [_in_utc(column).to_pylist() for column in table.columns]
            for row in zip(*columns, strict=True):
                sheet.append([cell(value) for value in row])
        sheet.close()
    except OSError:
        # On a full disk, a stream or an archive left open would fail again when it is collected.
        with suppress(OSError):
            sheet._writer.close()
        raise
    archive = io.BytesIO()
    book.save(archive)
    path.write_bytes(archive.getvalue())


def _in_utc(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_time = pa.types.is_timestamp(column.type)
    return column.cast(pa.timestamp("us"), safe=False) if is_time else column


def _within_a_sheet(tables: Iterable[pa.Table], names: list[str]) -> list[pa.Table]:
    """Gather header and tables, refusing what a sheet cannot hold before the slow part."""
    held, rows = [], 0
    for table in _with_header(tables, names):
        held.append(table)
        rows += len(table)
        if rows > SHEET_ROWS or len(names) > SHEET_COLUMNS:
            raise LimitError(
                f"An xlsx sheet holds {SHEET_ROWS - 1:,} rows below its header and "
                f"{SHEET_COLUMNS:,} columns, and this table has more. Write .csv or .parquet."
            )
        for name in (name for name in names if is_text(table[name].type)):
            too_long = pc.greater(pc.utf8_length(table[name]), CELL_CHARACTERS)
            control = pc.match_substring_regex(table[name], r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
            if unfit := table[name].filter(pc.or_(too_long, control))[:1].to_pylist():
                raise ValueError(
                    f"Column {name!r} has {unfit[0][:60]!r}, but an xlsx cell holds no control "
                    f"characters and at most {CELL_CHARACTERS:,} others. Write .csv or .parquet."
                )
    return held
