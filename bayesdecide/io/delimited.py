"""Cutting a text file into cells. CleverCSV finds the separator and Arrow does the parsing."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from ..core.errors import listing
from .cells import GAPS, Cells, Shape
from .formats import not_text, open_bytes, open_text_stream, table_suffix
from .layout import HEAD_ROWS, Row, count_footnotes, find_layout, is_comment
from .options import BLANKS, Options, option

BLOCK_CHARACTERS = 1 << 23
_SEPARATORS = ",;\t|"
_LONGEST_CELL_LINES = 1000


class DelimitedFile:
    """A CSV file or the like: its `names`, and its rows as blocks of text columns."""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        options.refuse("A text file", "sheet")
        with open_text_stream(path, options) as stream:
            self.path, self.options = path, replace(options, encoding=stream.encoding)
            lines = list(islice(stream, options.skip, options.skip + HEAD_ROWS))
        opening = "".join(lines[:1])
        if opening.count("\0") > 1:
            raise not_text(options)
        declared = re.fullmatch(r'"?sep=(.)"?\n', opening)  # a line meant for Excel
        if declared:
            lines[0] = "\n"
        self.sep = options.sep or (declared[1] if declared else _find_separator(lines, path))
        head = list(self._rows(self._regular("".join(lines)), options.skip))
        layout = find_layout([row for _, row in head], options, expected)
        self.names, self.index = layout.names, layout.index
        self._above = head[layout.above - 1][0] if layout.above else options.skip
        self._head = [row for _, row in head[layout.above :] if len(row) == len(self.names)]

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with the columns in the order of `names`."""
        with open_text_stream(self.path, self.options) as stream:
            above = sum(1 for _ in islice(stream, self._above))
            text = _next_block(stream)
            while text:
                following = _next_block(stream)
                if len(following) < BLOCK_CHARACTERS:  # the last block has all the notes below
                    text, following = self._without_footnotes(text + following), ""
                yield self._parse(self._regular(text), above)
                above, text = above + text.count("\n"), following

    def at_once(self, plain: Collection[int]) -> pa.Table | None:
        """Return all the rows if Arrow can read the file as it is, which is much quicker.

        The columns at the `plain` places come as floats, if they begin with plain decimals.
        """
        if self.sep == BLANKS or self.options.encoding not in ("utf-8", "utf-8-sig"):
            return None
        head = text_table(self._head, len(self.names))
        starts = [Cells(column).plain for column in head.columns]
        floats = [at for at in plain if (start := starts[at]) and start[0] == Shape.POINT]
        try:
            with open_bytes(self.path, "r") as raw:
                table = self._arrow(
                    self.path if self.path.suffix == ".csv" else raw, floats, self._above
                )
        except (pa.ArrowException, OSError, EOFError):
            return None
        last = [str(cell or "") for row in table[-1:].to_pylist() for cell in row.values()]
        odd = (_holds(column, text) for column in table.columns for text in (b"\n", b"\r", b'"'))
        # A row of NA alone is a case and one of bare separators is not, but both are nulls here.
        blank = len(floats) == len(last) and all(column.null_count for column in table.columns)
        return None if blank or any(odd) or count_footnotes([["0"], [], last], len(last)) else table

    def _arrow(
        self, source: Any, floats: Collection[int] = (), skip: int = 0, **parsing: Any
    ) -> Any:
        types = {
            str(at): pa.float64() if at in floats else pa.string() for at in range(len(self.names))
        }
        return pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(column_names=list(types), skip_rows=skip),
            pyarrow.csv.ParseOptions(delimiter=self.sep, **parsing),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=["", *GAPS]),
        )

    def _without_footnotes(self, text: str) -> str:
        lines = text.rsplit("\n", HEAD_ROWS)
        # A line with an odd number of quotes is part of a cell.
        whole = list(takewhile(lambda line: line.count('"') % 2 == 0, lines[:-HEAD_ROWS:-1]))
        tail = [row for _, row in self._rows(self._regular("\n".join(whole[::-1]) + "\n"), 0)]
        notes = count_footnotes(tail, len(self.names))
        return "\n".join([*lines[:-notes], ""]) if notes else text

    def _regular(self, text: str) -> str:
        """Remove the blanks outside quotes that Arrow would take for data."""
        if self.sep != BLANKS and not ('"' in text and ' "' in text):
            return text
        parts = text.split('"')
        outside = '"'.join(parts[::2])
        if self.sep == BLANKS:
            outside = outside.replace("\t", " ")
            while "  " in outside:
                outside = outside.replace("  ", " ")
            outside = outside.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        else:
            outside = re.sub(f'{re.escape(self.sep)} +"', lambda _: f'{self.sep}"', outside)
        parts[::2] = outside.split('"')
        return '"'.join(parts)

    def _parse(self, text: str, above: int) -> pa.Table:
        quoted = '"' in text
        try:
            table = self._arrow(pa.BufferReader(text.encode()), newlines_in_values=quoted)
        except pa.ArrowInvalid:
            table = text_table(list(self._whole_rows(text, above)), len(self.names))
        if quoted and any(_holds(column, b"\n") for column in table.columns):
            # A stray quote makes one cell of the rows after it, and Arrow does not mind.
            deque(self._rows(text, above, strict=True), maxlen=0)
        return table

    def _whole_rows(self, text: str, above: int) -> Iterator[Row]:
        """Go through a block that Arrow refused, to pass over what is no row or name what is."""
        width = len(self.names)
        named = max((at + 1 for at, name in enumerate(self.names) if name), default=width)
        for line, row in self._rows(text, above):
            if len(row) != width and (not "".join(row).strip() or is_comment(row)):
                continue
            if len(row) < named or "".join(row[width:]).strip():
                raise ValueError(
                    f"Line {line} has {len(row)} cells where the table has {width}: "
                    f"{listing((cell[:40] for cell in row), most=5)}. Correct or delete it. "
                    f"A cell that holds {self.sep!r} needs quotes, and a quote must be closed."
                )
            yield (row + [""] * width)[:width]

    def _rows(self, text: str, above: int, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Yield each row after the number of the line on which it ends."""
        reader = csv.reader(io.StringIO(text), delimiter=self.sep, strict=strict)
        line = above
        try:
            for row in reader:
                line = above + reader.line_num
                yield line, row
        except csv.Error:
            raise ValueError(
                f"Line {line + 1} opens a quote that is not closed where its cell ends, or has a "
                f"cell of over {csv.field_size_limit():,} characters. Correct that line."
            ) from None


def text_table(rows: list[Row], width: int) -> pa.Table:
    """Turn rows of equal length into text columns."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table({str(at): pa.array(cells, pa.string()) for at, cells in enumerate(columns)})


def _holds(column: pa.ChunkedArray, byte: bytes) -> bool:
    """Tell whether a byte is anywhere in a column of text, by searching its buffers whole."""
    buffers = (chunk.buffers()[2] for chunk in column.chunks if chunk.type == pa.string())
    return any(byte in buffer.to_pybytes() for buffer in buffers if buffer)


def _next_block(stream: TextIO) -> str:
    """Read whole lines, and go on to the end of a quoted cell that spans several."""
    parts = [stream.read(BLOCK_CHARACTERS), stream.readline()]
    inside = sum(part.count('"') for part in parts if '"' in part) % 2
    while inside and parts[-1] and len(parts) < _LONGEST_CELL_LINES:
        parts.append(stream.readline())
        inside ^= parts[-1].count('"') % 2
    return "".join(parts)


def _find_separator(lines: list[str], path: Path) -> str:
    lines = [line for line in lines if line.strip() and not line.startswith("# ")][:30]
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    # A separator is in most lines of the table, and a title may take the upper half.
    lower = unquoted[len(lines) // 2 :]
    likely = [s for s in _SEPARATORS if 2 * sum(s in line for line in lower) >= max(len(lower), 1)]
    likely = [s for s in likely if all(s in line for line in unquoted)] or likely
    suffix = table_suffix(path)
    if suffix == ".tsv" and "\t" in likely:
        return "\t"
    if likely:
        return likely[0] if len(likely) == 1 else _detect("".join(lines).replace("\0", ""), likely)
    is_csv = suffix in (".csv", ".tsv")
    if _is_blank_separated(unquoted if is_csv else lower, is_csv):
        return BLANKS
    return next((s for s in _SEPARATORS if s in "".join(unquoted[:1])), ",")


def _detect(sample: str, likely: list[str]) -> str:
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=likely, method="consistency")
    if dialect is None or not dialect.delimiter:
        raise ValueError(
            f"The separator may be any of {listing(likely)}. "
            f"Name it, as in {option('sep', likely[-1])}."
        )
    return dialect.delimiter


def _is_blank_separated(lines: list[str], is_csv: bool) -> bool:
    """Tell columns set apart by blanks from one column of phrases."""
    rows = [line.split() for line in lines]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return False
    return not is_csv or any(re.fullmatch(r"-?[\d.]+", cell) for cell in rows[-1])
