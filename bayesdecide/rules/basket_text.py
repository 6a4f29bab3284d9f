"""The text of a basket file: its bytes, its comments and its separator."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..core.errors import listing
from ..io.formats import not_text, open_text_stream, table_suffix
from ..io.options import BLANKS, Options, option

BLOCK_CHARACTERS = 1 << 26
_SEPARATORS = ",;\t|"
_SAMPLE_BYTES = 1 << 16
# "#1 pencil" and "#python" are items; a comment has a blank after its mark, or nothing.
_COMMENT = re.compile(rb'^[ \t]*"?(?:#+|%|```\w*)(?:[ \t].*|[,;]*)\n', re.MULTILINE)
_QUOTED_LIST = re.compile(rb'^"[^"\n]*[,;|][^"\n]*"$', re.MULTILINE)
_TWO_CELLS = re.compile(rb'^(?!"[^"\n]*"$|[^",;|\t\n]*$)', re.MULTILINE)
_PADDING = re.compile(rb'(?<!\0)\0{1,255}(?=[,;|" \t\n]|\Z)')
_PREAMBLE = re.compile(rb'(?:(?:@[A-Z_]+(?:=.*)?|"?sep=."?|[ \t]*)\n)*')


def text_blocks(path: Path, options: Options) -> Iterator[bytes]:
    """Yield runs of UTF-8 lines, each with its newline; skipped lines and comments are blank."""
    with open_text_stream(path, options) as stream:
        text = b"\n" * sum(1 for _ in islice(stream, options.skip))
        while more := stream.read(BLOCK_CHARACTERS) + stream.readline():
            text += more.encode().removeprefix(codecs.BOM_UTF8)
            if b"\0" in text:
                text = _without_padding(text, options)
            text = text if text.endswith(b"\n") else text + b"\n"
            yield _COMMENT.sub(b"\n", text) if any(mark in text for mark in b"#%`") else text
            text = b""


def _without_padding(text: bytes, options: Options) -> bytes:
    """Remove the NULs with which an export of fixed width fills up an item; refuse any other."""
    if re.search(rb"(?:[^\0]\0){3}", text[:_SAMPLE_BYTES]):  # UTF-16, read as something else
        raise not_text(options)
    text = _PADDING.sub(b"", text)
    if (at := text.find(b"\0")) >= 0:
        before = text[text.rfind(b"\n", 0, at) + 1 : at][-40:].decode(errors="ignore")
        raise ValueError(
            f"A line has NUL bytes after {before!r}, so the file may be damaged or not be text. "
            "Export it again, or remove them."
        )
    return text


def split_preamble(text: bytes) -> tuple[bytes, dict[str, str], str | None]:
    """Blank out the lines that SPMF or Excel put on top; return the names and separator in them."""
    above = _PREAMBLE.match(text)[0].decode()  # type: ignore[index]
    if not above.strip():
        return text, {}, None
    names = dict(re.findall(r"^@ITEM=(\d+)=(.*)$", above, re.MULTILINE))
    declared = re.search(r'^"?sep=(.)', above, re.MULTILINE)
    return b"\n" * above.count("\n") + text[len(above.encode()) :], names, declared and declared[1]


def is_one_cell_a_line(text: bytes) -> bool:
    """Return whether each line is a whole basket in quotes, as a spreadsheet saves one column."""
    return bool(_QUOTED_LIST.search(_sample(text))) and not _TWO_CELLS.search(text)


def find_separator(text: bytes, path: Path) -> str:
    """Return the one mark that clearly separates the items."""
    present = [mark for mark in _SEPARATORS if mark.encode() in text]
    if present and b'"' in text:
        text = re.sub(rb'"[^"\n]*"', b"x", text)
        present = [mark for mark in present if mark.encode() in text]
    if len(present) > 1:
        text = re.sub(rb"[ \t]*([,;|])[ \t]*", rb"\1", _sample(text))  # tabs as padding
    if not present:
        return _blank_or_none(text, path)
    if len(present) == 1 and _is_csv(path):
        return present[0]
    lines = [line for line in _sample(text).split(b"\n") if line.strip()]
    uses = {mark: sum(mark.encode() in line for line in lines) for mark in present}
    first, *others = sorted(present, key=uses.__getitem__, reverse=True)
    rivals = [mark for mark in others if uses[mark] and 2 * uses[mark] >= uses[first]]
    # A mark in a few lines of a file that is otherwise split by spaces is no separator.
    if 10 * uses[first] < sum(b" " in line.strip() for line in lines) and not _is_csv(path):
        rivals.append(BLANKS)
    if rivals:
        raise ValueError(
            f"The separator may be any of {listing([first, *rivals])}. "
            f"Name it, as in {option('sep', rivals[0])}."
        )
    return first


def quoted_rows(text: bytes, sep: str, above: int = 0) -> list[list[str]]:
    """Split lines in which quotes protect the separator."""
    padded = re.sub(f'" +(?=[{re.escape(sep)}\n])', '"', text.decode())
    reader = csv.reader(io.StringIO(padded), delimiter=sep, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            if reader.line_num > len(rows) + 1:
                raise csv.Error
            rows.append(row)
    except csv.Error:
        raise ValueError(
            f"Line {above + len(rows) + 1} has a quote that does not close at the end of its item, "
            "on the same line. Correct or remove it."
        ) from None
    return rows


def _sample(text: bytes) -> bytes:
    """Return the start and the end of a long text."""
    return text if len(text) < _SAMPLE_BYTES else text[: _SAMPLE_BYTES // 2] + text[-8192:]


def _is_csv(path: Path) -> bool:
    return table_suffix(path) in (".csv", ".tsv")


def _blank_or_none(text: bytes, path: Path) -> str:
    """Without any mark, spaces separate; but a CSV file of phrases may have one item a line."""
    if _is_csv(path) and re.search(rb"[^\d\s] +[^\d\s]", _sample(text)):
        raise ValueError(
            "The file has no commas, so a line may be one item or several. "
            f"Pass {option('sep', ',')} or {option('sep', 'space')}."
        )
    return BLANKS
