"""Cutting a text file into cells. CleverCSV finds the separator and Arrow does the parsing."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..core.errors import listing
from .cells import GAPS, Cells, Shape
from .formats import DAMAGE, is_compressed, not_text, open_bytes, open_text_stream, table_suffix
from .layout import HEAD_ROWS, Row, count_footnotes, find_layout, is_comment
from .options import BLANKS, Options, option

BLOCK_CHARACTERS = 1 << 23
_SEPARATORS = ",;\t|"
_LONGEST_CELL_LINES = 1000
_CODED = pa.dictionary(pa.int32(), pa.string())


class DelimitedFile:
    """A CSV file or the like: its `names`, and its rows as blocks of text columns."""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        options.refuse("A text file", "sheet")
        with open_text_stream(path, options, head=True) as stream:
            self.path, self.options, self._encoding = path, options, stream.encoding
            lines = list(islice(stream, options.skip, options.skip + HEAD_ROWS))
        opening = "".join(lines[:1])
        if opening.count("\0") > 1:
            raise not_text(options)
        declared = re.fullmatch(r'"?sep=(.)"?\n', opening)  # a line meant for Excel
        if declared:
            lines[0] = "\n"
        # R's write.table numbers the rows, and leaves that column out of the header.
        of_r = re.match(r'"[^"]*"([ \t,;])".*"\n"1"\1', "".join(lines[:2]))
        shown = declared or of_r
        self.sep = options.sep or (shown[1] if shown else _find_separator(lines, path))
        head = list(self._rows(self._regular("".join(lines)), options.skip))
        if of_r and len(head) > 1 and len(head[1][1]) == len(head[0][1]) + 1:
            head[0][1].insert(0, "")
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

        Labels come coded, and decimals come as floats if they are at one of the `plain` places.
        """
        if self.sep == BLANKS or self._encoding not in ("utf-8", "utf-8-sig"):
            return None
        head = text_table(self._head, len(self.names))
        types = [_type_for(column, at in plain) for at, column in enumerate(head.columns)]
        try:
            with open_bytes(self.path, "r") as raw:
                source = raw if is_compressed(self.path) else pa.OSFile(str(self.path))
                table = self._arrow(source, types, self._above)
        except (pa.ArrowException, *DAMAGE):
            return None
        last = [str(cell or "") for row in table[-1:].to_pylist() for cell in row.values()]
        odd = (_holds(column, b'\n\r"') for column in table.columns)
        # A row of NA alone is a case and one of bare separators is not, but both are nulls here.
        unclear = any(odd) or _empty_rows(table) is not None
        return None if unclear or count_footnotes([["0"], [], last], len(last)) else table

    def _arrow(self, source: Any, types: list[pa.DataType], skip: int = 0, **parsing: Any) -> Any:
        named = {str(at): kind for at, kind in enumerate(types)}
        return pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(column_names=list(named), skip_rows=skip),
            pyarrow.csv.ParseOptions(delimiter=self.sep, **parsing),
            pyarrow.csv.ConvertOptions(column_types=named, null_values=["", *GAPS]),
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
        quoted, types = '"' in text, [pa.string()] * len(self.names)
        try:
            table = self._arrow(pa.BufferReader(text.encode()), types, newlines_in_values=quoted)
        except pa.ArrowInvalid:
            table = text_table(list(self._whole_rows(text, above)), len(self.names))
        if quoted and any(_holds(column, b"\n") for column in table.columns):
            # A stray quote makes one cell of the rows after it, and Arrow does not mind.
            deque(self._rows(text, above, strict=True), maxlen=0)
        return without_empty_rows(table)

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


def without_empty_rows(table: pa.Table) -> pa.Table:
    """Drop rows of bare separators."""
    empty = _empty_rows(table)
    return table if empty is None else table.filter(pc.invert(empty))


def _empty_rows(table: pa.Table) -> Any:
    """Mark the empty rows, if there are any. In a table of one column, an empty cell is a gap."""
    if table.num_columns == 1 or any(_is_filled(column) for column in table.columns):
        return None
    empty = True
    for column in table.columns:
        texts = column.is_null() if column.type == pa.float64() else _is_blank(column)
        if not pc.any(empty := pc.and_(texts, empty)).as_py():
            return None
    return empty


def _is_filled(column: pa.ChunkedArray) -> bool:
    """Tell a column without an empty cell, where that takes no pass over it."""
    if column.type == _CODED:
        return not any(pc.any(_is_blank(chunk.dictionary)).as_py() for chunk in column.chunks)
    return column.type == pa.float64() and not column.null_count


def _is_blank(texts: Any) -> Any:
    texts = texts.cast(pa.string())
    return pc.or_(pc.equal(texts, ""), pc.ascii_is_space(texts))


def _type_for(head: pa.ChunkedArray, plain: bool) -> pa.DataType:
    if start := Cells(head).plain:
        return pa.float64() if plain and start[0] == Shape.POINT else pa.string()
    repeats = 2 * len(head.unique()) < len(head) and (Cells(head).shapes != Shape.GAP).any()
    return _CODED if repeats else pa.string()


def _holds(column: pa.ChunkedArray, marks: bytes) -> bool:
    """Tell whether any of these bytes is in a column's text, by searching its buffers whole."""
    chunks = (getattr(chunk, "dictionary", chunk) for chunk in column.chunks)
    buffers = (chunk.buffers()[2] for chunk in chunks if chunk.type == pa.string())
    return any(mark in text for text in map(bytes, filter(None, buffers)) for mark in marks)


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
