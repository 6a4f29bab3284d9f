"""Finding the table in a text file or a sheet: titles, header and names, and the notes below."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pyarrow as pa

from ..core.errors import listing
from .amounts import is_unit
from .cells import WORDS, Cells, Shape, tidy_list
from .options import Options, option

HEAD_ROWS = 200
NOTE = re.compile(r"(?i)(source|note|quelle|fuente|fonte)s? ?:|[*©†#] ")
_MARKS = re.compile(r"\w:( |$)|^[*(©†]|^# |^[-=_#`]{3}")

type Row = list[str]


@dataclass(frozen=True)
class Layout:
    """Where a table lies, and what its columns are called."""

    names: list[str]  # "" for a column without a name
    above: int  # rows above the data
    index: str | None  # the unnamed first column in which pandas and R save row labels


def find_layout(head: list[Row], options: Options, expected: Collection[str]) -> Layout:
    """Work out the layout from the first rows, blank ones included.

    A row that holds all the `expected` names is the header.
    """
    used = [at for at, row in enumerate(head) if _filled(row)]
    if not used:
        raise ValueError("The file is empty.")
    rows = [[cell.strip() for cell in head[at]] for at in used]
    width = _width(rows)
    naming = _row_naming(rows, width, expected) if options.names is None else None
    notes = _count_notes(rows, width) if naming is None else naming
    first, *body = rows[notes:]
    if len(first) < width and any(any(row[len(first) :]) for row in body):
        skip = option("skip", options.skip + used[notes] + 1)
        raise ValueError(
            f"The table seems to start at {listing(first)}, with {len(first)} cells, but most rows "
            f"have {width}. If that is a title, pass {skip}; if it is the header, give every "
            "column a name there, row numbers too; if the columns are cut wrongly, name the "
            "separator with sep (--sep)."
        )
    first = tidy_list(first)
    body = [(row + [""] * len(first))[: len(first)] for row in body]
    header = options.header
    if header is None:
        header = naming is not None or _has_header(first, body, options)
    names = _names(first, body, header, options)
    labelled = not names[0] and body and all(row[0] for row in body)
    return Layout(names, used[notes] + header, numbered(0) if labelled else None)


def numbered(at: int) -> str:
    """Name the column at a position, for want of a name in the file."""
    return f"column_{at + 1}"


def is_comment(row: Row) -> bool:
    """Tell a row that opens with ``#``, unless that starts an id such as ``#12`` or ``#N/A``."""
    opening = row[0].lstrip()
    return opening.startswith("#") and (len(row) == 1 or opening[1:2] in ("", " ", "#"))


def count_footnotes(tail: list[Row], width: int) -> int:
    """Count the last rows that are notes below a table, and the empty ones among them."""
    rows = [[cell.strip() for cell in row] for row in tail]
    start = len(rows)
    while start and (not any(rows[start - 1]) or _may_be_note(rows[start - 1], width)):
        start -= 1
    if width == 1 or not start:
        return 0
    spaced = start > 1 and not any(rows[start - 2])  # so an empty row sets nothing apart
    below_values = _is_value(_shapes(rows[start - 1][:1])).any()
    longest = max(len(row[0].split()) for row in rows[:start] if row)  # names may be long too
    for at, row in enumerate(rows[start:], start):
        text = next(filter(None, row), "")
        marked, words = bool(_MARKS.search(text)), len(text.split())
        if at > start and not spaced and not any(rows[at - 1]):
            is_note = marked or words > 1 or len(row) < width
        elif len(row) != width:
            is_note = marked or words > (1 if below_values else max(3, longest))
        else:  # it has the cells of a case, so it must be unlike any
            prose = words > max(4, longest + 1) and sum(not w.istitle() for w in text.split()) > 2
            wordy = words > 1 if below_values else words > 2 if marked else prose
            is_note = _filled(row) == 1 and text == row[0] and (wordy or bool(NOTE.match(text)))
        if text and is_note:
            return len(rows) - at
    return 0


def _may_be_note(row: Row, width: int) -> bool:
    text = next(filter(None, row))
    if not re.search(r"[^\W\d]{2}|^[-=_*#`]{3}", text) or _is_value(_shapes([text])).any():
        return False
    if _filled(row) == 1 or 2 * len(row) <= width:
        return True
    if len(row) != width:
        return text.count(" ") > 2 or bool(_MARKS.search(text))
    return text.endswith(":") and 2 * _filled(row) <= width


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1 and not is_comment(row))
    return widths.most_common(1)[0][0] if widths else 1


def _shapes(row: Row) -> np.ndarray:
    cells = Cells(pa.chunked_array([row], pa.string()))
    amounts = [unit is not None and is_unit(unit) for unit in cells.amounts[1]]
    return np.where(amounts, Shape.NEUTRAL, cells.shapes)[cells.coded[0]]


