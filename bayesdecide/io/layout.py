"""Finding the table in the first rows of a text file or a sheet: titles, header and names."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pyarrow as pa

from ..core.errors import listing
from .cells import WORDS, Shape, shapes, tidy, tidy_list
from .options import Options, option

HEAD_ROWS = 200

type Row = list[str]


@dataclass(frozen=True)
class Layout:
    """The name of each column ("" if it has none), and how many rows lie above the data."""

    names: list[str]
    above: int


def find_layout(head: list[Row], options: Options) -> Layout:
    """Work out the layout from the first rows, blank ones included."""
    used = [at for at, row in enumerate(head) if _filled(row)]
    if not used:
        raise ValueError("The file is empty.")
    rows = [[cell.strip() for cell in head[at]] for at in used]
    width = _width(rows)
    notes = _count_notes(rows, width)
    first, *body = rows[notes:]
    if len(first) < width and any(any(row[len(first) :]) for row in body):
        skip = option("skip", options.skip + used[notes] + 1)
        raise ValueError(
            f"The table seems to start at {listing(first)}, with {len(first)} cells, but most rows "
            f"have {width}. If that is a title, pass {skip}; if the columns are cut wrongly, name "
            "the separator with sep (--sep)."
        )
    first = tidy_list(first)
    body = [(row + [""] * len(first))[: len(first)] for row in body]
    header = _has_header(first, body, options) if options.header is None else options.header
    return Layout(_names(first, body, header, options), used[notes] + header)


def is_comment(row: Row) -> bool:
    """Tell a row that opens with ``#``, unless that starts an id such as ``#12`` or ``#N/A``."""
    opening = row[0].lstrip()
    return opening.startswith("#") and (len(row) == 1 or opening[1:2] in ("", " ", "#"))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1 and not is_comment(row))
    return widths.most_common(1)[0][0] if widths else 1


def _shapes(row: Row) -> np.ndarray:
    return shapes(tidy(pa.array(row, pa.string())))


def _is_value(found: np.ndarray) -> np.ndarray:
    return ~np.isin(found, [*WORDS, Shape.GAP, Shape.VOID])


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
    """Tell a row of words above at least one column of values, or below nothing but comments."""
    body = [other for other in body if len(other) == len(row)]
    for_header, for_data = _votes(row, body)
    return for_header > for_data


def _votes(first: Row, body: list[Row]) -> tuple[int, int]:
    """Count the columns with a word above values, and those that start with a value."""
    top = _shapes(first)
    below = _shapes([cell for row in body for cell in row]).reshape(len(body), len(first))
    of_values = _is_value(below).sum(axis=0) > np.isin(below, WORDS).sum(axis=0)
    return int((np.isin(top, WORDS) & of_values).sum()), int(_is_value(top).sum())


def _has_header(first: Row, body: list[Row], options: Options) -> bool:
    given = [str(name).casefold() for name in options.names or ()]
    if given and given == [cell.casefold() for cell in first]:
        return True
    for_header, for_data = _votes(first, body)
    if for_header > for_data or (for_header == for_data > 0 and not given):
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
    if not given:
        return None if recurring == len(first) and len(first) == 1 else 2 * recurring <= len(first)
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
    width = 1 + max(at for row in (first, *body) for at, cell in enumerate(row) if cell)
    names = [str(name) for name in options.names or (f"column_{at + 1}" for at in range(width))]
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
