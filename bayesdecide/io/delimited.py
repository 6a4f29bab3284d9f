"""Cutting a text file into cells. CleverCSV finds the separator and Arrow does the parsing."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..core.errors import listing
from .formats import not_text, open_text_stream, table_suffix
from .layout import HEAD_ROWS, Row, find_layout, is_comment
from .options import BLANKS, Options, option

BLOCK_CHARACTERS = 1 << 23
_SEPARATORS = ",;\t|"
_LONGEST_CELL_LINES = 1000


class DelimitedFile:
    """A CSV file or the like: its `names`, and its rows as blocks of text columns."""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        self.path, self.options = path, options
        with open_text_stream(self.path, self.options) as stream:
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

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the rows below the header, with the columns in the order of `names`."""
        with open_text_stream(self.path, self.options) as stream:
            above = sum(1 for _ in islice(stream, self._above))
            while text := _next_block(stream):
                yield self._parse(self._regular(text), above)
                above += text.count("\n")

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
        places = [str(at) for at in range(len(self.names))]
        quoted = '"' in text
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text.encode()),
                pyarrow.csv.ReadOptions(column_names=places),
                pyarrow.csv.ParseOptions(delimiter=self.sep, newlines_in_values=quoted),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            table = text_table(list(self._whole_rows(text, above)), len(places))
        if quoted and _spans_lines(table, text):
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


def _spans_lines(table: pa.Table, text: str) -> bool:
    """Tell whether any cell holds a line break."""
    if text.endswith("\n") and len(table) == text.count("\n"):
        table = table.slice(len(table) - 1)  # each row took one line, but the last may be open
    return any(pc.any(pc.match_substring(column, "\n")).as_py() for column in table.columns)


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
