"""From the blocks of a file, in any format, to tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import LimitError, listing
from ..core.labels import require_distinct
from ..core.tables import as_table
from . import sheets
from .atomic import FilePath
from .cells import Form
from .columns import RowLabels, TextColumn
from .conventions import infer_formats
from .delimited import DelimitedFile
from .formats import format_of, table_suffix
from .layout import numbered
from .options import Options
from .spellings import respelt
from .totals import without_totals
from .typed import TypedColumn, TypedFile, holds_numbers, is_text

type TextFile = DelimitedFile | sheets.Sheet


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


class RowBlock:
    """Some rows of a file. Its columns of text are `TextCells`, which cache what they parse."""

    def __init__(
        self, table: pa.Table, start: int, columns: Mapping[str, TextColumn | TypedColumn]
    ) -> None:
        self.start, self.size = start, len(table)
        self.columns = {name: c.cells(table[name], start) for name, c in columns.items()}


class Reader:
    """One file and its columns. `infer_columns` sees every block before `convert` reads any."""

    def __init__(self, path: Path, options: Options) -> None:
        self.options = options
        declared = [*(options.categorical or ()), *(options.numeric or ())]
        named = [*filter(None, [options.index]), *(options.columns or ()), *declared]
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
        recalled = {name: respelt(name, self.names) for name in options.like}
        taken = {*self._stored.values(), *(name for name in recalled if name in self.names)}
        self._stored |= {name: own for name, own in recalled.items() if own not in taken}
        self.index = options.index or ("obs" if "obs" in self.names else self.source.index)
        chosen = options.columns
        if chosen is None:
            asked = {stored: name for name, stored in self._stored.items()}
            chosen = [asked.get(x, x) for x in self.names if not x.startswith("__index_level_")]
        wanted = list(dict.fromkeys([*filter(None, [self.index]), *chosen]))
        used = set(map(self.stored, wanted))
        require_distinct([name for name in self.names if name in used], "The column names")
        if "obs" in wanted and self.index != "obs":
            raise ValueError(
                f"A column named 'obs' labels the rows, so {self.index!r} cannot. Rename it, or "
                "leave index out."
            )
        self.columns = {name: self._column(name) for name in wanted}

    @property
    def text_columns(self) -> dict[str, TextColumn]:
        """The columns whose kind has to be inferred from their text."""
        return {name: c for name, c in self.columns.items() if isinstance(c, TextColumn)}

    def stored(self, name: str) -> str:
        """Return the file's own spelling of a column's name."""
        return self._stored.get(name, name)

    def _column(self, name: str) -> TextColumn | TypedColumn:
        options, source = self.options, self.source
        if not isinstance(source, TypedFile):
            return (RowLabels if name == self.index else TextColumn)(name, options)
        if name == self.index:
            return TypedColumn(source, self.stored(name), {})
        column = TextColumn(name, options, is_typed=True)
        kind = source.schema.field(self.stored(name)).type
        numbers = column.expected_kind == "numbers" and not holds_numbers(kind)
        if column.as_labels or numbers or (column.expected_kind == "dates" and is_text(kind)):
            return column
        return TypedColumn(source, self.stored(name), column.record)

    def blocks(self, rows: int | None) -> Iterator[RowBlock]:
        """Yield blocks of this many rows, or one block of them all."""
        start = 0
        for table in _rechunk(self._tables(whole=rows is None), rows):
            yield RowBlock(table, start, self.columns)
            start += len(table)
        if not start:
            raise ValueError(f"The file has the columns {listing(self.names)}, but no rows.")

    def pieces(self, rows: int) -> Iterator[xr.Dataset]:
        """Infer the columns from the whole file, and then yield it this many rows at a time."""
        last = self.infer_columns(self.blocks(rows))
        is_whole = last.start == 0 and last.size < rows
        blocks = [last] if is_whole else self.blocks(rows)
        del last  # a long file holds one block at a time
        yield from map(self.convert, blocks)

    def _tables(self, *, whole: bool) -> Iterator[pa.Table]:
        names = [*self.columns] or self.names[:1]  # a table without columns has no length
        stored, source = list(map(self.stored, names)), self.source
        if isinstance(source, TypedFile):
            for table in source.blocks(list(dict.fromkeys(stored))):
                yield table.select(stored).rename_columns(names)
            return
        parsed = None
        if whole and isinstance(source, DelimitedFile):
            as_text = {
                self.stored(name) for name, c in self.text_columns.items() if not c.allows_cast
            }
            parsed = source.read_whole(
                [at for at, name in enumerate(self.names) if name not in as_text]
            )

        def rows() -> Iterator[pa.Table]:
            return filter(len, source.blocks() if parsed is None else [parsed])

        known = [column.known for column in self.text_columns.values() if column.known]
        for table in without_totals(rows, self.options.totals, known):
            yield table.rename_columns(self.names).select(stored).rename_columns(names)

    def infer_columns(self, blocks: Iterator[RowBlock]) -> RowBlock:
        """Infer the kind and format of each column of text, and return the last block."""
        for block in blocks:
            # The threads end together if the longest texts go first.
            names = sorted(self.text_columns, key=lambda name: -block.columns[name].text_bytes)
            columns = {name: self.columns[name] for name in names}
            _call_in_threads("observe", columns, block.columns.__getitem__)
            if not self.text_columns:
                break
        infer_formats(self.text_columns.values(), getattr(self.source, "sep", ","))
        return block

    def convert(self, block: RowBlock) -> xr.Dataset:
        """Turn a block into a table, freeing its text column by column."""
        values = _call_in_threads("convert", self.columns, block.columns.pop)
        if self.index:
            labels = pd.Index(np.asarray(values.pop(self.index)), copy=False)
        else:
            first, step = getattr(self.source, "start", 0), getattr(self.source, "step", 1)
            first += step * block.start
            labels = pd.RangeIndex(first, first + step * block.size, step)
        # The columns already have a table's form; `as_table` would go through each label again.
        variables = {
            name: xr.Variable("obs", column, self.columns[name].attrs, fastpath=True)
            for name, column in values.items()
            if not self._is_blank(name)
        }
        return as_table(pd.DataFrame(index=labels)).assign(variables)

    def _is_blank(self, name: str) -> bool:
        """Return whether a column has no name and no value, as a trailing separator leaves."""
        column = self.columns[name]
        return (
            name in self.unnamed
            and isinstance(column, TextColumn)
            and column.profile.only(Form.MISSING)
        )


def _call_in_threads(
    method: str, columns: Mapping[str, TextColumn | TypedColumn], cells: Callable[[str], object]
) -> dict[str, NDArray[np.generic]]:
    """Call ``column.method(cells(name))`` for all the columns in parallel."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        results = pool.map(lambda name: getattr(columns[name], method)(cells(name)), columns)
        return dict(zip(columns, results, strict=True))


def open_text(path: Path, options: Options, expected: list[str]) -> TextFile:
    """Open a file whose cells are text, or are read as text, and whose header has `expected`."""
    if table_suffix(path) in sheets.SUFFIXES:
        return sheets.Sheet(path, options, expected)
    return DelimitedFile(path, options, expected)


def _open(path: Path, options: Options, expected: list[str]) -> TextFile | TypedFile:
    kind = format_of(path)
    if kind not in ("parquet", "netcdf"):
        return open_text(path, options, expected)
    unused = ("names", "sep", "header", "encoding", "skip", "sheet", "totals")
    options.refuse("A file of this format, which has its own names and types,", *unused)
    return TypedFile(path, kind)


def _rechunk(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    """Regroup tables into blocks of this many rows, or with None into one."""
    held: list[pa.Table] = []
    for table in filter(len, tables):
        held.append(table)
        while rows and sum(map(len, held)) >= rows:
            joined = pa.concat_tables(held)
            yield joined[:rows]
            held = [joined[rows:]]
    if sum(map(len, held)):
        yield pa.concat_tables(held)
