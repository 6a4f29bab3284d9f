"""From the blocks of a file, in any format, to tables."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from ..core.errors import LimitError, listing
from ..core.labels import require_distinct
from ..core.tables import CATEGORICAL, as_table
from . import sheets
from .atomic import FilePath
from .cells import Cells, Shape
from .columns import Column, RowLabels, settle
from .delimited import DelimitedFile
from .formats import format_of, table_suffix
from .layout import is_total, numbered
from .options import Options, option
from .spellings import respelt
from .typed import NetcdfFile, ParquetFile, holds_numbers, to_variable


@contextmanager
def about_file(path: FilePath, *, folder: bool = False) -> Iterator[Path]:
    """Yield the path of an existing file, and put its name in front of any complaint about it."""
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"There is no file {file}.")
    try:
        if not (file.is_file() or (folder and file.is_dir())):
            raise ValueError("This is a folder or a pipe. Give the name of a file.")
        yield file
    except ValueError as error:
        kind = LimitError if isinstance(error, LimitError) else ValueError
        raise kind(f"{file}: {error}") from None


class Block:
    """Some rows of a file. Its columns of text are `Cells`, which keep what they work out."""

    def __init__(self, table: pa.Table, start: int, columns: dict[str, Column]) -> None:
        self.start, self.size = start, len(table)
        self.columns: dict[str, Any] = dict(zip(table.column_names, table.columns, strict=True))
        for name, column in columns.items():
            self.columns[name] = Cells(as_text(self.columns[name]), start, column.gaps)


class Reader:
    """One file, and what has been settled about its columns."""

    def __init__(self, path: Path, options: Options) -> None:
        self.options = options
        forced = [*(options.categorical or ()), *(options.numeric or ())]
        named = [*filter(None, [options.index]), *(options.columns or ()), *forced]
        self.source = _open(path, options, named)
        self.names = [name or numbered(at) for at, name in enumerate(self.source.names)]
        self.unnamed = set(self.names) - set(self.source.names)
        # A column goes by the name that asked for it, in whatever letter case the file has it.
        self._stored = {name: respelt(name, self.names) for name in named}
        if absent := [name for name in self._stored if self.stored(name) not in self.names]:
            raise ValueError(
                f"There is no column {listing(absent)}. "
                f"The columns are {listing(self.names, most=30)}."
            )
        self.index = options.index or ("obs" if "obs" in self.names else self.source.index)
        chosen = options.columns
        if chosen is None:
            asked = {stored: name for name, stored in self._stored.items()}
            chosen = [asked.get(x, x) for x in self.names if not x.startswith("__index_level_")]
        self.wanted = list(dict.fromkeys([*filter(None, [self.index]), *chosen]))
        used = set(map(self.stored, self.wanted))
        require_distinct([name for name in self.names if name in used], "The column names")
        if "obs" in self.wanted and self.index != "obs":
            raise ValueError(
                f"A column named 'obs' labels the rows, so {self.index!r} cannot. Rename it, or "
                "leave index out."
            )
        self.columns = {name: column for name in self.wanted if (column := self._column(name))}

    def stored(self, name: str) -> str:
        """Return the file's own spelling of a column's name."""
        return self._stored.get(name, name)

    def _column(self, name: str) -> Column | None:
        """Return what reads a column's text, or None if the file's own type stands."""
        options = self.options
        if not isinstance(self.source, ParquetFile | NetcdfFile):
            return (RowLabels if name == self.index else Column)(name, options)
        if name == self.index:
            return None
        numeric = name in (options.numeric or ())
        if name in (options.categorical or ()) or (
            numeric and not holds_numbers(self.source.schema.field(self.stored(name)).type)
        ):
            # These formats mark their own gaps, so NA is a label; nan is a float's NaN as text.
            return Column(name, replace(options, missing=["nan", *(options.missing or ())]))
        return None

    def blocks(self, rows: int | None) -> Iterator[Block]:
        """Yield blocks of this many rows, or one block of them all."""
        start = 0
        for table in _cut(self._tables(), rows):
            yield Block(table, start, self.columns)
            start += len(table)
        if not start:
            raise ValueError(f"The file has the columns {listing(self.names)}, but no rows.")

    def _tables(self) -> Iterator[pa.Table]:
        names = self.wanted or self.names[:1]  # a table without columns has no length
        stored = list(map(self.stored, names))
        if isinstance(self.source, ParquetFile | NetcdfFile):
            for table in self.source.blocks(list(dict.fromkeys(stored))):
                yield table.select(stored).rename_columns(names)
            return
        last = None
        for table in map(_without_empty_rows, self.source.blocks()):
            last = table if len(table) else last
            yield table.rename_columns(self.names).select(stored).rename_columns(names)
        if last:
            labels = [self.stored(name) for name in self.options.categorical or ()]
            _refuse_totals(last.rename_columns(self.names), labels)

    def survey(self, blocks: Iterator[Block]) -> Block:
        """Show every block to the columns, settle them, and return the last block."""
        for block in blocks:
            self._each(block, lambda column, cells: column.observe(cells))
            if not self.columns:
                break
        settle(self.columns.values(), getattr(self.source, "sep", ","))
        return block

    def convert(self, block: Block) -> xr.Dataset:
        """Turn a block into a table, giving up its text column by column."""
        values = self._each(block, lambda column, cells: column.convert(cells), release=True)
        values |= {
            name: to_variable(block.columns[name]) for name in self.wanted if name not in values
        }
        if self.index:
            labels = pd.Index(np.asarray(values.pop(self.index)), copy=False)
        else:
            first, step = getattr(self.source, "start", 0), getattr(self.source, "step", 1)
            first += step * block.start
            labels = pd.RangeIndex(first, first + step * block.size, step)
        kept = [name for name in self.wanted if name in values and not self._is_spare(name)]
        # The columns already have a table's form; `as_table` would go through each label again.
        rows = as_table(pd.DataFrame(index=labels))
        return rows.assign({name: self._variable(name, values[name]) for name in kept})

    def _variable(self, name: str, values: Any) -> xr.Variable:
        if isinstance(values, xr.Variable):
            return values
        marked = {CATEGORICAL: 1} if self.columns[name].forced else {}
        return xr.Variable("obs", values, marked, fastpath=True)

    def _is_spare(self, name: str) -> bool:
        """Tell a column with neither a name nor a value, as a trailing separator leaves."""
        return name in self.unnamed and set(+self.columns[name].counts) == {Shape.GAP}

    def _each(
        self, block: Block, job: Callable[[Column, Cells], Any], *, release: bool = False
    ) -> dict[str, Any]:
        fetch = block.columns.pop if release else block.columns.__getitem__
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            results = pool.map(lambda name: job(self.columns[name], fetch(name)), self.columns)
            return dict(zip(self.columns, results, strict=True))


def open_text(path: Path, options: Options, expected: list[str]) -> DelimitedFile | sheets.Sheet:
    """Open a file whose cells are text, or are read as text, and whose header has `expected`."""
    if table_suffix(path) in sheets.SUFFIXES:
        return sheets.Sheet(path, options, expected)
    return DelimitedFile(path, options, expected)


def _open(
    path: Path, options: Options, expected: list[str]
) -> DelimitedFile | sheets.Sheet | ParquetFile | NetcdfFile:
    kind = format_of(path)
    if kind not in ("parquet", "netcdf"):
        return open_text(path, options, expected)
    if options.names is not None:
        raise ValueError("A file of this format names its own columns. Leave names out.")
    return ParquetFile(path) if kind == "parquet" else NetcdfFile(path)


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


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell a column of any type, with empty text for a gap."""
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


def _refuse_totals(table: pa.Table, labels: list[str]) -> None:
    """Refuse a last row that sums up the others, since it is no case."""
    name, column = next(
        (
            pair
            for pair in zip(table.column_names, table.columns, strict=True)
            if pair[1][-1].as_py()
        ),
        (None, None),
    )
    if column is None or name in labels:
        return
    text = column[-1].as_py()
    if is_total(text) and pc.index(column, text).as_py() == len(column) - 1:
        raise ValueError(
            f"The last row starts with {text!r}, so it seems to be a row of totals. Delete it or, "
            f"if it is a case, pass {option('categorical', str(name))}."
        )
