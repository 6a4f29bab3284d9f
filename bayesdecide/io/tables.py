"""Reading a table from a file, whole or some rows at a time."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ..core.errors import listing
from ..core.labels import require_distinct
from ..core.tables import CATEGORICAL, as_table
from . import sheets
from .atomic import FilePath
from .cells import Cells, Shape
from .columns import Column, RowLabels, settle
from .delimited import DelimitedFile
from .formats import FORMATS, table_suffix
from .options import Options, option
from .typed import NetcdfFile, ParquetFile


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
) -> xr.Dataset:
    r"""Read a CSV, TSV, Parquet, xlsx or netCDF file as a table.

    The separator, the header, titles above it and each column's kind are found from the file.
    What is ambiguous, or looks like a slip, raises an error that names the cell and the option.

    Parameters
    ----------
    path : path
        The suffix gives the format; an unknown one means text. Text may be compressed.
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
        The encoding of a text file, if it is not UTF-8.
    skip : int
        Lines to pass over at the top.
    sheet : str, optional
        The sheet of a workbook, by default the first that holds anything.

    Returns
    -------
    Dataset
        A variable on ``obs`` for each column. Gaps are NaN, or NaT among dates.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "loans.csv"
    >>> _ = path.write_text("id;income;status\n007;1.250,5;good\n012;NA;bad\n")
    >>> loans = read_table(path, index="id")
    >>> loans.obs.values.tolist(), loans.income.values.tolist()
    (['007', '012'], [1250.5, nan])
    """
    options = Options(**{name: value for name, value in locals().items() if name != "path"})
    with about_file(path) as file:
        reader = _Reader(file, options)
        return reader.convert(reader.survey(reader.blocks(rows=None)))


def iter_table(path: FilePath, *, rows: int = 100_000, **options: Any) -> Iterator[xr.Dataset]:
    """Yield the table that `read_table` would return, `rows` rows at a time.

    Text and Parquet files are read in bounded memory. A text file is read twice: first to check
    it and settle each column's kind, so that all the pieces agree.
    """
    if rows < 1:
        raise ValueError(f"rows must be 1 or more, not {rows!r}.")
    with about_file(path) as file:
        reader = _Reader(file, Options(**options))
        reader.survey(reader.blocks(rows))
        yield from map(reader.convert, reader.blocks(rows))


@contextmanager
def about_file(path: FilePath) -> Iterator[Path]:
    """Yield the path of an existing file, and put its name in front of any complaint about it."""
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"There is no file {file}.")
    try:
        if not file.is_file():
            raise ValueError("This is a folder or a pipe. Give the name of a file.")
        yield file
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


class _Block:
    """Some rows of a file. Its columns of text are `Cells`, which keep what they work out."""

    def __init__(self, table: pa.Table, start: int, columns: dict[str, Column]) -> None:
        self.start, self.size = start, len(table)
        self.columns: dict[str, Any] = dict(zip(table.column_names, table.columns, strict=True))
        for name, column in columns.items():
            self.columns[name] = Cells(_as_text(self.columns[name]), start, column.gaps)


class _Reader:
    """One file, and what has been settled about its columns."""

    def __init__(self, path: Path, options: Options) -> None:
        self.options = options
        self.source = _open(path, options)
        self.is_text = isinstance(self.source, DelimitedFile | sheets.Sheet)
        found = self.source.names
        self.names = [name or f"column_{at + 1}" for at, name in enumerate(found)]
        self.unnamed = set(self.names) - set(found)
        self.index = options.index or self._own_index()
        forced = [*(options.categorical or ()), *(options.numeric or ())]
        chosen = self.names if options.columns is None else options.columns
        self.wanted = list(dict.fromkeys([*([self.index] if self.index else []), *chosen]))
        if absent := [name for name in (*self.wanted, *forced) if name not in self.names]:
            raise ValueError(
                f"There is no column {listing(dict.fromkeys(absent))}. "
                f"The columns are {listing(self.names, most=30)}."
            )
        require_distinct([name for name in self.names if name in self.wanted], "The column names")
        self.columns = {
            name: RowLabels(name) if name == self.index else Column(name, options)
            for name in self.wanted
            if self.is_text or (name in forced and name != self.index)
        }

    def _own_index(self) -> str | None:
        """Find the column in which pandas, R or this package saved the row labels."""
        if "obs" in self.names:
            return "obs"
        if isinstance(self.source, ParquetFile | NetcdfFile):
            return self.source.index
        return self.names[0] if self.names[0] in self.unnamed else None

    def blocks(self, rows: int | None) -> Iterator[_Block]:
        """Yield blocks of this many rows, or one block of them all."""
        start = 0
        for table in _cut(self._tables(), rows):
            yield _Block(table, start, self.columns)
            start += len(table)
        if not start:
            raise ValueError(f"The file has the columns {listing(self.names)}, but no rows.")

    def _tables(self) -> Iterator[pa.Table]:
        if isinstance(self.source, ParquetFile | NetcdfFile):
            yield from self.source.blocks(self.wanted)
            return
        last = None
        for table in map(_without_empty_rows, self.source.blocks()):
            last = table if len(table) else last
            yield table.rename_columns(self.names).select(self.wanted)
        if last:
            _refuse_totals(last.rename_columns(self.names), self.options)

    def survey(self, blocks: Iterator[_Block]) -> _Block:
        """Show every block to the columns, settle them, and return the last block."""
        for block in blocks:
            self._each(block, lambda column, cells: column.observe(cells))
            if not self.columns:
                break
        settle(self.columns.values(), getattr(self.source, "sep", ","))
        return block

    def convert(self, block: _Block) -> xr.Dataset:
        """Turn a block into a table, giving up its text column by column."""
        values = self._each(block, lambda column, cells: column.convert(cells), release=True)
        if block.columns:
            typed = as_table(pa.table(block.columns).to_pandas().add_prefix("_"))
            values |= {name: typed[f"_{name}"].variable for name in block.columns}
        if self.index:
            labels = np.asarray(values.pop(self.index))
        else:
            first, step = getattr(self.source, "start", 0), getattr(self.source, "step", 1)
            first += step * block.start
            labels = pd.RangeIndex(first, first + step * block.size, step)
        variables = {
            name: self._variable(name, values[name])
            for name in self.wanted
            if name in values and not self._is_spare(name)
        }
        return as_table(xr.Dataset(variables, coords={"obs": labels}))

    def _variable(self, name: str, values: Any) -> xr.Variable:
        if isinstance(values, xr.Variable):
            return values
        marked = {CATEGORICAL: 1} if self.columns[name].forced else {}
        return xr.Variable("obs", values, marked, fastpath=True)

    def _is_spare(self, name: str) -> bool:
        """Tell a column with neither a name nor a value, as a trailing separator leaves."""
        return name in self.unnamed and set(+self.columns[name].counts) == {Shape.GAP}

    def _each(
        self, block: _Block, job: Callable[[Column, Cells], Any], *, release: bool = False
    ) -> dict[str, Any]:
        fetch = block.columns.pop if release else block.columns.__getitem__
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            results = pool.map(lambda name: job(self.columns[name], fetch(name)), self.columns)
            return dict(zip(self.columns, results, strict=True))


def open_text(path: Path, options: Options) -> DelimitedFile | sheets.Sheet:
    """Open a file whose cells are text, or are to be read as text."""
    if table_suffix(path) in sheets.SUFFIXES:
        return sheets.Sheet(path, options)
    return DelimitedFile(path, options)


def _open(path: Path, options: Options) -> DelimitedFile | sheets.Sheet | ParquetFile | NetcdfFile:
    typed = {"parquet": ParquetFile, "netcdf": NetcdfFile}.get(FORMATS.get(table_suffix(path), ""))
    if typed is None:
        return open_text(path, options)
    if options.names is not None:
        raise ValueError("A file of this format names its own columns. Leave names out.")
    return typed(path)


def _cut(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for table in filter(len, tables):
        held.append(table)
        while rows and sum(map(len, held)) >= rows:
            joined = pa.concat_tables(held)
            yield joined[:rows]
            held = [joined[rows:]]
    if sum(map(len, held)):
        yield pa.concat_tables(held)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = column.cast(pa.string())
    return texts.fill_null("") if texts.null_count else texts


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Drop rows of bare separators. In a table of one column, an empty cell is a gap."""
    if table.num_columns == 1:
        return table
    empty = None
    for column in table.columns:
        blank = pc.or_(pc.equal(column, ""), pc.ascii_is_space(column))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return table
    return table.filter(pc.invert(empty))


def _refuse_totals(table: pa.Table, options: Options) -> None:
    """Refuse a last row that sums up the others, since it is no case."""
    name, column = next(
        (
            pair
            for pair in zip(table.column_names, table.columns, strict=True)
            if pair[1][-1].as_py()
        ),
        (None, None),
    )
    if column is None or name in (options.categorical or ()):
        return
    text = column[-1].as_py()
    if re.fullmatch(r"(?i)\s*((grand )?totals?|sum):?\s*", text) and (
        pc.index(column, text).as_py() == len(column) - 1
    ):
        raise ValueError(
            f"The last row starts with {text!r}, so it seems to be a row of totals. Delete it or, "
            f"if it is a case, pass {option('categorical', str(name))}."
        )
