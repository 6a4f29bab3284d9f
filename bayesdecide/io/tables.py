"""Reading a table from a file, whole or some rows at a time."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from ..core.partitions import chunked_variable, delayed
from .atomic import FilePath
from .columns import TextColumn
from .formats import format_of
from .options import Options
from .reader import Reader, about_file
from .typed import TypedColumn, TypedFile

if TYPE_CHECKING:
    from pyarrow.dataset import Fragment


def read_table(
    path: FilePath,
    *,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    index: str | None = None,
    header: bool | None = None,
    columns: Sequence[str] | None = None,
    categorical: Collection[str] | Mapping[str, Collection[Hashable]] | None = None,
    numeric: Collection[str] | None = None,
    missing: Collection[object] | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    case: str | None = None,
    encoding: str | None = None,
    skip: int = 0,
    sheet: str | None = None,
    totals: bool | None = None,
    like: object = None,
    chunks: int | None = None,
) -> xr.Dataset:
    r"""Read a CSV, TSV, Parquet, xlsx or netCDF file as a table.

    The separator, the header, titles above it and each column's kind are found from the file.
    What is ambiguous, or looks like a typo, raises an error that names the cell and the option.

    Parameters
    ----------
    path : path
        The suffix gives the format; an unknown one means text. Text may be compressed. A
        folder means partitioned Parquet.
    names : list of str, optional
        Column names. If the file has a header too, they replace it.
    sep : str, optional
        The separator: one character, or ``" "`` or ``r"\s+"`` for runs of blanks.
    index : str, optional
        The column of row labels. Otherwise rows are numbered from 0.
    header : bool, optional
        Whether the first row holds names. Without one they are ``column_1``, ``column_2``, ...
    columns : list of str, optional
        Read and check only these columns.
    categorical : list of str or dict, optional
        Columns of labels, read as text even if they look like numbers. With
        ``{column: known labels}``, a cell becomes the known label that it spells, of any type.
    numeric : list of str, optional
        Columns that must hold numbers.
    missing : list, optional
        The texts that mean "no value", in place of ``NA``, ``?`` and the like. ``[]`` keeps a
        label ``NA``. An empty cell is always missing, and so is ``NA`` among numbers.
    decimal : {".", ","}, optional
        The decimal mark.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    case : {"merge", "keep"}, optional
        Whether labels that differ only in letter case are one. By default words are merged and
        codes raise an error.
    encoding : str, optional
        The encoding of a text file, if it is not Unicode or Western Windows text.
    skip : int
        Lines to pass over at the top.
    sheet : str, optional
        The sheet of a workbook, if several hold a table.
    totals : bool, optional
        Whether the last row sums up the others, and is to be left out.
    like : table or Fit, optional
        Read each column as the one of its name was read there: with the same kind and missing
        codes, and the same decimal mark and order of day and month unless the file shows its own.
        Another unit is an error.
    chunks : int, optional
        Return a Dask-backed table with about this many rows in a chunk. Parquet stays on disk
        until it is needed; other formats are read first.

    Returns
    -------
    Dataset
        A variable on ``obs`` for each column. Missing values are NaN, or NaT among dates. The
        attr ``read_as`` of a column records, as JSON, how its text was read.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "loans.csv"
    >>> _ = path.write_text("id;income;status\n007;1.250,5;good\n012;NA;bad\n")
    >>> loans = read_table(path, index="id")
    >>> loans.obs.values.tolist(), loans.income.values.tolist()
    (['007', '012'], [1250.5, nan])
    """
    given = {name: value for name, value in locals().items() if name not in ("path", "chunks")}
    if chunks is not None and (not isinstance(chunks, int) or chunks < 1):
        raise ValueError(f"chunks is a number of rows, 1 or more, not {chunks!r}.")
    with about_file(path, folder=True) as file:
        reader = Reader(file, Options(**given))
        if chunks and isinstance(reader.source, TypedFile) and format_of(file) == "parquet":
            return _read_lazily(reader, reader.source, chunks)
        table = reader.convert(reader.infer_columns(reader.blocks(rows=None)))
    return table.chunk(obs=chunks) if chunks else table


def iter_table(path: FilePath, *, rows: int = 100_000, **options: Any) -> Iterator[xr.Dataset]:
    """Yield the table that `read_table` would return, `rows` rows at a time.

    Text and Parquet files are read in bounded memory. A text file is read twice: first to check
    it and infer each column's kind, so that all the pieces agree.

    Parameters
    ----------
    path, **options
        As in `read_table`, which alone takes ``chunks``.
    rows : int
        The number of rows in each piece but the last.
    """
    if rows < 1:
        raise ValueError(f"rows must be 1 or more, not {rows!r}.")
    with about_file(path, folder=True) as file:
        yield from Reader(file, Options(**options)).pieces(rows)


def _read_lazily(reader: Reader, source: TypedFile, rows: int) -> xr.Dataset:
    """Return Parquet as a Dask-backed table, with a task for each column of each chunk.

    A chunk is a run of row groups with about `rows` rows. Only the row labels and one chunk are
    read now, unless a column's kind has to be inferred.
    """
    runs: list[list[Fragment]] = []
    sizes: list[int] = []
    for group in source.row_groups():
        size = group.row_groups[0].num_rows
        if not runs or sizes[-1] + size > rows:
            runs.append([])
            sizes.append(0)
        runs[-1].append(group)
        sizes[-1] += size
    first = reader.convert(reader.infer_columns(reader.blocks(rows)))
    columns = {}
    for name in map(str, first.data_vars):
        read = partial(
            _read_row_groups, source.files.schema, reader.stored(name), reader.columns[name]
        )
        parts = [delayed(partial(read, run)) for run in runs]
        columns[name] = chunked_variable(parts, sizes, first[name].variable[:0])
    labels = pd.RangeIndex(source.start, source.start + source.step * sum(sizes), source.step)
    if reader.index and (index := reader.stored(reader.index)) in source.files.schema.names:
        labels = _read_row_groups(
            source.files.schema, index, reader.columns[reader.index], chain(*runs)
        )
    return xr.Dataset(columns, coords={"obs": labels})


def _read_row_groups(
    schema: pa.Schema, name: str, column: TextColumn | TypedColumn, groups: Iterable["Fragment"]
) -> NDArray[np.generic]:
    tables = [group.to_table(schema, [name], use_threads=False) for group in groups]
    return column.convert(column.cells(pa.concat_tables(tables)[name]))
