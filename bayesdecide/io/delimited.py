"""Cutting a text file into cells.

CleverCSV finds the separator. Arrow parses whatever is regular, and the csv module the rest.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..core.errors import listing
from .cells import MISSING_CODES, Form, TextCells
from .formats import (
    CORRUPTION_ERRORS,
    is_compressed,
    not_text,
    open_bytes,
    open_text_stream,
    table_suffix,
)
from .layout import HEAD_ROWS, find_layout
from .notes import Row
from .options import BLANKS, Options, option

BLOCK_CHARACTERS = 1 << 21
_SEPARATORS = ",;\t|"
_LONGEST_CELL_LINES = 1000
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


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
        from_r = re.match(r'"[^"]*"([ \t,;])".*"\n"1"\1', "".join(lines[:2]))
        stated = declared or from_r
        self.sep = options.sep or (stated[1] if stated else _find_separator(lines, path))
        head = list(self._rows("".join(lines), options.skip))
        if from_r and len(head) > 1 and len(head[1][1]) == len(head[0][1]) + 1:
            head[0][1].insert(0, "")
        rows = [row for _, row in head]
        self.names, above, self.index, self._body = find_layout(rows, options, expected)
        self._header_lines = head[above - 1][0] if above else options.skip

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with the columns in the order of `names`."""
        with open_text_stream(self.path, self.options) as stream:
            above = sum(1 for _ in islice(stream, self._header_lines))
            text = _next_block(stream)
            while text:
                following = _next_block(stream)
                if len(following) < BLOCK_CHARACTERS:  # the last block has all the notes below
                    text, following = text + following, ""
                yield self._parse(text, above, last=not following)
                above, text = above + text.count("\n"), following

    def read_whole(self, castable: Collection[int]) -> pa.Table | None:
        """Return all the rows if Arrow can parse the whole file, which is much quicker.

        Labels come dictionary-encoded, and decimals come as floats in the `castable` columns.
        """
        if self.sep == BLANKS or self._encoding not in ("utf-8", "utf-8-sig"):
            return None
        head = self._body.table(self._body.first)
        types = [_type_for(column, at in castable) for at, column in enumerate(head.columns)]
        with open_bytes(self.path, "r") as raw:
            source = raw if is_compressed(self.path) else pa.OSFile(str(self.path))
            return self._parse_with_arrow(source, types, self._header_lines, breaks=False)

    def _parse(self, text: str, above: int, *, last: bool) -> pa.Table:
        table, types = None, [pa.string()] * len(self.names)
        # Arrow splits at every single space, so it cannot take runs of blanks.
        runs = ("\t", "  ", "\n ", " \n")
        if self.sep != BLANKS or not any(run in f"\n{text}\n" for run in runs):
            source = pa.BufferReader(text.encode())
            table = self._parse_with_arrow(source, types, 0, breaks='"' in text)
        if table is None:
            table = self._body.cases([*self._rows(text, above)], last=last)
        if _contains(table, b"\n"):  # a stray quote makes one cell of the rows after it
            deque(self._rows(text, above, strict=True), maxlen=0)  # raises at such a quote
        return table

    def _parse_with_arrow(
        self,
        source: IO[bytes] | pa.NativeFile,
        types: list[pa.DataType],
        skip: int,
        *,
        breaks: bool,
    ) -> pa.Table | None:
        """Return None where the csv module must decide: at a doubtful quote, note or empty row."""
        named = {str(at): kind for at, kind in enumerate(types)}
        # Each block is one thread's job, and then a chunk that Python has to visit.
        size = source.size() if isinstance(source, pa.OSFile) else 0
        block = int(np.clip(size / (8 * pa.cpu_count()), 1 << 20, 1 << 22))
        try:
            table = pyarrow.csv.read_csv(
                source,
                pyarrow.csv.ReadOptions(column_names=list(named), skip_rows=skip, block_size=block),
                pyarrow.csv.ParseOptions(delimiter=self.sep, newlines_in_values=breaks),
                pyarrow.csv.ConvertOptions(column_types=named, null_values=["", *MISSING_CODES]),
            )
        except (pa.ArrowException, *CORRUPTION_ERRORS):
            return None
        last = ["" if x is None else str(x) for row in table[-1:].to_pylist() for x in row.values()]
        # In a table of three columns or more, a row with only its first cell may be a heading.
        value_columns = table.columns[1:] if self._body.named > 2 else table.columns
        doubtful = [b' "'] if breaks else [b' "', b"\n", b"\r"]
        odd = _contains(table, *doubtful) or self._body.may_be_note(last)
        return None if odd or (len(types) > 1 and _has_empty_row(value_columns)) else table

    def _rows(self, text: str, above: int, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Yield each row as (number of the line on which it ends, cells)."""
        if self.sep == BLANKS:
            text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
        lines, line = io.StringIO(text), above
        reader = csv.reader(lines, delimiter=self.sep, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                line = above + reader.line_num
                yield line, row
        except csv.Error:
            raise ValueError(
                f"Line {line + 1} opens a quote that is not closed where its cell ends, or has a "
                f"cell of over {csv.field_size_limit():,} characters. Correct that line."
            ) from None


def _has_empty_row(columns: list[pa.ChunkedArray]) -> bool:
    empty = True
    for column in sorted(columns, key=lambda column: column.type != pa.float64()):  # floats first
        if column.type == pa.float64():
            blank = column.is_null()
        else:
            blank = pc.equal(pc.ascii_trim_whitespace(column.cast(pa.string())), "")
        empty = pc.and_(blank, empty)
        if not pc.any(empty).as_py():
            return False
    return True


def _type_for(head: pa.ChunkedArray, castable: bool) -> pa.DataType:
    """Choose the Arrow type in which to read a column, from its first cells."""
    if cast := TextCells(head).cast_values:
        return pa.float64() if castable and cast[0] == Form.POINT else pa.string()
    repeats = 2 * len(head.unique()) < len(head) and (TextCells(head).forms != Form.MISSING).any()
    return _DICTIONARY if repeats else pa.string()


def _contains(table: pa.Table, *marks: bytes) -> bool:
    """Return whether a table's text has any of these byte strings, by searching its buffers."""
    chunks = (getattr(x, "dictionary", x) for column in table.columns for x in column.chunks)
    buffers = (chunk.buffers()[2] for chunk in chunks if chunk.type == pa.string())
    highest = max(map(max, marks))  # digits and letters are all above a quote, and need no copy
    texts = (bytes(x) for x in filter(None, buffers) if np.frombuffer(x, np.uint8).min() <= highest)
    return any(mark[-1] in text and mark in text for text in texts for mark in marks)


def _next_block(stream: TextIO) -> str:
    """Read whole lines, and go on to the end of a quoted cell or of a run of empty lines."""
    parts = [stream.read(BLOCK_CHARACTERS), stream.readline()]
    inside = sum(part.count('"') for part in parts if '"' in part) % 2
    while (inside or parts[-1].isspace()) and parts[-1] and len(parts) < _LONGEST_CELL_LINES:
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
    """Return whether these are columns separated by blanks, and not one column of phrases."""
    rows = [line.split() for line in lines]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
        return False
    return not is_csv or any(re.fullmatch(r"-?[\d.]+", cell) for cell in rows[-1])