def _is_value(found: np.ndarray) -> np.ndarray:
    return ~np.isin(found, [*WORDS, Shape.GAP, Shape.VOID])


def _row_naming(rows: list[Row], width: int, expected: Collection[str]) -> int | None:
    """Find the row of the expected names: the first, or one below notes that are less full."""
    wanted = {str(name).casefold() for name in expected}
    for at, row in enumerate(rows if wanted else ()):
        if wanted <= {cell.casefold() for cell in row} and len(row) >= width:
            above = (other for other in rows[:at] if not is_comment(other))
            return at if all(_filled(other) < _filled(row) for other in above) else None
    return None


def _count_notes(rows: list[Row], width: int) -> int:
    """Count the titles and comments on top. No row that could be data is among them."""
    fullest = max((_filled(row) for row in rows if not is_comment(row)), default=0)

    def is_sparse(row: Row) -> bool:
        return is_comment(row) or 2 * _filled(row) <= fullest

    def is_title(row: Row) -> bool:
        if is_comment(row):
            return len(row) != width or width == 1
        return len(row) == 1 and width > 2 and not _is_value(_shapes(row)).any()

    sparse = len(list(takewhile(is_sparse, rows[:-1])))
    if sparse and _is_plain_header(rows[sparse], rows[sparse + 1 :]):
        return sparse
    return len(list(takewhile(is_title, rows[:-1])))


def _is_plain_header(row: Row, body: list[Row]) -> bool:
    """Tell a row of words above columns of values."""
    body = [other for other in body if len(other) == len(row)]
    for_header, for_data = _votes(row, body)
    return for_header > for_data


def _votes(first: Row, body: list[Row]) -> tuple[int, int]:
    """Count the columns with a word above values, and those that start with a value."""
    top = _shapes(first)
    below = _shapes([cell for row in body for cell in row]).reshape(len(body), len(first))
    # A month above anything but months is a column's name.
    top[(top == Shape.MONTH) & ~(below == Shape.MONTH).any(axis=0)] = Shape.WORD
    of_values = _is_value(below).sum(axis=0) > np.isin(below, WORDS).sum(axis=0)
    return int((np.isin(top, WORDS) & of_values).sum()), int(_is_value(top).sum())


def _has_header(first: Row, body: list[Row], options: Options) -> bool:
    given = [str(name).casefold() for name in options.names or ()]
    if given and given == [cell.casefold() for cell in first]:
        return True
    for_header, for_data = _votes(first, body)
    if for_header > for_data:
        return True
    if for_header == for_data == 0:
        if (verdict := _header_among_words(first, body, given)) is not None:
            return verdict
    elif not for_header and not _counts_up(first, named=bool(given)):
        return False
    raise ValueError(
        f"The first row, {listing(first)}, may be column names or data. "
        f"Pass {option('header', True)} or {option('header', False)}."
    )


def _header_among_words(first: Row, body: list[Row], given: list[str]) -> bool | None:
    """Judge a table of words alone, in which a label recurs and a name does not."""
    columns = [[row[at] for row in body] for at in range(len(first))]
    recurring = sum(cell in column for cell, column in zip(first, columns, strict=True) if cell)
    if not given and not recurring:
        return True
    if not given:  # in files that were joined end to end, the header recurs as a whole
        return False if 2 * recurring > len(first) and first not in body else None
    if recurring:
        return False
    repetitive = any(len(set(column)) < len(column) for column in columns)
    return None if repetitive or {cell.casefold() for cell in first} & set(given) else False


def _counts_up(first: Row, *, named: bool) -> bool:
    """Tell numbers that could be names: years in turn, or a frame's 0, 1, 2."""
    values = [
        cell for cell, is_value in zip(first, _is_value(_shapes(first)), strict=True) if is_value
    ]
    if len(values) < 2 or not all(value.isdecimal() and len(value) < 5 for value in values):
        return False
    numbers = [int(value) for value in values]
    if set(np.diff(numbers)) not in ({1}, {-1}):
        return False
    return not named or numbers[0] >= 1900 or numbers[:3] == [0, 1, 2]


def _names(first: Row, body: list[Row], header: bool, options: Options) -> list[str]:
    if options.names is None and header:
        return first
    # Separators at the end of each row make no column.
    filled = (at for row in (first, *body) for at, cell in enumerate(row) if cell)
    width = 1 + max(filled, default=0)
    names = [str(name) for name in options.names or map(numbered, range(width))]
    if not width <= len(names) <= len(first):
        raise ValueError(
            f"Got {len(names)} names, but the file has {width} columns; its first row is "
            f"{listing(first)}. Give one name for each column."
        )
    if header and names != first and sorted(names) == sorted(first):
        raise ValueError(
            f"The file has a header, {listing(first)}, with these names in another order. "
            "Leave names out: columns are found by name."
        )
    return names + [""] * (len(first) - len(names))
