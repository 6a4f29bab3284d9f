"""Reading a table from a file, whole or some rows at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import xarray as xr

from .atomic import FilePath
from .formats import format_of
from .options import Options
from .parquet_parts import read_lazily
from .reader import Reader, about_file
from .typed import TypedFile


def read_table(
    path: FilePath,
    *,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    index: str | None = None,
    header: bool | None = None,
    columns: Sequence[str] | None = None,
    categorical: Collection[str] | Mapping[str, Collection[Any]] | None = None,
    numeric: Collection[str] | None = None,
    missing: Collection[Any] | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    case: str | None = None,
    encoding: str | None = None,
    skip: int = 0,
    sheet: str | None = None,
    totals: bool | None = None,
    like: Any = None,
    chunks: int | None = None,
) -> xr.Dataset:
    r"""Read a CSV, TSV, Parquet, xlsx or netCDF file as a table.

    The separator, the header, titles above it and each column's kind are found from the file.
    What is ambiguous, or looks like a slip, raises an error that names the cell and the option.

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
        label ``NA``. An empty cell is always a gap, and so is ``NA`` among numbers.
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
        A variable on ``obs`` for each column. Gaps are NaN, or NaT among dates. The attr
        ``read_as`` of a column records, as JSON, how its text was read.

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
            return read_lazily(reader, reader.source, chunks)
        table = reader.convert(reader.survey(reader.blocks(rows=None)))
    return table.chunk(obs=chunks) if chunks else table


def iter_table(path: FilePath, *, rows: int = 100_000, **options: Any) -> Iterator[xr.Dataset]:
    """Yield the table that `read_table` would return, `rows` rows at a time.

    Text and Parquet files are read in bounded memory. A text file is read twice: first to check
    it and settle each column's kind, so that all the pieces agree.
    """
    if rows < 1:
        raise ValueError(f"rows must be 1 or more, not {rows!r}.")
    with about_file(path, folder=True) as file:
        yield from Reader(file, Options(**options)).pieces(rows)
